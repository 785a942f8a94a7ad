"""Time and peak memory of the streaming commands as the slice count grows tenfold."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import oat_na
from benchmarks.cases import TEST_SLICE_COUNT, ensure_model, load_case
from benchmarks.commands import format_geometry
from benchmarks.harness import format_table, measure_command

HEADER = ["Job", "Slices", "Time", "A slice", "Peak memory"]
STEPS_PER_YEAR = 52_560  # of ten minutes


def measure_job(label: str, slice_count: int, command_line: str) -> list[str]:
    seconds, peak_memory_gb = measure_command(*command_line.split())
    slice_time = f"{1e3 * seconds / slice_count:.1f} ms"
    return [label, f"{slice_count:,}", f"{seconds:.0f} s", slice_time, f"{peak_memory_gb:.2f} GB"]


def measure_independent_slices(ocean: xr.Dataset) -> str:
    simulate_rows, invert_rows = [], []
    for slice_count in (10_000, 100_000):
        ocean.isel(sample=np.arange(slice_count) % ocean.sizes["sample"]).to_netcdf("ocean.nc")
        options = "--ssp ocean.nc --geometry array.toml --noise 1e-4 --out obs.nc"
        simulate_rows.append(measure_job("`simulate`", slice_count, f"simulate {options}"))
        invert_rows.append(measure_job("`invert`", slice_count, "invert --obs obs.nc"))
    return format_table(HEADER, simulate_rows + invert_rows)


def measure_smoother(label: str, obs: xr.Dataset, step_count: int, options: str) -> list[str]:
    """Measure `invert` on ten-minute steps that index the slices of `obs` by a triangle wave."""
    last_index = obs.sizes["time"] - 1
    indices = np.abs(np.arange(step_count) % (2 * last_index) - last_index)
    times = pd.date_range("2021", periods=step_count, freq="10min")
    obs.isel(time=indices).assign_coords(time=times).to_netcdf("series.nc")
    return measure_job(label, step_count, f"invert --obs series.nc --no-covariance {options}")


def measure_time_series(ocean: xr.Dataset) -> str:
    Path("smoother.toml").write_text("[inversion]\ntime_scale = 86400\n")
    series = ocean.interp(sample=np.linspace(0, 1, TEST_SLICE_COUNT))
    series = series.drop_vars("sample").rename(sample="time")
    obs = oat_na.simulate(series, "array.toml", noise=1e-4)
    rows = [
        measure_smoother("64 rays", obs, step_count, "--config smoother.toml")
        for step_count in (STEPS_PER_YEAR // 10, STEPS_PER_YEAR)
    ]
    options = f"--model {ensure_model('waves')}"
    rows.append(measure_smoother("`waves`", load_case("waves", "arrivals"), 1008, options))
    return format_table(HEADER, rows)


def run_benchmark() -> dict[str, str]:
    ocean = oat_na.slices(synthetic=True, count=1000, depth=800, spacing=50)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("array.toml").write_text(format_geometry(4, 8))
        config = {"prior": {"most_modes": 40}, "training": {"examples": 4000}}
        oat_na.train(ocean, "array.toml", config=config, out="model")
        return {"scale": measure_independent_slices(ocean), "length": measure_time_series(ocean)}
