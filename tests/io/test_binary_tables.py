"""Tables in Excel workbooks and MAT-files."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest
import scipy.io

from oat_na import InputError
from oat_na.io.arrivals import read_arrivals
from oat_na.io.fields import read_fields

PROFILE_ROWS = [["Depth (km)", "Sound speed"], [0, 1510.5], [1.234, "1490,25"]]
RAY_COLUMNS = {
    "source_range": 0,
    "source_depth": 100,
    "receiver_range": 5000,
    "receiver_depth": [250.5, 300],
    "path": ["direct", "surface"],
    "travel_time_ms": [3301.42, np.nan],
}


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def assert_expected_arrivals(arrivals):
    np.testing.assert_allclose(arrivals.times, [[3.30142, np.nan]], rtol=1e-14)
    np.testing.assert_array_equal(arrivals.rays.endpoints[:, 3], [250.5, 300])
    np.testing.assert_array_equal(arrivals.rays.counts[:, 0], [0, 1])
    assert arrivals.index["time"].values == np.datetime64("2020-03-14T12:30")


def test_workbook_sheet_is_selected_by_variable(tmp_path):
    date, time = datetime.date(2020, 3, 14), datetime.time(12, 30)
    picks = [
        ["Cruise 12"],
        [],
        [None, "Date", "Time", *RAY_COLUMNS],
        [None, date, time, 0, 100, 5000, 250.5, "direct", 3301.42],
        [None, date, time, 0, 100, 5000, 300, "surface", None],
    ]
    path = write_workbook(tmp_path / "a.xlsx", notes=[["calm"]], cast=PROFILE_ROWS, picks=picks)
    assert_expected_arrivals(read_arrivals(path))
    fields = read_fields(path)
    np.testing.assert_allclose(fields.grid.depths, [0, 1234])
    np.testing.assert_allclose(fields.speed.ravel(), [1510.5, 1490.25])


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": PROFILE_ROWS, "b": PROFILE_ROWS}, r"2 tables \(a, b\)"),
        ({"a": [*PROFILE_ROWS, [2, "#DIV/0!"]]}, "sheet 'a': line 4, column sound_speed"),
        ({"a": [["depth", "foo"], [0, 1500]]}, "unknown column titles: 'foo'"),
        ({}, "no header"),
    ],
)
def test_workbook_error_message(tmp_path, sheets, message):
    with pytest.raises(InputError, match=message):
        read_fields(write_workbook(tmp_path / "a.xlsx", **sheets))


@pytest.mark.parametrize("layout", ["variables", "struct", "struct array"])
def test_mat_layouts(tmp_path, layout):
    # MATLAB's documentation gives 730486 for 1 January 2000, which is 7378 days earlier.
    columns = RAY_COLUMNS | {"time": 730486 + 7378 + 12.5 / 24}
    records = np.rec.fromarrays(
        [np.broadcast_to(value, 2).astype(object) for value in columns.values()], names=[*columns]
    )
    contents = {
        "variables": columns | {"spectrum": np.ones((3, 4))},
        "struct": {"picks": columns | {"path": np.array(columns["path"], object)}},
        "struct array": {"picks": records},
    }
    profile = {"z": [0, 400], "c": [1500, 1490]}
    scipy.io.savemat(path := tmp_path / "a.mat", contents[layout] | {"cast": profile})
    assert_expected_arrivals(read_arrivals(path))
    assert read_fields(path).speed.ravel().tolist() == [1500, 1490]


def test_mat_vectors_of_different_lengths_are_rejected(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"depth": [0, 9], "speed": np.ones((2, 3))})
    with pytest.raises(InputError, match=r"depth \(2,\), speed \(2, 3\)"):
        read_fields(path)


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("testhdf5_7.4_GLNX86.mat", "'-v7'"), ("testmatlabstring_7_WIN64.mat", "writetable")],
)
def test_undecodable_mat_file_is_rejected(file_name, message):
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / file_name
    if not path.exists():
        pytest.skip("SciPy is installed without its test data")
    with pytest.raises(InputError, match=message):
        read_fields(path)
