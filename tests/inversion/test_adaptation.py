"""Error bars under default settings, with faults and with oceans that the prior does not expect."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oat_na
from benchmarks.faults import remove_declarations, simulate_displaced
from oat_na.core.status import RejectionReason, Status, StatusReason
from oat_na.io.fields import read_fields
from oat_na.priors.augmentation import count_independent_slices
from tests.oceans import build_arrays, build_profile, generate_ocean


@pytest.fixture(scope="module")
def undeclared(obs):
    return remove_declarations(obs)


def assert_calibrated(result, truth, max_rmse):
    scores = oat_na.evaluate(result, truth)
    assert result["converged"].all() and scores["rmse"] < max_rmse
    assert scores["coverage"] > 0.88 and scores["error_bar"] < 2.2 * scores["rmse"]


def add_delay(obs, delay):
    return obs.assign(travel_time=obs["travel_time"] + delay)


def test_clean_record_is_unchanged_and_has_no_findings(undeclared, model, result):
    actual = oat_na.invert(undeclared, model)
    np.testing.assert_allclose(actual["sound_speed"], result["sound_speed"], rtol=0, atol=0.05)
    assert 1 <= actual["sound_speed_std"].mean() / result["sound_speed_std"].mean() < 1.5
    assert "findings" not in actual.attrs and "clock_offset" not in result


@pytest.mark.parametrize("delay", [5e-3, -2e-2])
def test_common_delay_is_corrected(undeclared, model, truth, caplog, delay):
    result = oat_na.invert(add_delay(undeclared, delay), model)
    assert_calibrated(result, truth, 0.65)
    total = result["clock_offset"] + result["range_offset"] / 1500
    assert float(total.mean()) == pytest.approx(delay, abs=3e-4)
    assert (abs(total - delay) < 3 * result["clock_offset_std"]).all()
    assert "not as stated" in caplog.text and "clock_offset" in result.attrs["findings"]
    assert "not as stated" in oat_na.report(result)


@pytest.mark.parametrize(("offset", "tilt"), [(20, 0), (0, 15)])
def test_range_and_tilt_are_corrected(undeclared, model, truth, offset, tilt):
    result = oat_na.invert(simulate_displaced(truth, undeclared, offset, tilt), model)
    assert_calibrated(result, truth, 0.65)
    assert float(result["receiver_tilt"].mean()) == pytest.approx(-tilt, abs=1)


def test_separate_clocks_are_found(undeclared, model, truth):
    clocks = xr.DataArray([1e-3, -5e-4, 0, 8e-4, -1e-3, 3e-4], dims="receiver")
    result = oat_na.invert(add_delay(undeclared, clocks), model)
    assert_calibrated(result, truth, 0.65)
    assert (result["receiver_clock"] - clocks).std() < 1e-4


def test_clock_jump_is_located(undeclared, model, truth, caplog):
    result = oat_na.invert(add_delay(undeclared, 5e-3 * (undeclared["sample"] >= 7)), model)
    assert_calibrated(result, truth, 1.1)
    assert "ms at sample 7" in caplog.text


def test_one_way_rays_allow_for_current(undeclared, model, truth):
    obs = oat_na.simulate(truth.assign(current=0.5), undeclared, noise=5e-5)
    stated, unstated = (
        oat_na.evaluate(oat_na.invert(given, model), truth)
        for given in (obs, remove_declarations(obs))
    )
    assert stated["coverage"] > 0.88 and abs(stated["bias"]) < 0.4
    assert unstated["coverage"] > 0.88  # this array cannot tell the current from the ocean


@pytest.mark.parametrize("first", [0, 8])
@pytest.mark.parametrize(
    ("rewire", "reason"),
    [
        (lambda times: times[..., ::-1], StatusReason.PATHS_SWAPPED),
        (lambda times: times[:, :, ::-1], StatusReason.RECEIVERS_REVERSED),
        (lambda times: np.roll(times, -1, axis=1), StatusReason.SOURCES_HOLD_NEXT),
    ],
)
def test_miswiring_is_named(undeclared, model, result, caplog, rewire, reason, first):
    obs = undeclared.copy(deep=True)
    obs["travel_time"][first:] = rewire(obs["travel_time"].values[first:]).copy()
    actual = oat_na.invert(obs, model)
    assert actual["status_reason"].values.tolist() == [0] * first + [reason] * (12 - first)
    assert (actual["status"][first:] == Status.POOR_FIT).all() and "appear" in caplog.text
    np.testing.assert_allclose(
        actual["sound_speed"][:first], result["sound_speed"][:first], atol=0.2
    )


def test_prior_adapts_to_wrong_mean(obs, model, truth):
    warm = truth + 12 * np.exp(-(((truth["depth"] - 200) / 40) ** 2))
    result = oat_na.invert(oat_na.simulate(warm, obs, noise=5e-5), model)
    assert "unlike the training slices" in result.attrs["findings"]
    assert_calibrated(result, warm, 0.6)


def test_warm_surface_layer_is_not_taken_for_fault(undeclared, model, truth):
    warm = truth + 15 * np.exp(-((truth["depth"] / 30) ** 2))
    result = oat_na.invert(
        remove_declarations(oat_na.simulate(warm, undeclared, noise=5e-5)), model
    )
    assert "not as stated" not in result.attrs["findings"]
    assert_calibrated(result, warm, 0.8)


def test_profile_on_section_gives_range_mean(obs, slices, truth):
    result = oat_na.invert(obs, ssp=slices.mean(["sample", "range"]))
    assert "range" not in result.dims and "mean over" in result["sound_speed"].attrs["comment"]
    assert_calibrated(result, truth, 0.3)


def test_error_falls_continuously_with_slice_count(obs, truth):
    scores = [
        oat_na.evaluate(oat_na.invert(obs, ssp=generate_ocean(n)), truth) for n in (2, 19, 20, 100)
    ]
    rmse = np.array([score["rmse"] for score in scores])
    coverage = np.array([score["coverage"] for score in scores])
    assert (rmse[1:] < 1.1 * rmse[:-1]).all()
    assert coverage.min() > 0.85 and 0.88 < coverage.mean() < 0.99  # 12 slices share one mean error


@pytest.mark.parametrize("repeat_count", [1, 10])
def test_repeated_slices_do_not_count_as_independent(repeat_count):
    repeated = generate_ocean(60).isel(sample=np.arange(60).repeat(repeat_count))
    assert 25 < count_independent_slices(read_fields(repeated)) <= 60


def test_noise_is_estimated_for_each_slice(exact, model):
    noise = xr.DataArray(np.where(np.arange(12) == 4, 1e-3, 5e-5), dims="sample")
    normal = np.random.default_rng(0).standard_normal(exact["travel_time"].shape)
    result = oat_na.invert(add_delay(exact, noise * exact["travel_time"].copy(data=normal)), model)
    np.testing.assert_allclose(np.log(result["noise"]), np.log(noise), atol=0.5)
    assert result["converged"].all()


def test_long_shallow_leg_keeps_its_picks():
    water = build_profile(np.arange(0, 41.0, 4), np.full(11, 1514))
    obs = build_arrays([20], [20], 6700).sel(path=["direct"])
    speeds = xr.DataArray([1511.0, 1514, 1517], dims="sample")
    result = oat_na.invert(
        obs.assign(
            travel_time=(6700 / speeds).expand_dims(source=1, receiver=1, path=1),
            travel_time_std=5e-5,
        ),
        ssp=water,
    )
    assert not result["set_aside"].any() and result["converged"].all()
    assert (abs(result["sound_speed"] - speeds) < 2 * result["sound_speed_std"]).all()


def test_refinement_of_sparse_array_does_not_increase_rmse(exact, model, truth):
    obs = oat_na.simulate(truth, exact.isel(source=[1], receiver=[0, 3]), noise=5e-5)
    plain, refined = (
        oat_na.evaluate(oat_na.invert(obs, model, flag), truth) for flag in (False, True)
    )
    assert refined["rmse"] < 1.03 * plain["rmse"]


def test_restored_surrogate_estimate_keeps_its_error_bars(undeclared, model, monkeypatch):
    monkeypatch.setattr("oat_na.inversion.batch_solver.MAX_VARIANCE_GROWTH", 0)
    plain, restored = (oat_na.invert(undeclared, model, refine) for refine in (False, True))
    for key in ("sound_speed", "sound_speed_std"):
        np.testing.assert_allclose(restored[key], plain[key], rtol=0, atol=1e-3)


def test_displaced_instrument_may_leave_grid(obs, model, truth):
    result = oat_na.invert(obs.isel(sample=[0, 1]), model, position_std=5)
    assert (
        result["converged"].all()
        and oat_na.evaluate(result, truth.isel(sample=[0, 1]))["coverage"] > 0.88
    )


def build_survey(speed_offset=0.0, noise=7e-4):
    """A ship's spiral over a transponder at (30, 0, 4700), stated at (0, 0, 4750)."""
    angle, radius = np.linspace(0, 12, 60), np.linspace(0, 4000, 60)
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    times = np.sqrt((x - 30) ** 2 + y**2 + 4695**2) / (1500 + speed_offset)
    return pd.DataFrame(
        {
            "time": pd.date_range("2021", periods=60, freq="50s"),
            **{"source_x": x, "source_y": y, "source_depth": 5.0, "path": "direct"},
            **{"receiver_x": 0.0, "receiver_y": 0.0, "receiver_depth": 4750.0},
            "travel_time": times + np.random.default_rng(0).normal(0, noise, 60),
        }
    )


