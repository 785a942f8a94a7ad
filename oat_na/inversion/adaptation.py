"""Empirical Bayes: fitting the prior, the noise and the instruments' faults to a whole record.

1. A pilot inversion tests the method as it is. A prior from few slices is refitted at once.
2. If the pilot does not fit, or shows a fault, other wirings are tried, and then free faults.
3. Unless one gross fault explains it, the tracer repeats the pilot in a basis that admits other
   oceans, and an unusual ocean is weighed against the faults. If neither suffices, both are fitted.
"""

from dataclasses import replace

import numpy as np

from oat_na.core.arrays import IntArray
from oat_na.core.calibration import CLOCK_OFFSET
from oat_na.core.observations import Observations
from oat_na.core.volume_grid import VolumeGrid
from oat_na.inversion.diagnostics import MAX_SCATTER
from oat_na.inversion.faults import build_calibration
from oat_na.inversion.hyperparameters import Hyperparameters, fit_bias_std, fit_hyperparameters
from oat_na.inversion.method import Method, Stage
from oat_na.inversion.pilot import Pilot, select_pilot_rows
from oat_na.inversion.wiring import find_miswiring
from oat_na.operators.base import SOUND_SPEED, Acoustics
from oat_na.operators.bias import BIAS
from oat_na.operators.calibration import select_possible_faults
from oat_na.operators.current import CURRENT
from oat_na.operators.multipath import count_multipath_bounces
from oat_na.operators.survey import is_moving_survey, linearize_survey
from oat_na.priors.adaptation import PriorFamily, add_mesoscale_variation, extend_in_range

WIRING_SLICE_COUNT = 2
INTERNAL_WAVE_FRACTION = 3e-5  # of a travel time: a first guess at their effect, 5 ms at 250 km
# A clock for each instrument, in a pilot whose faults are absent or free. The fit rescales it.
TESTED_CLOCK_STDS_S = {False: 1e-4, True: 5e-4}
TESTED_BIAS_STD_S = 3e-4  # likewise
MAX_TESTED_CLOCK_COUNT = 100  # more would multiply the unknowns of a slice
# Of `Pilot.compute_instrument_bias`, which an operator's own bias raises to about 1.
MAX_INSTRUMENT_BIAS = 3.0
# Beyond this `Pilot.typical_amplitude`, a linearization at the wrong hypothesis cannot judge the
# other, and a single fault that explains the picks is believed.
GROSS_AMPLITUDE = 2.8


def adapt_method(observations: Observations, method: Method) -> Method:
    """Fit `method` to `observations`: a whole record, or the slices of `select_pilot_rows`."""
    if method.stages[0].acoustics.is_traced and np.isfinite(observations.times).any():
        method = _select_multipath(observations, method)
    if method.stages[0].acoustics.multipath_bounces == 0 and method.recipe.inversion.adapt:
        return _fit_sound_channel(observations, method)
    is_survey = is_moving_survey(observations.rays, method.eofs.grid)
    if is_survey and method.stages[0].acoustics.is_traced:
        method = _linearize_survey(observations, method)
    if not method.recipe.inversion.adapt or np.isnan(observations.times).all():
        return fit_noise(observations, method)
    if is_survey and method.stages[0].acoustics.is_averaged:  # whose pilots cost little
        return _fit_bias(observations, _fit_record(observations, method))
    return _fit_record(observations, method)


def _select_multipath(observations: Observations, method: Method) -> Method:
    if (bounces := count_multipath_bounces(observations, method.eofs)) is None:
        return method
    stage = Stage(Acoustics(multipath_bounces=bounces), method.gauss_newton)
    noise = max(method.noise, INTERNAL_WAVE_FRACTION * float(np.nanmedian(observations.times)))
    return replace(method, stages=[stage], noise=noise)


def _fit_sound_channel(observations: Observations, method: Method) -> Method:
    """Fit only the noise and the time scale.

    At long range the errors of ray theory persist through a record, and would be taken for a fault
    or for another prior. A current that is uniform over the section is negligible unless stated.
    """
    faults = tuple(fault for fault in method.faults if fault.is_stated)
    method = replace(method, faults=faults, calibration=build_calibration(faults, is_free=True))
    if method.adapts_prior:
        method = method.replace_eofs(add_mesoscale_variation(method.eofs, observations.rays))
    pilot = Pilot.run(observations, _select_rows(observations, method), method)
    return _apply_fit(observations, method, pilot, None, fit_hyperparameters(pilot, None))


