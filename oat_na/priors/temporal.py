"""Correlation between slices: along each of a set of axes, z decorrelates as exp(−|Δt| / τ)."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray

MIN_SERIES_LENGTH = 100  # slices: a shorter series gives autocorrelations no better than ±0.1
WHITE_NOISE_VARIANCE = 0.02  # of z: keeps directions that the series barely spans from persisting
MIN_AUTOCORRELATION = 0.5  # at one step, on the best axis: below it, smoothing gains little


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A stationary first-order Gauss-Markov process of unit variance.

    Attributes
    ----------
    axes
        Orthonormal columns in the space of z.
    time_scales
        τ for each axis, in seconds; infinite for a static unknown.
    """

    axes: FloatArray
    time_scales: FloatArray

    @classmethod
    def from_time_scale(cls, size: int, time_scale: float) -> Dynamics | None:
        """Give `size` amplitudes one `time_scale`. Zero means independent slices, and None."""
        return cls(np.eye(size), np.full(size, time_scale)) if time_scale and size else None

    @classmethod
    def from_correlation(cls, correlation: FloatArray, lag: float) -> Dynamics | None:
        """Match the `correlation` matrix of slices `lag` seconds apart; None if it is weak."""
        autocorrelation, axes = np.linalg.eigh(correlation)
        return _build_dynamics(axes, autocorrelation, lag) if lag > 0 else None

    @property
    def median_time_scale(self) -> float:
        return float(np.median(self.time_scales))

    @property
    def is_static(self) -> bool:
        return bool(np.isinf(self.time_scales).all())


def fit_dynamics(z: FloatArray, seconds: FloatArray) -> Dynamics | None:
    """Fit a (slice, size) series of amplitudes. Returns None if successive slices are unrelated.

    The axes are those of extreme autocorrelation in one half of the series. Their time scales are
    measured on the other half, so that sampling error is not taken for persistence.
    """
    order = np.argsort(seconds)
    z, gaps = z[order] - z.mean(axis=0), np.diff(seconds[order])
    step = np.median(gaps) if len(z) >= MIN_SERIES_LENGTH else 0
    starts = np.flatnonzero(np.abs(gaps - step) < 0.25 * step)
    if len(starts) < MIN_SERIES_LENGTH / 2:
        return None
    in_first_half = np.arange(len(starts)) * 8 // len(starts) % 2 == 0  # alternate eighths
    noise = WHITE_NOISE_VARIANCE * np.eye(z.shape[1])
    variances, vectors = np.linalg.eigh(z.T @ z / len(z) + noise)
    whitening = vectors / np.sqrt(variances) @ vectors.T

    def compute_semivariance(rows: np.ndarray) -> FloatArray:
        steps = z[rows + 1] - z[rows]
        return whitening @ (steps.T @ steps / (2 * len(rows)) + noise) @ whitening

    _, axes = np.linalg.eigh(compute_semivariance(starts[in_first_half]))
    semivariance = compute_semivariance(starts[~in_first_half])
    autocorrelation = 1 - np.einsum("ij,ij->j", axes, semivariance @ axes)
    return _build_dynamics(axes, autocorrelation, float(step))


def _build_dynamics(axes: FloatArray, autocorrelation: FloatArray, lag: float) -> Dynamics | None:
    if autocorrelation.max() < MIN_AUTOCORRELATION:
        return None
    return Dynamics(axes, -lag / np.log(autocorrelation.clip(1e-3, 0.9999)))
