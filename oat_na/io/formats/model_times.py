"""The time axis of ocean model output."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.io.formats.model_variables import TIME, FileVariable, ModelFile, find_variables
from oat_na.io.times import decode_time


def is_time_dim(file: ModelFile, dim: Hashable) -> bool:
    """Test whether a dimension is time, by its coordinate's type or attributes, or by its name."""
    coordinate = file.dataset.variables.get(dim)
    if coordinate is not None and (
        coordinate.dtype.kind in "Mm"
        or coordinate.attrs.get("axis") == "T"
        or " since " in str(coordinate.attrs.get("units"))
    ):
        return True
    return bool(re.search("^t$|time", str(dim).lower()))


def select_first_time(variable: FileVariable) -> FileVariable:
    """Remove the time axis that a static variable has in a mesh file or after concatenation."""
    time_dims = [dim for dim in variable.array.dims if is_time_dim(variable.file, dim)]
    return variable._replace(array=variable.array.isel(dict.fromkeys(time_dims, 0)))


def read_times(file: ModelFile, step_dim: Hashable | None) -> list[Any]:
    """Read the time of each step of a variable.

    Parameters
    ----------
    file : ModelFile
    step_dim : hashable or None
        The variable's dimension other than level, y and x. With None it has one step.

    Returns
    -------
    list
        Dates rounded to the second, else numbers, else NaN.
    """
    step_count = file.dataset.sizes[step_dim] if step_dim else 1
    keys = [step_dim, *(variable.array.name for variable in find_variables([file], TIME))]
    times = [
        _decode_model_time(variable)
        for key in keys
        if (variable := file.dataset.variables.get(key)) is not None
        and (variable.dims == (step_dim,) if step_dim else variable.size == 1)
    ]
    for time in times:
        if time.dtype.kind == "M":
            return list(pd.DatetimeIndex(time.ravel()).round("s"))
    numbers = [time for time in times if time.dtype.kind in "fium"]
    return list(numbers[0].ravel().astype(float)) if numbers else [np.nan] * step_count


def _decode_model_time(time: xr.Variable) -> np.ndarray:
    """Decode times. UCLA ROMS has their origin only in the long name: "Time since 2000/01/01"."""
    time = time.to_base_variable()
    unit = str(time.attrs.get("units", "second"))
    origin = re.search(r"since (\d{4})[/-](\d+)[/-](\d+)", str(time.attrs.get("long_name")))
    if origin and "since" not in unit:
        time.attrs = time.attrs | {"units": f"{unit} since {'-'.join(origin.groups())}"}
    return decode_time(time).values
