from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import oat_na
from oat_na.core.constants import EARTH_RADIUS
from oat_na.core.grid import Grid
from oat_na.core.rays import Rays, build_path_counts
from oat_na.io.reading import get_catalog_path
from oat_na.raytracing.tracer import Tracer
from tests.oceans import DEPTHS, RANGES, build_arrays, build_profile, generate_ocean

PROFILE_GRID = Grid(np.zeros(1), np.linspace(0, 1000, 21))
SECTION_GRID = Grid(RANGES, DEPTHS)
DIRECT, SURFACE = 0, 1
# Forward, backward, vertical and steep rays in the section.
SECTION_ENDPOINTS = [
    (0, 40, 2000, 200),
    (1900, 250, 100, 60),
    (700, 10, 700, 290),
    (500, 20, 650, 280),
]


def build_rays(*rows, flat_earth=True):
    """Each row is the source's range and depth, the receiver's range and depth, and the path."""
    table = np.array(rows, float)
    return Rays.from_section(table[:, :4], build_path_counts(table[:, 4].astype(int)), flat_earth)


def build_both_paths(*endpoints, flat_earth=True):
    rows = [(*row, path) for row in endpoints for path in (DIRECT, SURFACE)]
    return build_rays(*rows, flat_earth=flat_earth)


def build_linear_profile(surface_speed, gradient):
    return surface_speed + gradient * PROFILE_GRID.depths[None]


def compute_arc_time(chord_length, source_speed, receiver_speed, gradient):
    """Return the closed-form travel time for a constant gradient, where rays are circular arcs."""
    mean_speed = np.sqrt(source_speed * receiver_speed)
    return 2 * np.arcsinh(gradient * chord_length / (2 * mean_speed)) / gradient


@given(st.floats(0, 1000), st.floats(-4000, 4000), st.floats(0, 1000))
def test_constant_speed(source_depth, distance, receiver_depth):
    rays = build_both_paths((0, source_depth, distance, receiver_depth))
    times = Tracer(PROFILE_GRID, rays).compute_times(np.full(PROFILE_GRID.shape, 1500.0))
    vertical_distances = [receiver_depth - source_depth, receiver_depth + source_depth]
    np.testing.assert_allclose(times, np.hypot(distance, vertical_distances) / 1500, atol=1e-6)


@given(
    st.floats(100, 800),
    st.floats(-4000, 4000),
    st.floats(100, 800),
    st.sampled_from([-0.05, 0.017, 0.05]),
)
def test_constant_depth_gradient(source_depth, distance, receiver_depth, gradient):
    rays = build_rays([0, source_depth, distance, receiver_depth, DIRECT])
    (time,) = Tracer(PROFILE_GRID, rays).compute_times(build_linear_profile(1500, gradient))
    expected = compute_arc_time(
        np.hypot(distance, receiver_depth - source_depth),
        1500 + gradient * source_depth,
        1500 + gradient * receiver_depth,
        gradient,
    )
    assert time == pytest.approx(expected, abs=1e-6)


def test_constant_range_gradient():
    grid = Grid(np.array([0.0, 1000, 3000]), np.array([0.0, 1000]))
    speed = np.broadcast_to(1480 + 0.01 * grid.ranges[:, None], grid.shape)
    (time,) = Tracer(grid, build_rays([100, 200, 2900, 700, DIRECT])).compute_times(speed)
    assert time == pytest.approx(compute_arc_time(np.hypot(2800, 500), 1481, 1509, 0.01), abs=3e-6)


def test_turning_point_on_grid_node():
    gradient, source_speed, turning_speed = 0.05, 1515.0, 1520.0  # at 300 m, and the node at 400 m
    distance = 2 * np.sqrt(turning_speed**2 - source_speed**2) / gradient
    tracer = Tracer(PROFILE_GRID, build_rays([0, 300, distance, 300, DIRECT]))
    (time,) = tracer.compute_times(build_linear_profile(1500, gradient))
    expected = compute_arc_time(distance, source_speed, source_speed, gradient)
    assert time == pytest.approx(expected, abs=1e-6)


