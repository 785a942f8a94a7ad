"""The interface of a solver."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from torch import Tensor

from oat_na.core.errors import InputError
from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.picks import Picks
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import Residuals

# The keys of a recipe's [inversion] that reach a solver through the problem's priors and weights.
PROBLEM_OPTIONS = frozenset(
    {"basis", "regularization", "weight", "l1", "total_variation", "boundary", "robust"}
)


@dataclass(frozen=True)
class Solution:
    """The posterior of each slice's state, its residuals, and how the iteration ended.

    `likelihood` is that of each slice's own picks in the last update, if the solver forms one.
    `prior_variances` are those of the state in that update, if they are not all 1.
    """

    posterior: Gaussian
    residuals: Residuals
    is_converged: Tensor
    iteration_count: Tensor
    likelihood: InformationForm | None = None
    prior_variances: Tensor | None = None


class Solver(Protocol):
    """Solves a problem for a batch of slices.

    Attributes
    ----------
    options
        The keys of a recipe's [inversion], and the arguments of `invert`, that it honours.
    batch_size_factor
        How much larger than usual its batches should be.
    """

    options: ClassVar[frozenset[str]]
    batch_size_factor: ClassVar[int]

    def solve(self, problem: InverseProblem, picks: Picks, initial: Gaussian) -> Solution:
        """Solve from the starting distribution `initial`, which may be overwritten.

        Raises
        ------
        InputError
            If the solver cannot solve this kind of problem.
        """


def check_independent_slices(problem: InverseProblem, picks: Picks, solver_name: str) -> None:
    """Refuse what only Gauss-Newton solves: unlabelled peaks, and blocks that slices share."""
    unsupported = [f"the unknown '{name}'" for name in problem.static_blocks]
    if (picks.peak_index >= 0).any():
        unsupported.append("unlabelled peaks")
    if problem.in_situ:
        unsupported.append("in-situ data")
    if unsupported:
        raise InputError(
            f"the {solver_name} solver cannot solve for {unsupported[0]}; use gauss-newton"
        )
