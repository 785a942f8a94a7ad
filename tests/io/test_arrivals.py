import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io.arrivals import read_arrivals, read_geometry
from tests.oceans import build_arrays, build_profile, convert_to_table

PROFILE = build_profile([0, 500], [1500, 1500])


def test_units_and_dimension_order(obs):
    other = obs.transpose("path", "receiver", "sample", "source").assign(
        travel_time=(1e3 * obs["travel_time"]).assign_attrs(units="milliseconds")
    )
    other["receiver_range"] = (obs["receiver_range"] / 1e3).assign_attrs(units="km")
    other["source_depth"] = (-obs["source_depth"]).assign_attrs(positive="up")
    actual, expected = read_arrivals(obs), read_arrivals(other)
    np.testing.assert_allclose(actual.rays.endpoints, expected.rays.endpoints)
    xr.testing.assert_allclose(actual.measured, expected.measured.transpose(*actual.measured.dims))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda a: a.assign(travel_time=a.travel_time * 1e3),
            r"needs about 1\.33\d s for those 20\d\d m",
        ),
        (lambda a: a.assign(travel_time=a.travel_time * 2), "one-way"),
        (lambda a: a.assign(travel_time=a.travel_time.assign_attrs(units="m")), "units 'm'"),
        (lambda a: a.assign(travel_time_std=-1.0), "travel_time_std is -1"),
        (lambda a: a.drop_vars("receiver_depth"), "no 'receiver_depth'"),
        (lambda a: a.assign_coords(path=["direct", "bottom"]), "path is 'bottom' at path index 1"),
        (
            lambda a: a.assign_coords(source_depth=a.source_depth.where(a.source < 4)),
            "source index 4",
        ),
        (lambda a: a.assign_attrs(earth="hollow"), "flat or round"),
        (lambda a: a.isel(sample=slice(0)), "empty"),
        (lambda a: a.assign(travel_time=a.travel_time.expand_dims(band=2)), "dimension 'band'"),
    ],
)
def test_invalid_arrivals_are_refused(obs, corrupt, message):
    with pytest.raises(InputError, match=message):
        read_arrivals(corrupt(obs))


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_truncated_file_is_refused(obs, tmp_path, engine):
    path = tmp_path / "cut.nc"
    obs.to_netcdf(path, engine=engine)
    assert len(read_arrivals(path)) == 12
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"cut\.nc: is truncated"):
        read_arrivals(path)


@pytest.mark.parametrize(("window", "sizes"), [(None, [2] * 12), ("20min", [20, 4])])
def test_rows_are_grouped_by_window(obs, tmp_path, window, sizes):
    table = convert_to_table(obs)[:24].drop(columns="sample")
    table.assign(time=pd.date_range("2020-01-01", periods=24, freq="min")).to_csv(
        tmp_path / "a.csv"
    )
    arrivals = read_arrivals(tmp_path / "a.csv", window)
    assert (arrivals.flat_index >= 0).sum(axis=1).tolist() == sizes
    middle = np.timedelta64(30 * (sizes[0] - 1), "s")
    assert arrivals.index["time"][0] == np.datetime64("2020-01-01") + middle


def test_cartesian_positions_imply_flat_earth():
    ends = {"source_x": 10, "source_y": 20, "receiver_x": 3010, "receiver_y": 4020}
    geometry = xr.Dataset(
        coords=ends | {"source_depth": 400, "receiver_depth": 400, "path": ["direct"]}
    )
    assert oat_na.simulate(PROFILE, geometry)["travel_time"].item() == pytest.approx(
        5000 / 1500, abs=1e-7
    )


