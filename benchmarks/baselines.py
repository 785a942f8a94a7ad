"""Published inversion methods, each with its data weight tuned on validation slices."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import xarray as xr

import oat_na
from benchmarks.cases import (
    Subset,
    load_case,
    load_or_train_model,
    load_training_set,
    load_validation_set,
    select_samples,
)
from benchmarks.petal import Petal

BASELINES = ("tikhonov", "gauss-markov", "plain", "paper", "PETAL")
LINEAR_BASELINES = ("tikhonov", "gauss-markov")
# Candidate factors on the forward operator's RMS error, which is added to the noise as white.
ERROR_SCALES = np.array([0.15, 0.4, 1, 2.5, 6, 15])
VALIDATION_SLICE_COUNT = 12

type DatasetTransform = Callable[[xr.Dataset], xr.Dataset]


def tune_baseline(
    baseline: str, case: str, subset: Subset, noise_model: DatasetTransform
) -> DatasetTransform:
    """Select the one of `ERROR_SCALES` that minimizes the RMSE on validation slices.

    `noise_model` adds the test set's noise to noise-free travel times. The returned function
    inverts observations with the selected scale.
    """
    invert = build_baseline(baseline, case, subset)
    truth = load_validation_set(case, subset, VALIDATION_SLICE_COUNT)
    obs = noise_model(oat_na.simulate(truth, load_case(case, "arrivals")))

    # One call inverts every combination of error scale and validation slice.
    indices = np.tile(np.arange(VALIDATION_SLICE_COUNT), len(ERROR_SCALES))
    scales = xr.DataArray(ERROR_SCALES.repeat(VALIDATION_SLICE_COUNT), dims="sample")
    result = invert(select_samples(obs, indices), error_scale=scales)
    errors = oat_na.evaluate(result, select_samples(truth, indices))["error"].values
    mean_squared_errors = np.square(errors.reshape(len(ERROR_SCALES), -1)).mean(axis=1)
    best_scale = ERROR_SCALES[mean_squared_errors.argmin()]
    print(f"{case}, subset={subset}: {baseline} uses error_scale={best_scale:g}", flush=True)
    return partial(invert, error_scale=best_scale)


def build_baseline(baseline: str, case: str, subset: Subset) -> Callable[..., xr.Dataset]:
    """Build the function (obs, error_scale) → result of a baseline."""
    settings = {"operator_error": "none", "tolerance": 0.0}
    operator = None
    if baseline == "PETAL":
        model = load_or_train_model(case, "gauss-markov", subset)
        operator = train_petal(case, subset)
        operator_rms = operator.error_rms
        adam_settings = {"solver": "adam", "iterations": 300, "learning_rate": 0.1}
        config = {"inversion": settings | adam_settings}
    elif baseline in LINEAR_BASELINES:
        model = load_or_train_model(case, "gauss-markov", subset)
        operator_rms = model.scores["linear"]["rms"]
        config = {"extends": baseline, "inversion": settings | {"tolerance": "noise"}}
    else:
        model = load_or_train_model(case, baseline, subset)
        operator_rms = model.scores["network"]["rms"]
        config = {"extends": baseline, "inversion": settings}

    def invert(obs: xr.Dataset, error_scale: float | xr.DataArray) -> xr.Dataset:
        total_std = np.hypot(obs["travel_time_std"], error_scale * operator_rms)
        obs = obs.assign(travel_time_std=total_std)
        return oat_na.invert(obs, model, config=config, operator=operator, covariance=False)

    return invert


@cache
def train_petal(case: str, subset: Subset) -> Petal:
    return Petal(load_or_train_model(case, "gauss-markov", subset), load_training_set(case, subset))
