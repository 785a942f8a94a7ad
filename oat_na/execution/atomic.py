"""Atomic file output."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oat_na.core.errors import InputError

PROBE_SIZE_BYTES = 2**20  # exceeds the unused part of a file's last block
# The temporary files being written, for a process that must exit without unwinding its stack.
open_temporary_paths: set[Path] = set()


@contextmanager
def write_atomic(path: Path) -> Iterator[Path]:
    """Replace a file only after its new content is complete and flushed to disk.

    Parameters
    ----------
    path
        The file to create or replace. Missing parent directories are created.

    Yields
    ------
    Path
        A temporary path in the same directory, for the caller to write. It is renamed to `path` on
        success, and deleted on failure.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".{secrets.token_hex(4)}.partial{target.suffix}")
    open_temporary_paths.add(temporary_path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except (OSError, RuntimeError) as error:
        # libnetcdf reports a full disk as "HDF error" or "Permission denied", and torch as a
        # RuntimeError about its archive, so the cause is found by repeating a write.
        cause = _probe_write_error(temporary_path) or error
        if isinstance(cause, RuntimeError) and "NetCDF" not in str(cause):
            raise
        description = getattr(cause, "strerror", None) or cause
        raise InputError(f"{path}: cannot be written: {description}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
        open_temporary_paths.discard(temporary_path)


def _probe_write_error(path: Path) -> OSError | None:
    """Append to a file, and return the error if the disk, a quota or a size limit prevents it."""
    try:
        with path.open("ab") as file:
            file.write(os.urandom(PROBE_SIZE_BYTES))  # a file system may compress zeros
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return error
    return None
