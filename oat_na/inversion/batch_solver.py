"""Solving one batch of slices, with the corrections that only some slices of a record need."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.calibration import Calibration
from oat_na.core.gaussian import Gaussian
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.inversion.association import expand_over_candidates, number_peaks
from oat_na.inversion.faults import detect_change
from oat_na.inversion.fit_statistics import FitStatistics, compute_fit_statistics
from oat_na.inversion.kalman import count_shared_errors
from oat_na.inversion.method import Method
from oat_na.inversion.noise import update_slice_noise
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.solvers.base import Solution
from oat_na.inversion.wiring import WiringTest, find_miswiring
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.calibration import CALIBRATION
from oat_na.operators.reciprocity import find_reciprocal_pairs

INITIAL_STD = 0.3  # in prior standard deviations: the assumed error of a starting estimate
MAX_NOISE_UPDATE_COUNT = 2  # each corrects a slice's noise by a factor of several
# A slice's wiring is tested if its amplitude, or its misfit over the typical one, exceeds this.
SUSPECT_RATIO = 3.0
MAX_VARIANCE_GROWTH = 1.1  # in a later stage: the sampling error of its linearization error


@dataclass(frozen=True)
class BatchSolution:
    """The last stage's `problem` and `solution`, for the `picks` that were used.

    `noise` is that of picks which state none, in seconds, and `miswiring` is a `StatusReason` or 0.
    Both have one value a slice.
    """

    problem: InverseProblem
    picks: Picks
    solution: Solution
    statistics: FitStatistics
    noise: Tensor
    miswiring: Tensor
    calibration: Calibration | None


class BatchSolver:
    """Runs the stages of `method` on slices of `observations`."""

    def __init__(self, observations: Observations, method: Method) -> None:
        if not observations.is_labelled:
            observations = expand_over_candidates(observations, method.stages[0].acoustics)
        self.observations, self.method = observations, method
        self.pairs = find_reciprocal_pairs(observations, method.eofs)
        self.problems = method.build_problems(observations, self.pairs)

    def select_picks(self, rows: IntArray) -> Picks:
        """Build the picks of the slices `rows`."""
        picks = Picks.from_observations(self.observations, rows)
        if self.pairs:
            return replace(
                picks, reciprocal_slot=torch.from_numpy(self.pairs.reciprocal_slot[rows])
            )
        return (
            picks
            if self.observations.is_labelled
            else number_peaks(picks, self.method.stages[0].acoustics)
        )

    def solve(self, rows: IntArray, initial: Tensor | None) -> BatchSolution:
        """Solve the slices `rows`, from the sound-speed amplitudes `initial` if given.

        They are solved again if some are miswired, which are then left out; if a run of them has
        another fault than the record; and if some have another noise.
        """
        method, problems, given = self.method, self.problems, self.select_picks(rows)
        is_unstated = given.std.isnan()
        noise = torch.full((len(rows),), method.noise, dtype=torch.float64)
        miswiring = torch.full((len(rows),), method.miswiring or 0, dtype=torch.int8)

        def solve_again(previous: Solution | None = None) -> BatchSolution:
            times = given.times.where(miswiring[:, None] == 0, torch.nan)
            picks = replace(given, times=times, std=given.std.where(~is_unstated, noise[:, None]))
            picks = self._weight_model_error(picks)
            if previous and len(problems) == 1:
                solution = method.stages[0].solver.solve(problems[0], picks, previous.posterior)
            else:
                solution = self._solve_stages(problems, picks, initial)
            statistics = compute_fit_statistics(problems[-1], solution)
            used_noise = noise.where((is_unstated & times.isfinite()).any(dim=1), torch.nan)
            return BatchSolution(
                problems[-1], picks, solution, statistics, used_noise, miswiring, method.calibration
            )

        batch = solve_again()
        if method.recipe.inversion.adapt and (found := self._find_miswiring(batch)).any():
            miswiring = found
            batch = solve_again()
        if calibration := self._detect_change(batch):
            method = replace(method, calibration=calibration)
            problems = method.build_problems(self.observations, self.pairs)
            batch = solve_again()
        can_update = batch.noise.isfinite().any() and batch.solution.likelihood is not None
        # A linearized survey has too few picks in a slice for that, and each update solves it all.
        can_update = can_update and not (
            problems[0].static_blocks and method.stages[0].acoustics.is_averaged
        )
        for _ in range(MAX_NOISE_UPDATE_COUNT if can_update else 0):
            previous = noise
            noise = update_slice_noise(batch.solution.residuals, is_unstated, noise)
            if noise.equal(previous):
                break
            batch = solve_again(batch.solution)
        return batch

    def _weight_model_error(self, picks: Picks) -> Picks:
        """Keep the operator's error from averaging away in a series whose slices share it."""
        dynamics = self.method.prior.dynamics
        if dynamics is None or picks.seconds.isnan().any():
            return picks
        # That error is already inflated, which accounts for part of its repetition.
        inflation = max(self.method.recipe.inversion.inflation, 1)
        weight = count_shared_errors(picks, dynamics.median_time_scale) / inflation**2
        return replace(picks, model_error_weight=weight.clamp(min=1).float().expand_as(picks.times))

    def _solve_stages(
        self, problems: list[InverseProblem], picks: Picks, initial: Tensor | None
    ) -> Solution:
        marginals = {}
        if initial is not None:
            has_picks = picks.times.isfinite().any(dim=1, keepdim=True)
            marginals[SOUND_SPEED] = Gaussian.from_std(initial * has_picks, INITIAL_STD)
        first, *later = zip(self.method.stages, problems, strict=True)
        stage, problem = first
        solution = stage.solver.solve(problem, picks, problem.build_initial(len(picks), marginals))
        for stage, next_problem in later:
            marginals = {
                name: solution.posterior.compute_marginal(problem.blocks[name])
                for name in problem.physical_blocks
            }
            earlier, start = solution.posterior, next_problem.build_initial(len(picks), marginals)
            solution = stage.solver.solve(next_problem, picks, start)
            _keep_narrower(next_problem, solution.posterior, problem, earlier)
            problem = next_problem
        return solution

    def _find_miswiring(self, batch: BatchSolution) -> Tensor:
        """Test the wiring of the worst two successive slices, then find others that have theirs.

        A wiring lasts, whereas an extreme ocean can imitate one in a single slice.
        """
        statistics, miswiring = batch.statistics, torch.zeros_like(batch.miswiring)
        relative_misfit = (statistics.misfit / self.method.typical_misfit).nan_to_num()
        ratios = statistics.amplitude.maximum(relative_misfit)
        runs = torch.arange(len(ratios)).unfold(0, min(2, len(ratios)), 1)
        worst = runs[ratios[runs].amin(dim=1).argmax()]
        if ratios[worst].min() > SUSPECT_RATIO and (
            pattern := find_miswiring(self.observations, self.method, batch.picks[worst])
        ):
            test = WiringTest(self.observations, self.method)
            miswiring[test.select_slices(batch.picks, pattern)] = pattern
        return miswiring

    def _detect_change(self, batch: BatchSolution) -> Calibration | None:
        calibration, likelihood = self.method.calibration, batch.solution.likelihood
        if calibration is None or likelihood is None or batch.problem.scaled_blocks:
            return None  # a free scale admits slices that this Gaussian test takes for a fault
        size, block = batch.problem.size, batch.problem.blocks[CALIBRATION]
        likelihood = likelihood.select_variables(torch.arange(size).roll(-block.stop))
        likelihood = likelihood.marginalize_leading(size - len(calibration.faults))
        shared_count, dynamics = 1.0, self.method.prior.dynamics
        if dynamics and batch.picks.seconds.isfinite().all():
            time_scale = float(dynamics.time_scales.max())
            shared_count = float(count_shared_errors(batch.picks, time_scale).mean())
        return detect_change(calibration, likelihood, shared_count)


