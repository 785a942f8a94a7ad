"""Reading impulse responses, and converting them to arrivals."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from oat_na.core.arrays import ComplexArray, FloatArray, IntArray
from oat_na.core.errors import InputError
from oat_na.core.network import select_network_rays
from oat_na.core.rays import MAX_TRANSCEIVER_SIZE_M, Rays
from oat_na.core.slice_index import ensure_slice_dim
from oat_na.io.geometry import extract_rays, normalize_geometry
from oat_na.io.reading import load_dataset, require_variable
from oat_na.io.units import convert_to_si
from oat_na.signal.picking import MAX_MEAN_SPEED_M_PER_S, WINDOW_MARGIN_S
from oat_na.signal.responses import (
    compute_onsets,
    correct_first_peaks,
    estimate_pulse_width,
    measure_lags,
    normalize_by_noise,
    pick_all_peaks,
    pick_first_peaks,
)

RESPONSE_VARIABLES = ("response_real", "response_imag")
BATCH_SAMPLE_COUNT = 500_000  # bounds memory, whatever the length of the record
MIN_DELAY_COUNT = 16
MIN_DEEP_INSTRUMENT_DEPTH_M = 200.0  # off the shelf, where the multipaths are resolved
PEAK_ERROR = 0.3  # in pulse widths: of a peak that has no reciprocal to be correlated with


def pick_responses(dataset: xr.Dataset, name: str, all_peaks: bool = False) -> xr.Dataset:
    """Pick the impulse responses of `dataset`, which may be on disk.

    With `all_peaks`, or in deep water, they become unlabelled peaks, and else first arrivals.
    The mean of a reciprocal pair is that of its two corrected first peaks, and its difference comes
    from the correlation of the whole responses.
    """
    real, imaginary = (
        ensure_slice_dim(require_variable(dataset, key, name)) for key in RESPONSE_VARIABLES
    )
    delays = _parse_delays(dataset, real, imaginary, name)
    real = real.transpose(..., "delay")
    template = real.isel(delay=0, drop=True)
    arrivals = load_dataset(dataset.drop_dims("delay"), name)
    start = convert_to_si(require_variable(arrivals, "start_time", name), "s", name)
    if unknown := {*start.dims} - {*template.dims}:
        raise InputError(f"{name}: start_time has the unknown dimension '{unknown.pop()}'")
    start_times = delays[0] + start.variable.set_dims(template.sizes).values.reshape(len(real), -1)
    arrivals = arrivals.drop_vars("start_time").assign_coords(template.coords)
    labelled, interval = arrivals.assign_coords(path=["first"]), delays[1] - delays[0]
    rays = _extract_element_rays(labelled, template, name)

    def load_batches() -> Iterator[ComplexArray]:
        step = max(BATCH_SAMPLE_COUNT * len(real) // real.size, 1)
        for rows in (slice(first, first + step) for first in range(0, len(real), step)):
            parts = (
                load_dataset(part.variable.transpose(*real.dims)[rows], name).values
                for part in (real, imaginary)
            )
            responses = (next(parts) + 1j * next(parts)).reshape(-1, len(rays), len(delays))
            yield normalize_by_noise(responses)

    is_deep = rays.endpoints[:, 1::2].max() > MIN_DEEP_INSTRUMENT_DEPTH_M
    if all_peaks or (is_deep and select_network_rays(rays) is None):
        times, snr, errors = np.concatenate(list(map(pick_all_peaks, load_batches())), axis=1)
        times = start_times[..., None] + interval * times
        is_possible = times > rays.lengths[:, None] / MAX_MEAN_SPEED_M_PER_S - WINDOW_MARGIN_S
        order = (~is_possible).argsort(kind="stable")[..., : is_possible.sum(axis=2).max()]
        for key, values, units in (
            ("travel_time", times, "s"),
            ("travel_time_std", interval * errors, "s"),
            ("snr_db", snr, "0.1 lg(re 1)"),
        ):
            values = np.take_along_axis(np.where(is_possible, values, np.nan), order, 2)
            values = values.reshape(*template.shape, order.shape[2])
            arrivals[key] = (*template.dims, "peak"), values, {"units": units}
        return _require_picks(arrivals, name)

    arrivals, pairs = labelled, _pair_elements(rays)
    columns = [_measure_batch(responses, pairs) for responses in load_batches()]
    peaks, onsets, shifts, errors = np.hstack(columns)
    peaks = correct_first_peaks(peaks, onsets)
    means = peaks[:, pairs].mean(axis=1, keepdims=True)
    peaks[:, pairs] = np.where(np.isnan(means), peaks[:, pairs], means + shifts[:, pairs])
    for key, values in (
        ("travel_time", start_times + interval * peaks),
        ("travel_time_std", interval * errors),
    ):
        dims = *template.dims, "path"
        arrivals[key] = dims, values.reshape(*template.shape, 1), {"units": "s"}
    return _require_picks(arrivals, name).assign_attrs(reciprocal_differences="correlated")


def _require_picks(arrivals: xr.Dataset, name: str) -> xr.Dataset:
    if arrivals["travel_time"].isnull().all():
        raise InputError(f"{name}: no response has a peak above its noise")
    return arrivals


def _parse_delays(
    dataset: xr.Dataset, real: xr.DataArray, imaginary: xr.DataArray, name: str
) -> FloatArray:
    if "delay" not in real.dims or {*real.dims} != {*imaginary.dims}:
        raise InputError(
            f"{name}: response_real {real.dims} and response_imag {imaginary.dims} need the same "
            "dimensions, with delay among them"
        )
    delays = convert_to_si(require_variable(dataset, "delay", name), "s", name).values
    steps = np.diff(delays)
    if len(delays) < MIN_DELAY_COUNT or not (abs(steps - steps.mean()) < 0.01 * steps.mean()).all():
        raise InputError(
            f"{name}: delay must increase evenly, over {MIN_DELAY_COUNT} values or more"
        )
    return np.linspace(delays[0], delays[-1], len(delays))


def _extract_element_rays(arrivals: xr.Dataset, template: xr.DataArray, name: str) -> Rays:
    """Return the ray of each response of the first slice."""
    first_slice = arrivals.isel({template.dims[0]: 0}, missing_dims="ignore").isel(path=0)
    rays, ray_index = extract_rays(normalize_geometry(first_slice, name))
    if unknown := {*ray_index.dims} - {*template.dims}:
        raise InputError(f"{name}: response_real lacks the dimension '{unknown.pop()}'")
    return rays[ray_index.variable.set_dims(template[0].sizes).values.ravel()]


def _pair_elements(rays: Rays) -> IntArray:
    """Return the (2, pair) indices of the `rays` that are reciprocal."""
    reverse, distance = rays.find_nearest(rays, True, rays.on_section)
    own = np.arange(len(rays))
    is_first = (distance <= MAX_TRANSCEIVER_SIZE_M) & (reverse[reverse] == own) & (own < reverse)
    return np.array([own[is_first], reverse[is_first]])


def _measure_batch(responses: ComplexArray, pairs: IntArray) -> FloatArray:
    """Return the first peak, the onset, the lag from a pair's mean, and the error of a pick.

    They are in samples, as (4, slice, element).
    """
    pulse_width, peaks = estimate_pulse_width(responses), pick_first_peaks(responses)
    shifts, errors = np.zeros(peaks.shape), np.full(peaks.shape, PEAK_ERROR * pulse_width)
    lags, lag_errors = measure_lags(responses[:, pairs[0]], responses[:, pairs[1]], pulse_width)
    has_both = np.isfinite(peaks[:, pairs]).all(axis=1, keepdims=True)
    shifts[:, pairs] = lags[:, None] * [[-0.5], [0.5]]
    errors[:, pairs] = np.where(has_both, lag_errors[:, None] / 2**0.5, errors[:, pairs])
    return np.array([peaks, compute_onsets(responses, pulse_width), shifts, errors])
