import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod

import oat_na
from benchmarks.sea import compute_survey_errors, write_blanked_survey
from oat_na.core.constants import EARTH_RADIUS
from oat_na.io.arrivals import read_arrivals
from tests.oceans import build_arrays, build_profile, build_small_array

PROFILE = build_profile([0, 100, 600], [1520, 1500, 1490])


def is_within_error_bars(estimated, key, true, sigmas=4):
    return (abs(estimated[key] - true) < sigmas * estimated[f"{key}_std"]).all()


def test_clock_offsets_and_drifts(model, truth):
    series = truth.rename(sample="time").assign_coords(
        time=pd.date_range("2020", periods=12, freq="D")
    )
    rng = np.random.default_rng(0)
    seconds = xr.DataArray(86400 * (np.arange(12) - 5.5), dims="time")
    offset, drift = (xr.DataArray(rng.normal(0, size, 6), dims="receiver") for size in (2e-3, 4e-9))
    obs = oat_na.simulate(series, build_small_array(), noise=5e-5)
    obs["travel_time"] = obs["travel_time"] + offset + drift * seconds
    estimated, naive = (oat_na.invert(obs, model, clock_std=std) for std in (2e-3, 0))
    assert is_within_error_bars(estimated, "receiver_clock", offset) and is_within_error_bars(
        estimated, "receiver_clock_drift", drift
    )
    assert abs(estimated["travel_time_predicted"] - obs["travel_time"]).median() < 1e-4
    scores = oat_na.evaluate(estimated, series)
    assert (
        scores["rmse"] < 0.7 * oat_na.evaluate(naive, series)["rmse"] and scores["coverage"] > 0.88
    )


def test_receiver_depths_on_section(model, truth):
    true = build_arrays(np.linspace(20, 260, 6), np.linspace(30, 270, 6), 1900, start=50)
    stated = true["receiver_depth"] + [2, -3, 1, 0, -2, 3]
    obs = oat_na.simulate(truth, true, noise=2e-5).assign_coords(receiver_depth=stated)
    estimated = oat_na.invert(obs, model, position_std=2)
    assert (
        is_within_error_bars(estimated, "receiver_depth", true["receiver_depth"].values)
        and estimated["receiver_depth_std"].max() < 1
    )
    assert oat_na.evaluate(estimated, truth)["coverage"] > 0.88 and "<img" in oat_na.report(
        estimated
    )


def test_geographic_positions_on_round_earth():
    positions = {
        "source_latitude": 0.0,
        "source_longitude": 179.98,
        "receiver_latitude": 0.0,
        "receiver_longitude": -179.97,
    }
    geometry = xr.Dataset(
        coords=positions | {"source_depth": 500.0, "receiver_depth": 500.0, "path": "direct"}
    )
    time = oat_na.simulate(build_profile([0, 600], [1500, 1500]), geometry)["travel_time"].item()
    assert time == pytest.approx(
        np.radians(0.05) * 6378137 * (1 - 500 / EARTH_RADIUS) / 1500, abs=1e-6
    )


def test_transponder_position_in_degrees():
    ellipsoid, shots = Geod(ellps="WGS84"), np.arange(240)
    longitude, latitude, _ = ellipsoid.fwd([5] * 240, [60] * 240, 17 * shots, 100 + 3 * shots)
    columns = {"source_latitude": ("row", latitude), "source_longitude": ("row", longitude)}
    table = xr.Dataset(columns | {"source_depth": 5.0, "receiver_depth": 550.0, "path": "direct"})
    table = table.assign(receiver_latitude=60.0, receiver_longitude=5.0)
    times = oat_na.simulate(PROFILE + 1, table, noise=2e-5)["travel_time"].values[0]
    obs = table.assign(
        travel_time=("row", times),
        receiver_latitude=60.00003,
        receiver_longitude=4.99995,
        receiver_depth=548.0,
    )
    estimated = oat_na.invert(obs, ssp=PROFILE, position_std=3).isel(receiver=0)
    position = float(estimated["receiver_longitude"]), float(estimated["receiver_latitude"])
    assert ellipsoid.inv(5, 60, *position)[2] < 0.03
    assert (
        is_within_error_bars(estimated, "receiver_depth", 550) and "source_depth" not in estimated
    )


def test_sagami_survey_matches_garpos(shared, tmp_path):
    case = shared / "cases/sagami"
    write_blanked_survey(case, tmp_path / "a.csv")
    estimated = oat_na.invert(tmp_path / "a.csv", ssp=case / "profile.csv", position_std=3)
    assert (np.array(compute_survey_errors(case, estimated)) <= [45e-6, 0.10, 0.15, 0.05]).all()
    assert estimated["sound_speed"].dims == ("time", "depth") and estimated["converged"].all()
    nodes, layer = estimated["sound_speed_std"], oat_na.average(estimated, depth=(9, 1340))
    assert nodes.mean() > 0.5 * estimated["sound_speed_prior_std"].mean()
    assert nodes.mean() > 5 * layer["sound_speed_std"].mean()


@pytest.mark.parametrize("early", [False, True])
def test_garpos_layout_with_lost_replies(shared, tmp_path, early):
    raw = shutil.copytree(
        shared / "cases/sagami/raw", tmp_path / "raw", copy_function=shutil.copyfile
    )
    (shots,), (site,) = raw.glob("*-obs.csv"), raw.glob("*.ini")
    if early:
        text = site.read_text().replace("'forward' 'rightward'", "'right'   'forward'")
        site.write_text(text.replace("1.5547     -1.2690", "-1.2690 1.5547"))
    table = pd.read_csv(shots, comment="#")
    table.loc[3, "TT"], table.loc[7, "flag"] = 0, True
    table.loc[11, ["TT", "RT", "ant_e1", "head1"]] = np.nan
    table.to_csv(shots, index=False)
    actual, expected = (
        read_arrivals(path).measured for path in (shots, shared / "cases/sagami/arrivals.csv")
    )
    assert np.flatnonzero(actual.isnull()).tolist() == [3, 7, 11]
    for key in ("row_source_x", "row_source_y", "row_source_depth", "row_receiver_x"):
        np.testing.assert_allclose(actual[key][12:], expected[key][12:], rtol=0, atol=1e-3)
    np.testing.assert_allclose(actual[12:], expected[12:], rtol=0, atol=1e-7)
