"""Volumes from ocean model output, and arrays of several instruments at each station."""

import numpy as np
import pandas as pd
import xarray as xr

import oat_na
from oat_na.core.geodesy import project_from_plane
from tests.volumes import DEPTH, SPEED, STATIONS, build_volume

ORIGIN = np.array([10.0, 45.0])


def build_rotated_roms(angle):
    """A C-grid model with a current of (0.3 + x / 10 km, −0.1) m/s, and land in the south-west."""
    xi, eta = np.meshgrid(np.arange(-20, 21) * 200.0, np.arange(-20, 21) * 200.0)
    points = (xi + 1j * eta) * np.exp(1j * angle)
    longitude, latitude = np.moveaxis(
        project_from_plane(np.stack([points.real, points.imag], -1), ORIGIN), -1, 0
    )
    along_grid = (0.3 + points.real / 1e4 - 0.1j) * np.exp(-1j * angle)
    rho, levels = ("eta_rho", "xi_rho"), np.ones((3, 1, 1))
    s = [-5 / 6, -0.5, -1 / 6]
    return xr.Dataset(
        {
            "temp": (("s_rho", *rho), 15 * levels + 0 * xi),
            "salt": (("s_rho", *rho), 35 * levels + 0 * xi),
            "u": (
                ("s_rho", "eta_u", "xi_u"),
                levels * (along_grid[:, 1:] + along_grid[:, :-1]).real / 2,
            ),
            "v": (("s_rho", "eta_v", "xi_v"), levels * (along_grid[1:] + along_grid[:-1]).imag / 2),
            "h": (rho, DEPTH + 0 * xi),
            "mask_rho": (rho, 1.0 * (points.real + points.imag > -2500)),
            "Cs_r": ("s_rho", s),
            "hc": 5.0,
            "Vtransform": 2,
        },
        {"s_rho": s, "lon_rho": (rho, longitude), "lat_rho": (rho, latitude)},
    )


def test_staggered_rotated_currents_point_east_and_north():
    longitude, latitude = project_from_plane(STATIONS[["x", "y"]].to_numpy(), ORIGIN).T
    stations = pd.DataFrame({"longitude": longitude, "latitude": latitude, "depth": 10.0})
    volume = oat_na.slices(build_rotated_roms(0.6), geometry=stations)
    assert (volume.attrs["origin_longitude"], volume.attrs["origin_latitude"]) == tuple(ORIGIN)
    assert abs(volume["current_y"] + 0.1).max() < 2e-3
    distance = volume["x"] + volume["y"] + 2500
    errors = abs(volume["current_x"] - 0.3 - volume["x"] / 1e4)
    # At the coast only wet points are interpolated, which displaces a node by up to half a cell.
    assert errors.where(distance > 300).max() < 2e-3 and errors.max() < 1e-2
    assert ((volume["bottom_depth"] > 0) == (distance > 0)).where(abs(distance) > 200, True).all()
    assert (volume["sound_speed"].isnull() == (volume["bottom_depth"] == 0)).all()
    assert oat_na.simulate(volume, stations)["travel_time"].count() == 20


def test_traced_network_with_one_way_surface_paths():
    rng = np.random.default_rng(0)
    mean, east, north = (xr.DataArray(a, dims="sample") for a in rng.standard_normal((3, 42)))
    volumes = build_volume(
        sound_speed=lambda x, y: SPEED + mean + (east * x + north * y) / 2000,
        current_x=0.05 * north,
        current_y=0.05 * east,
    )
    truth = volumes.isel(sample=[0, 1])
    arrivals = oat_na.simulate(truth, STATIONS.assign(path="surface"), noise=2e-5)
    is_forward = arrivals["source"] < arrivals["receiver"]
    arrivals["travel_time"] = arrivals["travel_time"].where(is_forward)
    result = oat_na.invert(arrivals, ssp=volumes.isel(sample=slice(2, None)))
    scores = oat_na.evaluate(result, truth)
    assert result["converged"].all() and scores["coverage"] > 0.88
    assert scores["rmse"] < 0.3 * scores["prior_rmse"] and "current_x_rmse" in scores
