"""Hydrophone records: `pressure` along `lag`, the time since the start of the transmission."""

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.slice_index import ensure_slice_dim
from oat_na.io.reading import require_variable
from oat_na.io.units import convert_to_si

MIN_LAG_COUNT = 4
MAX_RELATIVE_JITTER = 0.01  # of the sampling interval; tolerates lags that were stored rounded
# A reader sets this dataset attribute if its format does not store the time of the first sample.
UNKNOWN_START_ATTRIBUTE = "lag_starts_at_first_sample"


def read_records(dataset: xr.Dataset, name: str, start: float = 0.0) -> xr.DataArray:
    """Validate records and put their dimensions in the standard order.

    Parameters
    ----------
    dataset : xr.Dataset
        A dataset with `pressure` and `lag`.
    name : str
        Its name in error messages.
    start : float
        The lag of the first sample in s, used only if the file format does not store it.

    Returns
    -------
    xr.DataArray
        (slice, ping, source, receiver, lag) pressure, with `lag` in s. Of these dimensions, `ping`,
        `source` and `receiver` may be absent.
    """
    if dataset.attrs.get(UNKNOWN_START_ATTRIBUTE):
        dataset = dataset.assign_coords(lag=start + dataset["lag"].values)
    pressure = ensure_slice_dim(parse_pressure(dataset, name))
    dims = (pressure.dims[0], "ping", "source", "receiver", "lag")
    if unknown_dims := set(pressure.dims) - set(dims):
        raise InputError(f"{name}: pressure has the unknown dimension '{unknown_dims.pop()}'")
    return pressure.transpose(*dims, missing_dims="ignore")


def parse_pressure(dataset: xr.Dataset, name: str) -> xr.DataArray:
    """Extract and validate the `pressure` of a dataset.

    Parameters
    ----------
    dataset : xr.Dataset
        A dataset with `pressure` and `lag`.
    name : str
        Its name in error messages.

    Returns
    -------
    xr.DataArray
        The pressure, with an evenly spaced `lag` coordinate in s.
    """
    pressure = require_variable(dataset, "pressure", name)
    lag = convert_to_si(require_variable(dataset, "lag", name), "s", name)
    intervals = np.diff(lag.values.ravel())
    if (
        "lag" not in pressure.dims
        or lag.size < MIN_LAG_COUNT
        or not np.ptp(intervals) < MAX_RELATIVE_JITTER * intervals.mean()
    ):
        raise InputError(
            f"{name}: pressure must have the dimension lag, with at least {MIN_LAG_COUNT} "
            "evenly spaced, increasing values"
        )
    if not np.isfinite(pressure.values).any() or not np.nan_to_num(pressure.values).any():
        raise InputError(f"{name}: pressure has no finite, non-zero sample")
    return pressure.assign_coords(lag=lag.variable)
