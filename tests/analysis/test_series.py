"""Samples and resolution of a smoothed series, against the joint Gaussian of a linear problem."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import oat_na
from oat_na.execution import chunks
from oat_na.inversion import driver
from tests.oceans import build_arrays

SLICE_COUNT, TIME_SCALE_HOURS, NOISE_S = 110, 8.0, 1e-3


@pytest.fixture(scope="module")
def series(slices):
    rng, ssp = np.random.default_rng(0), slices.isel(range=0, drop=True)
    hours = np.cumsum(rng.choice([0.5, 1.0], SLICE_COUNT))
    matrix = 2e-4 * rng.standard_normal((4, ssp.sizes["depth"]))
    mean_speed = torch.tensor(ssp["sound_speed"].mean("sample").values)
    times = np.where(rng.random((SLICE_COUNT, 4)) < 0.4, 1.33, np.nan)
    obs = build_arrays([50], [60, 120, 180, 240]).assign_coords(
        time=pd.Timestamp("2020") + pd.to_timedelta(hours, "h"), path=["direct"]
    )
    obs["travel_time"] = ("time", "source", "receiver", "path"), times[:, None, :, None]
    obs["travel_time_std"] = NOISE_S
    settings = {"regularization": "covariance", "robust": False}
    config = {
        "prior": {"most_modes": 5, "regimes": 1},
        "inversion": settings | {"time_scale": 3600 * TIME_SCALE_HOURS},
    }

    def compute_times(speed):
        return 1.33 + (speed[..., 0, :] - mean_speed) @ torch.tensor(matrix.T)

    def invert_series(obs, **options):
        return oat_na.invert(obs, ssp=ssp, operator=compute_times, config=config, **options)

    result = invert_series(obs)
    basis = result["basis"].values.astype(float)
    correlation = np.exp(-abs(hours[:, None] - hours) / TIME_SCALE_HOURS)
    prior = np.kron(correlation, basis.T @ basis)
    design = np.kron(np.eye(SLICE_COUNT), matrix)[np.isfinite(times).ravel()]
    innovation = design @ prior @ design.T + NOISE_S**2 * np.eye(len(design))
    gain = np.linalg.solve(innovation, design @ prior).T
    shape = (SLICE_COUNT, basis.shape[1]) * 2
    return SimpleNamespace(
        obs=obs,
        invert=invert_series,
        result=result,
        residual_variance=result["sound_speed_prior_std"].values ** 2
        - np.square(basis).sum(axis=0),
        projection=np.linalg.pinv(basis) @ basis,
        covariance=(prior - gain @ (design @ prior)).reshape(shape),
        resolution=(gain @ design).reshape(shape),
    )


def assert_joint_covariance(result, series, rows=slice(None), atol=0.07):
    """Compare the correlation between all pairs of slices of the samples' depth mean."""
    samples = oat_na.posterior_samples(result, 6000).mean("depth").sortby("time")
    residual = series.residual_variance.mean() / len(series.residual_variance)
    expected = (series.covariance.mean(axis=(1, 3)) + residual * np.eye(SLICE_COUNT))[rows, rows]
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert (expected / scale).diagonal(1).mean() > 0.5
    np.testing.assert_allclose(np.cov(samples.values.T) / scale, expected / scale, atol=atol)


def test_samples_match_joint_covariance(series):
    assert_joint_covariance(series.result, series)


def test_samples_of_unsorted_series_match_joint_covariance(series):
    order = np.random.default_rng(0).permutation(SLICE_COUNT)
    assert_joint_covariance(series.invert(series.obs.isel(time=order)), series)


def test_samples_are_correlated_across_batches_and_chunks(series, monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "MAX_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(chunks, "MIN_CHUNK_TO_HALO_RATIO", 2)
    monkeypatch.setattr(driver, "BATCH_ELEMENTS", 24 * 5**2)
    monkeypatch.setattr(driver, "SERIES_BATCH_FACTOR", 1)
    series.invert(series.obs, out=tmp_path / "result.nc").close()
    assert_joint_covariance(tmp_path / "result.nc", series)
    lazy = series.invert(series.obs.chunk())
    xr.testing.assert_allclose(lazy.compute(), xr.load_dataset(tmp_path / "result.nc"))


def test_samples_of_selected_slices(series):
    assert_joint_covariance(series.result.isel(time=slice(40, 70)), series, slice(40, 70))
    rows = slice(None, None, 3)
    assert_joint_covariance(series.result.isel(time=rows), series, rows, atol=0.3)
    assert oat_na.posterior_samples(series.result.isel(time=3), 2).dims == ("draw", "depth")


def test_resolution_is_diagonal_block_of_joint_resolution(series):
    expected = np.einsum("titj->tij", series.resolution) @ series.projection
    diagonal = oat_na.resolution(series.result)
    np.testing.assert_allclose(diagonal, np.einsum("tii->ti", expected), atol=1e-4)
    np.testing.assert_allclose(
        oat_na.resolution(series.result, depth=100), expected[:, 5], atol=1e-4
    )
