"""The nodes of a dataset that lie in the water, and statistics over them."""

import numpy as np
import xarray as xr

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.volume_grid import BOTTOM_TOLERANCE_M, AnyGrid, VolumeGrid


def get_bottom_depth(dataset: xr.Dataset, ranges: FloatArray) -> FloatArray:
    """Interpolate the bottom depth of a result in metres. It is infinite if none is given."""
    if "bottom_depth" not in dataset:
        return np.full(len(ranges), np.inf)
    bottom = dataset["bottom_depth"]
    if bottom.size == 1:
        return np.full(len(ranges), bottom.item())
    return np.interp(ranges, bottom[bottom.dims[0]], bottom)


def compute_water_mask(dataset: xr.Dataset) -> xr.DataArray:
    """Mark the nodes at or above the bottom. A profile extends to the bottom's deepest point."""
    if "bottom_depth" not in dataset:
        return xr.DataArray(True)
    bottom = dataset["bottom_depth"]
    if "x" in bottom.coords:
        return (bottom + BOTTOM_TOLERANCE_M >= dataset["depth"]) & (bottom > 0)
    bottom = bottom.max()
    if "range" in dataset.coords:
        ranges = dataset["range"]
        bottom = ranges.copy(
            data=get_bottom_depth(dataset, ranges.values.ravel()).reshape(ranges.shape)
        )
    return bottom + BOTTOM_TOLERANCE_M >= dataset["depth"]


def find_water_nodes(grid: AnyGrid) -> BoolArray:
    """Mark the nodes of `grid` as `compute_water_mask` does those of a dataset."""
    if grid.bathymetry is None:
        return np.ones(grid.shape, bool)
    if isinstance(grid, VolumeGrid):
        is_above = grid.depths <= grid.bottom_depths[..., None] + BOTTOM_TOLERANCE_M
        return is_above & grid.is_sea[..., None]
    bottom = grid.get_bottom_depth(grid.ranges if len(grid.ranges) > 1 else grid.bathymetry[0])
    is_water = grid.depths <= bottom[:, None] + BOTTOM_TOLERANCE_M
    return is_water if len(grid.ranges) > 1 else is_water.any(axis=0, keepdims=True)


def compute_water_rms(array: xr.DataArray, dataset: xr.Dataset) -> float:
    """Compute the RMS of a field over the nodes that are in the water of `dataset`."""
    return float((array**2).where(compute_water_mask(dataset)).mean()) ** 0.5