def _keep_narrower(
    problem: InverseProblem, posterior: Gaussian, earlier_problem: InverseProblem, earlier: Gaussian
) -> None:
    """Restore the `earlier` posterior in the slices whose sound-speed variance a stage has raised.

    With few rays the posterior spans jumps between ray branches. The tracer then has a larger
    linearization error than a surrogate, which is smooth.
    """
    basis = torch.from_numpy(problem.priors[SOUND_SPEED].basis)
    marginals = (
        gaussian.compute_marginal(one.blocks[SOUND_SPEED])
        for gaussian, one in ((earlier, earlier_problem), (posterior, problem))
    )
    before, after = (
        (torch.cholesky_inverse(one.precision_cholesky) * (basis @ basis.T)).sum(dim=(1, 2))
        for one in marginals
    )
    rows = after > MAX_VARIANCE_GROWTH * before
    # All physical blocks are restored together, since error bars depend on their correlation.
    source, target = (
        torch.cat([torch.arange(one.size)[one.blocks[name]] for name in problem.physical_blocks])
        for one in (earlier_problem, problem)
    )
    mean = posterior.mean[rows]
    mean[:, target] = earlier.mean[rows][:, source]
    covariance = torch.ones_like(mean).diag_embed()
    earlier_covariance = torch.cholesky_inverse(earlier.precision_cholesky[rows])
    covariance[:, target[:, None], target] = earlier_covariance[:, source[:, None], source]
    posterior[rows] = Gaussian.from_covariance(mean, covariance)
