"""Quadrature weights on the nodes of a volume: for a box, and for a vertical section."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from oat_na.analysis.averages import Interval, build_midpoint_rule, check_extent, integrate_column
from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import project_to_plane
from oat_na.core.grid import build_interpolation_matrix
from oat_na.core.volume_grid import VolumeGrid

LINE_SEGMENT_COUNT = 400  # resolves where a line meets the coast to 0.25% of its length


def _get_grid(result: xr.Dataset) -> VolumeGrid:
    """Get the grid of a result on (y, x, depth)."""
    bottom = result["bottom_depth"].transpose("y", "x").values if "bottom_depth" in result else None
    return VolumeGrid(result["y"].values, result["x"].values, result["depth"].values, bottom)


def convert_to_map(result: xr.Dataset, positions: FloatArray) -> FloatArray:
    """Convert (…, 2) longitudes and latitudes to the x and y of a result."""
    if "origin_latitude" not in result.attrs:
        raise InputError("the result has no origin_latitude, so positions must be in metres")
    origin = np.array([result.attrs["origin_longitude"], result.attrs["origin_latitude"]])
    return project_to_plane(positions, origin)


def compute_volume_weights(result: xr.Dataset, intervals: Mapping[str, Interval]) -> xr.DataArray:
    """Compute `compute_box_weights` for a volume, in which each column has a level bottom."""
    grid = _get_grid(result)
    if "depth" in intervals:
        values = _integrate_columns(grid.depths, intervals["depth"], grid.bottom_depths.ravel())
    else:
        values = 1.0 * (grid.depths <= grid.bottom_depths.reshape(-1, 1))
    weights = _label_nodes(values * grid.is_sea.reshape(-1, 1), result)
    for axis in (axis for axis in ("y", "x") if axis in intervals):
        nodes = result[axis].values
        points, lengths = build_midpoint_rule(nodes, *sorted(intervals[axis]))
        weights = weights * xr.DataArray(
            lengths @ build_interpolation_matrix(nodes, points), dims=axis
        )
    return weights


def compute_line_weights(
    result: xr.Dataset, start: FloatArray, end: FloatArray, layer: Interval | None
) -> xr.DataArray:
    """Compute the weights in m² of the integral over the water between two (x, y) points."""
    grid = _get_grid(result)
    for axis, values in zip("xy", np.transpose([start, end]), strict=True):
        check_extent(
            result[axis], values, f"the line's {axis} of {values[0]:.0f} to {values[1]:.0f} m"
        )
    top, bottom = sorted(layer or (0.0, grid.depths[-1]))
    check_extent(result["depth"], np.array([top, bottom]), f"the layer {top:g} to {bottom:g} m")
    points = np.linspace(start, end, 2 * LINE_SEGMENT_COUNT + 1)[1::2]
    area = (bottom - top) * np.hypot(*(end - start)) / LINE_SEGMENT_COUNT
    columns = area * _integrate_columns(grid.depths, (top, bottom), grid.get_bottom_depth(points))
    return _label_nodes(grid.build_column_weights(points).T @ columns, result)


def _integrate_columns(
    depths: FloatArray, layer: Interval, bottom_depths: FloatArray
) -> FloatArray:
    return np.array([integrate_column(depths, layer, bottom) for bottom in bottom_depths])


def _label_nodes(values: FloatArray, result: xr.Dataset) -> xr.DataArray:
    coords = {axis: result[axis].variable for axis in ("y", "x", "depth")}
    shape = [len(axis) for axis in coords.values()]
    return xr.DataArray(values.reshape(shape).astype(float), coords, list(coords))
