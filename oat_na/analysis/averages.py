"""Quadrature weights for spatial averages of a result.

A field is linear between nodes. Its shallowest value extends to the surface, and the deepest one in
the water extends to the bottom.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from oat_na.analysis.water import compute_water_mask, get_bottom_depth
from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.grid import build_interpolation_matrix
from oat_na.core.volume_grid import BOTTOM_TOLERANCE_M
lazy from oat_na.analysis.map_weights import compute_volume_weights

type Interval = tuple[float, float]

SPATIAL_AXES = ("range", "y", "x", "depth")
RANGE_SEGMENT_COUNT = 500  # resolves where the bottom crosses a depth to 0.2% of the interval
EXTENT_TOLERANCE = 1e-6  # relative: admits an end node whose coordinate was rounded to float32


def compute_box_weights(result: xr.Dataset, intervals: Mapping[str, Interval]) -> xr.DataArray:
    """Compute the weights of the integral over the water within `intervals`, in metres by axis.

    Along those axes, they sum to the fraction of the box that is water.
    """
    for axis, (start, stop) in intervals.items():
        label = f"the {axis} interval {min(start, stop):g} to {max(start, stop):g} m"
        check_extent(result[axis], np.array([start, stop]), label)
    if "x" in result["sound_speed"].dims:
        return compute_volume_weights(result, intervals)
    ranges, range_weights = _build_range_quadrature(result, intervals.get("range"))
    depths, bottoms = result["depth"].values, get_bottom_depth(result, ranges)
    if "depth" in intervals:
        rows = [integrate_column(depths, intervals["depth"], bottom) for bottom in bottoms]
    else:
        rows = [depths <= bottom + BOTTOM_TOLERANCE_M for bottom in bottoms]
    coords = {axis: result[axis] for axis in ("range", "depth") if axis in result.dims}
    values = (range_weights @ np.array(rows)).reshape([len(axis) for axis in coords.values()])
    weights = xr.DataArray(values, coords, list(coords))
    return _move_into_water(weights, result, "depth" in intervals)


def interpolate_weights(result: xr.Dataset, weights: xr.DataArray) -> xr.DataArray:
    """Convert `weights` at any coordinates to weights on the nodes that give the same sum.

    They are NaN for a sum that includes a point below the bottom.
    """
    axes = [axis for axis in SPATIAL_AXES if axis in weights.dims]
    for axis in axes:
        check_extent(result[axis], weights[axis].values, f"a {axis} coordinate of weights")
    if "bottom_depth" in result:
        points = {
            axis: (weights if axis in axes else result).coords.get(axis) for axis in SPATIAL_AXES
        }
        coords = {axis: array.variable for axis, array in points.items() if array is not None}
        bottom = result["bottom_depth"].reset_coords(drop=True)
        if "x" in bottom.dims:
            bottom = bottom.interp({axis: coords[str(axis)] for axis in bottom.dims}, "nearest")
        is_valid = compute_water_mask(xr.Dataset({"bottom_depth": bottom}, coords))
        weights = weights.where((weights == 0) | is_valid)
        if weights.isnull().any(axes).all():
            raise InputError(
                "weights are non-zero below the bottom; set them to zero there, or give depth and "
                "range intervals"
            )
    for axis in axes:
        matrix = build_interpolation_matrix(result[axis].values, weights[axis].values)
        operator = xr.DataArray(matrix, {axis: result[axis]}, ("weight_point", axis))
        weights = xr.dot(
            weights.drop_vars(axis).rename({axis: "weight_point"}), operator, dim="weight_point"
        )
    return _move_into_water(weights, result, True) if "depth" in axes else weights


def check_extent(axis: xr.DataArray, points: FloatArray, label: str) -> None:
    """Refuse `points` outside `axis`. Error messages call them `label`."""
    nodes = np.atleast_1d(axis.values)
    lower, upper = min(0, nodes[0]) if axis.name == "depth" else nodes[0], nodes[-1]
    tolerance = EXTENT_TOLERANCE * max(abs(lower), abs(upper))
    if not ((points >= lower - tolerance) & (points <= upper + tolerance)).all():
        raise InputError(f"{label} is outside {lower:g} to {upper:g} m")


def _build_range_quadrature(
    result: xr.Dataset, interval: Interval | None
) -> tuple[FloatArray, FloatArray]:
    """Return ranges, and their (node, range) weights. A profile spans all of the bathymetry."""
    if "range" in result.dims:
        nodes = result["range"].values
        if interval is None:
            return nodes, np.eye(len(nodes))
    else:
        extent = np.atleast_1d(result.coords.get("range", result.coords.get("bottom_range", 0.0)))
        nodes, interval = extent[:1], (extent.min(), extent.max())
    lower, upper = sorted(interval)
    breakpoints = np.union1d(nodes, np.linspace(lower, upper, RANGE_SEGMENT_COUNT + 1))
    ranges, weights = build_midpoint_rule(breakpoints, lower, upper)
    return ranges, build_interpolation_matrix(nodes, ranges).T * weights


def integrate_column(depths: FloatArray, interval: Interval, bottom: float) -> FloatArray:
    """Compute the node weights of the mean over `interval` of a field that is 0 below `bottom`."""
    points, weights = build_midpoint_rule(np.union1d(depths, bottom), *sorted(interval))
    return (weights * (points <= bottom)) @ build_interpolation_matrix(depths, points)


def build_midpoint_rule(
    breakpoints: FloatArray, lower: float, upper: float
) -> tuple[FloatArray, FloatArray]:
    """Return points and weights that give the mean of a function linear between `breakpoints`."""
    edges = np.r_[lower, breakpoints[(breakpoints > lower) & (breakpoints < upper)], upper]
    weights = np.diff(edges) / (upper - lower) if upper > lower else np.ones(1)
    return (edges[1:] + edges[:-1]) / 2, weights


def _move_into_water(weights: xr.DataArray, result: xr.Dataset, sums_depth: bool) -> xr.DataArray:
    """Zero the weights below the bottom. A sum over depth adds them to the last node above it."""
    if "bottom_depth" not in result:
        return weights
    is_water = compute_water_mask(result)
    if not sums_depth:
        return weights.where(is_water, 0)
    is_water = is_water | (result["depth"] == result["depth"].min())
    is_last = is_water & ~is_water.shift(depth=-1, fill_value=False)
    buried = weights.where(~is_water, 0).sum("depth", skipna=False)
    return weights.where(is_water, 0) + buried * is_last
