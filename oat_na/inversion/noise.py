"""Estimation of the noise of picks that state none, from the residuals of a fit."""

from dataclasses import replace

import torch
from torch import Tensor

from oat_na.core.constants import MEDIAN_TO_STD
from oat_na.core.picks import Picks
from oat_na.inversion.association import MIN_MATCH_PROBABILITY
from oat_na.inversion.likelihood import compute_normal_equations
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import Residuals
from oat_na.inversion.solvers.base import Solution, Solver

MIN_NOISE_S = 1e-6  # below the accuracy of the tracer
MAX_ITERATION_COUNT = 6
RELATIVE_TOLERANCE = 0.1  # changes the estimate of the ocean by far less than its error bar
MIN_RESIDUAL_FRACTION = 0.1  # of a pick's variance: with less left, it says nothing of the noise
NEGLIGIBLE_MODEL_FRACTION = 0.1  # of the noise variance: it biases the noise by under 5%
# The scatter of m residuals has a relative standard error of 1.17/√m. A slice gets a noise of its
# own if it differs from the record's by four of those.
SIGNIFICANT_DIFFERENCE = 4 * 1.17
MIN_SLICE_RESIDUAL_COUNT = 8  # for a median that outliers cannot move


def estimate_noise(
    problem: InverseProblem, picks: Picks, solver: Solver, noise: float
) -> tuple[float, Solution]:
    """Estimate one standard deviation, in seconds, for all `picks` whose `std` is NaN.

    It starts at `noise`, and is capped at the prior's own signal, so that invalid picks are not
    explained as noise. Also returns the last solution.
    """

    def fill_noise(std: float) -> Picks:
        return replace(picks, std=picks.std.nan_to_num(std))

    estimate = problem.build_initial(len(picks), {})
    residuals = compute_normal_equations(problem, fill_noise(noise), estimate)[1]
    signal = residuals.state_variance.nanmedian().sqrt().item()
    for _ in range(MAX_ITERATION_COUNT):
        solution = solver.solve(problem, fill_noise(noise), estimate)
        estimate = solution.posterior
        sizes = _select_residuals(solution.residuals, picks.std.isnan(), noise)
        if sizes.isnan().all():
            break
        scatter = MEDIAN_TO_STD * sizes.nanmedian().item()
        previous, noise = noise, max(min(scatter, signal), MIN_NOISE_S)
        if abs(noise / previous - 1) < RELATIVE_TOLERANCE:
            break
    return noise, solution


def update_slice_noise(residuals: Residuals, is_unstated: Tensor, noise: Tensor) -> Tensor:
    """Replace the (slice,) `noise` of each slice whose residuals clearly disagree with it."""
    sizes = _select_residuals(residuals, is_unstated, noise[:, None])
    scatter = (MEDIAN_TO_STD * sizes.nanmedian(dim=1).values).clamp(min=MIN_NOISE_S).to(noise)
    count = sizes.isfinite().sum(dim=1)
    threshold = (SIGNIFICANT_DIFFERENCE / count.sqrt()).clamp(min=RELATIVE_TOLERANCE)
    is_different = ((scatter / noise).log().abs() > threshold) & (count >= MIN_SLICE_RESIDUAL_COUNT)
    return scatter.where(is_different, noise)


def _select_residuals(residuals: Residuals, is_unstated: Tensor, noise: Tensor | float) -> Tensor:
    """Return |residual| on the rays that the operator predicts best.

    It is corrected for leverage, and for errors of navigation beside the assumed `noise`.
    """
    is_matched = residuals.match_probability > MIN_MATCH_PROBABILITY
    is_used = is_unstated & residuals.value.isfinite() & is_matched
    model_variance = residuals.model_variance.where(is_used, torch.nan)
    limit = model_variance.nanquantile(1 / 3, dim=1, keepdim=True)
    is_best = model_variance <= limit.maximum(NEGLIGIBLE_MODEL_FRACTION * residuals.noise_variance)
    leverage = residuals.state_variance / (residuals.noise_variance + residuals.model_variance)
    sizes = noise * residuals.value.abs() / ((1 - leverage) * residuals.noise_variance).sqrt()
    return sizes.where(is_best & (1 - leverage > MIN_RESIDUAL_FRACTION), torch.nan)
