"""A family of priors around an `EofModel`, among which the data choose.

    covariance = θ₀ · (that of the EOFs) + Σₖ θₖ · (Matérn component k)

Every component is expressed in one basis, so that a likelihood in that basis scores any θ.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from oat_na.core.arrays import FloatArray
from oat_na.core.decomposition import compute_truncated_svd
from oat_na.core.grid import Grid
from oat_na.core.rays import Rays
from oat_na.core.recipe import PriorSettings, Recipe
from oat_na.core.volume_grid import VolumeGrid
from oat_na.priors.augmentation import compute_generic_weight
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel, count_modes
from oat_na.priors.flow import build_flow_components
from oat_na.priors.matern import Covariance, build_default_components
from oat_na.priors.mixture import Mixture
from oat_na.priors.temporal import Dynamics

SECTION_RANGE_COUNT = 9  # given to a profile: two nodes for the shortest default range scale
# The weight of the Matérn components in an expanded basis. It admits errors of about 2 m/s.
EXPANSION_WEIGHT = 0.4
EXPANDED_MODE_COUNT, VOLUME_EXTRA_MODE_COUNT = 240, 40
# Eddies along a long section: their scale, their part of a profile's variance, and their basis.
MESOSCALE_M, EDDY_FRACTION = 100_000.0, 0.5
EDDY_SHAPE_COUNT, EDDY_MODE_COUNT = 4, 10


@dataclass(frozen=True)
class PriorFamily:
    """The components, as seen in the basis of `eofs`.

    Attributes
    ----------
    eofs
        The prior under which the likelihood is computed.
    original
        The prior of component 0, on the same grid.
    factors
        For each component, rows F such that FᵀF is its covariance of z.
    residual_variances
        (component, node): each component's variance outside the basis.
    current
        The family of a volume's current.
    """

    eofs: EofModel
    original: EofModel
    factors: list[FloatArray]
    residual_variances: FloatArray
    current: PriorFamily | None = None

    @classmethod
    def from_eofs(cls, original: EofModel, expand: bool, recipe: Recipe) -> PriorFamily:
        """Build the family in the basis of `original`; or, with `expand`, in one that spans it."""
        grid, original = original.grid, replace(original, current_correlation=None)
        family = cls._from_components(
            original, build_default_components(grid, original.mean), expand
        )
        if original.current is None:
            return family
        components = build_flow_components(grid, recipe.inversion.current_std, recipe.prior)
        current = cls._from_components(original.current, components, expand)
        return replace(family, eofs=replace(family.eofs, current=current.eofs), current=current)

    @classmethod
    def _from_components(
        cls, original: EofModel, components: Sequence[Covariance], expand: bool
    ) -> PriorFamily:
        grid, eofs, mode_count = original.grid, original, EXPANDED_MODE_COUNT
        if isinstance(grid, VolumeGrid):  # whose two blocks share the cost
            mode_count = min(mode_count, len(original.basis) + VOLUME_EXTRA_MODE_COUNT)
        bases, variances = zip(*(one.compute_basis(grid) for one in components), strict=True)
        if expand:
            rows = np.vstack([original.basis.astype(np.float32), *bases])
            rows[len(original.basis) :] *= EXPANSION_WEIGHT**0.5
            norms, modes = compute_truncated_svd(torch.from_numpy(rows), mode_count)
            basis = (norms[:, None] * modes)[norms > 1e-4 * norms[0]].double().numpy()
            variance = original.variance + EXPANSION_WEIGHT * sum(variances)
            residual = (variance - np.square(basis).sum(axis=0)).clip(0)
            eofs = replace(
                eofs, basis=basis, residual_variance=residual, mixture=None, dynamics=None
            )
        factors = [basis @ eofs.encoder for basis in (original.basis, *bases)]
        inside = [np.square(factor @ eofs.basis).sum(axis=0) for factor in factors]
        residuals = (np.array([original.variance, *variances]) - inside).clip(0)
        return cls(eofs, original, factors, residuals)

    @property
    def expected_variances(self) -> FloatArray:
        """θ where the data say nothing: the original prior, and its generic part."""
        weight = compute_generic_weight(self.original.independent_count)
        return np.r_[1.0, np.full(len(self.factors) - 1, weight)]

    def build_eofs(
        self, variances: FloatArray, lag_variances: FloatArray, lag: float, settings: PriorSettings
    ) -> EofModel:
        """Build the prior for θ = `variances`.

        `lag_variances` are the components' covariances between slices `lag` seconds apart. They
        give the time scales, unless `lag` is NaN.
        """
        covariance, lag_covariance = (
            sum(weight * f.T @ f for weight, f in zip(weights, self.factors, strict=True))
            for weights in (variances, lag_variances)
        )
        norms = np.linalg.norm(self.eofs.basis, axis=1)
        eigenvalues, vectors = np.linalg.eigh(norms[:, None] * covariance * norms)
        eigenvalues, vectors = eigenvalues[::-1].clip(1e-12), vectors.T[::-1]
        modes = np.sqrt(eigenvalues)[:, None] * vectors / norms @ self.eofs.basis
        # A large error of the mean raises the total variance, and must not displace other modes.
        count = count_modes(eigenvalues, float(eigenvalues.sum()), settings)
        count = max(count, min(len(self.original.basis), len(eigenvalues)))
        residual = variances @ self.residual_variances + np.square(modes[count:]).sum(axis=0)
        to_amplitudes = (norms * vectors[:count]).T / np.sqrt(eigenvalues[:count])
        mixture = None
        if isinstance(self.original.mixture, Mixture):
            matrix = variances[0] ** 0.5 * self.factors[0] @ to_amplitudes
            mixture = self.original.mixture.change_basis(matrix)
        correlation = to_amplitudes.T @ lag_covariance @ to_amplitudes
        return replace(
            self.original,
            basis=modes[:count],
            residual_variance=residual,
            mixture=mixture,
            dynamics=Dynamics.from_correlation(correlation, lag),
        )


def extend_in_range(eofs: EofModel, rays: Rays) -> EofModel:
    """Give a prior without range the ranges of a section of `rays`. Others are returned as is."""
    ranges = rays.endpoints[:, ::2]
    if isinstance(eofs.grid, VolumeGrid):
        return eofs
    if len(eofs.grid.ranges) > 1 or not rays.on_section or not np.ptp(ranges):
        return eofs
    nodes = np.linspace(ranges.min(), ranges.max(), SECTION_RANGE_COUNT)
    keys = ("mean", "basis", "residual_variance", "minimum", "maximum")
    tiled: dict[str, Any] = {key: np.tile(getattr(eofs, key), len(nodes)) for key in keys}
    return replace(eofs, grid=Grid(nodes, eofs.grid.depths, eofs.grid.bathymetry), **tiled)


def add_mesoscale_variation(eofs: EofModel, rays: Rays) -> EofModel:
    """Extend a prior of profiles along `rays`, and let its leading modes vary as eddies do."""
    extended = extend_in_range(eofs, rays)
    if extended is eofs or not isinstance(extended.grid, Grid):
        return eofs
    ranges = extended.grid.ranges
    correlation = np.exp(-np.square((ranges[:, None] - ranges) / MESOSCALE_M))
    variances, shapes = np.linalg.eigh(correlation)
    shapes = (shapes * np.sqrt(EDDY_FRACTION * variances.clip(0))).T[-EDDY_SHAPE_COUNT:]
    shapes -= shapes.mean(axis=1, keepdims=True)
    basis = np.vstack([extended.basis, np.kron(shapes, eofs.basis[:EDDY_MODE_COUNT])])
    return replace(extended, basis=basis, mixture=None, dynamics=None)


def average_over_range(prior: Prior, grid: Grid) -> Prior:
    """Convert a `prior` of fields on the evenly spaced ranges of `grid` to that of their mean."""
    weights = np.r_[0.5, np.ones(len(grid.ranges) - 2), 0.5] / (len(grid.ranges) - 1)
    arrays = prior.mean, prior.basis, np.broadcast_to(prior.residual_variance, grid.size)
    mean, basis, residual = (weights @ a.reshape(*a.shape[:-1], *grid.shape) for a in arrays)
    return replace(prior, mean=mean, basis=basis, residual_variance=residual)
