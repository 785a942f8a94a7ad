"""`oat_na.temperature`: temperature and heat content from a result."""

import xarray as xr

from oat_na.analysis.averages import Interval
from oat_na.analysis.temperature import compute_temperature
from oat_na.io.cf import add_cf_metadata
from oat_na.io.reading import Source, require_variable
from oat_na.io.result_store import read_result


def temperature(
    result: Source, *, salinity: float | xr.DataArray | None = None, layer: Interval | None = None
) -> xr.Dataset:
    """Convert a result to in-situ temperature by TEOS-10, and optionally to heat content.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert`.
    salinity : float or DataArray, optional
        Practical salinity, constant or on the result's axes, which is taken as exact. The default
        is the training slices' regression of salinity on sound speed, whose residual adds to the
        error.
    layer : (float, float), optional
        Top and bottom depths in metres of a layer whose heat content is computed. Its error needs
        a result that includes the covariance.

    Returns
    -------
    Dataset
        `temperature` in °C and `temperature_std` in K. With `layer`, also the range-mean
        `heat_content` relative to 0 °C and `heat_content_std`, in J/m², and the mean conservative
        `layer_temperature` with its `_std`.
    """
    dataset, name = read_result(result)
    for key in ("sound_speed", "sound_speed_std"):
        require_variable(dataset, key, name)
    output = compute_temperature(dataset, name, salinity, layer)
    return add_cf_metadata(output, "Temperature from acoustic travel times", "temperature", [name])
