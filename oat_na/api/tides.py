"""`oat_na.tides`: tidal constituents of a series of estimates."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from oat_na.analysis.tides import fit_harmonics, select_constituents
from oat_na.core.errors import InputError
from oat_na.core.status import Status
from oat_na.io.cf import add_cf_metadata
from oat_na.io.reading import Source
from oat_na.io.result_store import read_result
from oat_na.io.times import get_slice_seconds

FITTED_VARIABLES = (
    *("sound_speed", "temperature", "current", "current_x", "current_y"),
    *("volume_transport", "heat_transport", "heat_content"),
)


def tides(result: Source, constituents: Sequence[str] | None = None) -> xr.Dataset:
    """Fit a mean and tidal constituents to every field or transport of a time series.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert`, `average`, `temperature` or `transport`. Slices that were not fitted
        are left out.
    constituents : sequence of str, optional
        Names such as "M2". The default is every main constituent that the record resolves.

    Returns
    -------
    Dataset
        For each variable, such as `current_x`: `current_x_mean`, and along `constituent` its
        `_amplitude` and its `_phase`, the lag in degrees behind the attribute `phase_reference`.
        Each has a `_std`. No nodal correction is made.
    """
    dataset, name = read_result(result)
    keys = [
        key for key in FITTED_VARIABLES if f"{key}_std" in dataset and "time" in dataset[key].dims
    ]
    if keys and "status" in dataset:
        dataset = dataset.isel(time=dataset["status"].values == Status.FITTED)
    if not keys or not dataset.sizes["time"] or get_slice_seconds(dataset["time"]) is None:
        raise InputError(f"{name}: has no fitted estimates along a time with dates or a unit")
    dataset = dataset.sortby("time")
    seconds = np.asarray(get_slice_seconds(dataset["time"]))
    names = [constituents] if isinstance(constituents, str) else constituents
    selected = select_constituents(names, seconds, name)
    dataset = dataset.transpose("time", ...)
    fits = (
        fit_harmonics(dataset[key], dataset[f"{key}_std"], seconds - seconds[0], selected)
        for key in keys
    )
    output = xr.merge(fits, compat="override", join="exact")
    output.attrs = {"phase_reference": str(dataset["time"].values[0])}
    return add_cf_metadata(output, "Tidal constituents", "tides", [name])
