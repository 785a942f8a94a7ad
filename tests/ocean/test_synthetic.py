"""`oat_na.slices` with `synthetic=True`."""

import numpy as np
import pytest

import oat_na
from oat_na.ocean.synthetic import compute_munk_profile


def test_mean_and_variability_about_munk_profile():
    speed = oat_na.slices(synthetic=True, count=500)["sound_speed"]
    expected = compute_munk_profile(speed["depth"].values)
    np.testing.assert_allclose(speed.mean(["sample", "range"]), expected, rtol=0, atol=0.6)
    assert 0.5 < speed.std("sample").mean() < 3
    assert 0.05 < speed.std("range").mean() < 1


def test_mean_matches_input_profile(tmp_path):
    path = tmp_path / "profile.csv"
    path.write_text("depth,speed\n0,1520\n200,1490\n")
    speed = oat_na.slices(path, synthetic=True, count=300)["sound_speed"]
    assert float(speed.sel(depth=100).mean()) == pytest.approx(1505, abs=0.6)
