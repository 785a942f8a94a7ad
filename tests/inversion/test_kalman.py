import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy.linalg import block_diag
from scipy.signal import lfilter

import oat_na
from oat_na.core.gaussian import InformationForm
from oat_na.execution import chunks as pieces
from oat_na.inversion import driver
from oat_na.inversion.kalman import KalmanSmoother
from oat_na.priors.temporal import fit_dynamics
from tests.oceans import QUICK_RECIPE, build_small_array, generate_ocean


def filter_autoregressive(values, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], values, axis=0)


def generate_series(count, seed):
    """Hourly slices that decorrelate in about twenty hours."""
    mean, ocean = generate_ocean(5000).mean("sample"), generate_ocean(count + 50, seed)
    speed = (ocean - mean)["sound_speed"]
    series = (speed.copy(data=filter_autoregressive(speed.values, 0.95))[50:] + mean).rename(
        sample="time"
    )
    return series.assign_coords(time=pd.date_range("2020", periods=count, freq="h"))


@pytest.fixture(scope="module")
def timed_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("timed")
    oat_na.train(generate_series(1000, 0), build_small_array(), config=QUICK_RECIPE).save(directory)
    return oat_na.load_model(directory)


@pytest.fixture(scope="module")
def sparse():
    truth = generate_series(260, 1)
    obs = oat_na.simulate(truth, build_small_array(), noise=1e-4)
    is_kept = np.random.default_rng(0).random(obs["travel_time"].shape) < 0.1
    return truth, obs.assign(travel_time=obs["travel_time"].where(is_kept))


def test_smoother_matches_joint_gaussian():
    rng = np.random.default_rng(0)
    seconds = np.array([0.0, 1, 1.5, 9, 10])
    scales = np.array([0.5, 3, 20])
    axes = np.linalg.qr(rng.standard_normal((3, 3))).Q
    rows, vector = rng.standard_normal((5, 2, 4)), rng.standard_normal((5, 4))
    precision = rows.transpose(0, 2, 1) @ rows
    correlations = torch.tensor(np.exp(-np.diff(seconds)[:, None] / scales))
    smoother = KalmanSmoother(torch.arange(1, 4), torch.tensor(axes), correlations, slice(1, 4))
    likelihood = InformationForm(torch.tensor(precision), torch.tensor(vector))
    estimated = smoother.compute_posterior(likelihood)

    def compute_covariance(a, b):
        return block_diag(a == b, axes * np.exp(-abs(a - b) / scales) @ axes.T)

    prior = np.block([[compute_covariance(a, b) for b in seconds] for a in seconds])
    covariance = np.linalg.inv(np.linalg.inv(prior) + block_diag(*precision))
    np.testing.assert_allclose(estimated.mean.ravel(), covariance @ vector.ravel())
    np.testing.assert_allclose(
        torch.cholesky_inverse(estimated.precision_cholesky[2]), covariance[8:12, 8:12], atol=1e-12
    )


@pytest.mark.parametrize("is_speed_linked", [True, False])
def test_transitions_reproduce_joint_covariance(is_speed_linked):
    """The state is an unlinked unknown, a static one and two sound-speed amplitudes."""
    rng, seconds = np.random.default_rng(0), np.array([0.0, 1, 1, 2.5, 9])
    axes = block_diag(1, np.linalg.qr(rng.standard_normal((2, 2))).Q)
    scales = np.array([np.inf, 3, 20])
    linked_count = 3 if is_speed_linked else 1
    axes, scales = axes[:linked_count, :linked_count], scales[:linked_count]
    rows = 3 * rng.standard_normal((5, 2, 4))
    smoother = KalmanSmoother(
        1 + torch.arange(linked_count),
        torch.tensor(axes),
        torch.tensor(np.exp(-np.diff(seconds)[:, None] / scales)),
        slice(2, 4),
    )
    likelihood = InformationForm(torch.tensor(rows.mT @ rows), torch.zeros(5, 4).double())
    transitions = smoother.compute_transitions(likelihood).numpy()
    factors = smoother.compute_posterior(likelihood).compute_covariance_factor(slice(2, 4)).numpy()

    def compute_covariance(i, j):
        linked = axes * np.exp(-abs(seconds[i] - seconds[j]) / scales) @ axes.T
        return block_diag(i == j, linked, (i == j) * np.eye(3 - linked_count))

    prior = np.block([[compute_covariance(i, j) for j in range(5)] for i in range(5)])
    expected = np.linalg.solve(np.eye(20) + prior @ block_diag(*(rows.mT @ rows)), prior)
    product = np.eye(3)
    for index in range(1, 5):
        product = transitions[index] @ product
        actual = factors[index].T @ product[1:, 1:] @ factors[0]
        np.testing.assert_allclose(
            actual, expected.reshape(5, 4, 5, 4)[index, 2:, 0, 2:], atol=1e-6
        )


