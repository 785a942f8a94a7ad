"""Station networks: geometries whose legs cross an area, and the grid that covers them."""

import numpy as np
import pandas as pd

from oat_na.core.arrays import FloatArray
from oat_na.core.geodesy import GEOGRAPHIC_AXES, compute_metres_per_degree, project_to_plane
from oat_na.core.ray_checks import MAX_INVALID_FRACTION
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import VolumeGrid

MIN_STATION_COUNT, MAX_STATION_COUNT = 3, 64
# Instruments closer than this fraction of the longest leg belong to one station.
STATION_SIZE_FRACTION = 0.05
MAX_MEDIAN_SLOPE = 0.25  # of a chord: steeper rays are a survey of the sea floor
MARGIN_FRACTION = 0.12  # of the stations' extent, by which a grid exceeds them on each side
# Intervals along the longer side of a grid. More stations resolve more, up to the upper limit.
MIN_INTERVAL_COUNT, MAX_INTERVAL_COUNT = 16, 24


def locate_stations(rays: Rays, origin: FloatArray | None) -> FloatArray:
    """Return the (station, 2) x and y in metres of the distinct sites of the instruments.

    The search stops beyond `MAX_STATION_COUNT`. Positions in degrees need an `origin`.
    """
    points = np.unique(rays.positions[..., :2].reshape(-1, 2), axis=0)
    if rays.axes == GEOGRAPHIC_AXES:
        points = project_to_plane(points, points[0] if origin is None else origin)
    radius, stations = STATION_SIZE_FRACTION * np.abs(rays.chords[:, 0]).max(), list[FloatArray]()
    while len(points) and len(stations) <= MAX_STATION_COUNT:
        is_near = np.hypot(*(points - points[0]).T) <= radius
        stations.append(points[is_near].mean(axis=0))
        points = points[~is_near]
    return np.array(stations)


def select_network_rays(rays: Rays) -> Rays | None:
    """Return one ray for each path between moored stations; None unless they determine a map.

    Rays whose instruments are far from their usual site, as in a dropout, are left out.
    """
    along, down = np.abs(rays.chords).T
    if rays.on_section or np.median(down - MAX_MEDIAN_SLOPE * along) > 0:
        return None
    is_moored, radius = (
        np.ones(len(rays), bool),
        STATION_SIZE_FRACTION * np.median(along[along > 0]),
    )
    for points, ids in zip(rays.cartesian_ends.swapaxes(0, 1), rays.instrument_ids.T, strict=True):
        sites = pd.DataFrame(points[:, :3]).groupby(ids).transform("median").to_numpy()
        is_moored &= np.linalg.norm(points[:, :3] - sites, axis=1) <= radius
    if is_moored.mean() < 1 - MAX_INVALID_FRACTION:
        return None
    rays = rays[is_moored].drop_moved()
    return (
        rays if MIN_STATION_COUNT <= len(locate_stations(rays, None)) <= MAX_STATION_COUNT else None
    )


def select_origin(rays: Rays) -> FloatArray | None:
    """Select a round longitude and latitude near the centre of instruments given in degrees."""
    if rays.axes != GEOGRAPHIC_AXES:
        return None
    points = rays.positions[..., :2].reshape(-1, 2)
    offsets = (points - points[0] + 180) % 360 - 180
    centre = points[0] + (offsets.min(axis=0) + offsets.max(axis=0)) / 2
    extent = np.abs(rays.chords[:, 0]).max() / compute_metres_per_degree(centre[1])[1]
    return centre.round(-int(np.floor(np.log10(max(extent, 1e-5) / 3))))


def build_network_grid(rays: Rays, depths: FloatArray) -> VolumeGrid:
    """Build a grid of square cells around all instruments, with nodes at x = 0 and y = 0."""
    origin = select_origin(rays)
    points = rays.positions[..., :2].reshape(-1, 2)
    points = points if origin is None else project_to_plane(points, origin)
    extent = np.ptp(points, axis=0).max()
    count = np.clip(len(locate_stations(rays, origin)), MIN_INTERVAL_COUNT, MAX_INTERVAL_COUNT)
    spacing = float(f"{extent * (1 + 2 * MARGIN_FRACTION) / count:.2g}")
    first = np.floor((points.min(axis=0) - MARGIN_FRACTION * extent) / spacing + 0.5)
    last = np.ceil((points.max(axis=0) + MARGIN_FRACTION * extent) / spacing - 0.5)
    x, y = (spacing * np.arange(start, stop + 1) for start, stop in zip(first, last, strict=True))
    return VolumeGrid(y, x, depths, origin=origin)
