"""Cold-start time and memory of every command and its Python function, on a synthetic ocean."""

import contextlib
import inspect
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

import oat_na
from benchmarks.harness import format_table, measure_command, measure_process
from benchmarks.nuisance import simulate_pings

POSITIONAL_ARGUMENTS = ("result", "records")
MAX_FUNCTION_TIME_S = 30  # slower jobs are timed through the command line only


class Job(NamedTuple):
    """A command, the input dimension that is 10 times its usual size if any, and the arguments."""

    command: str
    scaled_dimension: str
    arguments: dict[str, object]

    def format_label(self) -> str:
        if self.command == "invert" and "ssp" in self.arguments:
            return "`invert --ssp`"
        return f"`{self.command}`"

    def build_command_line(self) -> list[str]:
        words = [self.command]
        for key, value in self.arguments.items():
            if key not in POSITIONAL_ARGUMENTS:
                words.append(f"--{key}")
            if value is not True:
                words.append(str(value))
        return words


# Later jobs read the outputs of earlier ones.
JOBS = [
    Job("slices", "", {"synthetic": True, "count": 1000, "depth": 800, "out": "a.nc"}),
    Job("slices", "slices", {"synthetic": True, "count": 10_000, "depth": 800, "out": "a.nc"}),
    Job("simulate", "", {"ssp": "test.nc", "geometry": "usual.toml", "out": "a.nc"}),
    Job("simulate", "slices", {"ssp": "test-many.nc", "geometry": "usual.toml", "out": "a.nc"}),
    Job("simulate", "rays", {"ssp": "test.nc", "geometry": "rays.toml", "out": "a.nc"}),
    Job("simulate", "grid", {"ssp": "test-fine.nc", "geometry": "usual.toml", "out": "a.nc"}),
    Job("train", "", {"ssp": "train.nc", "geometry": "usual.toml", "out": "model"}),
    Job("train", "slices", {"ssp": "train-many.nc", "geometry": "usual.toml", "out": "unused"}),
    Job("train", "rays", {"ssp": "train.nc", "geometry": "rays.toml", "out": "rays"}),
    Job("train", "grid", {"ssp": "train-fine.nc", "geometry": "usual.toml", "out": "fine"}),
    Job("invert", "", {"obs": "obs.nc", "model": "model", "out": "result.nc"}),
    Job("invert", "slices", {"obs": "obs-many.nc", "model": "model", "out": "result-many.nc"}),
    Job("invert", "rays", {"obs": "obs-rays.nc", "model": "rays", "out": "a.nc"}),
    Job("invert", "grid", {"obs": "obs.nc", "model": "fine", "out": "a.nc"}),
    Job("invert", "", {"obs": "obs.nc", "ssp": "train.nc", "out": "a.nc"}),
    Job("invert", "rays", {"obs": "obs-rays.nc", "ssp": "train.nc", "out": "a.nc"}),
    Job("evaluate", "", {"result": "result.nc", "truth": "test.nc"}),
    Job("evaluate", "slices", {"result": "result-many.nc", "truth": "test-many.nc"}),
    Job("report", "", {"result": "result.nc", "out": "a.html"}),
    Job("report", "slices", {"result": "result-many.nc", "out": "a.html"}),
    Job("temperature", "", {"result": "result.nc", "salinity": 35, "out": "a.nc"}),
    Job("temperature", "slices", {"result": "result-many.nc", "salinity": 35, "out": "a.nc"}),
    Job("design", "", {"ssp": "train.nc", "geometry": "usual.toml", "out": "a.nc"}),
    Job("design", "rays", {"ssp": "train.nc", "geometry": "rays.toml", "out": "a.nc"}),
    Job("eigenrays", "", {"ssp": "test.nc", "geometry": "usual.toml", "out": "a.nc"}),
    Job("eigenrays", "rays", {"ssp": "test.nc", "geometry": "rays.toml", "out": "a.nc"}),
    Job("redatum", "", {"obs": "pings.nc", "model": "model", "out": "a.nc"}),
    Job("redatum", "slices", {"obs": "pings-many.nc", "model": "model", "out": "a.nc"}),
    Job("pick", "", {"records": "records.nc", "replica": "replica.nc", "out": "a.nc"}),
    Job("pick", "slices", {"records": "records-many.nc", "replica": "replica.nc", "out": "a.nc"}),
]


