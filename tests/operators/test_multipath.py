"""Unlabelled multipaths in shallow water, whose true rays are known from image sources."""

import numpy as np
import xarray as xr

import oat_na
from tests.oceans import build_arrays, build_profile

SPEED, RANGE, DEPTH, SOURCE_DEPTH = 1502.0, 600.0, 100.0, 23.0
RECEIVER_DEPTHS = np.array([12.0, 41, 66, 88])
COUNTS = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [1, 1], [2, 1]])  # surface and bottom bounces
IMAGE_DEPTHS = SOURCE_DEPTH * np.array([1, -1, -1, 1, 1, -1]) + DEPTH * np.array(
    [0, 0, 2, 2, -2, -2]
)


def test_peaks_are_matched_with_their_images():
    times = np.hypot(RANGE, RECEIVER_DEPTHS[:, None] - IMAGE_DEPTHS) / SPEED
    times += 2e-5 * np.random.default_rng(0).standard_normal(times.shape)
    times[1, 2], times[2, 4] = np.nan, 0.37  # a missing peak and a false one
    obs = build_arrays([SOURCE_DEPTH], RECEIVER_DEPTHS, RANGE).drop_vars("path", errors="ignore")
    obs["travel_time"] = xr.DataArray(times[None], dims=("source", "receiver", "peak"))
    profile = build_profile([0, DEPTH / 2, DEPTH], [1500] * 3)
    result = oat_na.invert(obs, ssp=profile, bottom_std=0, clock_std=0, position_std=0).squeeze()

    is_true = np.isfinite(times) & (times > 0.39)
    for key, expected in zip(("surface", "bottom"), COUNTS.T, strict=True):
        assert (result[f"{key}_bounces_matched"].values == expected)[is_true].all()
    assert np.median(result["match_probability"].values[is_true]) > 0.9
    assert result["path_matched"][2, 4] == -1 and result["converged"]
    errors = abs(result["sound_speed"] - SPEED)
    assert errors.max() < 0.5 and (errors < 2 * result["sound_speed_std"]).all()
    assert result["sound_speed_std"].max() < 0.5 * result["sound_speed_prior_std"].max()
