import json

import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io.recipes import list_recipe_names, load_recipe


def test_saved_model_reproduces_result(model, obs, result, tmp_path):
    model.save(tmp_path)
    xr.testing.assert_equal(oat_na.invert(obs, tmp_path), result)


def test_overwrite_requires_force_and_keeps_other_files(model, slices, obs, tmp_path):
    model.save(tmp_path)
    (tmp_path / "notes.txt").write_text("unrelated file")
    replacement = oat_na.train(slices, obs, config="gauss-markov")
    with pytest.raises(InputError, match="--force"):
        replacement.save(tmp_path)
    replacement.save(tmp_path, force=True)
    assert oat_na.load_model(tmp_path).recipe == replacement.recipe
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


def test_newer_format_version_is_rejected(model, tmp_path):
    model.save(tmp_path)
    manifest = tmp_path / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"version 99.* up to 2"):
        oat_na.load_model(tmp_path)


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_truncated_model_is_rejected(model, tmp_path, pattern):
    model.save(tmp_path)
    (file,) = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(InputError, match=f"{file.name}: is truncated"):
        oat_na.load_model(tmp_path)


@pytest.mark.parametrize("name", list_recipe_names())
def test_named_recipe_is_independent_of_base(name):
    assert load_recipe(name) == load_recipe(name, base=load_recipe({"seed": 5}))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"training": {"epoch": 3}},
            "unknown key 'training.epoch'; did you mean 'training.epochs'",
        ),
        ({"inversion": {"iterations": 0}}, "inversion.iterations is 0"),
        ({"extends": "papers"}, "no recipe 'papers'"),
        ("missing.toml", "missing.toml: cannot be read"),
    ],
)
def test_invalid_recipe_is_rejected(config, message):
    with pytest.raises(InputError, match=message):
        load_recipe(config)
