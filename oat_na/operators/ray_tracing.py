"""Travel times from the ray tracer, between instruments that may be displaced."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.grid import Grid
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid
from oat_na.operators.base import (
    SOUND_SPEED,
    BlockEstimate,
    Linearization,
    State,
    Term,
    TermContext,
)
from oat_na.operators.boundaries import BOTTOM, Bottom, has_bottom_bounces
from oat_na.operators.position import (
    POSITION,
    Displacements,
    compute_position_derivatives,
    displace_rays,
)
from oat_na.operators.reciprocity import LABELLED_MIN_AMPLITUDE
from oat_na.operators.slice_tracing import TracedSlots, decode_fields, select_traced_slots
from oat_na.operators.straight_rays import StraightRays, compute_chord_slowness
lazy from oat_na.execution.threads import parallel_map
lazy from oat_na.raytracing.tracer import STRONG_AMPLITUDE
lazy from oat_na.raytracing.volume_tracer import AnyTracer, build_tracer

# The largest error of a straight ray that stands in for a missing arrival: anywhere, and for a
# measured pick at the estimate itself. Beyond it, the ray is in a true shadow zone.
MAX_CHORD_ERROR_S, MAX_PICKED_CHORD_ERROR_S = 1e-3, 1e-2
TRACER_ERROR_S = 3e-6  # twice the median difference from Bellhop
RESIDUAL_CORRELATION_NODES = 3.0  # over which the field outside the basis keeps its sign, roughly


@dataclass(kw_only=True)
class RayTracingTerm(Term):
    """Traces the rays of each slice. Of several arrivals, it takes the one nearest to the pick."""

    rays: Rays
    grid: AnyGrid
    is_labelled: bool
    straight_rays: StraightRays
    displacements: Displacements | None
    bottom: Bottom | None
    basis: FloatArray  # (node, mode), in float32
    # The tracers of the latest call, which the probes of a linearization use again.
    _tracers: dict[bytes, AnyTracer] = field(default_factory=dict, init=False)

    probe_count = 6
    linearization_error_scale = 2.5
    probed_blocks = (SOUND_SPEED,)  # a displacement needs a new tracer, and is nearly linear
    is_differentiable = False

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if not context.acoustics.is_traced:
            return None
        displacements = Displacements.from_context(context)
        priors = {POSITION: displacements.prior} if displacements else {}
        bottom = Bottom.from_context(context, has_bottom_bounces(context))
        priors |= {BOTTOM: bottom.prior} if bottom else {}
        rays, grid = context.get_acoustic_rays(), context.eofs.grid
        return cls(
            priors | {SOUND_SPEED: context.prior},
            rays=rays,
            grid=grid,
            is_labelled=context.observations.is_labelled,
            straight_rays=StraightRays.from_rays(grid, rays),
            displacements=displacements,
            bottom=bottom,
            basis=np.ascontiguousarray(context.prior.basis.T, np.float32),
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        speed = decode_fields(state[SOUND_SPEED], self.priors[SOUND_SPEED], self.grid)
        selections = select_traced_slots(picks)
        tracers = self._get_tracers(state, selections)

        def trace_probe(index: tuple[int, ...]) -> FloatArray:
            slots, tracer = selections[index[0]], tracers[index[0]]
            if self.bottom and (excess := self._get_excess(state[BOTTOM][index[0], 0])).any():
                traced = tracer.trace_rays(speed[index], slots.reference_times)
                times = (
                    traced.times
                    + traced.find_bounces().compute_jacobian(self.bottom.ranges) @ excess
                )
            else:
                times = tracer.compute_times(speed[index], slots.reference_times)
            self._fill_missing(times, speed[index], tracer.rays, slots, is_probe=speed.shape[1] > 1)
            return times[slots.trace_index]

        times = np.stack(list(parallel_map(trace_probe, np.ndindex(*speed.shape[:2]))))
        return torch.from_numpy(times).unflatten(0, speed.shape[:2]).to(picks.times)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        prior, selections = self.priors[SOUND_SPEED], select_traced_slots(picks)
        speed = decode_fields(state[SOUND_SPEED], prior, self.grid)
        tracers = self._get_tracers(state, selections)
        residual_variance = np.broadcast_to(prior.residual_variance, self.grid.size)

        def linearize_slice(row: int) -> list[FloatArray]:
            slots, tracer = selections[row], tracers[row]
            traced = tracer.trace_rays(speed[row], slots.reference_times)
            times, by_node, slowness = traced.times, traced.jacobian, traced.slowness
            by_bottom = np.zeros((len(times), 0))
            if self.bottom:
                by_depth = traced.find_bounces().compute_jacobian(self.bottom.ranges)
                times += by_depth @ self._get_excess(state[BOTTOM][row])
                by_bottom = by_depth @ self.bottom.prior.basis.T
            by_node.data = by_node.data.astype(np.float32)
            by_mode = by_node @ self.basis
            by_node.data **= 2
            variance = RESIDUAL_CORRELATION_NODES * (by_node @ residual_variance)
            filled, error = self._fill_missing(
                times, speed[row], tracer.rays, slots, is_probe=False
            )
            if len(filled):
                by_node = self.straight_rays.compute_jacobian(speed[row], slots.ray_index[filled])
                by_mode[filled], variance[filled] = by_node @ self.basis, error**2
                slowness[filled] = compute_chord_slowness(tracer.rays[filled])
            by_position = compute_position_derivatives(tracer.rays, slowness)
            return [
                array[slots.trace_index]
                for array in (times, by_mode, variance, by_position, by_bottom)
            ]

        columns = zip(*parallel_map(linearize_slice, range(len(picks))), strict=True)
        times, by_mode, variance, by_position, by_bottom = (
            torch.from_numpy(np.stack(column)).to(picks.times.device) for column in columns
        )
        jacobians = {SOUND_SPEED: by_mode} | ({BOTTOM: by_bottom.float()} if self.bottom else {})
        if self.displacements:
            instruments, basis = self.displacements.instruments, self.displacements.prior.basis
            jacobians[POSITION] = instruments.compute_jacobian(by_position, basis, picks).float()
        return Linearization(times, jacobians, (TRACER_ERROR_S**2 + variance).sqrt())

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        datasets = [self.bottom.build_dataset(estimates[BOTTOM])] if self.bottom else []
        datasets += (
            [self.displacements.build_dataset(estimates[POSITION])] if self.displacements else []
        )
        return xr.merge(datasets)

    def _get_excess(self, z: Tensor) -> FloatArray:
        """Get how far the bottom is below the deepest node, where it acts to first order only."""
        assert self.bottom is not None and isinstance(self.grid, Grid)
        return self.bottom.displace_grid(self.grid, z.cpu())[1]

    def _get_tracers(self, state: State, selections: list[TracedSlots]) -> list[AnyTracer]:
        """Return each slice's tracer, shared by equal geometries of this call and the previous."""
        positions, bottoms = (
            state[name].reshape(len(selections), -1, self.priors[name].size)[:, 0].cpu()
            if name in self.priors
            else torch.zeros(len(selections), 0)
            for name in (POSITION, BOTTOM)
        )
        previous, self._tracers, tracers = self._tracers, {}, []
        for slots, *z in zip(selections, positions, bottoms, strict=True):
            key = slots.ray_index.tobytes() + torch.cat(z).numpy().tobytes()
            if key not in self._tracers:
                self._tracers[key] = previous.get(key) or self._build_tracer(slots.ray_index, *z)
            tracers.append(self._tracers[key])
        return tracers

    def _build_tracer(self, ray_index: IntArray, z: Tensor, bottom_z: Tensor) -> AnyTracer:
        rays, grid = self.rays[ray_index], self.grid
        if self.bottom and isinstance(grid, Grid):
            grid, _ = self.bottom.displace_grid(grid, bottom_z)
        if self.displacements:
            rays = displace_rays(rays, self.displacements.decode_ends(z, ray_index))
        min_amplitude = LABELLED_MIN_AMPLITUDE if self.is_labelled else STRONG_AMPLITUDE
        return build_tracer(grid, rays, min_amplitude)

    def _fill_missing(
        self, times: FloatArray, speed: FloatArray, rays: Rays, slots: TracedSlots, is_probe: bool
    ) -> tuple[IntArray, FloatArray]:
        """Fill missing `times` in place from straight rays. Returns which, and their errors."""
        missing = np.flatnonzero(np.isnan(times) & rays.is_simple & self.is_labelled)
        if not len(missing):
            return missing, np.zeros(0)
        straight, error = self.straight_rays.compute_times(
            speed, slots.ray_index[missing], rays.lengths[missing]
        )
        is_picked = np.isfinite(slots.reference_times[missing]) & (not is_probe)
        is_valid = error < np.where(is_picked, MAX_PICKED_CHORD_ERROR_S, MAX_CHORD_ERROR_S)
        times[missing[is_valid]] = straight[is_valid]
        return missing[is_valid], error[is_valid]
