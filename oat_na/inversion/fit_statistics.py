"""Statistics that tell whether a slice agrees with the prior and with the stated errors."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oat_na.core.batch import TensorBatch
from oat_na.core.constants import MEDIAN_TO_STD
from oat_na.inversion.association import MIN_MATCH_PROBABILITY
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.solvers.base import Solution
from oat_na.operators.base import SOUND_SPEED

AMPLITUDE_PSEUDO_COUNT = 3  # keeps the amplitude near 1 where picks determine almost nothing
MAX_EXPECTED_SCALE = 5.0  # of a slice whose prior has a free scale: the size of a strong front


@dataclass(frozen=True)
class FitStatistics(TensorBatch):
    """Ratios for each slice that are about 1, or less, if the assumptions hold.

    Attributes
    ----------
    amplitude
        The norm of the sound-speed amplitudes, over what the prior expects of those determined.
    scatter
        The robust standard deviation of the standardized residuals.
    misfit
        The same, with the residuals divided by the picks' own noise alone. It is NaN unless there
        are far more picks than unknowns, which a fit could not otherwise be expected to match.
    """

    amplitude: Tensor
    scatter: Tensor
    misfit: Tensor


def compute_fit_statistics(problem: InverseProblem, solution: Solution) -> FitStatistics:
    """Compute the statistics of a `solution` of `problem`."""
    block = problem.blocks[SOUND_SPEED]
    residuals = solution.residuals
    posterior = solution.posterior
    z, factor = posterior.mean[:, block], posterior.compute_covariance_factor(block)
    if solution.prior_variances is not None:
        variance = solution.prior_variances[:, block.start, None]
        factor = factor / variance[..., None].sqrt()
        z = z / variance.clamp(max=MAX_EXPECTED_SCALE**2).sqrt()
    determined_count = (z.shape[1] - factor.square().sum(dim=(1, 2))).clamp(min=0)
    squared_norm = z.square().sum(dim=1) + AMPLITUDE_PSEUDO_COUNT
    sizes = residuals.value.abs().where(
        residuals.match_probability > MIN_MATCH_PROBABILITY, torch.nan
    )
    misfit = MEDIAN_TO_STD * (sizes / residuals.noise_variance.sqrt()).nanmedian(dim=1).values
    return FitStatistics(
        (squared_norm / (determined_count + AMPLITUDE_PSEUDO_COUNT)).sqrt(),
        MEDIAN_TO_STD * (sizes / residuals.variance.sqrt()).nanmedian(dim=1).values,
        misfit.where(sizes.isfinite().sum(dim=1) > 2 * z.shape[1], torch.nan),
    )
