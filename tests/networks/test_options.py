"""Every option of `train` and `redatum` changes the result or raises an InputError."""

from functools import cache

import pandas as pd
import pytest
import torch

import oat_na
from oat_na import InputError
from oat_na.core.recipe import SetSettings, SurrogateSettings, SymaeSettings, TrainingSettings
from oat_na.io.recipes import RECIPE_DIRECTORY
from oat_na.networks import training
from tests.networks.test_redatum import generate_random_records
from tests.oceans import add_pings, build_arrays, build_small_array, generate_ocean

# Every key takes effect in this recipe.
BASE_RECIPE = {
    "prior": {"widen": False, "regimes": 1},
    "surrogate": {"width": 8},
    "training": {"examples": 0, "epochs": 4, "batch": 16, "taylor_pairs": 1.0},
    "symae": {"coherent": 4, "nuisance": 4, "width": 8, "steps": 3},
}
SET_RECIPE = {"set": {"steps": 12, "geometries": 1}}
TRAINING_CHANGES = {
    "seed": 1,
    "surrogate.inputs": "grid",
    "surrogate.physics": False,
    "surrogate.layers": 1,
    "surrogate.width": 4,
    "training.examples": 50,
    "training.validation": 0.4,
    "training.epochs": 2,
    "training.batch": 8,
    "training.learning_rate": 0.01,
    "training.weight_decay": 0.5,
    "training.loss": "mse",
    "training.spectral_norm": True,
    "training.jacobian_norm": 1.0,
    "training.taylor_pairs": 0.0,
    "training.neighbours": 2,
    "training.sobolev": 1.0,
    "set.steps": 2,
    "set.geometries": 2,
}
SYMAE_CHANGES = {
    "seed": 1,
    "symae.coherent": 5,
    "symae.nuisance": 5,
    "symae.width": 5,
    "symae.dropout": 0.1,
    "symae.dropout_kind": "bernoulli",
    "symae.anchor": 0.0,
    "symae.steps": 2,
    "symae.learning_rate": 0.1,
}
# These need a setup of their own, in test_training.py and raytracing/test_bellhop.py.
KEYS_TESTED_ELSEWHERE = {"training.patience", "training.select", "training.labels"}


def override_key(recipe, key, value):
    section, _, name = key.partition(".")
    return recipe | {section: recipe[section] | {name: value} if name else value}


@cache
def train_weights(has_set_network, key="seed", value=0):
    config = override_key(BASE_RECIPE | (SET_RECIPE if has_set_network else {}), key, value)
    model = oat_na.train(generate_ocean(40), build_arrays([50, 250], [40, 260]), config=config)
    network = model.set_network or model.surrogates["network"]
    return torch.nn.utils.parameters_to_vector(network.parameters())


def test_every_recipe_key_is_covered():
    sections = {
        "surrogate": SurrogateSettings,
        "training": TrainingSettings,
        "set": SetSettings,
        "symae": SymaeSettings,
    }
    keys = {f"{section}.{key}" for section, cls in sections.items() for key in cls.model_fields}
    assert keys | {"seed"} == {*TRAINING_CHANGES, *SYMAE_CHANGES, *KEYS_TESTED_ELSEWHERE}


@pytest.mark.parametrize(("key", "value"), TRAINING_CHANGES.items())
def test_training_key_changes_weights(key, value):
    has_set_network = key.startswith("set.")
    weights = train_weights(has_set_network, key, value)
    assert weights.isfinite().all()
    assert not torch.equal(weights, train_weights(has_set_network))


@pytest.mark.parametrize(("key", "value"), SYMAE_CHANGES.items())
def test_symae_key_changes_records(key, value):
    default, changed = (
        oat_na.redatum(generate_random_records(), config=config)
        for config in (BASE_RECIPE, override_key(BASE_RECIPE, key, value))
    )
    assert not changed.equals(default)


@pytest.mark.parametrize("option", ["model", "window", "reference", "config"])
def test_redatum_option_changes_times(option, exact, model, slices):
    times = pd.date_range("2020", periods=exact.sizes["sample"], freq="h")
    pings = add_pings(exact).drop_vars("sample", errors="ignore").rename(sample="time")
    pings = pings.assign_coords(time=times)
    build_value = {
        "model": lambda: oat_na.train(slices, build_small_array(), config=BASE_RECIPE),
        "window": lambda: "2h",
        "reference": lambda: (1, 2),
        "config": lambda: override_key(BASE_RECIPE, "symae.steps", 2),
    }[option]
    options = {"model": model, "config": BASE_RECIPE}
    default = oat_na.redatum(pings, **options)
    changed = oat_na.redatum(pings, **options | {option: build_value()})
    assert not changed["travel_time"].equals(default["travel_time"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"surrogate": {"layers": 0, "width": 8}}, "surrogate.width .* surrogate.layers = 0"),
        ({"extends": "set", "training": {"epochs": 3}}, "training.epochs .* surrogate.layers = 0"),
        ({"training": {"neighbours": 3}}, "training.neighbours .* training.taylor_pairs = 0"),
        ({"training": {"select": True}}, "training.select has no effect"),
        ({"extends": "bellhop", "training": {"examples": 9}}, "training.examples .* 'bellhop'"),
        ({"training": {"examples": 10**6}}, "training.examples is 1000000, .* 72 rays"),
        ({"set": {"geometries": 3}}, "set.geometries .* set.steps = 0"),
    ],
)
def test_train_rejects_ineffective_key(config, message, slices):
    with pytest.raises(InputError, match=message):
        oat_na.train(slices, build_small_array(), config=config)


def test_train_rejects_ineffective_key_in_file(slices, tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_text('extends = "gauss-markov"\n[training]\nbatch = 7\n')
    with pytest.raises(InputError, match=r"training\.batch has no effect"):
        oat_na.train(slices, build_small_array(), config=path)


def test_train_accepts_inherited_values(slices, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_LABEL_COUNT", 1000)
    path = tmp_path / "recipe.toml"
    default_text = (RECIPE_DIRECTORY / "default.toml").read_text()
    path.write_text(default_text.replace("layers = 2", "layers = 0"))
    assert oat_na.train(slices, build_small_array(), config=path).recipe.surrogate.layers == 0


def test_train_rejects_ineffective_option(slices, obs):
    for options, message in [
        ({"force": True}, "force=True has no effect without out"),
        ({"device": "meta", "config": "set"}, "device='meta' has no effect"),
        ({"arrivals": obs, "config": "bellhop"}, "training.labels .* --arrivals"),
        ({"arrivals": obs, "config": {"training": {"examples": 9}}}, "examples .* --arrivals"),
    ]:
        with pytest.raises(InputError, match=message):
            oat_na.train(slices, build_small_array(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symae": "symae.safetensors", "config": "default"}, "--config .* saved SymAE"),
        ({"symae": "symae.safetensors", "model": "model"}, "--model .* saved SymAE"),
        ({"model": "model"}, "--model .* records"),
        ({"window": "10min"}, "--window .* records"),
        ({"config": {"symae": {"dropout": 0, "dropout_kind": "bernoulli"}}}, "dropout_kind"),
    ],
)
def test_redatum_rejects_ineffective_option(options, message):
    with pytest.raises(InputError, match=message):
        oat_na.redatum(generate_random_records(), **options)


def test_redatum_rejects_anchor_for_times(exact, model):
    with pytest.raises(InputError, match=r"symae\.anchor has no effect with travel times"):
        oat_na.redatum(add_pings(exact), model, config={"symae": {"anchor": 2.0}})
