import gsw
import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError


def test_temperature_round_trips_to_sound_speed(result):
    temperature = oat_na.temperature(result, salinity=34.5)["temperature"]
    pressure = gsw.p_from_z(-result["depth"].values, 45)
    speed = gsw.sound_speed_t_exact(gsw.SR_from_SP(34.5), temperature.values, pressure)
    np.testing.assert_allclose(speed, result["sound_speed"], rtol=0, atol=1e-3)


def test_temperature_requires_salinity(result):
    with pytest.raises(InputError, match="--salinity"):
        oat_na.temperature(result)


def test_temperature_and_heat_content_std_match_posterior_samples(result):
    first_slice = result.isel(sample=[0])
    actual = oat_na.temperature(first_slice, salinity=35, layer=(0, 200))
    samples = first_slice.assign(sound_speed=oat_na.posterior_samples(first_slice, 1500))
    temperature = oat_na.temperature(samples, salinity=35)["temperature"]
    np.testing.assert_allclose(temperature.std("draw"), actual["temperature_std"], rtol=0.08)

    integral = temperature.sel(depth=slice(200)).integrate(["depth", "range"])
    heat_content = 1026 * 3992 * integral / 2000
    np.testing.assert_allclose(heat_content.mean("draw"), actual["heat_content"], rtol=0.003)
    np.testing.assert_allclose(heat_content.std("draw"), actual["heat_content_std"], rtol=0.08)


def test_default_salinity_uses_training_regression(slices, obs, tmp_path):
    def compute_salinity(ocean):
        return 35 + 0.2 * (ocean["sound_speed"] - slices["sound_speed"].mean("sample"))

    training_set = slices.assign(salinity=compute_salinity(slices))
    oat_na.train(training_set, obs, config="gauss-markov").save(tmp_path)
    result = oat_na.invert(obs, tmp_path)
    actual = oat_na.temperature(result)["temperature"]
    expected = oat_na.temperature(result, salinity=compute_salinity(result))["temperature"]
    xr.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)


def test_heat_content_and_average_exclude_nodes_below_bottom(result):
    shelf = result.assign(bottom_depth=xr.DataArray([200.0, 200], {"bottom_range": [0, 2000]}))
    actual = oat_na.temperature(shelf, salinity=35, layer=(0, 300))["heat_content"]
    expected = oat_na.temperature(result, salinity=35, layer=(0, 200))["heat_content"]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
    xr.testing.assert_allclose(
        oat_na.average(shelf, depth=(0, 300)), oat_na.average(result, depth=(0, 200))
    )
    assert oat_na.average(shelf, depth=(240, 300)).to_dataarray().isnull().all()
