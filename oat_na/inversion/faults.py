"""Bayesian selection among faults of the instruments. Faults are in units of their `std`.

The hypotheses are that the instruments are as stated, that they have one kind of fault, large or
small, and that they have all. Exact instruments may be in a current or in still water.
"""

import numpy as np
import torch
from torch import Tensor

from oat_na.core.calibration import (
    RANGE_OFFSET,
    RECEIVER_TILT,
    SOURCE_TILT,
    UNIFORM_CURRENT,
    Calibration,
    Fault,
)
from oat_na.core.gaussian import Gaussian, InformationForm

# The standard deviation of a fault that is taken as absent: 0.1 µs for a clock.
ABSENT_STD = 1e-5
SMALL_FAULT_STD = 0.2  # about the least that an experiment can tell from its ocean
FAULT_PROBABILITY = 0.3  # before the data, that a record has any of the faults
# Where the data favour faults no more than this, none is assumed: a fault that they cannot see
# would otherwise widen every error bar.
MAX_IGNORED_PROBABILITY = 0.35
# Faults differ by patterns as small as the error of their first-order model, so the evidence for
# one against another is raised to this power.
DISCRIMINATION_EXPONENT = 0.25
# The record's estimate was made from some of the slices that it then serves as a prior. This factor
# on its standard deviation allows for their double use.
REUSE_INFLATION = 1.5
# The log Bayes factor from which a run of slices has a fault that the record has not. Chance
# reaches it about once in 150 slices, and then costs precision but not coverage.
MIN_RUN_EVIDENCE = 5.0
# A tilt is measured to centimetres, so the operator's own errors lend it up to 13 nats. One that
# matters has hundreds.
TILT_PENALTY = 25.0
MIN_CURRENT_EVIDENCE = 0.6  # a log Bayes factor that still water reaches in one record of ten
TIE_EVIDENCE = 3.0  # a smaller log Bayes factor does not tell two faults apart
# A fault is reported from this probability, with each hypothesis of this relative weight or more.
MIN_REPORTED_PROBABILITY, MIN_REPORTED_WEIGHT = 0.9, 0.15


def build_calibration(faults: tuple[Fault, ...], is_free: bool) -> Calibration | None:
    """Take the instruments as stated; or, if `is_free`, give every fault its full size."""
    if not faults:
        return None
    stds = _list_hypotheses(faults)[-1 if is_free else 0].numpy()
    return Calibration(faults, np.zeros(len(faults)), np.diag(stds), is_free, is_steady=False)


class FaultEvidence:
    """The posterior of the hypotheses, given the `likelihood` of faults that all slices share.

    `scatter` is the variance of each fault from slice to slice, and `current_probability` the prior
    probability that exact instruments are in a current.
    """

    def __init__(
        self,
        faults: tuple[Fault, ...],
        likelihood: InformationForm,
        scatter: Tensor,
        current_probability: float,
    ) -> None:
        self.faults, self.scatter, self.stds = faults, scatter, _list_hypotheses(faults)
        self.posteriors = _update_hypotheses(likelihood, self.stds.diag_embed())[:, 0]
        self.is_faulty = torch.arange(len(self.stds)) >= 2
        prior = FAULT_PROBABILITY / self.is_faulty.sum() * self.is_faulty.double()
        prior[:2] = (1 - FAULT_PROBABILITY) * torch.tensor(
            [1 - current_probability, current_probability]
        )
        self.log_weights = prior.log() + self.posteriors.compute_log_normalizer()
        self.log_weights -= _compute_penalties(faults)
        self.probability = float(self.log_weights.softmax(dim=0)[self.is_faulty].sum())
        self.is_detected = self.probability > MAX_IGNORED_PROBABILITY

    @property
    def needs_all_faults(self) -> bool:
        return int(self.log_weights.argmax()) == len(self.stds) - 1

    def compute_log_evidence(self) -> float:
        """Compute the log Bayes factor of all hypotheses together, against no shared fault."""
        return float(self.log_weights.logsumexp(dim=0))

    def build_calibration(self) -> Calibration:
        """Average the hypotheses, as the prior of the faults in each slice.

        If the data show neither a fault nor a current, the estimate assumes none, and the average
        only widens the error bars.
        """
        stds, posteriors, weights = self.stds, self.posteriors, self._compute_weights()
        still, flowing = posteriors[:2].compute_log_normalizer()
        has_current = flowing - still > MIN_CURRENT_EVIDENCE
        is_absent = not (self.is_detected or has_current or any(f.is_stated for f in self.faults))
        inflation = 1.0 if is_absent else REUSE_INFLATION
        cholesky = posteriors.precision_cholesky / (inflation * stds[..., None])
        shared = Gaussian(posteriors.mean * stds, cholesky).match_moments(weights)
        scatter = self.scatter if self.is_detected else self.scatter * (stds[1] == 1)
        covariance = torch.cholesky_inverse(shared.precision_cholesky) + scatter.diag()
        if is_absent:
            ignored = (covariance + torch.outer(shared.mean, shared.mean)).numpy()
            return Calibration(
                self.faults, 0 * shared.mean.numpy(), stds[0].diag().numpy(), False, True, ignored
            )
        factor = torch.linalg.cholesky(covariance).T.numpy()
        is_steady = bool(2 * scatter.sum() < covariance.trace())
        return Calibration(self.faults, shared.mean.numpy(), factor, self.is_detected, is_steady)

    def describe_faults(self) -> tuple[str, ...]:
        """Describe the likely hypotheses in a sentence, if there is surely a fault."""
        if self.probability < MIN_REPORTED_PROBABILITY:
            return ()
        sizes = self.stds * torch.tensor([fault.std for fault in self.faults])
        means = self.posteriors.mean * sizes
        errors = self.posteriors.compute_covariance_factor().norm(dim=1) * sizes
        weights, alternatives = self._compute_weights(), dict[tuple[int, ...], str]()
        for row in weights.argsort(descending=True).tolist():
            columns = tuple((means[row].abs() > 3 * errors[row]).nonzero()[:, 0].tolist())
            if columns and weights[row] >= MIN_REPORTED_WEIGHT * weights.max():
                parts = (
                    f"{self.faults[i].name} = {means[row, i]:.3g} ± {errors[row, i]:.1g} "
                    f"{self.faults[i].units}"
                    for i in columns
                )
                alternatives.setdefault(columns, " with ".join(parts))
        text = ", or ".join(list(alternatives.values())[:3]) or "a small fault"
        return (f"the instruments are not as stated, and were corrected: {text}",)

    def _compute_weights(self) -> Tensor:
        weights = self.log_weights.softmax(dim=0)
        if not self.is_detected:
            return weights * ~self.is_faulty / (1 - self.probability)
        among_faults = (DISCRIMINATION_EXPONENT * self.log_weights[self.is_faulty]).softmax(dim=0)
        return torch.cat([weights[~self.is_faulty], self.probability * among_faults])


