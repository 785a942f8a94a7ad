"""`oat_na.slices` on files with the names, attributes and grids that each ocean model writes."""

import gsw
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from xarray.backends.file_manager import FILE_CACHE

import oat_na
from oat_na import InputError
from tests.ocean.test_volumes import (
    LINE,
    build_roms_output,
    compute_expected_speed,
    compute_temperature,
)
from tests.oceans import QUICK_RECIPE, build_arrays

Y_INDEX, X_INDEX = np.mgrid[:14, :16]
LATITUDE = 29.9 + 0.02 * Y_INDEX + 0.004 * X_INDEX
LONGITUDE = -60.12 + 0.02 * X_INDEX - 0.004 * Y_INDEX
LONGITUDE_AXIS = np.linspace(-60.1, -59.9, 11)
DEPTHS = np.array([1.0, 10, 30, 60, 100, 150, 220, 300, 400, 520])
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}
LINE_ENDS = {"start": LINE["start"], "end": LINE["end"]}


def build_tracers(dims, depths=DEPTHS[:, None, None], fill_value=np.nan):
    """Return temperature and salinity as (dims, values) for one time, with no water below 450 m."""
    temperature = compute_temperature(depths, LATITUDE, LONGITUDE)
    is_wet = np.broadcast_to(depths < 450, temperature.shape)
    return [(dims, np.where(is_wet, values, fill_value)[None]) for values in (temperature, 35.0)]


def build_layers():
    """Return the thickness and centre depth of 12 layers over a slope."""
    thickness = np.linspace(0.01, 0.157, 12)[:, None, None] * (350.0 + 4 * X_INDEX + 12 * Y_INDEX)
    return thickness, thickness.cumsum(axis=0) - thickness / 2


def build_nemo():
    """A grid_T file of XIOS, in which skipped land subdomains have the coordinates -1."""
    temperature, salinity = build_tracers(("time_counter", "deptht", "y", "x"), fill_value=0)
    is_skipped = X_INDEX > 9
    time = {"units": "seconds since 1900-01-01 00:00:00", "calendar": "noleap", "axis": "T"}
    dataset = xr.Dataset(
        {
            "toce": (*temperature, {"standard_name": "sea_water_potential_temperature"}),
            "soce": (*salinity, {"standard_name": "sea_water_practical_salinity", "units": "1e-3"}),
            "tos": (("time_counter", "y", "x"), temperature[1][:, 0]),
            "e3t": (temperature[0], np.ones((1, 10, 14, 16)) * np.gradient(DEPTHS)[:, None, None]),
        },
        {
            "nav_lon": (("y", "x"), np.where(is_skipped, -1, LONGITUDE), EAST),
            "nav_lat": (("y", "x"), np.where(is_skipped, -1, LATITUDE), NORTH),
            "deptht": ("deptht", DEPTHS, {"units": "m", "positive": "down"}),
            "time_counter": ("time_counter", [120 * 365 * 86400.0], time),
        },
    )
    return [dataset]


def build_nemo_on_s_levels():
    """deptht is only nominal, and e3t gives the depths."""
    thickness, depths = build_layers()
    dims = ("time_counter", "deptht", "y", "x")
    temperature, salinity = build_tracers(dims, depths)
    (dataset,) = build_nemo()
    dataset = dataset.drop_dims("deptht").assign(votemper=temperature, vosaline=salinity)
    dataset["e3t"] = (dims, thickness[None], {"standard_name": "cell_thickness", "units": "m"})
    return [dataset.assign_coords(deptht=("deptht", 3.0 + 200 * np.arange(12), {"units": "m"}))]


def build_mom6():
    """Remapped output with nominal 1-D coordinates, and the static file with the true ones."""
    temperature, salinity = build_tracers(("time", "z_l", "yh", "xh"))
    nominal = {"xh": ("xh", LONGITUDE[0], EAST), "yh": ("yh", LATITUDE[:, 0], NORTH)}
    dataset = xr.Dataset(
        {
            "temp": (*temperature, {"long_name": "Potential Temperature", "units": "degC"}),
            "salt": (*salinity, {"long_name": "Salinity", "units": "psu"}),
        },
        {
            **nominal,
            "z_l": ("z_l", DEPTHS, {"units": "meters", "cartesian_axis": "Z", "positive": "down"}),
            "time": ("time", [43800.0], {"units": "days since 1900-01-01", "calendar": "NOLEAP"}),
        },
    )
    static = xr.Dataset(
        {
            "geolon_c": (("yq", "xq"), LONGITUDE + 0.01, EAST),
            "geolat_c": (("yq", "xq"), LATITUDE + 0.01, NORTH),
            "geolon": (("yh", "xh"), LONGITUDE, EAST),
            "geolat": (("yh", "xh"), LATITUDE, NORTH),
            "deptho": (("yh", "xh"), np.full(LATITUDE.shape, 440.0), {"units": "m"}),
        },
        nominal,
    )
    return [dataset, static]


