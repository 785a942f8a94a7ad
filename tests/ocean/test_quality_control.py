"""The quality control of columns: faults are flagged, and unusual but real water is not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oat_na.ocean.quality_control import (
    QualityFlag,
    compute_quality_flags,
    compute_sound_speed_flags,
    count_rejected_levels,
)

DEPTH = np.arange(1.0, 401)
TEMPERATURE = 20 - DEPTH / 40
SALINITY = np.full(len(DEPTH), 35.0)

# Knots of depth, temperature and salinity.
REAL_WATER = {
    "two mixed layers": ([0, 20, 21, 80], [26, 26, 8, 8], [32] * 4),
    "deep convection": ([0, 2000], [13, 13], [38.5, 38.5]),
    "cold intermediate layer": ([0, 20, 50, 90, 200], [19, 17, 1, 7, 7], [7, 7, 7.5, 11, 13]),
    "ice shelf water": ([0, 50, 400, 900], [2, -1.8, -2.2, -2.2], [34, 34.4, 34.6, 34.7]),
    "meltwater": ([0, 2, 3, 50], [0.3, 0.1, -1.5, -1.7], [2, 4, 30, 32]),
    "salt wedge": ([0, 3, 4, 20], [22, 22, 17, 16], [0.2, 0.3, 28, 33]),
    "isothermal plume": ([0, 8, 15, 60], [28] * 4, [20, 21, 35, 36]),
    "winter plume": ([0, 6, 7, 40], [2, 2, 8, 8], [22, 22, 33, 33]),
    "ice-covered lake": ([0, 2, 40], [0, 3, 4], [0, 0, 0]),
    "slope water intrusion": ([0, 30, 40, 50, 90], [9, 8, 15, 8, 8], [32, 32.5, 34.5, 33.5, 34]),
    "Red Sea": ([0, 200, 2000], [32, 21.6, 21.6], [39, 40.5, 40.6]),
}


@pytest.mark.parametrize("spacing", [None, 0.25, 1, 5, 10])
@pytest.mark.parametrize("name", REAL_WATER)
def test_real_water_passes(name, spacing):
    knots, *values = np.array(REAL_WATER[name], float)
    depth = np.arange(0, knots[-1], spacing) if spacing else knots
    temperature, salinity = (np.interp(depth, knots, row) for row in values)
    assert not compute_quality_flags(depth, temperature, salinity, is_measured=True).any()


@pytest.mark.parametrize(
    ("levels", "temperature", "salinity", "expected_flag"),
    [
        (slice(100, None), 0, 0, QualityFlag.ZERO_FILL),
        (slice(30), 0, 0, QualityFlag.ZERO_FILL),
        (slice(100, None), -2.1, None, QualityFlag.STUCK_VALUE),
        (slice(100, None), 35.6, None, QualityFlag.STUCK_VALUE),
        (slice(100, None), 0, None, QualityFlag.STUCK_VALUE),
        (slice(100, None), np.r_[14, 9, 3, [-2.1] * 297], None, QualityFlag.STUCK_VALUE),
        (slice(50, 60), 99.999, None, QualityFlag.RANGE),
        (slice(50, 60), None, 0, QualityFlag.RANGE),
        (slice(2), None, 0.02, QualityFlag.RANGE),
        (slice(60, 61), 22, None, QualityFlag.SPIKE),
        (slice(60, 63), 38, None, QualityFlag.SPIKE),
        (slice(60, 62), None, 31, QualityFlag.SPIKE),
        (slice(60, 80), 30, None, QualityFlag.GRADIENT),
        (slice(60, 80), 5, None, QualityFlag.GRADIENT),
        (slice(300, None), 5, None, QualityFlag.GRADIENT),
        (slice(395, None), None, 28, QualityFlag.GRADIENT),
        (slice(1), 35, None, QualityFlag.GRADIENT),
        (slice(3), 5, None, QualityFlag.GRADIENT),
        (slice(3), None, [16, 28, 34], QualityFlag.UNFLUSHED_CELL),
        (slice(7, 9), np.nan, None, QualityFlag.MISSING),
    ],
)
def test_exactly_the_faulty_levels_are_flagged(levels, temperature, salinity, expected_flag):
    values = np.stack([TEMPERATURE, SALINITY])
    for row, fault in zip(values, (temperature, salinity), strict=True):
        if fault is not None:
            row[levels] = fault
    expected = np.zeros(len(DEPTH), int)
    expected[levels] = expected_flag
    actual = compute_quality_flags(DEPTH, *values, is_measured=True)
    np.testing.assert_array_equal(actual, expected)
    expected_count = np.count_nonzero(expected > QualityFlag.MISSING)
    assert count_rejected_levels(actual).total() == expected_count


def test_spike_between_coarse_levels_needs_density_inversion():
    depth, temperature = np.array([0.0, 100, 200]), np.array([18.0, 2, 10])
    assert not compute_quality_flags(depth, temperature, np.array([7, 8, 12])).any()
    actual = compute_quality_flags(depth, temperature, np.full(3, 35))
    assert actual.tolist() == [0, QualityFlag.SPIKE, 0]


def test_thin_fresh_layer_is_an_unflushed_cell_at_any_temperature():
    depth, temperature = np.array([0.5, 0.75, 1, 2, 3]), np.array([4.0, 6, 7, 7, 7])
    flags = compute_quality_flags(depth, temperature, np.r_[18, 30, 34, 34, 34], is_measured=True)
    assert flags.tolist() == [QualityFlag.UNFLUSHED_CELL] * 2 + [QualityFlag.GOOD] * 3


def test_mixed_isothermal_plume_is_not_an_unflushed_cell():
    salinity = np.where(DEPTH < 5, 20, 35)
    assert not compute_quality_flags(DEPTH, TEMPERATURE, salinity, is_measured=True).any()


def test_model_plume_is_not_an_unflushed_cell():
    assert not compute_quality_flags(DEPTH, TEMPERATURE, np.r_[0, 16, SALINITY[2:]]).any()


def test_sound_speed_spike_and_range():
    speed = 1500 + DEPTH / 60
    speed[[10, 50]] = 0, 1530
    flags = compute_sound_speed_flags(DEPTH, speed)
    assert np.flatnonzero(flags).tolist() == [10, 50]
    assert not compute_sound_speed_flags(
        np.array([0, 1300, 5e3]), np.array([1548, 1500, 1552])
    ).any()


@given(seed=st.integers(0, 1000), level_count=st.integers(0, 12))
def test_flags_are_independent_of_level_order_and_other_columns(seed, level_count):
    rng = np.random.default_rng(seed)
    shape = (level_count, 2, 3)
    depth = rng.uniform(0, 30, shape)
    temperature = rng.choice([np.nan, 0, -2.1, 10, 10, 10, 11, 30], shape)
    salinity = rng.choice([0, 20, 35, 35, 35, 35], shape)
    flags = compute_quality_flags(depth, temperature, salinity, is_measured=True)
    index = (rng.permutation(level_count), 1, 2)
    actual = compute_quality_flags(
        depth[index], temperature[index], salinity[index], is_measured=True
    )
    np.testing.assert_array_equal(actual, flags[index])
