"""Reading and validation of sound-speed fields."""

from dataclasses import replace

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import (
    MAX_NODE_COUNT,
    MAX_SOUND_SPEED,
    MAX_TOP_DEPTH_M,
    MIN_SOUND_SPEED,
    Fields,
    get_current_names,
)
from oat_na.core.grid import Grid
from oat_na.core.slice_index import SLICE_DIMS, ensure_slice_dim, get_slice_index
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.io.formats.cast_tables import reject_raw_cast
from oat_na.io.reading import Source, describe_location, open_source, require_variable
from oat_na.io.tables import assign_cast_indices
from oat_na.io.times import get_slice_seconds
from oat_na.io.units import convert_to_si
from oat_na.io.volumes import fill_land, parse_origin, parse_volume_bottom

# TEOS-10 defines Reference Salinity as this multiple of practical salinity.
REFERENCE_SALINITY_G_KG_PER_PSU = 35.16504 / 35
MAX_CURRENT = 20.0  # m/s: twice the fastest tidal race, so a larger value is a fill value


def read_fields(source: Source, role: str = "the sound-speed fields") -> Fields:
    """Open and validate sound-speed fields. `role` names an in-memory source in messages."""
    return parse_fields(*open_source(source, "sound_speed", role))


def parse_fields(dataset: xr.Dataset, name: str) -> Fields:
    """Validate sound speed, with any bathymetry, salinity and current, and convert it to SI."""
    array, grid = parse_gridded_speed(dataset, name)
    grid = attach_bathymetry(dataset, array, grid, name)
    speed = _fill_outside_water(array.values, grid)
    _check_sound_speed(array.copy(deep=False, data=speed), name)
    index = get_slice_index(array)
    return Fields(
        grid=grid,
        speed=speed,
        index=index,
        name=name,
        salinity=_parse_salinity(dataset, grid, name),
        latitude=float(
            np.mean(dataset.get("latitude", dataset.attrs.get("origin_latitude", np.nan)))
        ),
        current=_parse_current(dataset, grid, name),
        seconds=get_slice_seconds(index),
    )


def parse_gridded_speed(dataset: xr.Dataset, name: str) -> tuple[xr.DataArray, AnyGrid]:
    """Return sound speed in m/s as (slice, …, depth), and its grid. Values may be missing."""
    reject_raw_cast(dataset, name)
    array = require_variable(dataset, "sound_speed", name)
    require_variable(dataset, "depth", name)
    if array.dims == ("row",):
        array = _pivot_table(dataset, name)
    array = convert_to_si(array, "m/s", name)
    axes = ("y", "x", "depth") if {"x", "y"} <= {*array.dims} else ("range", "depth")
    if "range" in axes and "range" not in array.dims:
        array = array.drop_vars("range", errors="ignore").expand_dims(range=[0.0])
    array = ensure_slice_dim(array)
    if {*array.dims[1:]} != {*axes} or not array.size:
        raise InputError(
            f"{name}: sound_speed has the dimensions {dict(dataset['sound_speed'].sizes)}, "
            "and needs (sample or time, range, depth) or (sample or time, y, x, depth)"
        )
    for axis in axes:
        coordinate = require_variable(array.coords.to_dataset(), axis, name)
        nodes = convert_to_si(coordinate, "m", name).values
        if not np.isfinite(nodes).all() or len(np.unique(nodes)) < len(nodes):
            raise InputError(f"{name}: {axis} has missing or repeated values")
        if axis in ("x", "y") and len(nodes) < 2:
            raise InputError(f"{name}: {axis} has one value, and a volume needs two or more")
        array = array.assign_coords({axis: nodes}).sortby(axis)
    *horizontal, depths = (array[axis].values for axis in axes)
    grid: AnyGrid = Grid(horizontal[0], depths)
    if "x" in axes:
        grid = VolumeGrid(horizontal[0], horizontal[1], depths, origin=parse_origin(dataset, name))
    _check_grid(grid, name)
    return array.transpose(..., *axes), grid


def attach_bathymetry(
    dataset: xr.Dataset, speed: xr.DataArray, grid: AnyGrid, name: str
) -> AnyGrid:
    """Give `grid` the bottom of `dataset`, for `speed` and `grid` from `parse_gridded_speed`."""
    if isinstance(grid, VolumeGrid):
        is_missing = np.isnan(speed.values).all(axis=0)
        return replace(grid, bathymetry=parse_volume_bottom(dataset, grid, is_missing, name))
    if "bottom_depth" in dataset:
        return replace(grid, bathymetry=_parse_bathymetry(dataset, name))
    return grid


def _check_grid(grid: AnyGrid, name: str) -> None:
    if len(grid.depths) < 2 or not 0 <= grid.depths[0] <= MAX_TOP_DEPTH_M:
        raise InputError(
            f"{name}: depth runs from {grid.depths[0]:g} to {grid.depths[-1]:g} m; it must be "
            f"positive down, with two levels or more, the first within {MAX_TOP_DEPTH_M:g} m of 0"
        )
    if grid.size > MAX_NODE_COUNT:
        raise InputError(
            f"{name}: the grid has {grid.size} nodes, and the limit is {MAX_NODE_COUNT}"
        )


