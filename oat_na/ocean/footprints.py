"""The water columns of an ocean model that make up a volume around a station network."""

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import compute_destination, project_from_plane
from oat_na.core.volume_grid import VolumeGrid
from oat_na.ocean.horizontal_grid import HorizontalGrid, Stencil
from oat_na.ocean.transects import (
    BOTTOM_DEPTH_DECIMAL_COUNT,
    MIN_WATER_DEPTH_M,
    Transects,
    compute_median_water_depth,
    sample_deep_positions,
    select_slice_depth,
)
from oat_na.ocean.volume import Volume


def build_footprints(
    volume: Volume, frame: VolumeGrid, count: int | None, depth: float | None, seed: int
) -> Transects:
    """Place the columns of `frame` in the model: at its origin, or at `count` random positions.

    Random copies have any heading, and lie where all their water is `depth` deep. They keep the
    bathymetry at the origin, if there is one. The default `depth` is the greatest at the origin, or
    else the model's median.
    """
    grid, site = HorizontalGrid(volume), None
    if frame.origin is not None:
        site = _build_site(volume, grid, frame, depth)
        depth = site.depth
    if not count:
        if site is None:
            raise InputError(
                "the stations are in metres, which do not locate them in the model; give them "
                "latitudes and longitudes, or draw random positions with --count"
            )
        return site
    depth, rng = depth or compute_median_water_depth(volume), np.random.default_rng(seed)
    east, north = (frame.columns - frame.columns.mean(axis=0)).T

    def draw_candidates(longitude: FloatArray, latitude: FloatArray) -> FloatArray:
        heading = rng.uniform(0, 2 * np.pi, (len(longitude), 1))
        bearing = heading + np.arctan2(east, north)
        centre = longitude[:, :1], latitude[:, :1]
        points = compute_destination(*centre, bearing, np.hypot(east, north))
        return np.stack([*points, np.broadcast_to(heading, bearing.shape)])

    description = f"volumes of {frame.extent:g} m"
    longitude, latitude, heading = sample_deep_positions(
        volume, grid, draw_candidates, count, depth, rng, description
    )
    stencil, bottom_depth = grid.compute_stencil(longitude, latitude), site and site.bottom_depth
    return Transects(
        frame.horizontal_axes,
        longitude,
        latitude,
        stencil,
        depth,
        bottom_depth if isinstance(bottom_depth, np.ndarray) else None,
        heading[:, 0],
    )


def _build_site(
    volume: Volume, grid: HorizontalGrid, frame: VolumeGrid, depth: float | None
) -> Transects:
    assert frame.origin is not None
    longitude, latitude = project_from_plane(frame.columns, frame.origin).T[:, None]
    stencil = grid.compute_stencil(longitude, latitude)
    (corner_depths,) = stencil.get_corner_values(volume.bottom_depth)
    if (is_outside := np.isnan(corner_depths[:, 0])).any():
        raise InputError(
            f"{volume.name}: the area around the stations leaves the model at latitude "
            f"{latitude[0, is_outside][0]:.3f}, longitude {longitude[0, is_outside][0]:.3f}"
        )
    is_wet = corner_depths >= MIN_WATER_DEPTH_M
    wet_weights = stencil.weights[0] * is_wet
    is_sea = wet_weights.sum(axis=1) >= 0.5
    if not is_sea.any():
        raise InputError(f"{volume.name}: the area around the stations is all land")
    bottom_depth = np.vecdot(wet_weights, corner_depths) / wet_weights.sum(axis=1).clip(0.5)
    bottom_depth = (bottom_depth * is_sea).round(BOTTOM_DEPTH_DECIMAL_COUNT)
    depth = select_slice_depth(volume, stencil, bottom_depth, depth, "area")
    return Transects(
        frame.horizontal_axes,
        longitude,
        latitude,
        _avoid_land(stencil, is_wet, is_sea),
        depth,
        bottom_depth if bottom_depth.min() < depth else None,
        headings=np.zeros(1),
    )


def _avoid_land(stencil: Stencil, is_wet: np.ndarray, is_sea: np.ndarray) -> Stencil:
    """Give dry corners no weight, and point them at water. Points on land copy one at sea."""
    rows = np.where(is_sea, np.arange(len(is_sea)), is_sea.argmax())[:, None]
    is_wet = is_wet[rows[:, 0]]
    corners = np.where(is_wet, np.arange(4), is_wet.argmax(axis=1, keepdims=True))
    weights = stencil.weights[:, rows[:, 0]] * is_wet
    return Stencil(stencil.y_index[:, rows, corners], stencil.x_index[:, rows, corners], weights)
