"""Effect of each training loss on the surrogate's travel times and Jacobian, and on inversion."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr

import oat_na
from benchmarks.cases import (
    CASES,
    VALIDATION_FRACTION,
    compute_rmse,
    load_case,
    load_training_set,
    select_samples,
    subsample_evenly,
)
from benchmarks.harness import format_table, map_in_processes
from oat_na.raytracing.tracer import Tracer

LOSS_SETTINGS = {
    "none": {},
    "spectral norm": {"spectral_norm": True},
    "Jacobian norm": {"jacobian_norm": 0.1},
    "Taylor pairs": {"taylor_pairs": 1.0},
    "Sobolev": {"sobolev": 0.3},
}
# Whether the network has the linear physics term, and its data loss. "MLP, MSE" is the paper's.
NETWORKS = {"MLP, MSE": (False, "mse"), "default": (True, "laplace")}
# Network and training slice count; None uses all slices that are not held out.
VARIANTS = [("MLP, MSE", 100), ("MLP, MSE", 300), ("MLP, MSE", None), ("default", None)]
SEED_COUNT = 3
STEP_COUNT = 700
BATCH_SIZE = 96
HOLDOUT_COUNT = 150  # at the end of the training file; the test slices are from their second half
TEST_COUNT = 20


class Job(NamedTuple):
    case: str
    variant: tuple[str, int | None]
    loss_name: str
    seed: int


def train_variant(job: Job, slices: xr.Dataset, geometry: xr.Dataset) -> oat_na.Model:
    """Train for about `STEP_COUNT` steps, without augmentation so that the slice count matters."""
    network, slice_count = job.variant
    dim = slices["sound_speed"].dims[0]
    slice_count = slice_count or slices.sizes[dim] - HOLDOUT_COUNT
    has_physics, data_loss = NETWORKS[network]
    steps_per_epoch = math.ceil(int((1 - VALIDATION_FRACTION) * slice_count) / BATCH_SIZE)
    epoch_count = STEP_COUNT // steps_per_epoch
    config = {
        "seed": job.seed,
        "prior": {"widen": False, "regimes": 1},
        "surrogate": {"physics": has_physics},
        "training": {
            "examples": 0,
            "loss": data_loss,
            "batch": BATCH_SIZE,
            "epochs": epoch_count,
            "patience": epoch_count,
            **LOSS_SETTINGS[job.loss_name],
        },
    }
    return oat_na.train(slices.isel({dim: slice(slice_count)}), geometry, config=config)


def compute_surrogate_errors(model: oat_na.Model, speed: np.ndarray) -> tuple[float, float]:
    """Compute the median travel-time error in ms, and the median relative Jacobian error."""
    surrogate, tracer = model.surrogates["network"], Tracer(model.prior.grid, model.rays)
    times, jacobians = zip(*map(tracer.linearize, speed), strict=True)
    expected_jacobian = np.stack([jacobian @ model.prior.basis.T for jacobian in jacobians])
    features = surrogate.compute_features(speed.reshape(len(speed), -1) - model.prior.mean)
    with torch.no_grad():
        time_error = (surrogate(features) + surrogate.offset).numpy() - np.stack(times)
        directions = torch.eye(features.shape[1])
        actual_jacobian = surrogate.compute_directional_derivatives(features, directions).numpy()
    has_arrival = np.isfinite(time_error)
    error_norm = np.linalg.norm((actual_jacobian - expected_jacobian)[has_arrival], axis=1)
    expected_norm = np.linalg.norm(expected_jacobian[has_arrival], axis=1)
    return 1e3 * np.nanmedian(abs(time_error)), np.median(error_norm / expected_norm)


def score_job(job: Job) -> tuple[float, float, float]:
    """Compute the two surrogate errors and the inversion RMSE on held-out slices."""
    slices, geometry = load_training_set(job.case), load_case(job.case, "arrivals")
    truth = select_samples(slices, subsample_evenly(np.arange(-HOLDOUT_COUNT // 2, 0), TEST_COUNT))
    model = train_variant(job, slices, geometry)
    time_error, jacobian_error = compute_surrogate_errors(model, truth["sound_speed"].values)
    result = oat_na.invert(oat_na.simulate(truth, geometry, noise=1e-4), model)
    return time_error, jacobian_error, compute_rmse(result, truth)


def format_cell(seed_scores: np.ndarray) -> str:
    """Format the mean of (seed, score) values, with the standard deviation of the RMSE."""
    time_error, jacobian_error, rmse = seed_scores.mean(axis=0)
    rmse_std = seed_scores[:, 2].std(ddof=1)
    return f"{time_error:.3f} / {jacobian_error:.0%} / {rmse:.3f} ± {rmse_std:.3f}"


def run_benchmark() -> dict[str, str]:
    jobs = [Job(*values) for values in product(CASES, VARIANTS, LOSS_SETTINGS, range(SEED_COUNT))]
    scores = np.reshape(map_in_processes(score_job, jobs), (-1, len(LOSS_SETTINGS), SEED_COUNT, 3))
    rows = []
    for (case, variant), row_scores in zip(product(CASES, VARIANTS), scores, strict=True):
        network, slice_count = variant
        rows.append([case, network, slice_count or "all", *map(format_cell, row_scores)])
    return {"ablation": format_table(["Case", "Network", "Slices", *LOSS_SETTINGS], rows)}