def _linearize_survey(observations: Observations, method: Method) -> Method:
    if (acoustics := linearize_survey(observations, method.eofs, method.position_std)) is None:
        return method
    # A steep ray measures too few modes to tell the regimes of a mixture apart.
    method = (
        method.replace_eofs(replace(method.eofs, mixture=None)) if method.adapts_prior else method
    )
    return replace(method, stages=[Stage(acoustics, method.gauss_newton)])


def _fit_bias(observations: Observations, method: Method) -> Method:
    """Test for a `BiasTerm` on slices from all over the record, whose positions cannot hide it."""
    rows = _select_rows(replace(observations, seconds=None), method)
    pilot = Pilot.run(observations, rows, replace(method, bias_std=TESTED_BIAS_STD_S))
    if BIAS not in pilot.problem.blocks:
        return method
    if np.count_nonzero(pilot.problem.priors[BIAS].variance) == 1:
        # With one instrument it cannot be told from the ocean, so its usual size is assumed.
        return replace(method, bias_std=TESTED_BIAS_STD_S)
    if (bias_std := fit_bias_std(pilot)) <= method.noise:  # which was estimated with it included
        return method
    finding = (
        f"the instruments' delays wander by about {1e3 * bias_std:.2g} ms; each was solved for"
    )
    findings = (*method.findings, finding)
    return replace(method, bias_std=bias_std, noise=pilot.method.noise, findings=findings)


def _fit_record(observations: Observations, method: Method) -> Method:
    faults = select_possible_faults(method.faults, observations.rays, bool(method.position_std))
    method = replace(method, faults=faults, calibration=build_calibration(faults, is_free=False))
    acoustics, rows, family = method.stages[0].acoustics, _select_rows(observations, method), None
    if method.adapts_prior and acoustics.set_network is None:
        if acoustics.is_traced:
            method = method.replace_eofs(extend_in_range(method.eofs, observations.rays))
        current = method.eofs.current or method.eofs
        if method.is_range_mean or not (method.eofs.is_trusted and current.is_trusted):
            family = PriorFamily.from_eofs(method.eofs, acoustics.surrogate is None, method.recipe)
    pilot = Pilot.run(observations, rows, method.replace_eofs(family.eofs) if family else method)
    method = replace(method, noise=pilot.method.noise, typical_misfit=pilot.typical_misfit)
    is_biased = (
        _can_test_clocks(observations, method)
        and pilot.compute_instrument_bias(observations.rays) > MAX_INSTRUMENT_BIAS
    )
    if pilot.is_consistent and not is_biased:
        if not (family or faults or _needs_time_scale(method, pilot)):
            return method
        fit = fit_hyperparameters(pilot, family)
        if not fit.has_faults:
            return _apply_fit(observations, method, pilot, family, fit)
    return _find_cause(observations, rows, method, pilot, is_refitted=family is not None)


def fit_noise(observations: Observations, method: Method) -> Method:
    """Estimate only the noise, if any pick states none."""
    if not observations.has_unstated_noise:
        return method
    return Pilot.run(
        observations, _select_rows(observations, method), method, is_smoothed=True
    ).method


