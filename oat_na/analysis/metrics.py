"""Error metrics of an estimate against the true sound speed."""

from dataclasses import replace

import numpy as np
import xarray as xr

from oat_na.analysis.water import find_water_nodes
from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields, build_field_array, resample_fields
from oat_na.core.grid import Grid
from oat_na.core.slice_index import match_slices
from oat_na.core.volume_grid import AnyGrid, VolumeGrid

# The result's grid may exceed the truth's by this much, which allows for rounded coordinates.
EXTENT_TOLERANCE_M = 1.0
COVERAGE_STD_COUNT = 2  # a calibrated Gaussian error has 95.4% coverage


def resample_truth(truth: Fields, grid: AnyGrid, index: xr.DataArray, name: str) -> xr.DataArray:
    """Select the slices `index` of `truth`, and interpolate them onto `grid`.

    A range-independent `grid` gets the range mean over the water. Nodes below the bottom of `truth`
    are NaN. Error messages call the result `name`.
    """
    speed = truth.speed[match_slices(index, truth.index, name, truth.name)]
    if isinstance(grid, VolumeGrid) or isinstance(truth.grid, VolumeGrid):
        return _resample_volumes(speed, truth, grid, index)
    _check_extent(truth.grid, grid, truth.name, name)
    is_water = find_water_nodes(truth.grid)
    # Values below the bottom must not leak into the interpolation: the last in the water extends.
    levels = np.minimum(np.arange(is_water.shape[1]), is_water.sum(axis=1, keepdims=True) - 1)
    speed = np.take_along_axis(speed, levels.clip(0)[None], axis=2)
    is_valid = find_water_nodes(replace(grid, bathymetry=truth.grid.bathymetry))
    if len(grid.ranges) == 1:
        weights = np.where(is_water.any(axis=0), is_water, 1.0)
        mean = (speed * weights).sum(axis=1, keepdims=True) / weights.sum(axis=0)
        speed = np.broadcast_to(mean, speed.shape)
        is_valid = find_water_nodes(replace(truth.grid, depths=grid.depths)).any(axis=0)
    speed = np.where(is_valid, truth.grid.resample_fields(speed, grid), np.nan)
    return build_field_array(speed, grid, index)


def _resample_volumes(
    values: FloatArray, truth: Fields, grid: AnyGrid, index: xr.DataArray
) -> xr.DataArray:
    """Interpolate `values`, which are on the grid of `truth`. Outside its water they are NaN."""
    resampled = resample_fields(values, truth.grid, grid, truth.name)
    is_valid = grid.depths <= truth.grid.depths[-1] + EXTENT_TOLERANCE_M
    if isinstance(truth.grid, VolumeGrid) and isinstance(grid, VolumeGrid):
        points, corners = truth.grid.locate_columns(grid), truth.grid.columns[[0, -1]]
        is_inside = (abs(points - points.clip(*corners)) <= EXTENT_TOLERANCE_M).all(axis=1)
        bottom = (truth.grid.get_bottom_depth(points) * is_inside).reshape(*grid.shape[:2], 1)
        is_valid = (grid.depths <= bottom + EXTENT_TOLERANCE_M) & (bottom > 0)
    if not is_valid.any():
        raise InputError(f"{truth.name}: does not overlap the result")
    return build_field_array(np.where(is_valid, resampled, np.nan), grid, index)


def compute_metrics(truth: xr.DataArray, result: xr.Dataset) -> xr.Dataset:
    """Compute the variables of `oat_na.evaluate`, over the nodes where `truth` is not NaN."""

    def compute_mean(array: xr.DataArray) -> xr.DataArray:
        return array.where(truth.notnull(), 0).sum(skipna=False) / truth.count()

    error = result["sound_speed"] - truth
    errors = {"rmse": compute_mean(error**2) ** 0.5, "bias": compute_mean(error), "error": error}
    if "sound_speed_prior" in result:
        errors["prior_rmse"] = compute_mean((result["sound_speed_prior"] - truth) ** 2) ** 0.5
    if "sound_speed_std" in result:
        errors["error_bar"] = compute_mean(result["sound_speed_std"] ** 2) ** 0.5
    metrics = xr.Dataset({key: value.assign_attrs(units="m s-1") for key, value in errors.items()})
    if "sound_speed_std" in result:
        is_covered = abs(error) <= COVERAGE_STD_COUNT * result["sound_speed_std"]
        metrics["coverage"] = compute_mean(is_covered)
    return metrics


def _check_extent(truth: Grid, grid: Grid, truth_name: str, name: str) -> None:
    """Raise unless `truth` covers `grid`. Its shallowest level extends to the surface."""
    axes = (
        ("range", grid.ranges, truth.ranges, truth.ranges[0]),
        ("depth", grid.depths, truth.depths, 0),
    )
    for axis, required, available, lower_bound in axes:
        if len(required) == 1 or len(available) == 1:
            continue
        excess = max(lower_bound - required[0], required[-1] - available[-1])
        if excess > EXTENT_TOLERANCE_M:
            raise InputError(
                f"{truth_name}: covers {axis} {available[0]:g} to {available[-1]:g} m, "
                f"and {name} needs {required[0]:g} to {required[-1]:g} m"
            )
