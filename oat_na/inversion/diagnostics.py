"""Goodness of fit: the rejected picks and the status of each slice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from oat_na.core.batch import TensorBatch
from oat_na.core.status import RejectionReason, Status, StatusReason
from oat_na.inversion.association import select_matches
from oat_na.inversion.batch_solver import BatchSolution
from oat_na.inversion.likelihood import compute_normal_equations
from oat_na.inversion.method import Method
from oat_na.inversion.solvers.gauss_newton import compute_rms
from oat_na.operators.multipath import MultipathTerm

UNMATCHED = (-1, -1, 0)
OUTLIER_THRESHOLD = 4.0  # standard deviations: rejects 6 in 100,000 Gaussian errors
MAX_OUTLIER_FRACTION = 0.25  # half the breakdown point of a robust fit
MAX_SCATTER = 2.5  # of `FitStatistics.scatter`, which should be 1
MAX_AMPLITUDE = 5.0  # of `FitStatistics.amplitude`, whose tails are heavy: real fronts reach 4
# An operator's predicted error can hide a misfit, so `FitStatistics.misfit` is also compared with
# that of the record's typical slice.
MAX_RELATIVE_MISFIT = 5.0


@dataclass(frozen=True)
class Diagnostics(TensorBatch):
    """The fit of each slice. Unlabelled peaks have one slot each.

    Attributes
    ----------
    predicted
        (slice, slot): the predicted times, in seconds.
    predicted_std
        (slice, slot): their predictive errors, the pick's noise included. A section has no slots.
    rejection_reason
        (slice, slot): a `RejectionReason`.
    match_probability, matched_counts
        (slice, slot): the probability of a peak's best ray, and (slice, slot, 3): the
        `COUNT_VARIABLES` of that ray, or `UNMATCHED`. Labelled picks have no slots.
    misfit
        The RMS residual of the accepted picks, in seconds.
    status, status_reason, iteration_count
        How the solver ended.
    """

    predicted: Tensor
    predicted_std: Tensor
    rejection_reason: Tensor
    match_probability: Tensor
    matched_counts: Tensor
    misfit: Tensor
    status: Tensor
    status_reason: Tensor
    iteration_count: Tensor


@torch.no_grad()
def compute_diagnostics(
    method: Method, batch: BatchSolution, has_predictive_std: bool
) -> Diagnostics:
    """Assess the solution of a batch."""
    problem = batch.problem
    picks = batch.picks
    solution = batch.solution
    statistics = batch.statistics
    residuals, times = solution.residuals, picks.times
    predicted = problem.predict(solution.posterior.mean, picks)
    standardized = residuals.standardized.abs()
    is_outlier = standardized > OUTLIER_THRESHOLD
    is_own_outlier = is_outlier.clone()
    is_outlier |= is_outlier.gather(1, picks.reciprocal_slot) & standardized.isfinite()
    is_labelled = bool((picks.peak_index < 0).all())
    probability, counts = torch.zeros(len(times), 0), torch.zeros(len(times), 0, 3)
    if not is_labelled:
        slots, probability, is_matched = select_matches(picks, residuals.match_probability)
        times, predicted, standardized = (
            t.gather(1, slots) for t in (times, predicted, standardized)
        )
        standardized[~is_matched] = predicted[~is_matched] = torch.nan
        counts = _identify_rays(batch).gather(1, slots[..., None].expand(-1, -1, 3))
        counts[~is_matched] = torch.tensor(UNMATCHED)
        is_outlier = standardized > OUTLIER_THRESHOLD

    is_measured, is_used = times.isfinite(), standardized.isfinite()
    is_unused = is_measured & ~is_used
    unused_reason = (
        RejectionReason.NO_PREDICTED_ARRIVAL if is_labelled else RejectionReason.UNMATCHED_PEAK
    )
    rejection = _select_first(
        {unused_reason: is_unused, RejectionReason.OUTLIER: is_outlier & problem.is_robust}
    )

    measured_count, used_count = is_measured.sum(dim=1), is_used.sum(dim=1)
    unexplained_count = (is_outlier | (is_unused & is_labelled)).sum(dim=1)  # peaks may be false
    if problem.has_wave_error:  # which often spoils only the sum of a pair, or its difference
        unexplained_count = (is_own_outlier | is_unused).sum(dim=1)
    chance = 1 + used_count**-0.5  # few picks scatter more
    has_picks = measured_count > 0
    # The finale of a multipath reception can hold most of its peaks.
    min_used_fraction = 0.25 if method.stages[0].acoustics.is_multipath else 0.5
    reason = _select_first(
        {
            StatusReason.NO_ARRIVALS: ~has_picks,
            StatusReason.RECORD_UNEXPLAINED: has_picks & method.is_unexplained,
            StatusReason.TOO_MANY_REJECTED: (used_count < min_used_fraction * measured_count)
            | (unexplained_count > MAX_OUTLIER_FRACTION * measured_count + 1),
            StatusReason.LARGE_RESIDUALS: (statistics.scatter > MAX_SCATTER * chance)
            | (statistics.misfit > MAX_RELATIVE_MISFIT * method.typical_misfit),
            StatusReason.IMPLAUSIBLE_OCEAN: statistics.amplitude > MAX_AMPLITUDE,
            StatusReason.ITERATION_LIMIT: ~solution.is_converged,
        }
    )
    reason = batch.miswiring.where(batch.miswiring > 0, reason)
    status = _select_first(
        {
            Status.NO_ARRIVALS: reason == StatusReason.NO_ARRIVALS,
            Status.NOT_CONVERGED: reason == StatusReason.ITERATION_LIMIT,
            Status.POOR_FIT: reason != StatusReason.NONE,
        }
    )
    return Diagnostics(
        predicted=predicted,
        predicted_std=_compute_predictive_std(batch, predicted)
        if has_predictive_std and is_labelled
        else torch.zeros(len(times), 0),
        rejection_reason=rejection,
        match_probability=probability,
        matched_counts=counts.to(torch.int16),
        misfit=compute_rms((times - predicted).masked_fill(rejection > 0, torch.nan)),
        status=status,
        status_reason=reason,
        iteration_count=solution.iteration_count.int(),
    )


def _identify_rays(batch: BatchSolution) -> Tensor:
    """Return the (slice, slot, 3) counts of each candidate of unlabelled peaks."""
    problem, picks = batch.problem, batch.picks
    if not any(isinstance(term, MultipathTerm) for term in problem.terms):
        paths = picks.slots // (int(picks.peak_index.max()) + 1)
        return paths[..., None] * torch.tensor([1, 0, 0])
    linearizations = problem.linearize(
        batch.solution.posterior.mean.to(problem.device), picks.to(problem.device)
    )
    return next(one.candidates.counts.cpu() for one in linearizations if one.candidates)


def _compute_predictive_std(batch: BatchSolution, predicted: Tensor) -> Tensor:
    """Linearize about the posterior once more, with the `predicted` times for missing picks."""
    times = batch.picks.times
    picks = replace(batch.picks, times=times.where(times.isfinite(), predicted))
    variance = compute_normal_equations(batch.problem, picks, batch.solution.posterior)[1].variance
    return ((variance + variance.gather(1, picks.reciprocal_slot)) / 2).sqrt()


def _select_first(conditions: Mapping[Any, Tensor]) -> Tensor:
    """Give each element the first code whose condition holds, or else 0."""
    codes = torch.zeros(next(iter(conditions.values())).shape, dtype=torch.int8)
    for code, condition in reversed(list(conditions.items())):
        codes[condition] = code
    return codes
