"""Rays through a volume. Each leg is traced in its own vertical plane, without lateral refraction.

The field on a leg's section is W c, for the field c on the volume's nodes, so J = J_section W.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.grid import Grid
from oat_na.core.rays import POSITION_TOLERANCE_M, Rays
from oat_na.core.volume_grid import RANGES_PER_CELL, AnyGrid, VolumeGrid
from oat_na.raytracing.tracer import STRONG_AMPLITUDE, TracedRays, Tracer

MIN_CLEARANCE_M = 0.5  # of an instrument above the bottom


@dataclass(frozen=True)
class _Leg:
    """The rays `ray_index` between two horizontal positions, and the section that joins those."""

    ray_index: IntArray
    tracer: Tracer
    weights: csr_array  # W, as (node of the section, node of the volume)
    direction: FloatArray  # of increasing range on the section, east and north
    signs: FloatArray  # −1 for a ray whose own range axis opposes the section's

    def cut_field(self, speed: FloatArray) -> FloatArray:
        return (self.weights @ speed.ravel()).reshape(self.tracer.grid.shape)


class VolumeTracer:
    """The counterpart of `Tracer` for (y, x, depth) fields, which documents the methods.

    A ray that crosses land, or that ends where it starts, has no arrival.
    """

    def __init__(
        self, grid: VolumeGrid, rays: Rays, min_amplitude: float = STRONG_AMPLITUDE
    ) -> None:
        self.grid, self.rays, self._legs = grid, rays, list[_Leg]()
        ends = grid.convert_positions(rays.positions[..., :2], rays.axes)
        is_backward, chords = rays.is_backward, rays.chords[:, 0]
        ends = np.where(is_backward[:, None, None], ends[:, ::-1], ends)
        ranges = np.abs(chords)[:, None] * np.column_stack([is_backward, ~is_backward])
        endpoints = np.stack([ranges, rays.endpoints[:, 1::2]], axis=2).reshape(-1, 4)
        in_plane = replace(rays, endpoints=endpoints)
        signs = np.where(is_backward == (chords < 0), 1.0, -1.0)
        traced = np.flatnonzero(rays.lengths > POSITION_TOLERANCE_M)
        legs, leg_index = np.unique(ends[traced], axis=0, return_inverse=True)
        order = leg_index.argsort(kind="stable")
        groups = np.split(traced[order], np.flatnonzero(np.diff(leg_index[order])) + 1)
        for (start, end), index in zip(legs, groups, strict=False):  # no legs give one empty group
            length = max(ranges[index].max(), POSITION_TOLERANCE_M)
            section, weights = grid.extract_section(start, end, length)
            section = _open_ends(section, endpoints[index])
            if section.bathymetry is None or section.bathymetry[1].all():
                tracer = Tracer(section, in_plane[index], min_amplitude)
                direction = (end - start) / max(np.hypot(*(end - start)), POSITION_TOLERANCE_M)
                self._legs.append(_Leg(index, tracer, weights, direction, signs[index]))

    def compute_times(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> FloatArray:
        times = np.full(len(self.rays), np.nan)
        for leg in self._legs:
            times[leg.ray_index] = leg.tracer.compute_times(
                *_select_leg_inputs(leg, speed, reference_times)
            )
        return times

    def linearize(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> tuple[FloatArray, csr_array]:
        traced = self.trace_rays(speed, reference_times)
        return traced.times, traced.jacobian

    def linearize_with_current(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> tuple[FloatArray, csr_array, csr_array]:
        """The second Jacobian's columns are the nodes of the east and then the north component."""
        times, speed_rows, current_rows = np.full(len(self.rays), np.nan), [], []
        directions = np.zeros((2, len(self.rays)))
        for leg in self._legs:
            times[leg.ray_index], by_speed, by_current = leg.tracer.linearize_with_current(
                *_select_leg_inputs(leg, speed, reference_times)
            )
            speed_rows.append(by_speed @ leg.weights)
            current_rows.append(by_current @ leg.weights)
            directions[:, leg.ray_index] = leg.direction[:, None]
        along = self._stack_rows(current_rows)
        components = [along.multiply(cosines[:, None]) for cosines in directions]
        return times, self._stack_rows(speed_rows), csr_array(sparse.hstack(components))

    def trace_rays(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> TracedRays:
        times, slowness = np.full(len(self.rays), np.nan), np.zeros((len(self.rays), 2, 2))
        rows = []
        for leg in self._legs:
            traced = leg.tracer.trace_rays(*_select_leg_inputs(leg, speed, reference_times))
            times[leg.ray_index], slowness[leg.ray_index] = traced.times, traced.slowness
            slowness[leg.ray_index, :, 0] *= leg.signs[:, None]
            rows.append(traced.jacobian @ leg.weights)
        return TracedRays(times, self._stack_rows(rows), slowness)

    def _stack_rows(self, rows: list[csr_array]) -> csr_array:
        """Put the legs' `rows` into the order of the ray table. Other rays get an empty row."""
        stacked = sparse.vstack([*rows, csr_array((1, self.grid.size))], "csr")
        row_index, start = np.full(len(self.rays), stacked.shape[0] - 1), 0
        for leg in self._legs:
            row_index[leg.ray_index] = start + np.arange(len(leg.ray_index))
            start += len(leg.ray_index)
        return csr_array(stacked[row_index])


type AnyTracer = Tracer | VolumeTracer


def build_tracer(grid: AnyGrid, rays: Rays, min_amplitude: float = STRONG_AMPLITUDE) -> AnyTracer:
    """Build the tracer for a section or a volume."""
    if isinstance(grid, Grid):
        return Tracer(grid, rays, min_amplitude)
    return VolumeTracer(grid, rays, min_amplitude)


def _open_ends(section: Grid, endpoints: FloatArray) -> Grid:
    """Lower the bottom below the instruments within one cell, since a grid blurs the shore."""
    if section.bathymetry is None:
        return section
    ranges, bottom_depths = section.bathymetry.copy()
    is_at_start, depths = endpoints[:, ::2] == 0, endpoints[:, 1::2] + MIN_CLEARANCE_M
    for nodes, is_own in (
        (slice(RANGES_PER_CELL), is_at_start),
        (slice(-RANGES_PER_CELL, None), ~is_at_start),
    ):
        bottom_depths[nodes] = bottom_depths[nodes].clip(depths[is_own].max(initial=0))
    return replace(section, bathymetry=np.array([ranges, bottom_depths]))


def _select_leg_inputs(
    leg: _Leg, speed: FloatArray, reference_times: FloatArray | None
) -> tuple[FloatArray, FloatArray | None]:
    return leg.cut_field(speed), None if reference_times is None else reference_times[leg.ray_index]
