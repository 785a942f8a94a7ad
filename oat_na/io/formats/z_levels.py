"""The vertical grid of models on fixed depths, such as NEMO, MITgcm, HYCOM and remapped MOM6."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.seawater import compute_depth
from oat_na.io.formats.model_times import select_first_time
from oat_na.io.formats.model_variables import (
    VERTICAL,
    FileVariable,
    ModelFile,
    find_variables,
    get_variable,
)
from oat_na.io.units import get_conversion_factor
from oat_na.ocean.volume import WaterMaskReader, Window, compute_data_depth


@dataclass(frozen=True)
class ZLevels:
    """Levels that are the same in every column.

    Attributes
    ----------
    coordinate : ndarray, shape (level,)
        Depth in metres, in any order.
    """

    coordinate: FloatArray

    @classmethod
    def from_files(
        cls, tracer: FileVariable, files: Sequence[ModelFile], latitude: float
    ) -> ZLevels | None:
        """Read the depth or pressure coordinate of a (..., level, y, x) tracer, if it has one."""
        level_dim, level_count = tracer.array.dims[-3], tracer.array.shape[-3]
        level_index: slice | np.ndarray = slice(None)
        variables = [
            each
            for each in map(select_first_time, find_variables([tracer.file], VERTICAL))
            if each.array.dims == (level_dim,)
        ]
        if "diag_levels" in tracer.file.dataset:  # MITgcm's diagnostics index its grid file from 1
            level_index = (
                select_first_time(get_variable(tracer.file, "diag_levels")).load().astype(int) - 1
            )
            variables = [
                each
                for each in find_variables(files, VERTICAL)
                if each.array.name in ("Z", "RC") and each.array.size > level_index.max()
            ]
        elif not variables:
            variables = [
                each
                for each in map(select_first_time, find_variables(files, VERTICAL))
                if each.array.shape == (level_count,)
            ]
            variables.sort(key=lambda each: each.array.dims != (level_dim,))

        for variable in sorted(variables, key=lambda each: not each.get_attribute("units")):
            if (depths := _load_depths(variable, latitude)) is not None:
                if not np.isfinite(depths).all() or len(np.unique(depths)) < len(depths):
                    raise InputError(f"{variable.format_name()} has missing or repeated values")
                return cls(depths[level_index])
        return None

    def compute_level_depths(self, window: Window) -> FloatArray:
        """Return depths in metres that broadcast to (level, y, x)."""
        return self.coordinate[:, None, None]

    def compute_column_depths(
        self, read_water_mask: WaterMaskReader, sea_floor_depth: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return `Volume.bottom_depth` and `Volume.data_depth`, reading one level at a time.

        Without `sea_floor_depth`, the bottom is the deepest level with water. With it, the bottom
        is limited to the levels above and below that one.
        """
        order = self.coordinate.argsort()
        last_index = np.array(0)  # into `depths`, and 0 on land
        for index, level in enumerate(order, start=1):
            last_index = np.where(read_water_mask(level), index, last_index)
        depths = np.array([0, *self.coordinate[order], np.inf])
        last_depth, previous_depth = depths[last_index], depths[(last_index - 1).clip(0)]
        if sea_floor_depth is None:
            return last_depth, last_depth
        bottom_depth = abs(sea_floor_depth).clip(previous_depth, depths[last_index + 1])
        bottom_depth = np.where(
            np.isnan(bottom_depth) | (last_index == 0), last_depth, bottom_depth
        )
        data_depth = compute_data_depth(bottom_depth, last_depth, previous_depth)
        return bottom_depth, np.where(last_index < len(order), bottom_depth, data_depth)


def _load_depths(variable: FileVariable, latitude: float) -> FloatArray | None:
    """Convert a coordinate to metres, or return None if it is not a depth or a pressure.

    The sign is dropped, because `positive` is often absent, and wrong in xmitgcm.
    """
    unit = variable.get_attribute("units")
    is_hybrid = re.search("z-rho|hybrid", variable.get_attribute("long_name").lower())
    if is_hybrid or variable.array.dtype.kind not in "fiu":
        return None
    if not unit:
        values = abs(variable.load())
        is_index = (abs(np.diff(values)) == 1).all() or values.max() <= 1
        return None if is_index and "depth" not in str(variable.array.name).lower() else values
    if get_conversion_factor(unit, "m"):
        return abs(variable.load("m"))
    if get_conversion_factor(unit, "dbar"):
        return compute_depth(variable.load("dbar"), latitude)
    return None
