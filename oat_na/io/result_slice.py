"""Parsing one slice of a result back into sound-speed fields and observations."""

import xarray as xr

from oat_na.analysis.selection import select_slice
from oat_na.core.fields import Fields
from oat_na.core.observations import Observations
from oat_na.core.slice_index import SLICE_DIMS
from oat_na.io.arrivals import parse_arrivals
from oat_na.io.fields import parse_fields
from oat_na.io.geometry import RAY_VARIABLES
from oat_na.io.positions import POSITION_VARIABLES


def parse_result_slice(result: xr.Dataset, index: int) -> tuple[Fields, Observations]:
    """Parse the estimate and the observations of slice `index`.

    Ray tables and windowed pings have no slice dimension, so all their observations are returned.
    """
    result_slice = select_slice(result, index)
    is_ungrouped = "row" in result.dims or "ping_time" in result.dims
    observations = _parse_observations(result if is_ungrouped else result_slice)
    return parse_fields(result_slice, "the result"), observations


def _parse_observations(result: xr.Dataset) -> Observations:
    """Restore the input names that the result prefixed to avoid collisions, and parse them."""
    input_names = {
        f"{prefix}_{key}": key for prefix in ("row", "obs") for key in (*RAY_VARIABLES, *SLICE_DIMS)
    }
    input_names["ping_time"] = "time"
    renames = {stored: original for stored, original in input_names.items() if stored in result}
    positions = [key for key in POSITION_VARIABLES if key in result and key not in renames.values()]
    return parse_arrivals(result[["travel_time", *positions]].rename(renames), "the result")
