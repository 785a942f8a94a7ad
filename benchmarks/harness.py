"""Process control, timing and table formatting for the benchmarks."""

import logging
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import xarray as xr

PROJECT_DIRECTORY = Path(__file__).parents[1]
DOCS_DIRECTORY = PROJECT_DIRECTORY / "docs"

# A forked child inherits its parent's peak RSS, so a minimal process starts the measured one.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ResourceUsage(NamedTuple):
    """Wall-clock time and peak resident memory of a process."""

    seconds: float
    peak_memory_gb: float


def silence_warnings() -> None:
    """Restrict the oat_na logger to errors."""
    logging.getLogger("oat_na").setLevel(logging.ERROR)


def map_in_processes[Job, Output](
    function: Callable[[Job], Output],
    jobs: Iterable[Job],
    thread_count: int = 1,
    concurrent: bool = True,
) -> list[Output]:
    """Map `function` over `jobs` in worker processes limited to `thread_count` threads each.

    Jobs that measure time set `concurrent=False`, which uses a single worker.
    """
    thread_limits = {
        f"{library}_NUM_THREADS": str(thread_count)
        for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")
    }
    worker_count = None if concurrent else 1
    context = multiprocessing.get_context("spawn")
    with (
        patch.dict(os.environ, thread_limits),
        ProcessPoolExecutor(worker_count, context, initializer=silence_warnings) as pool,
    ):
        return list(pool.map(function, jobs))


def measure_process(*arguments: object, working_directory: Path | None = None) -> ResourceUsage:
    """Run a new Python interpreter with `arguments`, and measure it including start-up."""
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=working_directory)
    seconds, peak_memory_kib = map(float, output.split())
    return ResourceUsage(seconds, peak_memory_kib * 1024 / 1e9)


def measure_command(*arguments: object) -> ResourceUsage:
    """Run `oat-na` with `arguments` in a new process, and measure it including start-up."""
    return measure_process("-m", "oat_na", *arguments)


def format_scores(scores: xr.Dataset) -> str:
    """Format the output of `oat_na.evaluate` as "RMSE (coverage)"."""
    return f"{scores['rmse']:.3f} ({scores['coverage']:.0%})"


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def get_shared_case(case: str) -> Path:
    """Return the directory of a case that is not in the data catalog."""
    return Path(os.environ["OAT_NA_SHARED"]) / "cases" / case