def test_toml_geometry(tmp_path):
    (tmp_path / "g.toml").write_text(
        'earth = "flat"\n[sources]\nrange = 0\ndepth = [20, 40]\n'
        "[receivers]\nrange = 2000\ndepth = {first = 10, last = 30, count = 3}\n"
    )
    actual = read_geometry(tmp_path / "g.toml")[0]
    expected = read_geometry(build_arrays([20, 40], [10, 20, 30]))[0]
    assert (actual.endpoints == expected.endpoints).all() and actual.flat_earth


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        (build_arrays([100], [520]), "receiver at depth 520 m .* from 0 to 300 m"),
        (build_arrays([-3], [100]), "source at depth -3 m"),
        (build_arrays([50], [100], distance=2500), "receiver at range 2500 m .* from 0 to 2000 m"),
    ],
)
def test_instrument_outside_water_is_refused(truth, geometry, message):
    with pytest.raises(InputError, match=message):
        oat_na.simulate(truth, geometry)


@pytest.mark.parametrize("header", ["time_utc", "UTC", "Transmit time", "epoch", "Time (UTC)"])
def test_time_column_aliases(obs, tmp_path, header):
    table = convert_to_table(obs)
    table[header] = pd.Timestamp("2020") + pd.to_timedelta(table.pop("sample"), "h")
    table.to_csv(tmp_path / "a.csv", index=False)
    assert len(read_arrivals(tmp_path / "a.csv")) == 12


def test_unexplained_repeated_rays_are_refused(obs, tmp_path):
    convert_to_table(obs).rename(columns={"sample": "day"}).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=r"repeats its rays.* day"):
        read_arrivals(tmp_path / "a.csv")


def test_times_without_unit_are_refused(obs):
    table = convert_to_table(obs)[:24].drop(columns="sample").assign(time=np.linspace(60, 90, 24))
    with pytest.raises(InputError, match="have no unit"):
        read_arrivals(table)


def test_std_inherits_unit_of_times(obs, tmp_path):
    table = convert_to_table(obs).assign(travel_time_std=0.1)
    table["travel_time (ms)"] = 1e3 * table.pop("travel_time")
    table.to_csv(tmp_path / "a.csv", index=False)
    np.testing.assert_allclose(read_arrivals(tmp_path / "a.csv").std, 1e-4)


def test_named_slices_keep_order_and_times(obs):
    table = convert_to_table(obs)
    table["time"] = table["sample"].map("2021-03-01 {:02d}:00+01:00".format)
    arrivals = read_arrivals(table.assign(sample=table["sample"].map("s{}".format)))
    np.testing.assert_array_equal(arrivals.times, read_arrivals(obs).times)
    assert arrivals.index["time"][11] == np.datetime64("2021-03-01T10:00")


def test_angles_in_radians():
    positions = {"source_latitude": 0.0, "source_longitude": 0.0, "receiver_latitude": 0.0}
    positions["receiver_longitude"] = ((), 1e-3, {"units": "radians"})
    rays, *_ = read_geometry(xr.Dataset(positions | {"source_depth": 9.0, "receiver_depth": 9.0}))
    np.testing.assert_allclose(rays.chords[:, 0], 6378.137)


@pytest.mark.parametrize("is_moving", [False, True])
def test_unnamed_receivers_stay_distinct(obs, is_moving):
    table = convert_to_table(obs.isel(source=[0])).drop(columns=["source", "receiver"])
    if is_moving:
        table["receiver_range"] -= 0.5 * table["sample"]
    else:
        table = table[table["sample"] == 0]
    rays = read_arrivals(table).rays
    assert len(rays.instrument_labels[1]) == 6
    np.testing.assert_array_equal(rays.positions[:, 1, 2], 30 + 48 * rays.instrument_ids[:, 1])


def test_shots_with_several_receivers_are_windowed():
    shots = pd.DataFrame(
        {"time": pd.date_range("2020", periods=24, freq="10s"), "source_x": range(24)}
    )
    receivers = pd.DataFrame({"receiver_x": [1500.0, 1510, 1520]})
    table = shots.merge(receivers, how="cross").assign(source_depth=5, receiver_depth=6)
    assert len(read_arrivals(table.assign(path="direct", travel_time=1.0))) == 2
