"""Raw records of a coded or repeated transmission, converted to impulse responses."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.signal.compression import Filter, compress_pulses
from oat_na.signal.responses import centre_arrivals, normalize_by_noise
from oat_na.signal.sampling import get_sampling_interval
from oat_na.signal.waveforms import build_replica_filter

TYPICAL_SPEED_M_PER_S = 1490.0  # between that of a sound channel and that of a shelf
MAX_RESPONSE_SAMPLE_COUNT = 200_000_000  # of one input, or 1.6 GB


@dataclass(frozen=True)
class Compression:
    """How records are compressed.

    Attributes
    ----------
    waveform
        The filter of a periodic transmission, or the replica of a single one.
    period_count
        The periods in one average. By default they are all that a record holds.
    max_speed
        The limit of the Doppler search, in m/s.
    centre_frequency
        That of I/Q records in Hz, and 0 for real ones.
    """

    waveform: Filter | xr.DataArray
    period_count: int | None
    max_speed: float
    centre_frequency: float


def compute_responses(
    pressure: xr.DataArray, name: str, lengths: xr.Variable, compression: Compression
) -> xr.Dataset:
    """Compress (slice, …, lag) `pressure`, given the chords' `lengths` in m.

    Each average is a slice. A periodic response is centred on its arrivals, in the period that is
    nearest to the travel time at `TYPICAL_SPEED_M_PER_S`.
    """
    interval, lags = get_sampling_interval(pressure), pressure["lag"].values
    template, size = pressure.isel(lag=0, drop=True), len(lags)
    if isinstance(pulse_filter := compression.waveform, Filter):
        period_size = pulse_filter.period / interval
        period_count = compression.period_count or max(int((size + 1) / period_size), 1)
        window_size = period_count * period_size
        if size + 1 < window_size:
            raise InputError(
                f"{name}: lasts {size * interval:g} s, less than {period_count} periods of "
                f"{pulse_filter.period:g} s"
            )
        first_delays = lengths / TYPICAL_SPEED_M_PER_S - pulse_filter.period / 2
    else:
        replica_lags, window_size = pulse_filter["lag"].values, size
        pulse_filter = build_replica_filter(pulse_filter, size * interval + np.ptp(replica_lags))
        first_delays = xr.Variable((), lags[0] - replica_lags[0])
    offsets = pulse_filter.frequencies - compression.centre_frequency
    if abs(np.median(offsets)) >= 0.5 / interval:
        raise InputError(
            f"{name}: is sampled at {1 / interval:g} Hz, too slowly for a signal at "
            f"{np.median(pulse_filter.frequencies):g} Hz; give iq and carrier if it is demodulated"
        )
    first_delays = first_delays.set_dims(template[0].sizes)
    edges = (window_size * np.arange(int((size + 1) / window_size) + 1)).round().astype(int)
    if (len(edges) - 1) * template.size * len(offsets) > MAX_RESPONSE_SAMPLE_COUNT:
        raise InputError(
            f"{name}: gives over {MAX_RESPONSE_SAMPLE_COUNT} values; average more periods"
        )
    responses, range_rates, shifts = [], [], []
    for record in pressure.values.reshape(len(pressure), -1, size):
        for first, stop in pairwise(edges):
            response, rates = compress_pulses(
                record[:, first:stop],
                lags[first],
                interval,
                compression.centre_frequency,
                pulse_filter,
                first_delays.values.ravel(),
                compression.max_speed,
            )
            count, shift = response.shape[1], np.zeros(len(response), int)
            if isinstance(compression.waveform, Filter):
                response, shift = centre_arrivals(normalize_by_noise(response))
            else:  # beyond the record there is no noise
                kept_count = int(count * size * interval / pulse_filter.period)
                response = normalize_by_noise(response[:, :kept_count])
            responses.append(response)
            shifts.append(shift)
            range_rates.append(rates)
    shape, dims = (len(responses), *template.shape[1:]), template.dims
    values, delay = np.reshape(responses, (*shape, -1)), pulse_filter.period / count
    dataset = xr.Dataset(
        {
            "response_real": ((*dims, "delay"), values.real),
            "response_imag": ((*dims, "delay"), values.imag),
            "start_time": (
                dims,
                first_delays.values + delay * np.reshape(shifts, shape),
                {"units": "s"},
            ),
        },
        {"delay": ("delay", delay * np.arange(values.shape[-1]), {"units": "s"})},
    )
    if compression.max_speed:
        dataset["range_rate"] = dims, np.reshape(range_rates, shape), {"units": "m s-1"}
    repeated = template.isel({dims[0]: np.arange(len(template)).repeat(len(edges) - 1)})
    dataset = dataset.assign_coords(repeated.coords)
    if "time" in dataset.dims:
        elapsed = np.tile(edges[:-1] * interval, len(template))
        dataset["time"] = dataset["time"] + (1e9 * elapsed).astype("m8[ns]")
    return dataset
