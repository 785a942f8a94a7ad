"""Intermediate results, stored beside an output so that an interrupted run can resume."""

import hashlib
import io
import os
import pickle
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
lazy import filelock

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.execution.atomic import write_atomic

LOCK_FILE_NAME = ".lock"


@dataclass(frozen=True)
class Checkpoints:
    """A cache of files, each named by a hash of all its inputs, so a stale one is never read.

    Attributes
    ----------
    directory
        Where the files are stored. None disables checkpointing.
    key
        The hash of the inputs so far.
    """

    directory: Path | None = None
    key: str = ""

    def extend_key(self, *inputs: object) -> Checkpoints:
        """Return the checkpoints of a computation that also depends on the picklable `inputs`."""
        if self.directory is None:
            return self
        return Checkpoints(self.directory, _compute_hash(self.key, *inputs))

    def get_path(self, suffix: str) -> Path | None:
        """Return the path of the checkpoint file, or None if checkpointing is disabled."""
        return None if self.directory is None else self.directory / f"{self.key}{suffix}"

    def load_or_compute_array(self, compute: Callable[[], FloatArray]) -> FloatArray:
        """Return the stored array if it exists; otherwise call `compute` and store its result."""
        path = self.get_path(".npy")
        if path is None:
            return compute()
        if not path.exists():
            values = compute()
            with write_atomic(path) as temporary_path:
                np.save(temporary_path, values)
        return np.load(path)


NO_CHECKPOINTS = Checkpoints()


@contextmanager
def open_checkpoints(output_path: str | os.PathLike[str] | None) -> Iterator[Checkpoints]:
    """Provide checkpoints for one output, and delete them if the block succeeds.

    The output is locked meanwhile: a second run raises `InputError`. The operating system releases
    the lock of a killed process.

    Parameters
    ----------
    output_path
        The file or directory being produced. None disables checkpointing.

    Yields
    ------
    Checkpoints
        Stored in the sibling directory `.NAME.unfinished`, and keyed by the package version.
    """
    if output_path is None:
        yield NO_CHECKPOINTS
        return
    target = Path(output_path).resolve()
    directory = target.with_name(f".{target.name}.unfinished")
    lock = filelock.FileLock(directory / LOCK_FILE_NAME, blocking=False)
    try:
        lock.acquire()  # creates the directory
    except filelock.Timeout:
        raise InputError(
            f"{output_path}: is being written by another run; wait for it, or choose another output"
        ) from None
    except OSError as error:
        raise InputError(f"{output_path}: cannot be written: {error.strerror}") from error
    is_complete = False
    try:
        yield Checkpoints(directory, version("oat-na"))
        is_complete = True
    finally:
        if is_complete or all(path.name == LOCK_FILE_NAME for path in directory.glob("*")):
            shutil.rmtree(directory, ignore_errors=True)
        lock.release()


class _CanonicalPickler(pickle.Pickler):
    """Serializes equal objects to equal bytes in every process. The bytes are only hashed.

    `joblib.hash` cannot replace it: its hash of a tensor differs between processes.
    """

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, xr.Dataset | xr.DataArray):
            return value.to_dict(data="array")
        if isinstance(value, set):
            return sorted(value)
        is_tensor = hasattr(type(value), "numpy")  # avoids importing torch
        return value.numpy(force=True) if is_tensor else None


def _compute_hash(*inputs: object) -> str:
    buffer = io.BytesIO()
    pickler = _CanonicalPickler(buffer)
    pickler.fast = True  # disables the memo, which depends on object identity
    pickler.dump(inputs)
    return hashlib.sha256(buffer.getbuffer()).hexdigest()[:32]
