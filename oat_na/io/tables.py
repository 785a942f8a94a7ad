"""Tables: datasets whose variables all have the single dimension "row"."""

import re

import numpy as np
import xarray as xr

from oat_na.core.arrays import IntArray

KERNEL = "travel_time_kernel"
KERNEL_VARIABLES = (KERNEL, "travel_time_reference", "sound_speed_reference")
NAVIGATION_VARIABLES = tuple(
    f"{role}_{axis}_std" for role in ("source", "receiver") for axis in ("horizontal", "depth")
)
NUMERIC_COLUMNS = (
    *NAVIGATION_VARIABLES,
    "position_std",
    "bottom_std",
    "sea_level",
    "sea_level_std",
    "current",
    "current_x",
    "current_y",
    *(f"{key}_std" for key in ("temperature", "sound_speed", "current_x", "current_y")),
    "clock_std",
    "current_std",
    "travel_time",
    "travel_time_std",
    "sound_speed",
    "depth",
    "range",
    "x",
    "y",
    "bottom_depth",
    "elevation",
    "land_mask",
    *(
        f"{role}_{axis}"
        for role in ("source", "receiver")
        for axis in ("range", "depth", "x", "y", "latitude", "longitude")
    ),
    "surface_bounces",
    "bottom_bounces",
    "ray_id",
    "pressure",
    "sea_pressure",
    "conductivity",
    "salinity",
    "absolute_salinity",
    "latitude",
    "longitude",
    "temperature",
    "potential_temperature",
    "conservative_temperature",
)
# Groups of rows are separate casts if the sum of their depth spans exceeds the table's span by
# this factor. The ratio is at most 1 for consecutive parts of one cast, and 2 for two equal casts.
MIN_CAST_OVERLAP_RATIO = 1.2
# Casts start within this fraction of the table's span from its top, unlike most groups of scans
# that share a time stamp or a position fix.
MAX_CAST_TOP_FRACTION = 0.1

_CAST_LABEL_PATTERN = r"(cast|station|profile|sample)(_?(id|no|nr|number|name))?"


def assign_cast_indices(table: xr.Dataset) -> IntArray:
    """Return each row's cast index, from label columns or else from its time and position."""
    frame = table.to_dataframe()
    label_columns = [key for key in frame if re.fullmatch(_CAST_LABEL_PATTERN, key)]
    if label_columns and frame.duplicated(label_columns).any():  # unique labels number the scans
        return frame.groupby(label_columns, dropna=False, sort=False).ngroup().to_numpy()
    group_columns = [frame[key] for key in ("time", "latitude", "longitude") if key in frame]
    depth = frame.get("pressure", frame.get("sea_pressure", frame.get("depth")))
    if group_columns and depth is not None:
        groups = depth.abs().groupby(group_columns, dropna=False)
        tops, bottoms = groups.min(), groups.max()
        spans, table_span = bottoms - tops, bottoms.max() - tops.min()
        is_from_top = tops <= tops.min() + MAX_CAST_TOP_FRACTION * table_span
        has_overlap = spans.sum() > MIN_CAST_OVERLAP_RATIO * table_span
        if has_overlap and spans[is_from_top].sum() > spans.sum() / 2:
            return groups.ngroup().to_numpy()
    return np.zeros(len(frame), int)
