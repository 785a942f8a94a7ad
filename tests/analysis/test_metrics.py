import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError


def test_metrics_of_known_error(truth):
    error = xr.where(truth["sample"] < 3, 1.0, 0.0)
    result = (truth + error).assign(sound_speed_std=xr.full_like(truth["sound_speed"], 0.25))
    scores = oat_na.evaluate(result, truth.transpose("depth", ...))
    actual = [float(scores[key]) for key in ("rmse", "bias", "error_bar", "coverage")]
    assert actual == pytest.approx([0.5, 0.25, 0.25, 0.75])


def test_slices_are_matched_by_label(truth):
    labelled = truth.assign_coords(sample=np.arange(12))
    assert oat_na.evaluate(labelled.isel(sample=[7, 2]), labelled)["rmse"] == 0
    with pytest.raises(InputError, match="has 12 slices, where the result has 2"):
        oat_na.evaluate(truth.isel(sample=[7, 2]), truth)


def test_samples_are_matched_by_time_coordinate(truth):
    timestamped = truth.assign_coords(time=("sample", np.arange(12).astype("M8[D]")))
    assert oat_na.evaluate(timestamped, timestamped.isel(sample=slice(None, None, -1)))["rmse"] == 0


def test_shallowest_truth_level_extends_to_surface(truth):
    error = oat_na.evaluate(truth, truth.isel(depth=slice(1, None)))["error"]
    np.testing.assert_allclose(error[..., 0], -truth["sound_speed"].diff("depth")[..., 0])


def test_truth_must_cover_result_grid(truth):
    with pytest.raises(InputError, match="covers depth 0 to 280 m, and the result needs 0 to 300"):
        oat_na.evaluate(truth, truth.isel(depth=slice(-1)))
