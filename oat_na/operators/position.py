"""Position errors: Δt = p · δ at the receiver − p · δ at the source.

p is the ray's slowness vector at an instrument, and δ that instrument's displacement. The tracer
follows displaced rays exactly. Every other acoustic term is corrected by this first-order one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.cf_attributes import CF_ATTRIBUTES
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.errors import InputError
from oat_na.core.geodesy import compute_metres_per_degree
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.operators.base import (
    BlockEstimate,
    Linearization,
    LinearTerm,
    State,
    TermContext,
    gather_rays,
)
from oat_na.operators.instruments import Instruments
from oat_na.operators.reciprocity import LABELLED_MIN_AMPLITUDE
from oat_na.operators.straight_rays import compute_chord_slowness
from oat_na.priors.base import Prior
lazy from oat_na.raytracing.volume_tracer import build_tracer

POSITION = "position"
# The slowness is that of the mean field. A ray angle that differs by 0.03 rad at 0.1 rad from the
# horizontal changes it by this fraction.
SLOWNESS_RELATIVE_ERROR = 0.003


@dataclass(frozen=True)
class Displacements:
    """The position block: each instrument's displacement east, north and down, in metres.

    On a section, east is the direction of increasing range.
    """

    instruments: Instruments
    prior: Prior

    @classmethod
    def from_context(cls, context: TermContext) -> Displacements | None:
        if not context.position_std:
            return None
        instruments = replace(Instruments.from_context(context), rays=context.get_acoustic_rays())
        if not instruments.is_fixed.any():
            raise InputError(
                f"{context.observations.name}: no instrument is fixed or moored, so "
                "position_std has none to solve for"
            )
        is_free = np.outer(instruments.is_fixed, [True, not instruments.rays.on_section, True])
        return cls(instruments, Prior.from_std(context.position_std * is_free.ravel(), np.inf))

    def decode_ends(self, z: Tensor, ray_index: IntArray) -> FloatArray:
        """Convert one slice's amplitudes to the (ray, end, 3) displacements of these rays."""
        displacements = self.prior.decode(z).reshape(-1, 3).numpy()
        return displacements[self.instruments.index_by_ray[ray_index]]

    def build_dataset(self, estimate: BlockEstimate) -> xr.Dataset:
        """Return the estimated positions in their own units, with errors in metres."""
        mean, std = (array.reshape(-1, 3) for array in estimate.compute_static_values())
        instruments, axes = self.instruments, self.instruments.rays.axes
        datasets = []
        for end, index in enumerate(instruments.index_by_role):
            given = instruments.positions_by_role[end]
            if np.isnan(given).all():
                continue
            metres_per_unit = np.ones_like(given)
            if "latitude" in axes:
                metres_per_unit[:, :2] = np.transpose(compute_metres_per_degree(given[:, 1]))
            positions = given + mean[index] / metres_per_unit
            errors = np.where(np.isnan(given), np.nan, std[index])
            for i, axis in (*enumerate(axes), (2, "depth")):
                units = CF_ATTRIBUTES.get(axis, {}).get("units", "m"), "m"
                datasets.append(
                    instruments.build_variables(end, axis, positions[:, i], errors[:, i], units)
                )
        return xr.merge(datasets)


def displace_rays(rays: Rays, displacements: FloatArray) -> Rays:
    """Move the ends of `rays` by (ray, end, 3) `displacements`, and update their planes."""
    east, north, down = np.moveaxis(displacements, 2, 0)
    sine, cosine = np.sin(rays.bearings), np.cos(rays.bearings)
    ranges = rays.endpoints[:, ::2] + east * sine + north * cosine
    along, across = np.diff(ranges)[:, 0], np.diff(east * cosine - north * sine)[:, 0]
    sign = np.where(along < 0, -1, 1)
    ranges[:, 1] = ranges[:, 0] + sign * np.hypot(along, across)
    endpoints = np.stack([ranges, rays.endpoints[:, 1::2] + down], axis=2).reshape(-1, 4)
    rotation = np.arctan2(sign * across, sign * along)
    return replace(rays, endpoints=endpoints, bearings=rays.bearings + rotation[:, None])


def compute_position_derivatives(rays: Rays, slowness: FloatArray) -> FloatArray:
    """Convert (ray, end, range or depth) `slowness` to (ray, end, 3) derivatives of the times."""
    along, down = np.moveaxis(slowness * [[-1], [1]], 2, 0)
    return np.stack([along * np.sin(rays.bearings), along * np.cos(rays.bearings), down], axis=2)


def compute_mean_slowness(rays: Rays, context: TermContext) -> FloatArray:
    """Compute (ray, end, 2) slowness in the mean field, or of the chord if it has no arrival."""
    grid, mean = context.eofs.grid, context.prior.mean
    if context.acoustics.has_wave_error or context.acoustics.is_multipath:  # no one ray has them
        return compute_chord_slowness(rays)
    if (averaged := context.acoustics.averaged) and averaged.slowness is not None:
        return averaged.slowness
    tracer = build_tracer(grid, rays, LABELLED_MIN_AMPLITUDE)
    traced = tracer.trace_rays(mean.reshape(grid.shape))
    return np.where(
        np.isnan(traced.times)[:, None, None], compute_chord_slowness(rays), traced.slowness
    )


@dataclass(kw_only=True)
class PositionTerm(LinearTerm):
    """The first-order effect of displacements, with the slowness of the mean field."""

    displacements: Displacements
    derivatives: FloatArray  # (ray, end, 3), in s/m

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        displacements = None if context.acoustics.has_paths else Displacements.from_context(context)
        if displacements is None:
            return None
        rays = displacements.instruments.rays
        derivatives = compute_position_derivatives(rays, compute_mean_slowness(rays, context))
        priors = {POSITION: displacements.prior}
        return cls(priors, displacements=displacements, derivatives=derivatives)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        derivatives, basis = gather_rays(self.derivatives, picks), self.displacements.prior.basis
        return self.displacements.instruments.compute_jacobian(derivatives, basis, picks)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        """Add the error of the slowness, and the second-order term |δ|²/(2 L c), as error."""
        instruments = self.displacements.instruments
        values = self.displacements.prior.decode(state[POSITION]).unflatten(1, (-1, 3))
        rows = torch.arange(len(picks), device=values.device)[:, None, None]
        ends = values[rows, gather_rays(instruments.index_by_ray, picks)]
        distance = (ends[:, :, 1] - ends[:, :, 0]).norm(dim=2)
        lengths = gather_rays(instruments.rays.lengths, picks).clamp(min=1)
        error = distance * (SLOWNESS_RELATIVE_ERROR + distance / (2 * lengths)) / NOMINAL_SPEED
        return replace(super().linearize(state, picks), error_std=error)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        return self.displacements.build_dataset(estimates[POSITION])
