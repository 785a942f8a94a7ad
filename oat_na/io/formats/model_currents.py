"""The horizontal current of an ocean model, moved to its tracer points and rotated to east."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.geodesy import compute_geodesic
from oat_na.io.formats.model_grid import ModelGrid, arrange_dims
from oat_na.io.formats.model_times import read_times
from oat_na.io.formats.model_variables import FileVariable, ModelFile, Quantity, find_tracer
from oat_na.ocean.volume import Window

COMPONENTS = (
    Quantity(
        {"standard_name": ("eastward_sea_water_velocity", "sea_water_x_velocity")},
        "u_eastward water_u uo u uvel uoce vozocrtx",
        "water.*velocity",
    ),
    Quantity(
        {"standard_name": ("northward_sea_water_velocity", "sea_water_y_velocity")},
        "v_northward water_v vo v vvel voce vomecrty",
        "water.*velocity",
    ),
)


@dataclass(frozen=True)
class CurrentReader:
    """Implements `Snapshot.read_current` for two components with dimensions (level, y, x).

    An axis that is longer or shorter than the tracers' by one is staggered. Other components are
    taken to be at the tracer points, which is wrong by at most half a cell.
    """

    components: tuple[FileVariable, ...]
    grid: ModelGrid

    def __call__(self, window: Window) -> FloatArray:
        u, v = (self._load_component(component, window) for component in self.components)
        first, (longitude, latitude) = self.components[0], self.grid.coordinates
        label = f"{first.array.name} {first.get_attribute('standard_name')}"
        if latitude.ndim == 1 or "eastward" in label or "water_u" in label:
            return np.stack([u, v])
        rows, columns = window[0], np.arange(latitude.shape[1])[window[1]]
        west, east = (columns - 1).clip(0), (columns + 1).clip(max=latitude.shape[1] - 1)
        _, bearing, _ = compute_geodesic(
            longitude[rows, west], latitude[rows, west], longitude[rows, east], latitude[rows, east]
        )
        sine, cosine = np.sin(bearing), np.cos(bearing)
        return np.nan_to_num(np.stack([u * sine - v * cosine, u * cosine + v * sine]))

    def _load_component(self, component: FileVariable, window: Window) -> FloatArray:
        """Average the faces on either side of each tracer point. A masked face has no flow."""
        faces = []
        for index, size, tracer_size in zip(
            window, component.array.shape[1:], self.grid.shape, strict=True
        ):
            cells, excess = np.arange(tracer_size)[index], size - tracer_size
            faces.append(np.clip([cells + min(excess, 0), cells + max(excess, 0)], 0, size - 1))
        block = (slice(int(index.min()), int(index.max()) + 1) for index in faces)
        values = np.nan_to_num(component.select_index(slice(None), *block).load("m/s"))
        for axis, sides in enumerate(faces, start=1):
            values = values.take(sides - sides.min(), axis).mean(axis=axis)
        return values


def find_current_readers(
    files: Sequence[ModelFile], grid: ModelGrid, level_count: int
) -> dict[Any, CurrentReader]:
    """Map each time at which `files` hold both components to its reader."""
    steps: list[dict[Any, FileVariable]] = [{}, {}]
    for quantity, by_time in zip(COMPONENTS, steps, strict=True):
        for variable in filter(None, (find_tracer(file, quantity) for file in files)):
            if set(grid.dims) <= set(variable.array.dims):
                variable = grid.align_variable(variable)
            variable, step_dim = arrange_dims(variable)
            shape = variable.array.shape[-3:]
            if shape[0] != level_count or np.abs(np.subtract(shape[1:], grid.shape)).max() > 1:
                raise InputError(
                    f"{variable.format_name()} has the shape {shape}, which is not that of the "
                    f"temperature, {(level_count, *grid.shape)}, nor staggered from it"
                )
            for index, time in enumerate(read_times(variable.file, step_dim)):
                array = variable.array.isel({step_dim: index} if step_dim else {})
                by_time[None if pd.isna(time) else time] = variable._replace(array=array)
    return {
        time: CurrentReader((east, steps[1][time]), grid)
        for time, east in steps[0].items()
        if time in steps[1]
    }
