"""Synthetic measurement errors: noise, missing and false picks, and ping-to-ping nuisance."""

import numpy as np
import xarray as xr

import oat_na

SAMPLE_INTERVAL_S = 2e-3
PULSE_FREQUENCY_HZ = 50
PING_COUNT = 12
OUTLIER_RANGE_S = (2e-3, 20e-3)
# Approximate dimensions of the benchmark cases, for straight-ray estimates of mooring motion.
SECTION_LENGTH_M = 5000
WATER_DEPTH_M = 1000
SOUND_SPEED_M_S = 1500


def add_noise(noise_free: xr.Dataset, noise_std: float, outlier_fraction: float) -> xr.Dataset:
    """Add Gaussian noise of `noise_std` seconds, and outliers of 2 to 20 ms of either sign."""
    rng, shape = np.random.default_rng(1), noise_free["travel_time"].shape
    is_outlier = rng.random(shape) < outlier_fraction
    outliers = is_outlier * rng.uniform(*OUTLIER_RANGE_S, shape) * rng.choice([-1, 1], shape)
    times = noise_free["travel_time"] + noise_std * rng.standard_normal(shape) + outliers
    return noise_free.assign(travel_time=times, travel_time_std=noise_std)


def subsample_rays(obs: xr.Dataset, fraction: float) -> xr.Dataset:
    """Keep a random `fraction` of the picks, drawn independently for each slice."""
    is_kept = np.random.default_rng(2).random(obs["travel_time"].shape) < fraction
    return obs.assign(travel_time=obs["travel_time"].where(is_kept))


def simulate_pings(noise_free: xr.Dataset, nuisance: str, seed: int = 0) -> xr.Dataset:
    """Simulate 12 pings per slice, with 0.1 ms of noise, 5% of picks missing and 1% late.

    `nuisance` is "none", "clock per hydrophone" or "pull-down" (of both moorings).
    """
    rng = np.random.default_rng(seed)
    times = noise_free["travel_time"].expand_dims(ping=PING_COUNT, axis=1)

    def draw_normal(*extra_dims: str) -> xr.DataArray:
        """Draw standard normal values along the slice, the ping and `extra_dims`."""
        dims = (*times.dims[:2], *extra_dims)
        return xr.DataArray(rng.standard_normal([times.sizes[dim] for dim in dims]), dims=dims)

    source_depth, receiver_depth = noise_free["source_depth"], noise_free["receiver_depth"]
    image_depth = receiver_depth * xr.where(noise_free["path"] == "direct", 1, -1)
    depth_difference = image_depth - source_depth
    ray_sine = depth_difference / np.hypot(SECTION_LENGTH_M, depth_difference)
    vertical_slowness = ray_sine / SOUND_SPEED_M_S

    clock_error = 2e-3 * draw_normal("receiver") + 2e-3 * draw_normal()
    receiver_offset = 5 * draw_normal() ** 2 * (1 - receiver_depth / WATER_DEPTH_M)
    source_offset = 5 * draw_normal() ** 2 * (1 - source_depth / WATER_DEPTH_M)
    relative_motion = receiver_offset * np.sign(image_depth) - source_offset
    nuisance_delay = {
        "none": 0,
        "clock per hydrophone": clock_error,
        "pull-down": relative_motion * vertical_slowness,
    }[nuisance]

    outliers = (rng.random(times.shape) < 0.01) * rng.uniform(*OUTLIER_RANGE_S, times.shape)
    times = times + nuisance_delay + 1e-4 * draw_normal(*times.dims[2:]) + outliers
    is_detected = rng.random(times.shape) > 0.05
    return noise_free.assign(travel_time=times.where(is_detected), travel_time_std=1e-4)


def draw_source_signatures(sizes: dict[str, int], rng: np.random.Generator) -> xr.DataArray:
    """Draw waveforms that are a Ricker wavelet plus random wavelets of the same total energy."""
    lag = np.arange(40) * SAMPLE_INTERVAL_S

    def build_ricker_wavelets(centres: np.ndarray) -> np.ndarray:
        exponent = (np.pi * PULSE_FREQUENCY_HZ * (lag - centres[:, None])) ** 2
        return (1 - 2 * exponent) * np.exp(-exponent)

    wavelets = build_ricker_wavelets(np.linspace(0.02, 0.06, 8))
    amplitudes = rng.standard_normal((*sizes.values(), len(wavelets)))
    random_component = amplitudes @ wavelets / len(wavelets) ** 0.5
    waveforms = build_ricker_wavelets(np.array([0.03])) + random_component
    return xr.DataArray(waveforms, {"lag": lag}, (*sizes, "lag"))


def simulate_records(
    oceans: xr.Dataset, ping_count: int, seed: int
) -> tuple[xr.Dataset, xr.DataArray, xr.DataArray]:
    """Simulate hydrophone records of a source whose waveform and position vary between pings.

    Returns
    -------
    records
        The records at a signal-to-noise ratio of 30 dB.
    noise_free
        Their pressure without noise.
    expected_virtual
        The noise-free pressure in each ocean, with the source of the first ping of the first slice.
    """
    rng = np.random.default_rng(seed)
    sizes = {"sample": oceans.sizes["sample"], "ping": ping_count}
    geometry = xr.Dataset(
        coords={
            "source_range": 10.0,
            "source_depth": 600.0,
            "receiver_range": 5000.0,
            "receiver_depth": ("receiver", np.linspace(300, 700, 6)),
            "path": ["direct", "surface"],
        }
    )
    signatures = draw_source_signatures(sizes, rng)
    displacement = xr.Dataset()
    for axis in ("range", "depth"):
        displacement[axis] = tuple(sizes), rng.standard_normal(signatures.shape[:2])

    def synthesize_records(source_index: dict[str, int], snr: float = np.inf) -> xr.Dataset:
        return oat_na.synthesize(
            oceans,
            geometry,
            signatures[source_index],
            lags=(3.27, 3.526),
            displacement=displacement[source_index],
            snr=snr,
            seed=seed,
        )

    records = synthesize_records({}, snr=30)
    noise_free = synthesize_records({})["pressure"]
    expected_virtual = synthesize_records({"sample": 0, "ping": 0})["pressure"]
    return records, noise_free, expected_virtual


def remove_path_labels(obs: xr.Dataset) -> tuple[xr.Dataset, np.ndarray]:
    """Convert labelled picks to peaks sorted by time, and add 10% false peaks.

    A false peak lies within 30 ms of a true one.

    Returns
    -------
    peaks
        The observations, with the dimension "peak" instead of "path".
    expected_paths
        The path index of each peak, or −1 where it is false or missing.
    """
    rng, labelled = np.random.default_rng(0), obs["travel_time"].transpose(..., "path")
    times = labelled.values
    has_false_peak = rng.random(times.shape) < 0.1
    false_times = np.where(has_false_peak, times + rng.uniform(-0.03, 0.03, times.shape), np.nan)
    all_times = np.concatenate([times, false_times], axis=-1)
    order = all_times.argsort(axis=-1)
    peak_times = np.take_along_axis(all_times, order, axis=-1)
    is_true_peak = (order < labelled.sizes["path"]) & np.isfinite(peak_times)
    peaks = obs.drop_dims("path").assign(travel_time=((*labelled.dims[:-1], "peak"), peak_times))
    return peaks, np.where(is_true_peak, order, -1)
