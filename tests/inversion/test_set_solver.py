import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from tests.oceans import build_arrays, build_reciprocal_rays, build_small_array


@pytest.fixture(scope="module")
def set_model(slices, tmp_path_factory):
    directory = tmp_path_factory.mktemp("set")
    config = {"extends": "set", "set": {"steps": 400, "geometries": 30}}
    oat_na.train(slices, build_small_array(), config=config).save(directory)
    return oat_na.load_model(directory)


@pytest.mark.parametrize(
    ("sources", "receivers", "fraction"), [(1, 1, 0.95), (7, 9, 0.3), (70, 72, 0.25)]
)
def test_new_arrays_from_2_to_10_000_rays(set_model, truth, sources, receivers, fraction):
    geometry = build_arrays(
        np.linspace(77, 280, sources), np.linspace(213, 15, receivers), 1700, start=130
    )
    scores = oat_na.evaluate(
        oat_na.invert(oat_na.simulate(truth, geometry, noise=1e-4), set_model), truth
    )
    assert scores["rmse"] < fraction * scores["prior_rmse"] and scores["coverage"] > 0.85


def test_result_is_invariant_to_ray_order(set_model, obs):
    one, other = (
        oat_na.invert(a, set_model) for a in (obs, obs.isel(source=[3, 0, 5, 1, 4, 2], path=[1, 0]))
    )
    xr.testing.assert_allclose(one["sound_speed"], other["sound_speed"], atol=2e-3, rtol=0)


def test_result_initializes_other_solvers(set_model, model, obs, truth, result):
    start = oat_na.invert(obs, set_model)
    assert oat_na.invert(obs, model, init=start)["iterations"].mean() <= result["iterations"].mean()
    refined = oat_na.invert(obs, set_model, refine=True)
    assert refined["converged"].all() and refined["misfit"].mean() < min(
        start["misfit"].mean(), 5e-5
    )


def test_long_section_is_inverted_in_windows(set_model, truth):
    mirrored = truth.isel(range=[0, 1, 2, 3, 2, 1, 0]).assign_coords(range=np.linspace(0, 4000, 7))
    depths = np.linspace(20, 270, 6)
    geometry = xr.concat(
        [build_arrays(depths, depths, d, start=2000) for d in (-2000, 2000)], "receiver"
    )
    scores = oat_na.evaluate(
        oat_na.invert(oat_na.simulate(mirrored, geometry, noise=5e-5), set_model),
        mirrored,
    )
    assert scores["error"].sizes["range"] == 7
    assert scores["rmse"] < 0.3 * scores["prior_rmse"] and scores["coverage"] > 0.85
    with pytest.raises(InputError, match="longer than the model's slices of 2000 m"):
        oat_na.invert(oat_na.simulate(mirrored, build_arrays([200], [250], 2500)), set_model)


def test_model_without_set_network_is_refused(model, obs):
    with pytest.raises(InputError, match="trained with --config set"):
        oat_na.invert(obs, model, config="set")


@pytest.mark.parametrize("key", ["l1", "time_scale", "iterations", "inflation"])
def test_option_without_effect_is_refused(set_model, obs, key):
    with pytest.raises(InputError, match=f"inversion.{key}"):
        oat_na.invert(obs, set_model, config={"inversion": {key: 2}})


def test_initial_estimate_is_refused(set_model, obs, truth):
    with pytest.raises(InputError, match="init has no effect with the set solver"):
        oat_na.invert(obs, set_model, init=truth)


def test_reciprocal_rays_give_current(set_model, truth):
    geometry = build_reciprocal_rays(np.linspace(20, 260, 4))
    obs = oat_na.simulate(truth.assign(current=0.3), geometry, noise=2e-5)
    result = oat_na.invert(obs, set_model)
    assert abs(result["current"] - 0.3).mean() < 0.06
    assert oat_na.evaluate(result, truth)["coverage"] > 0.85
