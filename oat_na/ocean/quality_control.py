"""Quality control of casts and model columns, after the QARTOD and Argo real-time tests.

Those tests mark data for review, whereas these reject it. So each limit grows with the spacing of
the levels or also requires a density inversion, which lets sharp thermoclines, mixed layers, river
plumes and coarse model levels pass. Every test is vectorized over columns.
"""

from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import gsw
import numpy as np

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.fields import MAX_SOUND_SPEED, MIN_SOUND_SPEED


class QualityFlag(IntEnum):
    """The first test that a level fails."""

    GOOD = 0
    MISSING = 1
    ZERO_FILL = 2
    STUCK_VALUE = 3
    RANGE = 4
    SPIKE = 5
    GRADIENT = 6
    UNFLUSHED_CELL = 7


REJECTION_DESCRIPTIONS = {
    QualityFlag.ZERO_FILL: "levels dropped as land, with zero temperature and salinity",
    QualityFlag.STUCK_VALUE: "levels dropped by the stuck value test",
    QualityFlag.RANGE: "levels dropped by the range test",
    QualityFlag.SPIKE: "levels dropped by the spike test",
    QualityFlag.GRADIENT: "levels dropped by the gradient test",
    QualityFlag.UNFLUSHED_CELL: "levels dropped for an unflushed conductivity cell",
}


class _Limit(NamedTuple):
    """The largest plausible difference between levels, as a linear function of their spacing."""

    offset: float
    slope_per_m: float

    def evaluate(self, spacing: FloatArray) -> FloatArray:
        return self.offset + self.slope_per_m * spacing


# Packing into 16-bit integers moves a zero by less than this, in °C and in salinity.
ZERO_TOLERANCE = 0.005

# Wider than the ocean's range, so that only fill values and faults fail.
MIN_TEMPERATURE_DEGC = -3.0
MAX_TEMPERATURE_DEGC = 45.0
MAX_SALINITY = 50.0

# A cell in air or a failed one reads less than a river does, and fresh water cannot lie below
# salt water. Neither applies to a column that is fresher throughout than the third value.
MAX_DROPOUT_SALINITY = 0.05
DROPOUT_SALINITY_FRACTION = 0.02
MIN_SALT_WATER_SALINITY = 2.0

# A broken XBT wire drives the reading to either end of the probe's scale, where it stays.
PROBE_SCALE_DEGC = (-2.0, 32.0)
STUCK_TOLERANCE_K = 0.05
MIN_RAMP_GRADIENT_K_PER_M = 0.5

# Argo's digit rollover test: the largest difference between adjacent levels.
ROLLOVER_TEMPERATURE_K = 10.0
ROLLOVER_SALINITY = 5.0

# Spikes that are too narrow for an intrusion. At 1 m they are about 10 m/s, or 1.4 m/s in salinity.
TEMPERATURE_SPIKE_LIMIT = _Limit(2.0, 0.6)
SALINITY_SPIKE_LIMIT = _Limit(0.9, 0.15)
SOUND_SPEED_SPIKE_LIMIT = _Limit(8.0, 2.0)
MAX_SPIKE_LEVEL_COUNT = 3

# Argo's spike limits above and below 500 m. They apply at any spacing, with a density inversion.
ARGO_DEEP_DEPTH_M = 500.0
ARGO_TEMPERATURE_SPIKE_LIMITS_K = (6.0, 2.0)
ARGO_SALINITY_SPIKE_LIMITS = (0.9, 0.3)
MIN_DENSITY_INVERSION_KG_PER_M3 = 0.1  # above turbulent overturns, and the error of using σ₀

# Steps that are implausible if they invert the density or lie below the seasonal pycnocline. The
# first and last level have one neighbour, so a looser limit replaces their spike test.
TEMPERATURE_STEP_LIMIT = _Limit(3.0, 0.3)
SALINITY_STEP_LIMIT = _Limit(2.0, 0.1)
END_TEMPERATURE_STEP_LIMIT = _Limit(6.0, 1.5)
MAX_PYCNOCLINE_DEPTH_M = 200.0

