"""Tests that every registered operator term must pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import oat_na
from oat_na.core.calibration import CLOCK_OFFSET, RANGE_OFFSET, RECEIVER_TILT, UNIFORM_CURRENT
from oat_na.core.picks import Picks
from oat_na.execution.devices import CPU, select_device
from oat_na.inversion.faults import build_calibration
from oat_na.io.arrivals import read_arrivals
from oat_na.io.fields import read_fields
from oat_na.networks.set_network import SetNetwork
from oat_na.operators.base import Acoustics, Boundaries, TermContext
from oat_na.operators.multipath import MultipathTerm
from oat_na.operators.reciprocity import find_reciprocal_pairs
from oat_na.operators.registry import TERMS
from oat_na.operators.survey import linearize_survey
from oat_na.priors.eof import build_covariance_prior, fit_eof_model
from tests.oceans import build_reciprocal_rays, build_small_array

# The multipath term selects its rays by the picks, and is tested through whole inversions.
LABELLED_TERMS = [term for term in TERMS if term is not MultipathTerm]
pytestmark = pytest.mark.parametrize("term_class", LABELLED_TERMS, ids=lambda term: term.__name__)


@pytest.fixture(scope="module")
def contexts(model, slices, truth):
    """Contexts that between them enable every term."""
    series = truth.isel(sample=[0, 1]).rename(sample="time")
    series = series.assign_coords(time=pd.date_range("2020", periods=2, freq="h"))
    reciprocal = build_reciprocal_rays([40, 150, 260])
    horizontal = {"source_x": ("source", [0.0, 900]), "source_y": ("source", [0.0, -700])}
    horizontal |= {"receiver_x": ("receiver", [800.0, 0]), "receiver_y": ("receiver", [90.0, 600])}
    network = xr.Dataset(coords=horizontal | {"source_depth": 20.0, "receiver_depth": 250.0})

    calibration = build_calibration(
        (CLOCK_OFFSET, RANGE_OFFSET, RECEIVER_TILT, UNIFORM_CURRENT), True
    )

    def build_context(fields, geometry, eofs, acoustics):
        arrivals = oat_na.simulate(fields, geometry) if fields else geometry
        observations = read_arrivals(arrivals)
        pairs, prior = find_reciprocal_pairs(observations, eofs), build_covariance_prior(eofs)
        return TermContext(
            observations,
            eofs,
            prior,
            model.recipe,
            acoustics,
            pairs,
            2,
            1e-3,
            1e-4,
            Boundaries(0.0, 0.0),
            CPU,
            calibration,
            eofs.grid,
        )

    def compute_times(speed):
        return torch.tensor(model.rays.lengths) / speed.mean(dim=(-2, -1))[..., None]

    angle = np.arange(1000) * 0.7
    shots = pd.DataFrame({"source_x": 6 * np.cos(angle), "source_y": 5 * np.sin(angle)}) * 1e3
    shots = shots.assign(source_depth=5.0, receiver_x=0.0, receiver_y=0.0, receiver_depth=4000.0)
    shots = shots.assign(path="direct", time=pd.date_range("2020", periods=1000, freq="s"))
    profile = pd.DataFrame({"depth": np.linspace(0, 4100, 9), "sound_speed": 1500.0})
    deep_eofs = fit_eof_model(read_fields(profile), model.recipe)
    survey = build_context(None, shots.assign(travel_time=4.6), deep_eofs, Acoustics())

    bouncing = oat_na.eigenrays(slices, build_small_array(), bottom_bounces=1)
    charted = build_context(series, bouncing, model.prior, Acoustics())
    charted = replace(charted, boundaries=Boundaries(0.2, 0.5))
    rays = charted.observations.rays
    lengths = torch.tensor(rays.lengths)
    straight = Acoustics(function=lambda c: lengths / c.mean(dim=(-2, -1))[..., None], rays=rays)

    section = series, build_small_array(), model.prior
    profiles = fit_eof_model(read_fields(slices.mean("range")), model.recipe)
    return [
        build_context(series, reciprocal, model.prior, Acoustics()),
        build_context(series.mean("range"), network, profiles, Acoustics()),
        build_context(*section, Acoustics(surrogate=model.surrogates["network"], rays=model.rays)),
        build_context(*section, Acoustics(function=compute_times, rays=model.rays)),
        build_context(*section, Acoustics(set_network=SetNetwork(len(model.prior.basis)))),
        charted,
        replace(charted, acoustics=straight),
        replace(survey, acoustics=linearize_survey(survey.observations, deep_eofs, 2)),
    ]


def build_cases(term_class, contexts, device=CPU):
    """Return the term, a state and picks, for each context to which the term applies."""
    cases, generator = [], torch.Generator().manual_seed(0)
    for context in contexts:
        if term := term_class.from_context(replace(context, device=device)):
            picks = Picks.from_observations(context.observations, np.arange(2))
            if context.pairs:
                picks = replace(picks, reciprocal_slot=torch.tensor(context.pairs.reciprocal_slot))
            priors = {"sound_speed": context.prior} | term.priors
            state = {
                name: 0.3 * torch.randn(2, prior.size, generator=generator).double()
                for name, prior in priors.items()
            }
            cases.append((term, state, picks))
    assert cases, f"no context enables {term_class.__name__}"
    return cases


def predict_times(term, state, picks):
    return term.predict({name: z[:, None] for name, z in state.items()}, picks)[:, 0]


def test_jacobian_matches_finite_differences(term_class, contexts):
    generator, step = torch.Generator().manual_seed(1), 0.05
    for term, state, picks in build_cases(term_class, contexts):
        linearization = term.linearize(state, picks)
        assert linearization.jacobians.keys() == term.priors.keys()
        predicted = predict_times(term, state, picks)
        torch.testing.assert_close(
            linearization.times, predicted, atol=1e-7, rtol=0, equal_nan=True
        )
        for name, jacobian in linearization.jacobians.items():
            direction = torch.randn(state[name].shape, generator=generator).double()
            after, before = (
                predict_times(term, state | {name: state[name] + size * direction}, picks)
                for size in (step, -step)
            )
            expected = (after - before) / (2 * step)
            error = ((jacobian.double() @ direction[..., None])[..., 0] - expected).abs()
            assert error.nanquantile(0.9) < 0.02 * expected.square().nanmean().sqrt()


def test_missing_picks_do_not_affect_others(term_class, contexts):
    for term, state, picks in build_cases(term_class, contexts):
        expected, times = term.linearize(state, picks), picks.times.clone()
        times[0, ::3] = times[1] = torch.nan
        present, slots = replace(picks, times=times).drop_missing()
        actual = term.linearize(state, present)
        torch.testing.assert_close(
            actual.times[0], expected.times[0, slots[0]], atol=2e-5, rtol=0, equal_nan=True
        )
        assert all(jacobian.isfinite().all() for jacobian in actual.jacobians.values())


def test_other_device_matches_cpu(term_class, contexts, device):
    device = select_device(device)
    cases = (build_cases(term_class, contexts, one)[0] for one in (CPU, device))
    (reference, state, picks), (term, *_) = cases
    expected = reference.linearize(state, picks)
    state, picks = {name: z.to(device) for name, z in state.items()}, picks.to(device)
    actual = term.linearize(state, picks)
    for times in (actual.times, predict_times(term, state, picks)):
        assert times.device.type == device.type
        torch.testing.assert_close(times.cpu(), expected.times, atol=1e-6, rtol=0, equal_nan=True)
    for name, jacobian in actual.jacobians.items():
        assert jacobian.device.type == device.type
        torch.testing.assert_close(jacobian.cpu(), expected.jacobians[name], atol=1e-7, rtol=1e-3)
