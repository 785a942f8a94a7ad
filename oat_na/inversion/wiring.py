"""Detection of miswiring: picks that are filed under another instrument or path."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.core.statistics import ROBUST_DEGREES_OF_FREEDOM, compute_student_t_nll
from oat_na.core.status import StatusReason
from oat_na.core.volume_grid import VolumeGrid
from oat_na.inversion.faults import build_calibration
from oat_na.inversion.method import Method
from oat_na.inversion.solvers.gauss_newton import GaussNewtonSolver

ITERATION_COUNT = 4  # enough to fit correctly wired picks of an ocean inside the prior
UNPREDICTED_RESIDUAL = 30.0  # standard deviations: the cost of a pick on a ray that does not arrive
# By which another wiring must lower the cost of a pick, and of all picks, in nats. On the Gulf case
# an ocean outside the prior gains up to 0.3 from a wrong wiring, and the right one gains over 1.5.
MIN_GAIN_PER_PICK, MIN_TOTAL_GAIN = 0.7, 15.0
MIN_RELATIVE_GAIN = 0.3  # where nothing fits, wrong wirings differ by up to a fifth


def find_miswiring(observations: Observations, method: Method, picks: Picks) -> StatusReason | None:
    """Find the rewiring that explains `picks`. The stations of a network have no order to test."""
    if isinstance(method.eofs.grid, VolumeGrid) or not observations.is_labelled:
        return None
    return WiringTest(observations, method).find_pattern(picks)


class WiringTest:
    """Compares the fit of slices under the stated wiring and under others, with all faults free."""

    def __init__(
        self, observations: Observations, method: Method, iteration_count: int = ITERATION_COUNT
    ) -> None:
        self.observations, self.method = observations, method
        calibration = build_calibration(method.faults, is_free=True)
        method = replace(method, stages=method.stages[:1], calibration=calibration)
        self.problem = method.build_problems(observations, None)[0]
        settings = method.gauss_newton.settings.model_copy(update={"iterations": iteration_count})
        self.solver = GaussNewtonSolver(settings)
        self.ray_maps = dict(_list_rewirings(observations.rays))

    def find_pattern(self, picks: Picks) -> StatusReason | None:
        """Find the rewiring that explains a few slices much better, if there is one."""
        if not self.ray_maps:
            return None
        best = min(self.ray_maps, key=lambda key: float(self._compute_costs(picks, key).mean()))
        if not self.select_slices(picks, best).all():
            return None
        # Water outside the prior bends rays as a shifted array does, and takes more iterations.
        expanded, _ = self.method.expand_prior(self.observations.rays)
        test = WiringTest(self.observations, expanded, expanded.gauss_newton.settings.iterations)
        return best if test.select_slices(picks, best).all() else None

    def select_slices(self, picks: Picks, pattern: StatusReason) -> Tensor:
        """Mark the slices that fit much better under the rewiring `pattern`."""
        stated, rewired = self._compute_costs(picks), self._compute_costs(picks, pattern)
        min_gain = (MIN_TOTAL_GAIN / picks.times.isfinite().sum(dim=1)).clamp(min=MIN_GAIN_PER_PICK)
        return stated - rewired > min_gain.maximum(MIN_RELATIVE_GAIN * stated)

    def _compute_costs(self, picks: Picks, pattern: StatusReason | None = None) -> Tensor:
        """Compute each slice's negative log posterior per pick, with only the picks' own noise."""
        unrelated = torch.full_like(picks.seconds, torch.nan)
        picks = replace(picks, reciprocal_slot=picks.slots, seconds=unrelated)
        count = picks.times.isfinite().sum(dim=1)
        if pattern:
            ray_index = torch.from_numpy(self.ray_maps[pattern])[picks.ray_index]
            times = picks.times.where(ray_index >= 0, torch.nan)
            picks = replace(picks, ray_index=ray_index.clamp(min=0), times=times)
        initial, is_present = self.problem.build_initial(len(picks), {}), picks.times.isfinite()
        x = self.solver.solve(self.problem, picks, initial).posterior.mean
        residuals = ((picks.times - self.problem.predict(x, picks)) / picks.std).nan_to_num(
            UNPREDICTED_RESIDUAL
        )
        misfit = compute_student_t_nll(residuals.square(), ROBUST_DEGREES_OF_FREEDOM) * is_present
        costs = (misfit.sum(dim=1) + x.square().sum(dim=1) / 2) / is_present.sum(dim=1)
        return costs.where(2 * is_present.sum(dim=1) > count, torch.inf)


def _list_rewirings(rays: Rays) -> Iterator[tuple[StatusReason, IntArray]]:
    """Yield patterns, and for each ray the ray that its picks then belong to, or −1."""
    labels = np.column_stack([rays.instrument_ids, rays.counts])
    index = pd.MultiIndex.from_arrays(labels.T)
    if not index.is_unique:  # the instruments move
        return
    sources, receivers = rays.instrument_ids.T
    for pattern, column, values in (
        (StatusReason.PATHS_SWAPPED, 2, 1 - rays.bounces),
        (StatusReason.SOURCES_REVERSED, 0, sources.max() - sources),
        (StatusReason.SOURCES_HOLD_NEXT, 0, sources + 1),
        (StatusReason.SOURCES_HOLD_PREVIOUS, 0, sources - 1),
        (StatusReason.RECEIVERS_REVERSED, 1, receivers.max() - receivers),
        (StatusReason.RECEIVERS_HOLD_NEXT, 1, receivers + 1),
        (StatusReason.RECEIVERS_HOLD_PREVIOUS, 1, receivers - 1),
    ):
        rewired = labels.copy()
        rewired[:, column] = values
        ray_map = index.get_indexer(pd.MultiIndex.from_arrays(rewired.T))
        if 2 * np.count_nonzero((ray_map >= 0) & (ray_map != np.arange(len(rays)))) > len(rays):
            yield pattern, ray_map
