import os
import resource

import numpy as np
import pytest
import torch
import xarray as xr

from oat_na import InputError
from oat_na.execution.atomic import write_atomic
from oat_na.io.writing import check_output, write_netcdf_nonatomic


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(OSError(28, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_failed_write_preserves_existing_file(tmp_path, error, expected_type):
    (path := tmp_path / "result.nc").write_text("old")
    with pytest.raises(expected_type), write_atomic(path) as temporary_path:
        temporary_path.write_text("partial")
        raise error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_check_output_rejects_symlink_to_input(tmp_path):
    (tmp_path / "in.nc").touch()
    (tmp_path / "link.nc").symlink_to("in.nc")
    with pytest.raises(InputError, match="never replaced"):
        check_output(tmp_path / "link.nc", [None, tmp_path / "in.nc"])


def test_check_output_rejects_device_directory_and_table(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"pipe": "device", ".": "directory", "rays.CSV": r"use .*\.nc"}.items():
        with pytest.raises(InputError, match=message):
            check_output(tmp_path / name, [])


@pytest.mark.parametrize("name", ["a.mat", "a.xlsx", "a.zarr", "a.png", "a.nc.gz", "a.7z"])
def test_check_output_rejects_suffix_of_other_format(tmp_path, name):
    with pytest.raises(InputError, match=r"use the suffix \.nc"):
        check_output(tmp_path / name, [])


@pytest.mark.parametrize("name", ["a.nc", "a.NC4", "a", "a.1"])
def test_check_output_accepts_netcdf_names(tmp_path, name):
    check_output(tmp_path / name, [])


def save_dataset(path):
    write_netcdf_nonatomic(xr.Dataset({"x": ("row", np.arange(1e5))}), path)


def save_tensor(path):
    with path.open("wb") as file:
        torch.save(torch.arange(1e5), file)


@pytest.mark.parametrize("save_file", [save_dataset, save_tensor])
@pytest.mark.parametrize("size_limit", [0, 50_000])
def test_write_error_names_cause(tmp_path, save_file, size_limit):
    """A file size limit fails a write as a full disk does, with EFBIG instead of ENOSPC."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        with pytest.raises(InputError) as caught, write_atomic(tmp_path / "a") as temporary_path:
            save_file(temporary_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(caught.value) == f"{tmp_path / 'a'}: cannot be written: File too large"
    assert not list(tmp_path.iterdir())
