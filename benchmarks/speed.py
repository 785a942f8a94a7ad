"""Inversion time, including error bars, compared with the paper's 1000 Adam steps."""

import tempfile
import timeit
from functools import partial

import numpy as np

import oat_na
from benchmarks.cases import CASES, TEST_SLICE_COUNT, load_case, load_or_train_model, select_samples
from benchmarks.harness import format_table, map_in_processes, measure_command, measure_process

NO_EARLY_STOPPING = {"inversion": {"tolerance": 0.0}}


def measure_inversion(
    case: str, recipe: str, slice_count: int, repeat_count: int = 1, refine: bool = False
) -> float:
    """Measure the minimum seconds of `oat_na.invert` with a loaded model."""
    obs = select_samples(load_case(case, "arrivals"), np.arange(slice_count) % TEST_SLICE_COUNT)
    model = load_or_train_model(case, recipe)
    config = NO_EARLY_STOPPING if recipe == "paper" else None
    invert = partial(oat_na.invert, obs, model, config=config, refine=refine)
    return min(timeit.repeat(invert, number=1, repeat=repeat_count))


def compare_recipes(case: str) -> list[str]:
    row = [case]
    for slice_count, paper_repeats, default_repeats in ((1, 3, 5), (1000, 1, 1)):
        paper = measure_inversion(case, "paper", slice_count, paper_repeats)
        default = measure_inversion(case, "default", slice_count, default_repeats)
        row.append(f"{default:.3g} s against {paper:.3g} s: **{paper / default:.1f}×**")
    # The seconds for 1000 slices equal the milliseconds per slice.
    return [*row, f"{measure_inversion(case, 'set', 1000, repeat_count=5):.2f} ms"]


def measure_refinement(case: str) -> str:
    seconds = measure_inversion(case, "default", TEST_SLICE_COUNT, repeat_count=3, refine=True)
    return f"{seconds / TEST_SLICE_COUNT:.2f} s"


def measure_cold_start(case: str) -> list[str]:
    """Time `oat-na train` once, and the minimum of five of `oat-na invert` and of the imports."""
    obs_path = oat_na.data.path(f"{case}/arrivals.nc")
    slices_path = oat_na.data.path(f"{case}/train.nc")
    invert_seconds, import_seconds = [], []
    with tempfile.TemporaryDirectory() as directory:
        model_directory, result_path = f"{directory}/model", f"{directory}/result.nc"
        training = measure_command(
            "train", "--ssp", slices_path, "--geometry", obs_path, "--out", model_directory
        )
        arguments = "invert", "--obs", obs_path, "--model", model_directory, "--out", result_path
        for _ in range(5):
            invert_seconds.append(measure_command(*arguments).seconds)
            import_seconds.append(measure_process("-c", "import torch, xarray").seconds)
    return [
        case,
        f"{training.seconds:.0f} s, {training.peak_memory_gb:.2f} GB",
        f"{min(invert_seconds):.1f} s",
        f"{min(import_seconds):.1f} s",
    ]


def run_benchmark() -> dict[str, str]:
    rows = map_in_processes(compare_recipes, CASES, thread_count=2, concurrent=False)
    for row, refinement_time in zip(rows, map_in_processes(measure_refinement, CASES), strict=True):
        row.append(refinement_time)
    speed_header = [
        "Case",
        "One slice",
        "1000 slices",
        "`set`, a slice of 1000",
        "`--refine`, a slice on one core",
    ]
    cold_header = ["Case", "`oat-na train`", "`oat-na invert`", "`import torch, xarray`"]
    return {
        "speed": format_table(speed_header, rows),
        "cold": format_table(cold_header, map(measure_cold_start, CASES)),
    }
