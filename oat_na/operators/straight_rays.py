"""Straight rays, which stand in where a weakly refracting estimate has no arrival.

Over a long, shallow path a gradient far below the error bars bends a ray into a boundary. By
Fermat's principle the chord is then late by about g² L³ / (24 c³), for a gradient g and a length L.
Nor can any path be faster than the chord at the highest sound speed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid
lazy from oat_na.raytracing.volume_tracer import build_tracer


@dataclass(frozen=True)
class StraightRays:
    """`path_lengths` is (ray, node), in metres. A row is empty if the bottom blocks the chord."""

    grid: AnyGrid
    rays: Rays
    path_lengths: csr_array

    @classmethod
    def from_rays(cls, grid: AnyGrid, rays: Rays) -> StraightRays:
        _, jacobian = build_tracer(grid, rays).linearize(np.full(grid.shape, NOMINAL_SPEED))
        return cls(grid, rays, -(NOMINAL_SPEED**2) * jacobian)

    def compute_times(
        self, speed: FloatArray, ray_index: IntArray, lengths: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Compute times and their errors in seconds, for rays stretched to the chord `lengths`.

        The error is infinite where the bottom blocks the chord.
        """
        rows = self.path_lengths[ray_index]
        squared_gradient = np.gradient(speed, self.grid.depths, axis=-1) ** 2
        refraction_error = rows @ squared_gradient.ravel() * lengths**2 / (24 * NOMINAL_SPEED**3)
        times = rows @ (1 / speed.ravel()) * lengths / self.rays.lengths[ray_index].clip(1e-9)
        error = np.minimum(refraction_error, (times - lengths / speed.max()).clip(0))
        return times, np.where(times > 0, error, np.inf)

    def compute_jacobian(self, speed: FloatArray, ray_index: IntArray) -> csr_array:
        """Compute the (ray, node) derivatives of the times, in s per m/s."""
        return self.path_lengths[ray_index].multiply(-(speed.ravel() ** -2)).tocsr()


def compute_chord_slowness(rays: Rays) -> FloatArray:
    """Compute the (ray, end, range or depth) slowness of straight rays, in s/m."""
    at_source = rays.chords / (rays.lengths[:, None].clip(1e-9) * NOMINAL_SPEED)
    signs = np.column_stack([np.ones(len(rays)), (-1.0) ** (rays.bounces * rays.is_simple)])
    return np.stack([at_source, signs * at_source], axis=1)
