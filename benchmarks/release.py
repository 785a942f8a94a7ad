"""Cold-start time of every command, relative to a checkout of the previous release.

The environment variable OAT_NA_BASELINE names that checkout. Both versions run in this
interpreter's environment, on copies of the same inputs, and each reads the models and results that
it wrote itself. Their runs alternate, so that a change of machine load affects both.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

import oat_na
from benchmarks.commands import JOBS, write_inputs
from benchmarks.harness import PROJECT_DIRECTORY, format_table, measure_process
from benchmarks.sea import get_survey_directory, write_blanked_survey

# The minimum over several runs excludes compilation into the numba and bytecode caches.
MAX_ROUND_COUNT = 3
JOB_TIME_BUDGET_S = 45  # no further round starts after this total time

# An editable install maps oat_na.configs and oat_na.data_catalog to its own checkout, whatever
# sys.path says. Extending oat_na.__path__ takes precedence over that mapping.
IMPORT_SCRIPT = """
import sys
checkout = sys.argv.pop(1)
sys.path.insert(0, checkout)
import oat_na
oat_na.__path__.append(checkout)
"""
COMMAND_SCRIPT = IMPORT_SCRIPT + "import oat_na.__main__"
LOCATION_SCRIPT = f"""{IMPORT_SCRIPT}
import oat_na.configs, oat_na.data_catalog
for package in (oat_na, oat_na.configs, oat_na.data_catalog):
    print(package.__path__[0])
"""


class Version(NamedTuple):
    """A checkout of oat-na, and the directory in which its commands run."""

    checkout: Path
    working_directory: Path

    def measure_seconds(self, command_line: list[str]) -> float:
        arguments = "-c", COMMAND_SCRIPT, self.checkout, *command_line
        return measure_process(*arguments, working_directory=self.working_directory).seconds


def check_package_locations(checkout: Path) -> None:
    """Raise unless the code, the recipes and the data catalog are all imported from `checkout`."""
    output = subprocess.check_output([sys.executable, "-c", LOCATION_SCRIPT, checkout], text=True)
    for location in output.splitlines():
        if Path(location).parent != checkout:
            raise RuntimeError(f"imported {location}, which is not in the checkout {checkout}")


def write_reciprocal_section() -> None:
    """Write reciprocal.nc: 800 rays between two moorings of transceivers, in a sheared current."""
    depths = np.linspace(30, 770, 20)

    def build_rays(source_range: float, receiver_range: float) -> xr.Dataset:
        coords = {
            "source_range": ("source", np.full(len(depths), source_range)),
            "source_depth": ("source", depths),
            "receiver_range": ("receiver", np.full(len(depths), receiver_range)),
            "receiver_depth": ("receiver", depths),
            "path": ["direct"],
        }
        return xr.Dataset(coords=coords).stack(
            ray=("source", "receiver", "path"), create_index=False
        )

    geometry = xr.concat([build_rays(200.0, 4800.0), build_rays(4800.0, 200.0)], "ray")
    ocean = xr.load_dataset("test.nc")
    ocean["current"] = (0.5 * np.exp(-ocean["depth"] / 200) - 0.1).assign_attrs(units="m s-1")
    oat_na.simulate(ocean, geometry, noise=2e-5).to_netcdf("reciprocal.nc")


def write_release_inputs() -> None:
    """Write the input files of every job to the working directory."""
    write_inputs()
    write_reciprocal_section()
    write_blanked_survey(get_survey_directory(), Path("survey.csv"))
    shutil.copy(get_survey_directory() / "profile.csv", "profile.csv")


def list_command_lines() -> dict[str, list[str]]:
    """List the command line of each job by its label, in an order that satisfies dependencies."""
    command_lines = {
        job.format_label(): job.build_command_line() for job in JOBS if not job.scaled_dimension
    }
    command_lines["`train`"].append("--force")  # later rounds replace the model
    additional = {
        "`invert --refine`": "invert --obs obs.nc --refine --out a.nc",
        "`invert`, Sagami survey": (
            "invert --obs survey.csv --ssp profile.csv --position-std 3 --out a.nc"
        ),
        "`invert`, reciprocal section": "invert --obs reciprocal.nc --ssp train.nc --out a.nc",
        "`bellhop`": "bellhop --ssp test.nc --geometry usual.toml --out a.env",
        "`data list`": "data list",
    }
    return command_lines | {label: line.split() for label, line in additional.items()}


def compare_versions(baseline: Version, candidate: Version, command_line: list[str]) -> list[str]:
    """Measure the minimum time of both versions, and format the two times and their ratio."""
    seconds: dict[Version, list[float]] = {baseline: [], candidate: []}
    order = [baseline, candidate]
    for _ in range(MAX_ROUND_COUNT):
        for version in order:
            seconds[version].append(version.measure_seconds(command_line))
        order.reverse()
        if sum(map(sum, seconds.values())) > JOB_TIME_BUDGET_S:
            break
    baseline_seconds, candidate_seconds = min(seconds[baseline]), min(seconds[candidate])
    ratio = candidate_seconds / baseline_seconds
    return [f"{baseline_seconds:.2f} s", f"{candidate_seconds:.2f} s", f"{ratio:.2f}"]


def run_benchmark() -> dict[str, str]:
    if "OAT_NA_BASELINE" not in os.environ:
        print("Skipping the release table: set OAT_NA_BASELINE to a checkout of that release")
        return {}
    with tempfile.TemporaryDirectory() as directory:
        baseline = Version(Path(os.environ["OAT_NA_BASELINE"]).resolve(), Path(directory, "old"))
        candidate = Version(PROJECT_DIRECTORY.resolve(), Path(directory, "new"))
        check_package_locations(baseline.checkout)
        check_package_locations(candidate.checkout)
        candidate.working_directory.mkdir()
        with contextlib.chdir(candidate.working_directory):
            write_release_inputs()
        shutil.copytree(candidate.working_directory, baseline.working_directory)
        rows = [
            [label, *compare_versions(baseline, candidate, command_line)]
            for label, command_line in list_command_lines().items()
        ]
    return {"release": format_table(["Command", "Previous release", "This one", "Ratio"], rows)}
