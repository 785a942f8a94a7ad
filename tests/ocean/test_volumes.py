"""`oat_na.slices` on ocean model output."""

import gsw
import numpy as np
import pyproj
import pytest
import xarray as xr

import oat_na
from oat_na import InputError

LINE = {"start": (30.02, -60.03), "end": (30.06, -59.97), "depth": 300}


def compute_temperature(depth, latitude, longitude):
    """A field that is linear in each coordinate, so that interpolation is exact."""
    degrees_east_of_60w = (longitude + 240) % 360 - 180
    return 20 - 0.02 * depth + 10 * (latitude - 30) + 5 * degrees_east_of_60w


def compute_expected_speed(slices, is_potential=True):
    coordinates = xr.broadcast(slices["latitude"], slices["longitude"], slices["depth"])
    latitude, longitude, depth = (coordinate.values for coordinate in coordinates)
    pressure = gsw.p_from_z(-depth, latitude)
    salinity = gsw.SA_from_SP(35, pressure, longitude, latitude)
    temperature = compute_temperature(depth, latitude, longitude)
    if is_potential:
        temperature = gsw.t_from_CT(salinity, gsw.CT_from_pt(salinity, temperature), pressure)
    return gsw.sound_speed_t_exact(salinity, temperature, pressure)


def build_roms_output(transform, day):
    """Return a history dataset and a grid dataset, on a rotated grid over a slope.

    The last row is land, with values that look valid.
    """
    y_index, x_index = np.mgrid[:14, :16]
    latitude = 29.9 + 0.02 * y_index + 0.004 * x_index
    longitude = -60.12 + 0.02 * x_index - 0.004 * y_index
    is_wet = y_index < 13

    # The symbols are those of the ROMS vertical transforms.
    h = 400.0 + 20 * x_index
    s = (np.arange(40)[:, None, None] + 0.5) / 40 - 1
    stretching, hc, zeta = -(s**2), 50.0, 2.0
    if transform == 1:
        z0 = hc * s + (h - hc) * stretching
        z = z0 + zeta * (1 + z0 / h)
    else:
        z = zeta + (zeta + h) * (hc * s + h * stretching) / (hc + h)

    horizontal_dims = ("eta_rho", "xi_rho")
    dims = ("ocean_time", "s_rho", *horizontal_dims)
    temperature = np.where(is_wet, compute_temperature(zeta - z, latitude, longitude), 0)[None]
    history = xr.Dataset(
        {
            "temp": (dims, temperature),
            "salt": (dims, np.full_like(temperature, 35)),
            "zeta": (("ocean_time", *horizontal_dims), [np.full_like(h, zeta)]),
        },
        {"ocean_time": ("ocean_time", [day], {"units": "days since 2020-01-01"})},
    )
    if transform == 1:
        history = history.assign(Cs_r=("s_rho", stretching.ravel()), hc=hc)
    else:
        history.attrs = {"Cs_rho": stretching.ravel(), "hc": hc, "VertCoordType": "NEW"}
    grid = {"lat_rho": latitude, "lon_rho": longitude, "h": h, "mask_rho": is_wet.astype(float)}
    return history, xr.Dataset({key: (horizontal_dims, values) for key, values in grid.items()})


def build_z_level_output(variable_names, centre_longitude, time_units):
    grid = xr.Dataset(
        coords={
            "depth": np.arange(0.0, 500, 50),
            "lat": np.linspace(30.2, 29.9, 7),
            "lon": centre_longitude + np.linspace(-0.1, 0.1, 5),
        }
    )
    temperature = compute_temperature(grid["depth"], grid["lat"], grid["lon"])
    temperature = temperature.expand_dims(time=[0.5, 6.0])
    temperature["time"].attrs["units"] = time_units
    temperature_name, salinity_name = variable_names
    return xr.Dataset({temperature_name: temperature, salinity_name: xr.full_like(temperature, 35)})


