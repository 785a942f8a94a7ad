import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oat_na
from oat_na import InputError
from oat_na.io.fields import read_fields
from oat_na.io.formats.text_table import read_table
from oat_na.io.units import convert_to_si, get_conversion_factor


@pytest.fixture(scope="module")
def write_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def write_text(text):
        path.write_bytes(text.encode())
        return path

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        "depth,sound_speed\n0,1510.5\n1200,1490.25\n",
        "\ufeffDepth;Speed\r\n0;1510,5\r\n1200;1490,25\r\n;\r\n",
        "Cast 12, depth and speed\n\nDEPTH (km)\tSound Speed [m/s]\n0\t1510.5\n\n1.2\t1490.25\n",
        "# depth speed\n  0   1510.5\n1200  1490.25\n",
        'speed_m_s,depth_m,note\n"1,510.5",0,a\n"1,490.25","1,200",b\n',
        "depth;speed\nkm;km/s\n1,2;1,49025\n0;1,5105\n",
        "depth;speed\n0;1.510,5\n1.200;1.490,25\n",
        "depth speed\n----- -----\n0 1510.5\n1200 1490.25\n",
        "depth(m) ssp(m/s)\n0 1510.5\n1200 1490.25\n",
        "% z (m) c (m/s)\n0 1510.5\n% deep\n1200 1490.25\n",
        "Depth (m)   Sound speed (m/s)\n0 1510.5\n1200 1490.25\n",
        "depth,sound_speed,speed,flag,flag\n0,1510.5,3,a,b\n1200,1490.25,4,a,b\n",
        "depth (km),speed\n-,m/s\n0,1510.5\n1.2,1490.25\n",
        "depth,speed\n0 km,1510.5 m/s\n1.2 km,1490.25 m/s\nAverage,1500\n",
        '"Depth\n(km)",speed,note\n0,1510.5,"calm,\nsunny"\n1.2,1490.25,\n',
        'depth,by,speed,note\n0,a,1510.5,"\n1200,b,1490.25,"\n',
        "```\ndepth（ｋｍ）,speed\n０,1510.5\n１．２,1490.25\n```\n",
        "depth,speed\n0,1510\n0,1511\n1200,1490.25\n",
    ],
)
def test_read_profile_in_each_dialect(write_table, text):
    fields = read_fields(write_table(text))
    np.testing.assert_allclose(fields.grid.depths, [0, 1200])
    np.testing.assert_allclose(fields.speed.ravel(), [1510.5, 1490.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("depth,speed\n0,1500\n10,15o0\n", "line 3, column sound_speed: '15o0' is not a number"),
        ("depth,speed\n0,1500\n10\n", "line 3 has 1 cells"),
        ("depth;speed\n0;1,500\n", "decimals or thousands"),
        ("time,depth,speed\n01/02/2020 10:00,0,1500\n", "day/month or month/day"),
        ("depth,speed,Speed\n0,1,2\n", "two columns"),
        ("depth,speed\n", "no rows"),
        ("", "no header"),
        ("0 1500\n10 1490\n", "no header"),
        ("depth(m) celerite(m/s)\n0 1500\n", r"unknown column titles: 'celerite\(m/s\)'"),
        ("depth (m),speed\nkm,m/s\n0,1500\n", "depth has two units"),
        ("depth,speed\n0 m,1500\n1 km,1490\n", "'0 m' is not a number"),
        ('note,depth,speed\n"a\nb",0,1500\nc,1,x\n', "line 4, column sound_speed"),
        ("time,source_depth,travel_time\n43904.5,0,1\n", "'43904.5' could be seconds or a spread"),
    ],
)
def test_malformed_table_error_message(write_table, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write_table(text))


@pytest.mark.parametrize(
    "date", ["2019-03-15T08:21", "15.03.2019 08:21", "3/15/2019 8:21 AM", "2019-03-15 17:21+09:00"]
)
def test_date_formats(write_table, date):
    table = read_table(write_table(f"time,depth,speed\n{date},0,1500\n"))
    assert table["time"].values[0] == np.datetime64("2019-03-15T08:21")


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=1),
    st.sampled_from([(",", "."), (";", ","), ("\t", ",")]),
)
def test_number_round_trip(write_table, numbers, dialect):
    separator, decimal = dialect
    rows = [f"{x!r};0.5".replace(";", separator).replace(".", decimal) for x in numbers]
    table = read_table(write_table("\n".join([f"depth{separator}speed", *rows])))
    np.testing.assert_allclose(table["depth"], numbers, rtol=1e-12)


