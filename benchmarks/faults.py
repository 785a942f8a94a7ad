"""Faults that are routine at sea and priors that do not fit, inverted with no options."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr

import oat_na
from benchmarks.cases import (
    find_outlier_slices,
    load_case,
    load_or_train_model,
    load_training_set,
    select_samples,
    subsample_evenly,
)
from benchmarks.harness import format_table, get_shared_case

type Job = tuple[str, xr.Dataset, xr.Dataset, dict[str, Any]]  # label, arrivals, truth, arguments


def remove_declarations(obs: xr.Dataset) -> xr.Dataset:
    """Drop the attributes by which `simulate` declares the instruments exact."""
    return obs.drop_attrs(deep=False).assign_attrs(earth=obs.attrs["earth"])


def simulate_undeclared(truth: xr.Dataset, geometry: xr.Dataset) -> xr.Dataset:
    noise = float(geometry["travel_time_std"])
    return remove_declarations(oat_na.simulate(truth, geometry, noise=noise))


def simulate_displaced(
    truth: xr.Dataset, obs: xr.Dataset, offset: float, tilt: float
) -> xr.Dataset:
    """Move the receivers closer by `offset` metres and the top one by `tilt`, undeclared."""
    depths = obs["receiver_depth"]
    shift = offset + tilt * (depths.max() - depths) / (depths.max() - depths.min())
    moved = simulate_undeclared(
        truth, obs.assign_coords(receiver_range=obs["receiver_range"] - shift)
    )
    return obs.assign(travel_time=obs["travel_time"].copy(data=moved["travel_time"].values))


def list_instrument_jobs(case: str) -> Iterator[Job]:
    obs, truth = load_case(case, "arrivals"), load_case(case, "truth")
    model = {"model": load_or_train_model(case)}
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "no fault": lambda times: times,
        "late by 5 ms": lambda times: times + 5e-3,
        "late by 20 ms": lambda times: times + 20e-3,
        "clock jumps by 5 ms": lambda times: np.concatenate([times[:25], times[25:] + 5e-3]),
        "0.5 ms in each channel": lambda times: (
            times + np.random.default_rng(0).normal(0, 5e-4, (20, 1))
        ),
        "receivers reversed": lambda times: times[:, :, ::-1],
        "paths swapped": lambda times: times[..., ::-1],
        "channels off by one": lambda times: np.roll(times, 1, axis=2),
    }
    yield "declared exact", obs, truth, model | {"position_std": 0, "clock_std": 0}
    for label, change in changes.items():
        times = obs["travel_time"].copy(data=change(obs["travel_time"].values))
        yield label, obs.assign(travel_time=times), truth, model
    for offset in (5, 20):
        yield f"range off by {offset} m", simulate_displaced(truth, obs, offset, 0), truth, model
    yield "array tilted by 15 m", simulate_displaced(truth, obs, 0, 15), truth, model
    yield "current of 0.5 m/s", simulate_undeclared(truth.assign(current=0.5), obs), truth, model


def list_gulf_prior_jobs() -> Iterator[Job]:
    obs, truth, slices = (load_case("gulf", name) for name in ("arrivals", "truth", "train"))
    yield "`--ssp` with one profile", obs, truth, {"ssp": slices.mean(["sample", "range"])}
    warm = truth.assign(
        sound_speed=truth["sound_speed"] + 8 * np.exp(-((truth["depth"] / 50) ** 2))
    )
    model = {"model": load_or_train_model("gulf")}
    yield "surface layer 8 m/s warmer", simulate_undeclared(warm, obs), warm, model
    unusual = select_samples(
        slices, subsample_evenly(np.flatnonzero(find_outlier_slices("gulf")), 40)
    )
    usual = {"ssp": load_training_set("gulf", "usual")}
    yield "`--ssp` on the unusual fifth", simulate_undeclared(unusual, obs), unusual, usual


def list_waves_prior_jobs() -> Iterator[Job]:
    obs, truth, slices = (load_case("waves", name) for name in ("arrivals", "truth", "train"))
    for count in (19, 20, 50, 200):
        yield f"`--ssp` with {count} slices", obs, truth, {"ssp": load_training_set("waves", count)}
    for count in (20, 200):
        model = {"model": load_or_train_model("waves", subset=count)}
        yield f"model of {count} slices", obs, truth, model
    fast = truth.assign(sound_speed=truth["sound_speed"] + 3)
    yield (
        "3 m/s faster",
        simulate_undeclared(fast, obs),
        fast,
        {"model": load_or_train_model("waves")},
    )
    yield (
        "`--window`, no time scale",
        obs,
        truth,
        {"ssp": select_samples(slices), "window": "30min"},
    )


def list_slope_jobs() -> Iterator[Job]:
    directory = get_shared_case("slope")
    truth, profile = (xr.load_dataset(directory / f"{name}.nc") for name in ("truth", "prior"))
    depths = np.unique(profile["depth"].clip(max=truth["depth"].max()))
    profile = profile.interp(depth=depths).assign(bottom_depth=truth["bottom_depth"])
    yield "one profile, true bottom", directory / "arrivals.csv", truth, {"ssp": profile}


def score_job(case: str, job: Job) -> list[str]:
    label, obs, truth, arguments = job
    result = oat_na.invert(obs, **arguments)
    fitted = f"{int(result['converged'].sum())} of {result['converged'].size}"
    if not result["converged"].any():
        return [case, label, fitted, "", "", ""]
    scores = oat_na.evaluate(result, truth)
    errors = (f"{float(scores[key]):.3f}" for key in ("rmse", "error_bar"))
    return [case, label, fitted, *errors, f"{float(scores['coverage']):.1%}"]


def run_benchmark() -> dict[str, str]:
    tables = {
        "faults": {case: list_instrument_jobs(case) for case in ("gulf", "waves")},
        "priors": {
            "gulf": list_gulf_prior_jobs(),
            "waves": list_waves_prior_jobs(),
            "slope": list_slope_jobs(),
        },
    }
    header = ["Case", "Condition", "Status 0", "RMSE", "Error bar", "Coverage"]
    return {
        marker: format_table(
            header, [score_job(case, job) for case, jobs in cases.items() for job in jobs]
        )
        for marker, cases in tables.items()
    }
