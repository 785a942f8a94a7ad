"""The dimensions and horizontal coordinates of ocean model output, and their agreement."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.formats.model_times import is_time_dim, select_first_time
from oat_na.io.formats.model_variables import (
    LATITUDE,
    LONGITUDE,
    VERTICAL,
    FileVariable,
    ModelFile,
    Quantity,
    build_missing_error,
    find_variables,
)

# Exceeds the round-off of a float32 longitude, and is 11 m.
COORDINATE_TOLERANCE_DEG = 1e-4

# NEMO writes one of these as both coordinates of the subdomains that it skips as land.
COORDINATE_FILL_VALUES = (0, -1)


@dataclass(frozen=True)
class ModelGrid:
    """The horizontal grid of `reference`, whose coordinates may come from another file.

    Attributes
    ----------
    reference : FileVariable
    longitude, latitude : FileVariable
        Both (y, x), or (x,) and (y,), with the dimension names of `reference`.
    """

    reference: FileVariable
    longitude: FileVariable
    latitude: FileVariable

    @classmethod
    def from_files(cls, reference: FileVariable, files: Sequence[ModelFile]) -> ModelGrid | None:
        """Find the coordinates of `reference` in its own file or in `files`."""
        longitude = _find_coordinate(reference, [reference.file, *files], LONGITUDE)
        latitude = _find_coordinate(reference, [reference.file, *files], LATITUDE)
        if longitude is None or latitude is None:
            return None
        grid = cls(reference, longitude, latitude)
        if len(grid.dims) != 2 or longitude.array.ndim != latitude.array.ndim:
            raise InputError(
                f"{latitude.format_name()} {latitude.array.dims} and {longitude.array.name} "
                f"{longitude.array.dims} are neither a rectilinear nor a curvilinear grid"
            )
        return grid

    @property
    def dims(self) -> tuple[Hashable, ...]:
        """The names of (y, x)."""
        return tuple(dict.fromkeys((*self.latitude.array.dims, *self.longitude.array.dims)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.reference.array.sizes[dim] for dim in self.dims)

    @cached_property
    def coordinates(self) -> tuple[FloatArray, FloatArray]:
        """Longitude and latitude in degrees, and NaN at nodes that have no position."""
        longitude, latitude = self.longitude.load(), self.latitude.load()
        if latitude.ndim == 2:
            if self.longitude.array.dims != self.dims:
                longitude = longitude.T
            is_fill = abs(latitude) > 1e19  # an undeclared _FillValue
            for value in COORDINATE_FILL_VALUES:
                is_equal = (longitude == value) & (latitude == value)
                is_fill |= is_equal & (is_equal.sum() > 1)
            is_fill |= np.isnan(longitude + latitude)
            longitude, latitude = np.where(is_fill, np.nan, [longitude, latitude])
        elif np.isnan(longitude).any() or np.isnan(latitude).any():
            raise InputError(f"{self.latitude.file.name}: longitude or latitude has missing values")
        if np.isnan(latitude).all() or np.nanmax(abs(latitude)) > 90 + COORDINATE_TOLERANCE_DEG:
            raise InputError(
                f"{self.latitude.format_name()} is not a latitude from -90 to 90 degrees"
            )
        return longitude, latitude

    def align_variable(self, variable: FileVariable) -> FileVariable:
        """Transpose a variable to (..., y, x), or raise `InputError` if its grid is another."""
        own_grid = self if variable is self.reference else ModelGrid.from_files(variable, [])
        dims = own_grid.dims if own_grid else variable.array.dims[-2:]
        if set(self.dims) <= set(variable.array.dims):
            dims = self.dims
        array = variable.array.transpose(..., *dims)
        if array.shape[-2:] != self.shape:
            raise self._build_mismatch_error(
                variable, f"shape {array.shape[-2:]}, not {self.shape}"
            )
        if variable.file is not self.reference.file:
            self._check_coordinates(variable, own_grid)
        return variable._replace(array=array)

    def _check_coordinates(self, variable: FileVariable, grid: ModelGrid | None) -> None:
        # Index coordinates, such as the nominal ones of MOM6, tell apart two subsets of one grid.
        indexes = self.reference.file.dataset.indexes, variable.file.dataset.indexes
        pairs = [
            (dim, indexes[0][dim].values, indexes[1][dim].values)
            for dim in self.dims
            if dim in indexes[0] and dim in indexes[1]
        ]
        if grid and grid.latitude.array.ndim == self.latitude.array.ndim:
            pairs += zip(("longitude", "latitude"), self.coordinates, grid.coordinates, strict=True)
        for key, expected, actual in pairs:
            if (
                actual.shape != expected.shape
                or (abs((actual - expected + 180) % 360 - 180) > COORDINATE_TOLERANCE_DEG).any()
            ):
                raise self._build_mismatch_error(variable, f"other values of {key}")

    def _build_mismatch_error(self, variable: FileVariable, difference: str) -> InputError:
        return InputError(
            f"{variable.format_name()} has {difference}; its coordinates differ from those of "
            f"{self.reference.array.name} in {self.reference.file.name}"
        )


def arrange_dims(variable: FileVariable) -> tuple[FileVariable, Hashable | None]:
    """Transpose a (..., y, x) variable to ([step,] level, y, x), and name the step dimension.

    Any other dimension of length 1 is removed. The steps are usually times.
    """
    array, file = variable
    vertical_dims = {each.array.dims for each in find_variables([file], VERTICAL)}
    level_dim = max(
        reversed(array.dims[:-2]),
        key=lambda dim: (not is_time_dim(file, dim), (dim,) in vertical_dims, array.sizes[dim] > 1),
    )
    if is_time_dim(file, level_dim):
        raise InputError(f"{variable.format_name()} {array.dims} has no vertical dimension")
    if not array.size:
        raise InputError(f"{variable.format_name()} is empty: {dict(array.sizes)}")
    other_dims = sorted(
        (dim for dim in array.dims[:-2] if dim != level_dim),
        key=lambda dim: (array.sizes[dim] == 1, not is_time_dim(file, dim)),
    )
    if any(array.sizes[dim] > 1 for dim in other_dims[1:]):
        raise InputError(
            f"{variable.format_name()} has the dimensions {dict(array.sizes)}, and needs "
            "(time, level, y, x); select one index of any other"
        )
    array = array.isel(dict.fromkeys(other_dims[1:], 0))
    array = array.transpose(..., level_dim, *array.dims[-2:])
    return variable._replace(array=array), other_dims[0] if other_dims else None


def require_grid(reference: FileVariable, files: Sequence[ModelFile]) -> ModelGrid:
    """Return the result of `ModelGrid.from_files`, or raise `InputError` if there is none."""
    grid = ModelGrid.from_files(reference, files)
    if grid is None:
        description = (
            f"longitude and latitude for {reference.array.name} {dict(reference.array.sizes)}"
        )
        raise build_missing_error(reference.file, description)
    if grid.latitude.file is not reference.file and grid.latitude.array.ndim == 2:
        grid.align_variable(grid.latitude)
    return grid


def _find_coordinate(
    reference: FileVariable, files: Sequence[ModelFile], quantity: Quantity
) -> FileVariable | None:
    """Find the coordinate at the points of `reference`, not at those of a staggered grid.

    A 2-D coordinate precedes a 1-D one, which is only nominal on a curvilinear grid.
    """
    sizes = reference.array.sizes
    declared_keys = str(
        (reference.array.encoding | reference.array.attrs).get("coordinates")
    ).split()
    ranked = []
    for variable in map(select_first_time, find_variables(files, quantity)):
        array = variable.array
        has_same_dims = all(sizes.get(dim) == size for dim, size in array.sizes.items())
        is_own = variable.file is reference.file
        if not has_same_dims:  # a grid file may name its dimensions differently
            if is_own or array.shape != reference.array.shape[-2:]:
                continue
            array = array.rename(dict(zip(array.dims, reference.array.dims[-2:], strict=True)))
        if array.ndim in (1, 2):
            rank = array.ndim, has_same_dims, is_own, array.name in declared_keys
            ranked.append((rank, variable._replace(array=array)))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None
