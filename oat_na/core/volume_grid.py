"""The three-dimensional grid of a station network, and the vertical sections through it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.geodesy import GEOGRAPHIC_AXES, project_from_plane, project_to_plane
from oat_na.core.grid import Grid, build_interpolation_matrix, locate_points

# A bilinear field is quadratic along an oblique line, which this many ranges follow closely.
RANGES_PER_CELL = 2
MAX_CACHED_SECTION_COUNT = 500  # the legs of 32 stations, which every tracing cuts again
BOTTOM_TOLERANCE_M = 1e-3  # a node on the bottom is in the water, despite float32 rounding


@dataclass(frozen=True, eq=False)
class VolumeGrid:
    """A rectilinear (y, x, depth) grid, on which fields are interpolated trilinearly.

    Attributes
    ----------
    y, x : FloatArray
        Increasing distances north and east of the origin, in metres.
    depths : FloatArray
        Increasing depths in metres, positive down.
    bathymetry : FloatArray or None
        (y, x) bottom depths in metres, and 0 on land. None means a flat bottom at the deepest node.
    origin : FloatArray or None
        The longitude and latitude in degrees of x = y = 0, the centre of an azimuthal equidistant
        projection.
    """

    y: FloatArray
    x: FloatArray
    depths: FloatArray
    bathymetry: FloatArray | None = None
    origin: FloatArray | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.y), len(self.x), len(self.depths)

    @property
    def size(self) -> int:
        return len(self.y) * len(self.x) * len(self.depths)

    @property
    def horizontal_axes(self) -> dict[str, FloatArray]:
        """The nodes of each horizontal dimension, in the order of `shape`."""
        return {"y": self.y, "x": self.x}

    @property
    def extent(self) -> float:
        """The longest horizontal side, in metres."""
        return float(max(np.ptp(self.y), np.ptp(self.x)))

    @property
    def columns(self) -> FloatArray:
        """The (y × x, 2) x and y of each water column."""
        return np.stack(np.meshgrid(self.x, self.y), axis=2).reshape(-1, 2)

    @property
    def bottom_depths(self) -> FloatArray:
        """The (y, x) bottom depths in metres, limited to the deepest node."""
        if self.bathymetry is None:
            return np.full(self.shape[:2], self.depths[-1])
        return np.minimum(self.bathymetry, self.depths[-1])

    @property
    def is_sea(self) -> BoolArray:
        """The (y, x) mask of the columns that are not on land."""
        return self.bottom_depths > 0

    def convert_positions(self, positions: FloatArray, axes: tuple[str, ...]) -> FloatArray:
        """Convert (…, 2) horizontal `positions` on the `axes` of a ray table to x and y."""
        if axes != GEOGRAPHIC_AXES:
            return positions
        assert self.origin is not None
        return project_to_plane(positions, self.origin)

    def build_column_weights(self, points: FloatArray) -> csr_array:
        """Build the (point, column) bilinear weights of (point, 2) x and y, without the land."""
        weights = self._build_bilinear_weights(points)
        at_sea = weights.multiply(self.is_sea.ravel()).tocsr()
        totals = at_sea.sum(axis=1)[:, None]
        return csr_array(at_sea.multiply(1 / totals.clip(1e-12)) + weights.multiply(totals == 0))

    def get_bottom_depth(self, points: FloatArray) -> FloatArray:
        """Interpolate the bottom depth in metres. It is 0 if the nearest column is on land."""
        flat = points.reshape(-1, 2)
        depths = self.build_column_weights(flat) @ self.bottom_depths.ravel()
        is_sea = self._build_bilinear_weights(flat) @ self.is_sea.ravel().astype(float) >= 0.5
        return (depths * is_sea).reshape(points.shape[:-1])

    def get_max_bottom_depth(self, points: FloatArray) -> FloatArray:
        """Get the greatest bottom depth at the four columns around each of (…, 2) `points`."""
        corners = self._build_bilinear_weights(points.reshape(-1, 2)).indices.reshape(-1, 4)
        return self.bottom_depths.ravel()[corners].max(axis=1).reshape(points.shape[:-1])

    def extract_section(
        self, start: FloatArray, end: FloatArray, length: float
    ) -> tuple[Grid, csr_array]:
        """Cut the vertical section between two points, whose ranges run from 0 to `length`.

        Returns
        -------
        section : Grid
            It has this grid's depths.
        weights : csr_array
            W, such that a field on the nodes of the section is W @ its values on this grid's.
        """
        bottom_depths, weights = _sample_section(self, (*start, *end))
        ranges = np.linspace(0, length, len(bottom_depths))
        is_flat = bottom_depths.min() > self.depths[-1] - BOTTOM_TOLERANCE_M
        return Grid(
            ranges, self.depths, None if is_flat else np.array([ranges, bottom_depths])
        ), weights

    def locate_columns(self, other: VolumeGrid) -> FloatArray:
        """Return the `columns` of `other` in this grid's x and y, if both have an origin."""
        if self.origin is None or other.origin is None:
            return other.columns
        return project_to_plane(project_from_plane(other.columns, other.origin), self.origin)

    def resample_fields(self, values: FloatArray, target: VolumeGrid) -> FloatArray:
        """Interpolate (…, y, x, depth) fields onto `target`, with constant extrapolation."""
        columns = values.reshape(*values.shape[:-3], -1, len(self.depths))
        columns = columns @ build_interpolation_matrix(self.depths, target.depths).T
        resampled = self.build_column_weights(self.locate_columns(target)).toarray() @ columns
        return resampled.reshape(*values.shape[:-3], *target.shape)

    def _build_bilinear_weights(self, points: FloatArray) -> csr_array:
        (rows, north), (columns, east) = (
            locate_points(nodes, values)
            for nodes, values in zip((self.y, self.x), points.T[::-1], strict=True)
        )
        corners = (rows * len(self.x) + columns)[:, None] + [0, 1, len(self.x), len(self.x) + 1]
        weights = np.column_stack(
            [(1 - north) * (1 - east), (1 - north) * east, north * (1 - east), north * east]
        )
        arrays = weights.ravel(), corners.ravel(), np.arange(0, corners.size + 1, 4)
        return csr_array(arrays, shape=(len(points), len(self.y) * len(self.x)))


