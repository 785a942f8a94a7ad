"""The eigenray search is complete, by comparison with closed forms."""

from itertools import product

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from tests.oceans import build_arrays, build_profile
from tests.raytracing.test_bounces import add_bathymetry

UNIFORM = build_profile([0, 200], [1500, 1500])


def compute_image_distances(source, receiver, slope, max_bottom_bounces):
    """Return the path lengths in a wedge, whose bottom is at depth 200 m + slope · range."""
    bottom_normal = np.array([-slope, 1]) / np.hypot(slope, 1)
    mirrors = [(np.array([0, 1]), 0), (bottom_normal, 200 * bottom_normal[1])]
    images = [np.array(source, float)]
    for first_mirror in (0, 1):
        image = images[0]
        for index in range(first_mirror, 2 * max_bottom_bounces + 1):
            normal, distance = mirrors[index % 2]
            image = image + 2 * (distance - image @ normal) * normal
            images.append(image)
    return np.sort(np.linalg.norm(np.array(images) - receiver, axis=1))


@pytest.mark.parametrize("slope", [0, 0.01, -0.1])
@pytest.mark.parametrize("distance", [0, 1e-3, 1, -12, 30, 150, -400])
@pytest.mark.parametrize("receiver_depth", [0, 10, 50, "bottom"])
def test_steep_rays_match_method_of_images(slope, distance, receiver_depth):
    """Over a slope, some of these rays are backscattered or launched away from the receiver."""
    if receiver_depth == "bottom":
        receiver_depth = 200 + slope * distance
    ranges = np.array([-1500, 1500])
    ssp = add_bathymetry(build_profile([0, 400], [1500, 1500]), ranges, 200 + slope * ranges)
    table = oat_na.eigenrays(ssp, build_arrays([10], [receiver_depth], distance), bottom_bounces=2)
    lengths = compute_image_distances([0, 10], [distance, receiver_depth], slope, 2)
    lengths = lengths[lengths > 0.01]  # coincident instruments have no direct ray
    np.testing.assert_allclose(table["travel_time"], lengths / 1500, rtol=0, atol=2e-6)
    np.testing.assert_allclose(table["amplitude"], 1 / lengths, rtol=0.02)


def test_vertical_rays_serve_as_geometry():
    table = oat_na.eigenrays(UNIFORM, build_arrays([10], [50], 0), bottom_bounces=1)
    lengths = np.array([40, 60, 340, 360, 440, 460])
    simulated = oat_na.simulate(UNIFORM, table, jacobian=True)
    np.testing.assert_allclose(simulated["travel_time"][0], lengths / 1500, rtol=0, atol=1e-6)
    derivatives = np.bincount(simulated["jacobian_row"], simulated["jacobian"])
    np.testing.assert_allclose(derivatives, -lengths / 1500**2, rtol=1e-4)


def integrate_layers(depths, speeds, slowness, end_depth):
    """Return the range and time of circular arcs from the surface to `end_depth`, or a turn."""
    levels = np.append(depths[depths < end_depth], end_depth)
    level_speeds = np.interp(levels, depths, speeds)[:, None]
    gradients = np.diff(level_speeds, axis=0) / np.diff(levels)[:, None]
    sines = np.sqrt((1 - (slowness * level_speeds) ** 2).clip(min=0))
    distance = -np.diff(sines, axis=0) / (gradients * slowness)
    time = -np.diff(np.arctanh(sines), axis=0) / gradients
    return np.array([distance.sum(axis=0), time.sum(axis=0)])


def compute_duct_times(depths, speeds, source_depth, receiver_depth, distance):
    """Return the times of all rays that turn above the bottom, where speed increases with depth."""
    end_depth = max(source_depth, receiver_depth)
    knot_speeds = np.interp(np.append(end_depth, depths[depths > end_depth]), depths, speeds)
    # Quadratic spacing resolves the square-root singularity of the range below each knot.
    fractions = np.linspace(0, 1, 4000) ** 2
    slowness = 1 / (knot_speeds[:-1, None] + np.outer(np.diff(knot_speeds), fractions)).ravel()
    half_cycle, to_source, to_receiver = (
        integrate_layers(depths, speeds, slowness, depth)
        for depth in (depths[-1], source_depth, receiver_depth)
    )
    times = []
    for cycle_count, source_sign, receiver_sign in product(range(30), (-1, 1), (-1, 1)):
        ranges, delays = (
            2 * cycle_count * half_cycle + source_sign * to_source + receiver_sign * to_receiver
        )
        indices = np.flatnonzero(np.diff(ranges > distance))
        times += list(delays[indices] + slowness[indices] * (distance - ranges[indices]))
    return np.sort(times)


def assert_duct_is_complete(depths, speeds, source_depth, receiver_depth, distance):
    geometry = build_arrays([source_depth], [receiver_depth], distance)
    table = oat_na.eigenrays(build_profile(depths, speeds), geometry, bottom_bounces=0)
    expected = compute_duct_times(depths, speeds, source_depth, receiver_depth, distance)
    np.testing.assert_allclose(table["travel_time"], expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize("distance", [3074.577, 3100, 3103, 2700, 2691])
def test_close_pair_at_knot_or_caustic(distance):
    assert_duct_is_complete(np.array([0, 100, 200]), np.array([1500, 1510, 1530]), 20, 20, distance)


@pytest.mark.parametrize("seed", range(40))
def test_random_surface_duct(seed):
    rng = np.random.default_rng(seed)
    depths = np.append(0, rng.uniform(20, 100, 5).cumsum())
    speeds = 1480 + np.append(0, (np.diff(depths) * rng.uniform(0.02, 0.2, 5)).cumsum())
    assert_duct_is_complete(depths, speeds, *rng.uniform(10, 90, 2), rng.uniform(1e3, 1e4))


def test_bottom_below_deepest_level():
    ssp = add_bathymetry(build_profile([0, 80], [1500, 1500]), [0, 1100], [70, 100])
    with pytest.raises(InputError, match=r"bottom_depth reaches 97\.2727 m, below .* 80 m"):
        oat_na.eigenrays(ssp, build_arrays([20], [30], 1000), bottom_bounces=1)
    # The slope keeps its true position as far as it is within the grid.
    table = oat_na.eigenrays(ssp, build_arrays([60], [77], 300), bottom_bounces=1)
    assert float(table["travel_time"][0]) == pytest.approx(np.hypot(300, 17) / 1500, abs=1e-6)
    geometry = build_arrays([20], [30], 1000).drop_vars("path")
    geometry = geometry.assign_coords(
        surface_bounces=0, bottom_bounces=xr.DataArray([1], dims="ray")
    )
    with pytest.raises(InputError, match="bottom_depth reaches"):
        oat_na.simulate(ssp, geometry)
