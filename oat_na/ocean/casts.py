"""Measured casts, and their conversion to sound-speed profiles.

Functions that drop or alter data add to `quality_counts`, which maps a description of each action
to the number of times that it was taken.
"""

from collections import Counter
from dataclasses import dataclass, field

import gsw
import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import MAX_SOUND_SPEED, MAX_TOP_DEPTH_M, MIN_SOUND_SPEED
from oat_na.core.seawater import (
    DEFAULT_LATITUDE_DEG,
    SalinityKind,
    Seawater,
    TemperatureKind,
    compute_depth,
    compute_pressure,
)
from oat_na.ocean.quality_control import (
    QualityFlag,
    compute_quality_flags,
    compute_sound_speed_flags,
    count_rejected_levels,
)

# Column names, in order of precedence.
TEMPERATURE_COLUMNS: dict[str, TemperatureKind] = {
    "temperature": "in situ",
    "potential_temperature": "potential",
    "conservative_temperature": "conservative",
}
SALINITY_COLUMNS: dict[str, SalinityKind] = {
    "salinity": "practical",
    "absolute_salinity": "absolute",
}
COLUMN_UNITS = {
    "depth": "m",
    "pressure": "dbar",
    "conductivity": "mS/cm",
    "sound_speed": "m/s",
    **dict.fromkeys(TEMPERATURE_COLUMNS, "degC"),
    **dict.fromkeys(SALINITY_COLUMNS, ""),
}

MAX_OCEAN_DEPTH_M = 11_000.0  # anything deeper is a fill value

# Depth and pressure of one instrument agree within these limits, in fresh water too. A larger
# difference means that pressure includes the atmosphere, or that depth is that of the seabed.
MAX_DEPTH_MISMATCH_M = 5.0
MAX_DEPTH_MISMATCH_FRACTION = 0.05
MIN_DEPTH_PRESSURE_CORRELATION = 0.99

# A gap of rejected levels that exceeds both limits can hide a thermocline, so the cast is dropped
# instead of interpolated. The fraction is of the cast's depth.
MAX_GAP_FRACTION = 0.3
MAX_GAP_M = 50.0


@dataclass(frozen=True)
class Cast:
    """One vertical profile, as measured.

    Attributes
    ----------
    name : str
        Name of the source, for error messages.
    columns : dict of str to ndarray
        Equally long arrays, with the keys and units of `COLUMN_UNITS`. Temperatures are ITS-90.
    latitude, longitude : float
        Position in degrees, or NaN.
    time : numpy.datetime64
        Time in UTC, or NaT.
    """

    name: str
    columns: dict[str, FloatArray]
    latitude: float = np.nan
    longitude: float = np.nan
    time: np.datetime64 = field(default_factory=lambda: np.datetime64("NaT", "ns"))


@dataclass(frozen=True)
class Profile:
    """A cast after quality control.

    Attributes
    ----------
    cast : Cast
    depth : ndarray
        Strictly increasing depths in metres.
    sound_speed : ndarray
        Sound speed in m/s.
    salinity : ndarray
        Absolute salinity in g/kg, or NaN if the cast has only sound speed.
    """

    cast: Cast
    depth: FloatArray
    sound_speed: FloatArray
    salinity: FloatArray


