"""A horizontal current u: Δt = −∫ u · dr / c², to first order.

The effect reverses with the direction of travel, so reciprocal pairs separate it from sound speed.
The path is the ray through the estimated sound-speed field, or else the averaged ray.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.fields import build_field_array, get_current_names
from oat_na.core.picks import Picks
from oat_na.operators.base import (
    SOUND_SPEED,
    BlockEstimate,
    Linearization,
    State,
    Term,
    TermContext,
    gather_rays,
    predict_by_linearizing,
)
from oat_na.operators.reciprocity import LABELLED_MIN_AMPLITUDE
from oat_na.operators.slice_tracing import decode_fields, select_traced_slots
from oat_na.priors.eof import build_current_prior
from oat_na.priors.network import build_generic_current
lazy from oat_na.execution.threads import parallel_map
lazy from oat_na.raytracing.volume_tracer import build_tracer

CURRENT = "current"
# Fractions of the current's prior signal, for a path that is the estimate's and not the true one,
# and for a straight path that stands in for a ray that the estimate lacks.
PATH_RELATIVE_ERROR, STRAIGHT_PATH_RELATIVE_ERROR = 0.03, 0.3
# The time offset within a transceiver uses the mean field's ray angles, which err by 0.03 rad.
TIME_OFFSET_ERROR_S_PER_M = 2e-5


@dataclass(kw_only=True)
class CurrentTerm(Term):
    """The block holds each component of u at each node, in m/s.

    The derivatives are by the rows of `design`: the prior's mean, its basis and its coupling. The
    term also adds the pairs' `time_offset`.
    """

    context: TermContext
    design: FloatArray  # (value, row)
    fixed_derivatives: FloatArray  # (ray, row): of the averaged ray, or else in uniform water
    signs: FloatArray  # (ray,): −1 where a ray's reverse stands for it

    is_differentiable = False

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        eofs, pairs, averaged = context.eofs, context.pairs, context.acoustics.averaged
        if pairs is None and eofs.current is None:
            return None
        current = eofs.current or build_generic_current(eofs, context.recipe)
        correlation = (
            eofs.current_correlation if np.array_equal(context.prior.basis, eofs.basis) else None
        )
        prior = build_current_prior(current, correlation, context.recipe.inversion.time_scale)
        design = np.vstack([prior.mean, prior.joint_basis]).T.copy()
        rays = context.observations.rays
        signs = np.ones(len(rays))
        if pairs:
            signs[pairs.forward_ray != np.arange(len(rays))] = -1
        if averaged:
            index, is_reversed = context.match_acoustic_rays()
            by_node = averaged.current_jacobian[index].multiply(1 - 2 * is_reversed[:, None])
        else:
            tracer = build_tracer(eofs.grid, context.get_acoustic_rays(), LABELLED_MIN_AMPLITUDE)
            uniform = np.full(eofs.grid.shape, context.prior.mean.mean())
            by_node = tracer.linearize_with_current(uniform)[2]
        return cls(
            {CURRENT: prior},
            context=context,
            design=design,
            fixed_derivatives=by_node @ design,
            signs=signs,
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        return predict_by_linearizing(self, state, picks)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        prior, sign = self.priors[CURRENT], gather_rays(self.signs, picks)
        if self.context.acoustics.averaged:  # whose own error term covers that of the path
            derivatives, error = gather_rays(self.fixed_derivatives, picks), torch.zeros_like(sign)
        else:
            derivatives, error = self._trace_derivatives(state, picks)
        derivatives = sign[..., None] * derivatives
        times, jacobians = derivatives[..., 0], {CURRENT: derivatives[..., 1 : 1 + prior.size]}
        if prior.coupling is not None:
            jacobians[SOUND_SPEED] = derivatives[..., 1 + prior.size :]
        for name, jacobian in jacobians.items():
            times = times + (jacobian @ state[name][..., None])[..., 0]
        error = error * jacobians[CURRENT].norm(dim=2) / 2**0.5
        if pairs := self.context.pairs:
            times = times + gather_rays(pairs.time_offset, picks)
            error = error.hypot(
                gather_rays(TIME_OFFSET_ERROR_S_PER_M * pairs.separation / 2, picks)
            )
        return Linearization(
            times, {name: j.float() for name, j in jacobians.items()}, sign * error
        )

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        estimate, grid, dataset = estimates[CURRENT], self.context.output_grid, xr.Dataset()
        prior, index = estimate.prior, self.context.observations.index
        modes, single = xr.DataArray(prior.joint_basis[:, 0], dims="current_mode"), index[:1]
        for component, name in enumerate(get_current_names(grid)):
            nodes = slice(component * grid.size, (component + 1) * grid.size)
            dataset[name] = build_field_array(estimate.mean[:, nodes], grid, index)
            dataset[f"{name}_std"] = build_field_array(estimate.std[:, nodes], grid, index)
            if estimate.covariance_factor.size:
                basis = prior.joint_basis[:, nodes].astype("f4")
                dataset[f"{name}_basis"] = build_field_array(basis, grid, modes)
                prior_std = build_field_array(prior.variance[nodes] ** 0.5, grid, single)
                dataset[f"{name}_prior_std"] = prior_std.isel({index.dims[0]: 0}, drop=True)
        if estimate.covariance_factor.size:
            dataset["current_root"] = (
                (*index.dims, "current_factor", "current_mode"),
                estimate.covariance_factor,
                {"long_name": "square root of the covariance of the current's amplitudes"},
            )
        if CURRENT in dataset:
            dataset[CURRENT].attrs["long_name"] = "current towards greater range"
        return dataset

    def _trace_derivatives(self, state: State, picks: Picks) -> tuple[Tensor, Tensor]:
        """Return (slice, slot, row) derivatives through the estimate, and their relative error."""
        grid, rays = self.context.eofs.grid, self.context.get_acoustic_rays()
        speed = decode_fields(state[SOUND_SPEED], self.context.prior, grid)
        selections = select_traced_slots(picks)

        def linearize_slice(row: int) -> tuple[FloatArray, FloatArray]:
            slots = selections[row]
            tracer = build_tracer(grid, rays[slots.ray_index], LABELLED_MIN_AMPLITUDE)
            times, _, by_node = tracer.linearize_with_current(speed[row], slots.reference_times)
            derivatives, is_missing = by_node @ self.design, np.isnan(times)
            derivatives[is_missing] = self.fixed_derivatives[slots.ray_index[is_missing]]
            error = np.where(is_missing, STRAIGHT_PATH_RELATIVE_ERROR, PATH_RELATIVE_ERROR)
            return derivatives[slots.trace_index], error[slots.trace_index]

        columns = zip(*parallel_map(linearize_slice, range(len(picks))), strict=True)
        derivatives, error = (torch.from_numpy(np.stack(one)).to(picks.times) for one in columns)
        return derivatives, error
