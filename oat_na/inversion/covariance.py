"""What a result keeps with the covariance: the resolution matrix and the correlation in time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oat_na.core.batch import TensorBatch
from oat_na.core.picks import Picks
from oat_na.inversion.kalman import KalmanSmoother
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.solvers.base import Solution
from oat_na.operators.base import SOUND_SPEED


@dataclass(frozen=True)
class PosteriorStructure(TensorBatch):
    """Matrices of each slice, which are empty where they do not apply.

    Attributes
    ----------
    resolution
        (slice, mode, mode): the derivative of the estimated sound-speed amplitudes by the true
        ones of the same slice.
    transition
        (slice, state, state): see `KalmanSmoother.compute_transitions`.
    lag
        (slice,): the seconds since the slice to which `transition` refers; NaN if unknown.
    """

    resolution: Tensor
    transition: Tensor
    lag: Tensor


def compute_structure(
    problem: InverseProblem, picks: Picks, solution: Solution, keep_covariance: bool
) -> PosteriorStructure:
    """Compute the structure of a `solution` for `picks`, which are in order of time.

    The derivative of a posterior mean by the information vector is the posterior covariance C,
    whatever the prior. The resolution matrix is therefore C Λ, with the picks' own precision Λ.
    """
    resolution = transition = torch.zeros(len(picks), 0, 0)
    posterior = solution.posterior
    likelihood = solution.likelihood
    block = problem.blocks[SOUND_SPEED]
    if keep_covariance and likelihood is not None:
        pairs = zip(likelihood.precision, posterior.precision_cholesky, strict=True)
        resolution = torch.stack(
            [
                torch.cholesky_solve(own[:, block], cholesky)[block].float()
                for own, cholesky in pairs
            ]
        )
        if smoother := KalmanSmoother.from_problem(problem, picks):
            regularized = problem.add_regularizers(
                likelihood, posterior.mean, solution.prior_variances
            )
            transition = smoother.compute_transitions(regularized)
    seconds = picks.seconds[:, 0]
    return PosteriorStructure(resolution, transition, seconds.diff(prepend=seconds[:1]))
