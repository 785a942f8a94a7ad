"""Pulse compression, with coherent averaging over periods and a search for a Doppler shift.

The Fourier coefficients of a record at the harmonics of the period are its average over periods.
The chirp z-transform gives them for any sampling rate, and for any stretch of the time axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import ifft, next_fast_len
from scipy.signal import ZoomFFT

from oat_na.core.arrays import ComplexArray, FloatArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.errors import InputError

BLOCK_SAMPLE_COUNT = 1 << 15  # of one transform, which bounds its memory
OVERSAMPLING = 4  # samples of a response for each harmonic
DOPPLER_STEP_CYCLES = 0.25  # of the highest frequency, over the window: it loses under 0.3 dB
MAX_DOPPLER_COUNT = 2000


@dataclass(frozen=True)
class Filter:
    """The `weights` of the `frequencies` in Hz, which are 1 / `period` apart."""

    period: float
    frequencies: FloatArray
    weights: ComplexArray


def compute_harmonics(
    samples: np.ndarray, start: float, interval: float, frequencies: FloatArray
) -> ComplexArray:
    """Compute Σ x(t) exp(−2πi f t) along the last axis, where t begins at `start` seconds."""
    size = min(max(BLOCK_SAMPLE_COUNT, len(frequencies)), samples.shape[-1])
    band = frequencies[[0, -1]]
    transform = ZoomFFT(size, band, len(frequencies), fs=1 / interval, endpoint=True)
    total = np.zeros((*samples.shape[:-1], len(frequencies)), complex)
    for first in range(0, samples.shape[-1], size):
        block = np.zeros((*samples.shape[:-1], size), complex)
        block[..., : samples.shape[-1] - first] = np.nan_to_num(samples[..., first : first + size])
        total += transform(block) * np.exp(-2j * np.pi * frequencies * (start + first * interval))
    return total


def compress_pulses(
    samples: np.ndarray,
    start: float,
    interval: float,
    centre_frequency: float,
    pulse_filter: Filter,
    first_delays: FloatArray,
    max_speed: float,
) -> tuple[ComplexArray, FloatArray]:
    """Compress (channel, sample) records to one period of their impulse responses.

    Parameters
    ----------
    samples, start, interval
        The records, the time of their first sample since the transmission, and their step, in s.
    centre_frequency
        That about which complex samples were demodulated, in Hz; 0 for real ones.
    pulse_filter
        The filter of the transmitted waveform.
    first_delays
        The travel time at which each channel's response begins, in s.
    max_speed
        The limit of the search for a rate of change of the path's length, in m/s.

    Returns
    -------
    responses : ComplexArray
        (channel, delay) envelopes at the middle of the records, for a time dependence exp(−iωt).
    range_rates : FloatArray
        The rate that gives each channel its highest peak, in m/s, positive if the path lengthens.
    """
    frequencies, duration = pulse_filter.frequencies, samples.shape[1] * interval
    step = DOPPLER_STEP_CYCLES * NOMINAL_SPEED / (frequencies[-1] * duration)
    if 2 * (count := int(np.ceil(max_speed / step))) > MAX_DOPPLER_COUNT:
        raise InputError(
            f"doppler={max_speed:g} m/s needs {2 * count} trials over {duration:.0f} s, and the "
            f"limit is {MAX_DOPPLER_COUNT}; average fewer periods"
        )
    offsets = frequencies - centre_frequency
    is_sampled = (abs(offsets) < 0.5 / interval) & (frequencies > 0)
    middle, length = start + duration / 2, next_fast_len(OVERSAMPLING * len(frequencies))
    weights = is_sampled * pulse_filter.weights
    weights = weights * np.exp(2j * np.pi * frequencies * (first_delays[:, None] - middle))
    best, range_rates = np.zeros((len(samples), length), complex), np.zeros(len(samples))
    for rate in step * np.arange(-count, count + 1):
        shifted = offsets - frequencies * rate / NOMINAL_SPEED
        spectrum = compute_harmonics(samples, -duration / 2, interval, shifted)
        responses = ifft(spectrum * weights, length)
        is_better = abs(responses).max(axis=1) > abs(best).max(axis=1)
        best[is_better], range_rates[is_better] = responses[is_better], rate
    to_baseband = np.exp(-2j * np.pi * (len(frequencies) // 2) * np.arange(length) / length)
    return (best * to_baseband).conj(), range_rates
