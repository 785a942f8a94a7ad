"""Empirical orthogonal functions of sound-speed fields: c = mean + z · basis + residual."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.decomposition import compute_truncated_svd
from oat_na.core.fields import Fields
from oat_na.core.recipe import PriorSettings, Recipe
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.priors.augmentation import FieldAugmenter
from oat_na.priors.base import Prior
from oat_na.priors.mixture import Mixture, SubspaceMixture, fit_mixture
from oat_na.priors.salinity import SalinityFit, fit_salinity
from oat_na.priors.temporal import Dynamics, fit_dynamics

DRAW_COUNT = 6000  # augmented fields: gives each variance to 2%
VOLUME_DRAW_COUNT = 2000  # fewer, since a volume has more nodes and fewer modes
DRAW_BATCH_SIZE = 250
MIN_TRUSTED_SLICE_COUNT = 30  # independent ones: fewer leave each variance uncertain by over 25%
DRAWS_PER_COMPONENT = 600  # of the mixture: three for each of up to 200 dimensions
MIN_SLICES_PER_COMPONENT = 5
TYPICAL_FIELD_COUNT = 48  # gives the scatter of a function of the field to about 15%
# `Prior.scale_weight` in a volume. Fronts give the sound speed far heavier tails than the current.
SPEED_SCALE_WEIGHT, CURRENT_SCALE_WEIGHT = 2.0, 20.0
BOUND_STD_COUNT = 3  # of the generic covariance, by which the extremes of few slices are widened
JITTER_STD = 1e-3  # m/s: gives identical slices a non-singular covariance


@dataclass(frozen=True, eq=False)
class EofModel:
    """The statistics of a set of slices. Fields are flattened to their nodes.

    Attributes
    ----------
    grid
        The grid of the slices.
    mean
        (node,), in m/s.
    basis
        (mode, node): orthogonal rows, in m/s for one standard deviation of each amplitude z.
    residual_variance
        (node,): the variance outside the basis.
    minimum, maximum
        (node,): the extremes of the slices.
    dynamics
        How z changes in time, if the slices are a series.
    mixture
        The distribution of z, if there are enough slices to refine N(0, I).
    salinity
        The regression of salinity on sound speed, if the slices have salinity.
    independent_count
        The effective number of independent slices; infinite if it is not known.
    current
        In a volume, the same statistics of the current, with (component × node) values.
    current_correlation
        The covariance of z with the current's amplitudes, if the slices show one.
    """

    grid: AnyGrid
    mean: FloatArray
    basis: FloatArray
    residual_variance: FloatArray
    minimum: FloatArray
    maximum: FloatArray
    dynamics: Dynamics | None = None
    mixture: Mixture | SubspaceMixture | None = None
    salinity: SalinityFit | None = None
    independent_count: float = np.inf
    current: EofModel | None = None
    current_correlation: FloatArray | None = None

    @property
    def is_trusted(self) -> bool:
        """Whether enough independent slices stand behind the covariance."""
        return self.independent_count >= MIN_TRUSTED_SLICE_COUNT

    @property
    def variance(self) -> FloatArray:
        return np.square(self.basis).sum(axis=0) + self.residual_variance

    @cached_property
    def encoder(self) -> FloatArray:
        """The (node, mode) matrix that converts an anomaly to z."""
        return self.basis.T / np.square(self.basis).sum(axis=1)

    def encode(self, speed: FloatArray) -> FloatArray:
        """Convert (slice, …) fields to (slice, mode) amplitudes."""
        return (speed.reshape(len(speed), -1) - self.mean) @ self.encoder

    def draw_slices(self, count: int, rng: np.random.Generator, name: str) -> Fields:
        """Draw `count` Gaussian slices, which error messages call `name`."""
        speed = self.mean + rng.standard_normal((count, len(self.basis))) @ self.basis
        index = xr.DataArray(np.arange(count), dims="sample")
        return Fields(self.grid, speed.reshape(count, *self.grid.shape), index, name)

    def restrict_to_span(self, fields: FloatArray) -> EofModel:
        """Project the distribution onto the span of the (field, node) rows `fields`."""
        _, singular_values, span = np.linalg.svd(fields, full_matrices=False)
        span = span[singular_values > 1e-8 * singular_values[0]]
        projected = self.basis @ span.T
        covariance = projected.T @ projected + (span * self.residual_variance) @ span.T
        variances, axes = np.linalg.eigh(covariance)
        basis = np.sqrt(variances.clip(1e-12))[::-1, None] * (axes.T[::-1] @ span)
        outside = np.square(self.basis - projected @ span).sum(axis=0)
        outside += self.residual_variance * (1 - np.square(span).sum(axis=0)).clip(0)
        time_scale = self.dynamics.median_time_scale if self.dynamics else 0.0
        dynamics = Dynamics.from_time_scale(len(basis), time_scale)
        model = replace(self, basis=basis, residual_variance=outside, dynamics=dynamics)
        if not isinstance(self.mixture, Mixture):
            return replace(model, mixture=None)
        return replace(model, mixture=self.mixture.change_basis(self.basis @ model.encoder))


def build_covariance_prior(eofs: EofModel) -> Prior:
    """One Gaussian with the covariance of the slices."""
    return Prior(eofs.mean, eofs.basis, eofs.residual_variance, eofs.dynamics)


def build_mixture_prior(eofs: EofModel) -> Prior:
    """The Gaussian mixture, of one component for few slices. A volume's is one of scales."""
    prior, is_volume = build_covariance_prior(eofs), isinstance(eofs.grid, VolumeGrid)
    return replace(
        prior, distribution=eofs.mixture, scale_weight=SPEED_SCALE_WEIGHT if is_volume else np.inf
    )


