"""Synthetic hydrophone records: p(t) = Σₖ (−1)^nₖ (Aₖ/Lₖ) · signature(t − τₖ).

The sum runs over eigenrays with travel time τ, n surface bounces, chord length L, and amplitude A
relative to spherical spreading. The phase shift at caustics is not modelled.
"""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.fields import Fields
from oat_na.core.rays import Rays
from oat_na.execution.threads import parallel_map
from oat_na.raytracing.tracer import Tracer
from oat_na.signal.sampling import get_sampling_interval

# Relative to spherical spreading. Ray theory diverges at a caustic, but the true field is finite.
MAX_AMPLITUDE = 3.0
REFERENCE_DISTANCE_M = 1  # at which the signature is defined


def synthesize_records(
    fields: Fields,
    rays: Rays,
    ray_indices: IntArray,
    signature: xr.DataArray,
    source_offsets: xr.Variable,
    lags: FloatArray,
) -> FloatArray:
    """Compute noise-free records for each transmission.

    Parameters
    ----------
    fields : Fields
        The sound speed of each slice.
    rays : Rays
        The rays, with the sources at their nominal positions.
    ray_indices : IntArray
        (..., path) indices in `rays`. The paths of the last axis are summed into one record.
    signature : xr.DataArray
        The pressure at 1 m from the source, along `lag` and any of the transmission dimensions.
    source_offsets : xr.Variable
        (slice, [ping,] 2) range and depth displacement of the sources in m. Its leading dimensions
        are the transmission dimensions.
    lags : FloatArray
        The times of the samples in s, spaced like those of `signature`.

    Returns
    -------
    FloatArray
        (slice, [ping,] ..., lag) pressure, in the units of `signature`.
    """
    transmission_shape, offsets = source_offsets.shape[:-1], source_offsets.values
    sampling_interval, signature_length = get_sampling_interval(signature), signature.sizes["lag"]
    sizes = dict(zip(source_offsets.dims[:-1], transmission_shape, strict=True))
    signatures = signature.variable.set_dims(sizes | {"lag": signature_length}).values
    fft_length = next_fast_len(len(lags) + 2 * signature_length)
    spectra = rfft(signatures, fft_length)
    frequencies = rfftfreq(fft_length, sampling_interval)
    delay_offset = signature["lag"].values[0] - lags[0]
    # An arrival outside these delays does not overlap the record, but would wrap around in the FFT.
    min_delay, max_delay = -sampling_interval * signature_length, sampling_interval * len(lags)

    def synthesize_transmission(index: tuple[int, ...]) -> FloatArray:
        displaced = replace(rays, endpoints=rays.endpoints + np.r_[offsets[index], 0, 0])
        arrivals = Tracer(fields.section, displaced).find_arrivals(fields.speed[index[0]])
        arrival_rays = arrivals["ray_index"]
        polarities = (-1.0) ** displaced.bounces[arrival_rays]
        distances = arrivals["length"].clip(min=REFERENCE_DISTANCE_M)
        gains = arrivals["amplitude"].clip(max=MAX_AMPLITUDE) * polarities / distances
        delays = arrivals["time"] + delay_offset
        gains *= (delays > min_delay) & (delays < max_delay)

        phase_factors = np.exp(-2j * np.pi * np.outer(delays, frequencies))
        ray_responses = np.zeros((len(rays), len(frequencies)), complex)
        np.add.at(ray_responses, arrival_rays, gains[:, None] * phase_factors)
        responses = ray_responses[ray_indices].sum(axis=-2)
        return irfft(responses * spectra[index], fft_length)[..., : len(lags)]

    pressure = np.stack(list(parallel_map(synthesize_transmission, np.ndindex(transmission_shape))))
    return pressure.reshape(*transmission_shape, *pressure.shape[1:])


def generate_noise(pressure: FloatArray, snr_db: float, seed: int) -> FloatArray:
    """Generate white Gaussian noise for records.

    Parameters
    ----------
    pressure : FloatArray
        The noise-free records.
    snr_db : float
        The ratio of their mean power to that of the noise, in dB.
    seed : int
        The seed of the random number generator.

    Returns
    -------
    FloatArray
        Noise with the shape and units of `pressure`.
    """
    standard_noise = np.random.default_rng(seed).standard_normal(pressure.shape)
    return standard_noise * pressure.std() * 10 ** (-snr_db / 20)
