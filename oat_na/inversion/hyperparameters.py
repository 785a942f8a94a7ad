"""The variances of the prior, and the faults of the instruments, that best explain a pilot."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.calibration import Calibration
from oat_na.inversion.faults import MIN_REPORTED_PROBABILITY, FaultEvidence
from oat_na.inversion.marginal_likelihood import Component, MarginalLikelihood
from oat_na.inversion.pilot import MAX_CONSISTENT_RATIO, Pilot
from oat_na.inversion.problem import MODEL_ERROR
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.bias import BIAS
from oat_na.operators.calibration import CALIBRATION
from oat_na.operators.clock import CLOCK
from oat_na.operators.current import CURRENT
from oat_na.priors.adaptation import PriorFamily
from oat_na.priors.temporal import Dynamics

# The time scales that are tried, in steps of the series, besides zero and infinity.
TIME_SCALE_STEPS = (2.0, 8.0, 32.0, 256.0)
# The expected fraction of the variance that all slices share: the error of the prior's mean.
SHARED_FRACTION = 0.3
SPECTRUM_RATIO = 3.0  # of the variances expected at successive time scales: ocean spectra are red
# Where the fit starts for a component that is not expected, and for a fault's scatter.
INITIAL_VARIANCE, INITIAL_FAULT_VARIANCE = 0.05, 1e-3
# A uniform change of the ocean and a fault can look alike. The ocean is taken as the cause only if
# it is more likely by this many nats, since its variances were fitted to the very same picks.
MIN_OCEAN_ADVANTAGE = 5.0
EVIDENCE_ERROR = 0.03  # the relative error of a large log evidence, from the linearization
# A clock for each instrument also absorbs the operator's bias on its rays, so it needs more.
MIN_CLOCK_ADVANTAGE = 25.0
# Of a current, under a given prior and under a fitted one. The error bars of a fitted prior are
# already about a fifth wider than its errors, which covers most of a current's effect.
CURRENT_PROBABILITIES = {False: 0.5, True: 0.1}


@dataclass(frozen=True)
class Hyperparameters:
    """`variances` holds, by block, the two arrays of `PriorFamily.build_eofs`.

    `findings` describe the faults.
    """

    variances: dict[str, tuple[FloatArray, FloatArray]]
    calibration: Calibration | None
    clock_std: float
    findings: tuple[str, ...]
    has_faults: bool
    has_one_fault: bool

    def build_dynamics(self, block: str, size: int, lag: float) -> Dynamics | None:
        """Give `size` amplitudes the fitted correlation of `block` at `lag` seconds."""
        variances, lag_variances = self.variances[block]
        return Dynamics.from_correlation(lag_variances[0] / variances[0] * np.eye(size), lag)


def fit_hyperparameters(
    pilot: Pilot, family: PriorFamily | None, tests_clocks: bool = False
) -> Hyperparameters:
    """Fit all components of `family`; without one, only the amplitude of the pilot's prior.

    With `tests_clocks`, the pilot's clock block is a hypothesis, and its variance is fitted too.
    """
    families = {SOUND_SPEED: family}
    if pilot.method.eofs.current:
        families[CURRENT] = family.current if family else None
    oceans = {name: _list_ocean_components(pilot, name, one) for name, one in families.items()}
    likelihood = _build_marginal_likelihood(pilot, oceans, tests_clocks)
    speed_count = len(oceans[SOUND_SPEED])
    variances, faults = likelihood.fit_variances(), pilot.method.faults
    fault_rows = range(speed_count, speed_count + len(faults) + bool(faults))
    clock_std, findings = pilot.method.clock_std, list[str]()
    if tests_clocks:  # their component follows those of the faults
        variances = _select_component(likelihood, variances, fault_rows.stop)
        clock_std *= float(variances[fault_rows.stop].sum().sqrt())
    if has_clocks := tests_clocks and clock_std > 0:
        findings.append(f"the clocks differ by about {1e3 * clock_std:.2g} ms; each was solved for")
    calibration, has_one_fault = None, has_clocks
    if faults:
        variances, evidence = _select_faults(pilot, likelihood, variances, fault_rows, family)
        calibration = evidence.build_calibration()
        findings += evidence.describe_faults()
        has_one_fault |= evidence.is_detected and not evidence.needs_all_faults
    lag_correlations = _compute_correlations(torch.tensor([0.0, pilot.lag]), pilot.lag)[:, 0, 1]
    fitted = {SOUND_SPEED: variances[:speed_count].numpy()}
    if CURRENT in oceans:
        fitted[CURRENT] = variances[-len(oceans[CURRENT]) :].numpy()
    return Hyperparameters(
        variances={key: (v.sum(axis=1), v @ lag_correlations.numpy()) for key, v in fitted.items()},
        calibration=calibration,
        clock_std=clock_std,
        findings=tuple(findings),
        has_faults=has_clocks or bool(calibration and calibration.is_detected),
        has_one_fault=has_one_fault,
    )


def fit_bias_std(pilot: Pilot) -> float:
    """Fit the size of the pilot's `BiasTerm` in seconds; 0 unless the picks clearly show one."""
    oceans = {SOUND_SPEED: _list_ocean_components(pilot, SOUND_SPEED, None)}
    likelihood = _build_marginal_likelihood(pilot, oceans, tests_clocks=False)
    row = [one.block for one in likelihood.components].index(pilot.problem.blocks[BIAS])
    variances = _select_component(likelihood, likelihood.fit_variances(), row)
    return pilot.method.bias_std * float(variances[row].sum().sqrt())