def build_current_prior(
    current: EofModel, correlation: FloatArray | None, time_scale: float | str
) -> Prior:
    """Split the current into its regression on the sound speed's amplitudes, and the rest.

    With the `correlation` R, its own amplitudes are z_speed R + z (I − RᵀR)^½. `time_scale` is the
    recipe's, and applies in a volume.
    """
    prior = build_covariance_prior(current)
    if not isinstance(current.grid, VolumeGrid):
        return prior
    if not isinstance(time_scale, str):
        prior = replace(prior, dynamics=Dynamics.from_time_scale(prior.size, time_scale))
    if correlation is not None:
        variances, axes = np.linalg.eigh(np.eye(prior.size) - correlation.T @ correlation)
        basis = axes * np.sqrt(variances) @ axes.T @ prior.basis
        prior = replace(prior, basis=basis, coupling=correlation @ prior.basis)
    return replace(prior, scale_weight=CURRENT_SCALE_WEIGHT)


def build_l2_prior(eofs: EofModel) -> Prior:
    """The same total variance, divided equally among the modes: Tikhonov regularization."""
    norms = np.linalg.norm(eofs.basis, axis=1, keepdims=True)
    basis = eofs.basis / norms * np.sqrt(np.mean(norms**2))
    return replace(build_covariance_prior(eofs), basis=basis)


