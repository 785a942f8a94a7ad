"""Extraction of eigenrays from the beams that Bellhop lists at each receiver.

Bellhop lists every beam that covers a receiver: two hat beams for each eigenray, or eight or more
Gaussian beams, of which it combines those that are nearly in phase. The amplitude peaks at the
beam nearest to the eigenray, whose delay is the most accurate.
"""

from itertools import chain

import numpy as np
lazy from scipy.signal import find_peaks

from oat_na.core.arrays import FloatArray
from oat_na.core.constants import NOMINAL_SPEED

# The columns of a beam's line. Its launch angle is in degrees, positive downwards.
BEAM_COLUMN_COUNT = 8
_AMPLITUDE, _TIME, _ANGLE, _SURFACE_BOUNCES, _BOTTOM_BOUNCES = 0, 2, 4, 6, 7
_BOUNCES = [_SURFACE_BOUNCES, _BOTTOM_BOUNCES]

# Beams with equal bounce counts are in one cluster if they are adjacent in the fan, or agree to
# these tolerances. At low frequencies the tolerances grow to cover the beams that Bellhop combines.
TIME_TOLERANCE_S, TIME_TOLERANCE_PERIODS = 1e-3, 0.1
ANGLE_TOLERANCE_DEG, ANGLE_TOLERANCE_FRESNEL_ZONES = 0.5, 0.5
ANGLE_RESOLUTION_DEG = 2e-5  # of a difference of single-precision angles
MAX_BEAM_SPACING_DEG = 5.0  # a larger gap separates eigenrays, not beams
# The prominence of a separate peak. Combined beams make the amplitude fluctuate by a factor of 2,
# and the Gaussian beam nearest to an eigenray is at most e times as strong as its neighbour.
PEAK_AMPLITUDE_RATIO = 3.0
# Gaussian beams also reach receivers that no ray does. A peak is such a tail if its amplitude is
# below this fraction of spherical spreading or, after bottom loss, of a peak with equal bounces.
MIN_GAUSSIAN_AMPLITUDE = 0.05
GAUSSIAN_TAIL_RATIO = 30  # of peak to tail; Bellhop truncates a beam at exp(−8) of its peak


def extract_eigenrays(beam_tables: list[FloatArray], frequency: float) -> list[FloatArray]:
    """Reduce the beams at each receiver to one row for each eigenray.

    Parameters
    ----------
    beam_tables : list of FloatArray
        The (beam, `BEAM_COLUMN_COUNT`) arrivals of every source-receiver pair of one run.
    frequency : float
        The frequency of the run in Hz.

    Returns
    -------
    list of FloatArray
        For each pair, rows of amplitude, time in s, launch angle in degrees above the horizontal,
        surface bounces and bottom bounces.
    """
    tables = [beams[(beams[:, [_AMPLITUDE, _TIME]] > 0).all(axis=1)] for beams in beam_tables]
    tables = [beams[np.lexsort(beams.T[[_ANGLE, *_BOUNCES]])] for beams in tables]
    if not any(map(len, tables)):
        return [np.zeros((0, 5)) for _ in tables]
    spacing = _estimate_beam_spacing(tables)
    clusters = [_split_clusters(beams, spacing, frequency) for beams in tables]
    is_gaussian = _has_gaussian_tails(list(chain.from_iterable(clusters)))
    angles = np.concatenate(tables)[:, _ANGLE]
    fan_limits = float(angles.min()), float(angles.max())

    results = []
    for pair_clusters in clusters:
        peaks = [
            _summarize_peak(beams)
            for cluster in pair_clusters
            for beams in _split_peaks(cluster)
            if not (is_gaussian and _is_flank(beams, spacing, fan_limits))
        ]
        eigenrays = np.reshape(peaks, (-1, 5))
        results.append(_drop_weak_peaks(eigenrays) if is_gaussian else eigenrays)
    return results


def _estimate_beam_spacing(tables: list[FloatArray]) -> float:
    """Return the smallest gap between launch angles in degrees if it recurs, and otherwise 0."""
    gaps = np.concatenate([np.diff(np.unique(beams[:, _ANGLE])) for beams in tables])
    gaps = gaps[gaps < MAX_BEAM_SPACING_DEG]
    is_minimal = gaps < 1.001 * gaps.min(initial=np.inf) + ANGLE_RESOLUTION_DEG
    return float(gaps.min()) if is_minimal.sum() > 1 else 0.0


