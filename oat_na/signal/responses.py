"""Arrival times in impulse responses: complex envelopes after pulse compression.

Responses are (…, delay) arrays in units of their noise RMS, and times are in samples.
"""

import numpy as np
from scipy.fft import fft, ifft, next_fast_len
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from oat_na.core.arrays import ComplexArray, FloatArray
from oat_na.core.constants import MEDIAN_TO_STD

NOISE_QUANTILE = 0.2  # of a response's power, which multipath leaves to the noise
DETECTION_THRESHOLD = 4.0  # noise RMS: exceeded by chance once in 9 million independent samples
MIN_RELATIVE_PEAK = 1 / 3  # of a first arrival, to the strongest peak
# A multipath peak must exceed the sidelobes of the strongest, and stand out from its neighbours by
# this many noise RMS. The strongest are kept.
MIN_RELATIVE_MULTIPATH, MIN_PROMINENCE, MAX_PEAK_COUNT = 0.05, 2.5, 60
# The onset is where this fraction of a response has passed, with its power raised to this exponent.
ONSET_FRACTION, ONSET_EXPONENT = 0.2, 0.25
MAX_ONSET_DEVIATION = 2.0  # robust standard deviations: within them, the first peak is more precise
# In pulse widths: the smoothing that gives the local level, the segments within which the two
# directions keep their relative phase, and the scale above which an envelope's shape is ignored.
LEVEL_WIDTH, SEGMENT_WIDTH, TREND_WIDTH = 4.0, 10.0, 2.5
LEVEL_FLOOR = 4.0  # noise variances: keeps noise from being raised to the level of the signal
MAX_LAG_FRACTION = 0.25  # of the response's length
# The error of a lag, in pulse widths, between responses that are perfectly alike. It grows as the
# inverse square of their similarity.
MIN_LAG_ERROR = 0.04


def normalize_by_noise(responses: ComplexArray) -> ComplexArray:
    """Divide each response by its noise RMS. One that is missing or silent becomes zero."""
    power = np.abs(responses := np.nan_to_num(responses)) ** 2
    variance = np.quantile(power, NOISE_QUANTILE, axis=-1) / -np.log1p(-NOISE_QUANTILE)
    variance = np.maximum(variance, 1e-6 * power.max(axis=-1))  # of a simulation without noise
    return (responses / np.sqrt(np.where(variance > 0, variance, np.inf))[..., None]).astype("c8")


def centre_arrivals(responses: ComplexArray) -> tuple[ComplexArray, np.ndarray]:
    """Rotate periodic (channel, delay) responses to centre their power. Also returns the shifts."""
    count, power = responses.shape[1], (np.abs(responses) ** 2 - DETECTION_THRESHOLD**2).clip(0)
    centroids = np.angle(power @ np.exp(2j * np.pi * (np.arange(count) / count - 0.5)))
    shifts = np.round(centroids / (2 * np.pi) * count).astype(int)
    return np.take_along_axis(responses, (np.arange(count) + shifts[:, None]) % count, 1), shifts


def estimate_pulse_width(responses: ComplexArray) -> float:
    """Estimate the lag at which the autocorrelation has fallen to half, without white noise."""
    spectrum = np.square(np.abs(fft(responses))).reshape(-1, responses.shape[-1]).sum(axis=0)
    autocorrelation = np.abs(ifft(spectrum))[1:]
    return 1.0 + float(np.argmax(autocorrelation < autocorrelation[0] / 2))


def pick_first_peaks(responses: ComplexArray) -> FloatArray:
    """Pick the earliest strong peak of each response; NaN if none is above the noise."""
    envelope = np.abs(responses)
    is_peak = np.zeros(envelope.shape, bool)
    is_peak[..., 1:-1] = np.diff(np.sign(np.diff(envelope))) < 0
    is_strong = envelope > MIN_RELATIVE_PEAK * envelope.max(axis=-1, keepdims=True)
    is_candidate = is_peak & is_strong & (envelope > DETECTION_THRESHOLD)
    peaks, _ = interpolate_peaks(envelope, is_candidate.argmax(axis=-1))
    return np.where(is_candidate.any(axis=-1), peaks, np.nan)


def compute_onsets(responses: ComplexArray, pulse_width: float) -> FloatArray:
    """Compute an early quantile of each response, compressed so that no peak dominates it.

    In layered water the first peak is early or late, as it travels in the fast layer or in a duct.
    This time follows the depth mean of the sound speed twice as closely, but for a constant delay.
    """
    power = gaussian_filter1d(np.abs(responses) ** 2, pulse_width) - LEVEL_FLOOR / 2
    summed = (power.clip(0) ** ONSET_EXPONENT).cumsum(axis=-1)
    return (summed > ONSET_FRACTION * summed[..., -1:]).argmax(axis=-1).astype(float)