def format_geometry(source_count: int, receiver_count: int) -> str:
    """Format a geometry of two vertical arrays as TOML."""
    return f"""\
[sources]
range = 200
depth = {{ first = 30, last = 770, count = {source_count} }}
[receivers]
range = 4800
depth = {{ first = 15, last = 785, count = {receiver_count} }}
"""


def write_inputs() -> None:
    """Write the input files of `JOBS` to the working directory."""
    Path("usual.toml").write_text(format_geometry(16, 25))
    Path("rays.toml").write_text(format_geometry(50, 100))
    ocean = oat_na.slices(synthetic=True, count=10_400, depth=800, spacing=8)
    fine_grid = {"range": np.linspace(0, 5000, 31), "depth": np.linspace(0, 800, 361)}
    training_set = ocean.isel(sample=slice(400, 1400))
    test_set = ocean.isel(sample=slice(40))
    large_test_set = ocean.isel(sample=slice(400))
    pulse = xr.DataArray(np.sinc(np.linspace(-8, 8, 81)), {"lag": np.arange(81) / 2000})
    records = oat_na.synthesize(
        test_set.isel(sample=[0]), "usual.toml", pulse, lags=(2.9, 3.4), snr=20
    )
    nuisance = "clock per hydrophone"
    datasets = {
        "train": training_set,
        "train-many": ocean.isel(sample=slice(400, None)),
        "train-fine": training_set.interp(fine_grid),
        "test": test_set,
        "test-fine": test_set.interp(fine_grid),
        "test-many": large_test_set,
        "obs": oat_na.simulate(test_set, "usual.toml", noise=1e-4),
        "obs-many": oat_na.simulate(large_test_set, "usual.toml", noise=1e-4),
        "obs-rays": oat_na.simulate(test_set, "rays.toml", noise=1e-4),
        "pings": simulate_pings(oat_na.simulate(test_set, "usual.toml"), nuisance),
        "pings-many": simulate_pings(oat_na.simulate(large_test_set, "usual.toml"), nuisance),
        "replica": pulse.to_dataset(name="pressure"),
        "records": records,
        "records-many": records.isel(sample=[0] * 10),
    }
    for name, dataset in datasets.items():
        dataset.to_netcdf(f"{name}.nc")


def measure_function(job: Job) -> float:
    """Measure the seconds that a new process takes to call the job's Python function."""
    parameters = inspect.signature(getattr(oat_na, job.command)).parameters
    arguments = {key: value for key, value in job.arguments.items() if key in parameters}
    return measure_process("-c", f"import oat_na; oat_na.{job.command}(**{arguments})").seconds


def measure_job(job: Job) -> list[str]:
    seconds, peak_memory_gb = measure_command(*job.build_command_line())
    function_time = "the same code"
    if seconds < MAX_FUNCTION_TIME_S:
        function_time = f"{measure_function(job):.1f} s"
    size = f"10 × {job.scaled_dimension}" if job.scaled_dimension else "usual"
    return [job.format_label(), size, f"{seconds:.1f} s", function_time, f"{peak_memory_gb:.2f} GB"]


def run_benchmark() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        seconds, peak_memory_gb = measure_process("-c", "import torch, xarray")
        rows = [["`import torch, xarray`", "", "", f"{seconds:.1f} s", f"{peak_memory_gb:.2f} GB"]]
        rows += map(measure_job, JOBS)
    header = ["Command", "Input", "Command line", "Python", "Peak memory"]
    return {"commands": format_table(header, rows)}
