"""The Gaussian approximation of the likelihood about a distribution of the state.

Each pick is weighted by 1 / (noise + operator's error + linearization error), by Student's t and by
the probability of its label.
"""

from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.picks import Picks
from oat_na.core.statistics import ROBUST_DEGREES_OF_FREEDOM
from oat_na.execution.devices import CPU
from oat_na.inversion.association import compute_match_probability
from oat_na.inversion.problem import InverseProblem
from oat_na.inversion.residuals import ReciprocalRotation, Residuals
from oat_na.inversion.scales import estimate_error_factors
from oat_na.operators.base import Linearization, State, Term

type WaveErrorStage = Literal["nominal", "fitted", "correlated"]

DRAW_COUNT = 16  # from the state's distribution: gives the spread of each time to 18%
# The error variance of a peak on the wrong ray, as a multiple of that of the predicted time.
MISMATCH_VARIANCE_FACTOR = 3.0
# In a slice with more rays than this, neighbouring rays repeat one error of the operator.
MAX_INDEPENDENT_RAY_COUNT = 800
# Of Student's t for the difference of a pair of first arrivals, and for their sum. In layered water
# sums fall into an early and a late group around the truth, and heavier tails would choose one.
WAVE_DEGREES_OF_FREEDOM = 1.5, 4.0
# For error bars: this many rays repeat one wave error, and all of them share this multiple of its
# variance. Both were set for 90 to 95% coverage of simulated receptions through shelf water.
WAVE_REPETITION, SHARED_WAVE_FRACTION = 4.0, 0.5
MAX_FLOAT32_PRECISION = 3e6  # beside a larger one, float32 no longer resolves the prior's, 1
MAX_JACOBIAN_ELEMENTS = 1_500_000  # at once: about the size of the CPU's cache


