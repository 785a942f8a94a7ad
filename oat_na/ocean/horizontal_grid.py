"""Bilinear interpolation on the horizontal grid of an ocean model."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial import KDTree

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.geodesy import compute_geodesic
from oat_na.ocean.volume import Volume

# A fractional index this close to a node is rounded to it, so that round-off does not add a
# neighbouring column, which may be land, to the stencil.
NODE_TOLERANCE_CELLS = 1e-6

# How far outside the grid a point still counts as on its edge. The first exceeds the round-off
# of float32 coordinates, and the second allows for the linearization of a curvilinear grid.
RECTILINEAR_EDGE_TOLERANCE_DEG = 1e-4
CURVILINEAR_EDGE_TOLERANCE_CELLS = 0.1

# A point inside a rectangular cell is within half a diagonal of a node. The rest allows for skew.
MAX_NODE_DISTANCE_DIAGONALS = 0.75

# Longitude is periodic if the largest gap between its nodes is one cell rather than two.
MAX_PERIODIC_GAP_CELLS = 1.5

CORNER_OFFSETS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass(frozen=True)
class Stencil:
    """The four grid nodes around each point, as arrays of shape (..., 4).

    Attributes
    ----------
    y_index, x_index : ndarray
        Indices of the nodes.
    weights : ndarray
        Bilinear weights, which are NaN for a point outside the grid.
    """

    y_index: IntArray
    x_index: IntArray
    weights: FloatArray

    def get_corner_values(self, field: FloatArray) -> FloatArray:
        """Return a (y, x) field at the four nodes, or NaN for a point outside the grid."""
        return np.where(np.isnan(self.weights), np.nan, field[self.y_index, self.x_index])


class HorizontalGrid:
    """The rectilinear or curvilinear horizontal grid of a `Volume`. Coordinates are in degrees."""

    def __init__(self, volume: Volume) -> None:
        self._longitude = volume.longitude
        self._latitude = volume.latitude
        self._is_curvilinear = volume.latitude.ndim == 2
        locator_type = _CurvilinearLocator if self._is_curvilinear else _RectilinearLocator
        self._locator = locator_type(volume.longitude, volume.latitude)

    def get_node_coordinates(
        self, y_index: IntArray, x_index: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the longitude and latitude of the nodes at the given indices."""
        if self._is_curvilinear:
            return self._longitude[y_index, x_index], self._latitude[y_index, x_index]
        return self._longitude[x_index], self._latitude[y_index]

    def compute_stencil(self, longitude: FloatArray, latitude: FloatArray) -> Stencil:
        """Compute the bilinear interpolation stencil of each point."""
        index = self._locator.compute_fractional_index(longitude, latitude)[..., None, :]
        lower_index = np.floor(np.nan_to_num(index) + NODE_TOLERANCE_CELLS).astype(int)
        fraction = index - lower_index
        fraction[fraction < NODE_TOLERANCE_CELLS] = 0
        weights = np.where(CORNER_OFFSETS, fraction, 1 - fraction).prod(axis=-1)
        # A corner with zero weight repeats the lower node. The modulo wraps a periodic longitude.
        corners = lower_index + CORNER_OFFSETS * (fraction > 0)
        y_index, x_index = (
            order[corners[..., axis] % len(order)]
            for axis, order in enumerate(self._locator.orders)
        )
        return Stencil(y_index, x_index, weights)

    def compute_cell_size(self) -> float:
        """Compute the longer side, in metres, of the central cell among those with coordinates."""
        y_order, x_order = self._locator.orders
        y_index, x_index = len(y_order) // 2, len(x_order) // 2
        if self._is_curvilinear:
            is_finite = np.pad(np.isfinite(self._latitude), ((1, 0), (1, 0)), "edge")
            nodes = np.argwhere(is_finite[1:, 1:] & is_finite[:-1, 1:] & is_finite[1:, :-1])
            y_index, x_index = nodes[abs(nodes - (y_index, x_index)).sum(axis=1).argmin()]
        centre = self.get_node_coordinates(y_order[y_index], x_order[x_index])
        neighbours = self.get_node_coordinates(
            y_order[[max(y_index - 1, 0), y_index]], x_order[[x_index, max(x_index - 1, 0)]]
        )
        distances, _, _ = compute_geodesic(*centre, *neighbours)
        return float(distances.max())


