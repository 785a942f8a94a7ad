"""Factors on variances that each slice estimates for itself, under an inverse-gamma hyperprior.

A front makes both the ocean's anomaly and the operator's error several times their usual size,
while well-mixed water has far less of either.
"""

import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import Residuals
from oat_na.operators.base import SOUND_SPEED

ERROR_SCALE_WEIGHT = 5.0  # the degrees of freedom behind the expected factor of 1
ERROR_SCALE_ITERATION_COUNT = 6
# The sound speed starts with this variance. With a `WaveError`, no estimate uses a larger one.
INITIAL_PRIOR_VARIANCE = 6.0


def build_initial_variances(problem: InverseProblem, slice_count: int) -> Tensor:
    """Start the sound speed's scale high: a tight prior would reject a front as outliers."""
    variances = torch.ones(slice_count, problem.size, dtype=torch.float64)
    if SOUND_SPEED in problem.scaled_blocks:
        variances[:, problem.blocks[SOUND_SPEED]] = INITIAL_PRIOR_VARIANCE
    return variances


def estimate_prior_variances(
    problem: InverseProblem, posterior: Gaussian, variances: Tensor
) -> Tensor:
    """Update the (slice, size) prior `variances` of the blocks that `has_free_scale`.

    This is one step of MacKay's (1992) iteration, from the `posterior` under those variances.
    """
    posterior_variances = posterior.compute_covariance_factor().square().sum(dim=1)
    determined = (1 - posterior_variances / variances).clamp(min=0)
    updated = variances.clone()
    for name in problem.scaled_blocks:
        block, weight = problem.blocks[name], problem.priors[name].scale_weight
        squared_norm = posterior.mean[:, block].square().sum(dim=1, keepdim=True)
        count = determined[:, block].sum(dim=1, keepdim=True)
        updated[:, block] = (weight + squared_norm) / (weight + count)
    return updated


def limit_variances(problem: InverseProblem, variances: Tensor) -> Tensor:
    """Keep a slice from fitting its large wave errors with a rough ocean."""
    return variances.clamp(max=INITIAL_PRIOR_VARIANCE) if problem.has_wave_error else variances


def estimate_error_factors(
    residuals: Residuals, variance: Tensor, is_difference: Tensor, nu: Tensor
) -> Tensor:
    """Estimate (slice, slot) factors on an error `variance` that `residuals` do not yet include.

    The differences of reciprocal pairs share one factor, and all other rows another. They are found
    by expectation maximization, for residuals that follow Student's t with `nu` degrees of
    freedom.
    """
    expected_square = residuals.value.square() + residuals.state_variance
    other_variance = residuals.noise_variance + residuals.model_variance
    factors = torch.ones_like(variance)

    def sum_by_group(values: Tensor) -> Tensor:
        first, second = (
            (values * g).nansum(1, keepdim=True) for g in (is_difference, ~is_difference)
        )
        return first.where(is_difference, second)

    for _ in range(ERROR_SCALE_ITERATION_COUNT):
        total = other_variance + factors * variance
        fraction = (factors * variance / total).where(expected_square.isfinite(), 0)
        weighted_square = (nu + 1) * expected_square / (nu * total + expected_square)
        factors = (ERROR_SCALE_WEIGHT + factors * sum_by_group(fraction * weighted_square)) / (
            ERROR_SCALE_WEIGHT + sum_by_group(fraction)
        )
    return factors
