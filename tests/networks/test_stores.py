"""New files keep the tensor keys of format 1, whatever the attributes are named."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import oat_na
from oat_na.io.recipes import load_recipe
from oat_na.io.symae_store import read_symae, write_symae
from oat_na.networks.set_network import SetNetwork
from tests.networks.test_redatum import generate_random_records

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"
# The keys that format 1 gives the two networks that have no stored fixture.
FORMAT_1_KEYS = json.loads(Path(__file__).with_name("format_1_keys.json").read_text())


def load_weights(directory):
    (path,) = directory.glob("weights-*.safetensors")
    return load_file(path)


def assert_tensors_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def stored_model():
    return oat_na.load_model(STORED_DIRECTORY / "model")


def test_model_round_trip_preserves_tensors(stored_model, tmp_path):
    stored_model.save(tmp_path)
    assert_tensors_equal(load_weights(tmp_path), load_weights(STORED_DIRECTORY / "model"))


def test_times_symae_round_trip_preserves_tensors(tmp_path):
    source, target = STORED_DIRECTORY / "symae.safetensors", tmp_path / "symae.safetensors"
    write_symae(read_symae(source), target)
    assert_tensors_equal(load_file(target), load_file(source))


def test_set_network_keys(stored_model, tmp_path):
    network = SetNetwork(len(stored_model.prior.basis))
    recipe = load_recipe({"set": {"steps": 1}}, stored_model.recipe)
    replace(stored_model, recipe=recipe, set_network=network).save(tmp_path)
    keys = sorted(key for key in load_weights(tmp_path) if key.startswith("set."))
    assert keys == FORMAT_1_KEYS["set_network"]
    assert_tensors_equal(oat_na.load_model(tmp_path).set_network.state_dict(), network.state_dict())


def test_records_symae_keys(tmp_path):
    records, path = generate_random_records(), tmp_path / "symae.safetensors"
    expected = oat_na.redatum(records, config={"symae": {"steps": 1}}, save=path)
    assert sorted(load_file(path)) == FORMAT_1_KEYS["records_symae"]
    assert oat_na.redatum(records, symae=path).equals(expected)
