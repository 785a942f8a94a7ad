"""Path and instrument labels under other column names."""

import numpy as np
import pandas as pd
import pytest

from oat_na import InputError
from oat_na.io.arrivals import read_arrivals

PATH_LABELS = ["direct", "surface"] * 2


@pytest.fixture(params=["data frame", "dataset", "csv"])
def read_columns(request, tmp_path):
    """Return a function that reads four picks, at two receivers, with additional columns."""

    def read_table(**columns):
        positions = {"source_range": 0, "source_depth": 50, "receiver_range": 1500}
        picks = {"receiver_depth": [20, 20, 80, 80], "travel_time": [1.0, 1.01, 1.002, 1.02]}
        frame = pd.DataFrame(positions | picks | columns)
        if request.param == "csv":
            frame.to_csv(tmp_path / "a.csv", index=False)
            return read_arrivals(tmp_path / "a.csv")
        return read_arrivals(frame.to_xarray() if request.param == "dataset" else frame)

    return read_table


def get_instrument_ids(arrivals):
    return arrivals.rays.instrument_ids[arrivals.ray_index.ravel()].T.tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"arrival": PATH_LABELS},
        {"ray_type": ["D", "SR"] * 2},
        {"Weg": ["Direct path", "surface-reflected"] * 2, "flag": ["S", "D"] * 2},
    ],
)
def test_path_column_is_recognized(read_columns, columns):
    arrivals = read_columns(**columns)
    assert arrivals.is_labelled
    assert arrivals.rays.counts[arrivals.ray_index[0], 0].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    "columns",
    [
        {"arrival": [1, 2, 1, 2]},
        {"ray_type": ["RR", "RSR"] * 2},
        {"kind": ["direct", "bottom"] * 2},
        {"kind": "surface"},
    ],
)
def test_ambiguous_path_column_is_rejected(read_columns, columns):
    with pytest.raises(InputError, match=f"'{next(iter(columns))}' .* path"):
        read_columns(**columns)


def test_unrelated_columns_are_ignored(read_columns):
    arrivals = read_columns(arrival=[10.5, 10.6, 10.7, 10.8], flag="D", instrument="icListen")
    assert not arrivals.is_labelled
    assert get_instrument_ids(arrivals) == [[0, 0, 0, 0], [0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("key", "role"),
    [
        ("hydrophone", "receiver"),
        ("Channel No.", "receiver"),
        ("transponder", "receiver"),
        ("transponder", "source"),
        ("tx_id", "source"),
    ],
)
def test_instrument_column_is_recognized(read_columns, key, role):
    """With one pick at a time, positions alone would suggest one moving instrument."""
    other_role = "source" if role == "receiver" else "receiver"
    columns = {
        "time": pd.date_range("2020-01-01", periods=4, freq="s"),
        "path": "direct",
        key: ["B", "A", "B", "A"],
        f"{role}_range": [1500, 1510] * 2,
        f"{role}_depth": 80,
        f"{other_role}_range": np.arange(4),
        f"{other_role}_depth": 5,
    }
    assert get_instrument_ids(read_columns(**columns))[role == "receiver"] == [1, 0, 1, 0]


def test_channels_of_different_moorings_are_distinct(read_columns):
    columns = {"path": "direct", "channel": [1, 2, 1, 2], "receiver_depth": [20, 80] * 2}
    columns["receiver_range"] = [1500, 1500, 1510, 1510]
    assert get_instrument_ids(read_columns(**columns, mooring=list("AABB")))[1] == [0, 1, 2, 3]
    with pytest.raises(InputError, match="'channel' seems to identify the receiver"):
        read_columns(**columns)
