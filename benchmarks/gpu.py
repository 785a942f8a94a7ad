"""Training and inversion time on a GPU and on its host's CPU, and the difference in results."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import oat_na
from benchmarks.cases import CASES, TEST_SLICE_COUNT, compute_rmse, load_case, select_samples
from benchmarks.harness import format_table
from benchmarks.speed import NO_EARLY_STOPPING

DEVICES = ("cpu", "cuda")


def compare_devices[Output](
    job: Callable[..., Output], repeat_count: int = 1
) -> tuple[dict[str, Output], list[str]]:
    """Run `job` on each device. Return its outputs, and cells of the minimum times and ratio."""
    outputs, seconds = {}, dict.fromkeys(DEVICES, np.inf)
    for device in DEVICES * repeat_count:
        start = time.perf_counter()
        outputs[device] = job(device=device)
        seconds[device] = min(seconds[device], time.perf_counter() - start)
    cells = [f"{value:.3g} s" for value in seconds.values()]
    return outputs, [*cells, f"{seconds['cpu'] / seconds['cuda']:.1f}×"]


def measure_case(case: str) -> list[list[str]]:
    obs, truth = load_case(case, "arrivals"), load_case(case, "truth")
    train = partial(oat_na.train, load_case(case, "train"), obs)
    warm_up_config = {"training": {"examples": 200, "epochs": 1}}
    compare_devices(partial(train, config=warm_up_config))
    models, cells = compare_devices(train)
    cpu_rmse, gpu_rmse = (
        compute_rmse(oat_na.invert(obs, models[device], independent=True), truth)
        for device in DEVICES
    )
    rows = [[case, "`train`", *cells, f"RMSE {cpu_rmse:.3f} and {gpu_rmse:.3f}"]]
    jobs = {
        "one slice": (1, models["cuda"], None, 5),
        "1000 slices": (1000, models["cuda"], None, 1),
        "1000 slices, `paper`": (1000, train(config="paper"), NO_EARLY_STOPPING, 1),
    }
    for label, (slice_count, model, config, repeat_count) in jobs.items():
        batch = select_samples(obs, np.arange(slice_count) % TEST_SLICE_COUNT)
        invert = partial(oat_na.invert, batch, model, config=config)
        results, cells = compare_devices(invert, repeat_count)
        difference = results["cpu"]["sound_speed"] - results["cuda"]["sound_speed"]
        rms_difference = float(np.square(difference).mean() ** 0.5)
        rows.append([case, label, *cells, f"{rms_difference:.1e} m/s RMS apart"])
    return rows


def run_benchmark() -> dict[str, str]:
    if not torch.cuda.is_available():
        print("Skipping the gpu table: no CUDA device is available")
        return {}
    header = ["Case", "Job", "CPU", "GPU", "Ratio", "Results"]
    return {"gpu": format_table(header, [row for case in CASES for row in measure_case(case)])}
