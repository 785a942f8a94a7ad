"""Long surveys of sea-floor hydrophones."""

import numpy as np
import pandas as pd
import pytest

import oat_na
from benchmarks.sea import blank_ten_minutes, score_blanked_shots


def test_navigation_errors_weight_the_shots():
    rng, count = np.random.default_rng(0), 160
    angle, radius = np.arange(count) * 0.7, rng.uniform(200, 1500, count)
    x, y, std = radius * np.cos(angle), radius * np.sin(angle), np.resize([0.02, 3.0], count)
    shots = pd.DataFrame(
        {
            "time": pd.date_range("2026-01-01", periods=count, freq="10s"),
            "source_x": x + std * rng.standard_normal(count),
            "source_y": y + std * rng.standard_normal(count),
            "source_depth": 5.0,
            "source_horizontal_std": std,
            "receiver_x": 1.0,
            "receiver_y": -1.0,
            "receiver_depth": 905.0,
            "path": "direct",
            "travel_time": np.sqrt(x**2 + y**2 + 900**2) / 1500 + 1e-5 * rng.standard_normal(count),
            "travel_time_std": 1e-5,
        }
    )
    profile = pd.DataFrame({"depth": [0, 1000], "sound_speed": 1500.0})
    result = oat_na.invert(shots, ssp=profile, position_std=2)
    assert result["converged"].all() and result["set_aside"].sum() <= 2
    assert abs(result["receiver_x"]) < 0.1 and abs(result["receiver_y"]) < 0.1
    errors = result["travel_time_predicted_std"].values
    assert np.median(errors[1::2]) == pytest.approx(3 * 0.68 / 1500, rel=0.25)
    assert np.median(errors[::2]) < 1e-4


def test_aloha_predicts_blanked_shots(shared):
    table = pd.read_csv(shared / "cases/aloha/arrivals.csv")[4000:7500]
    result = oat_na.invert(
        blank_ten_minutes(table), ssp=shared / "cases/aloha/profiles.nc", position_std=5
    )
    median_error, coverage = score_blanked_shots(table, result)
    assert median_error < 2.8e-4 and 0.88 < coverage < 0.99
    std, prior_std = result["depth_mean_anomaly_std"], result["depth_mean_anomaly_prior_std"]
    assert (std < prior_std).all()
    assert oat_na.report(result).count("<img") == 8