def _check_sound_speed(array: xr.DataArray, name: str) -> None:
    speed = array.values
    is_missing = np.isnan(speed)
    if is_missing.any():
        raise InputError(
            f"{name}: sound_speed has {is_missing.sum()} missing values, the first at "
            f"{describe_location(array, is_missing)}; fill them, crop the field to the water "
            "column, or interpolate casts to common depths with `oat-na slices`"
        )
    is_out_of_range = (speed < MIN_SOUND_SPEED) | (speed > MAX_SOUND_SPEED)
    if is_out_of_range.any():
        raise InputError(
            f"{name}: sound_speed is {speed[is_out_of_range][0]:g} m/s at "
            f"{describe_location(array, is_out_of_range)}, outside the valid range of "
            f"{MIN_SOUND_SPEED:g} to {MAX_SOUND_SPEED:g} m/s"
        )


def _pivot_table(table: xr.Dataset, name: str) -> xr.DataArray:
    """Convert a table with one node in each row to an array, averaging duplicate nodes."""
    if "sample" not in table and "range" not in table:
        cast_indices = assign_cast_indices(table)
        cast_count = cast_indices.max() + 1
        if "time" not in table or len(np.unique(table["time"])) != cast_count:
            table = table.drop_vars("time", errors="ignore").assign(sample=("row", cast_indices))
    axes = [axis for axis in (*SLICE_DIMS, "range", "depth") if axis in table]
    for axis in axes:
        is_missing = table[axis].isnull().values
        if is_missing.any():
            raise InputError(f"{name}: {describe_location(table[axis], is_missing)} has no {axis}")
    array = table.to_dataframe().groupby(axes)["sound_speed"].mean().to_xarray()
    if "sample" in axes and table["sample"].dtype.kind in "OU":
        # Restore the file's order, since groupby sorts "s10" before "s9".
        array = array.sel(sample=table["sample"].to_index().unique().to_numpy())
    for axis in axes:
        array[axis].attrs = table[axis].attrs
    return array.assign_attrs(table["sound_speed"].attrs)


def _parse_bathymetry(dataset: xr.Dataset, name: str) -> FloatArray:
    """Return increasing ranges and their bottom depths in metres, with shape (2, point)."""
    depths = convert_to_si(dataset["bottom_depth"], "m", name)
    if depths.dims == ("row",):  # a table repeats the bottom depth at every node
        depths = depths.groupby(dataset["range"]).mean() if "range" in dataset else depths.mean()
        dataset = depths.to_dataset()
    ranges = np.zeros(1)
    if depths.ndim:
        coordinate = require_variable(dataset, str(depths.dims[0]), name)
        ranges = convert_to_si(coordinate, "m", name).values
    is_positive = (depths >= 0).all() and depths.any()  # a depth of 0 is the shore
    if depths.ndim > 1 or not is_positive or len(np.unique(ranges)) < depths.size:
        raise InputError(
            f"{name}: bottom_depth must be positive, and lie along one axis of distinct ranges"
        )
    order = ranges.argsort()
    return np.array([ranges[order], np.ravel(depths)[order]])


def _fill_outside_water(values: FloatArray, grid: AnyGrid) -> FloatArray:
    """Give each NaN at or below the bottom the value above it, and land the nearest sea's."""
    if grid.bathymetry is None:
        return np.ascontiguousarray(values)
    filled, bottom_depths = values.copy(order="C"), grid.bottom_depths
    for level in range(1, len(grid.depths)):
        needs_fill = np.isnan(filled[..., level]) & (grid.depths[level] >= bottom_depths)
        filled[..., level] = np.where(needs_fill, filled[..., level - 1], filled[..., level])
    return np.ascontiguousarray(fill_land(filled, grid)) if isinstance(grid, VolumeGrid) else filled


def _parse_salinity(dataset: xr.Dataset, grid: AnyGrid, name: str) -> FloatArray | None:
    """Return absolute salinity in g/kg, or None unless it is known at every node."""
    if "salinity" not in dataset:
        return None
    salinity = dataset["salinity"]
    if not set(salinity.dims) <= set(dataset["sound_speed"].dims):
        return None
    standard_name, unit = salinity.attrs.get("standard_name", ""), salinity.attrs.get("units")
    if "absolute" not in standard_name and unit not in ("g/kg", "g kg-1"):
        salinity = salinity * REFERENCE_SALINITY_G_KG_PER_PSU
    values = _fill_outside_water(_align_with_speed(dataset, salinity, name).values, grid)
    return values if np.isfinite(values).all() else None


def _parse_current(dataset: xr.Dataset, grid: AnyGrid, name: str) -> FloatArray | None:
    keys, components = get_current_names(grid), []
    if not any(key in dataset for key in keys):
        return None
    for key in keys:
        given = convert_to_si(require_variable(dataset, key, name), "m/s", name)
        array = _align_with_speed(dataset, given, name)
        components.append(_fill_outside_water(array.values, grid))
        if (is_invalid := ~(np.abs(components[-1]) <= MAX_CURRENT)).any():
            raise InputError(
                f"{name}: {key} is {components[-1][is_invalid][0]:g} m/s at "
                f"{describe_location(array, is_invalid)}, and must be within ±{MAX_CURRENT:g} m/s"
            )
    return np.stack(components, axis=1)


def _align_with_speed(dataset: xr.Dataset, variable: xr.DataArray, name: str) -> xr.DataArray:
    """Broadcast, sort and transpose `variable` like the sound speed, without unit conversion."""
    values = variable.broadcast_like(dataset["sound_speed"]).drop_attrs(deep=False)
    return parse_gridded_speed(dataset.assign(sound_speed=values), name)[0]
