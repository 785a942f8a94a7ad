import os
import subprocess

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io.arrivals import read_geometry
from oat_na.io.bellhop_runner import compute_bellhop_times
from oat_na.io.fields import read_fields
from oat_na.raytracing.tracer import Tracer
from tests.oceans import build_arrays, build_small_array, generate_ocean


@pytest.fixture
def bellhop_on_path(bellhop, monkeypatch):
    monkeypatch.setenv("PATH", f"{bellhop.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    "geometry",
    [build_small_array(), build_arrays([50, 200], [80, 250], -1500, start=1800, earth="round")],
)
def test_env_and_arlpy_round_trips_preserve_times(truth, geometry, tmp_path):
    oat_na.write_env(truth, geometry, tmp_path / "a.env", index=2)
    arlpy_dataset = oat_na.from_arlpy(oat_na.to_arlpy(truth, geometry, 2))
    expected = oat_na.simulate(truth.isel(sample=[2]), geometry)["travel_time"]
    for environment in (tmp_path / "a.env", arlpy_dataset):
        actual = oat_na.simulate(environment, environment)["travel_time"]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-6)


def test_bellhop_runs_written_env(bellhop, truth, tmp_path):
    geometry = build_arrays([100], [220])
    oat_na.write_env(truth, geometry, tmp_path / "a.env")
    subprocess.run([bellhop, "a"], cwd=tmp_path, check=True)
    times, surface_bounces, bottom_bounces = np.loadtxt(tmp_path / "a.arr", skiprows=7).T[[2, 6, 7]]
    expected = [times[(surface_bounces == count) & (bottom_bounces == 0)].min() for count in (0, 1)]
    actual = oat_na.simulate(truth, geometry)["travel_time"][0, 0, 0]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_compute_bellhop_times_matches_tracer(bellhop_on_path, truth):
    arrays = [
        build_arrays([60, 210], [90, 240], distance, start=900, earth="round")
        for distance in (1100, -900)
    ]
    rays = read_geometry(xr.concat(arrays, "receiver"))[0]
    fields = read_fields(truth.isel(sample=[0, 1]))
    expected = [Tracer(fields.grid, rays).compute_times(speed) for speed in fields.speed]
    np.testing.assert_allclose(compute_bellhop_times(fields, rays), expected, rtol=0, atol=1e-5)


def test_train_with_bellhop_recipe(bellhop_on_path, truth):
    geometry = build_arrays([150], [60, 160, 260], 1000)
    model = oat_na.train(generate_ocean(24), geometry, config="bellhop")
    result = oat_na.invert(oat_na.simulate(truth, geometry, noise=1e-4), model)
    scores = oat_na.evaluate(result, truth)
    assert scores["rmse"] < 0.6 * scores["prior_rmse"]


def test_read_third_party_environments(shared):
    env_path = shared / "formats/bellhop/MunkB_Arr.env"
    times = oat_na.simulate(env_path, env_path)["travel_time"].sel(path="direct").squeeze()
    rows = [line.split() for line in env_path.with_suffix(".arr").read_text().splitlines()]
    expected = np.array([float(row[2]) for row in rows if row[6:] == ["0", "0"]])
    assert times.count() == 20  # at 15 km the turning point would be below the bottom
    actual = times.values[1:-1, None]
    # The Bellhop run used 500 m steps, which gives a relative error of about 1e-5.
    assert abs(expected / actual - 1).min(axis=1).max() < 2e-5
    section = read_fields(shared / "formats/bellhop/Gulf_ray_rd.ssp")
    assert section.speed[0, 1, 1] == 1508.75 and section.grid.ranges[1] == 12_500


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 1506.25), ({"soundspeed_interp": "linear"}, 1506.5)]
)
def test_from_arlpy_interpolation_defaults_to_spline(options, expected):
    depths = np.array([0.0, 10, 20, 30])
    environment = {
        "soundspeed": np.column_stack([depths, 1500 + 0.01 * depths**2]),
        "depth": 25,
        "tx_depth": 5,
        "rx_depth": 10,
        "rx_range": 100,
    }
    bottom_speed = oat_na.from_arlpy(environment | options)["sound_speed"][-1]
    assert float(bottom_speed) == pytest.approx(expected)


def test_truncated_env_raises(truth, tmp_path):
    env_path = tmp_path / "a.env"
    oat_na.write_env(truth, build_small_array(), env_path)
    env_path.write_text("\n".join(env_path.read_text().splitlines()[:10]))
    with pytest.raises(InputError, match="truncated at line 10"):
        read_fields(env_path)
