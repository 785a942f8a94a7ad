"""Files saved by each format version, which every later version must open."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError

STORED_DIRECTORY = Path(__file__).parent / "stored"


@pytest.fixture
def stored_directory():
    return STORED_DIRECTORY / "1"


def test_stored_network_model_reproduces_result():
    directory = STORED_DIRECTORY / "2"
    expected = xr.load_dataset(directory / "result.nc")
    actual = oat_na.invert(directory / "arrivals.nc", directory / "model")
    for key in ("sound_speed", "current_x", "current_y"):
        assert not (abs(actual[key] - expected[key]) > 0.5 * expected[f"{key}_std"]).any()
        assert (actual[key].isnull() == (expected["bottom_depth"] == 0)).all()
    prior = oat_na.load_model(directory / "model").prior
    assert prior.current_correlation.any() and prior.grid.origin is not None
    series = oat_na.transport(expected, (0, -500), (0, 500), salinity=35)
    assert (series["heat_transport_std"] > 0).all()
    assert oat_na.report(expected).count("<img") == 6


def test_stored_model_reproduces_result(stored_directory):
    expected = xr.load_dataset(stored_directory / "result.nc")
    actual = oat_na.invert(stored_directory / "arrivals.nc", stored_directory / "model")
    assert (
        abs(actual["sound_speed"] - expected["sound_speed"]) < 0.5 * expected["sound_speed_std"]
    ).all()
    for key in ("sound_speed_prior", "salinity_prior", "bottom_depth"):
        np.testing.assert_array_equal(actual[key], expected[key])
    prior = oat_na.load_model(stored_directory / "model").prior
    assert prior.mixture and prior.dynamics


def test_stored_result_supports_analysis(stored_directory):
    result = stored_directory / "result.nc"
    one_node = oat_na.average(result, depth=(100, 100))["sound_speed_std"]
    expected = xr.load_dataset(result)["sound_speed_std"].sel(depth=100)
    np.testing.assert_allclose(one_node, expected, rtol=1e-3)
    assert oat_na.temperature(result, layer=(0, 100))["heat_content"].notnull().all()
    trace = oat_na.resolution(result).sum(["range", "depth"])
    assert ((trace > 0) & (trace <= xr.load_dataset(result)["picks"])).all()
    assert oat_na.posterior_samples(result, 2).notnull().all()
    assert oat_na.report(result).count("<img") == 6


def test_stored_symae_reproduces_virtual_times(stored_directory):
    actual = oat_na.redatum(
        stored_directory / "pings.nc", symae=stored_directory / "symae.safetensors"
    )
    expected = xr.load_dataset(stored_directory / "virtual.nc")
    np.testing.assert_allclose(actual["travel_time"], expected["travel_time"], rtol=0, atol=2e-5)


def test_newer_result_version_is_rejected(stored_directory):
    with pytest.raises(InputError, match=r"version 99.* up to"):
        oat_na.report(
            xr.load_dataset(stored_directory / "result.nc").assign_attrs(format_version=99)
        )
