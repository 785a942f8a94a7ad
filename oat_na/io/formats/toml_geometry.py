"""TOML files that give the positions of a source array and a receiver array."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.rays import PATHS
from oat_na.core.settings import Settings
from oat_na.io.reading import read_toml


def _normalize_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class _LinearSpacing(Settings):
    first: float
    last: float
    count: Annotated[int, Field(ge=1, le=10_000)]


class _InstrumentArray(Settings):
    range: float | list[float] | _LinearSpacing
    depth: float | list[float] | _LinearSpacing


class _Layout(Settings):
    sources: _InstrumentArray
    receivers: _InstrumentArray
    paths: tuple[str, ...] = PATHS
    earth: Annotated[Literal["flat", "round"], BeforeValidator(_normalize_case)] = "round"


def read_layout(path: Path) -> xr.Dataset:
    """Read the array positions, in metres, as the coordinates of an arrivals dataset."""
    layout = _Layout.parse_values(read_toml(path), str(path))
    dataset = xr.Dataset(coords={"path": list(layout.paths)}, attrs={"earth": layout.earth})
    for role, array in (("source", layout.sources), ("receiver", layout.receivers)):
        ranges, depths = _expand_values(array.range), _expand_values(array.depth)
        if 1 not in (len(ranges), len(depths)) and len(ranges) != len(depths):
            raise InputError(f"{path}: {role}s has {len(ranges)} ranges and {len(depths)} depths")
        ranges, depths = np.broadcast_arrays(ranges, depths)
        dataset.coords[f"{role}_range"] = (role, ranges)
        dataset.coords[f"{role}_depth"] = (role, depths)
    return dataset


def _expand_values(values: float | list[float] | _LinearSpacing) -> FloatArray:
    if isinstance(values, _LinearSpacing):
        return np.linspace(values.first, values.last, values.count)
    return np.atleast_1d(values)
