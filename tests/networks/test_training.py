import logging

import numpy as np
import pandas as pd
import pytest
import torch

import oat_na
from oat_na import InputError
from oat_na.io.fields import read_fields
from oat_na.networks import trainer
from oat_na.networks.examples import split_validation
from oat_na.raytracing.tracer import Tracer
from tests.oceans import build_arrays, build_profile, build_small_array, generate_ocean

TINY_RECIPE = {"surrogate": {"width": 16}, "training": {"examples": 0, "epochs": 3}}


def build_tiny_recipe(**training):
    return TINY_RECIPE | {"training": TINY_RECIPE["training"] | training}


def test_network_error_is_below_linear_error(model):
    assert model.scores["network"]["rms"] < 0.7 * model.scores["linear"]["rms"]


def test_seed_determines_weights(slices):
    first, repeated, reseeded = (
        oat_na.train(slices, build_small_array(), config=TINY_RECIPE | {"seed": seed})
        .surrogates["network"]
        .output_layer.weight
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, repeated) and not torch.equal(first, reseeded)


def test_set_network_training_is_deterministic(slices, tmp_path):
    many_rays = build_arrays(np.linspace(20, 280, 15), np.linspace(10, 290, 20))
    config = {"extends": "set", "set": {"steps": 15, "geometries": 1}}
    for name in "abc":
        oat_na.train(slices, many_rays, config=config, out=tmp_path / name)
    assert len({file.read_bytes() for file in tmp_path.glob("*/*.safetensors")}) == 1


@pytest.mark.parametrize(
    "regularizer",
    [{"spectral_norm": True}, {"jacobian_norm": 1.0}, {"taylor_pairs": 1.0}, {"sobolev": 1.0}],
)
def test_regularizer_changes_weights(slices, regularizer):
    plain, changed = (
        oat_na.train(slices, build_small_array(), config=build_tiny_recipe(**overrides)).surrogates[
            "network"
        ]
        for overrides in ({}, regularizer)
    )
    assert changed.output_layer.weight.isfinite().all()
    assert not torch.allclose(plain.output_layer.weight, changed.output_layer.weight)
    if "spectral_norm" in regularizer:
        assert all(
            abs(torch.linalg.matrix_norm(layer.weight, 2) - 1) < 0.1
            for layer in changed.hidden_layers
        )


@pytest.mark.parametrize("max_stalled_epochs", [1, 3])
def test_early_stopping_on_constant_validation_loss(slices, monkeypatch, max_stalled_epochs):
    steps = []
    monkeypatch.setattr(trainer.Trainer, "step", lambda self, loss: steps.append(loss))
    config = build_tiny_recipe(epochs=10, batch=1000, patience=max_stalled_epochs)
    oat_na.train(slices, build_small_array(), config=config)
    assert len(steps) == 1 + max_stalled_epochs


def test_selection_disables_harmful_regularizer(slices, caplog):
    config = build_tiny_recipe(
        select=True, jacobian_norm=1e4, spectral_norm=True, epochs=15, batch=32
    )
    with caplog.at_level(logging.INFO, "oat_na"):
        selected = oat_na.train(slices, build_small_array(), config=config).recipe.training
    assert len(caplog.messages) == 4 and selected.jacobian_norm == 0


def test_training_uses_supplied_labels(slices, truth, obs):
    labels = oat_na.simulate(slices, build_small_array()).isel(source=slice(None, None, -1))

    def add_delay(arrivals):
        return arrivals.assign(travel_time=arrivals["travel_time"] + 0.004)

    model = oat_na.train(
        slices, arrivals=add_delay(labels), config=build_tiny_recipe(epochs=30, batch=32)
    )
    assert oat_na.evaluate(oat_na.invert(add_delay(obs), model), truth)["rmse"] < 0.4
    with pytest.raises(InputError, match="has 10 slices"):
        oat_na.train(slices, arrivals=labels.isel(sample=slice(10)))


def test_paper_recipe_end_to_end(slices, truth, obs):
    model = oat_na.train(slices, build_small_array(), config="paper")
    assert model.recipe.training.spectral_norm and model.recipe.training.taylor_pairs
    scores = oat_na.evaluate(oat_na.invert(obs, model), truth)
    assert scores["rmse"] < 0.3 * scores["prior_rmse"]


def test_training_on_single_profile():
    depths = np.linspace(0, 300, 11)
    profile = build_profile(depths, 1500 + 0.02 * depths)
    geometry = build_arrays([50, 250], [40, 150, 260], 500)
    model = oat_na.train(profile, geometry, config=TINY_RECIPE)
    result = oat_na.invert(oat_na.simulate(profile + 1, geometry, noise=1e-5), model)
    assert result["sound_speed"].dims == ("sample", "depth")
    assert oat_na.evaluate(result, profile + 1)["rmse"] < 0.3


def test_validation_split_uses_time_blocks():
    series = (
        generate_ocean(400)
        .rename(sample="time")
        .assign_coords(time=pd.date_range("2020", periods=400, freq="h"))
    )
    is_validation = split_validation(read_fields(series), 0.15, seed=0)
    assert is_validation.sum() == 60 and np.count_nonzero(np.diff(is_validation)) <= 12


def test_validation_split_keeps_duplicates_together():
    duplicates = generate_ocean(100).isel(sample=np.tile(np.arange(100), 3))
    is_validation = split_validation(read_fields(duplicates), 0.15, seed=0).reshape(3, 100)
    assert is_validation.any() and (is_validation == is_validation[0]).all()


@pytest.mark.parametrize("extends", ["default", "set"])
def test_resumed_training_reproduces_model(slices, tmp_path, monkeypatch, extends):
    config = {"extends": extends, "training": {"examples": 300, "epochs": 5, "spectral_norm": True}}
    if extends == "set":
        config |= {"training": {"examples": 300}, "set": {"steps": 10, "geometries": 3}}
    oat_na.train(slices, build_small_array(), config=config, out=tmp_path / "uninterrupted")
    steps, original_step = [], trainer.Trainer.step

    def interrupt_seventh_step(self, loss):
        steps.append(1)
        if len(steps) == 7:
            raise KeyboardInterrupt
        original_step(self, loss)

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(trainer.Trainer, "step", interrupt_seventh_step)
    with pytest.raises(KeyboardInterrupt):
        oat_na.train(slices, build_small_array(), config=config, out=tmp_path / "resumed")
    assert not (tmp_path / "resumed").exists()
    monkeypatch.delattr(Tracer, "compute_times")  # the labels must come from checkpoints
    oat_na.train(slices, build_small_array(), config=config, out=tmp_path / "resumed")
    manifests = [path.read_text() for path in tmp_path.glob("*/model.json")]
    assert len(steps) == 11 and manifests[0] == manifests[1] and len([*tmp_path.iterdir()]) == 2