def _select_component(likelihood: MarginalLikelihood, variances: Tensor, row: int) -> Tensor:
    """Keep `variances` if the instruments' delays, component `row`, are needed; else refit."""
    without = likelihood.fit_variances(excluded=[row], start=variances)
    fitted, reduced = map(likelihood.compute_log_likelihood, (variances, without))
    return variances if fitted - reduced > MIN_CLOCK_ADVANTAGE else without


def _select_faults(
    pilot: Pilot,
    likelihood: MarginalLikelihood,
    variances: Tensor,
    rows: range,
    family: PriorFamily | None,
) -> tuple[Tensor, FaultEvidence]:
    """Weigh the faults, which are the components `rows`, against another ocean without any."""

    def compute_evidence(variances: Tensor) -> tuple[FaultEvidence, float]:
        variances = variances.index_fill(0, torch.tensor(rows[-1]), 0)
        shared = likelihood.compute_shared_likelihood(pilot.problem.blocks[CALIBRATION], variances)
        evidence = FaultEvidence(
            pilot.method.faults,
            shared,
            variances[rows[:-1], 0],
            CURRENT_PROBABILITIES[family is not None],
        )
        log_likelihood = likelihood.compute_log_likelihood(variances)
        return evidence, log_likelihood + evidence.compute_log_evidence()

    evidence, log_evidence = compute_evidence(variances)
    if family is None:
        return variances, evidence
    absent = (variances == 0).all(dim=1).nonzero()[:, 0].tolist()
    # From a new start, because a fit in which a fault has displaced a component stays there.
    ocean_only = likelihood.fit_variances(excluded=[*absent, *rows])
    whole_column = rows.start - 1
    is_uniform = 1 + ocean_only[1 : rows.start].sum(dim=1).argmax() == whole_column
    if is_uniform and family.original.is_trusted:
        # A change of the whole water column imitates a fault, and so hides its evidence.
        reduced = variances.index_fill(0, torch.tensor(whole_column), 0)
        if (alternative := compute_evidence(reduced))[0].probability > MIN_REPORTED_PROBABILITY:
            variances, (evidence, log_evidence) = reduced, alternative
            # The two differ by less than the error of a pilot that misses the noise. One fault
            # is then likelier than a change that many slices never showed.
            if pilot.typical_misfit > MAX_CONSISTENT_RATIO and not evidence.needs_all_faults:
                return variances, evidence
    advantage = likelihood.compute_log_likelihood(ocean_only) - log_evidence
    min_advantage = MIN_OCEAN_ADVANTAGE + EVIDENCE_ERROR * evidence.compute_log_evidence()
    if advantage > min_advantage or not evidence.is_detected:
        return ocean_only, compute_evidence(ocean_only)[0]
    return variances, evidence


def _list_ocean_components(pilot: Pilot, name: str, family: PriorFamily | None) -> list[Component]:
    """List the components of `family` for the block `name`, or else the one of its own prior."""
    kernel_count = len(_compute_correlations(torch.zeros(1), pilot.lag))
    static = torch.eye(kernel_count, dtype=torch.float64)[-1]
    varying = (1 - static) * SPECTRUM_RATIO ** torch.arange(kernel_count)
    fractions = SHARED_FRACTION * static + (1 - SHARED_FRACTION) * varying / varying.sum()
    factors = family.factors if family else [np.eye(pilot.problem.priors[name].size)]
    return [
        Component(
            pilot.problem.blocks[name],
            torch.from_numpy(factor),
            expected=variance * fractions,
            initial=max(variance, INITIAL_VARIANCE) * fractions,
        )
        for factor, variance in zip(
            factors, family.expected_variances if family else [1.0], strict=True
        )
    ]


def _build_marginal_likelihood(
    pilot: Pilot, oceans: dict[str, list[Component]], tests_clocks: bool
) -> MarginalLikelihood:
    """List the components: the sound speed's, each fault's scatter, other blocks, the current's."""
    problem, (likelihood, seconds) = pilot.problem, pilot.select_likelihood()
    correlations = _compute_correlations(seconds, pilot.lag)
    white, static = torch.eye(len(correlations), dtype=torch.float64)[[0, -1]]
    components = list(oceans[SOUND_SPEED])
    for name, block in problem.blocks.items():
        identity = torch.eye(problem.priors[name].size, dtype=torch.float64)
        if name == CALIBRATION:  # the first block
            initial = INITIAL_FAULT_VARIANCE * white
            components += [Component(block, row[None], 0 * white, initial) for row in identity]
        if name == CLOCK and tests_clocks:
            components.append(Component(block, identity, 0 * static, static))
        elif name == BIAS:
            components.append(Component(block, identity, 0 * white, white))
        elif name == MODEL_ERROR:  # partly a bias of the operator
            components.append(Component(block, identity, (white + static) / 2))
        elif name not in oceans:
            is_shared = name in (CALIBRATION, *problem.static_blocks)
            components.append(Component(block, identity, static if is_shared else white))
    return MarginalLikelihood(likelihood, correlations, components + oceans.get(CURRENT, []))


def _compute_correlations(seconds: Tensor, lag: float) -> Tensor:
    """Compute (kernel, slice, slice) correlations in time: white, decaying, and static."""
    identity = torch.eye(len(seconds), dtype=torch.float64)
    gaps = (seconds[:, None] - seconds).abs()
    decaying = [(-gaps / (step * lag)).exp() for step in TIME_SCALE_STEPS if lag > 0]
    return torch.stack([identity, *decaying, torch.ones_like(identity)])