def build_mom6_layers():
    """Native layers with one variable in each file. A vanished layer holds no real water."""
    dataset, static = build_mom6()
    thickness, depths = build_layers()
    dims = ("time", "zl", "yh", "xh")
    temperature, salinity = build_tracers(dims, depths)
    layers = xr.Dataset({"thetao": temperature, "so": salinity, "h": (dims, thickness[None])})
    layers = layers.isel(zl=[0, *range(12)])
    layers["h"][:, 0], layers["thetao"][:, 0] = 1e-3, 22.0
    layers.coords["zl"] = ("zl", np.linspace(1025, 1028, 13), {"units": "kg m-3", "axis": "Z"})
    layers = layers.assign_coords(dataset.drop_dims("z_l").coords)
    return [*(layers[[key]] for key in layers), static]


def build_mitgcm():
    """The state and grid files of the mnc package, on a curvilinear grid. Land is 0."""
    temperature, salinity = build_tracers(("T", "Z", "Y", "X"), fill_value=0)
    coords = {
        "X": np.arange(1.0, 17),
        "Y": np.arange(1.0, 15),
        "Z": ("Z", -DEPTHS, {"units": "meters", "positive": "up"}),
    }
    state = xr.Dataset(
        {
            "Temp": (*temperature, {"long_name": "potential_temperature", "units": "degC"}),
            "S": (*salinity, {"long_name": "salinity"}),
        },
        {**coords, "T": ("T", [0.0], {"units": "seconds since 2020-01-01 00:00:00"})},
    )
    grid = xr.Dataset(
        {
            "XC": (("Y", "X"), LONGITUDE, {"units": "degree_east"}),
            "YC": (("Y", "X"), LATITUDE, {"units": "degree_north"}),
            "Depth": (("Y", "X"), np.full(LATITUDE.shape, 440.0)),
        },
        coords,
    )
    return [state, grid]


def build_mitgcm_diagnostics():
    """Some levels of the diagnostics package, which has their indices instead of their depths."""
    state, grid = build_mitgcm()
    levels = np.array([1.0, 2, 4, 6, 8])
    diagnostics = state.isel(Z=levels.astype(int) - 1).drop_vars("Z").drop_attrs()
    diagnostics = diagnostics.rename(Temp="THETA", S="SALT", Z="Zmd000005").assign_coords(
        T=state["T"]
    )
    diagnostics["SALT"].attrs["units"] = "g/kg"
    return [diagnostics.assign(diag_levels=("Zmd000005", levels)), grid]


def build_rutgers_roms():
    """The upper levels only, with CF's formula terms."""
    history, grid = build_roms_output(2, 0)
    attrs = {
        "standard_name": "ocean_s_coordinate_g2",
        "formula_terms": "s: s_rho C: Cs_r eta: zeta depth: h depth_c: hc",
    }
    history = history.assign(Cs_r=("s_rho", history.attrs["Cs_rho"]), hc=50.0, Vtransform=2)
    history.coords["s_rho"] = ("s_rho", (np.arange(40) + 0.5) / 40 - 1, attrs)
    history.attrs = {}
    return [history.isel(s_rho=slice(4, None)).merge(grid)]


def build_rutgers_roms_with_full_stretching():
    """The levels are a reversed subset, and the global attribute has C for all of them."""
    (history,) = build_rutgers_roms()
    stretching = build_roms_output(2, 0)[0].attrs["Cs_rho"]
    return [
        history.drop_vars("Cs_r").isel(s_rho=slice(None, None, -1)).assign_attrs(Cs_r=stretching)
    ]


def build_ucla_roms():
    """Transform 2 is implied, and the time origin is in the long name."""
    history, grid = build_roms_output(2, 0)
    history.attrs = {"Cs_r": history.attrs["Cs_rho"], "hc": 50.0, "theta_s": 5.0, "theta_b": 2.0}
    time = ("time", [7305 * 86400.0], {"long_name": "Time since 2000/01/01", "units": "second"})
    return [history.drop_vars("ocean_time").rename(ocean_time="time").assign(ocean_time=time), grid]


