"""Conversion to and from the dictionaries with which arlpy describes a Bellhop environment."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.errors import InputError
from oat_na.core.grid import Grid
from oat_na.core.rays import Rays
from oat_na.io.formats.bellhop_env import (
    build_environment_dataset,
    check_bathymetry,
    expand_receiver_grid,
)
from oat_na.io.formats.bellhop_profiles import resample_profile
from oat_na.raytracing.earth_flattening import compute_speed_factors, flatten_depths

# High enough that Bellhop does not merge distinct arrivals, and low enough for little absorption.
FREQUENCY_HZ = 2000.0
BEAM_SPACING_DEG = 0.015  # adjacent beams are 0.26 m apart after 1 km
# Launch angle limits: for direct and surface paths, which Snell's law usually bounds more tightly,
# and for all other paths, whose bounce count diverges towards 90°.
MAX_SIMPLE_LAUNCH_ANGLE_DEG = 89
MAX_LAUNCH_ANGLE_DEG = 80
MIN_LEVEL_COUNT = 4  # required by arlpy


def split_into_runs(rays: Rays) -> list[BoolArray]:
    """Return a mask of `rays` for each Bellhop run: one source range and one direction."""
    keys = np.column_stack([rays.endpoints[:, 0], rays.chords[:, 0] < 0])
    unique_keys, run_indices = np.unique(keys, axis=0, return_inverse=True)
    return [run_indices.ravel() == run_index for run_index in range(len(unique_keys))]


def compute_bellhop_coordinates(rays: Rays) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each ray's earth-flattened source and receiver depth, and its range, in m."""
    depths = flatten_depths(rays.endpoints[:, 1::2], rays.flat_earth)
    return depths[:, 0], depths[:, 1], np.abs(rays.chords[:, 0])


def build_arlpy_environment(grid: Grid, speed: FloatArray, rays: Rays) -> dict[str, Any]:
    """Build the earth-flattened environment of one Bellhop run.

    Parameters
    ----------
    grid : Grid
        The grid of `speed`.
    speed : FloatArray
        (range, depth) sound speed in m/s.
    rays : Rays
        The rays of one mask of `split_into_runs`.

    Returns
    -------
    dict
        Keyword arguments of `arlpy.uwapm.create_env2d`. Ranges are in m from the sources, towards
        the receivers.
    """
    source_depths, receiver_depths, receiver_ranges = map(
        np.unique, compute_bellhop_coordinates(rays)
    )
    origin = rays.endpoints[0, 0]
    direction = -1 if rays.chords[:, 0].min() < 0 else 1
    # Bellhop traces rays beyond the last receiver, and equally far backwards.
    max_range = 1.05 * receiver_ranges.max() + 100

    def convert_ranges(section_ranges: FloatArray) -> FloatArray:
        ranges = direction * (section_ranges - origin)
        return np.union1d(ranges[ranges > 0], [-max_range, 0.0, max_range])

    ranges = convert_ranges(grid.ranges)
    added_level_count = MIN_LEVEL_COUNT if len(grid.depths) < MIN_LEVEL_COUNT else 2
    depths = np.union1d(grid.depths, np.linspace(0, grid.depths[-1], added_level_count))
    field = grid.resample_fields(speed, Grid(origin + direction * ranges, depths)).T
    field = field * compute_speed_factors(depths, rays.flat_earth)[:, None]
    depths = flatten_depths(depths, rays.flat_earth)

    bottom = depths[-1]
    if grid.bathymetry is not None:
        bottom_ranges = convert_ranges(grid.bottom_ranges)
        bottom_depths = grid.get_bottom_depth(origin + direction * bottom_ranges)
        bottom = np.column_stack([bottom_ranges, flatten_depths(bottom_depths, rays.flat_earth)])

    max_angle = MAX_LAUNCH_ANGLE_DEG
    if rays.is_simple.all():
        # Snell's bound for the steepest chord to a receiver's surface image, plus a margin of 1°.
        min_range = receiver_ranges[receiver_ranges > 0].min()
        chord_angle = np.arctan2(source_depths.max() + receiver_depths.max(), min_range)
        snell_angle = np.degrees(np.arccos(np.cos(chord_angle) * field.min() / field.max()))
        max_angle = min(snell_angle + 1, MAX_SIMPLE_LAUNCH_ANGLE_DEG)
    return {
        "frequency": FREQUENCY_HZ,
        "soundspeed": pd.DataFrame(field, np.abs(depths), ranges),  # abs converts −0.0 to 0.0
        "soundspeed_interp": "linear",
        "depth": bottom,
        "tx_depth": _unwrap_singleton(source_depths),
        "rx_depth": _unwrap_singleton(receiver_depths),
        "rx_range": _unwrap_singleton(receiver_ranges),
        "min_angle": -max_angle,
        "max_angle": max_angle,
        "nbeams": int(2 * max_angle / BEAM_SPACING_DEG),
    }


def _unwrap_singleton(values: FloatArray) -> FloatArray | float:
    """Return an array of one element as a scalar, as arlpy requires."""
    return values[0] if len(values) == 1 else values


def parse_arlpy_environment(environment: dict[str, Any]) -> xr.Dataset:
    """Convert an arlpy environment to a dataset.

    Parameters
    ----------
    environment : dict
        An environment with a flat surface, as `arlpy.uwapm.create_env2d` returns.

    Returns
    -------
    xr.Dataset
        The field and the geometry; see `build_environment_dataset`.
    """
    if environment.get("surface") is not None:
        raise InputError("the arlpy environment: 'surface' must be None, which is a flat surface")
    bottom = environment["depth"]
    bathymetry = np.array(bottom if np.ndim(bottom) else [[0, bottom]], float)
    field = _parse_sound_speed(environment["soundspeed"], bathymetry[:, 1].max())
    is_curvilinear = environment.get("depth_interp") == "curvilinear"
    check_bathymetry(bathymetry, is_curvilinear, float(field["depth"][-1]), "the arlpy environment")
    if field.ndim == 1 and environment.get("soundspeed_interp", "spline") == "spline":
        field = resample_profile(field, "S")
    source_depths = np.atleast_1d(environment["tx_depth"]).astype(float)
    receivers = expand_receiver_grid(environment["rx_depth"], environment["rx_range"])
    return build_environment_dataset(field, bathymetry, source_depths, *receivers)


def _parse_sound_speed(speed: Any, max_depth: float) -> xr.DataArray:
    """Convert a constant, rows of depth and speed, or a (depth, range) data frame."""
    if isinstance(speed, pd.DataFrame):
        coords = {"depth": speed.index.to_numpy(float), "range": speed.columns.to_numpy(float)}
        return xr.DataArray(speed.to_numpy(float), coords).squeeze(drop=True)
    levels = np.array(speed if np.ndim(speed) else [[0, speed], [max_depth, speed]], float)
    return xr.DataArray(levels[:, 1], {"depth": levels[:, 0]})
