import numpy as np
import pandas as pd
import pytest
import xarray as xr

import oat_na
from oat_na.io.arrivals import read_arrivals
from oat_na.signal.stacking import build_stacked_dataset, decompose_pings
from tests.oceans import add_pings, convert_to_table


def stack_dataset(pings, window=None):
    observations = read_arrivals(pings, window)
    stack = decompose_pings(observations)
    return build_stacked_dataset(observations, stack, stack.modes)


@pytest.mark.parametrize(("clock", "patterns"), [(0, 0), (3e-3, 6)])
def test_pattern_count_and_noise(exact, clock, patterns):
    stack = stack_dataset(add_pings(exact, clock))
    assert stack.sizes.get("error_mode", 0) == patterns
    assert float(stack["travel_time_std"].median()) == pytest.approx(1e-4 / 8**0.5, rel=0.25)


def test_inversion_beats_mean_ping(exact, model, truth):
    pings = add_pings(exact)
    actual, plain = (
        oat_na.evaluate(oat_na.invert(a, model), truth)
        for a in (pings, pings.mean("ping", keep_attrs=True))
    )
    assert actual["rmse"] < 0.75 * plain["rmse"] and actual["coverage"] > 0.88


@pytest.mark.parametrize("table", [False, True])
def test_window_equals_ping_dimension(exact, table, tmp_path):
    pings = add_pings(exact)
    series = pings.stack(time=("sample", "ping"), create_index=False)
    minutes = (30 * np.arange(12)[:, None] + np.arange(8)).ravel()
    series = series.assign_coords(time=pd.Timestamp("2020") + pd.to_timedelta(minutes, "min"))
    if table:
        convert_to_table(series).dropna().to_csv(series := tmp_path / "pings.csv")
    estimated = stack_dataset(series, "10min")["travel_time"]
    expected = stack_dataset(pings)["travel_time"]
    np.testing.assert_allclose(
        np.sort(estimated.values.reshape(12, -1))[:, :60],
        np.sort(expected.values.reshape(12, -1))[:, :60],
        atol=2e-5,
    )


def test_identical_pings_and_empty_groups(exact):
    pings = exact.assign(
        travel_time=exact["travel_time"].where(exact["sample"] > 0).expand_dims(ping=3, axis=1)
    )
    xr.testing.assert_allclose(
        stack_dataset(pings)["travel_time"], pings["travel_time"].isel(ping=0)
    )
