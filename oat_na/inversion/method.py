"""How to invert, whatever the observations: the prior and a list of (acoustics, solver) stages."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

from oat_na.core.calibration import Calibration, Fault
from oat_na.core.errors import InputError
from oat_na.core.grid import Grid
from oat_na.core.in_situ import InSitu
from oat_na.core.observations import Observations
from oat_na.core.ray_checks import check_in_water
from oat_na.core.rays import POSITION_TOLERANCE_M, Rays
from oat_na.core.recipe import InversionSettings, Recipe
from oat_na.core.status import StatusReason
from oat_na.core.volume_grid import AnyGrid
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.solvers.adam import AdamSolver
from oat_na.inversion.solvers.base import Solver
from oat_na.inversion.solvers.gauss_newton import GaussNewtonSolver
from oat_na.inversion.solvers.set_network import SetNetworkSolver
from oat_na.operators.base import Acoustics, Boundaries, TermContext
from oat_na.operators.in_situ import InSituLikelihood
from oat_na.operators.reciprocity import ReciprocalPairs
from oat_na.operators.registry import build_terms
from oat_na.priors.adaptation import PriorFamily, average_over_range, extend_in_range
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel
from oat_na.priors.registry import configure_prior

INITIAL_NOISE_S = 3e-4  # within a factor of ten of most experiments
EXACT_BOUNDARIES = Boundaries()
SURROGATE_OPTIONS = frozenset({"operator", "operator_error", "inflation"})


@dataclass(frozen=True)
class Stage:
    """One solve. Each stage starts from the posterior of the one before."""

    acoustics: Acoustics
    solver: Solver


@dataclass(frozen=True)
class Method:
    """Everything that an inversion needs besides the observations.

    Attributes
    ----------
    recipe
        The settings in effect.
    eofs, prior
        The statistics of the training slices, and the sound-speed prior made from them.
    stages
        The solves, in order.
    gauss_newton
        The solver for auxiliary fits, such as that of the noise.
    position_std, clock_std
        As in `TermContext`.
    device
        Where problems are linearized.
    name
        What error messages call the origin of `eofs`.
    requires_series
        Whether the user set a time scale, which only a time series can honour.
    adapts_prior
        Whether the prior may be replaced by one that is fitted to the data.
    faults, calibration
        The faults that the user has not excluded, and their distribution in a slice.
    noise
        The record's estimate of the noise of picks that state none, in seconds.
    bias_std
        As in `TermContext`.
    boundaries, in_situ
        As in `TermContext`, and measurements at points.
    is_range_mean
        Whether the result is averaged over range, because the given prior had none.
    findings
        Sentences on how the record departs from what the user stated.
    miswiring
        How the picks of the whole record are mislabelled, if they are.
    is_unexplained
        Whether no prior and no fault that was tried fits the record.
    typical_misfit
        The `FitStatistics.misfit` of a slice of the record that fits, at least 1.
    """

    recipe: Recipe
    eofs: EofModel
    prior: Prior
    stages: list[Stage]
    gauss_newton: GaussNewtonSolver
    position_std: float
    clock_std: float
    device: torch.device
    name: str
    requires_series: bool
    adapts_prior: bool
    faults: tuple[Fault, ...] = ()
    calibration: Calibration | None = None
    noise: float = INITIAL_NOISE_S
    bias_std: float = 0.0
    boundaries: Boundaries = EXACT_BOUNDARIES
    in_situ: InSitu | None = None
    is_range_mean: bool = False
    findings: tuple[str, ...] = ()
    miswiring: StatusReason | None = None
    is_unexplained: bool = False
    typical_misfit: float = np.inf

    @property
    def output_grid(self) -> AnyGrid:
        """The grid of the result."""
        grid = self.eofs.grid
        return (
            replace(grid, ranges=np.zeros(1))
            if self.is_range_mean and isinstance(grid, Grid)
            else grid
        )

    @property
    def value_count(self) -> int:
        """The number of estimated values in one slice of the fields."""
        return self.eofs.grid.size + (len(self.eofs.current.mean) if self.eofs.current else 0)

    def convert_to_output(self, prior: Prior) -> Prior:
        """Make a `prior` of fields decode onto `output_grid`. Others are returned as they are."""
        grid = self.eofs.grid
        if self.is_range_mean and isinstance(grid, Grid) and len(prior.mean) == grid.size:
            return average_over_range(prior, grid)
        return prior

    def needs_windows(self, rays: Rays) -> bool:
        """Test whether the set network must invert `rays` in windows, as they exceed its grid."""
        if self.stages[0].acoustics.set_network is None or not isinstance(self.eofs.grid, Grid):
            return False
        ranges, (first, last) = rays.endpoints[:, ::2], self.eofs.grid.ranges[[0, -1]]
        exceeds_grid = max(first - ranges.min(), ranges.max() - last) > POSITION_TOLERANCE_M
        return bool(rays.on_section and last > first and exceeds_grid)

    def replace_eofs(self, eofs: EofModel) -> Method:
        """Configure the prior from other statistics, whose grid may have gained ranges."""
        is_range_mean = self.is_range_mean or eofs.grid.size > self.eofs.grid.size
        prior = configure_prior(eofs, self.recipe.inversion)
        return replace(self, eofs=eofs, prior=prior, is_range_mean=is_range_mean)

    def use_tracer(self) -> Method:
        """Replace all stages by one with the tracer, or with its averaged rays."""
        acoustics = self.stages[0].acoustics.drop_networks()
        return replace(self, stages=[Stage(acoustics, self.gauss_newton)])

    def expand_prior(self, rays: Rays) -> tuple[Method, PriorFamily | None]:
        """Admit oceans unlike the training slices, if `adapts_prior`. No network knows those."""
        if not self.adapts_prior:
            return self, None
        method, eofs = self, self.eofs
        if self.stages[0].acoustics.function is None:
            method = self.use_tracer()
        if method.stages[0].acoustics.is_traced:
            eofs = extend_in_range(eofs, rays)
        family = PriorFamily.from_eofs(eofs, True, self.recipe)
        return method.replace_eofs(family.eofs), family

    def build_problems(
        self, observations: Observations, pairs: ReciprocalPairs | None
    ) -> list[InverseProblem]:
        """Build the problem of each stage."""
        check_in_water(observations.rays, self.eofs.grid, observations.name, self.name)
        context = TermContext(
            observations=observations,
            eofs=self.eofs,
            prior=self.prior,
            recipe=self.recipe,
            acoustics=Acoustics(),
            pairs=pairs,
            position_std=self.position_std,
            clock_std=self.clock_std,
            bias_std=self.bias_std,
            boundaries=self.boundaries,
            device=self.device,
            calibration=self.calibration,
            output_grid=self.output_grid,
        )
        problems = [
            InverseProblem.from_terms(
                build_terms(replace(context, acoustics=stage.acoustics)),
                observations.error_modes.shape[1],
                self.recipe.inversion.robust,
                self.device,
            )
            for stage in self.stages
        ]
        if self.in_situ is None:
            return problems
        in_situ = InSituLikelihood.from_data(
            self.in_situ, observations, problems[0].priors, self.eofs.grid
        )
        return [replace(problem, in_situ=in_situ) for problem in problems]


def build_solver(settings: InversionSettings, gauss_newton: GaussNewtonSolver) -> Solver:
    """Build the solver that `settings` names."""
    solvers: dict[str, Solver] = {
        "gauss-newton": gauss_newton,
        "adam": AdamSolver(settings),
        "set": SetNetworkSolver(gauss_newton),
    }
    return solvers[settings.solver]


def check_options(requested: Collection[str], stages: list[Stage], solver_name: str) -> None:
    """Refuse each `requested` option, a key of [inversion] or "init", that no stage honours."""
    first, last = stages[0], stages[-1]
    first_only = {"init", "iterations", "tolerance", "learning_rate"}
    honoured = (first.solver.options & first_only) | (last.solver.options - first_only)
    honoured |= {"solver", "current_std"} | (
        set() if isinstance(first.solver, AdamSolver) else {"adapt"}
    )
    if first.acoustics.is_averaged:
        honoured |= {"operator"}
    if first.acoustics.surrogate is not None:
        honoured |= SURROGATE_OPTIONS
    for option in sorted(set(requested) - honoured):
        label = option if option == "init" else f"inversion.{option}"
        if option in SURROGATE_OPTIONS:
            raise InputError(f"{label} applies to a surrogate, and this inversion uses none")
        raise InputError(f"{label} has no effect with the {solver_name} solver; leave it out")
