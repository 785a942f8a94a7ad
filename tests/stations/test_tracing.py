"""Rays through volumes, and the path "first"."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import oat_na
from oat_na import InputError
from oat_na.core.geodesy import project_from_plane
from oat_na.core.volume_grid import VolumeGrid
from oat_na.io.fields import read_fields
from oat_na.raytracing.volume_tracer import VolumeTracer
from tests.volumes import AXIS, DEPTH, SPEED, STATIONS, build_volume, compute_chord_times


def test_first_arrival_in_uniform_current_matches_closed_form():
    actual = oat_na.simulate(build_volume(current_x=0.5, current_y=-0.3), STATIONS)["travel_time"]
    expected = compute_chord_times(SPEED, 0.5, -0.3)["travel_time"]
    xr.testing.assert_allclose(
        actual[0].reset_coords(drop=True),
        expected.transpose(*actual[0].dims).reset_coords(drop=True),
        rtol=0,
        atol=2e-6,
    )


def test_stations_in_degrees_match_those_in_metres():
    volume = build_volume(sound_speed=lambda x, y: SPEED + x / 500, current_x=0.0, current_y=1.0)
    volume.attrs = {"origin_longitude": 179.995, "origin_latitude": -40.0}
    degrees = project_from_plane(STATIONS[["x", "y"]].to_numpy(), np.array([179.995, -40.0]))
    stations = STATIONS[["depth"]].assign(longitude=degrees[:, 0], latitude=degrees[:, 1])
    actual = oat_na.simulate(volume, stations.assign(earth="flat"))["travel_time"]
    expected = oat_na.simulate(volume, STATIONS)["travel_time"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


def test_first_arrival_is_earliest_strong_eigenray():
    profile = xr.Dataset({"sound_speed": ("depth", [1515.0, 1500])}, {"depth": [0, 50.0]})
    ends = {
        "source_range": 0.0,
        "source_depth": 40.0,
        "receiver_range": 4e3,
        "receiver_depth": 30.0,
    }
    geometry = xr.Dataset(coords=ends | {"path": ["first"]}, attrs={"earth": "flat"})
    rays = oat_na.eigenrays(profile, geometry, bottom_bounces=8)
    strong = rays.where(rays["amplitude"] * 4e3 > 0.5, drop=True)
    assert strong["bottom_bounces"].min() > 0
    actual = oat_na.simulate(profile, geometry)["travel_time"].item()
    assert actual == pytest.approx(strong["travel_time"].min().item(), abs=1e-5)


def test_volume_jacobian_matches_finite_differences():
    fields = read_fields(build_volume(sound_speed=lambda x, y: SPEED + x / 400 - y / 700))
    tracer = VolumeTracer(fields.grid, oat_na.read_rays(STATIONS.assign(path="surface")))
    step = 0.002 * np.random.default_rng(0).standard_normal(fields.grid.shape[:2])[..., None]
    step, speed = np.broadcast_to(step, fields.grid.shape), fields.speed[0]
    times, jacobian = tracer.linearize(speed)
    expected = (tracer.compute_times(speed + step) - tracer.compute_times(speed - step)) / 2
    assert np.isfinite(times).sum() >= 20
    np.testing.assert_allclose(jacobian @ step.ravel(), np.nan_to_num(expected), atol=2e-8)


def test_leg_across_land_has_no_arrival():
    volume = build_volume()
    volume["land_mask"] = (abs(volume["x"]) < 300) & (volume["y"] < -700)
    times = oat_na.simulate(volume, STATIONS)["travel_time"].squeeze()
    assert times.sel(source="A", receiver="B").isnull()
    assert times.count() == 18


@settings(max_examples=20)
@given(*[st.floats(-1500, 1500)] * 4)
def test_section_of_linear_field_is_linear(x0, y0, x1, y1):
    grid = VolumeGrid(AXIS, AXIS, np.array([0, DEPTH]))
    field = (grid.columns @ [2.0, -3.0])[:, None] + grid.depths
    section, weights = grid.extract_section(np.array([x0, y0]), np.array([x1, y1]), 1.0)
    ends = np.linspace(2 * x0 - 3 * y0, 2 * x1 - 3 * y1, len(section.ranges))
    np.testing.assert_allclose(
        weights @ field.ravel(), (ends[:, None] + grid.depths).ravel(), atol=1e-6
    )


@pytest.mark.parametrize(
    ("volume", "stations", "message"),
    [
        (build_volume(), STATIONS.assign(x=3 * STATIONS["x"]), "at x -3300 m is outside"),
        (
            build_volume(),
            STATIONS[["depth"]].assign(longitude=np.arange(5) / 100, latitude=0.0),
            "origin_latitude",
        ),
        (build_volume(current_x=0.0), STATIONS, "has no 'current_y'"),
        (build_volume(current_x=1e20, current_y=0.0), STATIONS, "current_x is 1e\\+20"),
        (build_volume(), STATIONS.drop(columns="depth"), "has no 'depth'"),
    ],
)
def test_invalid_volume_or_stations_are_refused(volume, stations, message):
    with pytest.raises(InputError, match=message):
        oat_na.simulate(volume, stations)
