"""Assembly of one `Volume` from the files of an ocean model."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.errors import InputError
from oat_na.core.seawater import TemperatureKind
from oat_na.io.formats.layer_levels import LayerLevels
from oat_na.io.formats.model_currents import find_current_readers
from oat_na.io.formats.model_grid import ModelGrid, arrange_dims, require_grid
from oat_na.io.formats.model_times import read_times, select_first_time
from oat_na.io.formats.model_variables import (
    CELL_THICKNESS,
    SALINITY,
    SEA_FLOOR_DEPTH,
    TEMPERATURE,
    FileVariable,
    ModelFile,
    Quantity,
    build_missing_error,
    find_tracer,
    find_variables,
    infer_salinity_kind,
    infer_temperature_kind,
    load_salinity,
)
from oat_na.io.formats.terrain_following import FormulaTerms, TerrainFollowingLevels
from oat_na.io.formats.z_levels import ZLevels
from oat_na.ocean.quality_control import is_water
from oat_na.ocean.volume import Snapshot, Volume, Window

# The dimension of MOM6's own layers, whose coordinate is only a target depth or density.
NATIVE_LAYER_DIM = "zl"

# Exceeds the round-off of float32 levels.
LEVEL_RELATIVE_TOLERANCE = 1e-4

type FixedLevels = ZLevels | TerrainFollowingLevels

# A time, None if there is none, and the number of earlier steps with that time.
type StepKey = tuple[Any, int]


class _Step(NamedTuple):
    """One time step of a variable with dimensions (level, y, x), and its index in the file."""

    variable: FileVariable
    indexers: dict[Hashable, int]


@dataclass(frozen=True)
class _WindowReader:
    """Implements `Snapshot.read_window` for variables with dimensions (level, y, x)."""

    temperature: FileVariable
    salinity: FileVariable
    levels: FixedLevels | LayerLevels

    def __call__(self, window: Window) -> tuple[FloatArray, FloatArray, FloatArray]:
        temperature, salinity = self.load_tracers(slice(None), *window)
        depths = np.broadcast_to(self.levels.compute_level_depths(window), temperature.shape)
        return depths, temperature, salinity

    def load_tracers(self, *index: int | slice) -> tuple[FloatArray, FloatArray]:
        return self.temperature.select_index(*index).load("degC"), load_salinity(
            self.salinity.select_index(*index)
        )


def open_volume(files: list[ModelFile], with_currents: bool = False) -> Volume:
    """Combine model files into a volume, reading only the grid and the land mask.

    Parameters
    ----------
    files : list of ModelFile
        In any order. A file may hold some of the time steps, only one of temperature and salinity,
        or only the grid.
    with_currents : bool
        Also find the horizontal current. It is used if every time step has one.

    Returns
    -------
    Volume

    Raises
    ------
    InputError
        If temperature, salinity or the grid is missing, or if the files' coordinates differ.
    """
    temperatures, salinities = _find_tracers(files, TEMPERATURE), _find_tracers(files, SALINITY)
    if not (temperatures and salinities):
        raise InputError(
            f"{files[0].name}: of {len(files)} files, {len(temperatures)} hold a 3-D temperature "
            f"and {len(salinities)} a salinity; ocean model output needs both, for the same times"
        )
    tracer_file_ids = {id(each.file) for each in (*temperatures[1:], *salinities[1:])}
    tracer_file_ids.discard(id(temperatures[0].file))
    assembler = _Assembler(
        temperatures[0], [file for file in files if id(file) not in tracer_file_ids]
    )
    grid = assembler.grid
    temperature_steps = _index_steps(temperatures, grid)
    salinity_steps = _index_steps(salinities, grid)
    _check_times(temperature_steps, salinity_steps)
    thickness_steps = {}
    if not assembler.is_terrain_following:
        thickness_steps = _index_steps(_find_thicknesses(files, grid), grid)

    readers = {
        key: assembler.build_reader(step, salinity_steps[key], thickness_steps.get(key))
        for key, step in temperature_steps.items()
    }
    default_kind: TemperatureKind = "potential" if assembler.is_terrain_following else "in situ"
    bottom_depth, data_depth = assembler.compute_column_depths(next(iter(readers.values())))
    level_count = len(next(iter(readers.values())).temperature.array)
    currents = find_current_readers(files, grid, level_count) if with_currents else {}
    if (None, 1) in readers or any(time not in currents for time, _ in readers):
        currents = {}
    return Volume(
        *grid.coordinates,
        bottom_depth=bottom_depth,
        data_depth=data_depth,
        temperature_kind=_infer_common_kind(
            temperatures, partial(infer_temperature_kind, default=default_kind)
        ),
        salinity_kind=_infer_common_kind(salinities, infer_salinity_kind),
        snapshots=[
            Snapshot(
                time,
                len(reader.temperature.array),
                reader,
                reader.temperature.file.name,
                currents.get(time),
            )
            for (time, _), reader in readers.items()
        ],
        name=files[0].name,
    )


class _Assembler:
    """Joins time steps with the static fields of `files`, on the grid of `reference`."""

    def __init__(self, reference: FileVariable, files: list[ModelFile]) -> None:
        self.grid = require_grid(reference, files)
        self._files = files
        self._terms = FormulaTerms(arrange_dims(self.grid.align_variable(reference))[0], files)
        self.is_terrain_following = self._terms.is_terrain_following
        self._sea_floor_depth = self._load_sea_floor_depth()
        self._levels_by_file: dict[int, FixedLevels | None] = {}
        self._uses_thickness: bool | None = None

    def build_reader(
        self, temperature: _Step, salinity: _Step, thickness: _Step | None
    ) -> _WindowReader:
        """Build the reader of one time step, or raise `InputError` if its levels differ."""
        tracers = temperature.variable, salinity.variable
        levels, salinity_levels = map(self._get_levels, tracers)
        if len(tracers[0].array) != len(tracers[1].array) or (
            levels
            and salinity_levels
            and not np.allclose(
                levels.coordinate, salinity_levels.coordinate, LEVEL_RELATIVE_TOLERANCE
            )
        ):
            raise InputError(
                f"{tracers[1].format_name()} has other levels; its coordinates differ from "
                f"those of {tracers[0].array.name} in {tracers[0].file.name}"
            )
        if isinstance(levels, TerrainFollowingLevels):
            return _WindowReader(
                *tracers, replace(levels, free_surface=self._find_free_surface(temperature))
            )

        level_dim = tracers[0].array.dims[0]
        if thickness and len(thickness.variable.array) == len(tracers[0].array):
            layers = LayerLevels(thickness.variable)
            if self._uses_thickness is None:
                # Fixed depths come first, because thicknesses do not add up in a subset of levels.
                self._uses_thickness = (
                    levels is None
                    or level_dim == NATIVE_LAYER_DIM
                    or not layers.has_uniform_thickness()
                )
            if self._uses_thickness:
                return _WindowReader(*tracers, layers)
        if levels is None or self._uses_thickness:
            raise build_missing_error(
                tracers[0].file, f"depth, pressure or cell thickness along {level_dim}"
            )
        return _WindowReader(*tracers, levels)

    def compute_column_depths(self, reader: _WindowReader) -> tuple[FloatArray, FloatArray]:
        """Return `Volume.bottom_depth` and `Volume.data_depth`."""
        is_sea = np.isfinite(self.grid.coordinates[1]).reshape(self.grid.shape[0], -1)
        if mask := self._terms.find_term("mask_rho"):  # values on land may look valid
            is_sea = is_sea & (self.grid.align_variable(mask).load() > 0)

        def read_water_mask(level: int) -> BoolArray:
            return is_sea & is_water(*reader.load_tracers(level))

        return reader.levels.compute_column_depths(read_water_mask, self._sea_floor_depth)

    def _get_levels(self, tracer: FileVariable) -> FixedLevels | None:
        if id(tracer.file) not in self._levels_by_file:
            levels: FixedLevels | None
            if not self.is_terrain_following:
                levels = ZLevels.from_files(
                    tracer, self._files, float(np.nanmean(self.grid.coordinates[1]))
                )
            elif self._sea_floor_depth is None:
                raise build_missing_error(tracer.file, "bathymetry h")
            else:
                terms = FormulaTerms(tracer, self._files)
                levels = TerrainFollowingLevels.from_terms(terms, self._sea_floor_depth)
            self._levels_by_file[id(tracer.file)] = levels
        return self._levels_by_file[id(tracer.file)]

    def _load_sea_floor_depth(self) -> FloatArray | None:
        files = self._terms.files
        variables = self._terms.find_candidates("depth", files) if self.is_terrain_following else []
        variables += find_variables(files, SEA_FLOOR_DEPTH)
        variables = [each for each in map(select_first_time, variables) if each.array.ndim == 2]
        variables.sort(key=lambda each: set(each.array.dims) != set(self.grid.dims))
        return self.grid.align_variable(variables[0]).load("m") if variables else None

    def _find_free_surface(self, step: _Step) -> FileVariable | None:
        for array, file in self._terms.find_candidates("eta", [step.variable.file]):
            array = array.isel(step.indexers, missing_dims="ignore")
            if set(array.dims) == set(step.variable.array.dims[1:]):
                return FileVariable(array.transpose(*step.variable.array.dims[1:]), file)
        return None


def _find_tracers(files: list[ModelFile], quantity: Quantity) -> list[FileVariable]:
    return [variable for file in files if (variable := find_tracer(file, quantity))]


def _find_thicknesses(files: list[ModelFile], grid: ModelGrid) -> list[FileVariable]:
    """Find cell thickness at the tracer's points, of which a file may also have staggered ones."""
    variables = [
        variable
        for variable in find_variables(files, CELL_THICKNESS)
        if set(variable.array.dims) == set(grid.reference.array.dims)
    ]
    return list({id(variable.file): variable for variable in reversed(variables)}.values())[::-1]


