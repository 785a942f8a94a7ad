"""Three-dimensional ocean model output, independent of its file format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.seawater import SalinityKind, TemperatureKind

# Index ranges along the (y, x) axes of the horizontal grid.
type Window = tuple[slice, slice]

# Maps a level index to the (y, x) mask of the cells that hold water.
type WaterMaskReader = Callable[[int], BoolArray]


@dataclass(frozen=True)
class Snapshot:
    """One time step of a model, whose values are read on demand.

    Attributes
    ----------
    time : pandas.Timestamp, float or None
        The date if it is known, else the file's numeric time, if it has one.
    level_count : int
        Number of vertical levels.
    read_window : callable
        Maps a `Window` to depth in metres, temperature in °C and salinity, each with shape
        (level, y, x). Missing values are NaN.
    name : str
        Name of the source, for error messages.
    read_current : callable or None
        Maps a `Window` to the east and north current in m/s, with shape (2, level, y, x).
    """

    time: Any
    level_count: int
    read_window: Callable[[Window], tuple[FloatArray, FloatArray, FloatArray]]
    name: str
    read_current: Callable[[Window], FloatArray] | None = None


@dataclass(frozen=True)
class Volume:
    """Snapshots of temperature and salinity on one horizontal grid.

    Attributes
    ----------
    longitude, latitude : ndarray
        Degrees. Both (y, x) on a curvilinear grid, or (x,) and (y,) on a rectilinear one, in
        any order. A curvilinear grid may have NaN on land.
    bottom_depth : ndarray, shape (y, x)
        Water depth in metres, and 0 on land.
    data_depth : ndarray, shape (y, x)
        The depth in metres down to which the levels describe the water. It is `bottom_depth`,
        unless the files hold only the upper levels.
    temperature_kind : {"in situ", "potential", "conservative"}
    salinity_kind : {"practical", "absolute"}
    snapshots : list of Snapshot
        In any order, and possibly with duplicate times.
    name : str
        Name of the source, for error messages.
    """

    longitude: FloatArray
    latitude: FloatArray
    bottom_depth: FloatArray
    data_depth: FloatArray
    temperature_kind: TemperatureKind
    salinity_kind: SalinityKind
    snapshots: list[Snapshot]
    name: str


def compute_data_depth(
    bottom_depth: FloatArray, last_depth: FloatArray, previous_depth: FloatArray
) -> FloatArray:
    """Compute `Volume.data_depth` from the depths of the two deepest levels.

    A level is the centre of its cell, so a model's last one is about half a level spacing above the
    bottom. A whole spacing or more means that deeper levels were left out.
    """
    return np.where(
        bottom_depth - last_depth < last_depth - previous_depth, bottom_depth, last_depth
    )
