"""Deep water and slopes: accuracy without labels, an uncertain bottom, and pulse compression."""

import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.io import wavfile
from scipy.signal import max_len_seq

import oat_na
from benchmarks.harness import format_table, measure_command
from benchmarks.networks import Score

LAYER_M, PROFILE_M = (100, 1500), (100, 2000)


def compute_score(estimate: xr.Dataset, expected: xr.DataArray) -> Score:
    errors = estimate["sound_speed"] - expected
    bars = estimate["sound_speed_std"].where(errors.notnull())
    rmse, error_bar = (float((array**2).mean() ** 0.5) for array in (errors, bars))
    return Score(rmse, error_bar, float((abs(errors) <= 2 * bars).sum() / errors.count()))


def score_range_means(result: xr.Dataset, truth: xr.Dataset) -> tuple[Score, Score]:
    """Score the layer mean, and the profile's nodes."""
    expected = truth["sound_speed"].integrate("range") / float(truth["range"][-1])
    layer = expected.sel(depth=slice(*LAYER_M)).integrate("depth") / np.ptp(LAYER_M)
    return (
        compute_score(oat_na.average(result, depth=LAYER_M), layer),
        compute_score(result.sel(depth=slice(*PROFILE_M)), expected),
    )


def score_basin() -> list[list[object]]:
    obs, ssp, truth = (
        xr.load_dataset(oat_na.data.path(f"basin/{key}.nc"))
        for key in ("arrivals", "profiles", "truth")
    )
    anomalies = ssp["sound_speed"] - ssp["sound_speed"].mean("sample")
    layer = anomalies.sel(depth=slice(*LAYER_M)).integrate("depth")
    deviation = (anomalies * layer).mean("sample") / layer.std()
    far, near = (
        obs.assign_coords(receiver_range=obs["receiver_range"] + offset).assign_attrs(
            position_std=40
        )
        for offset in (40, -40)
    )
    rows = []
    for label, arrivals, prior in (
        ("`arrivals.nc`", obs, ssp),
        ("`responses.nc`", oat_na.data.path("basin/responses.nc"), ssp),
        ("A prior two deviations too cold", obs, ssp - 2 * deviation),
        ("A week's gap", obs.drop_isel(time=np.arange(13, 27)), ssp),
        ("One hydrophone", obs.isel(receiver=[1]), ssp),
        ("An anchor 40 m too far, `position_std = 40`", far, ssp),
        ("The same, 40 m too near", near, ssp),
    ):
        start = time.perf_counter()
        result = oat_na.invert(arrivals, ssp=prior)
        seconds = time.perf_counter() - start
        rows.append([label, *score_range_means(result, truth), f"{seconds:.0f} s"])
    return rows


def score_slope(**options: object) -> Score:
    """Score the nodes that are in the water of the chart."""
    path = oat_na.data.path
    result = oat_na.invert(path("slope/arrivals.csv"), ssp=path("slope/prior.nc"), **options)
    truth = xr.load_dataset(path("slope/truth.nc"))["sound_speed"]
    bottom = result["bottom_depth"].interp(bottom_range=result["range"])
    expected = truth.interp(range=result["range"], depth=result["depth"])
    return compute_score(result, expected.where(result["depth"] <= bottom))


def measure_compression() -> list[str]:
    """Pick an hour of 4 channels at 1 kHz, in averages of 16 periods of 8.2 s."""
    phases = np.resize(0.5 * np.pi * (1.0 - 2 * max_len_seq(10)[0]).repeat(8), 3_600_000)
    signal = np.cos(np.pi / 2 * np.arange(len(phases)) + phases)[:, None]
    records = 300 * signal + 1000 * np.random.default_rng(0).standard_normal((len(signal), 4))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        wavfile.write(directory / "hour.wav", 1000, records.astype(np.int16))
        geometry = xr.load_dataset(oat_na.data.path("basin/arrivals.nc")).isel(time=0, drop=True)
        geometry.to_netcdf(directory / "geometry.nc")
        options = "--degree", 10, "--carrier", 250, "--cycles", 2, "--periods", 16, "--start", 168
        files = "--geometry", directory / "geometry.nc", "--out", directory / "peaks.nc"
        usage = measure_command("pick", directory / "hour.wav", *options, *files)
    return [f"{usage.seconds:.1f} s", f"{usage.peak_memory_gb:.2f} GB"]


def run_benchmark() -> dict[str, str]:
    thermistors = oat_na.data.path("slope/thermistors.csv")
    slope = [
        ["None", score_slope()],
        ["`--bottom-std 2`", score_slope(bottom_std=2)],
        ["That and `--in-situ`", score_slope(bottom_std=2, in_situ=thermistors)],
    ]
    return {
        "basin": format_table(["Input", "Layer", "Profile", "Time"], score_basin()),
        "slope": format_table(["Options", "Sound speed"], slope),
        "compression": format_table(["Time", "Peak memory"], [measure_compression()]),
    }
