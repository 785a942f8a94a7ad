"""Selection of geodesic transects through the water of an ocean model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import compute_destination, compute_geodesic
from oat_na.ocean.horizontal_grid import HorizontalGrid, Stencil
from oat_na.ocean.volume import Volume

# A transect has one range per model cell, within these limits. The minimum leaves an inversion
# some range dependence on a coarse model, and the maximum bounds the size of a slice.
MIN_RANGE_COUNT = 11
MAX_RANGE_COUNT = 201

# Shorter lines count as a single point, and shallower water as land.
MIN_LENGTH_M = 1.0
MIN_WATER_DEPTH_M = 1.0

# Rounding to a millimetre keeps a flat bottom exactly flat after interpolation.
BOTTOM_DEPTH_DECIMAL_COUNT = 3

# Rejection sampling draws 2 * count + EXTRA_CANDIDATE_COUNT candidates in each batch, so it
# succeeds if about 1% of the candidates stay in deep enough water.
MAX_BATCH_COUNT = 50
EXTRA_CANDIDATE_COUNT = 100

# A random transect starts at a uniform offset from its first node, so that it is not tied to the
# grid. The largest offset is its length plus this fraction of the distance to its second node.
MAX_START_OFFSET_FRACTION = 0.1

type LatLon = tuple[float, float]


@dataclass(frozen=True)
class Transects:
    """Congruent sets of horizontal points, each of which gives one section or volume.

    Attributes
    ----------
    axes : dict
        The coordinates of the points in metres: "range" along a line, or "y" and "x".
    longitude, latitude : ndarray, shape (transect, point)
        Positions in degrees.
    stencil : Stencil
        Interpolation stencil of each position, with shape (transect, point, 4).
    depth : float
        Depth of the slices in metres.
    bottom_depth : ndarray, shape (point,), or None
        Water depth in metres, and 0 on land. None if it is at least `depth` throughout.
    headings : ndarray, shape (transect,), or None
        For volumes, the bearing of the y axis in radians.
    """

    axes: dict[str, FloatArray]
    longitude: FloatArray
    latitude: FloatArray
    stencil: Stencil
    depth: float
    bottom_depth: FloatArray | None = None
    headings: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.longitude)


def build_line_transect(
    volume: Volume, start: LatLon, end: LatLon, depth: float | None
) -> Transects:
    """Build the transect along the geodesic between two points.

    Parameters
    ----------
    volume : Volume
    start, end : tuple of float
        (latitude, longitude) in degrees.
    depth : float or None
        Depth of the section in metres. None selects the maximum water depth along the line.

    Returns
    -------
    Transects
        One transect.

    Raises
    ------
    InputError
        If the line leaves the model or crosses land, or if the model has no water at `depth`.
    """
    (start_latitude, start_longitude), (end_latitude, end_longitude) = start, end
    length, bearing, _ = compute_geodesic(
        start_longitude, start_latitude, end_longitude, end_latitude
    )
    if np.isnan(length) or length < MIN_LENGTH_M:  # NaN for a latitude beyond ±90°
        raise InputError(f"the line from {start} to {end} needs two different points as LAT,LON")

    grid = HorizontalGrid(volume)
    ranges = _build_range_axis(grid, float(length))
    longitude, latitude = compute_destination(
        start_longitude, start_latitude, bearing, ranges[None]
    )
    stencil = grid.compute_stencil(longitude, latitude)
    (corner_depths,) = stencil.get_corner_values(volume.bottom_depth)
    _check_line_in_water(volume, ranges, corner_depths.min(axis=-1))
    bottom_depth = np.vecdot(stencil.weights[0], corner_depths).round(BOTTOM_DEPTH_DECIMAL_COUNT)
    depth = select_slice_depth(volume, stencil, bottom_depth, depth, "line")
    has_bottom = bottom_depth.min() < depth
    return Transects(
        {"range": ranges}, longitude, latitude, stencil, depth, bottom_depth if has_bottom else None
    )


def sample_random_transects(
    volume: Volume, count: int, length: float, depth: float | None, seed: int
) -> Transects:
    """Draw transects that stay in deep enough water, by rejection sampling.

    Each candidate lies on the geodesic through two random nodes that are at least `depth` deep.

    Parameters
    ----------
    volume : Volume
    count : int
        Number of transects.
    length : float
        Length of each transect, in metres.
    depth : float or None
        Depth of the sections in metres. None selects the median water depth of the model.
    seed : int
        Seed of the random number generator.

    Returns
    -------
    Transects

    Raises
    ------
    InputError
        If fewer than `count` candidates are accepted.
    """
    grid = HorizontalGrid(volume)
    rng = np.random.default_rng(seed)
    ranges = _build_range_axis(grid, length)
    depth = depth or compute_median_water_depth(volume)

    def draw_candidates(longitude: FloatArray, latitude: FloatArray) -> FloatArray:
        first_node, second_node = np.stack([longitude, latitude]).transpose(2, 0, 1)
        distance, bearing, _ = compute_geodesic(*first_node, *second_node)
        offset = rng.uniform(0, length + MAX_START_OFFSET_FRACTION * distance)
        points = compute_destination(
            longitude[:, 0], latitude[:, 0], bearing, ranges[:, None] + offset
        )
        return np.stack(points).mT

    longitude, latitude = sample_deep_positions(
        volume, grid, draw_candidates, count, depth, rng, f"sections with length={length:g} m"
    )
    stencil = grid.compute_stencil(longitude, latitude)
    return Transects({"range": ranges}, longitude, latitude, stencil, depth)


def select_slice_depth(
    volume: Volume, stencil: Stencil, bottom_depth: FloatArray, depth: float | None, label: str
) -> float:
    """Check `depth`, or select the greatest that has data. Messages call the transect `label`."""
    (corner_depths,) = stencil.get_corner_values(volume.bottom_depth)
    (data_depths,) = stencil.get_corner_values(volume.data_depth)
    max_depth = data_depths.min(where=data_depths < corner_depths, initial=bottom_depth.max())
    if depth and depth > max_depth:
        raise InputError(
            f"{volume.name}: the {label} has only {np.floor(max_depth):.0f} m of water with "
            f"temperature and salinity, less than depth={depth:g} m"
        )
    return depth or float(np.floor(max_depth))


def sample_deep_positions(
    volume: Volume,
    grid: HorizontalGrid,
    draw_candidates: Callable[[FloatArray, FloatArray], FloatArray],
    count: int,
    depth: float,
    rng: np.random.Generator,
    description: str,
) -> FloatArray:
    """Accept `count` candidates whose points are all in water that is `depth` metres deep.

    `draw_candidates` maps the (candidate, 2) longitudes and latitudes of random deep nodes to a
    (quantity, candidate, point) array that starts with longitude and latitude. Error messages call
    the candidates `description`.
    """
    deep_nodes, batches = np.argwhere(volume.data_depth >= depth), []
    accepted_count = 0
    for _ in range(MAX_BATCH_COUNT if len(deep_nodes) > 1 else 0):
        pairs = rng.integers(len(deep_nodes), size=(2 * count + EXTRA_CANDIDATE_COUNT, 2))
        nodes = deep_nodes[pairs[pairs[:, 0] != pairs[:, 1]]]
        candidates = draw_candidates(*grid.get_node_coordinates(nodes[..., 0], nodes[..., 1]))
        corner_depths = grid.compute_stencil(*candidates[:2]).get_corner_values(volume.data_depth)
        batches.append(candidates[:, (corner_depths >= depth).all(axis=(1, 2))])
        if (accepted_count := accepted_count + batches[-1].shape[1]) >= count:
            return np.concatenate(batches, axis=1)[:, :count]
    raise InputError(
        f"{volume.name}: only {accepted_count} of count={count} {description} and "
        f"depth={depth:g} m were found; the maximum water depth is {volume.data_depth.max():.0f} m"
    )


def _build_range_axis(grid: HorizontalGrid, length: float) -> FloatArray:
    cell_count = np.ceil(length / max(grid.compute_cell_size(), MIN_LENGTH_M))
    return np.linspace(0, length, int(np.clip(cell_count + 1, MIN_RANGE_COUNT, MAX_RANGE_COUNT)))


def compute_median_water_depth(volume: Volume) -> float:
    """Compute the median depth of the model's water, in whole metres."""
    water_depths = volume.data_depth[volume.data_depth > 0]
    return float(np.floor(np.median(water_depths))) if water_depths.size else MIN_WATER_DEPTH_M


def _check_line_in_water(volume: Volume, ranges: FloatArray, bottom_depth: FloatArray) -> None:
    """Raise `InputError` if the line leaves the model or crosses land."""
    is_outside = np.isnan(bottom_depth)
    if is_outside.any():
        raise InputError(
            f"{volume.name}: the line is outside the model {ranges[is_outside][0]:.0f} m from its "
            f"start; the grid lies within latitude {_format_extent(volume.latitude)} and "
            f"longitude {_format_extent(volume.longitude)}"
        )
    is_land = bottom_depth < MIN_WATER_DEPTH_M
    if is_land.any():
        raise InputError(
            f"{volume.name}: the line is on land {ranges[is_land][0]:.0f} m from its start"
        )


def _format_extent(coordinates: FloatArray) -> str:
    return f"{np.nanmin(coordinates):.3f} to {np.nanmax(coordinates):.3f}"