def build_old_croco():
    """Transform 1 is implied by the absence of VertCoordType, and s_rho numbers the levels."""
    history, grid = build_roms_output(1, 0)
    s = (np.arange(40) + 0.5) / 40 - 1
    history.attrs = {"Cs_r": history["Cs_r"].values, "sc_r": s, "hc": 50.0, "Tcline": 50.0}
    history = history.drop_vars(["Cs_r", "hc"]).assign_coords(s_rho=np.arange(1.0, 41))
    return [history, grid.rename(eta_rho="y", xi_rho="x")]


def build_sigma_model():
    """Only CF attributes identify the variables."""
    sigma, depth = -(np.arange(30) + 0.5) / 30, 350.0 + 4 * X_INDEX
    temperature, salinity = build_tracers(("t", "k", "j", "i"), -sigma[:, None, None] * depth)
    attrs = {"standard_name": "ocean_sigma_coordinate", "formula_terms": "sigma: k eta: e depth: d"}
    dataset = xr.Dataset(
        {
            "a": (*temperature, {"standard_name": "sea_water_potential_temperature"}),
            "b": (*salinity, {"standard_name": "sea_water_salinity"}),
            "temp": (temperature[0], temperature[1] + 5, {"standard_name": "air_temperature"}),
            "d": (("j", "i"), depth / 1000, {"units": "km"}),
            "u": (("j", "i"), LONGITUDE, EAST),
            "v": (("j", "i"), LATITUDE, NORTH),
        },
        {"k": ("k", sigma, attrs), "t": ("t", [0], {"units": "days since 2020-01-01"})},
    )
    return [dataset]


def build_rectilinear(longitude=LONGITUDE_AXIS, depths=DEPTHS):
    grid = xr.Dataset(coords={"depth": depths, "lat": np.linspace(29.9, 30.2, 7), "lon": longitude})
    temperature = compute_temperature(grid["depth"], grid["lat"], grid["lon"])
    dataset = xr.Dataset({"thetao": temperature, "so": xr.full_like(temperature, 35)})
    return dataset.expand_dims(time=[np.datetime64("2020-01-01", "ns")]).copy(deep=True)


def build_pop():
    """Depth is in centimetres, temperature in kelvin, and there is an ensemble dimension."""
    dataset = build_rectilinear().expand_dims("member", 1).rename(depth="z_t")
    dataset["thetao"] = (dataset["thetao"] + 273.15).assign_attrs(units="K")
    attrs = {"units": "centimeters", "positive": "down"}
    return [dataset.assign_coords(z_t=("z_t", 100 * DEPTHS, attrs))]


def build_pressure_levels():
    pressure = ("depth", gsw.p_from_z(-DEPTHS, 30.05), {"units": "decibars", "axis": "Z"})
    return [build_rectilinear().assign_coords(depth=pressure).rename(depth="p")]


def build_xmitgcm():
    """`Depth` is the bathymetry, and `Z` the vertical coordinate."""
    dataset = build_rectilinear().rename(depth="k", thetao="THETA", so="SALT").drop_vars("k")
    dataset["Depth"] = xr.full_like(dataset["SALT"][0, 0].drop_vars("time"), 4000)
    dataset.coords["k"] = ("k", np.arange(10), {"axis": "Z"})
    attrs = {"standard_name": "depth", "units": "m", "positive": "down"}
    return [dataset.assign_coords(Z=("k", -DEPTHS, attrs))]


