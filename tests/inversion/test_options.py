"""Every option of `invert` changes the answer, or is refused."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import oat_na
from oat_na import InputError
from oat_na.core.recipe import InversionSettings
from tests.oceans import build_reciprocal_rays

ADAM = {"solver": "adam", "iterations": 100}
# A value for each key of [inversion] that differs from the default.
ALTERNATIVES = {
    "operator": "linear",
    "solver": "adam",
    "iterations": 1,
    "learning_rate": 0.01,
    "tolerance": 1.0,
    "basis": "grid",
    "regularization": "covariance",
    "weight": 4.0,
    "l1": 1.0,
    "total_variation": 1.0,
    "boundary": 10.0,
    "time_scale": 36_000.0,
    "current_std": 0.01,
    "adapt": False,
    "robust": False,
    "operator_error": "none",
    "inflation": 1.0,
}


@pytest.fixture(scope="module")
def series(truth, obs):
    """Three hourly slices of warm water, with both directions of each ray."""
    fields = (truth.isel(sample=[0, 1, 2]) + 4).rename(sample="time")
    fields = fields.assign_coords(time=pd.date_range("2020", periods=3, freq="h"))
    geometry = build_reciprocal_rays(obs["source_depth"].values, obs["receiver_depth"].values)
    return oat_na.simulate(fields.assign(current=0.2), geometry, noise=1e-4)


def compute_times(speed, rays):
    return torch.tensor(rays.lengths) / speed.mean(dim=(-2, -1))[..., None]


def assert_different(actual, reference):
    assert max(abs(actual[key] - reference[key]).max() for key in ("sound_speed", "current")) > 1e-3


def test_every_recipe_key_has_an_alternative():
    assert ALTERNATIVES.keys() == InversionSettings.model_fields.keys()


@pytest.mark.parametrize("base", [{}, ADAM], ids=["gauss-newton", "adam"])
@pytest.mark.parametrize("key", ALTERNATIVES)
def test_recipe_key_is_honoured_or_refused(series, model, base, key):
    value = "gauss-newton" if key == "solver" and base else ALTERNATIVES[key]
    config = {"inversion": base | {key: value}}
    if key in (("time_scale", "adapt") if base else ("learning_rate",)):
        with pytest.raises(InputError, match=f"inversion.{key} has no effect"):
            oat_na.invert(series, model, config=config)
    else:
        reference = oat_na.invert(series, model, config={"inversion": base})
        assert_different(oat_na.invert(series, model, config=config), reference)


@pytest.mark.parametrize("name", ["refine", "init", "position_std", "clock_std", "operator"])
def test_argument_changes_answer(series, model, truth, name):
    value = {
        "refine": True,
        "init": truth.isel(sample=[0]),
        "position_std": 1.0,
        "clock_std": 1e-3,
        "operator": lambda speed: compute_times(speed, model.rays),
    }[name]
    assert_different(oat_na.invert(series, model, **{name: value}), oat_na.invert(series, model))


def test_weight_is_continuous_at_one(obs, model, result):
    actual = oat_na.invert(obs, model, config={"inversion": {"weight": 1.000001}})
    np.testing.assert_allclose(actual["sound_speed"], result["sound_speed"], rtol=0, atol=1e-3)


@pytest.mark.parametrize("position_std", [0, 2])
def test_operator_with_ssp_needs_no_model(obs, slices, position_std):
    rays, true_speed = oat_na.read_rays(obs), 1498.0
    lengths = oat_na.simulate(0 * slices.isel(sample=[0]) + true_speed, obs, noise=1e-5)
    result = oat_na.invert(
        lengths,
        ssp=slices,
        operator=lambda speed: compute_times(speed, rays),
        position_std=position_std,
    )
    error = 0.6 if position_std else 0.01
    assert float(result["sound_speed"].mean()) == pytest.approx(true_speed, abs=error)
    assert ("receiver_depth_std" in result) == bool(position_std)


def test_result_records_settings_in_effect(obs, model):
    result = oat_na.invert(obs, model, config={"inversion": ADAM})
    assert json.loads(result.attrs["recipe"])["inversion"]["time_scale"] == 0


@pytest.mark.parametrize(
    ("inversion", "arguments", "message"),
    [
        ({"time_scale": 100}, {}, "has no time dimension"),
        ({"time_scale": 100}, {"independent": True}, "independent contradicts"),
        (ADAM, {"clock_std": 1e-3}, "adam solver cannot solve for the unknown 'clock'"),
        (ADAM, {"position_std": 1}, "adam solver cannot solve for the unknown 'position'"),
        ({"inflation": 2}, {"position_std": 1}, "inflation applies to a surrogate"),
        ({"regularization": "lasso"}, {}, "must be one of mixture, covariance, l2"),
        ({}, {"operator": lambda speed: speed}, r"must return \(1, 72\)"),
        ({}, {"clock_std": -1}, "must be a standard deviation"),
    ],
)
def test_option_without_effect_is_refused(obs, model, inversion, arguments, message):
    with pytest.raises(InputError, match=message):
        oat_na.invert(obs, model, config={"inversion": inversion}, **arguments)