def compute_profile(
    cast: Cast, default_salinity: float | None, quality_counts: Counter[str]
) -> Profile | None:
    """Compute sound speed at the levels of a cast that pass quality control, averaging repeats.

    Parameters
    ----------
    cast : Cast
    default_salinity : float or None
        Practical salinity for a cast with neither salinity nor conductivity.
    quality_counts : Counter
        Updated with the dropped levels, and with the reason if the cast is rejected.

    Returns
    -------
    Profile or None
        None if the cast is rejected.
    """
    columns = {key: values for key, values in cast.columns.items() if np.isfinite(values).any()}
    depth, pressure = _compute_depth_and_pressure(cast)
    temperature_key = next((key for key in TEMPERATURE_COLUMNS if key in columns), None)
    measured_salinity, salinity_kind = _get_measured_salinity(columns, pressure)
    water_salinity = default_salinity if measured_salinity is None else measured_salinity

    flags = np.full(len(depth), QualityFlag.GOOD)
    if temperature_key:
        flags = compute_quality_flags(
            depth, columns[temperature_key], measured_salinity, is_measured=True
        )
    if temperature_key and water_salinity is not None:
        if measured_salinity is None:
            quality_counts[f"casts assigned a salinity of {default_salinity:g}"] += 1
        water = Seawater.from_measurements(
            np.where(flags == QualityFlag.GOOD, columns[temperature_key], np.nan),
            np.where(flags == QualityFlag.GOOD, water_salinity, np.nan),
            temperature_kind=TEMPERATURE_COLUMNS[temperature_key],
            salinity_kind=salinity_kind,
            pressure=pressure,
            longitude=cast.longitude,
            latitude=cast.latitude,
        )
        speed, salinity = water.compute_sound_speed(pressure), water.salinity
    elif "sound_speed" in columns:
        speed, salinity = columns["sound_speed"], np.full(len(depth), np.nan)
        is_rejected = flags > QualityFlag.MISSING
        speed_flags = compute_sound_speed_flags(depth, np.where(is_rejected, np.nan, speed))
        flags = np.where(is_rejected, flags, speed_flags)
    else:
        cause = "measured salinity (see --salinity)" if temperature_key else "valid temperature"
        quality_counts[f"casts dropped with no {cause}"] += 1
        return None

    is_valid = (flags == QualityFlag.GOOD) & (speed > MIN_SOUND_SPEED) & (speed < MAX_SOUND_SPEED)
    quality_counts.update(count_rejected_levels(flags))
    is_missing = ~is_valid & (flags <= QualityFlag.MISSING)
    quality_counts["levels dropped as invalid or above the surface"] += int(is_missing.sum())
    levels, level_index, repeat_counts = np.unique(
        depth[is_valid], return_inverse=True, return_counts=True
    )
    quality_counts["levels averaged at the same depth"] += int((repeat_counts - 1).sum())
    if len(levels) < 2 or levels[0] > MAX_TOP_DEPTH_M:
        quality_counts[f"casts dropped with one level, or none above {MAX_TOP_DEPTH_M:g} m"] += 1
        return None
    if _has_long_gap(levels, depth[~is_valid]):
        quality_counts["casts dropped for a long gap of invalid levels"] += 1
        return None
    if np.isfinite(salinity).any() and np.isnan(cast.latitude):
        quality_counts[f"casts with no latitude, assumed at {DEFAULT_LATITUDE_DEG:g}°"] += 1

    mean_speed = np.bincount(level_index, speed[is_valid]) / repeat_counts
    mean_salinity = np.bincount(level_index, salinity[is_valid]) / repeat_counts
    return Profile(cast, levels, mean_speed, mean_salinity)


def _compute_depth_and_pressure(cast: Cast) -> tuple[FloatArray, FloatArray]:
    """Return depth in metres and sea pressure in dbar, with NaN at levels outside the ocean."""
    depth, pressure = cast.columns.get("depth"), cast.columns.get("pressure")
    if depth is not None and is_positive_up(depth):
        depth = -depth
    if pressure is not None:
        pressure = np.where(abs(pressure) < 2 * MAX_OCEAN_DEPTH_M, pressure, np.nan)
        pressure_depth = compute_depth(pressure, cast.latitude)
        if depth is None or _is_unrelated_to_pressure(depth, pressure_depth):
            depth = pressure_depth
        depth = np.where(np.isnan(depth), pressure_depth, depth)
    if depth is None:
        raise InputError(f"{cast.name}: has neither depth nor pressure")

    depth = np.where((depth >= 0) & (depth < MAX_OCEAN_DEPTH_M), depth, np.nan)
    hydrostatic_pressure = compute_pressure(depth, cast.latitude)
    if pressure is None:
        return depth, hydrostatic_pressure
    tolerance = MAX_DEPTH_MISMATCH_M + MAX_DEPTH_MISMATCH_FRACTION * depth
    return depth, np.where(abs(pressure_depth - depth) < tolerance, pressure, hydrostatic_pressure)


def is_positive_up(depth: FloatArray) -> bool:
    """Test whether a column holds heights, of which a few may lie just above the surface."""
    max_depth = np.nanmax(depth, initial=0)
    return bool(max_depth <= 0 or (max_depth < 1 and np.nanmedian(depth) < -1))


def _is_unrelated_to_pressure(depth: FloatArray, pressure_depth: FloatArray) -> bool:
    """Test whether `depth` fails to follow the instrument, as the depth of the seabed does."""
    pairs = np.array([depth, pressure_depth])[:, np.isfinite(pressure_depth) & (depth >= 0)]
    if pairs.shape[1] < 2:
        return False
    spans = np.ptp(pairs, axis=1)
    return not spans.all() or np.corrcoef(pairs)[0, 1] < MIN_DEPTH_PRESSURE_CORRELATION


def _get_measured_salinity(
    columns: dict[str, FloatArray], pressure: FloatArray
) -> tuple[FloatArray | None, SalinityKind]:
    """Return the cast's salinity, or that from its conductivity, or else None; and its kind."""
    for key, kind in SALINITY_COLUMNS.items():
        if key in columns:
            return columns[key], kind
    if "conductivity" in columns and "temperature" in columns:
        return gsw.SP_from_C(columns["conductivity"], columns["temperature"], pressure), "practical"
    return None, "practical"


def _has_long_gap(valid_depths: FloatArray, invalid_depths: FloatArray) -> bool:
    """Whether an interval between sorted `valid_depths` is too long and holds an invalid level."""
    invalid_counts = np.diff(np.searchsorted(np.sort(invalid_depths), valid_depths))
    gap_lengths = np.diff(valid_depths)[invalid_counts > 0]
    return bool((gap_lengths > max(MAX_GAP_FRACTION * valid_depths[-1], MAX_GAP_M)).any())
