"""Zarr stores, of format 2 or 3."""

from importlib.util import find_spec
from pathlib import Path

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.times import decode_times

GROUP_METADATA_NAMES = ("zarr.json", ".zgroup")


class ZarrReader:
    """Opens a Zarr directory without loading its values."""

    format_name = "Zarr (a directory)"

    def can_read(self, path: Path, header: bytes) -> bool:
        return any((path / name).is_file() for name in GROUP_METADATA_NAMES)

    def read(self, path: Path, *, raw: bool = False) -> xr.Dataset:
        """Open the store. With `raw`, times are not decoded."""
        if not find_spec("zarr"):
            raise InputError(f"{path}: is a Zarr store, which needs zarr: install oat-na[zarr]")
        try:
            dataset = xr.open_dataset(
                path,
                engine="zarr",
                consolidated=False,  # optional, and its absence would cause a warning
                decode_times=False,
                decode_timedelta=False,
                cache=False,
            )
            return dataset if raw else decode_times(dataset)
        except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{path}: cannot be opened as a Zarr group ({error})") from error
