"""The ray tracer compared with Bellhop: agreement with its stored travel times, and run time."""

import os
import shutil
import subprocess
import tempfile
import timeit
from functools import partial

import numpy as np

import oat_na
from benchmarks.cases import CASES, load_case, select_samples
from benchmarks.harness import format_table, get_shared_case, map_in_processes

TIMED_SLICE_COUNT = 500


def measure_bellhop(case: str) -> float:
    """Measure the seconds that Bellhop takes for the first slice of a case."""
    with tempfile.TemporaryDirectory() as directory:
        for input_path in get_shared_case(case).glob("peer.*"):
            shutil.copy(input_path, directory)
        command = [os.environ["OAT_NA_BELLHOP"], "peer"]
        run_bellhop = partial(subprocess.run, command, cwd=directory, check=True)
        return min(timeit.repeat(run_bellhop, number=1, repeat=2))


def measure_tracer(case: str) -> float:
    """Measure the seconds per slice that `simulate` takes for copies of the same first slice."""
    slices = select_samples(load_case(case, "truth"), [0] * TIMED_SLICE_COUNT)
    simulate = partial(oat_na.simulate, slices, load_case(case, "arrivals"))
    return min(timeit.repeat(simulate, number=1, repeat=3)) / TIMED_SLICE_COUNT


def compare_travel_times(case: str) -> list[str]:
    """Format the median and 95th percentile of the differences, and the detection agreement."""
    reference = load_case(case, "bellhop")
    expected = reference["travel_time"]
    actual = oat_na.simulate(load_case(case, "truth"), reference)["travel_time"]
    median, percentile_95 = np.nanquantile(1e6 * abs(actual - expected), [0.5, 0.95])
    agreement = float((actual.isnull() == expected.isnull()).mean())
    return [f"{median:.2f} µs", f"{percentile_95:.1f} µs", f"{agreement:.1%}"]


def run_benchmark() -> dict[str, str]:
    one_core_times = map_in_processes(measure_tracer, CASES, thread_count=1, concurrent=False)
    two_core_times = map_in_processes(measure_tracer, CASES, thread_count=2, concurrent=False)
    rows = []
    for case, one_core, two_cores in zip(CASES, one_core_times, two_core_times, strict=True):
        bellhop_seconds = measure_bellhop(case)
        timing = (
            f"{bellhop_seconds:.2f} s",
            f"{1e3 * one_core:.1f} ms",
            f"**{bellhop_seconds / one_core:.0f}×**",
            f"{one_core / two_cores:.2f}×",
        )
        rows.append([case, *compare_travel_times(case), *timing])
    header = [
        "Case",
        "Median difference",
        "95% within",
        "Same arrivals",
        "Bellhop",
        "oat-na",
        "Ratio",
        "Second core",
    ]
    return {"tracer": format_table(header, rows)}