def write_files(datasets, directory):
    paths = [directory / f"{index}.nc" for index in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.to_netcdf(path)
    return paths


def assert_matches_gsw(slices, min_depth=12):
    slices = slices.sel(depth=slice(min_depth, None))
    is_water = slices["depth"].values <= np.reshape(slices.get("bottom_depth", np.inf), (-1, 1))
    error = slices["sound_speed"].values - compute_expected_speed(slices)
    np.testing.assert_allclose(error * is_water, 0, atol=0.003)


@pytest.mark.parametrize(
    "build_files",
    [
        build_nemo,
        build_nemo_on_s_levels,
        build_mom6,
        build_mom6_layers,
        build_mitgcm,
        build_mitgcm_diagnostics,
        build_rutgers_roms,
        build_rutgers_roms_with_full_stretching,
        build_ucla_roms,
        build_old_croco,
        build_sigma_model,
        build_pop,
        build_pressure_levels,
        build_xmitgcm,
    ],
)
def test_model_matches_gsw(build_files, tmp_path):
    slices = oat_na.slices(write_files(build_files(), tmp_path)[::-1], **LINE)
    assert slices["time"].values == np.datetime64("2020-01-01")
    assert "bottom_depth" not in slices
    assert_matches_gsw(slices)


def test_nemo_with_teos10_variables():
    dataset = build_rectilinear()
    pressure = gsw.p_from_z(-dataset["depth"], dataset["lat"])
    salinity = gsw.SA_from_SP(dataset["so"], pressure, dataset["lon"], dataset["lat"])
    temperature = gsw.CT_from_pt(salinity, dataset["thetao"])
    assert_matches_gsw(
        oat_na.slices(xr.Dataset({"thetao_con": temperature, "so_abs": salinity}), **LINE)
    )


def test_standard_name_overrides_variable_name():
    dataset = build_rectilinear()
    dataset["thetao"].attrs["standard_name"] = "sea_water_temperature"
    slices = oat_na.slices(dataset, **LINE).sel(depth=slice(3, None))
    expected = compute_expected_speed(slices, is_potential=False)
    np.testing.assert_allclose(slices["sound_speed"], expected, rtol=0, atol=0.003)


@pytest.mark.parametrize(
    ("build_files", "expected_depth"),
    [(build_nemo, 400), (build_mom6, 440), (build_mitgcm, 440), (build_xmitgcm, 520)],
)
def test_default_depth_is_limited_to_water_with_data(build_files, expected_depth):
    slices = oat_na.slices(*build_files(), **LINE_ENDS)
    assert slices["depth"][-1] == expected_depth and slices["sound_speed"].min() > 1490
    with pytest.raises(InputError, match=f"has only {expected_depth} m of water"):
        oat_na.slices(*build_files(), **LINE_ENDS, depth=600)


def test_level_subset_is_not_extrapolated():
    (history,) = build_rutgers_roms()
    slices = oat_na.slices(history.isel(s_rho=slice(16, None)), **LINE_ENDS)
    assert slices["depth"][-1] < 150
    assert_matches_gsw(slices)
    with pytest.raises(InputError, match="in the top 25 m"):
        oat_na.slices(history.isel(s_rho=slice(20)), **LINE)
    with pytest.raises(InputError, match="subset of the model's levels"):
        oat_na.slices(history.isel(s_rho=slice(16, None)).drop_vars("s_rho"), **LINE_ENDS)


@pytest.mark.parametrize("fill_value", [0, 1e20, -999])
def test_fill_values_are_land_and_are_counted(fill_value):
    dataset = build_rectilinear()
    dataset = dataset.where((dataset["depth"] <= 100) & (dataset["lat"] < 30.12), fill_value)
    slices = oat_na.slices(dataset, **LINE_ENDS)
    assert slices["depth"][-1] == 100
    assert_matches_gsw(slices)
    assert ("as land" if fill_value == 0 else "range test") in slices.attrs["comment"]
    with pytest.raises(InputError, match="is on land"):
        oat_na.slices(dataset, start=(30, -60), end=(30.2, -60))


def test_spike_is_dropped_and_counted():
    dataset = build_rectilinear()
    dataset["thetao"].loc[{"depth": 60}][0, 3, 5] += 15
    slices = oat_na.slices(dataset, **LINE)
    assert_matches_gsw(slices)
    assert "spike test: 1" in slices.attrs["comment"]


@settings(max_examples=12)
@given(st.sampled_from([-180, 0]), st.sampled_from([0, 180]), st.permutations(range(6)))
def test_longitude_order_and_convention(west_edge, centre, order):
    offsets = np.linspace(-0.5, 0.5, 6)
    dataset = build_rectilinear(offsets - 60).assign_coords(lon=offsets + centre)
    line = {"start": (30, centre - 0.4), "end": (30.1, centre + 0.4)}
    wrapped = dataset.assign_coords(lon=(dataset["lon"] - west_edge) % 360 + west_edge)
    for shuffled in (wrapped.sortby("lon"), wrapped.isel(lon=order)):
        slices = oat_na.slices(shuffled, **line).sel(depth=slice(3, None))
        # The absolute salinity anomaly at the two longitudes differs by less than the tolerance.
        expected = compute_expected_speed(
            slices.assign_coords(longitude=slices["longitude"] - centre - 60)
        )
        np.testing.assert_allclose(slices["sound_speed"], expected, rtol=0, atol=0.03)
    with pytest.raises(InputError, match="outside the model"):
        oat_na.slices(wrapped.sortby("lon"), start=(30, centre + 90), end=(30, centre + 91))


@pytest.mark.parametrize(
    ("key", "offset"), [("time", np.timedelta64(182, "D")), ("depth", 1), ("lat", 0.01), ("lon", 1)]
)
def test_files_with_different_coordinates_are_rejected(key, offset):
    dataset = build_rectilinear()
    salinity = dataset[["so"]].assign_coords({key: dataset[key] + offset})
    with pytest.raises(InputError, match="coordinates differ"):
        oat_na.slices(dataset[["thetao"]], salinity, **LINE)


def test_static_file_of_another_region_is_rejected():
    dataset, static = build_mom6()
    with pytest.raises(InputError, match="other values of xh"):
        oat_na.slices(dataset.isel(xh=slice(1, None)), static.isel(xh=slice(-1)), **LINE)


def test_tracers_are_paired_by_time():
    days = np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]").astype("datetime64[ns]")
    dataset = build_rectilinear().isel(time=[0, 0, 0]).assign_coords(time=days)
    dataset["so"][1:] += np.array([1, 2])[:, None, None, None]
    parts = dataset[["so"]].isel(time=[2]), dataset[["thetao"]], dataset[["so"]].isel(time=[1, 0])
    xr.testing.assert_equal(oat_na.slices(*parts, **LINE), oat_na.slices(dataset, **LINE))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (build_rectilinear().isel(depth=0), "no vertical dimension"),
        (build_rectilinear().isel(time=slice(0)), "is empty"),
        (build_rectilinear().isel(time=[0, 0]).expand_dims(member=2), "select one index"),
        (build_rectilinear().assign_coords(lat=np.arange(7) * 1e3), "not a latitude"),
        (build_rectilinear(depths=np.arange(5)).rename(depth="lev"), "cell thickness along lev"),
        (build_mom6_layers()[0].merge(build_mom6_layers()[1]), "cell thickness along zl"),
        (build_mitgcm()[0], "grid file"),
    ],
)
def test_unusable_grid_is_rejected(dataset, message):
    with pytest.raises(InputError, match=message):
        oat_na.slices(dataset, **LINE)


