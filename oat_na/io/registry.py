"""The registry of file readers, which selects a format for every input file."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.formats.garpos import GarposReader
from oat_na.io.formats.netcdf import NetcdfReader
from oat_na.io.formats.woce_exchange import WoceExchangeReader
from oat_na.io.formats.zarr_store import ZarrReader
from oat_na.io.text_files import DECOMPRESSORS, get_format_suffix, read_decompressed

HEADER_SIZE_BYTES = 1000  # includes the column names of a GARPOS observation file


class Reader(Protocol):
    """A reader of one file format."""

    @property
    def format_name(self) -> str:
        """Name of the format in error messages."""

    def can_read(self, path: Path, header: bytes) -> bool:
        """Test whether a file has this format.

        Parameters
        ----------
        path : Path
            An existing, readable file or directory.
        header : bytes
            Its first `HEADER_SIZE_BYTES` bytes after decompression, or all of a shorter file.
            Empty for a directory.

        Returns
        -------
        bool
            True if `read` should be called for this file.
        """

    def read(self, path: Path) -> xr.Dataset:
        """Read a file, raising `InputError` if it is malformed.

        Parameters
        ----------
        path : Path
            A file that `can_read` accepted.

        Returns
        -------
        xr.Dataset
            Variables named as in `docs/conventions.md`, either gridded or along the dimension
            "row". A variable without a `units` attribute is in SI units.
        """


@dataclass(frozen=True)
class SuffixReader:
    """A reader that selects files by suffix, and imports its implementation on first use.

    Parameters
    ----------
    format_name : str
        Name of the format in error messages.
    suffixes : tuple of str
        Lower-case file suffixes, with the leading dot.
    entry_point : str
        "module:function", where the function has the signature of `Reader.read`.
    """

    format_name: str
    suffixes: tuple[str, ...]
    entry_point: str

    def can_read(self, path: Path, header: bytes) -> bool:
        return get_format_suffix(path) in self.suffixes

    def read(self, path: Path) -> xr.Dataset:
        return pkgutil.resolve_name(self.entry_point)(path)


class MultiTableReader(SuffixReader):
    """A `SuffixReader` of files that may hold several tables.

    Its entry point also takes the name of the variable that the selected table should have.
    """

    def read(self, path: Path, variable: str = "") -> xr.Dataset:
        return pkgutil.resolve_name(self.entry_point)(path, variable)


TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")

# In order of precedence: a signature overrides a suffix, and a GARPOS file is also a CSV file.
READERS: list[Reader] = [
    NetcdfReader(),
    ZarrReader(),
    GarposReader(),
    WoceExchangeReader(),
    SuffixReader("text table", TEXT_TABLE_SUFFIXES, "oat_na.io.formats.text_table:read_table"),
    MultiTableReader("Excel", (".xlsx", ".xlsm"), "oat_na.io.formats.excel:read_workbook"),
    MultiTableReader("MATLAB", (".mat",), "oat_na.io.formats.matlab:read_mat"),
    SuffixReader("TOML geometry", (".toml",), "oat_na.io.formats.toml_geometry:read_layout"),
    SuffixReader("Bellhop environment", (".env", ".ssp"), "oat_na.io.formats.bellhop_env:read_env"),
    SuffixReader("Bellhop arrivals", (".arr",), "oat_na.io.formats.bellhop_arr:read_arr"),
    SuffixReader("WAV", (".wav",), "oat_na.io.formats.wav:read_wav"),
    SuffixReader("Sea-Bird cast", (".cnv",), "oat_na.io.formats.seabird:read_cnv"),
    SuffixReader("expendable probe", (".edf",), "oat_na.io.formats.edf:read_edf"),
]


def find_reader(path: Path) -> Reader:
    """Return the first reader in `READERS` that accepts the file."""
    header = b"" if path.is_dir() else read_decompressed(path, HEADER_SIZE_BYTES)
    for reader in READERS:
        if reader.can_read(path, header):
            return reader
    raise InputError(
        f"{path}: {'is a directory of' if path.is_dir() else 'has'} an unknown format; the "
        f"supported formats are {', '.join(map(_describe_format, READERS))}. After its own suffix, "
        f"a compressed file has one of {' '.join(DECOMPRESSORS)}"
    )


def _describe_format(reader: Reader) -> str:
    if isinstance(reader, SuffixReader):
        return f"{reader.format_name} ({' '.join(reader.suffixes)})"
    return reader.format_name
