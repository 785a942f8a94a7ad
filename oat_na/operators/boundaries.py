"""The bottom and the sea level of a section, as unknowns.

The tracer follows a displaced bottom exactly. `BottomTerm` corrects any other acoustic term to
first order, as `SeaLevelTerm` does for all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.grid import Grid, build_interpolation_matrix
from oat_na.core.picks import Picks
from oat_na.operators.base import (
    BlockEstimate,
    Linearization,
    LinearTerm,
    State,
    Term,
    TermContext,
    gather_rays,
    predict_by_linearizing,
)
from oat_na.operators.reciprocity import LABELLED_MIN_AMPLITUDE
from oat_na.priors.base import Prior
from oat_na.priors.matern import compute_correlation
from oat_na.priors.temporal import Dynamics
lazy from oat_na.raytracing.bounces import Bounces
lazy from oat_na.raytracing.tracer import Tracer

BOTTOM, SEA_LEVEL = "bottom_depth", "sea_level"
# A chart's usual error is √(a² + (b · depth)²): the limit of order 2 of the IHO standard S-44.
CHART_ERROR_M, CHART_ERROR_FRACTION = 1.0, 0.023
MIN_NODE_COUNT, MAX_NODE_COUNT = 11, 41  # of the bottom's error along the section
# Half of that error's variance is independent between nodes, and half has this scale.
SMOOTH_ERROR_FRACTION = 0.3  # of the section's length
SEA_LEVEL_TIME_SCALE_S = 7200.0  # of a semidiurnal tide
# The second-order effect of the bottom's error, relative to the prior size of the first-order one.
LINEAR_BOTTOM_ERROR = 0.05


@dataclass(frozen=True)
class Bottom:
    """The bottom block: the depth in metres at each of `ranges`."""

    ranges: FloatArray
    prior: Prior

    @classmethod
    def from_context(cls, context: TermContext, has_bounces: bool) -> Bottom | None:
        """Returns None if the bottom is declared exact, or no ray `has_bounces`."""
        grid, rays, std = (
            context.eofs.grid,
            context.observations.rays,
            context.boundaries.bottom_std,
        )
        is_section = isinstance(grid, Grid) and rays.on_section and np.ptp(rays.endpoints[:, ::2])
        if std and not (is_section and has_bounces):
            raise InputError(
                f"{context.observations.name}: bottom_std needs rays along a section that reflect "
                "from the bottom, and it has none"
            )
        if std == 0 or not (isinstance(grid, Grid) and is_section and has_bounces):
            return None
        ends = rays.endpoints[:, ::2].min(), rays.endpoints[:, ::2].max()
        ranges = nodes = np.zeros(0) if grid.bathymetry is None else grid.bathymetry[0]
        inside_count = np.count_nonzero((ranges >= ends[0]) & (ranges <= ends[1]))
        if not (inside_count >= MIN_NODE_COUNT - 2 and len(ranges) <= MAX_NODE_COUNT):
            nodes = np.linspace(*ends, np.clip(inside_count, MIN_NODE_COUNT, MAX_NODE_COUNT))
            ranges = np.union1d(ranges, nodes)
        depths = grid.get_bottom_depth(ranges)
        smooth = compute_correlation(nodes, SMOOTH_ERROR_FRACTION * float(np.ptp(ends)))
        factor = np.linalg.cholesky((smooth + np.eye(len(nodes))) / 2)
        stds = std or np.hypot(CHART_ERROR_M, CHART_ERROR_FRACTION * depths)
        basis = (build_interpolation_matrix(nodes, ranges) @ factor).T * stds
        return cls(
            ranges, Prior(depths, basis, dynamics=Dynamics.from_time_scale(len(basis), np.inf))
        )

    def displace_grid(self, grid: Grid, z: Tensor) -> tuple[Grid, FloatArray]:
        """Return `grid` with the bottom of amplitudes `z`, and how far that is below its nodes."""
        depths = self.prior.decode(z).numpy()
        limited = depths.clip(0.1 * self.prior.mean, grid.depths[-1])
        return replace(grid, bathymetry=np.array([self.ranges, limited])), depths - limited

    def build_dataset(self, estimate: BlockEstimate) -> xr.Dataset:
        arrays = zip((BOTTOM, f"{BOTTOM}_std"), estimate.compute_static_values(), strict=True)
        return xr.Dataset(
            {key: ("bottom_range", values, {"units": "m"}) for key, values in arrays},
            {"bottom_range": ("bottom_range", self.ranges, {"units": "m"})},
        )


def has_bottom_bounces(context: TermContext) -> bool:
    """Test whether the observed rays are labelled as reflecting from the bottom, or may do so."""
    counts = context.observations.rays.counts
    if (counts[:, 1] > 0).any():
        return True
    is_open = (counts[:, 1] < 0) & (counts[:, 2] != 0)  # labelled by a ray_id alone
    return bool(
        is_open.any()
        and isinstance(context.eofs.grid, Grid)
        and trace_mean_bounces(context).ranges.size
    )


def trace_mean_bounces(context: TermContext) -> Bounces:
    """Find the bounces of the observed rays in the mean field."""
    grid = context.eofs.grid
    if not isinstance(grid, Grid):
        raise InputError(
            f"{context.observations.name}: a sea level applies to sections, not volumes"
        )
    tracer = Tracer(grid, context.get_acoustic_rays(), LABELLED_MIN_AMPLITUDE)
    return tracer.trace_rays(context.prior.mean.reshape(grid.shape)).find_bounces()


@dataclass(kw_only=True)
class BottomTerm(LinearTerm):
    """The first-order effect of the bottom's error, along the rays of the mean field."""

    bottom: Bottom
    jacobian: FloatArray  # (ray, size)

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if context.acoustics.has_paths:
            return None
        if (bottom := Bottom.from_context(context, has_bottom_bounces(context))) is None:
            return None
        jacobian = (
            trace_mean_bounces(context).compute_jacobian(bottom.ranges) @ bottom.prior.basis.T
        )
        return cls({BOTTOM: bottom.prior}, bottom=bottom, jacobian=jacobian)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        return gather_rays(self.jacobian, picks)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        error = LINEAR_BOTTOM_ERROR * self.compute_jacobian(picks).norm(dim=2)
        return replace(super().linearize(state, picks), error_std=error)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        return self.bottom.build_dataset(estimates[BOTTOM])


