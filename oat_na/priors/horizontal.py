"""Smooth random functions on the water of a map, with a Matérn-5/2 or a Gaussian correlation.

    M(d) = (1 + x + x²/3) exp(−x), with x = √5 d / scale;    or M(d) = exp(−d² / (2 scale²))

d is the distance through the water, so that two sides of a headland are not neighbours.
"""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
lazy from scipy.sparse.csgraph import shortest_path

from oat_na.core.arrays import FloatArray
from oat_na.core.volume_grid import VolumeGrid

MAX_AXIS_NODE_COUNT = 32  # a finer grid is interpolated from this many, since the cost is cubic
MAX_MODE_COUNT = 120
ELONGATION = 4.0
MIN_RELATIVE_VARIANCE = 1e-9  # of a mode, to that of the first: smaller ones are rounding errors
NEIGHBOUR_DISTANCE = 1.5  # in cells: joins a node to its eight neighbours


@lru_cache(maxsize=32)
def compute_horizontal_modes(
    grid: VolumeGrid, scale: float, is_gaussian: bool = False, direction: float | None = None
) -> FloatArray:
    """Compute (mode, column) rows B of unit variance, with BᵀB ≈ M. They are zero on land.

    The scale is `ELONGATION` times longer along `direction`, in radians from the x axis.
    """
    (coarse, detours), is_sea = _compute_detours(grid), grid.is_sea.ravel()
    points = coarse.columns[coarse.is_sea.ravel()]
    if direction is not None:
        cosine, sine = np.cos(direction), np.sin(direction)
        points = points @ np.array([[cosine, -sine], [sine, cosine]]) / [ELONGATION, 1]
    x = (cdist(points, points) + detours) / scale
    correlation = (
        np.exp(-(x**2) / 2)
        if is_gaussian
        else (1 + 5**0.5 * x + 5 / 3 * x**2) * np.exp(-(5**0.5) * x)
    )
    variances, vectors = np.linalg.eigh(correlation)
    is_kept = variances > MIN_RELATIVE_VARIANCE * variances[-1]
    modes = (vectors[:, is_kept] * np.sqrt(variances[is_kept]))[:, ::-1][:, :MAX_MODE_COUNT]
    weights = coarse.build_column_weights(grid.columns)[:, coarse.is_sea.ravel()]
    return (weights @ modes).T * is_sea


@lru_cache(maxsize=2)
def _compute_detours(fine: VolumeGrid) -> tuple[VolumeGrid, FloatArray | float]:
    """Thin a grid, and compute how much its land lengthens the paths between columns at sea."""
    rows, columns = (
        np.linspace(0, count - 1, min(count, MAX_AXIS_NODE_COUNT)).round().astype(int)
        for count in fine.shape[:2]
    )
    bottom_depths = fine.bottom_depths[np.ix_(rows, columns)]
    grid = VolumeGrid(fine.y[rows], fine.x[columns], fine.depths, bottom_depths)
    is_sea, distances = grid.is_sea.ravel(), cdist(grid.columns, grid.columns)
    if is_sea.all():
        return grid, 0.0
    indices = np.argwhere(np.ones(grid.shape[:2]))
    edges = distances * (cdist(indices, indices) < NEIGHBOUR_DISTANCE)
    at_sea = np.ix_(is_sea, is_sea)
    # Paths along edges are too long in oblique directions, with or without the land.
    detours = shortest_path(csr_array(edges[at_sea])) - shortest_path(csr_array(edges))[at_sea]
    return grid, np.minimum(detours, 1e3 * grid.extent)
