"""Stacking of repeated transmissions.

    ping = times of its group + amplitudes · patterns + noise

The patterns are not assumed: they are the principal components of the scatter between pings that
stand above the noise.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.constants import MEDIAN_TO_STD
from oat_na.core.decomposition import compute_svd_from_gram
from oat_na.core.observations import Observations
from oat_na.execution.progress import logger

ITERATION_COUNT = 20  # the threshold for patterns halves in each, down to 1e-6 of the strongest
OUTLIER_THRESHOLD = 4.0  # standard deviations: rejects 6 in 100,000 Gaussian errors
MAX_PATTERN_COUNT = 100  # bounds the unknowns that the patterns add to an inversion
MAX_RAYS_WITHOUT_THRESHOLD = 12  # too few singular values to estimate a noise floor from
POOLED_NOISE_WEIGHT = 4  # degrees of freedom with which the pooled noise enters each ray's
BATCH_PICK_COUNT = 1_000_000
TIME_RESOLUTION_S = 1e-7  # smaller scatter is rounding


@dataclass(frozen=True)
class PingStack:
    """The decomposition of groups of pings.

    Attributes
    ----------
    times, std
        (group, ray): the stacked times and their independent errors, in seconds.
    patterns
        (pattern, ray), with orthonormal rows.
    amplitudes
        (group, ping, pattern), in seconds; NaN for pings that are not `present`.
    present
        (group, ping): whether a ping has any pick.
    """

    times: Tensor
    std: Tensor
    patterns: Tensor
    amplitudes: Tensor
    present: Tensor

    @property
    def counts(self) -> Tensor:
        """The number of pings in each group."""
        return self.present.sum(dim=1)

    @property
    def variance(self) -> Tensor:
        """The variance of each pattern's amplitude within groups."""
        return self.amplitudes.square().nansum(dim=(0, 1)) / (self.counts - 1).clamp(min=0).sum()

    @property
    def correlation_length(self) -> Tensor:
        """(1 + ρ)/(1 − ρ) for each pattern: how many successive pings count as one."""
        steps = self.amplitudes.diff(dim=1).square().nanmean(dim=(0, 1))
        return (4 * self.variance / steps - 1).nan_to_num(1).clamp(min=1)

    @property
    def modes(self) -> Tensor:
        """The error modes of a group's mean, times the square root of its ping count."""
        return (self.variance * self.correlation_length).sqrt()[:, None] * self.patterns


def stack_pings(observations: Observations) -> Observations:
    """Reduce each slice to one time a ray, with the scatter between pings as error covariance."""
    stack = decompose_pings(observations)
    logger.info(f"The pings differ in {len(stack.patterns)} patterns, which count as noise")
    return _build_stacked_observations(observations, stack, stack.modes)