def test_time_difference_of_receivers_1_cm_apart():
    rays = build_rays([0, 100, 1000, 700, DIRECT], [0, 100, 1000, 700.01, DIRECT])
    times = Tracer(PROFILE_GRID, rays).compute_times(build_linear_profile(1500, 0.02))
    expected = compute_arc_time(rays.lengths, 1502, 1500 + 0.02 * rays.endpoints[:, 3], 0.02)
    assert np.diff(times) == pytest.approx(np.diff(expected), rel=1e-3)


@pytest.mark.parametrize("endpoints", [(0, 0, 1500, 400), (0, 400, 1500, 0), (0, 0, 0, 1000)])
def test_paths_coincide_for_endpoint_at_surface(endpoints):
    rays = build_both_paths(endpoints)
    times = Tracer(PROFILE_GRID, rays).compute_times(build_linear_profile(1500, 0.02))
    source_speed, receiver_speed = 1500 + 0.02 * endpoints[1], 1500 + 0.02 * endpoints[3]
    expected = compute_arc_time(rays.lengths[0], source_speed, receiver_speed, 0.02)
    np.testing.assert_allclose(times, expected, atol=1e-6)


def test_shadow_zone_has_no_arrival():
    speed = build_linear_profile(1540, -0.1)  # the limiting ray returns to 10 m at 1.1 km
    rays = build_rays(
        [0, 10, 900, 10, DIRECT], [0, 10, 3000, 10, DIRECT], [0, 10, 3000, 10, SURFACE]
    )
    times = Tracer(PROFILE_GRID, rays).compute_times(speed)
    assert np.isnan(times).tolist() == [False, True, True]


def test_top_level_extends_to_surface():
    rays = build_rays([0, 50, 500, 80, SURFACE])
    tracer = Tracer(Grid(np.zeros(1), np.array([5.0, 100])), rays)
    times, jacobian = tracer.linearize(np.array([[1510.0, 1500]]))
    extended_tracer = Tracer(Grid(np.zeros(1), np.array([0.0, 5, 100])), rays)
    extended_times, extended_jacobian = extended_tracer.linearize(np.array([[1510.0, 1510, 1500]]))
    assert times == pytest.approx(extended_times)
    expected_jacobian = extended_jacobian.toarray() @ [[1, 0], [1, 0], [0, 1]]
    np.testing.assert_allclose(jacobian.toarray(), expected_jacobian)


@given(st.floats(0, 1000), st.floats(100, 5000), st.floats(100, 1000))
def test_earth_flattening_with_constant_speed(source_depth, distance, receiver_depth):
    grid = Grid(np.zeros(1), np.array([0.0, 1100]))
    rays = build_rays([0, source_depth, distance, receiver_depth, DIRECT], flat_earth=False)
    (time,) = Tracer(grid, rays).compute_times(np.full(grid.shape, 1500.0))
    source_radius, receiver_radius = EARTH_RADIUS - source_depth, EARTH_RADIUS - receiver_depth
    chord_length = np.sqrt(
        (source_radius - receiver_radius) ** 2
        + 4 * source_radius * receiver_radius * np.sin(distance / EARTH_RADIUS / 2) ** 2
    )
    assert time == pytest.approx(chord_length / 1500, abs=1e-6)


@given(
    st.integers(0, 100),
    st.floats(0, 2000),
    st.floats(20, 200),
    st.floats(0, 2000),
    st.floats(20, 200),
)
def test_reciprocity(seed, source_range, source_depth, receiver_range, receiver_depth):
    speed = generate_ocean(1, seed)["sound_speed"].values[0]
    source, receiver = (source_range, source_depth), (receiver_range, receiver_depth)
    forward = Tracer(SECTION_GRID, build_both_paths(source + receiver)).compute_times(speed)
    reverse = Tracer(SECTION_GRID, build_both_paths(receiver + source)).compute_times(speed)
    np.testing.assert_allclose(forward, reverse, atol=3e-6)


@pytest.mark.parametrize("flat_earth", [True, False])
def test_jacobian_matches_finite_differences(flat_earth):
    tracer = Tracer(SECTION_GRID, build_both_paths(*SECTION_ENDPOINTS, flat_earth=flat_earth))
    speed = generate_ocean(1)["sound_speed"].values[0]
    step = 0.02 * np.random.default_rng(0).standard_normal(SECTION_GRID.shape) + 0.02
    expected = (tracer.compute_times(speed + step) - tracer.compute_times(speed - step)) / 2
    assert np.isfinite(expected).all()
    _, jacobian = tracer.linearize(speed)
    np.testing.assert_allclose(jacobian @ step.ravel(), expected, rtol=0.01)


