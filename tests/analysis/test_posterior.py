from functools import partial

import numpy as np
import pytest
import torch
import xarray as xr

import oat_na
from oat_na import InputError


@pytest.fixture(scope="module")
def samples(result):
    return oat_na.posterior_samples(result, 3000)


def test_samples_match_posterior_mean_and_std(result, samples):
    mean_error = abs(samples.mean("draw") - result["sound_speed"])
    assert (mean_error < 0.1 * result["sound_speed_std"]).all()
    np.testing.assert_allclose(samples.std("draw"), result["sound_speed_std"], rtol=0.06)


def test_layer_average_matches_samples(result, samples):
    layer = oat_na.average(result, depth=(40, 200), range=(0, 2000))
    sample_means = samples.sel(depth=slice(40, 200)).integrate(["range", "depth"]) / (160 * 2000)
    np.testing.assert_allclose(layer["sound_speed"], sample_means.mean("draw"), atol=0.01)
    np.testing.assert_allclose(layer["sound_speed_std"], sample_means.std("draw"), rtol=0.06)
    assert (layer["sound_speed_std"] < 0.5 * result["sound_speed_std"].mean()).all()


def test_average_keeps_axis_without_interval(result):
    assert oat_na.average(result, range=(0, 2000))["sound_speed"].dims == ("sample", "depth")


def test_average_does_not_normalize_weights(result):
    actual = oat_na.average(result, weights=xr.DataArray([2.0], {"depth": [100.0]}))
    expected_std = 2 * result["sound_speed_std"].sel(depth=100)
    np.testing.assert_allclose(actual["sound_speed_std"], expected_std, rtol=1e-3)


def test_averaging_kernel_matches_resolution_diagonal_at_its_node(result):
    kernel, diagonal = oat_na.resolution(result, depth=100, range=0), oat_na.resolution(result)
    np.testing.assert_allclose(kernel.sel(depth=100, range=0), diagonal.sel(depth=100, range=0))


def test_average_rejects_interval_outside_grid(result):
    with pytest.raises(InputError, match="0 to 400 m is outside 0 to 300"):
        oat_na.average(result, depth=(0, 400))


@pytest.mark.parametrize("arguments", [{}, {"depth": (0, 100), "weights": xr.DataArray(1.0)}])
def test_average_requires_either_intervals_or_weights(result, arguments):
    with pytest.raises(InputError, match="either depth or range intervals, or weights"):
        oat_na.average(result, **arguments)


def test_resolution_requires_covariance(obs, model):
    with pytest.raises(InputError, match="--covariance"):
        oat_na.resolution(oat_na.invert(obs, model, covariance=False))


@pytest.mark.parametrize("pick_count", [0, 1, 3])
@pytest.mark.parametrize("dropped", [[], ["mode_resolution"]])
def test_resolution_trace_is_bounded_by_pick_count(obs, model, pick_count, dropped):
    times = obs["travel_time"]
    is_kept = np.arange(times[0].size).reshape(times.shape[1:]) % 23 == 1
    is_kept &= is_kept.cumsum().reshape(is_kept.shape) <= pick_count
    is_kept = np.repeat(is_kept[None], len(times), axis=0)
    is_kept[0] = True  # arrivals without any pick are refused
    sparse = obs.assign(travel_time=times.where(is_kept), travel_time_std=5e-5)
    result = oat_na.invert(sparse, model).isel(sample=slice(1, None))
    trace = oat_na.resolution(result.drop_vars(dropped)).sum(["range", "depth"])
    assert (trace <= result["picks"] + 1e-6).all()
    assert (trace >= 0.6 * result["picks"]).all()


def test_resolution_matches_finite_difference_of_estimate(obs, model):
    prior, rng = model.prior, np.random.default_rng(0)
    matrix = 1e-5 * rng.standard_normal((len(model.rays), prior.grid.size))
    config = {"inversion": {"robust": False, "tolerance": 0.0, "iterations": 8}}

    def compute_times(speed):
        return 1.33 + (speed.flatten(-2) - torch.tensor(prior.mean)) @ torch.tensor(matrix.T)

    change = 0.01 * rng.standard_normal(len(prior.basis)) @ prior.basis
    speed = prior.mean + rng.standard_normal(len(prior.basis)) @ prior.basis + [[0], [1]] * change
    pair = obs.isel(sample=[0, 1]).assign(travel_time_std=3e-4)
    pair["travel_time"].values = (
        compute_times(torch.tensor(speed[:, None])).reshape(2, 6, 6, 2).numpy()
    )
    result = oat_na.invert(pair, model, operator=compute_times, config=config)
    expected = result["sound_speed"].diff("sample")[0].sel(range=0)
    kernels = [oat_na.resolution(result, depth=depth)[0] for depth in expected["depth"].values]
    actual = np.reshape(kernels, (len(kernels), -1)) @ change
    tolerance = 0.02 * float(abs(expected).max())
    np.testing.assert_allclose(actual, expected, atol=tolerance)

    # A regularizer belongs to the prior: R = C Λ has the precision Λ of the picks alone.
    config["inversion"] |= {"total_variation": 0.1, "regularization": "covariance"}
    result = oat_na.invert(pair, model, operator=compute_times, config=config)
    design = result["posterior_root"].values @ prior.basis @ matrix.T / 3e-4
    trace = oat_na.resolution(result).sum(["range", "depth"])
    np.testing.assert_allclose(trace, np.square(design).sum(axis=(1, 2)), rtol=1e-3)


def test_analysis_is_invariant_to_redundant_non_orthogonal_basis(result):
    """With z = Q z' and orthonormal rows in Q, the basis is Qᵀ B, and z' is standard normal."""
    size = result.sizes["mode"]
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((size + 3, size))).Q.T
    rotated = result.drop_dims(["mode", "factor", "true_mode"]).assign(
        basis=(result["basis"].dims, np.tensordot(rotation.T, result["basis"], 1).astype("f4")),
        posterior_root=(result["posterior_root"].dims, result["posterior_root"].values @ rotation),
        mode_resolution=(
            result["mode_resolution"].dims,
            rotation.T @ result["mode_resolution"].values @ rotation,
        ),
    )
    for analyse in (
        oat_na.resolution,
        partial(oat_na.resolution, depth=100),
        partial(oat_na.average, depth=(0, 100)),
        partial(oat_na.posterior_samples, count=2),
    ):
        xr.testing.assert_allclose(analyse(rotated), analyse(result), rtol=0, atol=1e-3)