@pytest.mark.parametrize(
    ("unit", "target_unit", "expected"),
    [
        ("m s-1", "m/s", 1),
        ("meters per second", "m/s", 1),
        ("km.s^-1", "m/s", 1e3),
        ("µs", "s", 1e-6),
        ("ms", "m", None),
    ],
)
def test_conversion_factor(unit, target_unit, expected):
    assert get_conversion_factor(unit, target_unit) == expected


def test_spreadsheet_error_is_not_parsed_as_comment(write_table):
    with pytest.raises(InputError, match="line 3, column sound_speed: '#DIV/0!'"):
        read_table(write_table("speed,depth\n1500,0\n#DIV/0!,10\n# a remark\n1490,20\n"))


def test_unit_row_with_non_unit_cells(write_table):
    table = read_table(write_table("time,depth,speed,by\nUTC,km,m/s,-\n2020-01-01,0,1500,a\n"))
    assert table["depth"].attrs == {"units": "km"} and table["time"].dtype.kind == "M"


@pytest.mark.parametrize(
    ("header", "labels"),
    [("cast_id", ["1", "2"]), ("station,cast", ["A,1", "A,2"]), ("latitude", ["10", "11"])],
)
def test_casts_are_split_by_label_or_position(write_table, header, labels):
    rows = [f"{label},{z},{1500 + i}\n" for i, label in enumerate(labels) for z in (0, 50, 100)]
    path = write_table(f"{header},depth,speed\n{''.join(rows)}")
    for fields in (read_fields(path), read_fields(oat_na.slices(path))):
        np.testing.assert_allclose(fields.speed.mean(axis=(1, 2)), [1500, 1501])


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("label", ["s{}", "{:.18e}"])
def test_concatenated_files_preserve_slice_order(write_table, byte_order_mark, label):
    parts = [
        f"{byte_order_mark}sample,depth,speed\n{name},0,{1500 + i}\n{name},90,1490\n"
        for i, name in enumerate(map(label.format, range(12)))
    ]
    fields = read_fields(write_table("".join(parts)))
    np.testing.assert_array_equal(fields.speed[:, 0, 0], 1500 + np.arange(12))


@pytest.mark.parametrize("time", ["23:59", "23:59:00.1234", '"23:59:00,123456"'])
def test_time_without_date_is_rejected(write_table, time):
    with pytest.raises(InputError, match="has no date"):
        read_table(write_table(f"time,depth,speed\n{time},0,1500\n"))


def test_bottom_depth_column(write_table):
    rows = [f"{r},{z},1500,{300 - 50 * r}" for r in (0, 2) for z in (0, 300)]
    fields = read_fields(write_table("\n".join(["range (km),depth,speed,bottom depth (m)", *rows])))
    np.testing.assert_array_equal(fields.grid.bathymetry, [[0, 2000], [300, 200]])


@pytest.mark.parametrize("file_name", ["a.csv", "a.csv.gz", "a.csv.zip"])
def test_microseconds_saved_by_excel(tmp_path, file_name):
    frame = pd.DataFrame({"source_depth": [10], "travel_time (µs)": [1500.5], "snr_db": [20]})
    frame.to_csv(tmp_path / file_name, sep=";", decimal=",", encoding="cp1252", index=False)
    table = read_table(tmp_path / file_name)
    assert convert_to_si(table["travel_time"], "s", file_name).item() == pytest.approx(1500.5e-6)
    assert "snr_db" in table


def test_serial_date_column(write_table):
    table = read_table(write_table("date,depth,speed\n43904.5,0,1500\n"))
    assert table["time"].values[0] == np.datetime64("2020-03-14T12:00")


def test_data_frame_titles_have_units():
    fields = read_fields(pd.DataFrame({"Depth (km)": [0, 1.2], "Speed": [1510, 1490]}))
    np.testing.assert_allclose(fields.grid.depths, [0, 1200])
