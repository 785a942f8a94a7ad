"""Matching pursuit: record(t) = Σₖ gainₖ · pulse(t − delayₖ) + noise, with complex gains.

Each iteration adds the largest peak of the matched filter of the residual, and then refits all
delays by Gauss-Newton with the gains eliminated (variable projection). Because each gain has a free
phase, the delays depend on the envelope alone, and an unknown phase cannot cause a cycle slip.
"""

from dataclasses import dataclass

import numpy as np
from scipy.fft import ifft, next_fast_len, rfft, rfftfreq

from oat_na.core.arrays import BoolArray, ComplexArray, FloatArray

# Per record: the direct and surface arrivals, with a margin for multipath.
MAX_DETECTION_COUNT = 6
# In units of the RMS of the matched filter's noise envelope, which Gaussian noise exceeds with
# probability exp(−25) per sample.
DETECTION_THRESHOLD = 5.0
# Relative to the largest gain. A smaller peak may result from an error in the pulse's shape.
MIN_RELATIVE_GAIN = 0.05
# Relative to the spectral peak. Frequencies below it have under 0.04% of the peak power.
MIN_RELATIVE_SPECTRUM = 0.02
GAUSS_NEWTON_ITERATIONS = 6
CHUNK_SAMPLE_COUNT = 100_000  # bounds the memory of one vectorized fit


@dataclass(frozen=True)
class Detections:
    """The occurrences of a pulse in records, as (record, detection) arrays.

    Attributes
    ----------
    delay, delay_std : FloatArray
        The delay and its standard deviation in s; NaN beyond a record's last detection.
    gain : ComplexArray
        The amplitude and phase relative to the pulse; zero beyond a record's last detection.
    """

    delay: FloatArray
    delay_std: FloatArray
    gain: ComplexArray


def detect_pulses(records: FloatArray, pulse: FloatArray, sampling_interval: float) -> Detections:
    """Fit each record as a sum of delayed copies of `pulse`.

    Parameters
    ----------
    records : FloatArray
        (record, lag) pressure.
    pulse : FloatArray
        The transmitted waveform.
    sampling_interval : float
        The sampling interval of both, in s.

    Returns
    -------
    Detections
        Up to `MAX_DETECTION_COUNT` for each record. A delay is the time from the first sample of
        the record to the first sample of the copy.
    """
    fft_length = next_fast_len(records.shape[1] + len(pulse))
    chunk_count = min(1 + records.size // CHUNK_SAMPLE_COUNT, len(records))
    results = [
        _run_matching_pursuit(chunk, pulse, sampling_interval, fft_length)
        for chunk in np.array_split(records, chunk_count)
    ]
    return Detections(*(np.concatenate(arrays) for arrays in zip(*results, strict=True)))


def _run_matching_pursuit(
    records: FloatArray, pulse: FloatArray, sampling_interval: float, fft_length: int
) -> tuple[FloatArray, FloatArray, ComplexArray]:
    """Return the fields of `Detections` for one chunk of records."""
    record_count, lag_count = records.shape
    pulse_spectrum = rfft(pulse, fft_length)
    in_band = np.abs(pulse_spectrum) > MIN_RELATIVE_SPECTRUM * np.abs(pulse_spectrum).max()
    pulse_spectrum = pulse_spectrum[in_band]
    omega = 2 * np.pi * rfftfreq(fft_length, sampling_interval)[in_band]
    spectra = rfft(records, fft_length)[:, in_band]
    power = np.abs(pulse_spectrum) ** 2
    peak_width = float(np.cov(omega, aweights=power, bias=True)) ** -0.5  # 1 / RMS bandwidth, in s

    delay, delay_std = np.full((2, record_count, MAX_DETECTION_COUNT), np.nan)
    gain = np.zeros(delay.shape, complex)
    residual = spectra.copy()
    active = np.arange(record_count)  # the records that may contain another pulse
    for count in range(1, MAX_DETECTION_COUNT + 1):
        filtered = residual[active] * pulse_spectrum.conj()
        envelope = _compute_envelope(filtered, in_band, fft_length)[:, :lag_count] / power.sum()
        noise_rms = np.median(envelope, axis=1) / np.sqrt(np.log(2))  # of a Rayleigh distribution
        min_gain = MIN_RELATIVE_GAIN * np.abs(gain[active]).max(axis=1)
        has_peak = envelope.max(axis=1) > np.maximum(DETECTION_THRESHOLD * noise_rms, min_gain)
        active = active[has_peak]
        if not len(active):
            break
        peak_delay = sampling_interval * envelope[has_peak].argmax(axis=1)
        initial_delay = np.column_stack([delay[active, : count - 1], peak_delay])
        new_delay, new_gain, new_residual, variance = _fit_delays(
            spectra[active], pulse_spectrum, omega, initial_delay, peak_width
        )
        # A record keeps its previous fit if two delays have converged to the same peak.
        separation = np.diff(np.sort(new_delay, axis=1), axis=1).min(axis=1, initial=np.inf)
        resolved = separation > 0.5 * peak_width
        active = active[resolved]
        delay[active, :count] = new_delay[resolved]
        delay_std[active, :count] = np.sqrt(variance[resolved])
        gain[active, :count] = new_gain[resolved]
        residual[active] = new_residual[resolved]
    return delay, delay_std, gain


def _compute_envelope(spectra: ComplexArray, in_band: BoolArray, fft_length: int) -> FloatArray:
    """Return the magnitude of the analytic signals whose non-zero frequencies are `in_band`."""
    padded = np.zeros((len(spectra), fft_length), complex)
    padded[:, np.flatnonzero(in_band)] = spectra
    return np.abs(ifft(padded, norm="forward"))


def _fit_delays(
    spectra: ComplexArray,
    pulse_spectrum: ComplexArray,
    omega: FloatArray,
    delay: FloatArray,
    peak_width: float,
) -> tuple[FloatArray, ComplexArray, ComplexArray, FloatArray]:
    """Refine `delay`, and return the delays, gains, residual spectra and delay variances."""
    update, identity = np.zeros_like(delay), np.eye(delay.shape[1])
    for _ in range(GAUSS_NEWTON_ITERATIONS):
        delay = delay + update.clip(-peak_width / 2, peak_width / 2)

        # Linear least squares for the gains. `atoms` is (record, frequency, detection).
        atoms = pulse_spectrum[:, None] * np.exp(-1j * omega[:, None] * delay[:, None])
        atoms_adjoint = atoms.conj().swapaxes(1, 2)
        gram = atoms_adjoint @ atoms
        pseudoinverse = np.linalg.inv(gram + 1e-9 * gram[:, :1, :1] * identity) @ atoms_adjoint
        gain = pseudoinverse @ spectra[..., None]
        residual = spectra - (atoms @ gain)[..., 0]

        # The derivative by the delays, projected onto the orthogonal complement of the atoms.
        jacobian = -1j * omega[:, None] * atoms * gain.swapaxes(1, 2)
        jacobian -= atoms @ (pseudoinverse @ jacobian)
        jacobian_adjoint = jacobian.conj().swapaxes(1, 2)
        covariance = np.linalg.pinv((jacobian_adjoint @ jacobian).real, hermitian=True)
        update = (covariance @ (jacobian_adjoint @ residual[..., None]).real)[..., 0]
    noise_power = np.average(np.abs(residual) ** 2, axis=1, weights=np.abs(pulse_spectrum) ** 2)
    variance = noise_power[:, None] / 2 * covariance.diagonal(axis1=1, axis2=2)
    return delay, gain[..., 0], residual, variance