@pytest.mark.parametrize("transform", [1, 2])
def test_roms_with_grid_file_and_duplicate_times(transform, tmp_path):
    histories = [build_roms_output(transform, day)[0] for day in (3, 1, 3)]
    _, grid = build_roms_output(transform, 0)
    for index, dataset in enumerate([*histories, grid]):
        dataset.to_netcdf(tmp_path / f"{index}.nc")
    slices = oat_na.slices(sorted(tmp_path.iterdir()), **LINE)

    assert slices["time"].dt.day.values.tolist() == [2, 4]
    expected_length = pyproj.Geod(ellps="WGS84").line_length([-60.03, -59.97], [30.02, 30.06])
    assert slices["range"][-1] == pytest.approx(expected_length)
    np.testing.assert_allclose(slices["latitude"][0, [0, -1]], [30.02, 30.06])
    np.testing.assert_allclose(slices["longitude"][0, [0, -1]], [-60.03, -59.97])
    expected = compute_expected_speed(slices)
    np.testing.assert_allclose(
        slices["sound_speed"][..., 1:], expected[..., 1:], rtol=0, atol=0.003
    )

    with pytest.raises(InputError, match="grid file"):
        oat_na.slices(histories[0], **LINE)


def test_random_sections_avoid_land_and_shallow_water():
    slices = oat_na.slices(*build_roms_output(2, 0), count=200, length=3000, depth=500)
    assert slices["sound_speed"].shape == (200, 11, 101)
    assert slices["longitude"].min() > -60.08
    actual, expected = slices["sound_speed"], compute_expected_speed(slices)
    np.testing.assert_allclose(actual[..., 1:95], expected[..., 1:95], rtol=0, atol=0.003)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"end": (30.185, -60.05)}, "is on land"),
        ({"depth": 600}, r"has only \d+ m of water"),
        ({"end": (31, -60)}, "outside the model"),
        ({"end": LINE["start"]}, "two different points"),
        ({"end": (120, 30)}, "two different points"),
    ],
)
def test_invalid_line_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        oat_na.slices(*build_roms_output(2, 0), **LINE | overrides)


@pytest.mark.parametrize(
    ("variable_names", "centre_longitude", "time_units"),
    [
        (("thetao", "so"), -60, "hours since 1950-01-01"),
        (("water_temp", "salinity"), 300, "months since 1955-01-01 00:00:00"),
        (("t_an", "s_an"), -60, "months since 0000-01-01"),
    ],
)
def test_z_levels_packed_in_separate_files(variable_names, centre_longitude, time_units, tmp_path):
    for name, array in build_z_level_output(variable_names, centre_longitude, time_units).items():
        array.encoding = {
            "dtype": "int16",
            "scale_factor": 0.001,
            "add_offset": 20,
            "_FillValue": -30000,
        }
        array.to_netcdf(tmp_path / f"{name}.nc")
    slices = oat_na.slices(*tmp_path.iterdir(), **LINE)
    expected = compute_expected_speed(slices, is_potential="thetao" in variable_names)
    np.testing.assert_allclose(slices["sound_speed"], expected, rtol=0, atol=0.003)
    if "1955" in time_units:
        assert slices["time"][1] == np.datetime64("1955-07-01")


def test_line_across_periodic_longitude_boundary():
    grid = xr.Dataset(coords={"depth": [0.0, 100], "lat": [0.0, 1], "lon": np.arange(0.5, 360)})
    temperature = (10.0 + (grid["lon"] < 180)).broadcast_like(grid)
    model_output = grid.assign(thetao=temperature, so=xr.full_like(temperature, 35))
    slices = oat_na.slices(model_output, start=(0.5, -0.5), end=(0.5, 0.5))
    np.testing.assert_allclose(slices["sound_speed"][0, :, 0].diff("range"), 0.355, atol=0.01)


def test_real_copernicus_file(shared):
    path = shared / "formats/models/ibi-argo-7900573.nc"
    node = xr.load_dataset(path).isel(time=1, latitude=2, longitude=3, depth=20)
    latitude, longitude, depth = (float(node[key]) for key in ("latitude", "longitude", "depth"))
    slices = oat_na.slices(
        path, start=(latitude, longitude), end=(latitude + 0.1, longitude), depth=depth
    )
    pressure = gsw.p_from_z(-depth, latitude)
    salinity = gsw.SA_from_SP(float(node["so"]), pressure, longitude, latitude)
    in_situ_temperature = gsw.pt_from_t(salinity, float(node["thetao"]), 0, pressure)
    expected = gsw.sound_speed_t_exact(salinity, in_situ_temperature, pressure)
    assert float(slices["sound_speed"][1, 0, -1]) == pytest.approx(expected, abs=1e-3)


def test_real_croco_file(shared):
    path = shared / "formats/models/croco.south-africa.zonal.nc"
    speed = oat_na.slices(path, count=30, depth=100)["sound_speed"]
    assert speed.sizes["sample"] == 30
    assert 1480 < speed.min() < speed.max() < 1540
