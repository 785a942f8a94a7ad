"""Validation of output paths, and atomic writing of NetCDF files."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK, NetCDF4DataStore

from oat_na.core.errors import InputError
from oat_na.execution.atomic import write_atomic

CHUNK_ELEMENT_COUNT = 30_000
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5")  # NetCDF-4 is valid HDF5
MODEL_FILE_SUFFIXES = (".json", ".safetensors")


def check_output(
    out: str | os.PathLike[str] | None,
    inputs: Iterable[object],
    suffixes: tuple[str, ...] = NETCDF_SUFFIXES,
) -> None:
    """Raise `InputError` if `out` is an input, a directory, a device or named as another format.

    Parameters
    ----------
    out : path or None
        The output file, if any.
    inputs : iterable
        Paths and datasets. Other objects are ignored.
    suffixes : tuple of str
        The suffixes of the format that is written, the usual one first. `out` may also have no
        suffix, or a number as in "run.1".
    """
    if out is None:
        return
    path = Path(out)
    if path.exists():
        if not path.is_file():
            raise InputError(f"{path}: is a directory or a device; give the path of a file")
        if any(file.exists() and path.samefile(file) for file in _iterate_input_files(inputs)):
            raise InputError(f"{path}: is also an input, and inputs are never replaced")
    if path.suffix.lower() not in suffixes and not re.fullmatch(r"\.?\d*", path.suffix):
        message = f"{path}: cannot be written as a {path.suffix} file; use the suffix {suffixes[0]}"
        if suffixes == NETCDF_SUFFIXES:
            message += ". MATLAB's ncread reads NetCDF, and xarray's to_dataframe() gives a table"
        raise InputError(message)


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write a NetCDF file atomically."""
    with write_atomic(path) as temporary_path:
        write_netcdf_nonatomic(dataset, temporary_path)


def write_netcdf_nonatomic(dataset: xr.Dataset, path: Path) -> None:
    """Write directly. Following CF, coordinates have no fill value and time is unlimited."""
    dataset = dataset.drop_encoding()
    for key, variable in dataset.variables.items():
        if variable.dtype.kind == "U" or isinstance(next(variable.values.flat, None), str):
            # libnetcdf can crash when a file with variable-length strings is opened twice.
            variable.encoding = {"dtype": "S1"}
        elif key in dataset.coords:
            variable.encoding = {"_FillValue": None}
        elif variable.dims[:1] == ("time",) and variable.size:
            # The default along an unlimited dimension, one slice in each chunk, is slow.
            slice_size = variable.size // len(variable)
            chunk_length = min(1 + CHUNK_ELEMENT_COUNT // slice_size, len(variable))
            variable.encoding = {"chunksizes": (chunk_length, *variable.shape[1:])}
    unlimited_dims = ["time"] if "time" in dataset.dims else []
    # Without an explicit lock, xarray imports dask.distributed to select one, which takes 0.3 s.
    with NetCDF4DataStore.open(path, mode="w", lock=NETCDF4_PYTHON_LOCK) as store:
        dataset.load().dump_to_store(store, unlimited_dims=unlimited_dims)


def _iterate_input_files(inputs: Iterable[object]) -> Iterator[Path]:
    """Yield the files behind paths, model directories and datasets that were opened from disk."""
    for source in inputs:
        if isinstance(source, xr.Dataset | xr.DataArray):
            source = source.encoding.get("source")
        if not isinstance(source, str | os.PathLike):
            continue
        path = Path(source)
        if path.is_dir():
            yield from (file for file in path.iterdir() if file.suffix in MODEL_FILE_SUFFIXES)
        else:
            yield path
