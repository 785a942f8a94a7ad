"""Station networks: accuracy beside the classical inverse, speed, memory and the pentagon."""

import os
import tempfile
import time
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import Delaunay

import oat_na
from benchmarks.harness import format_table, measure_command
from oat_na.analysis.map_weights import convert_to_map
from oat_na.core.geodesy import compute_destination
from oat_na.core.rays import ROLES

DEPTH_M = 40.0  # of both cases
BATCH_REPEAT_COUNT = 10
MONTH_STATION_COUNT, MONTH_STEP_COUNT = 20, 4320
PENTAGON_CENTRE, PENTAGON_RADIUS_M = (-92.0, 27.9), 2600.0
PENTAGON_DEPTHS_M = [15.0, 45.0, 80.0, 120.0]


class Score(NamedTuple):
    """The RMSE and the RMS error bar in m/s, and the fraction within two error bars."""

    rmse: float
    error_bar: float
    coverage: float

    def __str__(self) -> str:
        return f"{self.rmse:.3f} ({self.coverage:.0%}, {self.error_bar / self.rmse:.2f}×)"


def locate_stations(result: xr.Dataset) -> np.ndarray:
    if "source_x" in result.coords:
        return np.column_stack([result["source_x"], result["source_y"]])
    degrees = np.column_stack([result["row_source_longitude"], result["row_source_latitude"]])
    return convert_to_map(result, degrees)


def score_depth_means(result: xr.Dataset, truth: xr.Dataset) -> list[Score]:
    """Score the sound speed, and then the current, at the truth's nodes in the stations' hull."""
    nodes = np.stack(np.meshgrid(truth["x"], truth["y"]), axis=2)
    is_inside = Delaunay(locate_stations(result)).find_simplex(nodes) >= 0
    means = oat_na.average(result, depth=(0, DEPTH_M)).interp(x=truth["x"], y=truth["y"])
    truth = truth.integrate("depth") / DEPTH_M if "depth" in truth.dims else truth
    scores = []
    for keys in (["sound_speed"], ["current_x", "current_y"]):
        errors = np.array([(means[key] - truth[key]).values[:, is_inside] for key in keys])
        bars = np.array([means[f"{key}_std"].values[:, is_inside] for key in keys])
        rmse, error_bar = (float(np.mean(array**2) ** 0.5) for array in (errors, bars))
        scores.append(Score(rmse, error_bar, float(np.mean(abs(errors) <= 2 * bars))))
    return scores


def compute_transport_error(result: xr.Dataset, truth: xr.Dataset) -> float:
    """Compute the strait's largest error of transport through x = 0, over its peak."""
    actual = oat_na.transport(result, (0, -1800), (0, 1800))["volume_transport"].values
    line = truth["current_x"].interp(x=0, y=np.linspace(-1800, 1800, 145))
    expected = DEPTH_M * line.integrate("y").values
    return abs(actual - expected).max() / abs(expected).max()


def score_cases(directory: Path) -> list[list[object]]:
    path, output_path, rows = oat_na.data.path, directory / "result.nc", []
    uniform = pd.DataFrame({"depth": [0, DEPTH_M]})
    uniform["sound_speed"] = xr.load_dataset(path("shelf/train.nc"))["sound_speed"].mean().item()
    uniform.to_csv(directory / "profile.csv", index=False)
    for case, file, ssp, recipe in (
        ("shelf", "arrivals.nc", directory / "profile.csv", "classical"),
        ("shelf", "arrivals.nc", path("shelf/train.nc"), "default"),
        ("shelf", "responses.nc", path("shelf/train.nc"), "default"),
        ("strait", "arrivals.csv", path("strait/profile.csv"), "classical"),
        ("strait", "arrivals.csv", path("strait/profile.csv"), "default"),
    ):
        inputs = "--obs", path(f"{case}/{file}"), "--ssp", ssp, "--config", recipe
        usage = measure_command("invert", *inputs, "--out", output_path)
        result, truth = xr.load_dataset(output_path), xr.load_dataset(path(f"{case}/truth.nc"))
        transport = f"{compute_transport_error(result, truth):.1%}" if case == "strait" else ""
        scores = score_depth_means(result, truth)
        rows.append(
            [case, f"`{file}`", f"`{recipe}`", *scores, transport, f"{usage.seconds:.0f} s"]
        )
    return rows


def time_shelf_model() -> list[list[str]]:
    arrivals = xr.load_dataset(oat_na.data.path("shelf/arrivals.nc"))
    model, rows = oat_na.train(oat_na.data.path("shelf/train.nc"), arrivals), []
    for repeat_count in (1, BATCH_REPEAT_COUNT):
        obs, durations = arrivals.isel(sample=np.tile(arrivals["sample"], repeat_count)), []
        for _ in range(3):
            start = time.perf_counter()
            oat_na.invert(obs, model)
            durations.append((time.perf_counter() - start) / obs.sizes["sample"])
        label = f"`shelf` with a model, {obs.sizes['sample']} samples, in Python"
        rows.append([label, f"{1e3 * min(durations):.0f} ms a sample", ""])
    return rows