@dataclass(frozen=True)
class SeaLevel:
    """The sea level in metres: `given` for each slice, plus the block's if it has a `prior`."""

    given: FloatArray
    prior: Prior | None
    dims: tuple[str, ...]

    @classmethod
    def from_context(cls, context: TermContext) -> SeaLevel | None:
        observations, std = context.observations, context.boundaries.sea_level_std
        if observations.sea_level is None and not std:
            return None
        given = (
            np.zeros(len(observations))
            if observations.sea_level is None
            else observations.sea_level
        )
        time_scale = SEA_LEVEL_TIME_SCALE_S if context.prior.dynamics else 0.0
        prior = Prior.from_std(np.array([std]), time_scale) if std else None
        return cls(given, prior, tuple(map(str, observations.index.dims)))

    @property
    def priors(self) -> dict[str, Prior]:
        return {SEA_LEVEL: self.prior} if self.prior else {}

    def decode(self, state: State, slice_index: int) -> float:
        """Return the level of one slice, whose amplitudes `state` holds."""
        return self.given[slice_index] + (
            self.prior.decode(state[SEA_LEVEL]).item() if self.prior else 0
        )

    def linearize(self, derivatives: Tensor, state: State, picks: Picks) -> Linearization:
        """Apply (slice, slot) `derivatives` by the sea level, in s/m."""
        level = derivatives.new_tensor(self.given)[picks.slice_index]
        if self.prior is None:
            return Linearization(derivatives * level, {})
        jacobian = (derivatives * self.prior.basis.item())[..., None].float()
        return Linearization(
            derivatives * (level + self.prior.decode(state[SEA_LEVEL])), {SEA_LEVEL: jacobian}
        )

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        if self.prior is None:
            return xr.Dataset()
        estimate = estimates[SEA_LEVEL]
        arrays = {
            SEA_LEVEL: self.given + estimate.mean[:, 0],
            f"{SEA_LEVEL}_std": estimate.std[:, 0],
        }
        return xr.Dataset(
            {key: (self.dims, values, {"units": "m"}) for key, values in arrays.items()}
        )


@dataclass(kw_only=True)
class SeaLevelTerm(Term):
    """The effect of the surface's height above its mean, from which all depths are measured."""

    sea_level: SeaLevel
    derivatives: FloatArray  # (ray,), in s/m

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if context.acoustics.is_multipath or (sea_level := SeaLevel.from_context(context)) is None:
            return None
        rays, traced = context.get_acoustic_rays(), trace_mean_bounces(context).by_sea_level
        # The chord stands in for a surface path that the mean field lacks.
        straight = (
            2 * abs(rays.chords[:, 1]) / (rays.lengths.clip(1e-9) * context.prior.mean.mean())
        )
        derivatives = np.where(
            traced == 0, straight * (rays.is_simple & (rays.bounces > 0)), traced
        )
        return cls(sea_level.priors, sea_level=sea_level, derivatives=derivatives)

    def predict(self, state: State, picks: Picks) -> Tensor:
        return predict_by_linearizing(self, state, picks)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        return self.sea_level.linearize(gather_rays(self.derivatives, picks), state, picks)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        return self.sea_level.build_dataset(estimates)