# A cell flushes within the top few metres, and its reading rises as it descends. A river plume or
# meltwater is thicker than the instrument is long, and is mixed or differs in temperature.
MAX_FLUSHING_DEPTH_M = 5.0
MIN_FRESH_LAYER_THICKNESS_M = 1.5
MIN_FRESH_LAYER_CONTRAST_K = 1.0
MIXED_LAYER_SALINITY_TOLERANCE = 1.0
FLUSHED_SALINITY_TOLERANCE = 0.1


class _Columns(NamedTuple):
    """Arrays of shape (level, column): the good levels by increasing depth, and then NaN."""

    depth: FloatArray
    temperature: FloatArray
    salinity: FloatArray


def compute_quality_flags(
    depth: FloatArray,
    temperature: FloatArray,
    salinity: FloatArray | None,
    *,
    is_measured: bool = False,
) -> IntArray:
    """Test every level of one or many columns.

    Parameters
    ----------
    depth : ndarray
        Depth in metres, positive down and in any order. It must broadcast to `temperature`.
    temperature : ndarray, shape (level, ...)
        Temperature of any kind in °C, and NaN where missing.
    salinity : ndarray or None
        Salinity of any kind with the shape of `temperature`, or None if it was not measured.
    is_measured : bool
        Whether to add the tests for sensor faults, which a model does not have.

    Returns
    -------
    ndarray of int
        A `QualityFlag` for each element of `temperature`.
    """
    tests: dict[QualityFlag, Callable[[_Columns], BoolArray]] = {
        QualityFlag.ZERO_FILL: _find_zero_fill,
        QualityFlag.STUCK_VALUE: _find_stuck_values,
        QualityFlag.RANGE: lambda columns: _find_out_of_range(columns, is_measured),
        QualityFlag.SPIKE: lambda columns: _find_seawater_spikes(columns, is_measured),
        QualityFlag.GRADIENT: lambda columns: _find_offset_layers(columns, is_measured),
        QualityFlag.UNFLUSHED_CELL: _find_unflushed_levels,
    }
    if not is_measured:
        del tests[QualityFlag.STUCK_VALUE], tests[QualityFlag.UNFLUSHED_CELL]
    arrays = np.broadcast_arrays(depth, temperature, np.nan if salinity is None else salinity)
    values = np.array(arrays, dtype=float)
    is_missing = ~np.isfinite(values[: 2 if salinity is None else 3]).all(axis=0)
    flags = np.where(is_missing, QualityFlag.MISSING, QualityFlag.GOOD)
    if is_missing.all():
        return flags

    values, flags = values.reshape(3, len(flags), -1), flags.reshape(len(flags), -1)
    order, columns = _sort_good_levels(values, flags)
    for flag, find_failures in tests.items():
        level_index, column_index = np.nonzero(find_failures(columns) & ~np.isnan(columns.depth))
        if len(level_index):
            flags[order[level_index, column_index], column_index] = flag
            order, columns = _sort_good_levels(values, flags)
    return flags.reshape(is_missing.shape)


def compute_sound_speed_flags(depth: FloatArray, speed: FloatArray) -> IntArray:
    """Apply the range and spike tests to one cast that has only sound speed.

    Parameters
    ----------
    depth : ndarray, shape (level,)
        Depth in metres, in any order.
    speed : ndarray, shape (level,)
        Sound speed in m/s, and NaN where missing.

    Returns
    -------
    ndarray of int
        A `QualityFlag` for each level.
    """
    is_in_range = (speed > MIN_SOUND_SPEED) & (speed < MAX_SOUND_SPEED)
    flags = np.where(is_in_range, QualityFlag.GOOD, QualityFlag.RANGE)
    flags[~np.isfinite(depth + speed)] = QualityFlag.MISSING
    levels = np.flatnonzero(flags == QualityFlag.GOOD)
    levels = levels[depth[levels].argsort(kind="stable")]
    is_spike = _find_spikes(depth[levels], speed[levels], SOUND_SPEED_SPIKE_LIMIT)
    flags[levels[is_spike]] = QualityFlag.SPIKE
    return flags


