"""Opening an input, given as a path or as an xarray or pandas object, as a dataset."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.execution.cluster import is_lazy
from oat_na.io.formats.data_frame import parse_data_frame
from oat_na.io.formats.zarr_store import ZarrReader
from oat_na.io.label_columns import standardize_labels
from oat_na.io.text_files import read_text

# These two modules import this one.
lazy from oat_na.io.formats.netcdf import NetcdfReader
lazy from oat_na.io.registry import MultiTableReader, find_reader

type Source = xr.Dataset | xr.DataArray | pd.DataFrame | str | os.PathLike[str]

# A dataset with one of these variables, and no sound speed, is probably a cast or model output.
_HYDROGRAPHIC_VARIABLES = frozenset({"temperature", "temp", "PRES"})


def get_catalog_path(name: str) -> Path:
    """Return the path of an installed data catalog file, such as "gulf/train.nc"."""
    return Path(str(files("oat_na.data_catalog"))) / name


def open_source(source: Source, variable: str, role: str) -> tuple[xr.Dataset, str]:
    """Open an input as `open_lazily` does, load its values and close the file."""
    dataset, name = open_lazily(source, variable, role)
    loaded = load_dataset(dataset, name)
    if not isinstance(source, xr.Dataset):
        dataset.close()
    return loaded, name


def open_lazily(
    source: Source, variable: str, role: str, raw: bool = False
) -> tuple[xr.Dataset, str]:
    """Open an input, leaving the values of a large NetCDF file on disk.

    Parameters
    ----------
    source : Source
        A dataset, array, data frame, or the path of a file in a registered format.
    variable : str
        The main variable. It names a `DataArray`, and selects among the tables of a workbook.
    role : str
        The name of `source` in error messages if it is not a path, such as "the arrivals".
    raw : bool
        Leave a NetCDF file of any size on disk, and do not decode its times.

    Returns
    -------
    dataset : xr.Dataset
    name : str
        The path, or else `role`.
    """
    dataset, name = _open_dataset(source, variable, role, raw)
    if variable == "travel_time":
        with translate_netcdf_errors(name, is_computed=is_lazy(dataset)):
            labelled = standardize_labels(dataset, name)
        if labelled is not dataset:
            labelled.set_close(dataset.close)
        return labelled, name
    return dataset, name


def _open_dataset(source: Source, variable: str, role: str, raw: bool) -> tuple[xr.Dataset, str]:
    if isinstance(source, pd.DataFrame):
        return parse_data_frame(source, role), role
    if isinstance(source, xr.DataArray):
        return source.to_dataset(name=variable, promote_attrs=True), role
    if isinstance(source, xr.Dataset):
        return source, role
    path = Path(source)
    reader = find_reader(path)
    if isinstance(reader, NetcdfReader | ZarrReader):
        return reader.read(path, raw=raw), str(path)
    if isinstance(reader, MultiTableReader):
        return reader.read(path, variable), str(path)
    return reader.read(path), str(path)


def load_dataset[Data: (xr.Dataset, xr.Variable)](dataset: Data, name: str) -> Data:
    """Return a copy of `dataset` with its values in memory."""
    is_computed = is_lazy(dataset) if isinstance(dataset, xr.Dataset) else bool(dataset.chunks)
    with translate_netcdf_errors(name, is_computed):
        return dataset.compute()


@contextmanager
def translate_netcdf_errors(name: str, is_computed: bool = False) -> Iterator[None]:
    """Re-raise the errors of reading and decoding an array file as `InputError`.

    Parameters
    ----------
    name : str
        The name of the file in error messages.
    is_computed : bool
        The values come from a dask graph, which may run any code. Only the errors of libnetcdf are
        then translated.
    """
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, IndexError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error)
        if cause.startswith("NetCDF: "):
            raise InputError(f"{name}: is truncated, damaged or not NetCDF ({cause})") from error
        if is_computed:
            raise
        action = "read" if isinstance(error, OSError) else "decoded"
        raise InputError(f"{name}: cannot be {action}: {cause}") from error


def read_bytes(path: Path, count: int = -1) -> bytes:
    """Read the first `count` bytes of a file, by default all, or raise `InputError`."""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file, or raise `InputError`."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error


def require_variable(dataset: xr.Dataset, name: str, file: str) -> xr.DataArray:
    """Return the variable `name`, or raise an `InputError` that lists the variables of `file`."""
    if name in dataset.variables:
        return dataset[name]
    available = ", ".join(map(str, dataset.variables)) or "no variables"
    message = f"{file}: has no '{name}'; it holds {available:.400}"
    if name == "sound_speed" and _HYDROGRAPHIC_VARIABLES.intersection(dataset.variables):
        message += ". `oat-na slices` computes sound speed from casts and model output"
    raise InputError(message)


def describe_location(array: xr.DataArray, mask: Any) -> str:
    """Describe the first element of `array` where `mask` is true, for an error message."""
    index = {}
    if array.ndim:
        nonzero = zip(array.dims, mask.nonzero(), strict=False)
        index = {dim: int(indices[0]) for dim, indices in nonzero}
    if "line" in array.coords:
        return f"line {int(array.isel(index)['line'])}"
    descriptions = [
        f"{dim} {array[dim].values[i]:g} m"
        if dim in ("range", "y", "x", "depth")
        else f"{dim} index {i}"
        for dim, i in index.items()
    ]
    return ", ".join(descriptions) or "its only element"
