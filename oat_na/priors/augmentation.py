"""Data augmentation: random fields with the statistics of a set of slices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.fields import Fields
from oat_na.core.grid import build_interpolation_matrix
from oat_na.core.recipe import PriorSettings
from oat_na.core.volume_grid import VolumeGrid
from oat_na.priors.matern import (
    build_components,
    compute_correlation,
    select_scales,
    sum_covariances,
)

UNSAMPLED_SLICE_COUNT = 10  # n slices get this / (n + this) of their variance as a smooth field
MIN_STD = 0.01  # m/s: the accuracy of a sound-speed sensor
MIN_GENERIC_WEIGHT = 1e-4  # adds about 0.03 m/s, which is below any error bar
MIXING_ANGLE_STD = 0.5  # rad: by which an anomaly is rotated towards another


def count_independent_slices(fields: Fields) -> float:
    """Compute n (1 − ρ)/(1 + ρ), at least 1, from the correlation ρ of successive slices."""
    speed = fields.speed.reshape(len(fields), -1)[:, :: 1 + fields.grid.size // 2000]
    if fields.seconds is not None:
        speed = speed[fields.seconds.argsort()]
    if len(speed) < 2 or not (variance := speed.var(axis=0, ddof=1).mean()):
        return 1.0
    correlation = max(1 - np.square(np.diff(speed, axis=0)).mean() / (2 * variance), 0)
    return max(float(len(speed) * (1 - correlation) / (1 + correlation)), 1.0)


def compute_generic_weight(independent_count: float) -> float:
    """Compute the weight of the Matérn covariance: 1 for one slice, and falling as 2/n²."""
    weight = 2 / (1 + independent_count**2)
    return weight if weight > MIN_GENERIC_WEIGHT else 0.0


@dataclass(frozen=True, eq=False)
class FieldAugmenter:
    """Draws fields like the sound speed of `fields`, or like other `values` on its slices.

    A draw is the mean plus a blend of two anomalies, at random mirrored if on a section, times
    a smooth random field of unit mean square. That preserves the variance, and damps the spurious
    long-range correlations of a finite sample. Two Gaussian fields are added for what the slices
    miss: one with their own variance, and a generic one that fades as independent slices accrue.
    """

    fields: Fields
    settings: PriorSettings
    values: FloatArray | None = None

    @property
    def samples(self) -> FloatArray:
        return self.fields.speed if self.values is None else self.values

    @cached_property
    def mean(self) -> FloatArray:
        return self.samples.mean(axis=0)

    @cached_property
    def independent_count(self) -> float:
        return count_independent_slices(self.fields)

    @cached_property
    def generic_covariance(self) -> tuple[FloatArray, FloatArray]:
        """The weighted generic covariance, as (mode, node) rows and its (node,) diagonal."""
        grid, weight = self.fields.grid, compute_generic_weight(self.independent_count)
        components = build_components(grid, self.mean, self.settings) if weight else []
        return sum_covariances(components, grid, weight, self.settings.most_modes, grid.size)

    def draw_fields(
        self, count: int, rng: np.random.Generator, parents: FloatArray | None = None
    ) -> FloatArray:
        """Draw `count` fields from the slices `parents`, by default all."""
        fields = self.mean + self.draw_anomalies(count, rng, parents)
        if len(basis := self.generic_covariance[0]):
            amplitudes = rng.standard_normal((count, len(basis)), np.float32)
            fields += (amplitudes @ basis).reshape(fields.shape)
        return fields

    def draw_anomalies(
        self, count: int, rng: np.random.Generator, parents: FloatArray | None = None
    ) -> FloatArray:
        """Draw departures from the mean, without the generic field."""
        parents = self.samples if parents is None else parents
        angle = MIXING_ANGLE_STD * rng.standard_normal((count,) + (1,) * self.mean.ndim)
        anomaly = np.cos(angle) * self._draw_parents(parents, count, rng)
        anomaly += np.sin(angle) * self._draw_parents(parents, count, rng)
        fraction = self.settings.loosening
        modulation, added = (self._draw_matern(count, rng, factors) for factors in self._factors)
        anomaly *= np.sqrt(1 - fraction) + np.sqrt(fraction) * modulation
        return anomaly + self._added_std * added

    @cached_property
    def _factors(self) -> list[list[FloatArray]]:
        """Factors of the correlation along each axis: of the modulation, and the added field."""
        grid, factors = self.fields.grid, []
        modulation_scales = float(grid.depths[-1]) / 10, 2 * grid.extent or 1.0
        for depth_scale, range_scale in (modulation_scales, select_scales(grid, self.settings)):
            along = [_factor_correlation(x, range_scale) for x in grid.horizontal_axes.values()]
            factors.append([*along, _factor_correlation(grid.depths, depth_scale)])
        return factors

    @cached_property
    def _added_std(self) -> FloatArray:
        fraction = UNSAMPLED_SLICE_COUNT / (len(self.fields) + UNSAMPLED_SLICE_COUNT)
        return np.sqrt(fraction * self.samples.var(axis=0) + MIN_STD**2)

    def _draw_parents(
        self, parents: FloatArray, count: int, rng: np.random.Generator
    ) -> FloatArray:
        anomaly = parents[np.resize(rng.permutation(len(parents)), count)] - self.mean
        if isinstance(self.fields.grid, VolumeGrid):
            return anomaly
        is_mirrored, ranges = rng.random(count) < 0.5, self.fields.grid.ranges
        mirror = build_interpolation_matrix(ranges, ranges[0] + ranges[-1] - ranges)
        anomaly[is_mirrored] = mirror @ anomaly[is_mirrored]
        return anomaly

    def _draw_matern(
        self, count: int, rng: np.random.Generator, factors: list[FloatArray]
    ) -> FloatArray:
        field: FloatArray = rng.standard_normal((count, *self.mean.shape), np.float32)
        shape, (*along, depth_factor) = field.shape, factors
        field = field.reshape(-1, shape[-1]) @ depth_factor.T
        for axis, factor in enumerate(along, start=len(shape) - len(factors)):
            field = factor @ field.reshape(*shape[: axis + 1], -1)
        return field.reshape(shape)


def _factor_correlation(nodes: FloatArray, scale: float) -> FloatArray:
    correlation = compute_correlation(nodes, scale) + 1e-9 * np.eye(len(nodes))
    return np.linalg.cholesky(correlation).astype(np.float32)