def _find_cause(
    observations: Observations, rows: IntArray, method: Method, first: Pilot, is_refitted: bool
) -> Method:
    """Explain why the `first` pilot does not fit: by the wiring, by faults or by the prior."""
    typical = first.statistics.amplitude.argsort()[len(first.picks) // 3 :][:WIRING_SLICE_COUNT]
    if pattern := find_miswiring(observations, first.method, first.picks[typical]):
        return replace(method, miswiring=pattern, calibration=None)

    acoustics = method.stages[0].acoustics
    if acoustics.set_network:  # which cannot carry the uncertainty of a fault
        method = method.use_tracer()
    expanded, family = method.expand_prior(observations.rays)
    tests_clocks = _can_test_clocks(observations, method)

    def fit_pilot(
        method: Method, family: PriorFamily | None, is_free: bool
    ) -> tuple[Pilot, Hyperparameters]:
        clock_std = TESTED_CLOCK_STDS_S[is_free] if tests_clocks else method.clock_std
        calibration = build_calibration(method.faults, is_free)
        pilot = Pilot.run(
            observations, rows, replace(method, calibration=calibration, clock_std=clock_std)
        )
        return pilot, fit_hyperparameters(pilot, family, tests_clocks)

    corrected, is_gross = None, first.typical_amplitude > GROSS_AMPLITUDE
    if family is None or (method.faults and not is_refitted):
        pilot, fit = fit_pilot(method, None, is_free=True)
        candidate = _apply_fit(observations, method, pilot, None, fit)
        check = Pilot.run(observations, rows, candidate)
        if family is None or check.is_consistent:
            corrected = _record_fit(candidate, check)
            if family is None or not fit.has_faults or (is_gross and fit.has_one_fault):
                return corrected
    # Faults that are held at zero keep the pilot near the ocean, unless they are gross.
    pilot, fit = fit_pilot(expanded, family, is_free=False)
    is_ocean = not fit.has_faults and pilot.typical_amplitude < GROSS_AMPLITUDE
    if corrected and not is_ocean:
        return corrected
    if method.faults and (not is_ocean or (is_gross and is_refitted)):
        pilot, fit = fit_pilot(expanded, family, is_free=True)
    if not is_refitted:
        finding = "the ocean is unlike the training slices, so the prior was fitted to the picks"
        if acoustics.surrogate is not None:
            finding += " and the tracer replaced the network"
        expanded = replace(expanded, findings=(finding,))
    return _record_fit(_apply_fit(observations, expanded, pilot, family, fit), pilot)


def _record_fit(method: Method, pilot: Pilot) -> Method:
    """Record how well the last `pilot` of `method` fits."""
    if pilot.statistics.scatter.nanmedian() > MAX_SCATTER:
        finding = "no ocean, clock, range, tilt or wiring that was tried explains the picks"
        return replace(method, is_unexplained=True, findings=(finding,))
    return replace(method, typical_misfit=pilot.typical_misfit)


def _can_test_clocks(observations: Observations, method: Method) -> bool:
    instrument_count = sum(map(len, observations.rays.instrument_labels))
    is_moored = observations.rays.on_section or isinstance(method.eofs.grid, VolumeGrid)
    is_array = is_moored and 2 < instrument_count <= MAX_TESTED_CLOCK_COUNT
    return is_array and CLOCK_OFFSET in method.faults


def _apply_fit(
    observations: Observations,
    method: Method,
    pilot: Pilot,
    family: PriorFamily | None,
    fit: Hyperparameters,
) -> Method:
    """Give `method` the fitted faults, and the fitted prior of `family` or else a time scale."""
    settings, current = method.recipe.prior, method.eofs.current
    if family:
        eofs = family.build_eofs(*fit.variances[SOUND_SPEED], pilot.lag, settings)
        if family.current:
            current = family.current.build_eofs(*fit.variances[CURRENT], pilot.lag, settings)
        method = method.replace_eofs(replace(eofs, current=current))
    elif _needs_time_scale(method, pilot):
        dynamics = fit.build_dynamics(SOUND_SPEED, method.prior.size, pilot.lag)
        method = replace(method, prior=replace(method.prior, dynamics=dynamics))
        if current:
            dynamics = fit.build_dynamics(CURRENT, len(current.basis), pilot.lag)
            method = replace(
                method, eofs=replace(method.eofs, current=replace(current, dynamics=dynamics))
            )
    calibration = None if method.stages[0].acoustics.set_network else fit.calibration
    findings = (*method.findings, *fit.findings)
    method = replace(
        method,
        calibration=calibration,
        clock_std=fit.clock_std,
        noise=pilot.method.noise,
        findings=findings,
    )
    if method.prior.dynamics and pilot.statistics.misfit.isnan().all():
        return fit_noise(observations, method)  # few picks show their noise only between slices
    return method


def _needs_time_scale(method: Method, pilot: Pilot) -> bool:
    is_learned = method.recipe.inversion.time_scale == "learned"
    return is_learned and method.prior.dynamics is None and pilot.lag > 0


def _select_rows(observations: Observations, method: Method) -> IntArray:
    counts, seconds = np.isfinite(observations.times).sum(axis=1), observations.seconds
    rows = np.flatnonzero(counts)
    if seconds is not None:
        rows = rows[seconds[rows].argsort(kind="stable")]
    pick_count, is_series = int(counts[rows].mean()), seconds is not None
    return rows[select_pilot_rows(len(rows), pick_count, is_series, method.eofs.grid)]
