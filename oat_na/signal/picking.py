"""Picking the direct and surface arrivals in hydrophone records.

The sea surface reflects with coefficient −1, so the two differ in polarity, whatever their common
phase. Each label also requires a time that its path's length allows.
"""

from fractions import Fraction

import numpy as np
import xarray as xr
from scipy.signal import resample_poly

from oat_na.core.arrays import BoolArray, ComplexArray, FloatArray
from oat_na.core.rays import PATHS
from oat_na.signal.matching_pursuit import detect_pulses
from oat_na.signal.sampling import get_sampling_interval

# Bounds on the mean speed along the chord, which span the sound speeds of the open ocean.
MIN_MEAN_SPEED_M_PER_S = 1400.0
MAX_MEAN_SPEED_M_PER_S = 1600.0
# Extends the search window on both sides, to allow for clock and position errors.
WINDOW_MARGIN_S = 0.02
# A lone arrival that is slower than this, or than the other records by this fraction, is an echo.
MIN_LONE_SPEED_M_PER_S, LONE_SPEED_TOLERANCE = 1430.0, 0.02
MIN_COHERENCE = 0.6  # of the phases of direct arrivals, from which they count as one phase
MAX_RESAMPLING_DENOMINATOR = 1000  # bounds the length of the polyphase filter


def pick_arrivals(
    pressure: xr.DataArray, replica: xr.DataArray, chord_lengths: xr.Variable
) -> xr.Dataset:
    """Pick the travel time of each of `PATHS` in each record.

    Parameters
    ----------
    pressure : xr.DataArray
        (..., lag) records, with `lag` in s since the transmission. NaN counts as zero.
    replica : xr.DataArray
        The transmitted waveform along `lag`, at any sampling rate.
    chord_lengths : xr.Variable
        The straight-line length of each path in m, along `path` and any of the records' dimensions.

    Returns
    -------
    xr.Dataset
        `travel_time` and `travel_time_std` on (..., path) in s; NaN where nothing is detected.
    """
    template = pressure.isel(lag=0, drop=True)
    sizes = {**template.sizes, "path": len(PATHS)}
    sampling_interval = get_sampling_interval(pressure)
    records = np.nan_to_num(pressure.values.reshape(template.size, -1).astype(float))
    detections = detect_pulses(
        records, _resample_replica(replica, sampling_interval), sampling_interval
    )

    # These arrays broadcast to (record, path, detection).
    times = (detections.delay + pressure["lag"].values[0] - replica["lag"].values[0])[:, None]
    lengths = chord_lengths.set_dims(sizes).values.reshape(-1, len(PATHS), 1)
    is_candidate = (times > lengths / MAX_MEAN_SPEED_M_PER_S - WINDOW_MARGIN_S) & (
        times < lengths / MIN_MEAN_SPEED_M_PER_S + WINDOW_MARGIN_S
    )
    is_candidate &= _match_polarities(detections.gain, times[:, 0], is_candidate)
    is_candidate &= _check_lone_speeds(times, lengths, is_candidate)
    candidate_times = np.where(is_candidate, times, np.inf)
    first_indices = candidate_times.argmin(axis=2)

    def build_variable(values: FloatArray) -> xr.Variable:
        masked = np.where(is_candidate.any(axis=2), values, np.nan)
        return xr.Variable(tuple(sizes), masked.reshape(*sizes.values()), {"units": "s"})

    return xr.Dataset(
        {
            "travel_time": build_variable(candidate_times.min(axis=2)),
            "travel_time_std": build_variable(
                np.take_along_axis(detections.delay_std, first_indices, axis=1)
            ),
        }
    )


def _match_polarities(gains: ComplexArray, times: FloatArray, is_possible: BoolArray) -> BoolArray:
    """Test (record, path, detection) for the path's polarity, given (record, detection) `gains`.

    A record with two opposite detections has the phase of its first. Another takes the phase of
    those, if they agree on one. Otherwise it takes the replica's if all gains are nearly real, and
    else only a detection that is possible for one path alone is labelled.
    """
    phases, is_valid = np.exp(1j * np.angle(gains)), is_possible.any(axis=1)
    first = np.where(is_valid, times, np.inf).argmin(axis=1, keepdims=True)
    own = np.take_along_axis(phases, first, axis=1)
    is_opposite = is_possible[:, 1] & ((phases / own).real < 0)
    has_pair = is_opposite.any(axis=1) & np.take_along_axis(is_possible[:, 0], first, axis=1)[:, 0]
    common = own[has_pair].sum() / max(has_pair.sum(), 1)
    if not has_pair.any() and (phases[is_valid].real ** 2 > MIN_COHERENCE).all():
        common = 1.0
    is_coherent = abs(common) > MIN_COHERENCE
    references = np.where(has_pair[:, None] & (not is_coherent), own, common)
    has_polarity = (phases * references.conj()).real[:, None] * [[1], [-1]] > 0
    is_known = (has_pair | is_coherent)[:, None, None]
    return np.where(is_known, has_polarity, ~is_possible[:, ::-1])


def _check_lone_speeds(
    times: FloatArray, lengths: FloatArray, is_candidate: BoolArray
) -> BoolArray:
    """Test (record, path, detection) for a time that no longer path would explain better.

    A record with both paths supports its labels. Any other must not be later than those suggest,
    or without them, than `MIN_LONE_SPEED_M_PER_S` allows.
    """
    has_both = is_candidate.any(axis=2).all(axis=1)
    first_times = np.where(is_candidate, times, np.inf).min(axis=2, keepdims=True)
    min_speed = MIN_LONE_SPEED_M_PER_S
    if has_both.any():
        min_speed = (1 - LONE_SPEED_TOLERANCE) * (lengths / first_times)[has_both].min()
    return has_both[:, None, None] | (times * min_speed <= lengths)


def _resample_replica(replica: xr.DataArray, sampling_interval: float) -> FloatArray:
    """Return the samples of `replica` at `sampling_interval`, in s."""
    ratio = Fraction(get_sampling_interval(replica) / sampling_interval)
    ratio = ratio.limit_denominator(MAX_RESAMPLING_DENOMINATOR)
    return resample_poly(replica.values.astype(float), ratio.numerator, ratio.denominator)
