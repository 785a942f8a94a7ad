"""`oat_na.slices` on casts: file formats, quality control and extrapolation."""

import io

import gsw
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io.fields import read_fields


def compute_expected_speed(temperature, salinity, pressure, longitude=-30, latitude=40):
    """TEOS-10 sound speed from in-situ temperature and practical salinity."""
    absolute_salinity = gsw.SA_from_SP(salinity, pressure, longitude, latitude)
    return gsw.sound_speed_t_exact(absolute_salinity, temperature, pressure)


def interpolate_speed(slices, depths):
    return np.interp(depths, slices["depth"], slices["sound_speed"][0])


def read_data_block(path, header_end):
    text = path.read_text("latin-1").split(header_end)[-1]
    return pd.read_csv(io.StringIO(text), sep=r"\s+", header=None)


def write_argo_file(path, max_pressure):
    """Write a real-time profile, a delayed-mode profile, and a profile with one level.

    The levels are unsorted, one is above the surface, and the temperature at 50 dbar is flagged.
    """
    dims = ("N_PROF", "N_LEVELS")
    pressure = np.array([[100, -0.4, 5, 50, max_pressure]] * 2 + [[5] + [np.nan] * 4])
    dataset = xr.Dataset(
        {
            "DATA_MODE": ("N_PROF", np.array(list("RDR"), "S1")),
            "LATITUDE": ("N_PROF", [40.0] * 3),
            "LONGITUDE": ("N_PROF", [-30.0] * 3),
            "JULD": ("N_PROF", pd.date_range("2020", periods=3)),
        }
    )
    for parameter, raw, adjusted, flags in (
        ("PRES", pressure, pressure, "11111"),
        ("TEMP", [10, 10, 10, 30, 10], 12, "11141"),
        ("PSAL", 35, 34, "11111"),
    ):
        for key, values in ((parameter, raw), (f"{parameter}_ADJUSTED", adjusted)):
            dataset[key] = (dims, np.where(np.isnan(pressure), np.nan, values))
            dataset[f"{key}_QC"] = (dims, np.array([list(flags)] * 3, "S1"))
    dataset.to_netcdf(path)


def test_castaway_matches_instrument_sound_speed(shared):
    path = shared / "formats/ctd/castaway_data.csv"
    table = pd.read_csv(path, comment="%")
    actual = interpolate_speed(oat_na.slices(path), table["Depth (Meter)"])
    expected = table["Sound velocity (Meters per Second)"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.02)


def test_table_header_gives_position_and_time(tmp_path):
    path = tmp_path / "cast.csv"
    path.write_text(
        "% Cast time (UTC),2020-03-04 05:06:07\n% Start latitude,40.5\n% Start longitude,-30.25\n"
        "depth,temperature,salinity\n0,10,35\n100,10,35\n"
    )
    slices = oat_na.slices(path)
    assert slices["latitude"].item() == 40.5
    assert slices["longitude"].item() == -30.25
    assert slices["time"][0] == np.datetime64("2020-03-04T05:06:07")


def test_cnv_downcast_matches_instrument_sound_speed(shared):
    path = shared / "formats/ctd/ctd_BM54.cnv"
    scans = read_data_block(path, "*END*").rename(columns={8: "depth", 11: "speed"})
    downcast = scans[: scans["depth"].idxmax()].query("depth > 15").sort_values("depth")
    slices = oat_na.slices(path)
    depths = slices["depth"].values[slices["depth"] > 16]
    expected = np.interp(depths, downcast["depth"], downcast["speed"])
    np.testing.assert_allclose(interpolate_speed(slices, depths), expected, rtol=0, atol=0.4)
    assert slices["sound_speed"][0, 0] > 1535  # the scans in air give 1507 m/s


def test_cnv_with_ipts68_and_duplicate_column(shared):
    slices = oat_na.slices(shared / "formats/ctd/CTD_with_sigma_e00.cnv")
    expected = compute_expected_speed(19.7342 / 1.00024, 33.4550, 3, -150.1057, 39.2705)
    assert interpolate_speed(slices, -gsw.z_from_p(3, 39.27)) == pytest.approx(expected, abs=0.008)
    assert slices["longitude"].item() == pytest.approx(-150.1057, abs=1e-4)


def test_cnv_with_soak_bad_flags_feet_and_conductivity(tmp_path):
    depth_feet = np.array([1, 10, 30, 10, 3, 50, 100, 200, 100, 3])
    temperature = np.array([25, 25, 25, 25, 20, 20, -9.99e-29, 20, 5, 5])
    conductivity = gsw.C_from_SP(35, temperature, 0.3048 * depth_feet) / 10
    header = (
        "# name 0 = depSF: Depth [salt water, ft]\n"
        "# name 1 = t090C: Temperature [ITS-90, deg C]\n"
        "# name 2 = c0S/m: Conductivity [S/m]\n"
        "# bad_flag = -9.990e-29\n"
        "*END*\n"
    )
    body = "\n".join(
        "".join(f"{value:11.5g}" for value in scan)
        for scan in zip(depth_feet, temperature, conductivity, strict=True)
    )
    path = tmp_path / "cast.cnv"
    path.write_text(header + body)
    depths = np.array([5, 30, 60])
    actual = interpolate_speed(oat_na.slices(path), depths)
    assert actual == pytest.approx(compute_expected_speed(20, 35, depths), abs=0.05)

    path.write_text(header + body[:-15])
    with pytest.raises(InputError, match="line 15 is not 3 numbers"):
        oat_na.slices(path)


