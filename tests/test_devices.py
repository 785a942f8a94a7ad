import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from tests.oceans import build_small_array


def test_inversion_matches_cpu(device, obs, model):
    expected, actual = (
        oat_na.invert(obs.isel(sample=[0, 1]), model, device=d) for d in ("cpu", device)
    )
    xr.testing.assert_allclose(actual["sound_speed"], expected["sound_speed"], rtol=0, atol=0.01)


def test_training_matches_cpu(device, slices):
    config = {"training": {"examples": 200, "epochs": 2, "taylor_pairs": 0.1, "sobolev": 0.1}}
    expected, actual = (
        oat_na.train(slices, build_small_array(), config=config, device=d) for d in ("cpu", device)
    )
    assert actual.scores["network"] == pytest.approx(expected.scores["network"], rel=0.05)


def test_unavailable_device_is_refused(obs, model):
    with pytest.raises(InputError, match="the device 'cuda:99' cannot be used"):
        oat_na.invert(obs, model, device="cuda:99")
