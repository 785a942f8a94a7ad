"""Geodesics on WGS 84, against closed forms."""

import numpy as np
import pytest

from oat_na.core.geodesy import compute_destination, compute_geodesic, compute_metres_per_degree

EQUATORIAL_RADIUS_M = 6378137.0
QUARTER_MERIDIAN_M = 10001965.729


def test_geodesic_along_equator_and_meridian():
    distance, start_bearing, end_bearing = compute_geodesic(0, 0, [1, -1, 0], [0, 0, 90])
    degree_length = np.radians(EQUATORIAL_RADIUS_M)
    np.testing.assert_allclose(distance, [degree_length, degree_length, QUARTER_MERIDIAN_M])
    np.testing.assert_allclose(np.degrees(start_bearing), [90, -90, 0], atol=1e-9)
    np.testing.assert_allclose(np.degrees(end_bearing), [90, -90, 0], atol=1e-9)


def test_bearings_follow_direction_of_travel():
    _, start_bearing, end_bearing = compute_geodesic(170, 60, -170, 60)
    assert start_bearing < np.pi / 2 < end_bearing
    assert start_bearing + end_bearing == pytest.approx(np.pi)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(), (0,), (1,), (2, 3)])
def test_destination_inverts_geodesic(shape):
    expected = np.random.default_rng(0).uniform(-80, 80, (2, *shape))
    distance, bearing, _ = compute_geodesic(10, 20, *expected)
    actual = compute_destination(10, 20, bearing, distance)
    assert distance.shape == bearing.shape == actual[0].shape == shape
    np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_metres_per_degree_matches_short_geodesics():
    latitude, step = np.array([-70.0, 0.0, 35.0]), 1e-4
    east, north = compute_metres_per_degree(latitude)
    eastward, _, _ = compute_geodesic(0, latitude, step, latitude)
    northward, _, _ = compute_geodesic(0, latitude - step / 2, 0, latitude + step / 2)
    np.testing.assert_allclose(east, eastward / step)
    np.testing.assert_allclose(north, northward / step)
