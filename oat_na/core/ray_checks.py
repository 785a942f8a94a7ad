"""Validation of a ray table against a grid or another ray table."""

import numpy as np

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.constants import EARTH_RADIUS, NOMINAL_SPEED
from oat_na.core.errors import InputError
from oat_na.core.geodesy import GEOGRAPHIC_AXES
from oat_na.core.observations import Observations
from oat_na.core.rays import POSITION_TOLERANCE_M, ROLES, Rays
from oat_na.core.volume_grid import AnyGrid, VolumeGrid

# Up to this fraction, invalid positions are dropouts of the navigation; more are a wrong file.
MAX_INVALID_FRACTION = 0.1
MAX_DEPTH_CHANGE_M = 5.0  # between matched rays, whatever the tolerance: more changes the path


def check_frame(rays: Rays, grid: AnyGrid, name: str, grid_name: str) -> None:
    """Refuse `rays` whose coordinates do not locate them on `grid`."""
    if isinstance(grid, VolumeGrid):
        if rays.axes == ("range",):
            raise InputError(
                f"{name}: gives ranges along a section, and {grid_name} is a volume; give the "
                "instruments x and y, or latitudes and longitudes"
            )
        if rays.axes == GEOGRAPHIC_AXES and grid.origin is None:
            raise InputError(
                f"{name}: gives positions in degrees, and {grid_name} does not say where its x and "
                "y are; give it the attributes origin_latitude and origin_longitude"
            )
        return
    is_sloping = grid.bathymetry is not None and np.ptp(grid.bathymetry[1])
    if (len(grid.ranges) > 1 or is_sloping) and not rays.on_section:
        raise InputError(
            f"{name}: its positions do not say where on the section of {grid_name} the "
            "instruments are; give source_range and receiver_range, or fields without range"
        )


def check_in_water(rays: Rays, grid: AnyGrid, name: str, grid_name: str) -> None:
    """Refuse `rays`, from the input `name`, that have an endpoint outside the water of `grid`."""
    check_frame(rays, grid, name, grid_name)
    for axis, (values, lower, upper) in _list_limits(rays, grid).items():
        if (outside := _is_outside(values, lower, upper)).any():
            ray, end = np.argwhere(outside)[0]
            raise InputError(
                f"{name}: a {ROLES[end]} at {axis} {values[ray, end]:g} m is outside the water of "
                f"{grid_name}, whose {axis} runs from {lower:g} to {upper[ray, end]:g} m"
            )
    check_bottom_in_grid(rays[rays.counts[:, 1] > 0], grid, grid_name)


def find_unburied_rays(rays: Rays, grid: AnyGrid, name: str, grid_name: str) -> BoolArray:
    """Return a mask of the rays with no end under the bathymetry, and `check_in_water` those.

    A rectangular grid of receivers over a slope has such ends. A table of only them is refused.
    """
    is_unburied = np.ones(len(rays), bool)
    if grid.bathymetry is not None and not isinstance(grid, VolumeGrid):
        bottom_depths = np.interp(rays.endpoints[:, ::2], *grid.bathymetry)
        is_unburied = (rays.endpoints[:, 1::2] <= bottom_depths + POSITION_TOLERANCE_M).all(axis=1)
    check_in_water(rays[is_unburied] if is_unburied.any() else rays, grid, name, grid_name)
    return is_unburied


def check_bottom_in_grid(rays: Rays, grid: AnyGrid, grid_name: str) -> None:
    """Refuse to reflect `rays` from a bottom that is below the deepest node along their range."""
    if grid.bathymetry is None or not len(rays):
        return
    max_depth = grid.bathymetry.max()
    if not isinstance(grid, VolumeGrid):
        ends = rays.endpoints[:, ::2]
        max_depth = np.interp(
            grid.bathymetry[0].clip(ends.min(), ends.max()), *grid.bathymetry
        ).max()
    if max_depth > grid.depths[-1] + POSITION_TOLERANCE_M:
        raise InputError(
            f"{grid_name}: bottom_depth reaches {max_depth:g} m, below the deepest sound speed at "
            f"{grid.depths[-1]:g} m; extend the field to the bottom, or use no bottom bounces"
        )


