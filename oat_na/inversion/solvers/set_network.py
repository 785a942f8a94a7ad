"""One pass of the set network, as a solver."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch

from oat_na.core.errors import InputError
from oat_na.core.gaussian import Gaussian
from oat_na.core.picks import Picks
from oat_na.inversion.problem import PICK_ERROR, InverseProblem
from oat_na.inversion.residuals import Residuals
from oat_na.inversion.solvers.base import Solution, Solver, check_independent_slices
from oat_na.networks.set_network import MILLISECOND
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.set_network import ERROR_STD_FACTOR, SetNetworkTerm

BATCH_PICK_COUNT = 25_000  # passed through the network at once


@dataclass(frozen=True)
class SetNetworkSolver:
    """The network estimates the sound speed and the picks' error modes, with its own prior.

    Other blocks, such as a current, are unknown to it. `fallback` solves the whole problem for
    those, and the network then replaces the marginal of its own blocks.
    """

    fallback: Solver

    options: ClassVar[frozenset[str]] = frozenset()
    batch_size_factor: ClassVar = 1

    @torch.no_grad()
    def solve(self, problem: InverseProblem, picks: Picks, initial: Gaussian) -> Solution:
        check_independent_slices(problem, picks, "set")
        term = next((term for term in problem.terms if isinstance(term, SetNetworkTerm)), None)
        if term is None:
            raise InputError("the set solver needs the set network of a model, as its operator")
        other_terms = [other for other in problem.terms if other is not term]
        if not other_terms:
            return _run_network(term, picks)
        joint = self.fallback.solve(problem, picks, initial)
        times = picks.times - problem.predict(joint.posterior.mean, picks, other_terms)
        marginal = _run_network(term, replace(picks, times=times)).posterior
        first = problem.blocks.get(PICK_ERROR, problem.blocks[SOUND_SPEED]).start
        posterior = joint.posterior.replace_marginal(slice(first, problem.size), marginal)
        return replace(joint, posterior=posterior, likelihood=None)


def _run_network(term: SetNetworkTerm, picks: Picks) -> Solution:
    posteriors, residuals, error_mode_count = [], [], picks.error_modes.shape[2]
    for rows in torch.arange(len(picks)).split(max(BATCH_PICK_COUNT // picks.times.shape[1], 1)):
        batch = picks[rows]
        rays = term.select_embedding(batch)
        posterior = Gaussian(*term.network(rays, batch.times, batch.std, batch.error_modes))
        errors, z = posterior.mean[:, :error_mode_count], posterior.mean[:, error_mode_count:]
        predicted = term.predict({SOUND_SPEED: z[:, None]}, batch)[:, 0]
        value = (batch.times - predicted).float()
        value -= (batch.error_modes @ errors[..., None].float())[..., 0]
        model_variance = (ERROR_STD_FACTOR * MILLISECOND * rays.error).square().expand_as(value)
        noise_variance, zero = batch.std.float().square(), torch.zeros_like(value)
        posteriors.append(posterior)
        residuals.append(Residuals(value, noise_variance, model_variance, zero, zero + 1))
    is_converged = torch.ones(len(picks), dtype=torch.bool)
    return Solution(
        Gaussian.concatenate_batches(posteriors),
        Residuals.concatenate_batches(residuals),
        is_converged,
        is_converged.long(),
    )
