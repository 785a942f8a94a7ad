"""Transmitted waveforms, as the filters that compress them to a pulse."""

import numpy as np
import xarray as xr
from scipy.fft import fft, rfft
from scipy.signal import max_len_seq
from scipy.signal.windows import hann

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.signal.compression import Filter, compute_harmonics
from oat_na.signal.sampling import get_sampling_interval

MIN_DEGREE, MAX_DEGREE = 3, 16
BAND_ENERGY_FRACTION = 0.98  # of a replica, between the limits of its band
SWEEP_OVERSAMPLING = 4  # samples in a cycle of a sweep's highest frequency


def generate_m_sequence(degree: int | None, polynomial: str | None) -> FloatArray:
    """Generate digits of ±1, from an octal `polynomial` or else scipy's register of `degree`.

    Σ cₖ xᵏ gives the recurrence Σ cₖ bₙ₊ₖ = 0 (mod 2), which starts from ones. A bit 1 becomes −1.
    """
    taps = None
    if polynomial is not None:
        if not polynomial or set(polynomial) - set("01234567"):
            raise InputError(f"polynomial is '{polynomial}', and must be octal, such as 2033")
        coefficients = int(polynomial, 8)
        if degree not in (None, order := coefficients.bit_length() - 1):
            raise InputError(f"polynomial {polynomial} has the degree {order}, not {degree}")
        degree, taps = order, [k for k in range(1, order) if coefficients >> k & 1]
    if degree is None or not MIN_DEGREE <= degree <= MAX_DEGREE:
        raise InputError(
            f"an m-sequence has a degree of {MIN_DEGREE} to {MAX_DEGREE}, not {degree}"
        )
    if polynomial is None or (taps and coefficients & 1):
        digits = 1.0 - 2 * max_len_seq(degree, taps=taps)[0]
        if np.allclose(np.abs(fft(digits)[1:]) ** 2, len(digits) + 1):
            return digits
    raise InputError(f"polynomial {polynomial} is not primitive, so it gives no m-sequence")


def build_m_sequence_filter(
    digits: FloatArray, carrier: float, cycles: float, phase_angle: float | None
) -> Filter:
    """Match cos(2π `carrier` t + digit · `phase_angle`), in degrees, within the digits' main lobe.

    The default angle, atan √(digit count), is that for which the code's spectrum is flat.
    """
    count = len(digits)
    angle = np.arctan(count**0.5) if phase_angle is None else np.radians(phase_angle)
    harmonics, period = np.arange(1 - count, count), count * cycles / carrier
    code = fft(np.exp(1j * angle * digits))[harmonics]
    # Other angles leave a stronger carrier line, which would put a pedestal under the pulse.
    inverse = code.conj() / np.maximum(abs(code), abs(code[0])) ** 2
    digit = np.sinc(harmonics / count) * np.exp(-1j * np.pi * harmonics / count)
    return Filter(period, carrier + harmonics / period, inverse * digit.conj())


def generate_sweep(first: float, last: float, duration: float) -> xr.DataArray:
    """Sample a linear sweep from the frequency `first` to `last`, in Hz, over `duration` s."""
    lag = np.arange(0, duration, 1 / (SWEEP_OVERSAMPLING * max(first, last)))
    phase = 2 * np.pi * lag * (first + (last - first) * lag / (2 * duration))
    return xr.DataArray(np.cos(phase), {"lag": lag})


def build_replica_filter(replica: xr.DataArray, period: float) -> Filter:
    """Match `replica`, under a Hann window over its band, which keeps sidelobes below −30 dB."""
    samples, interval = replica.values.astype(float), get_sampling_interval(replica)
    energy = np.square(np.abs(rfft(samples, 4 * len(samples)))).cumsum()
    quantiles = (1 + BAND_ENERGY_FRACTION * np.array([-1, 1])) / 2
    low, high = energy.searchsorted(quantiles * energy[-1]) / (4 * len(samples) * interval)
    frequencies = np.arange(np.floor(low * period), high * period + 2) / period
    spectrum = compute_harmonics(samples, replica["lag"].values[0], interval, frequencies)
    return Filter(period, frequencies, hann(len(frequencies)) * spectrum.conj())
