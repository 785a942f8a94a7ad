"""RMSE and coverage of every method on both cases, by noise level and training subset."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr

import oat_na
from benchmarks.baselines import BASELINES, tune_baseline
from benchmarks.cases import (
    CASES,
    MODEL_CACHE_DIRECTORY,
    TEST_SLICE_COUNT,
    Subset,
    compute_rmse,
    find_outlier_slices,
    load_case,
    load_or_train_model,
    load_training_set,
    select_samples,
    subsample_evenly,
)
from benchmarks.harness import format_table, map_in_processes
from benchmarks.nuisance import add_noise


class Condition(NamedTuple):
    """Training subset, noise standard deviation in seconds, and fraction of outlier picks."""

    subset: Subset
    noise_std: float
    outlier_fraction: float


CONDITIONS = {
    "as given": Condition("all", 1e-4, 0.0),
    "0.01 ms": Condition("all", 1e-5, 0.0),
    "1 ms": Condition("all", 1e-3, 0.0),
    "200 slices": Condition(200, 1e-4, 0.0),
    "unusual fifth": Condition("usual", 1e-4, 0.0),
    "5% wrong": Condition("all", 1e-4, 0.05),
}
METHODS = ("default", "--refine", "--ssp")

type Scores = dict[tuple[str, str], dict[str, float]]  # by (method, condition), then by metric


def build_test_set(case: str, condition_name: str) -> tuple[xr.Dataset, xr.Dataset]:
    """Build the observations and the true fields of a condition, as independent slices."""
    truth = select_samples(load_case(case, "truth"))
    if condition_name == "as given":
        return select_samples(load_case(case, "arrivals")), truth
    subset, noise_std, outlier_fraction = CONDITIONS[condition_name]
    noise_free = select_samples(load_case(case, "bellhop"))
    if subset == "usual":
        indices = subsample_evenly(np.flatnonzero(find_outlier_slices(case)), TEST_SLICE_COUNT)
        truth = select_samples(load_case(case, "train"), indices)
        noise_free = oat_na.simulate(truth, noise_free)
    return add_noise(noise_free, noise_std, outlier_fraction), truth


def score_baselines(case: str) -> Scores:
    """Compute the RMSE of every baseline under every condition, with a cache on disk."""
    scores = {}
    for condition_name, baseline in product(CONDITIONS, BASELINES):
        cache_path = MODEL_CACHE_DIRECTORY / f"{case}-{baseline}-{condition_name}.rmse"
        if not cache_path.exists():
            subset, noise_std, outlier_fraction = CONDITIONS[condition_name]
            obs, truth = build_test_set(case, condition_name)
            noise_model = partial(add_noise, noise_std=noise_std, outlier_fraction=outlier_fraction)
            invert = tune_baseline(baseline, case, subset, noise_model)
            cache_path.write_text(str(compute_rmse(invert(obs), truth)))
        scores[baseline, condition_name] = {"rmse": float(cache_path.read_text())}
    return scores


def score_case(case: str) -> Scores:
    """Compute the metrics of the baselines and of `METHODS` under every condition."""
    scores = score_baselines(case)
    for condition_name, condition in CONDITIONS.items():
        obs, truth = build_test_set(case, condition_name)
        model = load_or_train_model(case, "default", condition.subset)
        method_options = {
            "default": {"model": model},
            "--refine": {"model": model, "refine": True},
            "--ssp": {"ssp": load_training_set(case, condition.subset)},
        }
        for method, options in method_options.items():
            metrics = oat_na.evaluate(oat_na.invert(obs, **options), truth).drop_vars("error")
            scores[method, condition_name] = {key: float(value) for key, value in metrics.items()}
    return scores


def run_benchmark() -> dict[str, str]:
    scores = dict(zip(CASES, map_in_processes(score_case, CASES), strict=True))

    def format_row(case: str, label: str, method: str, template: str) -> list[str]:
        cells = [template.format(**scores[case][method, name]) for name in CONDITIONS]
        return [case, label, *cells]

    rmse_rows, coverage_rows = [], []
    for case in CASES:
        rmse_rows.append(format_row(case, "training mean", "default", "{prior_rmse:.2f}"))
        for baseline in BASELINES:
            rmse_rows.append(format_row(case, f"`{baseline}`", baseline, "{rmse:.3f}"))
        for method in METHODS:
            rmse_rows.append(format_row(case, f"**`{method}`**", method, "**{rmse:.3f}**"))
            coverage_rows.append(
                format_row(case, f"`{method}`", method, "{coverage:.1%}, {error_bar:.2f}")
            )
    header = ["Case", "Method", *CONDITIONS]
    return {
        "accuracy": format_table(header, rmse_rows),
        "error-bars": format_table(header, coverage_rows),
    }