def correct_first_peaks(peaks: FloatArray, onsets: FloatArray) -> FloatArray:
    """Replace those `peaks` of a record whose delay to their onset is far from the usual one."""
    if not np.isfinite(delays := onsets - peaks).any():
        return peaks
    # The densest quarter of the delays belongs to well-mixed water, if the record has any.
    ordered = np.sort(delays[np.isfinite(delays)])
    count = max(len(ordered) // 4, 1)
    first = (ordered[count - 1 :] - ordered[: len(ordered) - count + 1]).argmin()
    deviations = delays - np.median(ordered[first : first + count])
    limit = MAX_ONSET_DEVIATION * MEDIAN_TO_STD * np.nanmedian(abs(deviations))
    return np.where(abs(deviations) > limit, peaks + deviations, peaks)


def measure_lags(
    first: ComplexArray, second: ComplexArray, pulse_width: float
) -> tuple[FloatArray, FloatArray]:
    """Measure by how much each of `second` lags `first`, and the standard error of that lag.

    Both are levelled, so that the late, steep arrivals count as much as the first peak. Shear
    changes the phase between groups of arrivals, so short segments are correlated coherently and
    their magnitudes are summed. The envelopes' correlation is added, which needs no coherence.
    """
    count = first.shape[-1]
    max_lag = int(MAX_LAG_FRACTION * count)
    length = next_fast_len(count + max_lag)

    def correlate_signal(signal: np.ndarray, spectrum: ComplexArray) -> ComplexArray:
        return ifft(spectrum * fft(signal, length).conj())[..., np.arange(-max_lag, max_lag + 1)]

    def normalize_energy(signal: np.ndarray) -> np.ndarray:
        return signal / np.linalg.norm(signal, axis=-1, keepdims=True).clip(1e-12)

    pair = np.stack([first, second])
    level = gaussian_filter1d(np.abs(pair) ** 2, LEVEL_WIDTH * pulse_width)
    pair = normalize_energy(pair / np.sqrt(level + LEVEL_FLOOR))
    detail = normalize_energy(
        np.abs(pair) - gaussian_filter1d(np.abs(pair), TREND_WIDTH * pulse_width)
    )
    similarity = correlate_signal(detail[0], fft(detail[1], length)).real / 2
    spectrum, width = fft(pair[1], length), SEGMENT_WIDTH * pulse_width
    for centre in np.arange(0, count, width):
        window = np.exp(-np.square((np.arange(count) - centre) / width)) / np.pi**0.5
        similarity += np.abs(correlate_signal(pair[0] * window.astype("f4"), spectrum)) / 2
    lags, heights = interpolate_peaks(similarity, similarity.argmax(axis=-1))
    return lags - max_lag, MIN_LAG_ERROR * pulse_width / heights.clip(0.01) ** 2


def interpolate_peaks(values: FloatArray, index: np.ndarray) -> tuple[FloatArray, FloatArray]:
    """Refine the `index` of a maximum of each row by a parabola. Also returns the row's value."""
    index = index.clip(1, values.shape[-1] - 2)
    left, centre, right = np.moveaxis(
        np.take_along_axis(values, index[..., None] + [-1, 0, 1], -1), -1, 0
    )
    curvature = np.minimum(left - 2 * centre + right, -1e-12)
    return index + ((left - right) / (2 * curvature)).clip(-1, 1), centre


def pick_all_peaks(responses: ComplexArray) -> FloatArray:
    """Return the time, the SNR in dB and the time's error of all peaks, as (3, …, peak).

    Peaks are in order of time, and padded with NaN. The error is the noise of the envelope's slope
    over its curvature, which after a matched filter is the Cramér-Rao bound.
    """
    rows = []
    for response in responses.reshape(-1, responses.shape[-1]):
        envelope = np.abs(response).astype(float)
        height = max(DETECTION_THRESHOLD, MIN_RELATIVE_MULTIPATH * envelope.max())
        index = find_peaks(envelope, height, prominence=MIN_PROMINENCE)[0]
        index = np.sort(index[envelope[index].argsort()[-MAX_PEAK_COUNT:]])
        times, heights = interpolate_peaks(
            np.broadcast_to(envelope, (len(index), len(envelope))), index
        )
        slope_variance = np.median(np.abs(np.diff(response)) ** 2) / np.log(2)
        curvature = 2 * heights - envelope[index - 1] - envelope[index + 1]
        errors = np.sqrt(slope_variance / 2) / curvature.clip(1e-9)
        rows.append(np.array([times, 20 * np.log10(heights), errors]))
    peaks = np.full((3, len(rows), MAX_PEAK_COUNT), np.nan)
    for index, row in enumerate(rows):
        peaks[:, index, : row.shape[1]] = row
    return peaks.reshape(3, *responses.shape[:-1], MAX_PEAK_COUNT)