def test_input_files_are_closed(tmp_path):
    paths = write_files(build_mom6(), tmp_path)
    open_file_keys = set(FILE_CACHE)
    oat_na.slices(paths, **LINE)
    with pytest.raises(InputError) as error:  # its traceback keeps the datasets alive
        oat_na.slices(paths, **LINE | {"depth": 1000})
    assert error.traceback and set(FILE_CACHE) <= open_file_keys


def test_z_level_slope_uses_only_cells_with_water():
    dataset = build_rectilinear()
    dataset["thetao"] = 20 - 0.02 * dataset["depth"] + 0 * dataset["thetao"]
    sloping = dataset.where(dataset["depth"] < 300 + 5000 * (dataset["lon"] + 60))
    actual = oat_na.slices(sloping, **LINE_ENDS)
    expected = oat_na.slices(dataset, **LINE_ENDS, depth=float(actual["depth"][-1]))
    assert actual["bottom_depth"].values[[0, -1]] == pytest.approx([110, 400], abs=50)
    is_water = actual["depth"].values <= actual["bottom_depth"].values[:, None]
    error = (actual["sound_speed"] - expected["sound_speed"]).values
    np.testing.assert_allclose(error * is_water, 0, atol=1e-6)


def test_bathymetry_reaches_simulate_train_and_invert(tmp_path):
    history, grid = build_roms_output(2, 0)
    days = ("ocean_time", np.arange(20.0), history["ocean_time"].attrs)
    history = history.isel(ocean_time=np.zeros(20, int)).assign_coords(ocean_time=days)
    history["temp"] += 0.3 * np.sin(history["ocean_time"])
    slices = oat_na.slices(history, grid, **LINE_ENDS, spacing=30)

    # h is linear in the x index, which is linear in latitude and longitude.
    x_index = (5 * (slices["longitude"][0] + 60.12) + slices["latitude"][0] - 29.9) / 0.104
    np.testing.assert_allclose(slices["bottom_depth"], 400 + 20 * x_index, atol=0.05)
    assert slices["depth"][-1] == np.floor(slices["bottom_depth"].max())
    path = tmp_path / "slices.nc"
    slices.to_netcdf(path)

    geometry = build_arrays([50, 200, 450], [100, 300, 550], 7000)
    arrivals = oat_na.simulate(slices.isel(time=[2]), geometry, noise=1e-4)
    for result in (
        oat_na.invert(arrivals, ssp=path),
        oat_na.invert(arrivals, oat_na.train(path, geometry, config=QUICK_RECIPE)),
    ):
        np.testing.assert_allclose(result["bottom_depth"], slices["bottom_depth"])
        assert abs(result["sound_speed"].values - slices["sound_speed"].values[2]).mean() < 0.2
    with pytest.raises(InputError, match="depth"):
        oat_na.simulate(path, build_arrays([550], [100], 7000))
