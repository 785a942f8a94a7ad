"""Grouping of a ray table into fans: rays that share a source and a target line."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from oat_na.core.arrays import FloatArray, IntArray, RecordArray
from oat_na.core.fields import MAX_SOUND_SPEED, MIN_SOUND_SPEED
from oat_na.core.rays import ANY_COUNT, Rays
from oat_na.raytracing.eigenray_search import FAN, MAX_LAUNCH_ANGLE_RAD, TARGET
from oat_na.raytracing.integrator import MIN_STEEP_GRAZING_ANGLE_RAD

# Over a level bottom, the maximum angle from the vertical in a fan with a horizontal line. It
# overlaps the fan with a vertical line by 1°.
LEVEL_BOTTOM_TILT_RAD = np.pi / 2 - MAX_LAUNCH_ANGLE_RAD + np.radians(1.0)
MAX_TILT_RAD = np.pi / 2 - MIN_STEEP_GRAZING_ANGLE_RAD
# A first arrival is sought among the rays that can turn, and this much steeper ones. Over a slope
# the margin grows by a multiple of its angle, since each bounce steepens a ray.
FIRST_ARRIVAL_MARGIN_RAD, FIRST_ARRIVAL_SLOPE_FACTOR = 0.01, 6.0
FIRST_ARRIVAL_BOUNCE_LIMIT = 1000


def group_into_fans(
    rays: Rays, max_bottom_bounces: int, max_depth: float, max_slope: float
) -> tuple[RecordArray, RecordArray]:
    """Build the fans that together find every eigenray of a ray table.

    Parameters
    ----------
    rays : Rays
        The ray table, with earth-flattened endpoints.
    max_bottom_bounces : int
        The limit for rays whose number of bottom bounces is `ANY_COUNT`.
    max_depth, max_slope : float
        The maximum depth of the bottom in m, and the maximum magnitude of its slope.

    Returns
    -------
    fans, targets : RecordArray
        Arrays of `FAN` and `TARGET`.
    """
    # Along a steep chord, the first arrival is the direct one.
    is_direct = rays.is_first & (np.abs(rays.chords[:, 0]) <= np.abs(rays.chords[:, 1]))
    rays = replace(rays, counts=rays.counts * ~is_direct[:, None])
    bounce_limits = np.where(rays.counts[:, 1] == ANY_COUNT, max_bottom_bounces, rays.counts[:, 1])
    parts = [
        _assign_forward_fans(rays, bounce_limits, max_slope),
        *_assign_steep_fans(rays, bounce_limits, max_depth, max_slope),
    ]
    fans, ray_indices, offsets = map(np.concatenate, zip(*parts, strict=True))

    # Rays with different bounce limits can share a fan, unless its line is horizontal.
    keys = np.array([fans[name] for name in FAN.names or () if name != "max_bottom_bounces"])
    order = np.lexsort((offsets, *keys))
    starts = np.flatnonzero(np.diff(keys[:, order], prepend=np.nan).any(axis=0))
    shared = fans[order[starts]]
    shared["max_bottom_bounces"] = np.maximum.reduceat(fans["max_bottom_bounces"][order], starts)
    shared["target_start"], shared["target_stop"] = starts, np.append(starts[1:], len(fans))
    ray_indices = ray_indices[order]
    targets = np.rec.fromarrays([offsets[order], *rays.counts[ray_indices].T, ray_indices], TARGET)
    return shared, np.asarray(targets)


def _assign_forward_fans(
    rays: Rays, bounce_limits: IntArray, max_slope: float
) -> tuple[RecordArray, IntArray, FloatArray]:
    """Return a fan, the ray index and the receiver's offset for every ray.

    The target line is vertical, or perpendicular to a direct or surface chord steeper than 45°.
    """
    chords, lengths, folded = rays.chords, rays.lengths, ~rays.is_simple
    has_vertical_line = folded | (np.abs(chords[:, 0]) > np.abs(chords[:, 1]))
    normals = np.where(
        has_vertical_line[:, None], np.sign(chords) * [1, 0], chords / lengths[:, None]
    )
    fans = np.zeros(len(rays), FAN)
    fans["r"], fans["z"] = rays.endpoints[:, :2].T
    fans["normal_r"], fans["normal_z"] = normals.T
    fans["line_distance"] = np.where(has_vertical_line, np.abs(chords[:, 0]), lengths)
    fans["folded"] = folded
    fans["max_bottom_bounces"] = np.where(rays.is_first, FIRST_ARRIVAL_BOUNCE_LIMIT, bounce_limits)
    margin = FIRST_ARRIVAL_MARGIN_RAD + FIRST_ARRIVAL_SLOPE_FACTOR * np.arctan(max_slope)
    fans["max_tilt"] = rays.is_first * margin
    offsets = np.where(has_vertical_line, normals[:, 0] * chords[:, 1], 0.0)
    return fans, np.arange(len(rays)), offsets


def _assign_steep_fans(
    rays: Rays, bounce_limits: IntArray, max_depth: float, max_slope: float
) -> Iterator[tuple[RecordArray, IntArray, FloatArray]]:
    """Yield the same for horizontal lines, once for each sequence of alternating bounces."""
    chords, folded = rays.chords, ~(rays.is_simple | rays.is_first)
    if not folded.any():
        return
    for bottom_count, launch_direction, final_direction in product(
        range(bounce_limits.max() + 1), (-1, 1), (-1, 1)
    ):
        surface_count = bottom_count + (final_direction - launch_direction) // 2
        # Each bottom bounce rotates a ray by twice the slope angle, and refraction scales its sine.
        tilt = min(LEVEL_BOTTOM_TILT_RAD + 2 * bottom_count * np.arctan(max_slope), MAX_TILT_RAD)
        max_sine = min(np.sin(tilt) * MAX_SOUND_SPEED / MIN_SOUND_SPEED, np.sin(MAX_TILT_RAD))
        max_range = (surface_count + bottom_count + 1) * max_depth * np.tan(np.arcsin(max_sine))
        required_counts = rays.counts[:, :2]
        matches = (required_counts == [surface_count, bottom_count]) | (
            required_counts == ANY_COUNT
        )
        is_reachable = (np.abs(chords[:, 0]) <= max_range) & (bottom_count <= bounce_limits)
        ray_indices = np.flatnonzero(folded & matches.all(axis=1) & is_reachable)
        if surface_count < 0 or not len(ray_indices):
            continue
        fans = np.zeros(len(ray_indices), FAN)
        fans["r"], fans["z"] = rays.endpoints[ray_indices, :2].T
        fans["normal_z"], fans["folded"] = final_direction, True
        fans["line_distance"] = final_direction * chords[ray_indices, 1]
        fans["max_bottom_bounces"], fans["final_surface_bounces"] = bottom_count, surface_count
        fans["launch_direction"], fans["max_tilt"] = launch_direction, tilt
        yield fans, ray_indices, -final_direction * chords[ray_indices, 0]
