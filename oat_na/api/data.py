"""The catalog of data sets that are installed with oat-na or can be downloaded."""

import hashlib
import os
from pathlib import Path
from typing import Any

import pandas as pd

from oat_na.core.errors import InputError
from oat_na.execution.atomic import write_atomic
from oat_na.io.reading import get_catalog_path, read_bytes, read_toml

__all__ = ["catalog", "get", "path"]


def catalog() -> pd.DataFrame:
    """List the available data sets.

    Returns
    -------
    pd.DataFrame
        One row for each data set, indexed by name, with its description, source, licence, recipe
        and the SHA-256 checksums of its files.
    """
    return pd.DataFrame.from_dict(_read_index(), orient="index")


def path(name: str) -> Path:
    """Return the path of a data file that is installed with oat-na.

    Parameters
    ----------
    name : str
        Data set and file name, such as "gulf/train.nc".

    Returns
    -------
    Path
        The absolute path.
    """
    return get_catalog_path(name)


def get(name: str, out: str | os.PathLike[str] | None = None, *, force: bool = False) -> list[Path]:
    """Copy or download a data set, skipping files that already have the correct checksum.

    Parameters
    ----------
    name : str
        A data set in `catalog()`.
    out : path, optional
        The output directory. The default is `name` in the working directory.
    force : bool
        Replace existing files whose checksum differs, instead of raising `InputError`.

    Returns
    -------
    list of Path
        The files of the data set in the output directory.
    """
    index = _read_index()
    if name not in index:
        raise InputError(f"there is no data set '{name}'; choose from {', '.join(index)}")
    checksums, base_url = index[name]["sha256"], index[name].get("url")
    output_paths = {file: Path(out or name) / Path(file).name for file in checksums}
    pending = {
        file: output_path
        for file, output_path in output_paths.items()
        if not output_path.exists() or _compute_sha256(output_path) != checksums[file]
    }
    for output_path in pending.values():
        if output_path.exists() and not force:
            raise InputError(
                f"{output_path}: already exists with a different checksum; replace it with --force"
            )
    for file, output_path in pending.items():
        with write_atomic(output_path) as temporary_path:
            if base_url:
                _download_file(base_url + file, checksums[file], temporary_path)
            else:
                temporary_path.write_bytes(read_bytes(get_catalog_path(f"{name}/{file}")))
    return list(output_paths.values())


def _read_index() -> dict[str, Any]:
    return read_toml(get_catalog_path("index.toml"))


def _compute_sha256(file: Path) -> str:
    return hashlib.sha256(read_bytes(file)).hexdigest()


def _download_file(url: str, sha256: str, output_path: Path) -> None:
    try:
        import pooch
    except ImportError:
        raise InputError("downloads need pooch: install oat-na[data]") from None
    pooch.get_logger().setLevel("WARNING")
    try:
        pooch.retrieve(url, sha256, output_path.name, output_path.parent)
    except (OSError, ValueError) as error:
        raise InputError(f"{url}: cannot be downloaded: {error}") from error
