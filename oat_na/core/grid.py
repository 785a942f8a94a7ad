"""The range-depth grid on which sound speed is given."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Grid:
    """A rectilinear grid, on which fields are interpolated bilinearly.

    Attributes
    ----------
    ranges : FloatArray
        Increasing ranges in metres. A single range makes a field range-independent.
    depths : FloatArray
        Increasing depths in metres, positive down.
    bathymetry : FloatArray or None
        Increasing ranges and their bottom depths in metres, with shape (2, point). None means a
        flat bottom at the deepest node.
    """

    ranges: FloatArray
    depths: FloatArray
    bathymetry: FloatArray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ranges), len(self.depths)

    @property
    def size(self) -> int:
        return len(self.ranges) * len(self.depths)

    @property
    def horizontal_axes(self) -> dict[str, FloatArray]:
        """The nodes of each horizontal dimension, in the order of `shape`."""
        return {"range": self.ranges}

    @property
    def extent(self) -> float:
        """The horizontal length, in metres."""
        return float(np.ptp(self.ranges))

    @property
    def bottom_ranges(self) -> FloatArray:
        """The ranges in metres between which `get_bottom_depth` is linear."""
        if self.bathymetry is None:
            return self.ranges[:1]
        return insert_crossings(self.bathymetry[0], self.bathymetry[1], self.depths[-1])

    @property
    def bottom_depths(self) -> FloatArray:
        """The bottom depth at each range in metres, limited to the deepest node."""
        return self.get_bottom_depth(self.ranges)

    def get_bottom_depth(self, ranges: FloatArray) -> FloatArray:
        """Interpolate the bottom depth in metres, limited to the deepest node."""
        if self.bathymetry is None:
            return np.full(np.shape(ranges), self.depths[-1], dtype=np.float64)
        return np.minimum(np.interp(ranges, *self.bathymetry), self.depths[-1])

    def resample_fields(self, speed: FloatArray, target: Grid) -> FloatArray:
        """Interpolate (..., range, depth) fields onto `target`, with constant extrapolation."""
        range_weights = build_interpolation_matrix(self.ranges, target.ranges)
        depth_weights = build_interpolation_matrix(self.depths, target.depths)
        return range_weights @ speed @ depth_weights.T


def insert_crossings(nodes: FloatArray, values: FloatArray, level: float) -> FloatArray:
    """Return `nodes`, with the points at which the linear interpolant of `values` is `level`."""
    left = np.flatnonzero((values[:-1] - level) * (values[1:] - level) < 0)
    fractions = (level - values[left]) / np.diff(values)[left]
    return np.union1d(nodes, nodes[left] + fractions * np.diff(nodes)[left])


def locate_points(nodes: FloatArray, points: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the index of the interval of `nodes` nearest each point, and the fraction along it."""
    nodes = np.asarray(nodes, dtype=np.float64)
    lower = np.searchsorted(nodes, points, side="right").clip(1, len(nodes) - 1) - 1
    return lower, ((points - nodes[lower]) / (nodes[lower + 1] - nodes[lower])).clip(0, 1)


def build_interpolation_matrix(nodes: FloatArray, points: FloatArray) -> FloatArray:
    """Return the dense (point, node) matrix W with W @ v = np.interp(points, nodes, v)."""
    if len(nodes) == 1:
        return np.ones((len(points), 1))
    lower, fraction = locate_points(nodes, points)
    rows = np.arange(len(points))
    matrix = np.zeros((len(points), len(nodes)))
    matrix[rows, lower] = 1 - fraction
    matrix[rows, lower + 1] = fraction
    return matrix
