"""Selection of single passes through the water from a record of scans in time order."""

from collections import Counter
from itertools import pairwise

import numpy as np
lazy from scipy.ndimage import median_filter
lazy from scipy.signal import find_peaks

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.ocean.casts import TEMPERATURE_COLUMNS, is_positive_up

# A scan is in air if it is this shallow, and its salinity or conductivity is below this fraction of
# the record's median. The limit is relative so that casts in brackish or fresh water pass.
MAX_IN_AIR_DEPTH_M = 2.0
IN_AIR_SALINITY_FRACTION = 0.1

# A depth is a spike if it differs from the running median by this distance plus this many typical
# steps, which is far more than ship heave or a turn at the bottom causes.
DEPTH_SPIKE_M = 10.0
DEPTH_SPIKE_STEP_COUNT = 10
DEPTH_MEDIAN_SCAN_COUNT = 5

# A descent is a dive if it spans this fraction of the record's depth range, clipped to these
# limits. A surface soak is shorter.
MIN_DIVE_FRACTION = 0.5
MIN_DIVE_SPAN_LIMITS_M = (15.0, 50.0)

# Rows are consecutive scans if no step exceeds this fraction of their depth range.
MAX_SCAN_STEP_FRACTION = 0.1

DROPPED_SCANS = "scans dropped as flagged, or not part of the downcast"


def is_continuous_record(columns: dict[str, FloatArray]) -> bool:
    """Test whether rows follow an instrument's path, as opposed to levels in arbitrary order."""
    depth = _get_vertical_coordinate(columns)[_find_valid_scans(columns)]
    steps = abs(np.diff(depth))
    return bool(len(steps) and steps.max() < MAX_SCAN_STEP_FRACTION * np.ptp(depth))


def find_scans_in_air(columns: dict[str, FloatArray]) -> BoolArray:
    """Find the scans, at any depth, whose conductivity cell reads almost nothing."""
    depth = _get_vertical_coordinate(columns)
    salinity = columns.get("salinity", columns.get("conductivity", np.ones_like(depth)))
    # The deeper half of the range is in water however long the instrument lay on deck.
    is_deep = depth >= (np.fmin.reduce(depth) + np.fmax.reduce(depth)) / 2
    wet_salinity = salinity[is_deep & np.isfinite(salinity)]
    return salinity < IN_AIR_SALINITY_FRACTION * (
        np.median(wet_salinity) if len(wet_salinity) else 0
    )


def select_downcasts(
    columns: dict[str, FloatArray], quality_counts: Counter[str], *, split_dives: bool
) -> list[IntArray]:
    """Select the last descending pass through each depth, for each dive of a record.

    This removes the scans on deck, the surface soak, loops from ship heave, and the upcast. A dive
    that was sampled only on the way up gives its upcast.

    Parameters
    ----------
    columns : dict of str to ndarray
        As in `Cast`, with the scans in the order of recording.
    quality_counts : Counter
        Updated with the number of dropped scans.
    split_dives : bool
        Whether the record may hold several dives. Otherwise only the deepest is selected.

    Returns
    -------
    list of ndarray of int
        For each dive, and at least one, the indices of its scans by increasing depth.
    """
    depth = _get_vertical_coordinate(columns)
    scans = _find_valid_scans(columns)
    if not len(scans):
        return [np.arange(len(depth))]
    is_in_air = find_scans_in_air(columns) & (depth < MAX_IN_AIR_DEPTH_M)
    is_usable = (depth >= 0) & ~is_in_air

    downcasts = []
    for dive in _split_dives(depth, scans) if split_dives else [scans]:
        leg = _select_leg(depth, dive)
        leg = leg[is_usable[leg]]
        min_later_depth = np.minimum.accumulate(depth[leg][::-1])[::-1]
        downcasts.append(leg[depth[leg] <= min_later_depth])
    quality_counts[DROPPED_SCANS] += len(depth) - len(np.unique(np.concatenate(downcasts)))
    return downcasts


def _get_vertical_coordinate(columns: dict[str, FloatArray]) -> FloatArray:
    """Return pressure in dbar or else depth in metres, which are alike enough for selection."""
    if "pressure" in columns and np.isfinite(columns["pressure"]).any():
        return columns["pressure"]
    depth = columns.get("depth", columns.get("pressure", np.zeros(0)))
    return -depth if is_positive_up(depth) else depth


def _find_valid_scans(columns: dict[str, FloatArray]) -> IntArray:
    """Return the indices of scans that have a measurement, and a depth that is not a spike."""
    depth = _get_vertical_coordinate(columns)
    measurements = [columns[key] for key in (*TEMPERATURE_COLUMNS, "sound_speed") if key in columns]
    scans = np.flatnonzero(np.isfinite(depth) & np.isfinite(measurements).any(axis=0))
    if len(scans) <= DEPTH_MEDIAN_SCAN_COUNT:
        return scans
    depth = depth[scans]
    limit = DEPTH_SPIKE_M + DEPTH_SPIKE_STEP_COUNT * np.median(abs(np.diff(depth)))
    running_median = median_filter(depth, DEPTH_MEDIAN_SCAN_COUNT, mode="nearest")
    return scans[abs(depth - running_median) <= limit]


def _split_dives(depth: FloatArray, scans: IntArray) -> list[IntArray]:
    """Split `scans` at the shallowest scan between dives, which then belongs to both."""
    depth = depth[scans]
    min_span = np.clip(MIN_DIVE_FRACTION * np.ptp(depth), *MIN_DIVE_SPAN_LIMITS_M)
    # The padding lets a record start or end at the bottom of a dive.
    peaks, _ = find_peaks(np.pad(depth, 1, constant_values=depth.min()), prominence=min_span)
    boundaries = [
        first + depth[first:second].argmin()
        for first, second in pairwise(peaks - 1)
        # Equally deep peaks both have the full prominence, however small the rise between them.
        if min(depth[first], depth[second]) - depth[first:second].min() >= min_span
    ]
    return [scans[start : stop + 1] for start, stop in pairwise([0, *boundaries, len(scans)])]


def _select_leg(depth: FloatArray, dive: IntArray) -> IntArray:
    """Return the descent, or the reversed ascent if only that covers the depth range."""
    turn = depth[dive].argmax()
    descent, ascent = dive[: turn + 1], dive[turn:][::-1]
    descent_gap, ascent_gap = (
        np.diff(np.sort(depth[leg]), prepend=0).max() for leg in (descent, ascent)
    )
    max_depth = depth[dive[turn]]
    is_descent_sparse = descent_gap > max(max_depth / 2, ascent_gap)
    is_ascent_dense = turn == 0 or ascent_gap < descent_gap / 2
    return ascent if is_descent_sparse and is_ascent_dense else descent