def is_water(temperature: FloatArray, salinity: FloatArray) -> BoolArray:
    """Test which cells of a model hold neither missing values, fill values nor zeros for land.

    Parameters
    ----------
    temperature, salinity : ndarray
        Of any kind, with temperature in °C.

    Returns
    -------
    ndarray of bool
    """
    is_zero = np.maximum(abs(temperature), abs(salinity)) < ZERO_TOLERANCE
    is_in_range = (temperature > MIN_TEMPERATURE_DEGC) & (temperature < MAX_TEMPERATURE_DEGC)
    return is_in_range & (abs(salinity) < MAX_SALINITY) & ~is_zero


def count_rejected_levels(flags: IntArray) -> Counter[str]:
    """Count the levels that each test rejected. Missing levels are not counted.

    Parameters
    ----------
    flags : ndarray of int
        Values of `QualityFlag`, in any shape.

    Returns
    -------
    Counter
        A count for each value of `REJECTION_DESCRIPTIONS`.
    """
    counts = np.bincount(flags.ravel(), minlength=len(QualityFlag))
    return Counter({text: int(counts[flag]) for flag, text in REJECTION_DESCRIPTIONS.items()})


def _sort_good_levels(values: FloatArray, flags: IntArray) -> tuple[IntArray, _Columns]:
    """Return the original index of each sorted level, and the sorted columns."""
    good_values = np.where(flags == QualityFlag.GOOD, values, np.nan)
    order = good_values[0].argsort(axis=0, kind="stable")
    return order, _Columns(*np.take_along_axis(good_values, order[None], axis=1))


def _shift_levels(values: FloatArray, offset: int) -> FloatArray:
    """Return the values at level index + `offset`, with NaN beyond the ends."""
    shifted = np.roll(values, -offset, axis=0).astype(float, copy=False)
    shifted[slice(-offset, None) if offset > 0 else slice(-offset)] = np.nan
    return shifted


def _compute_steps(values: FloatArray) -> FloatArray:
    """Return each level minus the one above it."""
    return values - _shift_levels(values, -1)


def _select_last(values: FloatArray, is_candidate: BoolArray) -> FloatArray:
    """Return each column's value at its deepest candidate level, or NaN if it has none."""
    level_index = len(values) - 1 - is_candidate[::-1].argmax(axis=0)
    selected = np.take_along_axis(values, level_index[None], axis=0)[0]
    return np.where(is_candidate.any(axis=0), selected, np.nan)


def _find_trailing_run(mask: BoolArray, columns: _Columns) -> BoolArray:
    """Find the levels from which `mask` is true down to the end of the column."""
    return np.logical_and.accumulate((mask | np.isnan(columns.depth))[::-1], axis=0)[::-1]


def _find_density_inversions(columns: _Columns) -> BoolArray:
    """Find the levels that are lighter than the one above. Without salinity there are none."""
    density = gsw.sigma0(columns.salinity, columns.temperature)
    return _compute_steps(density) < -MIN_DENSITY_INVERSION_KG_PER_M3


def _find_zero_fill(columns: _Columns) -> BoolArray:
    """Find land that is stored as zeros. The top of an ice-covered lake passes."""
    is_zero = np.maximum(abs(columns.temperature), abs(columns.salinity)) < ZERO_TOLERANCE
    is_salt_water = (columns.salinity > MIN_SALT_WATER_SALINITY).any(axis=0)
    return is_zero & (is_salt_water | _find_trailing_run(is_zero, columns))