def inflate_posterior(posterior: Gaussian, block: slice, calibration: Calibration) -> Gaussian:
    """Add the error of ignoring faults to a `posterior` in which they are the unknowns `block`."""
    if calibration.ignored_covariance is None:
        return posterior
    to_amplitudes = torch.from_numpy(calibration.factor).inverse()
    ignored = to_amplitudes.T @ torch.from_numpy(calibration.ignored_covariance) @ to_amplitudes
    factor = posterior.compute_covariance_factor(block)
    marginal = Gaussian.from_covariance(posterior.mean[:, block], factor.mT @ factor + ignored)
    return posterior.replace_marginal(block, marginal)


def detect_change(
    calibration: Calibration, likelihood: InformationForm, shared_count: float
) -> Calibration | None:
    """Test whether a run of slices departs from `calibration`, as after a clock's jump.

    Parameters
    ----------
    calibration
        The prior under which the slices were solved.
    likelihood
        Each slice's likelihood of the amplitudes of that prior, in order of time.
    shared_count
        The number of successive slices that share one ocean, and so count as one.

    Returns
    -------
    Calibration or None
        A prior that leaves the most probable kind of fault free in every slice; None if no run
        departs.
    """
    factor = torch.from_numpy(calibration.factor)
    variances = _list_hypotheses(calibration.faults) ** 2
    factors = torch.linalg.cholesky(factor.T @ factor + (variances - variances[0]).diag_embed()).mT
    likelihood = _drop_rounding_errors(likelihood.change_variables(factor.inverse().T))
    evidence = _update_hypotheses(likelihood, factors).compute_log_normalizer()
    evidence = evidence - evidence[0]
    totals = torch.nn.functional.pad(evidence.cumsum(dim=1), (1, 0)) / shared_count
    best_run = (totals - totals.cummin(dim=1).values).amax(dim=1).maximum(evidence.amax(dim=1))
    best_run -= _compute_penalties(calibration.faults)
    if best_run.max() < MIN_RUN_EVIDENCE:
        return None
    # Of hypotheses that are about as likely, take the first at full size: a clock before a range.
    is_candidate = best_run > best_run.max() - TIE_EVIDENCE
    is_large = ~(variances == SMALL_FAULT_STD**2).any(dim=1)
    chosen = factors[(2 * is_candidate * is_large + is_candidate).argmax()].numpy()
    return Calibration(calibration.faults, calibration.mean, chosen, True, is_steady=False)


def _list_hypotheses(faults: tuple[Fault, ...]) -> Tensor:
    """List (hypothesis, fault) standard deviations: no fault, a current, each fault, and all.

    A tilt may also change the range.
    """
    is_current = torch.tensor([fault.name == UNIFORM_CURRENT.name for fault in faults])
    groups = [{f, RANGE_OFFSET} if f in (SOURCE_TILT, RECEIVER_TILT) else {f} for f in faults]
    masks = torch.tensor([[fault in group for fault in faults] for group in groups]).double()
    masks = masks[~is_current]
    none = masks.new_zeros(2, len(faults))
    every = masks.sum(dim=0, keepdim=True)[: len(masks)]
    stds = torch.cat([none, SMALL_FAULT_STD * masks, masks, every])
    stds[1:, is_current] = 1
    return stds.clamp(ABSENT_STD, 1)


def _compute_penalties(faults: tuple[Fault, ...]) -> Tensor:
    """Compute the log evidence that each hypothesis needs beyond its prior."""
    is_tilt = torch.tensor([fault in (SOURCE_TILT, RECEIVER_TILT) for fault in faults])
    return TILT_PENALTY * (_list_hypotheses(faults)[:, is_tilt] > ABSENT_STD).any(dim=1)


def _update_hypotheses(likelihood: InformationForm, factors: Tensor) -> Gaussian:
    """Compute (hypothesis, slice) posteriors of standard normal u, where x = u · `factors`."""
    updates = [likelihood.change_variables(factor.T)[None] for factor in factors]
    return InformationForm.concatenate_batches(updates).add_standard_normal().solve()


def _drop_rounding_errors(likelihood: InformationForm) -> InformationForm:
    """Remove the directions whose precision is only the rounding of float32 normal equations."""
    eigenvalues, vectors = torch.linalg.eigh(likelihood.precision)
    is_kept = eigenvalues > (-10 * eigenvalues[:, :1]).clamp(min=0)
    projection = (vectors * is_kept[:, None]) @ vectors.mT
    vector = (projection @ likelihood.information_vector[..., None])[..., 0]
    return InformationForm(projection @ likelihood.precision @ projection, vector)