@lru_cache(maxsize=MAX_CACHED_SECTION_COUNT)
def _sample_section(grid: VolumeGrid, ends: tuple[float, ...]) -> tuple[FloatArray, csr_array]:
    """Return the bottom depths along a line from (x, y) to (x, y), and the weights of its nodes."""
    start, end = np.reshape(ends, (2, 2))
    spacing = min(np.diff(grid.x).min(), np.diff(grid.y).min()) / RANGES_PER_CELL
    points = np.linspace(start, end, 2 + int(np.hypot(*(end - start)) / spacing))
    weights = sparse.kron(grid.build_column_weights(points), sparse.eye_array(len(grid.depths)))
    return grid.get_bottom_depth(points), csr_array(weights)


type AnyGrid = Grid | VolumeGrid


def build_point_weights(grid: AnyGrid, points: FloatArray, depths: FloatArray) -> csr_array:
    """Build (point, node) interpolation weights. A point whose range is NaN takes the range mean.

    `points` are (point, 2) x and y, or on a section the range and an unused column.
    """
    if isinstance(grid, VolumeGrid):
        along = grid.build_column_weights(points)
    else:
        weights = build_interpolation_matrix(grid.ranges, np.nan_to_num(points[:, 0]))
        lengths = np.gradient(np.pad(grid.ranges, 1, "edge"))[1:-1] + 1e-12
        along = csr_array(np.where(np.isnan(points[:, :1]), lengths / lengths.sum(), weights))
    (upper, fraction), entries = locate_points(grid.depths, depths), along.tocoo()
    nodes, below = entries.col * len(grid.depths) + upper[entries.row], fraction[entries.row]
    values = np.r_[1 - below, below] * np.tile(entries.data, 2)
    return csr_array(
        (values, (np.tile(entries.row, 2), np.r_[nodes, nodes + 1])), (len(depths), grid.size)
    )
