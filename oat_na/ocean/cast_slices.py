"""Interpolation of casts onto a common depth axis, as range-independent slices."""

from collections import Counter

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.seawater import compute_pressure, solve_water_for_speed
from oat_na.ocean.axes import build_uniform_axis
from oat_na.ocean.casts import Cast, Profile, compute_profile

# A cast that reaches this fraction of the slice depth is extrapolated without `extend`, because
# casts to one nominal depth stop at slightly different ones.
MIN_DEPTH_FRACTION = 0.9

# Default vertical resolution. A single cast keeps its own levels unless it has too many to trace
# rays through quickly, and is otherwise sampled more finely than a training set of many casts.
MAX_NATIVE_LEVEL_COUNT = 1000
SINGLE_CAST_INTERVAL_COUNT = 500
MULTIPLE_CAST_INTERVAL_COUNT = 200

# Used only to extrapolate a cast that has no salinity: the pressure gradient of sound speed
# depends little on it.
TYPICAL_SALINITY_G_PER_KG = 35.0


def build_cast_slices(
    casts: list[Cast],
    depth: float | None,
    spacing: float | None,
    default_salinity: float | None,
    extend: bool,
    quality_counts: Counter[str],
) -> xr.Dataset:
    """Convert casts to range-independent slices on one depth axis.

    Parameters
    ----------
    casts : list of Cast
    depth : float or None
        Depth of the slices in metres. None selects the median depth of the casts.
    spacing : float or None
        Vertical spacing in metres. None selects it from the depth and the number of casts.
    default_salinity : float or None
        Practical salinity for casts with neither salinity nor conductivity.
    extend : bool
        Whether casts that end well above `depth` are extrapolated instead of dropped.
    quality_counts : Counter
        Updated with the dropped and extrapolated casts and levels.

    Returns
    -------
    xarray.Dataset
        `sound_speed` in m/s on (sample, depth), with absolute `salinity` in g/kg if every cast has
        it, and the coordinates `latitude`, `longitude` and `time` if any cast has them.
    """
    candidates = (compute_profile(cast, default_salinity, quality_counts) for cast in casts)
    profiles = [profile for profile in candidates if profile is not None]
    if not profiles:
        causes = "; ".join(f"{cause}: {count}" for cause, count in quality_counts.items() if count)
        raise InputError(f"{casts[0].name}: no cast passes quality control ({causes})")

    if not depth:
        max_depths = [profile.depth[-1] for profile in profiles]
        depth = float(np.quantile(max_depths, 0.5, method="lower"))
    if not extend:
        profiles = _drop_shallow_profiles(profiles, depth, quality_counts)

    depths = _build_depth_axis(profiles, depth, spacing)
    resampled = [_resample_profile(profile, depths, quality_counts) for profile in profiles]
    speed, salinity = np.stack(resampled, axis=1)
    slices = xr.Dataset({"sound_speed": (("sample", "depth"), speed)}, {"depth": depths})
    for key in ("latitude", "longitude", "time"):
        labels = xr.DataArray([getattr(profile.cast, key) for profile in profiles], dims="sample")
        if labels.notnull().any():
            slices.coords[key] = labels
    if np.isfinite(salinity).all():
        slices["salinity"] = (("sample", "depth"), salinity)
    return slices


def _drop_shallow_profiles(
    profiles: list[Profile], depth: float, quality_counts: Counter[str]
) -> list[Profile]:
    retained = [profile for profile in profiles if profile.depth[-1] >= MIN_DEPTH_FRACTION * depth]
    if not retained:
        deepest = max(profiles, key=lambda profile: profile.depth[-1])
        raise InputError(
            f"{deepest.cast.name}: ends at {deepest.depth[-1]:.0f} m, above depth={depth:g} m; "
            "--extend extrapolates it with its last temperature and salinity"
        )
    dropped_count = len(profiles) - len(retained)
    quality_counts[f"casts dropped for ending above {depth:.0f} m (see --extend)"] += dropped_count
    return retained


def _build_depth_axis(profiles: list[Profile], depth: float, spacing: float | None) -> FloatArray:
    if spacing:
        return build_uniform_axis(depth, spacing)
    if len(profiles) > 1:
        return build_uniform_axis(depth, depth / MULTIPLE_CAST_INTERVAL_COUNT)
    uniform = build_uniform_axis(depth, depth / SINGLE_CAST_INTERVAL_COUNT)
    native = profiles[0].depth
    if len(native) > MAX_NATIVE_LEVEL_COUNT:
        return uniform
    below_cast = uniform[uniform > native[-1]]
    return np.unique(np.concatenate([[0, depth], native[native < depth], below_cast]))


def _resample_profile(
    profile: Profile, depths: FloatArray, quality_counts: Counter[str]
) -> FloatArray:
    """Return sound speed and salinity at `depths`, with shape (2, depth).

    Extrapolation is adiabatic: beyond each end of the cast, conservative temperature and salinity
    are constant, and sound speed changes only with pressure.
    """
    speed = np.interp(depths, profile.depth, profile.sound_speed)
    salinity = np.interp(depths, profile.depth, profile.salinity)
    clipped_depths = depths.clip(profile.depth[0], profile.depth[-1])
    quality_counts["casts extrapolated to the surface"] += int(profile.depth[0] > 0)
    quality_counts[f"casts extrapolated to {depths[-1]:.0f} m"] += int(
        profile.depth[-1] < depths[-1]
    )

    latitude = profile.cast.latitude
    water = solve_water_for_speed(
        speed,
        np.nan_to_num(salinity, nan=TYPICAL_SALINITY_G_PER_KG),
        compute_pressure(clipped_depths, latitude),
    )
    extrapolated_speed = water.compute_sound_speed(compute_pressure(depths, latitude))
    return np.stack([np.where(clipped_depths == depths, speed, extrapolated_speed), salinity])