def find_navigation_errors(observations: Observations, grid: AnyGrid) -> BoolArray:
    """Mark the rays with an end outside the water, if it is rare or the ray has no picks."""
    rays, picked = observations.rays, observations.ray_index[np.isfinite(observations.times)]
    limits = _list_limits(rays, grid).values()
    is_outside = np.logical_or.reduce([_is_outside(*axis) for axis in limits])
    is_error = (
        is_outside.any(axis=1)
        & ~np.isin(np.arange(len(rays)), picked)
        & ~is_outside.any(axis=1).all()
    )
    for ids, outside in zip(rays.instrument_ids.T, is_outside.T, strict=True):
        fraction = np.bincount(ids, outside)[ids] / np.bincount(ids)[ids]
        is_error |= outside & (fraction <= MAX_INVALID_FRACTION)
    return is_error


def _list_limits(rays: Rays, grid: AnyGrid) -> dict[str, tuple[FloatArray, float, FloatArray]]:
    """List the (ray, end) coordinates of each axis, with their lower and upper limits."""
    ranges, depths = rays.endpoints[:, ::2], rays.endpoints[:, 1::2]
    if isinstance(grid, VolumeGrid):
        points = grid.convert_positions(rays.positions[..., :2], rays.axes)
        return {
            "x": (points[..., 0], grid.x[0], np.full(depths.shape, grid.x[-1])),
            "y": (points[..., 1], grid.y[0], np.full(depths.shape, grid.y[-1])),
            "depth": (depths, 0.0, grid.get_max_bottom_depth(points)),
        }
    limits = {"depth": (depths, 0.0, grid.get_bottom_depth(ranges))}
    if len(grid.ranges) > 1:
        limits["range"] = (ranges, grid.ranges[0], np.full(ranges.shape, grid.ranges[-1]))
    return limits


def _is_outside(values: FloatArray, lower: float, upper: FloatArray) -> BoolArray:
    return (values < lower - POSITION_TOLERANCE_M) | (values > upper + POSITION_TOLERANCE_M)


def match_rays(known: Rays, rays: Rays, name: str, known_name: str) -> IntArray:
    """Return the index from `match_directed_rays`, in three dimensions if both tables have them."""
    return match_directed_rays(known, rays, name, known_name, known.on_section or rays.on_section)[
        0
    ]


def match_directed_rays(
    known: Rays,
    rays: Rays,
    name: str,
    known_name: str,
    in_plane: bool,
    tolerance: float = POSITION_TOLERANCE_M,
) -> tuple[IntArray, BoolArray]:
    """Find each of `rays` among the `known` rays, in either direction of travel.

    Parameters
    ----------
    known, rays
        The ray tables.
    name, known_name
        What error messages call the origins of `rays` and `known`.
    in_plane, tolerance
        As for `Rays.find_nearest`, and the largest distance of a match in metres.

    Returns
    -------
    index : ndarray
        For each of `rays`, its index in `known`. A match in the same direction has priority.
    is_reversed : ndarray
        Whether that ray runs the other way.
    """
    index, distance = known.find_nearest(rays, False, in_plane)
    reverse_index, reverse_distance = known.find_nearest(rays, True, in_plane)
    is_reversed = (reverse_distance < distance) & (distance > POSITION_TOLERANCE_M)
    index = np.where(is_reversed, reverse_index, index)
    distance = np.where(is_reversed, reverse_distance, distance)
    depths = np.where(is_reversed[:, None], rays.endpoints[:, 3::-2], rays.endpoints[:, 1::2])
    distance[np.abs(known.endpoints[index, 1::2] - depths).max(axis=1) > MAX_DEPTH_CHANGE_M] = (
        np.inf
    )
    if (unmatched := np.flatnonzero(distance > tolerance + 1e-9)).size:
        raise InputError(
            f"{name}: {len(unmatched)} of its {len(rays)} rays are not within "
            f"{tolerance:.3g} m of one in {known_name}. It has "
            f"{rays.describe_ray(unmatched[0])}, where the nearest is "
            f"{known.describe_ray(index[unmatched[0]])}. Train for this geometry, or invert "
            "with --ssp"
        )
    if rays.flat_earth != known.flat_earth:
        earths = ("round", "flat")
        difference = (rays.lengths * rays.endpoints[:, 1]).max() / (NOMINAL_SPEED * EARTH_RADIUS)
        raise InputError(
            f"{name}: is for a {earths[rays.flat_earth]} earth and {known_name} for a "
            f"{earths[known.flat_earth]} one, and times differ between them by about "
            f"{1e3 * difference:.2g} ms. Correct its 'earth' attribute or column, train for this "
            "geometry, or invert with --ssp"
        )
    return index, is_reversed
