"""`oat_na.slices` on each cast format, with the faults and variants that real files have."""

import gsw
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import oat_na
from oat_na import InputError
from oat_na.io.fields import read_fields
from oat_na.io.formats.cast_headers import parse_header_position
from tests.ocean.test_casts import compute_expected_speed

PRESSURE = "prDM: Pressure, Digiquartz [db]"
TEMPERATURE = "t090C: Temperature [ITS-90, deg C]"
SALINITY = "sal00: Salinity, Practical [PSU]"
LEVELS = np.arange(1.0, 201)


def compute_temperature(depth):
    return 20 - np.asarray(depth) / 20


def assert_linear_water(slices, count=1, atol=0.03):
    """Compare with TEOS-10 for `compute_temperature` and a salinity of 35."""
    depth = slices["depth"].values[slices["depth"] >= 5]
    expected = compute_expected_speed(compute_temperature(depth), 35, gsw.p_from_z(-depth, 40))
    assert slices.sizes["sample"] == count
    assert depth[-1] > 95
    actual = slices["sound_speed"].sel(depth=depth)
    np.testing.assert_allclose(actual, [expected] * count, rtol=0, atol=atol)


def build_cnv_columns(pressure):
    temperature = compute_temperature(-gsw.z_from_p(pressure, 45))
    return {PRESSURE: pressure, TEMPERATURE: temperature, SALINITY: np.full(len(pressure), 35.0)}


def write_cnv(directory, columns, header="", titles=""):
    names = "".join(f"# name {index} = {name}\n" for index, name in enumerate(columns))
    scans = np.transpose(list(columns.values()))
    body = "".join("".join(f"{value:11.6g}" for value in scan) + "\n" for scan in scans)
    path = directory / "cast.cnv"
    path.write_text(f"{header}\n{names}# bad_flag = -9.990e-29\n*END*\n{titles}{body}")
    return path


def write_xbt(directory, depth, temperature, memo="none"):
    speed = compute_expected_speed(temperature, 30, depth)
    rows = "".join(f"{z:.2f}\t{t:.3f}\t{c:.2f}\n" for z, t, c in np.c_[depth, temperature, speed])
    path = directory / "probe.edf"
    path.write_text(
        "Date of Launch:  03/04/2021\nTime of Launch:  10:00:00\nLatitude      :  40 0.000N\n"
        f"// memo\n{memo}\n// Sound velocity derived with assumed salinity: 30.00 ppt\n"
        f"Depth (m) - Temperature (°C) - Sound Velocity (m/s)\n{rows}",
        "latin-1",
    )
    return path


def build_dive_depths(dive_count):
    return np.tile(np.r_[LEVELS, LEVELS[-2::-1]], dive_count)


@pytest.mark.parametrize("memo", ["none", "2100 m of water", "3 4 5"])
def test_xbt_needs_salinity_whatever_its_memo(tmp_path, memo):
    path = write_xbt(tmp_path, LEVELS, compute_temperature(LEVELS), memo)
    with pytest.raises(InputError, match="--salinity"):
        oat_na.slices(path)
    slices = oat_na.slices(path, salinity=35)
    assert_linear_water(slices)
    assert slices["time"][0] == np.datetime64("2021-03-04T10:00")


@pytest.mark.parametrize("stuck_temperature", [-2.1, 35.5])
def test_xbt_ends_at_wire_break(tmp_path, stuck_temperature):
    depth = LEVELS[4::5]
    temperature = np.where(depth > 100, stuck_temperature, compute_temperature(depth))
    slices = oat_na.slices(write_xbt(tmp_path, depth, temperature), salinity=35)
    assert_linear_water(slices)
    assert slices["depth"][-1] == 100
    assert "stuck value test: 20" in slices.attrs["comment"]


def test_xbt_with_field_list_in_feet(tmp_path):
    rows = np.c_[LEVELS / 6, LEVELS / 0.3048, compute_temperature(LEVELS) * 1.8 + 32]
    path = tmp_path / "probe.edf"
    path.write_text(
        "// Memo\n12 knots\n// Data Fields\nField1 : Time (sec)\nField2 : Depth (ft)\n"
        "Field3 : Temperature (°F)\n// Data\n" + "".join(f"{t} {z} {f}\n" for t, z, f in rows)
    )
    assert_linear_water(oat_na.slices(path, salinity=35))