def _find_stuck_values(columns: _Columns) -> BoolArray:
    """Find a constant, implausible temperature that ends a cast, with the ramp that leads to it."""
    depth, temperature, _ = columns
    final_temperature = _select_last(temperature, ~np.isnan(depth))
    is_constant = abs(temperature - final_temperature) <= STUCK_TOLERANCE_K
    is_in_run = _find_trailing_run(is_constant, columns) & ~np.isnan(depth)
    is_ramp = abs(_compute_steps(temperature)) > MIN_RAMP_GRADIENT_K_PER_M * _compute_steps(depth)
    is_stuck = _find_trailing_run(is_in_run | is_ramp, columns)

    jump = abs(final_temperature - _select_last(temperature, ~is_stuck))
    min_scale, max_scale = PROBE_SCALE_DEGC
    is_off_scale = (final_temperature <= min_scale) | (final_temperature >= max_scale)
    is_implausible = (is_off_scale & (jump > TEMPERATURE_STEP_LIMIT.offset)) | (
        (final_temperature <= 0) & (jump > ROLLOVER_TEMPERATURE_K)
    )
    return is_stuck & is_implausible & (is_in_run.sum(axis=0) > 1)


def _find_out_of_range(columns: _Columns, is_measured: bool) -> BoolArray:
    _, temperature, salinity = columns
    is_invalid = (temperature <= MIN_TEMPERATURE_DEGC) | (temperature >= MAX_TEMPERATURE_DEGC)
    is_invalid |= (salinity < 0) | (salinity >= MAX_SALINITY)
    max_above = np.fmax.accumulate(np.where(is_invalid, np.nan, salinity), axis=0)
    is_invalid |= (max_above > MIN_SALT_WATER_SALINITY) & (
        salinity < DROPOUT_SALINITY_FRACTION * max_above
    )
    if is_measured:
        is_invalid |= (max_above[-1] > MIN_SALT_WATER_SALINITY) & (salinity < MAX_DROPOUT_SALINITY)
    return is_invalid


def _compute_spike_heights(values: FloatArray, level_count: int) -> FloatArray:
    """Return how far `level_count` levels, from each one down, lie outside their two neighbours.

    For one level this is Argo's test value |v₂ − (v₁ + v₃)/2| − |(v₃ − v₁)/2|.
    """
    block = np.stack([_shift_levels(values, offset) for offset in range(level_count)])
    above, below = _shift_levels(values, -1), _shift_levels(values, level_count)
    return np.maximum(
        block.min(axis=0) - np.maximum(above, below), np.minimum(above, below) - block.max(axis=0)
    )


def _find_spikes(depth: FloatArray, values: FloatArray, limit: _Limit) -> BoolArray:
    """Find runs of up to `MAX_SPIKE_LEVEL_COUNT` outliers. The limit is proportional to the run."""
    is_spike = np.zeros(values.shape, bool)
    for level_count in range(1, MAX_SPIKE_LEVEL_COUNT + 1):
        spacing = (_shift_levels(depth, level_count) - _shift_levels(depth, -1)) / (level_count + 1)
        heights = _compute_spike_heights(values, level_count)
        is_first_level = heights > level_count * limit.evaluate(spacing)
        for offset in range(level_count):
            is_spike |= np.roll(is_first_level, offset, axis=0)
    return is_spike


def _find_seawater_spikes(columns: _Columns, is_measured: bool) -> BoolArray:
    """Find spikes. Those in a model's salinity pass: advection overshoots in every river plume."""
    is_inverted = _find_density_inversions(columns)
    is_unstable = is_inverted | np.roll(is_inverted, -1, axis=0)
    is_spike = np.zeros_like(is_unstable)
    variables = [(columns.temperature, TEMPERATURE_SPIKE_LIMIT, ARGO_TEMPERATURE_SPIKE_LIMITS_K)]
    if is_measured:
        variables.append((columns.salinity, SALINITY_SPIKE_LIMIT, ARGO_SALINITY_SPIKE_LIMITS))
    for values, limit, (shallow_limit, deep_limit) in variables:
        argo_limit = np.where(columns.depth < ARGO_DEEP_DEPTH_M, shallow_limit, deep_limit)
        is_spike |= is_unstable & (_compute_spike_heights(values, 1) > argo_limit)
        is_spike |= _find_spikes(columns.depth, values, limit)
    return is_spike