def invert_survey(table):
    return oat_na.invert(
        table, ssp=build_profile(np.linspace(0, 5000, 21), [1500] * 21), position_std=200
    )


def test_survey_allows_for_error_of_profile_at_all_depths():
    result = invert_survey(build_survey(1.5, noise=1e-4))
    assert abs(result["receiver_depth"] - 4700) < 2 * result["receiver_depth_std"] < 8


def test_invalid_rows_are_rejected_and_leave_noise_alone(caplog):
    table = build_survey()
    table.loc[[9, 40], "travel_time"] += 0.3
    table.loc[5, "source_depth"], table.loc[20, "source_x"], table.loc[33, "source_y"] = (
        -2,
        np.nan,
        5e6,
    )
    with caplog.at_level("INFO", "oat_na"):
        result = invert_survey(table)
    reasons = result["set_aside_reason"].values
    assert np.flatnonzero(reasons == RejectionReason.INVALID_POSITION).tolist() == [5, 20, 33]
    assert np.flatnonzero(reasons == RejectionReason.OUTLIER).tolist() == [9, 40]
    assert float(result["noise"].median()) == pytest.approx(7e-4, rel=0.3)
    assert "3 picks are set aside because a position" in caplog.text
    assert oat_na.report(result).count("<td>invalid position</td>") == 3
