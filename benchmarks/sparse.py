"""RMSE against ray count for every method, the set network as an initial guess, and `design`."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import oat_na
from benchmarks.baselines import BASELINES, tune_baseline
from benchmarks.cases import (
    CASES,
    TEST_SLICE_COUNT,
    compute_rmse,
    load_case,
    load_or_train_model,
    select_samples,
)
from benchmarks.harness import DOCS_DIRECTORY, format_scores, format_table, map_in_processes
from benchmarks.nuisance import add_noise, subsample_rays

RAY_FRACTIONS = (1.0, 0.25, 0.05, 0.01)
TABULATED_METHODS = ("gauss-markov", "set", "default")
FIGURE_PATH = DOCS_DIRECTORY / "rays.png"

type MethodScores = dict[str, list[xr.Dataset]]  # by method, then by ray fraction


def load_test_set(case: str) -> tuple[xr.Dataset, xr.Dataset]:
    """Load the observations and the true fields as independent slices."""
    return select_samples(load_case(case, "arrivals")), select_samples(load_case(case, "truth"))


def score_methods(case: str) -> MethodScores:
    """Score every method at each of `RAY_FRACTIONS`."""
    obs, truth = load_test_set(case)
    default_model = load_or_train_model(case)
    noise_model = partial(add_noise, noise_std=1e-4, outlier_fraction=0)
    methods = {name: tune_baseline(name, case, "all", noise_model) for name in BASELINES}
    methods |= {
        "set": partial(oat_na.invert, model=load_or_train_model(case, "set")),
        "default": partial(oat_na.invert, model=default_model),
        "--refine": partial(oat_na.invert, model=default_model, refine=True),
    }
    subsampled = [subsample_rays(obs, fraction) for fraction in RAY_FRACTIONS]
    stacked = xr.concat(subsampled, "sample", data_vars="minimal")
    index_groups = np.split(np.arange(stacked.sizes["sample"]), len(RAY_FRACTIONS))
    scores = {}
    for name, invert in methods.items():
        result = invert(stacked)
        scores[name] = [
            oat_na.evaluate(select_samples(result, indices), truth) for indices in index_groups
        ]
    return scores


def score_set_network(case: str) -> list[str]:
    """Score the set network on a new geometry and as an initial guess, beside `design`'s RMSE."""
    obs, truth = load_test_set(case)
    slices, set_model = load_case(case, "train"), load_or_train_model(case, "set")
    new_geometry = obs.assign_coords(
        source_depth=obs["source_depth"] * 0.93 + 11, source_range=obs["source_range"] + 730
    )
    new_result = oat_na.invert(oat_na.simulate(truth, new_geometry, noise=1e-4), set_model)
    row = [case, format_scores(oat_na.evaluate(new_result, truth))]

    def format_convergence(result: xr.Dataset) -> str:
        return f"{compute_rmse(result, truth):.3f} in {result['iterations'].mean():.1f}"

    initial_guess = oat_na.invert(obs, set_model)
    for options in ({"model": load_or_train_model(case)}, {"ssp": slices}):
        from_mean = format_convergence(oat_na.invert(obs, **options))
        from_guess = format_convergence(oat_na.invert(obs, init=initial_guess, **options))
        row.append(f"{from_mean} → {from_guess}")
    return [*row, f"{oat_na.design(slices, obs)['rmse']:.3f}"]


def format_minor_tick(value: float, _position: int) -> str:
    """Label the minor ticks of a logarithmic axis whose leading digit is 2, 3 or 5."""
    leading_digit = f"{value:e}"[0]
    return f"{value:g}" if leading_digit in "235" else ""


def write_figure(case_scores: dict[str, MethodScores]) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots(1, len(case_scores), squeeze=False)[0]
    for ax, (case, method_scores) in zip(axes, case_scores.items(), strict=True):
        pick_count = int(load_case(case, "arrivals")["travel_time"].count())
        ray_counts = np.multiply(RAY_FRACTIONS, pick_count / TEST_SLICE_COUNT)
        for method, scores in method_scores.items():
            style = ":o" if method in BASELINES else "-o"
            rmse = [score["rmse"] for score in scores]
            ax.loglog(ray_counts, rmse, style, label=method, markersize=4)
        ax.set(title=case, xlabel="Rays in a slice", ylabel="RMSE (m/s)")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(format_minor_tick)
    figure.legend(*axes[-1].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(FIGURE_PATH, dpi=90)


def run_benchmark() -> dict[str, str]:
    case_scores = dict(zip(CASES, map_in_processes(score_methods, CASES), strict=True))
    write_figure(case_scores)
    sparse_header = ["Case", "Method", *(f"{value:.0%} of the rays" for value in RAY_FRACTIONS)]
    sparse_rows = [
        [case, f"`{method}`", *map(format_scores, case_scores[case][method])]
        for case in CASES
        for method in TABULATED_METHODS
    ]
    set_header = [
        "Case",
        "`set`, unseen array",
        "`default`, started by `set`",
        "`--ssp`, started by `set`",
        "`design` predicts",
    ]
    return {
        "sparse": format_table(sparse_header, sparse_rows),
        "set": format_table(set_header, map_in_processes(score_set_network, CASES)),
    }