def _split_clusters(beams: FloatArray, spacing: float, frequency: float) -> list[FloatArray]:
    """Split sorted beams where the bounce counts change, or the launch angle jumps."""
    if not len(beams):
        return []
    steps = np.abs(np.diff(beams, axis=0))
    fresnel_angles = np.degrees((frequency * beams[1:, _TIME]) ** -0.5)
    angle_tolerances = (ANGLE_TOLERANCE_FRESNEL_ZONES * fresnel_angles).clip(
        min=max(ANGLE_TOLERANCE_DEG, 4 * spacing)
    )
    time_tolerance = max(TIME_TOLERANCE_S, TIME_TOLERANCE_PERIODS / frequency)
    is_close = (steps[:, _ANGLE] <= angle_tolerances) & (steps[:, _TIME] <= time_tolerance)
    is_adjacent = steps[:, _ANGLE] <= 1.5 * spacing
    is_boundary = steps[:, _BOUNCES].any(axis=1) | ~(is_close | is_adjacent)
    return np.split(beams, np.flatnonzero(is_boundary) + 1)


def _has_gaussian_tails(clusters: list[FloatArray]) -> bool:
    """Return whether a third of the beams are in clusters that hat beams would rarely form."""
    tailed_count = sum(
        len(beams)
        for beams in clusters
        if len(beams) > 2
        and beams[:, _AMPLITUDE].max() > GAUSSIAN_TAIL_RATIO * beams[:, _AMPLITUDE].min()
    )
    return tailed_count > sum(map(len, clusters)) / 3


def _split_peaks(cluster: FloatArray) -> list[FloatArray]:
    """Split a cluster at the minima between the prominent peaks of its amplitude."""
    if len(cluster) < 3:
        return [cluster]
    levels = np.log(cluster[:, _AMPLITUDE])
    minima, _ = find_peaks(-levels, prominence=np.log(PEAK_AMPLITUDE_RATIO))
    return np.split(cluster, minima)


def _is_flank(beams: FloatArray, spacing: float, fan_limits: tuple[float, float]) -> bool:
    """Return whether Gaussian beams are only the flank of a ray that is not among them."""
    angles, amplitudes = beams[:, _ANGLE], beams[:, _AMPLITUDE]
    if len(beams) < 3:
        is_steep = float(amplitudes.max() / amplitudes.min()) > PEAK_AMPLITUDE_RATIO
        is_combined = float(np.ptp(angles)) > 1.01 * spacing
        return angles[amplitudes.argmax()] in fan_limits or (is_steep and not is_combined)
    # The delay is stationary at an eigenray. If it is monotonic, extrapolate its slope to zero.
    gaps = np.diff(angles).clip(min=ANGLE_RESOLUTION_DEG)
    slopes = np.diff(beams[:, _TIME]) / gaps
    if slopes.min() <= 0 <= slopes.max():
        return False
    if abs(slopes[-1]) < abs(slopes[0]):
        slopes, gaps = slopes[::-1], gaps[::-1]
    slope_change = (abs(slopes[1]) - abs(slopes[0])) / gaps[:2].mean()
    return abs(slopes[0]) > slope_change * gaps[0]  # the zero is over half a gap beyond the end


def _summarize_peak(beams: FloatArray) -> tuple[float, ...]:
    peak = beams[beams[:, _AMPLITUDE].argmax()]
    angle = float(np.average(beams[:, _ANGLE], weights=beams[:, _AMPLITUDE]))
    return float(beams[:, _AMPLITUDE].sum()), peak[_TIME], -angle, *peak[_BOUNCES]


def _drop_weak_peaks(eigenrays: FloatArray) -> FloatArray:
    amplitudes, times, bounces = eigenrays[:, 0], eigenrays[:, 1], eigenrays[:, 3:]
    has_equal_bounces = (bounces[:, None] == bounces).all(axis=2)
    max_amplitudes = (has_equal_bounces * amplitudes).max(axis=1, initial=0)
    references = np.where(bounces[:, 1] > 0, max_amplitudes, 1 / (NOMINAL_SPEED * times))
    return eigenrays[amplitudes >= MIN_GAUSSIAN_AMPLITUDE * references]
