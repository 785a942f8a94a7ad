"""The parts of a volume's file that a section lacks: its origin, coast and two currents."""

import numpy as np
import xarray as xr
lazy from scipy.ndimage import distance_transform_edt

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import project_from_plane
from oat_na.core.volume_grid import VolumeGrid
from oat_na.io.units import convert_to_si


def parse_origin(dataset: xr.Dataset, name: str) -> FloatArray | None:
    """Return the longitude and latitude of x = y = 0, from attributes or from the coordinates."""
    keys = "origin_longitude", "origin_latitude"
    if all(key in dataset.attrs for key in keys):
        origin = np.array([dataset.attrs[key] for key in keys])
        if origin.dtype.kind not in "fiu" or not (np.abs(origin) <= (360, 90)).all():
            raise InputError(f"{name}: {' and '.join(keys)} are {origin}, and must be degrees")
        return origin.astype(float)
    if not all(
        key in dataset and {*dataset[key].dims} <= {"x", "y"} for key in ("longitude", "latitude")
    ):
        return None
    node = dataset.isel({axis: abs(dataset[axis].values).argmin() for axis in ("x", "y")})
    offset = np.array([float(convert_to_si(node[axis], "m", name)) for axis in ("x", "y")])
    return project_from_plane(-offset, np.array([node["longitude"], node["latitude"]], float))


def parse_volume_bottom(
    dataset: xr.Dataset, grid: VolumeGrid, is_missing: BoolArray, name: str
) -> FloatArray | None:
    """Return (y, x) bottom depths, 0 on land, or None for a flat bottom at the deepest level.

    They come from `bottom_depth` and `land_mask`, or else from the (y, x, depth) nodes that are
    missing in every slice.
    """

    def align_map(array: xr.DataArray) -> FloatArray:
        if not {*array.dims} <= {"x", "y"}:
            raise InputError(f"{name}: {array.name} has the dimensions {array.dims}, not (y, x)")
        template = xr.Dataset(coords={axis: dataset[axis] for axis in ("y", "x")})
        return array.broadcast_like(template).sortby(["y", "x"]).transpose("y", "x").values

    if "bottom_depth" in dataset:
        bottom = np.nan_to_num(align_map(convert_to_si(dataset["bottom_depth"], "m", name))).clip(0)
    else:
        level_counts = np.cumprod(~is_missing, axis=2).sum(axis=2)
        bottom = np.r_[0, grid.depths][level_counts]
    if "land_mask" in dataset:
        bottom = bottom * (align_map(dataset["land_mask"]) == 0)
    if not bottom.any():
        raise InputError(f"{name}: has no water; bottom_depth must be positive, and 0 on land")
    return None if (bottom >= grid.depths[-1]).all() else bottom


def fill_land(values: FloatArray, grid: VolumeGrid) -> FloatArray:
    """Give the columns on land of (…, y, x, depth) `values` those of the nearest at sea."""
    if grid.is_sea.all():
        return values
    nearest = distance_transform_edt(~grid.is_sea, return_distances=False, return_indices=True)
    return values[..., *np.asarray(nearest), :]