@pytest.mark.parametrize("flat_earth", [True, False])
def test_endpoint_slowness_matches_finite_differences(flat_earth):
    bottom_bounce_counts = [[0, 1, 0], [1, 1, 0]]
    rays = build_both_paths(*SECTION_ENDPOINTS, (0, 60, 900, 150), flat_earth=flat_earth)
    rays = replace(rays, counts=np.vstack([rays.counts[:-2], bottom_bounce_counts]))
    speed = generate_ocean(1)["sound_speed"].values[0]

    def compute_displaced_times(displacement):
        displaced = replace(rays, endpoints=rays.endpoints + displacement)
        return Tracer(SECTION_GRID, displaced).compute_times(speed)

    # Central differences over 1 m, for each of the four endpoint coordinates.
    expected = np.column_stack(
        [compute_displaced_times(step) - compute_displaced_times(-step) for step in np.eye(4) / 2]
    )
    assert np.isfinite(expected).all()
    slowness = Tracer(SECTION_GRID, rays).trace_rays(speed).slowness
    actual = np.column_stack([-slowness[:, 0], slowness[:, 1]])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.005 / 1500)  # 5 mrad in direction


def test_trace_rays_matches_linearize():
    tracer = Tracer(SECTION_GRID, build_both_paths(*SECTION_ENDPOINTS))
    speed = generate_ocean(1)["sound_speed"].values[0]
    traced = tracer.trace_rays(speed)
    times, jacobian = traced.times, traced.jacobian
    expected_times, expected_jacobian = tracer.linearize(speed)
    np.testing.assert_array_equal(times, expected_times)
    np.testing.assert_array_equal(jacobian.toarray(), expected_jacobian.toarray())


def test_missing_arrival_has_zero_derivatives():
    tracer = Tracer(PROFILE_GRID, build_rays([0, 10, 3000, 10, DIRECT]))
    speed = build_linear_profile(1540, -0.1)
    times, jacobian = tracer.linearize(speed)
    assert np.isnan(times).all() and jacobian.nnz == 0
    slowness = tracer.trace_rays(speed).slowness
    np.testing.assert_array_equal(slowness, np.zeros((1, 2, 2)))


@pytest.mark.parametrize("case", ["gulf", "waves"])
def test_times_match_stored_bellhop_times(case):
    reference = xr.load_dataset(get_catalog_path(f"{case}/bellhop.nc"), decode_timedelta=False)
    expected = reference["travel_time"]
    actual = oat_na.simulate(get_catalog_path(f"{case}/truth.nc"), reference)["travel_time"]
    median_error, percentile_95_error = np.nanquantile(abs(actual - expected), [0.5, 0.95])
    assert median_error <= 2e-6 and percentile_95_error <= 30e-6
    assert (actual.isnull() == expected.isnull()).mean() >= 0.97


def test_simulate_noise_seed_and_std():
    profile = build_profile([0, 500], [1500, 1500])
    geometry = build_arrays(range(10, 400, 20), range(10, 400, 20))
    noise_free, noisy, same_seed, other_seed = (
        oat_na.simulate(profile, geometry, noise=noise, seed=seed)["travel_time"]
        for noise, seed in ((0, 0), (1e-4, 1), (1e-4, 1), (1e-4, 2))
    )
    assert noisy.equals(same_seed) and not noisy.equals(other_seed)
    assert float((noisy - noise_free).std()) == pytest.approx(1e-4, rel=0.1)


def test_simulate_jacobian_row_sums():
    profile = build_profile([0, 500], [1500, 1500])
    arrivals = oat_na.simulate(profile, build_arrays([100, 200], [300]), jacobian=True)
    row_sums = np.bincount(arrivals["jacobian_row"], arrivals["jacobian"])
    np.testing.assert_allclose(row_sums, -arrivals["travel_time"].values.ravel() / 1500, rtol=1e-5)
