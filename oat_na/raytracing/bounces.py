"""Derivatives of travel times by the height of the boundaries.

Lowering a mirror by δ at a bounce changes the time by (p_before − p_after) δ, where p is the
downward slowness. That holds on a slope too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray, IntArray, RecordArray
from oat_na.core.grid import locate_points
from oat_na.raytracing.jacobian import MIN_SEGMENT_DURATION_S

BOUNCE_TOLERANCE_M = 0.02  # of a vertex from the boundary


@dataclass(frozen=True)
class Bounces:
    """The ray, the range in m and the derivative in s/m of each bottom bounce.

    `by_sea_level` is each ray's derivative by the height of the surface.
    """

    ray_index: IntArray
    ranges: FloatArray
    derivatives: FloatArray
    by_sea_level: FloatArray

    @classmethod
    def from_paths(
        cls, paths: RecordArray, offsets: IntArray, bottom_depths: FloatArray
    ) -> Bounces:
        """Find the bounces in the result of `group_vertices`, given the depth under each vertex."""
        ray_count = len(offsets) - 1
        rays = np.repeat(np.arange(ray_count), np.diff(offsets))
        dr, dz, dt = (np.diff(paths[key]) for key in ("r", "z", "time"))
        starts = np.flatnonzero((np.diff(rays) == 0) & (dt > MIN_SEGMENT_DURATION_S))
        slowness = dz[starts] * dt[starts] / (dr[starts] ** 2 + dz[starts] ** 2)
        changes = -np.diff(slowness) * (np.diff(rays[starts]) == 0)
        vertices = starts[1:]
        is_bottom = abs(paths["z"] - bottom_depths)[vertices] < BOUNCE_TOLERANCE_M
        is_surface = abs(paths["z"][vertices]) < BOUNCE_TOLERANCE_M
        by_sea_level = np.bincount(rays[vertices], -changes * is_surface, ray_count)
        bottom = vertices[is_bottom]
        return cls(rays[bottom], paths["r"][bottom], changes[is_bottom], by_sea_level)

    def compute_jacobian(self, nodes: FloatArray) -> csr_array:
        """Compute (ray, node) derivatives by a bottom that is linear between the ranges `nodes`."""
        left, fraction = locate_points(nodes, self.ranges)
        values = np.r_[1 - fraction, fraction] * np.tile(self.derivatives, 2)
        indices = np.tile(self.ray_index, 2), np.r_[left, left + 1]
        return csr_array((values, indices), shape=(len(self.by_sea_level), len(nodes)))