@pytest.mark.parametrize(
    ("name", "value"), [(TEMPERATURE, 38), (SALINITY, 12), (PRESSURE, 0.5), (PRESSURE, 3000)]
)
def test_cnv_spike_is_removed(tmp_path, name, value):
    columns = build_cnv_columns(LEVELS.copy())
    columns[name][60] = value
    slices = oat_na.slices(write_cnv(tmp_path, columns))
    assert_linear_water(slices)
    assert slices.sizes["depth"] == len(LEVELS)


def test_cnv_unflushed_cell_is_removed(tmp_path):
    columns = {
        PRESSURE: [1, 4, 8, 12, 50],
        TEMPERATURE: [1] * 5,
        SALINITY: [16, 33, 34.5, 34.5, 34.5],
    }
    slices = oat_na.slices(write_cnv(tmp_path, columns))
    assert slices["sound_speed"][0, 0] == pytest.approx(1452.91, abs=0.02)
    assert "unflushed conductivity cell: 2" in slices.attrs["comment"]


def test_cnv_scans_with_pump_off_are_removed(tmp_path):
    columns = build_cnv_columns(LEVELS) | {"pumps: Pump Status": LEVELS > 3}
    columns[SALINITY][:3] = 33
    assert oat_na.slices(write_cnv(tmp_path, columns))["salinity"].min() > 35


@pytest.mark.parametrize("name", ["dNMEA: Depth, NMEA [salt water, m]", "depth: Depth [m]"])
def test_cnv_echo_sounder_is_not_instrument_depth(tmp_path, name):
    columns = build_cnv_columns(LEVELS) | {name: 210 + np.sin(LEVELS)}
    assert_linear_water(oat_na.slices(write_cnv(tmp_path, columns)))


def test_cnv_secondary_sensor_replaces_flagged_primary(tmp_path):
    columns = build_cnv_columns(LEVELS)
    columns["t190C: Temperature, 2 [ITS-90, deg C]"] = columns[TEMPERATURE]
    columns[TEMPERATURE] = np.full(len(LEVELS), -9.99e-29)
    assert_linear_water(oat_na.slices(write_cnv(tmp_path, columns)))


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("# start_time = Jun 02 108 09:30:00", "2008-06-02T09:30"),
        (
            "* System UTC = Jun 03 2011 09:30:00\n# start_time = Jan 01 0001 00:00:00",
            "2011-06-03T09:30",
        ),
    ],
)
def test_cnv_with_odd_year_and_column_titles(tmp_path, header, expected):
    slices = oat_na.slices(write_cnv(tmp_path, build_cnv_columns(LEVELS), header, "   P   T\n"))
    assert_linear_water(slices)
    assert slices["time"][0] == np.datetime64(expected)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("** Latitude: 24° 30.0 S\n** Longitude: 90° 45.0 W", (-24.5, -90.75)),
        ("** Latitude: N24 30.0\n** Longitude: W90 45.0", (24.5, -90.75)),
        ("** Latitude: 24;30;00.0 N\n** Longitude: 90;45;00.0 W", (24.5, -90.75)),
        ("** Lat: 24 deg 30 min South  Long: 090-45,0 East", (-24.5, 90.75)),
        ("** Lat 2430.00N\n** Lon 09045.00W", (24.5, -90.75)),
        ("** Lat: 1 2 N\n* NMEA Latitude = 24 30.0 N\n** Lon: -0 45", (24.5, -0.75)),
        (
            "% Default latitude,32\n% Start latitude,-24.5,,\n% Start longitude;90,75",
            (-24.5, 90.75),
        ),
        ("** Lat. 24 30.0\n** Lon. 90 45.0", (24.5, np.nan)),
        ("Latitude :  \nLongitude :  \nSerial Number : 12", (np.nan, np.nan)),
        ("lat,lon,depth\n** Latitude: 124.5", (np.nan, np.nan)),
    ],
)
def test_header_position(header, expected):
    np.testing.assert_allclose(list(parse_header_position(header).values()), expected)