def _index_steps(variables: list[FileVariable], grid: ModelGrid) -> dict[StepKey, _Step]:
    steps, time_counts = {}, Counter[Any]()
    for variable in variables:
        variable, step_dim = arrange_dims(grid.align_variable(variable))
        for index, time in enumerate(read_times(variable.file, step_dim)):
            time = None if pd.isna(time) else time
            indexers = {step_dim: index} if step_dim else {}
            array = variable.array.isel(indexers)
            steps[time, time_counts[time]] = _Step(variable._replace(array=array), indexers)
            time_counts[time] += 1
    return steps


def _check_times(temperatures: dict[StepKey, _Step], salinities: dict[StepKey, _Step]) -> None:
    """Raise `InputError` unless both have the same times, and these are all dates or none is."""
    for steps, others, other_name in (
        (temperatures, salinities, "salinity"),
        (salinities, temperatures, "temperature"),
    ):
        for key, step in steps.items():
            if key not in others:
                raise InputError(
                    f"{step.variable.format_name()} has the time {key[0]}, and no input has a "
                    f"{other_name} for it; the time coordinates differ"
                )
    steps_by_kind = {
        isinstance(time, pd.Timestamp): step for (time, _), step in temperatures.items()
    }
    if len(steps_by_kind) > 1:
        raise InputError(
            f"{steps_by_kind[False].variable.file.name}: has times without dates, unlike "
            f"{steps_by_kind[True].variable.file.name}"
        )


def _infer_common_kind[Kind](
    variables: list[FileVariable], infer_kind: Callable[[FileVariable], Kind]
) -> Kind:
    kind = infer_kind(variables[0])
    for variable in variables[1:]:
        if infer_kind(variable) != kind:
            raise InputError(
                f"{variable.format_name()} is {infer_kind(variable)}, but "
                f"{variables[0].format_name()} is {kind}"
            )
    return kind
