import pandas as pd
import pytest

import oat_na
from oat_na import InputError
from tests.oceans import build_arrays, build_small_array


def test_design_predicts_inversion_error(slices, obs, truth, result):
    prediction = oat_na.design(slices, build_small_array(), noise=5e-5)
    metrics = oat_na.evaluate(oat_na.invert(obs, ssp=slices), truth)
    explained_fraction = float(1 - (metrics["rmse"] / metrics["prior_rmse"]) ** 2)
    assert float(prediction["rmse_refined"]) == pytest.approx(float(metrics["error_bar"]), rel=0.15)
    surrogate_error_bar = float(oat_na.evaluate(result, truth)["error_bar"])
    assert float(prediction["rmse"]) == pytest.approx(surrogate_error_bar, rel=0.15)
    assert prediction["rmse"] > prediction["rmse_refined"]
    assert float(prediction["explained"]) == pytest.approx(explained_fraction, abs=0.02)


def test_rmse_without_matches_design_of_reduced_geometry(slices):
    geometry = build_small_array()
    prediction = oat_na.design(slices, geometry)
    assert prediction.sizes["instrument"] == 12
    assert (prediction["rmse_without"].diff("instrument") <= 0).all()

    top_ranked = prediction.isel(instrument=0)
    role = top_ranked["role"].item()
    is_kept = geometry[f"{role}_depth"] != top_ranked["instrument_depth"]
    reduced = oat_na.design(slices, geometry.isel({role: is_kept.values}))
    assert float(reduced["rmse"]) == pytest.approx(float(top_ranked["rmse_without"]), rel=0.01)


@pytest.mark.parametrize(("noise", "message"), [(0, "positive time"), (1e-20, "too small")])
def test_design_rejects_invalid_noise(slices, noise, message):
    with pytest.raises(InputError, match=message):
        oat_na.design(slices, build_arrays([50], [100, 200]), noise=noise)


def test_instruments_of_different_moorings_are_ranked_separately(slices):
    sites = {"receiver_x": [800.0, 2000, 0, -500], "receiver_y": [600.0, 0, 1500, -500]}
    table = pd.DataFrame(sites).assign(
        source_x=0.0, source_y=0.0, source_depth=50.0, receiver_depth=100.0, path="direct"
    )
    profiles, config = slices.isel(range=0, drop=True), {"prior": {"regimes": 1}}
    prediction = oat_na.design(profiles, table, config=config)
    receivers = prediction.isel(instrument=prediction["role"] == "receiver").sortby("instrument_x")
    assert receivers["instrument_y"].values.tolist() == [-500, 1500, 600, 0]
    expected = float(oat_na.design(profiles, table[1:], config=config)["rmse"])
    assert float(receivers["rmse_without"][2]) == pytest.approx(expected)