def decompose_pings(observations: Observations, patterns: Tensor | None = None) -> PingStack:
    """Estimate each group's times and amplitudes, and the `patterns` unless they are given."""
    shape = len(observations), observations.ping_index.max() + 1, len(observations.rays)
    pings = np.full(shape, np.nan)
    is_present = np.isfinite(observations.times)
    group, ray = is_present.nonzero()[0], observations.ray_index[is_present]
    pings[group, observations.ping_index[is_present], ray] = observations.times[is_present]
    stated_std = np.zeros_like(pings[:, 0])
    stated_std[group, ray] = np.nan_to_num(observations.std[is_present])

    batches = torch.from_numpy(pings).split(max(BATCH_PICK_COUNT // pings[0].size, 1))
    present = np.isfinite(pings).any(axis=2)
    if patterns is None:
        repeated = torch.from_numpy(pings[present.sum(axis=1) > 1])[:: len(batches)]
        no_patterns = torch.zeros(0, shape[2], dtype=torch.float64)
        patterns = _fit_pings(repeated, None)[0] if len(repeated) else no_patterns
    fits = (_fit_pings(batch, patterns)[1:] for batch in batches)
    times, amplitudes, squares, counts = map(torch.cat, zip(*fits, strict=True))

    degrees_of_freedom = (counts - 1).clamp(min=0).sum(dim=0) * (1 - len(patterns) / shape[2])
    pooled_variance = squares.sum() / degrees_of_freedom.sum()
    variance = (squares.sum(dim=0) + POOLED_NOISE_WEIGHT * pooled_variance) / (
        degrees_of_freedom + POOLED_NOISE_WEIGHT
    )
    std = variance.sqrt().fmax(torch.from_numpy(stated_std)) / counts.sqrt()
    std = std.where((counts > 0) & (std > 0), torch.nan)
    return PingStack(times, std, patterns, amplitudes, torch.from_numpy(present))


def build_stacked_dataset(
    observations: Observations, stack: PingStack, modes: Tensor
) -> xr.Dataset:
    """Build an arrivals dataset of the stacked times, with the (mode, ray) error `modes`."""
    stacked = _build_stacked_observations(observations, stack, modes)
    layout = stacked.slice_layout
    dataset = stacked.measured.to_dataset(name="travel_time").assign_attrs(layout.attrs)
    dataset["travel_time_std"] = stacked.scatter_slots(stacked.std, units="s")
    if len(modes):
        values, dims = modes.numpy()[:, layout.values], ("error_mode", *layout.dims)
        dataset["travel_time_error_modes"] = dims, values, {"units": "s"}
        dataset["travel_time_error_scale"] = stacked.index.dims, stacked.error_scale, {"units": "1"}
    return dataset


def _build_stacked_observations(
    observations: Observations, stack: PingStack, modes: Tensor
) -> Observations:
    index, layout = observations.index, observations.slice_layout
    ray_index = np.tile(layout.values.ravel(), (len(index), 1))
    measured = xr.DataArray(
        stack.times.numpy()[:, layout.values],
        coords={**index.coords, **layout.coords},
        dims=(*index.dims, *layout.dims),
        attrs={"units": "s"},
    )
    return replace(
        observations,
        ray_index=ray_index,
        times=stack.times.numpy()[:, ray_index[0]],
        std=stack.std.numpy()[:, ray_index[0]],
        ping_index=np.zeros_like(ray_index),
        error_modes=modes.numpy().T,
        error_scale=stack.counts.clamp(min=1).numpy() ** -0.5,
        measured=measured,
        has_invalid_position=np.zeros(ray_index.shape, bool),
        flat_index=np.arange(ray_index.size).reshape(ray_index.shape),
    )


def _fit_pings(pings: Tensor, given_patterns: Tensor | None) -> tuple[Tensor, ...]:
    """Fit (group, ping, ray) times, imputing missing picks and outliers in each iteration.

    Returns the patterns, times and amplitudes, and each time's sum of squared residuals and
    inlier count.
    """
    present = pings.isfinite().any(dim=2, keepdim=True)
    nuisance = torch.zeros_like(pings)
    times, is_inlier = _compute_trimmed_mean(pings)
    for iteration in range(ITERATION_COUNT):
        scatter = torch.where(is_inlier, pings - times, nuisance).where(present, torch.nan)
        scatter = (scatter - scatter.nanmean(dim=1, keepdim=True)).nan_to_num()
        patterns = given_patterns
        if patterns is None:  # the strongest come first, or outliers would pass for weak patterns
            patterns = _find_patterns(scatter[present[..., 0]], len(pings), 0.5 ** (iteration + 1))
        amplitudes = scatter @ patterns.T
        nuisance = amplitudes @ patterns
        times, is_inlier = _compute_trimmed_mean(pings - nuisance)
    assert patterns is not None
    squares = (pings - nuisance - times).where(is_inlier, 0).square().sum(dim=1)
    amplitudes = amplitudes.where(present, torch.nan)
    return patterns, times[:, 0], amplitudes, squares, is_inlier.sum(dim=1)


def _compute_trimmed_mean(pings: Tensor) -> tuple[Tensor, Tensor]:
    """Average the picks that lie near their group's median. Also returns which those are."""
    distance = (pings - pings.nanmedian(dim=1, keepdim=True).values).abs()
    nonzero = distance.where(distance > 0, torch.nan).flatten(0, 1)
    scale = MEDIAN_TO_STD * nonzero.nanmedian(dim=0).values.fmax(nonzero.nanmedian())
    is_inlier = distance <= OUTLIER_THRESHOLD * scale.nan_to_num().clamp(min=TIME_RESOLUTION_S)
    return pings.where(is_inlier, torch.nan).nanmean(dim=1, keepdim=True), is_inlier


def _find_patterns(scatter: Tensor, group_count: int, min_fraction: float) -> Tensor:
    """Find the singular vectors above the noise, by the threshold of Gavish and Donoho (2014).

    Those below `min_fraction` of the largest singular value are left out too.
    """
    ray_count = int(scatter.any(dim=0).sum())
    short, long = sorted((max(len(scatter) - group_count, 1), max(ray_count, 1)))
    singular_values, vectors = compute_svd_from_gram(scatter)
    singular_values, aspect = singular_values[:short], short / long
    threshold = singular_values.median() * np.polyval([0.56, -0.95, 1.82, 1.43], aspect)
    if ray_count <= MAX_RAYS_WITHOUT_THRESHOLD:
        threshold = 1.5 * singular_values[-1]
    threshold = threshold.clamp(min=min_fraction * singular_values[0] + TIME_RESOLUTION_S)
    return vectors[: min(int((singular_values > threshold).sum()), MAX_PATTERN_COUNT)]