def test_edf_matches_instrument_and_drops_startup_transient(shared):
    path = shared / "formats/ctd/C3_00005.edf"
    levels = read_data_block(path, "// Data\n").rename(columns={2: "depth", 6: "speed"})
    levels = levels.query("depth > 10")
    slices = oat_na.slices(path)
    actual = interpolate_speed(slices, levels["depth"])
    np.testing.assert_allclose(actual, levels["speed"], rtol=0, atol=0.4)
    assert abs(interpolate_speed(slices, 0) - interpolate_speed(slices, 4)) < 0.3
    assert "first 4 m: 30" in slices.attrs["comment"]


def test_edf_with_title_line_and_only_sound_speed(tmp_path):
    path = tmp_path / "probe.edf"
    header = "Probe Type : XSV\nDepth (m) - Sound Velocity (m/s)\n"
    path.write_text(header + "1 1400\n5 1500\n100 1490\n")
    assert interpolate_speed(oat_na.slices(path), [5, 100]) == pytest.approx([1500, 1490])

    path.write_text(header + "1 1400\n2 1400\n")
    with pytest.raises(InputError, match="no cast passes quality control"):
        oat_na.slices(path)


@pytest.mark.parametrize("file_name", ["ctd_BM54.cnv", "C3_00005.edf"])
def test_raw_cast_is_rejected_as_sound_speed_field(shared, file_name):
    with pytest.raises(InputError, match="oat-na slices"):
        read_fields(shared / "formats/ctd" / file_name)


def test_real_argo_files(shared):
    directory = shared / "formats/argo"
    slices = oat_na.slices(directory / "2902696_prof.nc", directory / "D5906072_010.nc", depth=1000)
    assert slices.sizes["sample"] >= 50

    temperature_only = directory / "R13857_004.nc"
    with pytest.raises(InputError, match="--salinity"):
        oat_na.slices(temperature_only)
    assert "salinity of 35: 1" in oat_na.slices(temperature_only, salinity=35).attrs["comment"]


def test_argo_flags_data_modes_and_unsorted_levels(tmp_path):
    write_argo_file(tmp_path / "float.nc", max_pressure=400)
    slices = oat_na.slices(tmp_path / "float.nc")
    pressure = gsw.p_from_z(-slices["depth"].values, 40)
    expected = [compute_expected_speed(10, 35, pressure), compute_expected_speed(12, 34, pressure)]
    np.testing.assert_allclose(slices["sound_speed"], expected, rtol=0, atol=0.05)
    assert "one level, or none above 25 m: 1" in slices.attrs["comment"]


def test_cast_with_long_gap_is_rejected(tmp_path):
    write_argo_file(tmp_path / "float.nc", max_pressure=200)
    with pytest.raises(InputError, match="long gap of invalid levels"):
        oat_na.slices(tmp_path / "float.nc")


def test_potential_and_in_situ_temperature_give_same_speed(tmp_path):
    pressure = np.array([0, 2000, 4000])
    potential_temperature = gsw.pt0_from_t(gsw.SA_from_SP(35, pressure, -30, 40), 3, pressure)
    columns = {"Pressure (dbar)": pressure, "Salinity": 35, "Lat": 40, "Lon": -30}
    speeds = []
    for column in ({"Temp (°F)": 37.4}, {"Potential temperature (degC)": potential_temperature}):
        pd.DataFrame(columns | column).to_csv(tmp_path / "cast.csv", index=False)
        speeds.append(oat_na.slices(tmp_path / "cast.csv")["sound_speed"][0])
    expected = compute_expected_speed(3, 35, pressure)
    np.testing.assert_allclose(speeds, [expected] * 2, rtol=0, atol=0.1)
    np.testing.assert_allclose(*speeds, rtol=0, atol=1e-6)


def test_shallow_cast_is_extrapolated_only_with_extend(tmp_path, caplog):
    path = tmp_path / "cast.csv"
    path.write_text("depth,temperature,salinity\n2,10,35\n100,10,35\n100,10,35\n")
    with pytest.raises(InputError, match="ends at 100 m, above depth=500 m"):
        oat_na.slices(path, depth=500)
    slices = oat_na.slices(path, depth=500, extend=True)
    assert np.diff(interpolate_speed(slices, [100, 500])) == pytest.approx(400 * 0.0167, rel=0.03)
    assert "extrapolated to 500 m: 1" in caplog.text
    assert "same depth: 1" in caplog.text


def test_salinity_dropout_is_interpolated(tmp_path):
    path = tmp_path / "cast.csv"
    path.write_text("depth,temperature,salinity\n0,10,35\n40,10,35\n50,10,0\n60,10,35\n200,10,35\n")
    actual = interpolate_speed(oat_na.slices(path), 50)
    assert actual == pytest.approx(compute_expected_speed(10, 35, 50), abs=0.05)


def test_conductivity_without_unit_is_rejected(tmp_path):
    path = tmp_path / "cast.csv"
    path.write_text("depth,temperature,conductivity\n0,10,35\n200,10,35\n")
    with pytest.raises(InputError, match="conductivity has no unit"):
        oat_na.slices(path)
