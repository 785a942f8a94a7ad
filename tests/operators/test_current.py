import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na.core.ray_checks import match_rays
from oat_na.io.arrivals import read_geometry
from tests.oceans import build_profile, build_reciprocal_rays, generate_ocean


def test_uniform_current_matches_closed_form():
    water = build_profile([0, 150, 300], [1500, 1500, 1500])
    geometry = build_reciprocal_rays([50, 250])
    along = geometry["receiver_range"] - geometry["source_range"]
    down = (
        geometry["receiver_depth"] * xr.where(geometry["path"] == "direct", 1, -1)
        - geometry["source_depth"]
    )
    exact = (np.sqrt(1500**2 * (along**2 + down**2) - (0.4 * down) ** 2) - 0.4 * along) / (
        1500**2 - 0.4**2
    )
    np.testing.assert_allclose(
        oat_na.simulate(water.assign(current=0.4), geometry)["travel_time"][0],
        exact,
        rtol=0,
        atol=1e-6,
    )
    estimated = oat_na.invert(geometry.assign(travel_time=exact, travel_time_std=1e-6), ssp=water)
    np.testing.assert_allclose(estimated["current"], 0.4, atol=0.03)
    np.testing.assert_allclose(estimated["sound_speed"], 1500, rtol=0, atol=0.02)


@pytest.mark.parametrize("stated", [True, False])
def test_sheared_current(truth, result, stated):
    geometry = build_reciprocal_rays(np.linspace(20, 260, 6))
    current = 0.5 * np.exp(-truth["depth"] / 80) - 0.1
    obs = oat_na.simulate(truth.assign(current=current), geometry, noise=2e-5)
    obs["travel_time"][:, ::17] = np.nan
    estimated = oat_na.invert(
        obs if stated else obs.drop_vars("travel_time_std"), ssp=generate_ocean(100)
    )
    error = estimated["current"] - current
    assert (error**2).mean() ** 0.5 < 0.07 and (
        abs(error) < 2 * estimated["current_std"]
    ).mean() > 0.9
    assert oat_na.evaluate(estimated, truth)["rmse"] < 1.1 * oat_na.evaluate(result, truth)["rmse"]
    assert abs(estimated["travel_time_predicted"] - obs["travel_time"]).median() < 4e-5


def test_clock_offset_is_separated_from_current(truth):
    geometry = build_reciprocal_rays(np.linspace(20, 260, 4))
    has_offset = [
        (geometry[f"{end}_range"] == 0) & (geometry[f"{end}_depth"] == 100)
        for end in ("source", "receiver")
    ]
    obs = oat_na.simulate(truth.isel(sample=[0, 1, 2]), geometry, noise=2e-5)
    obs["travel_time"] = obs["travel_time"] + 1e-3 * (1.0 * has_offset[1] - has_offset[0])
    estimated = oat_na.invert(obs, ssp=generate_ocean(100), clock_std=2e-3)
    clocks = estimated["receiver_clock"].values[:4]
    np.testing.assert_allclose(clocks - clocks[0], [0, 1e-3, 0, 0], atol=1e-4)
    assert (abs(estimated["current"]) < np.minimum(2 * estimated["current_std"], 0.1)).all()
    assert abs(estimated["travel_time_predicted"] - obs["travel_time"]).median() < 4e-5


def test_ray_matches_itself_before_its_reverse():
    rays, *_ = read_geometry(build_reciprocal_rays([20, 90, 150, 260]))
    np.testing.assert_array_equal(match_rays(rays, rays, "rays", "rays"), np.arange(len(rays)))


@pytest.mark.parametrize("separation", [0.05, 2.0])
def test_hydrophone_offset_from_source(truth, separation):
    geometry, truth = build_reciprocal_rays(np.linspace(20, 260, 4)), truth.isel(sample=[0, 1, 2])
    geometry = geometry.assign_coords(receiver_depth=geometry["receiver_depth"] + separation)
    obs = oat_na.simulate(truth.assign(current=0.3), geometry, noise=2e-5)
    estimated = oat_na.invert(obs, ssp=generate_ocean(100))
    assert abs(estimated["current"] - 0.3).mean() < 0.06
    assert oat_na.evaluate(estimated, truth)["coverage"] > 0.9


@pytest.mark.parametrize("position_std", [0, 1])
@pytest.mark.parametrize("sign", [1, -1])
def test_two_moorings_in_degrees(sign, position_std):
    water = build_profile([0, 150, 300], [1510, 1495, 1490])
    section = build_reciprocal_rays([50, 150, 250])
    obs = oat_na.simulate(water.assign(current=0.3), section, noise=1e-5)
    for end in ("source", "receiver"):
        obs[f"{end}_longitude"] = sign * np.degrees(obs[f"{end}_range"] / 6378137)
        obs = obs.drop_vars(f"{end}_range").assign({f"{end}_latitude": 0.0})
    estimated = oat_na.invert(obs, ssp=water, position_std=position_std)
    np.testing.assert_allclose(estimated["current"].sel(depth=150), 0.3 * sign, atol=0.02)
    np.testing.assert_allclose(estimated["sound_speed"][0], water["sound_speed"], rtol=0, atol=0.3)
    page = oat_na.report(estimated)
    assert 'alt="Current"' in page and ("Receivers as estimated" in page) == bool(position_std)