def test_fit_dynamics_recovers_time_scales():
    noise, seconds = np.random.default_rng(0).standard_normal((20_000, 2)), 60.0 * np.arange(20_000)
    z = np.stack(
        [filter_autoregressive(noise[:, i], np.exp(-1 / steps)) for i, steps in enumerate((1, 4))],
        1,
    )
    np.testing.assert_allclose(
        fit_dynamics(z @ [[0.6, 0.8], [-0.8, 0.6]], seconds).time_scales, [240, 60], rtol=0.15
    )
    assert fit_dynamics(noise, seconds) is None


def test_smoothing_reduces_rmse(timed_model, sparse):
    truth, obs = sparse
    independent_result, smoothed = (
        oat_na.evaluate(oat_na.invert(obs, timed_model, independent=flag), truth)
        for flag in (True, False)
    )
    assert smoothed["rmse"] < 0.85 * independent_result["rmse"] and smoothed["coverage"] > 0.9


@pytest.mark.parametrize("time_scale", [72_000, "learned"])
def test_time_scale_from_recipe_or_from_picks(model, sparse, time_scale):
    truth, obs = sparse
    independent = oat_na.evaluate(oat_na.invert(obs, model, independent=True), truth)
    result = oat_na.invert(obs, model, config={"inversion": {"time_scale": time_scale}})
    smoothed = oat_na.evaluate(result, truth)
    assert smoothed["rmse"] < 0.85 * independent["rmse"] and 0.9 < smoothed["coverage"] < 0.995


def test_repeated_picks_keep_model_error(timed_model):
    truth = (
        generate_series(1, 2)
        .isel(time=[0] * 100)
        .assign_coords(time=pd.date_range("2020", periods=100, freq="s"))
    )
    obs = oat_na.simulate(truth, build_small_array()).assign(travel_time_std=1e-6)
    independent_result, smoothed = (
        oat_na.invert(obs, timed_model, independent=flag)["sound_speed_std"].mean()
        for flag in (True, False)
    )
    assert smoothed > 0.6 * independent_result


def test_implausible_slice_does_not_affect_neighbours(timed_model):
    truth = generate_series(9, 3)
    obs = oat_na.simulate(truth, build_small_array(), noise=1e-4)
    obs["travel_time"][4] *= 1.03
    result = oat_na.invert(obs, timed_model)
    assert result["converged"].values.tolist() == [True] * 4 + [False] + [True] * 4
    assert oat_na.evaluate(result.drop_isel(time=4), truth)["rmse"] < 0.4


def test_result_is_invariant_to_chunks_and_order(timed_model, sparse, monkeypatch, tmp_path):
    _, obs = sparse
    unchunked = oat_na.invert(obs, timed_model)
    shuffled = oat_na.invert(obs.isel(time=np.random.default_rng(0).permutation(260)), timed_model)
    xr.testing.assert_allclose(
        shuffled.sortby("time")["sound_speed"], unchunked["sound_speed"], atol=0.02
    )
    monkeypatch.setattr(pieces, "MAX_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(driver, "BATCH_ELEMENTS", 24 * (24 + unchunked.sizes["mode"]) ** 2)
    obs.to_netcdf(tmp_path / "obs.nc")
    with oat_na.invert(tmp_path / "obs.nc", timed_model, out=tmp_path / "result.nc") as streamed:
        xr.testing.assert_equal(streamed.load(), oat_na.invert(obs, timed_model))
        assert abs(streamed["sound_speed"] - unchunked["sound_speed"]).mean() < 0.02
