"""`oat_na.transport`: volume and heat transport through a line."""

import numpy as np
import xarray as xr

from oat_na.analysis.averages import Interval
from oat_na.analysis.map_weights import convert_to_map
from oat_na.analysis.temperature import estimate_salinity, linearize_temperature
from oat_na.analysis.transport import compute_transport
from oat_na.core.errors import InputError
from oat_na.execution.progress import logger
from oat_na.io.cf import add_cf_metadata
from oat_na.io.reading import Source
from oat_na.io.result_store import read_result

type Point = tuple[float, float]


def transport(
    result: Source,
    start: Point,
    end: Point,
    *,
    degrees: bool = False,
    depth: Interval | None = None,
    salinity: float | xr.DataArray | None = None,
    reference_temperature: float = 0.0,
) -> xr.Dataset:
    """Integrate the current of a station network over the vertical section under a line.

    Flow to the right of the line is positive: eastward, for a line that runs north.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert` on a volume, with the covariance.
    start, end : (float, float)
        The ends of the line, as the result's (x, y) in metres.
    degrees : bool
        Take the ends as (latitude, longitude) instead.
    depth : (float, float), optional
        A layer in metres. The default is the whole water column.
    salinity : float or DataArray, optional
        As for `temperature`. Without any salinity there is no heat transport.
    reference_temperature : float
        The conservative temperature in °C that carries no heat.

    Returns
    -------
    Dataset
        `volume_transport` in m³/s and `heat_transport` in W for each slice, each with a `_std`.
    """
    dataset, name = read_result(result)
    if "current_x" not in dataset or not {"x", "y", "depth"} <= {*dataset["current_x"].dims}:
        raise InputError(f"{name}: has no current_x on (y, x, depth); invert a station network")
    line = np.array([start, end], float)
    if line.shape != (2, 2) or not np.isfinite(line).all() or (line[0] == line[1]).all():
        raise InputError(f"the line from {start} to {end} needs two different points")
    if degrees:
        line = convert_to_map(dataset, line[:, ::-1])
    conservative = None
    if salinity is not None or reference_temperature or "salinity_prior" in dataset:
        _, conservative = linearize_temperature(dataset, estimate_salinity(dataset, name, salinity))
    else:
        logger.info(f"{name}: has no salinity; give --salinity for the heat transport")
    output = compute_transport(dataset, name, line, depth, conservative, reference_temperature)
    return add_cf_metadata(output, "Transport from acoustic travel times", "transport", [name])