def compute_normal_equations(
    problem: InverseProblem, picks: Picks, estimate: Gaussian, stage: WaveErrorStage = "fitted"
) -> tuple[InformationForm, Residuals]:
    """Linearize `problem` about `estimate`.

    `stage` says how to treat a `WaveError`: at its "nominal" size, "fitted" to the residuals, or
    also "correlated" between rays. The last suits error bars, but not the estimate, which would
    then explain a front as such an error.

    Returns
    -------
    likelihood : InformationForm
        The likelihood of each slice's state.
    residuals : Residuals
        The residuals at the mean of `estimate`.
    """
    count, size, device = len(picks), problem.size, problem.device
    likelihood = InformationForm(
        estimate.mean.new_empty(count, size, size), torch.empty_like(estimate.mean)
    )
    residuals = Residuals(*torch.full((5, *picks.times.shape), torch.nan))
    step = max(MAX_JACOBIAN_ELEMENTS // (size * picks.times.shape[1]), 1)
    for rows in (slice(start, start + step) for start in range(0, count, step)):
        present, slots = picks[rows].drop_missing()
        batch = _linearize_batch(problem, present.to(device), estimate[rows].to(device), stage)
        likelihood[rows] = batch[0].to(CPU)
        residuals[rows][torch.arange(len(slots))[:, None], slots] = batch[1].to(CPU)
    if problem.in_situ:
        problem.in_situ.add_information(
            likelihood, picks.slice_index[:, 0], estimate, problem.blocks, problem.is_robust
        )
    return likelihood, residuals


def compute_model_variance(
    linearizations: list[Linearization], rotation: ReciprocalRotation
) -> Tensor:
    """Sum the (slice, slot) variances of the terms' independent errors."""
    errors = (one.error_std.float() for one in linearizations if one.error_std is not None)
    zero = torch.zeros_like(linearizations[0].times, dtype=torch.float32)
    return sum((rotation.rotate_rows(error).square() for error in errors), zero)


def _linearize_batch(
    problem: InverseProblem, picks: Picks, estimate: Gaussian, stage: WaveErrorStage
) -> tuple[InformationForm, Residuals]:
    x = estimate.mean
    normal = torch.randn(problem.size, DRAW_COUNT, generator=torch.Generator().manual_seed(0))
    draws = torch.linalg.solve_triangular(estimate.precision_cholesky.mT, normal.to(x), upper=True)
    linearizations = problem.linearize(x, picks)

    residual, columns = picks.times, []
    for index, linearization in enumerate(linearizations):
        if index < len(problem.terms) and (term := problem.terms[index]).probe_count:
            steps = problem.split_state(draws.mT[:, : term.probe_count])
            bias, modes = estimate_linearization_error(
                term, linearization, problem.split_state(x), steps, replace(picks, times=residual)
            )
            residual = residual - bias
            columns.append(modes)
        residual = residual - linearization.times
    for name in problem.blocks:
        first, *others = (one.jacobians[name] for one in linearizations if name in one.jacobians)
        columns.append(sum(others, first))

    rotation = ReciprocalRotation(picks, residual.isfinite())
    design = rotation.rotate_rows(torch.cat(columns, dim=2))
    error_count = design.shape[2] - problem.size
    linearization_variance = design[..., :error_count].square().sum(dim=2)
    residuals = Residuals(
        value=rotation.rotate_rows(residual.float()),
        noise_variance=rotation.rotate_variances(picks.std.float().square())
        + rotation.rotate_rows(picks.navigation_std).square(),
        model_variance=compute_model_variance(linearizations, rotation) + linearization_variance,
        state_variance=(design[..., error_count:] @ draws.float()).square().mean(dim=2),
        match_probability=torch.ones_like(linearization_variance),
    )
    degrees_of_freedom: Tensor | float = ROBUST_DEGREES_OF_FREEDOM
    for wave_error in filter(None, (one.wave_error for one in linearizations)):
        degrees_of_freedom = torch.where(rotation.is_difference, *WAVE_DEGREES_OF_FREEDOM)
        variance = rotation.rotate_rows(wave_error.common_std).square()
        variance += rotation.rotate_variances(wave_error.independent_std.square())
        if stage != "nominal":
            variance *= estimate_error_factors(
                residuals, variance, rotation.is_difference, degrees_of_freedom
            )
        residuals.model_variance.add_(variance)
        if stage == "correlated":
            picks = replace(picks, model_error_weight=WAVE_REPETITION * picks.model_error_weight)
            shared = (SHARED_WAVE_FRACTION * variance * ~rotation.is_difference).sqrt()
            design, error_count = torch.cat([shared[..., None], design], dim=2), error_count + 1
    candidates = next((one.candidates for one in linearizations if one.candidates), None)
    residuals.match_probability.copy_(compute_match_probability(picks, residuals, candidates))

    scale = _compute_weights(problem, picks, residuals, degrees_of_freedom).sqrt()
    design = design.mul_(scale[..., None])
    if torch.linalg.vector_norm(design, dim=1).max() > MAX_FLOAT32_PRECISION**0.5:
        design = design.double()
    step = InformationForm.from_linear_model(design, scale * residuals.value.nan_to_num())
    step = step.marginalize_leading(error_count)
    vector = step.information_vector + (step.precision @ x[..., None])[..., 0]
    return InformationForm(step.precision, vector), residuals


def _compute_weights(
    problem: InverseProblem, picks: Picks, residuals: Residuals, degrees_of_freedom: Tensor | float
) -> Tensor:
    """Compute the inverse variance of each pick, which is zero for one that is not used."""
    match = residuals.match_probability
    pick_count = residuals.value.isfinite().sum(dim=1, keepdim=True)
    repetition = picks.model_error_weight * (pick_count / MAX_INDEPENDENT_RAY_COUNT).clamp(min=1)
    variance = residuals.noise_variance + repetition * residuals.model_variance
    # Ambiguous peaks thus count only once the unambiguous ones have narrowed the state.
    variance += MISMATCH_VARIANCE_FACTOR * (1 - match) * residuals.state_variance
    weights = problem.compute_weights(residuals.standardized, degrees_of_freedom) / variance
    return (match * weights).masked_fill(residuals.value.isnan(), 0)


def estimate_linearization_error(
    term: Term, linearization: Linearization, state: State, steps: State, picks: Picks
) -> tuple[Tensor, Tensor]:
    """Sample the difference between `term` and its `linearization` at `state` + `steps`.

    The linearization need hold only where the true state may be, so the steps are draws from the
    current posterior. The error is large in the first iterations, and shrinks with the posterior.

    Returns
    -------
    bias : Tensor
        (slice, slot): the mean difference in seconds, over the probes that have an arrival.
    modes : Tensor
        (slice, slot, probe): error modes for the remainder.
    """
    names = term.probed_blocks or tuple(term.priors)
    probes = {name: z[:, None] + (steps[name] if name in names else 0) for name, z in state.items()}
    difference = (term.predict(probes, picks).mT - linearization.times[..., None]).float()
    for name in names:
        difference -= linearization.jacobians[name] @ steps[name].mT.float()
    count = difference.isfinite().sum(dim=2, keepdim=True)
    bias = difference.nansum(dim=2, keepdim=True) / (count + 1)
    modes = (term.linearization_error_scale * (difference - bias) / count.sqrt()).nan_to_num()
    return bias[..., 0], modes
