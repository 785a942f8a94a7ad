"""Bellhop's non-linear sound-speed profiles, resampled for the tracer's linear interpolation."""

from collections.abc import Callable

import numpy as np
import xarray as xr
lazy from scipy.interpolate import CubicHermiteSpline, CubicSpline, PchipInterpolator

from oat_na.core.arrays import FloatArray
from oat_na.ocean.synthetic import compute_munk_profile

# The error of linear interpolation between the new levels: 0.1 µs for each second of travel time.
SPEED_TOLERANCE_M_PER_S = 2e-4
MIN_LAYER_COUNT = 100  # leaves an inversion vertical resolution where the profile is straight
MAX_ADDED_LEVEL_COUNT = 2000  # bounds the cost of a noisy profile, by relaxing the tolerance


def resample_profile(profile: xr.DataArray, profile_type: str) -> xr.DataArray:
    """Evaluate one of Bellhop's interpolants on levels that are dense where it is curved.

    Parameters
    ----------
    profile : xr.DataArray
        Sound speed in m/s along `depth`.
    profile_type : str
        "N" (linear in 1/c²), "S" (not-a-knot cubic spline), "P" (monotone cubic), or "A" (Munk's
        analytic profile, which ignores the values of `profile`).

    Returns
    -------
    xr.DataArray
        The profile at its own depths and between them.
    """
    depths = profile["depth"].values
    interpolant = _build_interpolant(depths, profile.values, profile_type)
    depths = _subdivide_layers(depths, MIN_LAYER_COUNT * np.diff(depths) / np.ptp(depths))
    # The chord error of each half of a layer, since a cubic's can vanish at the layer's midpoint.
    speeds = interpolant(np.linspace(depths[:-1], depths[1:], 5))
    errors = 2 * np.abs(np.diff(speeds, 2, axis=0)).max(axis=0)
    counts = np.sqrt(errors / SPEED_TOLERANCE_M_PER_S)
    counts *= MAX_ADDED_LEVEL_COUNT / max(counts.sum(), MAX_ADDED_LEVEL_COUNT)
    depths = _subdivide_layers(depths, counts)
    return xr.DataArray(interpolant(depths), {"depth": depths})


def _subdivide_layers(depths: FloatArray, min_counts: FloatArray) -> FloatArray:
    """Return levels that divide each layer evenly into at least `min_counts` layers."""
    level_indices = np.r_[0, np.ceil(min_counts.round(6)).clip(min=1).cumsum()]
    return np.interp(np.arange(level_indices[-1] + 1), level_indices, depths)


def _build_interpolant(
    depths: FloatArray, speeds: FloatArray, profile_type: str
) -> Callable[[FloatArray], FloatArray]:
    if profile_type == "A":
        return compute_munk_profile
    if profile_type == "N":
        return lambda points: np.interp(points, depths, speeds**-2) ** -0.5
    if profile_type == "S":
        return CubicSpline(depths, speeds)

    # Bellhop's "PCHIP" has the usual end slopes. Its interior slopes are those of the spline with
    # these end slopes, limited to 0 to 3 times the smaller adjacent secant, for monotonicity.
    first_slope, last_slope = PchipInterpolator(depths, speeds)(depths[[0, -1]], 1)
    slopes = CubicSpline(depths, speeds, bc_type=((1, first_slope), (1, last_slope)))(depths, 1)
    secants = np.diff(speeds) / np.diff(depths)
    upper_limits = 3 * np.minimum(secants[:-1], secants[1:]).clip(min=0)
    lower_limits = 3 * np.maximum(secants[:-1], secants[1:]).clip(max=0)
    slopes[1:-1] = slopes[1:-1].clip(lower_limits, upper_limits)
    return CubicHermiteSpline(depths, speeds, slopes)