class _RectilinearLocator:
    """Inverts 1-D coordinate axes, which may have any order and either longitude convention.

    Fractional indices refer to the sorted axes, which `orders` maps to the indices of the grid.
    """

    def __init__(self, longitude: FloatArray, latitude: FloatArray) -> None:
        self._latitude_axis, y_order = np.unique(latitude, return_index=True)
        longitude, x_order = np.unique(longitude % 360, return_index=True)
        # The grid starts east of its largest gap, wherever the file has its first node.
        gaps = np.diff(longitude, append=longitude[0] + 360)
        start = (gaps.argmax() + 1) % len(gaps)
        longitude = np.concatenate([longitude[start:], longitude[:start] + 360])
        if len(gaps) > 2 and gaps.max() < MAX_PERIODIC_GAP_CELLS * np.sort(gaps)[-2]:
            longitude = np.append(longitude, longitude[0] + 360)
        self._longitude_axis = longitude
        self.orders = y_order, np.roll(x_order, -start)

    def compute_fractional_index(self, longitude: FloatArray, latitude: FloatArray) -> FloatArray:
        """Return the (y, x) index of each point with shape (..., 2), or NaN outside the grid."""
        west_edge = self._longitude_axis.min() - RECTILINEAR_EDGE_TOLERANCE_DEG
        wrapped_longitude = (longitude - west_edge) % 360 + west_edge
        y_index = _interpolate_index(self._latitude_axis, latitude)
        x_index = _interpolate_index(self._longitude_axis, wrapped_longitude)
        return np.stack([y_index, x_index], axis=-1)


class _CurvilinearLocator:
    """Inverts 2-D coordinates by linearizing the grid about the nearest node.

    Positions become 3-D unit vectors, which are continuous at the poles and the antimeridian.
    """

    def __init__(self, longitude: FloatArray, latitude: FloatArray) -> None:
        self._shape = latitude.shape
        self.orders = tuple(np.arange(size) for size in self._shape)
        nodes = _convert_to_unit_vectors(longitude, latitude)
        self._nodes = np.nan_to_num(nodes)
        self._tree = KDTree(self._nodes.reshape(-1, 3))
        derivatives = [_differentiate_nodes(nodes, axis) for axis in range(2)]
        self._jacobian = np.stack(derivatives, axis=-1)  # (y, x, 3, 2)

    def compute_fractional_index(self, longitude: FloatArray, latitude: FloatArray) -> FloatArray:
        """Return the (y, x) index of each point with shape (..., 2), or NaN outside the grid."""
        points = _convert_to_unit_vectors(longitude, latitude)
        distance, flat_index = self._tree.query(points)
        nearest = np.unravel_index(flat_index, self._shape)
        jacobian = self._jacobian[nearest]
        index_offset = np.matvec(np.linalg.pinv(jacobian), points - self._nodes[nearest])
        index = np.stack(nearest, axis=-1) + index_offset
        clipped_index = index.clip(0, np.array(self._shape) - 1)

        is_inside = (np.abs(index - clipped_index) < CURVILINEAR_EDGE_TOLERANCE_CELLS).all(axis=-1)
        cell_diagonal = np.linalg.norm(jacobian, axis=(-2, -1))
        is_inside &= distance < MAX_NODE_DISTANCE_DIAGONALS * cell_diagonal
        return np.where(is_inside[..., None], clipped_index, np.nan)


def _differentiate_nodes(nodes: FloatArray, axis: int) -> FloatArray:
    """Return central differences, or one-sided ones at an edge or beside a node that is NaN."""
    backward = np.diff(nodes, axis=axis, prepend=np.nan)
    forward = np.diff(nodes, axis=axis, append=np.nan)
    backward = np.where(np.isnan(backward), forward, backward)
    return np.nan_to_num(np.where(np.isnan(forward), backward, (backward + forward) / 2))


def _interpolate_index(axis: FloatArray, values: FloatArray) -> FloatArray:
    """Return the fractional index of each value along an increasing `axis`, or NaN outside it."""
    tolerance = RECTILINEAR_EDGE_TOLERANCE_DEG
    is_inside = (values > axis[0] - tolerance) & (values < axis[-1] + tolerance)
    return np.where(is_inside, np.interp(values, axis, np.arange(len(axis))), np.nan)


def _convert_to_unit_vectors(longitude: FloatArray, latitude: FloatArray) -> FloatArray:
    longitude, latitude = np.radians(longitude), np.radians(latitude)
    x = np.cos(latitude) * np.cos(longitude)
    y = np.cos(latitude) * np.sin(longitude)
    return np.stack([x, y, np.sin(latitude)], axis=-1)
