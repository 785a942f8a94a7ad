"""Identification of the source and the receiver of each pick."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.slice_index import SLICE_DIMS

# More horizontal positions than any moored array has: without labels they are a ship's track.
MAX_MOORING_COUNT = 200


def identify_instruments(
    dataset: xr.Dataset, role: str, positions: FloatArray, sizes: Mapping[Hashable, int]
) -> tuple[np.ndarray, IntArray]:
    """Assign each element of the geometry to a source or receiver.

    The dimension or column called `role` decides. Without one, each distinct position is an
    instrument, unless the positions change from one time to the next.

    Parameters
    ----------
    dataset
        The arrivals or geometry.
    role
        "source" or "receiver".
    positions
        (element, 3): that role's positions, flattened over the dimensions `sizes`.

    Returns
    -------
    labels : ndarray
        The label of each instrument.
    ids : ndarray
        (element,): indices into `labels`.
    """

    def flatten_variable(variable: xr.Variable) -> np.ndarray:
        return variable.set_dims(sizes).values.ravel()

    if role in sizes:
        return dataset[role].values, flatten_variable(xr.Variable(role, np.arange(sizes[role])))
    if role in dataset.variables and {*dataset[role].dims} <= {*sizes}:
        return np.unique(flatten_variable(dataset[role].variable), return_inverse=True)

    ids = np.unique(positions, axis=0, return_inverse=True)[1]
    keys = [key for key in SLICE_DIMS if key in dataset and {*dataset[key].dims} <= {*sizes}]
    times = flatten_variable(dataset[keys[-1]].variable) if keys else np.zeros(len(ids))
    # Ordered by depth first, because the elements of a moving array keep that order.
    by_depth = np.unique(positions[:, ::-1], axis=0, return_inverse=True)[1]
    by_time = pd.Series(by_depth).groupby(pd.factorize(times)[0])
    counts = by_time.nunique()
    mooring_count = len(np.unique(positions[:, :2], axis=0))
    if len(counts) > 1 and counts.sum() < 2 * (ids.max() + 1) and mooring_count > 1:
        # The positions seldom recur, so the instruments move.
        if counts.median() == 1:
            ids = np.zeros_like(ids)
        elif counts.min() == counts.max():
            ids = by_time.rank(method="dense").to_numpy(int) - 1
    elif mooring_count > MAX_MOORING_COUNT:
        ids = np.zeros_like(ids)
    return np.arange(ids.max(initial=-1) + 1), ids