def _find_offset_layers(columns: _Columns, is_measured: bool) -> BoolArray:
    """Find the levels beyond an implausible step in temperature or salinity."""
    depth, _, salinity = columns
    spacing, temperature_steps, salinity_steps = map(_compute_steps, columns)
    is_deep = depth - spacing > MAX_PYCNOCLINE_DEPTH_M
    # A model's pycnocline may be unstable between two convective adjustments.
    is_inverted = _find_density_inversions(columns) & is_measured
    is_end = np.isnan(_shift_levels(depth, -2) + _shift_levels(depth, 1))

    is_unstable = is_inverted | (np.isnan(salinity) & (temperature_steps > 0))
    is_temperature_step = abs(temperature_steps) > TEMPERATURE_STEP_LIMIT.evaluate(spacing)
    is_temperature_step &= is_deep | is_unstable
    is_end_spike = is_end & (abs(temperature_steps) > END_TEMPERATURE_STEP_LIMIT.evaluate(spacing))
    salinity_limit = np.minimum(SALINITY_STEP_LIMIT.evaluate(spacing), ROLLOVER_SALINITY)
    is_salinity_step = (abs(salinity_steps) > salinity_limit) & (is_deep | is_inverted)

    is_offset = np.zeros(depth.shape, bool)
    for is_step, steps in (
        (is_temperature_step | is_end_spike, temperature_steps),
        (is_salinity_step, salinity_steps),
    ):
        for level, column in np.argwhere(is_step):
            if not is_offset[level - 1 : level + 1, column].any():
                layer = _locate_offset_layer(depth[:, column], steps[:, column], level)
                is_offset[layer, column] = True
    return is_offset


def _locate_offset_layer(depth: FloatArray, steps: FloatArray, level: int) -> slice:
    """Return the faulty levels on one side of the step from `level` − 1 to `level`.

    They end at the nearest step that mostly reverses it. If there is none, they are a thin surface
    layer above the step, or else everything below it.
    """
    reversals = np.flatnonzero(steps / steps[level] < -0.5)
    if len(reversals):
        return slice(*sorted((level, reversals[abs(reversals - level).argmin()])))
    is_near_surface = level == 1 or depth[level - 1] < MAX_FLUSHING_DEPTH_M
    if is_near_surface and level < np.isfinite(depth).sum() / 2:
        return slice(level)
    return slice(level, None)


def _find_unflushed_levels(columns: _Columns) -> BoolArray:
    """Find a surface layer that is much fresher than the water below, and is not a plume."""
    depth, temperature, salinity = columns
    # The reference is the first level below the flushing depth, or the last of a shallower cast.
    is_reference = _shift_levels(depth, -1) < MAX_FLUSHING_DEPTH_M
    is_reference &= depth <= 2 * MAX_FLUSHING_DEPTH_M
    deficit = _select_last(salinity, is_reference) - salinity
    contrast = abs(_select_last(temperature, is_reference) - temperature)
    is_in_layer = np.logical_and.accumulate(deficit > FLUSHED_SALINITY_TOLERANCE, axis=0)

    is_much_fresher = (is_in_layer & (deficit > ROLLOVER_SALINITY)).any(axis=0)
    has_contrast = (is_in_layer & (contrast > MIN_FRESH_LAYER_CONTRAST_K)).any(axis=0)
    is_thin = (~is_in_layer & (depth <= MIN_FRESH_LAYER_THICKNESS_M)).any(axis=0)
    is_like_top = abs(salinity - salinity[0]) < MIXED_LAYER_SALINITY_TOLERANCE
    is_mixed = (is_like_top & (depth - depth[0] >= MIN_FRESH_LAYER_THICKNESS_M)).any(axis=0)
    return is_in_layer & is_much_fresher & (is_thin | ~(has_contrast | is_mixed))
