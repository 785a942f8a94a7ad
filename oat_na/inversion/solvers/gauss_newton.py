"""Gauss-Newton iteration, in which each slice stops on its own."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian
from oat_na.core.picks import Picks
from oat_na.core.recipe import InversionSettings
from oat_na.inversion.kalman import KalmanSmoother
from oat_na.inversion.likelihood import WAVE_REPETITION, WaveErrorStage, compute_normal_equations
from oat_na.inversion.pattern_search import search_patterns
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import Residuals
from oat_na.inversion.scales import (
    build_initial_variances,
    estimate_prior_variances,
    limit_variances,
)
from oat_na.inversion.solvers.base import PROBLEM_OPTIONS, Solution
from oat_na.operators.base import SOUND_SPEED

STEP_TOLERANCE = 0.3  # RMS, in posterior standard deviations: adds under 5% to the error
MIN_STEP_DEGREES_OF_FREEDOM = 10  # keeps that test attainable for a slice with very few picks
# Where slices estimate their own variances, the error bars must settle too: to this relative change
# for each pick, since a pick narrows one direction at most.
LOG_VOLUME_TOLERANCE = 0.04
UNDAMPED_ITERATION_COUNT = 3  # most slices have converged by then


@dataclass(frozen=True)
class GaussNewtonSolver:
    """Alternates between linearization and the linear Gaussian update.

    Later normal equations are averaged with earlier ones, which damps rays that alternate between
    branches. A prior's non-Gaussian distribution enters in the last update.
    """

    settings: InversionSettings

    options: ClassVar = PROBLEM_OPTIONS | {"iterations", "tolerance", "time_scale", "init"}
    batch_size_factor: ClassVar = 1

    @torch.no_grad()
    def solve(self, problem: InverseProblem, picks: Picks, initial: Gaussian) -> Solution:
        tolerance, estimate = self.settings.tolerance, search_patterns(problem, picks, initial)
        smoother = KalmanSmoother.from_problem(problem, picks)
        # A fit at the prior starts far too high. A lone slice gains robustness as that decays, but
        # a series would repeat its smoother for as long.
        stage: WaveErrorStage = "nominal" if smoother else "fitted"
        likelihood, residuals = compute_normal_equations(problem, picks, estimate, stage)
        active = all_rows = torch.arange(len(picks))
        iteration_count = torch.zeros_like(active)
        is_converged = torch.zeros(len(picks), dtype=torch.bool)
        variances = build_initial_variances(problem, len(picks))
        free_variances = variances.clone()  # the same, without `limit_variances`
        for iteration in range(1, self.settings.iterations + 1):
            if smoother:
                regularized = problem.add_regularizers(likelihood, estimate.mean, variances)
                rows, update = all_rows, smoother.compute_posterior(regularized)
            else:
                regularized = problem.add_regularizers(
                    likelihood[active], estimate.mean[active], variances[active]
                )
                rows, update = active, regularized.add_standard_normal().solve()
            previous, log_volume = estimate.mean[rows], _compute_log_volume(estimate)[rows]
            estimate[rows], iteration_count[active] = update, iteration
            if tolerance != 0 and iteration > 1:
                is_converged[rows] = has_converged(problem, previous, update, residuals[rows])
                if problem.priors[SOUND_SPEED].has_free_scale:
                    change = _compute_log_volume(update) - log_volume
                    is_converged[rows] &= change.abs() < LOG_VOLUME_TOLERANCE * picks.times.shape[1]
            if tolerance != "noise":
                is_converged[rows] |= compute_rms(residuals.value[rows]) < tolerance
            active = all_rows[~is_converged]
            if not len(active) or iteration == self.settings.iterations:
                break
            if problem.scaled_blocks:
                free_variances[active] = estimate_prior_variances(
                    problem, estimate[active], variances[active]
                )
                variances = limit_variances(problem, free_variances)
            new, residuals[active] = compute_normal_equations(
                problem, picks[active], estimate[active]
            )
            if iteration >= UNDAMPED_ITERATION_COUNT:
                damping, old = 1 - UNDAMPED_ITERATION_COUNT / (iteration + 2), likelihood[active]
                new.precision.lerp_(old.precision, damping)
                new.information_vector.lerp_(old.information_vector, damping)
            likelihood[active] = new
        if problem.has_wave_error:
            conservative, _ = compute_normal_equations(problem, picks, estimate, "correlated")
            inflated = problem.add_regularizers(conservative, estimate.mean, free_variances)
            update = (
                smoother.compute_posterior(inflated)
                if smoother
                else inflated.add_standard_normal().solve()
            )
            estimate = Gaussian(estimate.mean, update.precision_cholesky)
        problem.apply_distributions(estimate, all_rows[residuals.value.isfinite().any(dim=1)])
        return Solution(
            estimate, residuals, is_converged, iteration_count, likelihood, free_variances
        )


def has_converged(
    problem: InverseProblem, previous: Tensor, update: Gaussian, residuals: Residuals
) -> Tensor:
    """Test whether the step in the nonlinear unknowns is small against their posterior."""
    indices = problem.nonlinear_indices
    marginal = update.compute_marginal(indices)
    step = ((marginal.mean - previous[:, indices])[:, None] @ marginal.precision_cholesky)[:, 0]
    size, pick_count = step.shape[1], residuals.value.isfinite().sum(dim=1)
    degrees_of_freedom = pick_count.clamp(min(MIN_STEP_DEGREES_OF_FREEDOM, size), size)
    if problem.has_wave_error:  # whose error bars are wider than this posterior
        degrees_of_freedom = degrees_of_freedom * WAVE_REPETITION
    return step.square().sum(dim=1) < STEP_TOLERANCE**2 * degrees_of_freedom


def _compute_log_volume(gaussian: Gaussian) -> Tensor:
    return -gaussian.precision_cholesky.diagonal(dim1=1, dim2=2).log().sum(dim=1)


def compute_rms(values: Tensor) -> Tensor:
    """Compute each slice's root mean square, ignoring NaN."""
    return values.square().nanmean(dim=1).sqrt()
