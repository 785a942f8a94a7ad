"""In-situ data and users' kernels, against the linear Gaussian posterior."""

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from tests.oceans import build_arrays, build_small_array


def test_thermistors_narrow_the_estimate_where_they_are(slices, truth):
    truth = truth.isel(sample=[0]).assign_coords(sample=[0])
    obs = oat_na.simulate(truth, build_small_array(), noise=3e-3)
    points = truth["sound_speed"].isel(range=[2], depth=slice(1, None, 4))
    table = points.to_dataframe().reset_index().assign(sound_speed_std=0.02)
    alone, joint = (oat_na.invert(obs, ssp=slices, in_situ=one) for one in (None, table))
    errors = [abs(one["sound_speed"] - points).max() for one in (alone, joint)]
    stds = [(one["sound_speed_std"] + 0 * points).mean() for one in (alone, joint)]
    assert errors[1] < 0.5 * errors[0] and stds[1] < 0.5 * stds[0]
    with pytest.raises(InputError, match="depth is missing, or outside"):
        oat_na.invert(obs, ssp=slices, in_situ=table.assign(depth=9000.0))
    with pytest.raises(InputError, match="no row has the time or sample"):
        oat_na.invert(obs, ssp=slices, in_situ=table.assign(sample=7))


def test_kernels_give_linear_gaussian_posterior():
    rng, depth = np.random.default_rng(0), np.linspace(0, 400, 5)
    profiles = xr.DataArray(
        1500 + rng.standard_normal((400, 5)), {"depth": depth}, ("sample", "depth")
    )
    kernel = -1e-4 * rng.random((3, 5))
    obs = build_arrays([100], [50, 150, 250], 1000).drop_vars("path", errors="ignore")
    obs = obs.assign_coords(path="direct", depth=depth).assign(
        travel_time_kernel=(("source", "receiver", "depth"), kernel[None]),
        travel_time_reference=(("source", "receiver"), np.full((1, 3), 0.67)),
        sound_speed_reference=("depth", np.full(5, 1500.0)),
        travel_time=(("source", "receiver"), [0.67 + kernel @ [0.5, -0.5, 0, 1, 0.3]]),
        travel_time_std=5e-5,
    )
    config = {"prior": {"regimes": 1, "widen": False}, "inversion": {"adapt": False}}
    result = oat_na.invert(obs, ssp=profiles.to_dataset(name="sound_speed"), config=config)
    basis, mean = result["basis"].values.astype(float), result["sound_speed_prior"].values
    covariance = basis.T @ basis
    gain = (
        covariance @ kernel.T @ np.linalg.inv(kernel @ covariance @ kernel.T + 25e-10 * np.eye(3))
    )
    expected = mean + gain @ (obs["travel_time"].values[0] - 0.67 - kernel @ (mean - 1500))
    np.testing.assert_allclose(result["sound_speed"][0], expected, atol=0.05)
    expected_std = np.diag(covariance - gain @ kernel @ covariance) ** 0.5
    np.testing.assert_allclose(result["sound_speed_std"][0], expected_std, rtol=0.1)
