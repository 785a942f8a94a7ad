"""A pilot inversion of a few slices, on which the assumptions of an inversion are tested."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.gaussian import InformationForm
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.inversion.batch_solver import BatchSolver
from oat_na.inversion.fit_statistics import FitStatistics, compute_fit_statistics
from oat_na.inversion.method import Method
from oat_na.inversion.noise import estimate_noise
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.solvers.base import Solution
from oat_na.operators.calibration import CALIBRATION

PILOT_PICK_COUNT = 6000  # estimates the noise to about 3%
MIN_SLICE_COUNT, MAX_SLICE_COUNT = 8, 60
MAX_VOLUME_COUNT = 15  # fewer, so that the fit of variances can use every leg of each
RUN_COUNT = 3  # a series is sampled in runs of successive slices, which show its time scale
MAX_CONSISTENT_RATIO = 1.3  # of `FitStatistics`: beyond it, coverage falls under 88%
CORRUPT_SLICE_RATIO = 3.0  # of a slice's `FitStatistics` to the median


def select_pilot_rows(
    slice_count: int, pick_count: int, is_series: bool, grid: AnyGrid
) -> IntArray:
    """Select slices spread over a record whose slices have `pick_count` picks."""
    max_count = MAX_VOLUME_COUNT if isinstance(grid, VolumeGrid) else MAX_SLICE_COUNT
    count = min(max(PILOT_PICK_COUNT // max(pick_count, 1), MIN_SLICE_COUNT), max_count)
    length = math.ceil(count / RUN_COUNT) if is_series else 1
    starts = np.linspace(0, slice_count - length, RUN_COUNT if is_series else count).round()
    return np.unique((starts[:, None] + np.arange(length)).clip(0, slice_count - 1)).astype(int)


@dataclass(frozen=True)
class Pilot:
    """The first stage of `method`, solved by Gauss-Newton for a few slices.

    `seconds` are their times, NaN if unknown.
    """

    method: Method
    problem: InverseProblem
    picks: Picks
    seconds: Tensor
    solution: Solution
    statistics: FitStatistics

    @classmethod
    def run(
        cls, observations: Observations, rows: IntArray, method: Method, is_smoothed: bool = False
    ) -> Pilot:
        """Solve the slices `rows`, and estimate the noise of picks that state none."""
        solver = BatchSolver(observations, replace(method, stages=method.stages[:1]))
        problem, picks = solver.problems[0], solver.select_picks(rows)
        seconds = picks.seconds[:, 0]
        if not is_smoothed:
            picks = replace(picks, seconds=torch.full_like(picks.seconds, torch.nan))
        solution = None
        if (picks.std.isnan() & picks.times.isfinite()).any():
            noise, solution = estimate_noise(problem, picks, method.gauss_newton, method.noise)
            method = replace(method, noise=noise)
        picks = replace(picks, std=picks.std.nan_to_num(method.noise))
        if solution is None:
            initial = problem.build_initial(len(picks), {})
            solution = method.gauss_newton.solve(problem, picks, initial)
        statistics = compute_fit_statistics(problem, solution)
        return cls(method, problem, picks, seconds, solution, statistics)

    @property
    def is_consistent(self) -> bool:
        """Whether the record fits. A wrong assumption raises every slice, and chance only some."""
        statistics, limit = self.statistics, MAX_CONSISTENT_RATIO + 1 / len(self.picks)
        ratios = statistics.amplitude, statistics.scatter.nan_to_num(torch.inf)
        return all(ratio.quantile(0.25, interpolation="lower") < limit for ratio in ratios)

    @property
    def typical_amplitude(self) -> float:
        return self.statistics.amplitude.quantile(0.25, interpolation="lower").item()

    @property
    def typical_misfit(self) -> float:
        return max(self.statistics.misfit.nanquantile(0.25).nan_to_num(torch.inf).item(), 1.0)

    @property
    def lag(self) -> float:
        """The typical time between successive slices, in seconds; NaN if there is none."""
        gaps = self.seconds.diff()
        return gaps[gaps > 0].median().item()

    def compute_instrument_bias(self, rays: Rays) -> float:
        """Compute the RMS t-statistic of the sources' mean residuals, or the receivers'."""
        residuals = self.solution.residuals.standardized.clamp(-3, 3)  # limits an outlier's weight
        ray_index = self.picks.ray_index % len(rays)  # unlabelled peaks repeat the rays
        is_used = residuals.isfinite() & (self.solution.residuals.match_probability > 0.5)
        biases = []
        for ids in torch.from_numpy(rays.instrument_ids)[ray_index[is_used]].T:
            sums, counts = ids.bincount(residuals[is_used]), ids.bincount()
            biases.append((sums.square() / counts).nanmean().sqrt().item())
        return max(biases)

    def select_likelihood(self) -> tuple[InformationForm, Tensor]:
        """Return the likelihood of the slices that are not corrupt, and their times.

        Faults are in units of their `std`, and other unknowns in those of their prior.
        """
        likelihood, statistics = self.solution.likelihood, self.statistics
        assert likelihood is not None
        worst = statistics.amplitude.maximum(statistics.scatter).nan_to_num()
        is_valid = worst <= CORRUPT_SLICE_RATIO * worst.median().clamp(min=1)
        matrix = torch.eye(self.problem.size, dtype=torch.float64)
        if block := self.problem.blocks.get(CALIBRATION):
            matrix[block, block] = (
                torch.from_numpy(self.problem.priors[CALIBRATION].basis).inverse().T
            )
        return likelihood[is_valid].change_variables(matrix), self.seconds[is_valid]
