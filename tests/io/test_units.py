"""Conversion of units, and decoding of times."""

import subprocess
import sys

import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from oat_na import InputError
from oat_na.io.fields import read_fields
from oat_na.io.times import decode_time
from oat_na.io.units import convert_values, is_unit

SECONDS_PER_DAY = 86400


@pytest.mark.parametrize(
    ("unit", "target_unit", "expected"),
    [
        ("centimeters", "m", 0.1),
        ("Millimetres", "m", 0.01),
        ("0.01 m", "m", 0.1),
        ("fathom", "m", 18.288),
        ("nautical_miles", "m", 18520),
        ("S m-1", "mS/cm", 100),
        ("mS cm-1", "mS/cm", 10),
        ("siemens meter-1", "mS/cm", 100),
        ("ms/cm", "mS/cm", 10),
        ("hPa", "dbar", 0.1),
        ("N.m-2", "dbar", 1e-3),
        ("db", "dbar", 10),
        ("meter second-1", "m/s", 10),
        ("km h-1", "m/s", 10 / 3.6),
        ("1e-3 s", "s", 0.01),
        ("weeks", "s", 70 * SECONDS_PER_DAY),
        ("degree_Celsius", "degC", 10),
        ("℃", "degC", 10),
        ("ITS-90", "degC", 10),
        ("degK", "degC", -263.15),
        ("mK", "degC", -273.14),
        ("0.01 degC", "degC", 0.1),
        ("K @ 273.15", "degC", 10),
    ],
)
def test_convert_values(unit, target_unit, expected):
    assert convert_values(np.array(10.0), unit, target_unit, "x") == pytest.approx(expected)


@pytest.mark.parametrize("unit", ["kg", "m2", "level", "1", "m (", "/", "1.2.3 m", "0 m"])
def test_incompatible_unit_is_rejected(unit):
    with pytest.raises(InputError, match="do not convert to m"):
        convert_values(np.array(1.0), unit, "m", "x")


def test_header_suffix_is_not_parsed_as_udunits():
    assert is_unit("ms") and not is_unit("a")


def test_tabulated_unit_does_not_import_pint():
    code = (
        "import sys; from oat_na.io.units import convert_values;"
        "convert_values(1.0, 'm s-1', 'm/s', ''); assert 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("units", "calendar", "values", "expected"),
    [
        (
            "months since 1955-01-01",
            "standard",
            [0, 1, 13.5],
            ["1955-01", "1955-02", "1956-02-15T12"],
        ),
        ("months since 1960-01-01", "360_day", [1, np.nan], ["1960-02", "NaT"]),
        ("years since 2000-01-01", "standard", [0.5, 4], ["2000-07", "2004"]),
        ("days since 2020-01-01", "NOLEAP", [59, 365], ["2020-03", "2021"]),
        ("days since 2021-01-01", "360_day", [15, 45, 60], ["2021-01-16", "2021-02-15", "2021-03"]),
        ("days since 0001-01-01", "noleap", [365 * 1999], ["2000"]),
        ("hours since 1-1-1 00:00:0.0", "standard", [17067072], ["1948"]),  # NCEP reanalysis
        ("seconds since 2000-01-01 00:00:00 +02:00", "gregorian", [7200], ["2000"]),
    ],
)
def test_decode_time(units, calendar, values, expected):
    time = decode_time(xr.Variable("time", values, {"units": units, "calendar": calendar}))
    np.testing.assert_array_equal(time.values, np.array(expected, "datetime64[ns]"))


@given(
    st.sampled_from(["standard", "julian", "noleap", "all_leap", "360_day"]),
    st.lists(st.integers(0, 10**6), min_size=2, unique=True),
)
def test_decoded_dates_keep_order_and_month(calendar, hours):
    hours, units = np.sort(hours), "hours since 1899-01-01"
    time = decode_time(xr.Variable("time", hours, {"units": units, "calendar": calendar}))
    assert (np.diff(time.values).astype(int) > 0).all()
    expected = [date.strftime("%Y-%m") for date in cftime.num2date(hours, units, calendar)]
    assert np.datetime_as_string(time.values, "M").tolist() == expected


@pytest.mark.parametrize(
    ("attrs", "expected_days"),
    [
        ({"units": "months since 1955-01-01", "calendar": "standard"}, [31, 28]),
        ({"units": "months since 0000-01-01"}, [31, 29]),
        ({"units": "days since 0001-01-01", "calendar": "noleap"}, [1, 1]),
        ({"units": "days since launch"}, [1, 1]),
    ],
)
def test_fields_with_cf_times(attrs, expected_days, tmp_path):
    coords = {"time": ("time", [0.0, 1, 2], attrs), "depth": [0.0, 100]}
    dataset = xr.Dataset({"sound_speed": (("time", "depth"), np.full((3, 2), 1500.0))}, coords)
    dataset.to_netcdf(tmp_path / "ssp.nc")
    for source in (tmp_path / "ssp.nc", dataset):
        assert (np.diff(read_fields(source).seconds) / SECONDS_PER_DAY).tolist() == expected_days
