"""Inversion of station networks, and the analysis of its results."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oat_na
from benchmarks.networks import score_depth_means
from oat_na import InputError
from oat_na.core.geodesy import project_from_plane
from oat_na.core.volume_grid import VolumeGrid
from oat_na.io.bathymetry import read_bathymetry
from oat_na.io.model_store import FORMAT_VERSION
from oat_na.priors.flow import FlowComponent
from oat_na.priors.horizontal import compute_horizontal_modes
from oat_na.priors.network import fit_correlation
from tests.volumes import AXIS, DEPTH, PROFILE, SPEED, STATIONS, compute_chord_times

HOURS = xr.DataArray(np.arange(14.0), {"time": pd.date_range("2026-01-01", periods=14, freq="h")})
EAST = 0.8 * np.cos(np.radians(28.9841042 * HOURS - 60))


@pytest.fixture(scope="module")
def tidal_arrivals():
    arrivals = compute_chord_times(SPEED + 1, EAST, 0.1).transpose("time", ...)
    noise = 2e-5 * np.random.default_rng(0).standard_normal(arrivals["travel_time"].shape)
    arrivals["travel_time"] = arrivals["travel_time"] + noise
    arrivals["travel_time"].loc[{"source": "C", "time": HOURS["time"][4:7]}] = np.nan
    return arrivals


@pytest.fixture(scope="module")
def network_model(tidal_arrivals):
    return oat_na.train(PROFILE, tidal_arrivals)


@pytest.fixture(scope="module")
def tidal_result(tidal_arrivals, network_model):
    return oat_na.invert(tidal_arrivals, network_model)


@pytest.fixture(scope="module")
def shelf_model():
    return oat_na.train(oat_na.data.path("shelf/train.nc"), oat_na.data.path("shelf/arrivals.nc"))


@pytest.mark.parametrize(
    ("file", "max_speed_rmse", "max_current_rmse"),
    [("arrivals.nc", 0.62, 0.058), ("responses.nc", 0.50, 0.032)],
)
def test_shelf_rmse_and_coverage(shelf_model, file, max_speed_rmse, max_current_rmse):
    result = oat_na.invert(oat_na.data.path(f"shelf/{file}"), shelf_model)
    scores = score_depth_means(result, xr.load_dataset(oat_na.data.path("shelf/truth.nc")))
    assert result["converged"].all()
    for score, max_rmse in zip(scores, (max_speed_rmse, max_current_rmse), strict=True):
        assert score.rmse <= max_rmse and 0.88 <= score.coverage <= 0.995
        assert score.error_bar <= 1.6 * score.rmse


def test_uniform_tide_is_recovered_despite_dropouts(tidal_result):
    centre = oat_na.average(tidal_result, depth=(0, DEPTH), x=(-800, 800), y=(-600, 600))
    assert tidal_result["converged"].all()
    for key, expected in (("sound_speed", SPEED + 1), ("current_x", EAST), ("current_y", 0.1)):
        error = abs(centre[key] - expected)
        assert (error < 3 * centre[f"{key}_std"]).all() and error.max() < 0.06


def test_transport_and_tide_match_closed_form(tidal_result):
    series = oat_na.transport(tidal_result, (0, -500), (0, 500), salinity=35)
    np.testing.assert_allclose(series["volume_transport"], 1000 * DEPTH * EAST, atol=1200)
    temperature = oat_na.temperature(tidal_result, salinity=35)["temperature"].mean().item()
    expected = 4.1e6 * temperature * series["volume_transport"]
    np.testing.assert_allclose(series["heat_transport"], expected, rtol=0.02)
    reverse = oat_na.transport(tidal_result, (0, 500), (0, -500))
    np.testing.assert_allclose(reverse["volume_transport"], -series["volume_transport"])
    tide = oat_na.tides(series, ["m2"]).sel(constituent="M2")
    assert tide["volume_transport_amplitude"] == pytest.approx(800 * DEPTH, rel=0.02)
    assert tide["volume_transport_phase"] == pytest.approx(60, abs=1)
    with pytest.raises(InputError, match="cannot separate S2 from M2"):
        oat_na.tides(series, ["M2", "S2"])


def test_transport_error_matches_that_of_a_mean(tidal_result):
    actual = oat_na.transport(tidal_result, (0, -500), (0, 500))["volume_transport_std"]
    mean = oat_na.average(tidal_result, depth=(0, DEPTH), x=(0, 0), y=(-500, 500))
    np.testing.assert_allclose(actual, 1000 * DEPTH * mean["current_x_std"], rtol=1e-3)
    node = oat_na.average(tidal_result, depth=(0, 0))["current_y_std"]
    np.testing.assert_allclose(node, tidal_result["current_y_std"].sel(depth=0), rtol=1e-3)


def test_saved_network_model_gives_same_result(
    tidal_arrivals, network_model, tidal_result, tmp_path
):
    network_model.save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == FORMAT_VERSION
    actual = oat_na.invert(tidal_arrivals, tmp_path)
    xr.testing.assert_allclose(actual["current_x"], tidal_result["current_x"], atol=1e-3)


def test_moved_station_is_corrected_for(network_model):
    arrivals = compute_chord_times(SPEED, 0.0, 0.0)
    moved = arrivals.assign_coords(
        {k: 1.004 * arrivals[k] for k in arrivals.coords if k[-2:] in ("_x", "_y")}
    )
    result = oat_na.invert(moved.assign(travel_time=1.004 * moved["travel_time"]), network_model)
    assert abs(result["sound_speed"].sel(x=0, y=0) - SPEED).max() < 0.05


def test_station_clocks_are_solved_jointly(tidal_arrivals, network_model):
    clocks = np.array([1e-3, -1e-3, 0, 2e-3, -2e-3])
    delays = xr.DataArray(clocks, dims="receiver") - xr.DataArray(clocks, dims="source")
    arrivals = tidal_arrivals.assign(travel_time=tidal_arrivals["travel_time"] + delays)
    result = oat_na.invert(arrivals, network_model, clock_std=2e-3)
    assert (abs(result["receiver_clock"] - clocks) < 3 * result["receiver_clock_std"]).all()
    centre = oat_na.average(result, depth=(0, DEPTH), x=(0, 0), y=(0, 0))
    assert (abs(centre["current_x"] - EAST) < 3 * centre["current_x_std"]).all()


def test_land_is_masked_in_fields_and_averages():
    axis = np.linspace(-2000, 2000, 41)
    land = xr.Dataset(coords={"x": axis, "y": axis})
    land["land_mask"] = (land["y"] < -1150) & (land["x"] > -np.inf)
    arrivals = compute_chord_times(SPEED, 0.5, 0.0)
    result = oat_na.invert(arrivals, ssp=PROFILE, bathymetry=land)
    assert (result["current_x"].isnull() == (result["y"] < -1150)).all()
    mean = oat_na.average(result, depth=(0, DEPTH), x=(-900, 900), y=(-1200, 900))
    assert mean["current_x"].item() == pytest.approx(0.5, abs=0.05)
    assert oat_na.temperature(result, salinity=35, layer=(0, 10))["heat_content_std"] > 0
    assert oat_na.report(result).count("<img") == 6


def test_generic_flow_is_non_divergent_and_follows_the_coast():
    bottom = DEPTH * (AXIS[:, None] + 0 * AXIS > -1000)
    grid = VolumeGrid(AXIS, AXIS, np.array([0, DEPTH]), bottom)
    basis, variance = FlowComponent(1.0, 900.0).compute_basis(grid)
    east, north = basis.reshape(-1, 2, *grid.shape)[..., 0].swapaxes(0, 1)
    divergence = np.gradient(east, axis=2) + np.gradient(north, axis=1)
    assert abs(divergence[:, 5:-2, 2:-2]).max() < 1e-5
    coast_variance = variance.reshape(2, *grid.shape)[:, 3]
    assert coast_variance[1].max() < 1e-3 < 0.5 < coast_variance[0].min()


def test_correlation_does_not_cross_a_headland():
    bottom = np.full((13, 13), DEPTH)
    bottom[:9, 6] = 0
    modes = compute_horizontal_modes(VolumeGrid(AXIS, AXIS, np.array([0, DEPTH]), bottom), 800.0)
    modes = modes.reshape(-1, 13, 13)
    assert modes[:, 0, 5] @ modes[:, 0, 7] < 0.05 < 0.7 < modes[:, 0, 5] @ modes[:, 0, 3]


def test_correlation_is_found_only_where_it_exists():
    first, second = np.random.default_rng(0).standard_normal((2, 600, 10))
    assert abs(fit_correlation(first, second)).max() < 0.05
    second[:, 2] = first[:, 0]
    assert fit_correlation(first, second)[0, 2] == pytest.approx(0.5, abs=0.08)


def test_coastline_and_elevation_give_same_land(tmp_path):
    grid = VolumeGrid(AXIS, AXIS, np.array([0, DEPTH]), origin=np.array([-5.0, 50.0]))
    shore = project_from_plane(np.array([[600.0, 0]]), grid.origin)[0, 0]
    ring = [[shore, 49], [-4, 49], [-4, 51], [shore, 51], [shore, 49]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    (path := tmp_path / "coast.geojson").write_text(json.dumps(feature))
    chart = xr.Dataset(coords={"lon": np.linspace(354.9, 355.1, 81), "lat": [50.1, 50, 49.9]})
    chart["elevation"] = 1e3 * (chart["lon"] - 360 - shore) + 0 * chart["lat"]
    for source in (path, chart):
        assert ((read_bathymetry(source, grid) == 0) == (AXIS > 600)).all()
    with pytest.raises(InputError, match="does not reach"):
        read_bathymetry(chart.isel(lat=[0, 1]), grid)


def test_design_ranks_stations():
    plan = oat_na.design(PROFILE, STATIONS)
    assert sorted(plan["instrument_label"].values) == list("ABCDE")
    assert (plan["rmse_without"] > plan["rmse"]).all()
    assert plan["current_x_std"].sel(x=0, y=0).max() < plan["current_x_std"].max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refine": True}, "refine cannot improve"),
        ({"bathymetry": PROFILE}, "keeps its own bathymetry"),
        ({"config": {"inversion": {"current_std": 1.0}}}, "current_std has no effect"),
    ],
)
def test_option_without_effect_is_refused(tidal_arrivals, network_model, options, message):
    with pytest.raises(InputError, match=message):
        oat_na.invert(tidal_arrivals, network_model, **options)
