"""The prior of a station network: the sound speed in a volume, its current, and their link."""

from dataclasses import replace

import numpy as np
import torch

from oat_na.core.arrays import FloatArray
from oat_na.core.decomposition import compute_principal_components
from oat_na.core.fields import Fields
from oat_na.core.rays import Rays
from oat_na.core.recipe import Recipe
from oat_na.core.volume_grid import VolumeGrid
from oat_na.priors.augmentation import FieldAugmenter, compute_generic_weight
from oat_na.priors.eof import EofModel, compute_eofs, fit_eof_model, reduce_to_eofs
from oat_na.priors.flow import build_flow_components
from oat_na.priors.matern import build_components, sum_covariances
from oat_na.priors.salinity import fit_salinity
from oat_na.priors.temporal import fit_dynamics

# Rays inform one mode each at most, and the other modes only shape the error bars. The two
# directions of a first arrival inform the same one, and in a dense network its neighbours do too.
MIN_MODE_LIMIT, MODES_PER_FIRST_ARRIVAL = 60, 0.2
MAX_PROFILE_MODE_COUNT = 20  # of the changes that the profiles show, which are uniform over the map
MIN_CORRELATED_SLICE_COUNT = 40  # two halves, each with enough slices to measure a correlation
CORRELATED_MODE_COUNT = 30  # the leading ones: the correlations of later modes are sampling error
CORRELATION_FACTOR = 0.5  # the part of a measured link that holds in other water


def fit_prior(
    fields: Fields, rays: Rays | None, recipe: Recipe, grid: VolumeGrid | None
) -> EofModel:
    """Fit the statistics of `fields`. Profiles are spread over `grid`, if one is given."""
    if grid is None and not isinstance(fields.grid, VolumeGrid):
        return fit_eof_model(fields, recipe)
    count = np.where(rays.is_first, MODES_PER_FIRST_ARRIVAL, 1).sum() if rays else 0
    limit = min(max(MIN_MODE_LIMIT, round(count)), recipe.prior.most_modes)
    settings = recipe.prior.model_copy(update={"most_modes": limit, "regimes": 1})
    recipe = recipe.model_copy(update={"prior": settings})
    if grid is not None:
        eofs = _spread_profiles(fields, grid, recipe)
        return replace(eofs, current=build_generic_current(eofs, recipe))
    eofs = fit_eof_model(fields, recipe)
    if fields.current is None:
        return replace(eofs, current=build_generic_current(eofs, recipe))

    augmenter = FieldAugmenter(fields, settings, fields.current)
    components = build_flow_components(fields.grid, recipe.inversion.current_std, settings)
    weight = compute_generic_weight(augmenter.independent_count)
    generic = sum_covariances(components, fields.grid, weight, limit, fields.current[0].size)
    current = compute_eofs(augmenter, generic, np.random.default_rng(recipe.seed))
    z = current.encode(fields.current)
    if fields.seconds is not None:
        current = replace(current, dynamics=fit_dynamics(z, fields.seconds))
    correlation = None
    if eofs.independent_count >= MIN_CORRELATED_SLICE_COUNT:
        correlation = fit_correlation(eofs.encode(fields.speed), z)
    return replace(eofs, current=current, current_correlation=correlation)


def build_generic_current(eofs: EofModel, recipe: Recipe) -> EofModel:
    """Build the statistics of a current on the grid of `eofs`, of which no example is known."""
    grid, settings = eofs.grid, recipe.prior
    components = build_flow_components(grid, recipe.inversion.current_std, settings)
    bases, variances = zip(*(one.compute_basis(grid) for one in components), strict=True)
    variance = np.sum(variances, axis=0)
    return reduce_to_eofs(grid, np.zeros_like(variance), np.vstack(bases), variance, settings)


def fit_correlation(first: FloatArray, second: FloatArray) -> FloatArray:
    """Estimate the covariance of two (slice, mode) sets of amplitudes of about unit variance.

    Its singular vectors come from one half of the slices, and its singular values from the other,
    so that sampling error is not taken for a link. The two choices of halves are averaged.
    """
    in_first_half = np.arange(len(first)) * 8 // len(first) % 2 == 0  # alternate eighths
    leading = slice(CORRELATED_MODE_COUNT)
    correlation = np.zeros((first.shape[1], second.shape[1]))
    for rows in (in_first_half, ~in_first_half):
        own, other = (first[r, leading].T @ second[r, leading] / r.sum() for r in (rows, ~rows))
        left, _, right = np.linalg.svd(own, full_matrices=False)
        values = np.einsum("ik,ij,kj->k", left, other, right).clip(0, 1) * CORRELATION_FACTOR
        correlation[leading, leading] += left * values @ right / 2
    return correlation


def _spread_profiles(profiles: Fields, grid: VolumeGrid, recipe: Recipe) -> EofModel:
    """Add the generic covariance of a volume to the mean and the changes of `profiles`."""
    levels = np.searchsorted(profiles.grid.depths, grid.depths)
    speed, repeats = profiles.speed[:, 0, levels], len(grid.columns)
    mean = speed.mean(axis=0)
    anomalies = torch.from_numpy((speed - mean) / len(speed) ** 0.5)
    norms, modes = compute_principal_components(anomalies, MAX_PROFILE_MODE_COUNT)
    components = build_components(grid, np.tile(mean, repeats), recipe.prior)
    bases, variances = zip(*(one.compute_basis(grid) for one in components), strict=True)
    rows = np.vstack([np.tile((norms[:, None] * modes).float().numpy(), repeats), *bases])
    variance = np.tile(speed.var(axis=0), repeats) + sum(variances)
    eofs = reduce_to_eofs(grid, np.tile(mean, repeats), rows, variance, recipe.prior)
    if profiles.salinity is None:
        return eofs
    fit = fit_salinity(speed, profiles.salinity[:, 0, levels], profiles.latitude)
    tiled = {key: np.tile(getattr(fit, key), repeats) for key in ("mean", "slope", "scatter")}
    return replace(eofs, salinity=replace(fit, **tiled))
