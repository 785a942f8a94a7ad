"""NetCDF files, in the classic and the HDF5-based formats."""

import io
import warnings
from pathlib import Path

import xarray as xr
lazy from scipy.io import netcdf_file

from oat_na.core.errors import InputError
from oat_na.io.reading import translate_netcdf_errors
from oat_na.io.text_files import DECOMPRESSORS, get_format_suffix, read_decompressed
from oat_na.io.times import decode_times

SUFFIXES = (".nc", ".nc4", ".cdf")
CLASSIC_SIGNATURES = (b"CDF\1", b"CDF\2")
CDF5_SIGNATURE = b"CDF\5"
HDF5_SIGNATURE = b"\x89HDF"
MAX_IN_MEMORY_BYTES = 50_000_000


class NetcdfReader:
    """Opens a NetCDF file without loading its values."""

    format_name = "NetCDF"

    def can_read(self, path: Path, header: bytes) -> bool:
        signatures = (*CLASSIC_SIGNATURES, CDF5_SIGNATURE, HDF5_SIGNATURE)
        return header.startswith(signatures) or get_format_suffix(path) in SUFFIXES

    def read(self, path: Path, *, raw: bool = False) -> xr.Dataset:
        """Open the file. With `raw`, times are not decoded and only a compressed file is copied."""
        signature = read_decompressed(path, 4)
        # libnetcdf can crash on a file with string variables that the caller also has open,
        # so small files are opened from a copy in memory.
        in_memory = path.suffix.lower() in DECOMPRESSORS or (
            signature == HDF5_SIGNATURE and not raw and path.stat().st_size < MAX_IN_MEMORY_BYTES
        )
        source = read_decompressed(path) if in_memory else path
        if signature in CLASSIC_SIGNATURES:
            _check_not_truncated(source, path)
        with translate_netcdf_errors(str(path)):
            dataset = xr.open_dataset(
                source,
                engine="netcdf4",
                decode_times=False,
                decode_timedelta=False,
                cache=False,
            )
            return dataset if raw else decode_times(dataset)


def _check_not_truncated(source: Path | bytes, path: Path) -> None:
    """SciPy raises on a truncated classic file, which libnetcdf would pad with zeros."""
    warnings.filterwarnings("ignore", "Cannot close a netcdf_file")
    try:
        netcdf_file(io.BytesIO(source) if isinstance(source, bytes) else source).close()
    except (OSError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is truncated or damaged ({error})") from error
