"""Sound-speed fields on a grid."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.cf_attributes import CF_ATTRIBUTES
from oat_na.core.errors import InputError
from oat_na.core.geodesy import project_from_plane
from oat_na.core.grid import Grid
from oat_na.core.volume_grid import AnyGrid, VolumeGrid

MIN_SOUND_SPEED = 1350.0  # m/s: below that of fresh water at 0 °C, about 1402 m/s
MAX_SOUND_SPEED = 1750.0  # m/s: above that at the bottom of the deepest trench
# The top level's value is extrapolated to the surface. The limit admits cell-centred model levels,
# and rejects fields that omit the upper ocean.
MAX_TOP_DEPTH_M = 25.0
MAX_NODE_COUNT = 100_000  # bounds the memory of the dense bases and Jacobians
VOLUME_CURRENTS = ("current_x", "current_y")


@dataclass(frozen=True, eq=False)
class Fields:
    """A sequence of sound-speed slices on a common grid.

    Attributes
    ----------
    grid : Grid or VolumeGrid
        The nodes and the bathymetry.
    speed : FloatArray
        Sound speed in m/s, with shape (slice, range, depth) or (slice, y, x, depth).
    index : xr.DataArray
        Carries the coordinates of the slice dimension.
    name : str
        The name of the source in error messages.
    salinity : FloatArray or None
        Absolute salinity in g/kg, with the shape of `speed`.
    latitude : float
        Mean latitude in degrees north, or NaN if unknown.
    current : FloatArray or None
        In m/s, with shape (slice, component, …): towards increasing range, or east and north.
    seconds : FloatArray or None
        Time of each slice in seconds, or None if the slices are not a time series.
    """

    grid: AnyGrid
    speed: FloatArray
    index: xr.DataArray
    name: str
    salinity: FloatArray | None = None
    latitude: float = np.nan
    current: FloatArray | None = None
    seconds: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.speed)

    @property
    def section(self) -> Grid:
        """The grid, for a task that cannot take a volume."""
        if isinstance(self.grid, VolumeGrid):
            raise InputError(
                f"{self.name}: is a volume, and this task needs a section or a profile"
            )
        return self.grid


def resample_fields(values: FloatArray, grid: AnyGrid, target: AnyGrid, name: str) -> FloatArray:
    """Interpolate the fields of the input `name` onto `target`. A profile suits a volume too."""
    if isinstance(grid, Grid) and isinstance(target, Grid):
        return grid.resample_fields(values, target)
    if isinstance(grid, VolumeGrid) and isinstance(target, VolumeGrid):
        return grid.resample_fields(values, target)
    if isinstance(grid, VolumeGrid) or len(grid.ranges) > 1:
        raise InputError(
            f"{name}: has the axes {', '.join(grid.horizontal_axes)}, and must have "
            f"{', '.join(target.horizontal_axes)}"
        )
    profiles = grid.resample_fields(values, Grid(grid.ranges, target.depths))[..., None, :]
    return np.broadcast_to(profiles, (*values.shape[:-2], *target.shape))


def get_current_names(grid: AnyGrid) -> tuple[str, ...]:
    """Get the variable that holds each component of the current."""
    return VOLUME_CURRENTS if isinstance(grid, VolumeGrid) else ("current",)


def build_field_array(
    values: FloatArray, grid: AnyGrid, index: xr.DataArray, **attrs: str
) -> xr.DataArray:
    """Label (slice, node) `values` with the axes of `grid`, dropping a range axis of length 1."""
    axes = grid.horizontal_axes | {"depth": grid.depths}
    array = xr.DataArray(
        values.reshape(-1, *grid.shape),
        dims=(*index.dims, *axes),
        coords={**index.coords, **{key: (key, v, CF_ATTRIBUTES[key]) for key, v in axes.items()}},
        attrs={"units": "m s-1", **attrs},
    )
    if not isinstance(grid, VolumeGrid):
        return array.squeeze("range", drop=True) if len(grid.ranges) == 1 else array
    if not grid.is_sea.all():
        array = array.where(xr.DataArray(grid.is_sea, dims=("y", "x")))
    return array.assign_coords(build_geographic_coords(grid))


def build_geographic_coords(grid: VolumeGrid) -> dict[str, xr.Variable]:
    """Build the (y, x) longitude and latitude of a grid that has an origin."""
    if grid.origin is None:
        return {}
    degrees = project_from_plane(grid.columns, grid.origin).T.reshape(2, *grid.shape[:2])
    return {
        key: xr.Variable(("y", "x"), values, CF_ATTRIBUTES[key])
        for key, values in zip(("longitude", "latitude"), degrees, strict=True)
    }


def build_grid_dataset(grid: AnyGrid) -> xr.Dataset:
    """Describe what the axes of `grid` do not: its bathymetry and its origin."""
    dataset, units = xr.Dataset(), {"units": "m"}
    if isinstance(grid, VolumeGrid):
        if grid.bathymetry is not None:
            dataset["bottom_depth"] = ("y", "x"), grid.bathymetry, units
        if grid.origin is not None:
            dataset.attrs = {"origin_longitude": grid.origin[0], "origin_latitude": grid.origin[1]}
    elif grid.bathymetry is not None:
        dataset.coords["bottom_range"] = "bottom_range", grid.bathymetry[0], units
        dataset["bottom_depth"] = "bottom_range", grid.bathymetry[1], units
    return dataset
