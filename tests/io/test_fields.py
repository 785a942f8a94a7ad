import numpy as np
import pytest

from oat_na import InputError
from oat_na.core.grid import build_interpolation_matrix
from oat_na.io.fields import read_fields


def test_read_fields_normalizes_order_sign_and_units(truth):
    transformed = truth.transpose("depth", "sample", "range").isel(depth=slice(None, None, -1))
    transformed = transformed.assign_coords(
        range=(transformed["range"] / 1e3).assign_attrs(units="km"),
        depth=(-transformed["depth"]).assign_attrs(positive="up"),
    )
    expected, actual = read_fields(truth), read_fields(transformed)
    np.testing.assert_array_equal(actual.speed, expected.speed)
    np.testing.assert_allclose(actual.grid.ranges, expected.grid.ranges)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda fields: fields.where(fields.depth < 290),
            "48 missing values, the first at sample index 0, range 0 m, depth 300 m",
        ),
        (lambda fields: fields.where(fields.depth != 40, 0), "is 0 m/s at .* depth 40 m"),
        (lambda fields: fields / 1000, r"is 1\.5\d* m/s"),
        (lambda fields: fields.assign_coords(depth=-fields.depth), "positive down"),
        (lambda fields: fields.isel(depth=[0, 1, 1]), "repeated"),
        (lambda fields: fields.drop_vars("range"), "range"),
        (lambda fields: fields.expand_dims(member=2), "dimensions"),
        (lambda fields: fields.rename(sound_speed="c"), "no 'sound_speed'; it holds c"),
    ],
)
def test_invalid_fields_are_rejected(truth, corrupt, message):
    with pytest.raises(InputError, match=message):
        read_fields(corrupt(truth))


def test_seconds_requires_time_unit(truth):
    series = truth.rename(sample="time").assign_coords(time=np.arange(12))
    assert read_fields(truth).seconds is None
    assert read_fields(series).seconds is None
    series["time"].attrs["units"] = "hours"
    np.testing.assert_array_equal(read_fields(series).seconds, 3600 * np.arange(12))


@pytest.mark.parametrize("nodes", [[3.0], [0.0, 10.0], [0.0, 1.0, 2.5, 7.0, 10.0]])
def test_interpolation_matrix_matches_numpy(nodes):
    points, values = np.linspace(-2, 12, 29), np.cos(nodes)
    actual = build_interpolation_matrix(np.array(nodes), points) @ values
    np.testing.assert_allclose(actual, np.interp(points, nodes, values), atol=1e-15)
