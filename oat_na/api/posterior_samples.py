"""`oat_na.posterior_samples`: random fields from a result's posterior distribution."""

import numpy as np
import xarray as xr

from oat_na.analysis.posterior import Posterior
from oat_na.core.errors import InputError
from oat_na.io.reading import Source
from oat_na.io.result_store import read_result
from oat_na.io.times import get_slice_seconds


def posterior_samples(result: Source, count: int = 100, *, seed: int = 0) -> xr.DataArray:
    """Draw sound-speed fields from the posterior, jointly for slices that were solved jointly.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert` that includes the covariance.
    count : int
        Number of samples of each slice.
    seed : int
        Seed of the random number generator.

    Returns
    -------
    DataArray
        Sound speed in m/s, with a new leading dimension "draw".
    """
    if count < 1 or seed < 0:
        raise InputError(f"count is {count} and seed is {seed}; they must be at least 1 and 0")
    dataset, name = read_result(result)
    posterior = Posterior.from_result(dataset, name)
    seconds = None if posterior.lag is None else get_slice_seconds(posterior.lag)
    return posterior.draw_samples(count, np.random.default_rng(seed), seconds)