def write_month(path: Path) -> None:
    """Write straight-ray times through a uniform tide, for stations on a spiral, with 5% lost."""
    rng, index = np.random.default_rng(0), np.arange(MONTH_STATION_COUNT)
    sites = 5000 * np.sqrt((index + 0.5) / len(index)) * np.exp(2.4j * index)
    offsets = np.where(index[:, None] == index, np.nan, sites - sites[:, None])
    tide = np.cos(2 * np.pi * np.arange(MONTH_STEP_COUNT) * 600 / 44714)[:, None, None]
    times = abs(offsets) / (1513 + tide * offsets.real / abs(offsets))
    times += np.where(rng.random(times.shape) < 0.05, np.nan, rng.normal(0, 5e-5, times.shape))
    positions = {"x": sites.real, "y": sites.imag, "depth": np.full(len(index), 20.0)}
    coords = {f"{role}_{k}": (role, v) for role in ROLES for k, v in positions.items()}
    coords["time"] = pd.date_range("2026-01-01", periods=MONTH_STEP_COUNT, freq="10min")
    variables = {"travel_time": (("time", *ROLES), times), "travel_time_std": 5e-5}
    xr.Dataset(variables, coords | {"path": "first"}).to_netcdf(path)


def measure_month(directory: Path) -> list[str]:
    write_month(directory / "month.nc")
    inputs = "--obs", directory / "month.nc", "--ssp", oat_na.data.path("strait/profile.csv")
    usage = measure_command("invert", *inputs, "--out", directory / "month_result.nc")
    label = f"{MONTH_STATION_COUNT} stations, {MONTH_STEP_COUNT} times, from a profile"
    return [label, f"{usage.seconds:.0f} s", f"{usage.peak_memory_gb:.2f} GB"]


def score_pentagon() -> list[list[str]]:
    """Invert five arrays' ten sections as one volume, and then each alone from the same prior."""
    count, bearings = len(PENTAGON_DEPTHS_M), np.arange(5) * 2 * np.pi / 5
    longitude, latitude = compute_destination(*PENTAGON_CENTRE, bearings, PENTAGON_RADIUS_M)
    geometry = pd.DataFrame({"longitude": longitude, "latitude": latitude}).merge(
        pd.DataFrame({"depth": PENTAGON_DEPTHS_M}), how="cross"
    )
    options = {"geometry": geometry, "depth": 150, "spacing": 7.5}
    volumes = oat_na.slices(os.environ["OAT_NA_ROMS"], count=200, **options)
    truth = oat_na.slices(os.environ["OAT_NA_ROMS"], count=3, seed=9, **options)
    obs = xr.concat(
        [
            oat_na.simulate(truth, geometry.assign(path=path), noise=1e-4, seed=seed)
            for seed, path in enumerate(("direct", "surface"))
        ],
        "path",
        data_vars="minimal",
    )
    obs["travel_time"] = obs["travel_time"].where(
        obs["source"] // count != obs["receiver"] // count
    )
    joint, sites = (
        oat_na.invert(obs, ssp=volumes),
        convert_to_map(truth, np.c_[longitude, latitude]),
    )

    errors, profiles = {"Apart": [], "Together": []}, {key: {} for key in ("Apart", "Together")}
    for first, second in combinations(range(5), 2):
        rays = oat_na.read_rays(geometry.iloc[[count * first, count * second]])
        ranges = np.linspace(0, abs(rays.chords[:, 0]).max(), 11)
        x, y = (
            xr.DataArray(v, {"range": ranges})
            for v in np.linspace(sites[first], sites[second], 11).T
        )
        prior, expected, together = (
            one["sound_speed"].interp(x=x, y=y).reset_coords(drop=True)
            for one in (volumes, truth, joint)
        )
        rows = np.r_[count * first + np.arange(count), count * second + np.arange(count)]
        section = obs.isel(source=rows, receiver=rows)
        section = section.drop_vars([key for key in section.coords if "itude" in key])
        section = section.assign_coords(
            {f"{role}_range": (role, ranges[[0, -1]].repeat(count)) for role in ROLES}
        )
        apart = oat_na.invert(section, ssp=prior)["sound_speed"]
        for key, estimate in (("Apart", apart), ("Together", together)):
            errors[key].append(np.mean((estimate.values - expected.values) ** 2))
            for station, end in ((first, 0), (second, -1)):
                profiles[key].setdefault(station, []).append(estimate.values[:, end])
    return [
        [
            key,
            f"{np.mean(errors[key]) ** 0.5:.2f}",
            f"{np.mean([np.var(one, axis=0) for one in profiles[key].values()]) ** 0.5:.2f}",
        ]
        for key in errors
    ]


def run_benchmark() -> dict[str, str]:
    header = ["Case", "Input", "Recipe", "Sound speed", "Current", "Transport", "Time"]
    with tempfile.TemporaryDirectory() as directory:
        cases = score_cases(Path(directory))
        costs = [*time_shelf_model(), measure_month(Path(directory))]
    return {
        "networks": format_table(header, cases),
        "network-cost": format_table(["Job", "Time", "Peak memory"], costs),
        "pentagon": format_table(["Solved", "RMSE", "Spread at a station"], score_pentagon()),
    }
