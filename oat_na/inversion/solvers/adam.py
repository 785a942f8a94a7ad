"""The neural adjoint: gradient descent through the operator, by Adam."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from oat_na.core.errors import InputError
from oat_na.core.gaussian import Gaussian
from oat_na.core.picks import Picks
from oat_na.core.recipe import InversionSettings
from oat_na.execution.devices import CPU
from oat_na.inversion.likelihood import compute_model_variance, compute_normal_equations
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import ReciprocalRotation
from oat_na.inversion.solvers.base import PROBLEM_OPTIONS, Solution, check_independent_slices
from oat_na.inversion.solvers.gauss_newton import compute_rms, has_converged

FINAL_LINEARIZATION_STD = 1e-4  # of the state: small enough that no linearization error remains


@dataclass(frozen=True)
class AdamSolver:
    """Descends until the RMS misfit is within the tolerance.

    The error bars come from one linearization at the end.
    """

    settings: InversionSettings

    options: ClassVar = PROBLEM_OPTIONS | {"iterations", "tolerance", "learning_rate", "init"}
    batch_size_factor: ClassVar = 4

    def solve(self, problem: InverseProblem, picks: Picks, initial: Gaussian) -> Solution:
        check_independent_slices(problem, picks, "adam")
        if any(term.probe_count and not term.is_differentiable for term in problem.terms):
            raise InputError("the adam solver needs a trained model or an operator, not the tracer")
        x, settings = initial.mean.clone(), self.settings
        objective = _Objective(problem, picks, x)
        tolerance = compute_rms(picks.std) if settings.tolerance == "noise" else settings.tolerance
        optimizer = torch.optim.Adam([x.requires_grad_()], settings.learning_rate, fused=True)
        iteration_count = torch.zeros(len(x), dtype=torch.long)
        is_converged, best = ~objective.is_used.any(dim=1), x.detach().clone()
        for _ in range(settings.iterations):
            residual = objective.compute_residuals(x)
            best[~is_converged] = x.detach()[~is_converged]
            mean_square = residual.detach().square().sum(dim=1) / objective.is_used.sum(dim=1)
            is_converged |= mean_square.sqrt() < tolerance
            if is_converged.all():
                break
            optimizer.zero_grad()
            objective.compute_loss(x, residual).backward()
            optimizer.step()
            iteration_count += ~is_converged

        with torch.no_grad():
            final = Gaussian.from_std(best, FINAL_LINEARIZATION_STD)
            likelihood, residuals = compute_normal_equations(problem, picks, final)
            posterior = problem.add_regularizers(likelihood, best).add_standard_normal().solve()
            problem.apply_distributions(posterior, objective.is_used.any(dim=1).nonzero()[:, 0])
        is_converged |= has_converged(problem, best, posterior, residuals)
        posterior = Gaussian(best, posterior.precision_cholesky)
        return Solution(posterior, residuals, is_converged, iteration_count, likelihood)


class _Objective:
    """The negative log posterior.

    The errors, the error modes and the terms that torch cannot differentiate are linearized once,
    at the starting point `x`.
    """

    @torch.no_grad()
    def __init__(self, problem: InverseProblem, picks: Picks, x: Tensor) -> None:
        self.problem, self.picks = problem, picks.to(problem.device)
        self.terms = [term for term in problem.terms if term.is_differentiable]
        slices = [self._linearize_slice(x[[row]], self.picks[[row]]) for row in range(len(x))]
        columns = (torch.cat(column).to(CPU) for column in zip(*slices, strict=True))
        self.targets, self.jacobian, self.std, self.is_used = columns
        self.rotation = ReciprocalRotation(picks, self.is_used)

    def compute_residuals(self, x: Tensor) -> Tensor:
        """Compute (slice, slot) residuals, which are zero for picks that are not used."""
        linear = (self.jacobian @ x[:, : self.jacobian.shape[2], None])[..., 0]
        residual = self.targets - self.problem.predict(x, self.picks, self.terms) - linear
        return self.rotation.rotate_rows(residual.where(self.is_used, 0))

    def compute_loss(self, x: Tensor, residual: Tensor) -> Tensor:
        standardized = residual / self.std
        misfit = self.problem.compute_weights(standardized.detach()) * standardized.square()
        return misfit.sum() / 2 + self.problem.compute_penalty(x).sum()

    def _linearize_slice(self, x: Tensor, picks: Picks) -> tuple[Tensor, ...]:
        problem, x = self.problem, x.to(self.problem.device)
        linearizations = problem.linearize(x, picks)
        is_used = (picks.times - sum(one.times for one in linearizations)).isfinite()
        rotation = ReciprocalRotation(picks, is_used)
        variance = rotation.rotate_variances(picks.std.square())
        variance = variance + compute_model_variance(linearizations, rotation)

        frozen = [
            one
            for index, one in enumerate(linearizations)
            if index >= len(problem.terms) or not problem.terms[index].is_differentiable
        ]
        size = max((problem.blocks[n].stop for one in frozen for n in one.jacobians), default=0)
        jacobian, targets = x.new_zeros(*picks.times.shape, size), picks.times
        for one in frozen:
            targets = targets - one.times
            for name, columns in one.jacobians.items():
                jacobian[..., problem.blocks[name]] += columns
        targets = targets + (jacobian @ x[:, :size, None])[..., 0]
        return targets, jacobian, variance.sqrt().where(is_used, 1), is_used
