"""The training labels that `train` reads from `arrivals`."""

import numpy as np
import pandas as pd
import pytest

from oat_na import InputError
from oat_na.api.train import _read_labels
from oat_na.io.arrivals import read_scene
from tests.oceans import add_pings, convert_to_table


def compute_label_errors(arrivals, exact, truth):
    fields, rays, _, _ = read_scene(truth, exact)
    return _read_labels(arrivals, fields, rays) - _read_labels(exact, fields, rays)


@pytest.mark.parametrize("convert", [lambda pings: pings, convert_to_table])
def test_pings_are_stacked(exact, truth, convert):
    errors = compute_label_errors(convert(add_pings(exact, clock=0)), exact, truth)
    assert np.nanstd(errors) == pytest.approx(1e-4 / np.sqrt(8 * 0.94), rel=0.15)


def test_both_directions_of_a_ray_are_averaged(exact, truth):
    table = convert_to_table(exact).drop(columns=["source", "receiver"])
    roles = ("source", "receiver"), ("receiver", "source")
    reverse = table.rename(
        columns={f"{a}_{axis}": f"{b}_{axis}" for a, b in roles for axis in ("range", "depth")}
    )
    table["travel_time"] += 1e-3
    reverse["travel_time"] -= 1e-3
    errors = compute_label_errors(pd.concat([table, reverse], ignore_index=True), exact, truth)
    assert np.nanmax(abs(errors)) < 1e-9


def test_unlabelled_peaks_are_rejected(exact, truth):
    with pytest.raises(InputError, match="no path labels"):
        compute_label_errors(exact.drop_vars("path").rename(path="peak"), exact, truth)