def fit_eof_model(fields: Fields, recipe: Recipe) -> EofModel:
    """Estimate the EOFs, mixture, salinity regression and time scales of `fields`."""
    augmenter = FieldAugmenter(fields, recipe.prior)
    rng, component_count = np.random.default_rng(recipe.seed), recipe.prior.regimes
    model = compute_eofs(augmenter, augmenter.generic_covariance, rng)
    if component_count > 1 and len(fields) >= component_count * MIN_SLICES_PER_COMPONENT:
        batches = range(component_count * DRAWS_PER_COMPONENT // DRAW_BATCH_SIZE)
        z = np.concatenate(
            [model.encode(augmenter.draw_fields(DRAW_BATCH_SIZE, rng)) for _ in batches]
        )
        norms = np.linalg.norm(model.basis, axis=1)
        model = replace(model, mixture=fit_mixture(z, norms, component_count, rng))
    if fields.salinity is not None:
        salinity = fit_salinity(fields.speed, fields.salinity, fields.latitude)
        model = replace(model, salinity=salinity)
    if fields.seconds is None:
        return model
    return replace(model, dynamics=fit_dynamics(model.encode(fields.speed), fields.seconds))


def select_typical_fields(eofs: EofModel, fields: Fields | None) -> FloatArray:
    """Return (field, node) rows: some of `fields`, or if those are few, pairs of opposite draws."""
    if fields and fields.grid is eofs.grid and eofs.is_trusted:
        rows = np.unique(np.linspace(0, len(fields) - 1, TYPICAL_FIELD_COUNT).astype(int))
        return fields.speed[rows].reshape(len(rows), -1)
    z = np.random.default_rng(0).standard_normal((TYPICAL_FIELD_COUNT // 2, len(eofs.basis)))
    return eofs.mean + np.vstack([z, -z]) @ eofs.basis


def count_modes(variances: FloatArray, total_variance: float, settings: PriorSettings) -> int:
    """Count the leading modes, of decreasing `variances`, that the recipe keeps."""
    unexplained = total_variance - np.cumsum(variances)
    count = 1 + np.count_nonzero(unexplained > settings.unexplained * total_variance)
    return min(int(count), len(variances), settings.most_modes)


def compute_eofs(
    augmenter: FieldAugmenter, generic: tuple[FloatArray, FloatArray], rng: np.random.Generator
) -> EofModel:
    """Compute the leading EOFs of augmented slices, or of the slices alone if `widen` is off.

    `generic` holds the rows and the diagonal of a covariance to add.
    """
    settings, speed, mean = augmenter.settings, augmenter.samples, augmenter.mean
    is_augmented = settings.widen and len(speed) > 1
    grid, (generic_basis, generic_variance) = augmenter.fields.grid, generic
    count = VOLUME_DRAW_COUNT if isinstance(grid, VolumeGrid) else DRAW_COUNT
    count = count if is_augmented else len(speed)
    rows = np.empty((count + len(generic_basis), mean.size), np.float32)
    if is_augmented:
        for batch in np.split(rows[:count], count // DRAW_BATCH_SIZE):
            batch[:] = augmenter.draw_anomalies(len(batch), rng).reshape(batch.shape)
    else:
        rows[:count] = (speed - mean + JITTER_STD * rng.standard_normal(speed.shape)).reshape(
            count, -1
        )
    rows[count:] = generic_basis
    anomalies = torch.from_numpy(rows[:count]).div_(count**0.5)
    variance = (
        torch.linalg.vector_norm(anomalies, dim=0).double().square().numpy() + generic_variance
    )
    margin = BOUND_STD_COUNT * np.sqrt(generic_variance)
    return replace(
        reduce_to_eofs(grid, mean.ravel(), rows, variance, settings),
        minimum=speed.min(axis=0).ravel() - margin,
        maximum=speed.max(axis=0).ravel() + margin,
        independent_count=augmenter.independent_count,
    )


def reduce_to_eofs(
    grid: AnyGrid, mean: FloatArray, rows: FloatArray, variance: FloatArray, settings: PriorSettings
) -> EofModel:
    """Keep the leading modes of a covariance `rows`ᵀ `rows`, whose full diagonal is `variance`."""
    norms, modes = compute_truncated_svd(torch.from_numpy(rows), settings.most_modes)
    mode_count = count_modes(norms.double().numpy() ** 2, float(variance.sum()), settings)
    basis = (norms[:mode_count, None] * modes[:mode_count]).double().contiguous().numpy()
    residual_variance = (variance - np.square(basis).sum(axis=0)).clip(0)
    margin = BOUND_STD_COUNT * np.sqrt(variance)
    return EofModel(
        grid, mean, basis, residual_variance, mean - margin, mean + margin, independent_count=1.0
    )
