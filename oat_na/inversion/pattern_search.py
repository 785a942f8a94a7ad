"""The start of an inversion of multipaths: the states whose whole arrival pattern fits best.

An eddy can move the pattern by more than the spacing of its peaks, so the nearest ray is then the
wrong one. Random states along the few directions that move the arrivals most are scored against
all peaks of a slice. In a series they are the states of a hidden Markov chain, so that each slice
is also judged by its neighbours.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from oat_na.core.gaussian import Gaussian
from oat_na.core.picks import Picks
from oat_na.inversion.problem import InverseProblem
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.multipath import CANDIDATE_COUNT, MultipathTerm

DIRECTION_COUNT, SAMPLE_COUNT = 4, 1500
SAMPLE_STD = 1.6  # in prior standard deviations, so that an unusual ocean is among the samples
TOLERANCE_FRACTION = 0.15  # of the prior's RMS signal: about the spacing of the samples
CLUTTER_LEVEL = 0.1  # the score of a peak far from every ray, relative to that of one on a ray
EVIDENCE_FACTOR = 0.5  # on a slice's log score, since its peaks share the error of the samples
STEP_STD, JUMP_PROBABILITY = 0.4, 1e-4  # between successive slices, in prior standard deviations
START_STD = 0.15  # of the result along those directions


def search_patterns(problem: InverseProblem, picks: Picks, initial: Gaussian) -> Gaussian:
    """Narrow the `initial` distribution, unless it has a mean or there is no multipath."""
    term = next((term for term in problem.terms if isinstance(term, MultipathTerm)), None)
    block = problem.blocks[SOUND_SPEED]
    if term is None or initial.mean[:, block].any():
        return initial
    others = [one for one in problem.terms if one is not term]
    if others:
        picks = replace(picks, times=picks.times - problem.predict(initial.mean, picks, others))
    peaks = picks[:, : picks.times.shape[1] // CANDIDATE_COUNT]
    state = problem.split_state(initial.mean[0])
    by_mode = torch.from_numpy(term.predict_eigenrays(state, peaks[0])[0].by_mode)
    directions = torch.linalg.svd(by_mode, full_matrices=False).Vh[:DIRECTION_COUNT]
    generator = torch.Generator().manual_seed(0)
    samples = SAMPLE_STD * torch.randn(SAMPLE_COUNT, len(directions), generator=generator)
    shifts = (by_mode @ directions.T).float() @ samples.T
    tolerance = TOLERANCE_FRACTION * float(by_mode.square().sum(dim=1).mean().sqrt())

    scores = []
    for row in range(len(picks)):
        own = peaks[row][peaks.times[row].isfinite()]
        rows, times = (
            (np.zeros((0, 1), int), np.zeros((0, 1)))
            if not len(own)
            else term.predict_eigenrays(state, own)[1:]
        )
        residuals = (own.times[:, None] - torch.from_numpy(times)).float().nan_to_num(torch.inf)
        distances = (residuals[..., None] - shifts[torch.from_numpy(rows)]).abs().amin(dim=1)
        scores.append(
            (CLUTTER_LEVEL + (-((distances / tolerance) ** 2) / 2).exp()).log().sum(dim=0)
        )
    # The samples are already as dense as a prior that is `SAMPLE_STD` times too wide.
    log_prior = -samples.square().sum(dim=1) * (1 - SAMPLE_STD**-2) / 2
    likelihoods = (EVIDENCE_FACTOR * torch.stack(scores)).double().softmax(dim=1)
    weights = _smooth_chain(likelihoods, samples) if term.is_series else likelihoods
    best = samples[(weights.log() + log_prior).argmax(dim=1)].double()

    precision = torch.eye(by_mode.shape[1]) + (START_STD**-2 - 1) * directions.T @ directions
    cholesky = torch.linalg.cholesky(precision).expand(len(picks), -1, -1)
    return problem.build_initial(len(picks), {SOUND_SPEED: Gaussian(best @ directions, cholesky)})


def _smooth_chain(likelihoods: Tensor, samples: Tensor) -> Tensor:
    """Combine (slice, sample) `likelihoods` with their neighbours', by forward-backward passes."""
    transition = (-((torch.cdist(samples, samples).double() / STEP_STD) ** 2) / 2).exp()
    transition /= transition.sum(dim=1).sqrt().outer(transition.sum(dim=1).sqrt())
    weights = likelihoods.clone()
    for order in (range(len(weights)), reversed(range(len(weights)))):
        message = torch.ones_like(weights[0])
        for row in order:
            weights[row] *= message
            belief = message * likelihoods[row]
            message = transition @ (belief / belief.sum()) + JUMP_PROBABILITY / len(samples)
    return weights
