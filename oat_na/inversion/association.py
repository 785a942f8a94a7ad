"""Probabilistic association of unlabelled peaks: each is tried on several candidate rays.

The candidates are the direct and the surface path, or the eigenrays that `MultipathTerm` selects.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.rays import PATHS, build_path_counts
from oat_na.core.statistics import compute_student_t_nll
from oat_na.inversion.residuals import Residuals
from oat_na.operators.base import Acoustics, Candidates
from oat_na.operators.multipath import CANDIDATE_COUNT

CLUTTER_DENSITY_PER_S = 2.0  # of false peaks: low, so that a peak near a prediction is believed
MIN_MATCH_PROBABILITY = 0.5  # a match is more likely than not
# Student's t for a matched peak's residual, and its density at zero.
DEGREES_OF_FREEDOM, DENSITY_AT_ZERO = 4, 0.375


def count_candidates(acoustics: Acoustics) -> int:
    return CANDIDATE_COUNT if acoustics.is_multipath else len(PATHS)


def expand_over_candidates(observations: Observations, acoustics: Acoustics) -> Observations:
    """Repeat the slots and the rays once for each candidate."""
    if acoustics.is_multipath:  # whose stated errors add to the estimated one of internal waves
        stated, navigation = np.nan_to_num(observations.std), observations.navigation_std
        observations = replace(
            observations,
            std=np.full(stated.shape, np.nan),
            navigation_std=stated if navigation is None else np.hypot(stated, navigation),
        )
    ray_count, copies = len(observations.rays), np.arange(count_candidates(acoustics))
    rays = observations.rays[np.tile(np.arange(ray_count), len(copies))]
    if not acoustics.is_multipath:
        rays = replace(rays, counts=build_path_counts(copies.repeat(ray_count)))
    keys = ["flat_index", "times", "std", "ping_index"]
    keys += [] if observations.navigation_std is None else ["navigation_std"]
    slots: dict[str, Any] = {key: np.tile(getattr(observations, key), len(copies)) for key in keys}
    return replace(
        observations,
        rays=rays,
        ray_index=np.hstack([observations.ray_index + ray_count * copy for copy in copies]),
        error_modes=np.tile(observations.error_modes, (len(copies), 1)),
        **slots,
    )


def number_peaks(picks: Picks, acoustics: Acoustics) -> Picks:
    """Set the `peak_index` of picks from `expand_over_candidates`."""
    peak_count = picks.times.shape[1] // count_candidates(acoustics)
    return replace(picks, peak_index=picks.slots % peak_count)


def compute_match_probability(
    picks: Picks, residuals: Residuals, candidates: Candidates | None
) -> Tensor:
    """Compute the probability of each slot's label, which is 1 for a labelled pick.

    The alternatives are the peak's other rays, the ray's other peaks, and clutter.
    """
    if (picks.peak_index < 0).all():
        return torch.ones_like(residuals.value)
    nll = compute_student_t_nll(residuals.standardized.square(), DEGREES_OF_FREEDOM)
    density = (DENSITY_AT_ZERO * (-nll).exp() / residuals.variance.sqrt()).nan_to_num()
    if candidates:
        density = density * candidates.detection

    def sum_by_group(group: Tensor) -> Tensor:
        totals = density.new_zeros(len(group), int(group.max()) + 1)
        return totals.scatter_add_(1, group, density).gather(1, group)

    rays = candidates.index if candidates else picks.ray_index
    total = sum_by_group(picks.peak_index) + sum_by_group(rays) - density
    return density / (total + CLUTTER_DENSITY_PER_S)


def select_matches(picks: Picks, match_probability: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each peak's most probable slot, that probability, and whether it is likely enough."""
    peak_count = int(picks.peak_index.max()) + 1
    by_candidate = match_probability.nan_to_num().unflatten(1, (-1, peak_count))
    probability, copy = by_candidate.max(dim=1)
    is_matched = probability >= MIN_MATCH_PROBABILITY / by_candidate.shape[1]
    return copy * peak_count + torch.arange(peak_count), probability, is_matched