@given(
    seconds=st.integers(-89 * 3600, 89 * 3600),
    template=st.sampled_from(["{d} {m} {s} {h}", "{h}{d}°{m}'{s}\"", "{d}:{m:02}:{s:02}.0{h}"]),
)
def test_header_latitude_round_trip(seconds, template):
    minutes, second = divmod(abs(seconds), 60)
    text = template.format(d=minutes // 60, m=minutes % 60, s=second, h="NS"[seconds < 0])
    assert parse_header_position(f"** Latitude: {text}")["latitude"] == pytest.approx(
        seconds / 3600
    )


@pytest.mark.parametrize("extra_column", ["Sea pressure", "Depth", None])
def test_rbr_record_with_total_pressure_and_two_dives(tmp_path, extra_column):
    depth = np.r_[[0] * 900, 1:10, 10:0:-1, build_dive_depths(2), 0]
    pressure = gsw.p_from_z(-depth, 45)
    frame = pd.DataFrame(
        {
            "Time": pd.date_range("2021", periods=len(depth), freq="125ms").floor("s"),
            "Temperature": compute_temperature(depth) + (np.gradient(depth) < 0),
            "Pressure": pressure + 10.1325,
            "Salinity": np.where(depth > 0, 35, 0.01),
        }
    )
    if extra_column:
        frame[extra_column] = depth if extra_column == "Depth" else pressure
    frame.to_csv(tmp_path / "data.txt", index=False)
    assert_linear_water(oat_na.slices(tmp_path / "data.txt"), count=2)


def test_rbr_sea_pressure_and_second_thermistor(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text(
        "Temperature,Temperature,Pressure,Sea pressure,Salinity\n25,24,11.1325,1,35\n"
        "20,19,30.1325,20,35\n"
    )
    assert oat_na.slices(path)["sound_speed"][0, -1] == pytest.approx(1521.81, abs=0.01)


def test_table_flags_and_shuffled_levels():
    frame = pd.DataFrame({"depth": LEVELS, "temperature": compute_temperature(LEVELS)})
    frame = frame.assign(salinity=35, temp_qc=1)
    frame.loc[50:55, ["temperature", "temp_qc"]] = 18, 4
    slices = oat_na.slices(frame.sample(frac=1, random_state=0))
    assert_linear_water(slices)
    assert "quality flags: 6" in slices.attrs["comment"]


def test_table_with_fill_latitude_and_numeric_time():
    frame = pd.DataFrame({"depth": [0, 50], "temperature": 10, "salinity": 35, "time": 44269.5})
    slices = oat_na.slices(frame.assign(latitude=[-999, 40]))
    assert slices["latitude"].item() == 40
    assert "Latitudes dropped as out of range: 1" in slices.attrs["comment"]
    assert "undated" in slices.attrs["comment"]


def test_raw_table_is_rejected_as_sound_speed_field():
    frame = pd.DataFrame({"depth": LEVELS, "temperature": 10.0, "sound_speed": 1490.0})
    assert read_fields(frame).speed.max() == 1490
    frame.loc[60, ["temperature", "sound_speed"]] = 38, 1560
    with pytest.raises(InputError, match=r"oat-na slices.*spike test: 1"):
        read_fields(frame)


def test_sound_velocity_probe_is_rejected_as_sound_speed_field(tmp_path):
    path = tmp_path / "probe.edf"
    path.write_text("Depth (m) - Sound Velocity (m/s)\n5 1500\n100 1490\n")
    with pytest.raises(InputError, match="oat-na slices"):
        read_fields(path)


def test_woce_exchange_ctd(tmp_path):
    path = tmp_path / "a_ct1.csv"
    text = (
        "CTD,20210314ABC\n# PI = someone, somewhere\nNUMBER_HEADERS = 6\nDATE = 20210314\n"
        "TIME = 0905\nLATITUDE = 20.5\nLONGITUDE = -60.25\nDEPTH = 5000\n"
        "CTDPRS,CTDPRS_FLAG_W,CTDTMP,CTDTMP_FLAG_W,CTDSAL,CTDSAL_FLAG_W\nDBAR,,ITS-90,,PSS-78,\n"
        "2.0,2,27.0,2,36.0,2\n20,2,-999,9,36,2\n30,2,26,2,36.1,3\n100.0,2,24.0,2,36.8,6\n"
        "1000.0,2,5.5,2,35.0,2\n"
    )
    path.write_text(text + "END_DATA\nfree text\n")
    slices = oat_na.slices(path)
    np.testing.assert_allclose(gsw.p_from_z(-slices["depth"], 20.5), [0, 2, 100, 1000], atol=1e-3)
    assert slices["sound_speed"][0, 2] == pytest.approx(1535.53, abs=0.01)
    assert slices["time"][0] == np.datetime64("2021-03-14T09:05")

    path.write_text(text)
    with pytest.raises(InputError, match="END_DATA"):
        oat_na.slices(path)


def test_woce_exchange_bottles(tmp_path):
    rows = "".join(
        f"{station},1,20210314,40,-30,4000,{pressure},{compute_temperature(depth) * 1.00024},35\n"
        for station in ("A", "B")
        for depth in LEVELS[::-9]
        for pressure in [gsw.p_from_z(-depth, 40)]
    )
    path = tmp_path / "a_hy1.csv"
    path.write_text(
        "BOTTLE,20210314ABC\nSTNNBR,CASTNO,DATE,LATITUDE,LONGITUDE,DEPTH,CTDPRS,CTDTMP,CTDSAL\n"
        f",,,,,METERS,DBAR,IPTS-68,PSS-78\n{rows}END_DATA\n"
    )
    assert_linear_water(oat_na.slices(path), count=2)


def build_argo_dataset():
    """Two profiles of one float, with the flags as bytes."""
    dims = ("N_PROF", "N_LEVELS")
    dataset = xr.Dataset(
        {
            "CYCLE_NUMBER": ("N_PROF", [1, 2]),
            "DATA_MODE": ("N_PROF", [b"R", b"D"]),
            "LATITUDE": ("N_PROF", [40.0, 40.0]),
            "LONGITUDE": ("N_PROF", [-30.0, -30.0]),
            "JULD": ("N_PROF", [0, 10], {"units": "days since 2021-01-01"}),
        }
    )
    values = {"PRES": gsw.p_from_z(-LEVELS, 40), "TEMP": compute_temperature(LEVELS), "PSAL": 35}
    for key, row in values.items():
        dataset[key] = (dims, row * np.ones((2, len(LEVELS))))
        dataset[f"{key}_QC"] = (dims, np.full((2, len(LEVELS)), b"1"))
    return dataset


def test_argo_near_surface_profile_is_skipped():
    dataset = build_argo_dataset()
    dataset["PRES"][1] /= 40
    schemes = [b"Primary sampling: averaged", b"Near-surface sampling: discrete, pumped"]
    slices = oat_na.slices(dataset.assign(VERTICAL_SAMPLING_SCHEME=("N_PROF", schemes)))
    assert_linear_water(slices)
    assert "Secondary Argo profiles skipped: 1" in slices.attrs["comment"]


def test_argo_position_and_date_flags():
    flags = {"POSITION_QC": ("N_PROF", [b"4", b"8"]), "JULD_QC": ("N_PROF", [b"1", b"3"])}
    slices = oat_na.slices(build_argo_dataset().assign(flags))
    np.testing.assert_array_equal(slices["latitude"], [np.nan, 40])
    assert slices["time"].isnull().values.tolist() == [False, True]


@pytest.mark.parametrize("layout", ["profiles", "points", "data frame"])
def test_argopy_layouts(layout):
    dataset = xr.decode_cf(build_argo_dataset()).rename(JULD="TIME")
    for key in ("PRES_QC", "TEMP_QC", "PSAL_QC"):
        dataset[key] = ("N_PROF", [1, 1])
    if layout != "profiles":
        dataset = dataset.to_dataframe().reset_index(drop=True)
    if layout == "points":
        dataset = dataset.rename_axis("N_POINTS").to_xarray().set_coords(["LATITUDE", "TIME"])
    slices = oat_na.slices(dataset)
    assert_linear_water(slices, count=2)
    assert slices["time"][1] == np.datetime64("2021-01-11")


def test_argo_file_without_temperature():
    core = build_argo_dataset()
    biogeochemical = core.rename(TEMP="DOXY").drop_vars(["PSAL", "PRES_QC"])
    metadata = xr.Dataset({"DATA_TYPE": b"Argo meta-data", "PLATFORM_NUMBER": b"1"})
    slices = oat_na.slices(biogeochemical, core, metadata)
    assert_linear_water(slices, count=2)
    assert "skipped with no temperature profile: 2" in slices.attrs["comment"]
    with pytest.raises(InputError, match="has no temperature"):
        oat_na.slices(biogeochemical)


def build_cf_dataset(dims, depth):
    """Variables with names that only their attributes explain."""
    kelvin = {"standard_name": "sea_water_temperature", "units": "K"}
    return xr.Dataset(
        {
            "a": (dims, compute_temperature(depth) + 273.15, kelvin),
            "b": (dims, np.full(depth.shape, 35.0), {"standard_name": "sea_water_salinity"}),
            "c": (dims, -depth, {"axis": "Z", "positive": "up", "units": "m"}),
        }
    )


@pytest.mark.parametrize("sampled_leg", ["both", "ascent"])
def test_glider_dives_become_casts(tmp_path, sampled_leg):
    depth = build_dive_depths(3)
    dataset = build_cf_dataset("time", depth).assign_attrs(featureType="trajectory")
    dataset["time"] = pd.date_range("2021", periods=len(depth), freq="10s")
    dataset["lat"] = ("time", np.where(depth == 1, 40, np.nan))
    if sampled_leg == "ascent":
        dataset["a"] = dataset["a"].where(np.gradient(depth) <= 0)
    dataset.to_netcdf(tmp_path / "glider.nc")
    slices = oat_na.slices(tmp_path / "glider.nc")
    assert_linear_water(slices, count=3)
    assert (slices["latitude"] == 40).all()
    assert slices["time"].to_index().is_unique


@pytest.mark.parametrize(
    "layout",
    ["orthogonal", "incomplete", "contiguous", "indexed", "per variable", "rows", "OceanSITES"],
)
def test_cf_profile_layouts(layout):
    latitude = xr.Variable("profile", [40.0, 41.0], {"units": "degrees_north"})
    counts = xr.Variable("profile", [len(LEVELS)] * 2, {"sample_dimension": "obs"})
    indices = np.repeat([0, 1], len(LEVELS))
    flat = build_cf_dataset("obs", np.tile(LEVELS, 2)).assign(y=latitude)
    gridded = build_cf_dataset(("profile", "level"), np.tile(LEVELS, (2, 1))).assign(y=latitude)
    dataset = {
        "orthogonal": gridded.assign(c=gridded["c"][0]).transpose(),
        "incomplete": gridded.pad(level=(0, 3), keep_attrs=True),
        "contiguous": flat.assign(size=counts),
        "indexed": flat.assign(parent=("obs", indices, {"instance_dimension": "profile"})),
        "per variable": flat.assign(
            size=counts,
            b=("b_obs", flat["b"].values, flat["b"].attrs),
            b_size=("profile", counts.values, {"sample_dimension": "b_obs"}),
        ),
        "rows": flat.isel(profile=xr.Variable("obs", indices)).rename(obs="row"),
        "OceanSITES": gridded.assign(y=("LATITUDE", latitude.values, latitude.attrs)),
    }[layout]
    slices = oat_na.slices(dataset)
    assert_linear_water(slices, count=2)
    assert slices["latitude"].values.tolist() == [40, 41]


@pytest.mark.parametrize(
    ("good", "bad", "attrs"),
    [(1, 4, {}), (3, 1, {"flag_values": [1, 3], "flag_meanings": "bad_data good_data"})],
)
def test_cf_flags_are_read_by_their_meanings(good, bad, attrs):
    dataset = build_cf_dataset("obs", LEVELS)
    dataset["a"][50:60] += 1
    dataset["a"].attrs["ancillary_variables"] = "qartod_flag error"
    dataset["qartod_flag"] = ("obs", np.where((LEVELS > 50) & (LEVELS <= 60), bad, good), attrs)
    dataset["error"] = ("obs", np.full(len(LEVELS), 4))
    slices = oat_na.slices(dataset)
    assert_linear_water(slices)
    assert "quality flags: 10" in slices.attrs["comment"]
