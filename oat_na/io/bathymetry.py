"""Reading the bottom depth or the coast around a station network."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy.interpolate import LinearNDInterpolator
lazy from matplotlib.path import Path as Polygon

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import project_from_plane
from oat_na.core.volume_grid import VolumeGrid
from oat_na.io.reading import Source, open_lazily
from oat_na.io.text_files import read_text
from oat_na.io.units import convert_to_si

AXIS_NAMES = (("x", "y"), ("longitude", "latitude"), ("lon", "lat"))
# Each variable that may hold the map, and the factor that makes it a depth.
DEPTH_SIGNS = {"bottom_depth": 1, "depth": 1, "elevation": -1, "land_mask": 0}


def read_bathymetry(source: Source, grid: VolumeGrid) -> FloatArray:
    """Interpolate a map, or fill GeoJSON polygons, to (y, x) depths with 0 on land."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower().endswith("json"):
        name, is_land = str(source), _read_coastline(Path(source), grid)
        depths = grid.depths[-1] * ~is_land
    else:
        dataset, name = open_lazily(source, "bottom_depth", "the bathymetry")
        depths = _interpolate_map(dataset, name, grid)
    if not depths.any():
        raise InputError(f"{name}: has no water around the stations; depths must be positive down")
    return depths.reshape(grid.shape[:2])


def _convert_to_degrees(grid: VolumeGrid, name: str) -> FloatArray:
    if grid.origin is None:
        raise InputError(f"{name}: is in degrees, and the stations are in metres")
    return project_from_plane(grid.columns, grid.origin)


def _interpolate_map(dataset: xr.Dataset, name: str, grid: VolumeGrid) -> FloatArray:
    key = next((key for key in DEPTH_SIGNS if key in dataset.data_vars), None)
    candidates = [axes for axes in AXIS_NAMES if all(axis in dataset for axis in axes)]
    if key is None or not candidates:
        raise InputError(
            f"{name}: needs one of {', '.join(DEPTH_SIGNS)}, on x and y or on "
            "longitude and latitude"
        )
    axes, points = candidates[0 if grid.origin is None else -1], grid.columns
    if axes == AXIS_NAMES[0]:
        if grid.origin is not None:
            raise InputError(f"{name}: is in metres, and the stations are in degrees")
        dataset = dataset.assign_coords({a: convert_to_si(dataset[a], "m", name) for a in axes})
    else:
        points, west = _convert_to_degrees(grid, name), float(dataset[axes[0]].min())
        points[:, 0] = (points[:, 0] - west) % 360 + west
    for axis, values in zip(axes, points.T, strict=True):
        if axis in dataset.indexes:  # so that only a window of a global map is loaded
            dataset = dataset.sortby(axis)
            first, last = dataset[axis].values.searchsorted([values.min(), values.max()])
            dataset = dataset.isel({axis: slice(max(first - 1, 0), last + 1)})
    if key == "land_mask":  # an elevation, which crosses zero half way between land and sea
        depths = xr.where(dataset[key] == 0, 1.0, -1.0)
    else:
        depths = DEPTH_SIGNS[key] * convert_to_si(dataset[key], "m", name).fillna(0)
    *nodes, known = (a.values.ravel() for a in xr.broadcast(*(dataset[a] for a in axes), depths))
    values = np.full(len(points), np.nan)
    if all(np.ptp(axis_nodes) > 0 for axis_nodes in nodes):
        values = LinearNDInterpolator(np.column_stack(nodes), known, rescale=True)(points)
    if (is_outside := np.isnan(values)).any():
        first, second = points[is_outside][0]
        raise InputError(
            f"{name}: does not reach {axes[0]} {first:.6g}, {axes[1]} {second:.6g}; it must cover "
            "the stations and a margin of a sixth of their extent"
        )
    return grid.depths[-1] * (values > 0) if key == "land_mask" else values.clip(0)


def _read_coastline(path: Path, grid: VolumeGrid) -> BoolArray:
    """Mark the columns inside the polygons of a GeoJSON file, which are land."""
    points = _convert_to_degrees(grid, str(path))
    try:
        polygons = list(_iterate_polygons(json.loads(read_text(path))))
        masks = [
            np.logical_xor.reduce(
                [Polygon(np.array(ring, float)[:, :2]).contains_points(points) for ring in rings]
            )
            for rings in polygons
        ]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"{path}: is not valid GeoJSON ({error!r:.200})") from error
    if not masks:
        raise InputError(f"{path}: has no Polygon or MultiPolygon to take as land")
    return np.logical_or.reduce(masks)


def _iterate_polygons(node: dict[str, Any]) -> Iterator[list[Any]]:
    if node["type"] == "Polygon":
        yield node["coordinates"]
    elif node["type"] == "MultiPolygon":
        yield from node["coordinates"]
    for child in (node.get("geometry"), *node.get("features", ()), *node.get("geometries", ())):
        if child:
            yield from _iterate_polygons(child)
