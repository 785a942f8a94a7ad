import gzip
import pkgutil

import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io import registry
from oat_na.io.fields import read_fields
from oat_na.io.registry import READERS, SuffixReader, find_reader
from oat_na.io.versions import check_format_version
from tests.oceans import build_profile


class ConstantProfileReader:
    format_name = "constant profile"

    def can_read(self, path, header):
        return header.startswith(b"CONSTANT")

    def read(self, path):
        speed = float(path.read_text().split()[1])
        return build_profile([0, 100], [speed, speed])


@pytest.mark.parametrize(("index", "file_name"), [(0, "profile.txt"), (len(READERS), "profile")])
def test_reader_registered_at_run_time(tmp_path, monkeypatch, index, file_name):
    monkeypatch.setattr(registry, "READERS", READERS.copy())
    registry.READERS.insert(index, ConstantProfileReader())
    (path := tmp_path / file_name).write_text("CONSTANT 1490")
    assert (read_fields(path).speed == 1490).all()


def test_entry_points_resolve():
    for reader in READERS:
        if isinstance(reader, SuffixReader):
            assert callable(pkgutil.resolve_name(reader.entry_point))


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
def test_netcdf_is_detected_by_signature(tmp_path, file_format):
    expected = build_profile([0.0, 100.0], [1500, 1490])
    expected.to_netcdf(path := tmp_path / "profile.dat", format=file_format)
    with find_reader(path).read(path) as actual:
        xr.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("file_name", ["profile.asvp", "profile.xls", "profile", "."])
def test_unknown_format_lists_supported_formats(tmp_path, file_name):
    if not (path := tmp_path / file_name).exists():
        path.write_bytes(b"PK")
    with pytest.raises(InputError, match=r"unknown format.*NetCDF.*Zarr.*\.csv.*\.xlsx.*\.gz"):
        read_fields(path)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".mat", ".nc", ".csv.gz", ".csv.zip"])
def test_content_of_other_format_is_rejected(tmp_path, suffix):
    (path := tmp_path / f"profile{suffix}").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"binary file|or not |cannot be decompressed"):
        read_fields(path)


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_compressed_netcdf(tmp_path, file_format):
    build_profile([0.0, 100.0], [1500, 1490]).to_netcdf(path := tmp_path / "a", format=file_format)
    (compressed_path := tmp_path / "a.nc.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert read_fields(compressed_path).speed.ravel().tolist() == [1500, 1490]
    compressed_path.write_bytes(gzip.compress(path.read_bytes()[:-8]))
    with pytest.raises(InputError, match="truncated"):
        read_fields(compressed_path)


def test_compressed_cast(tmp_path):
    header = "# name 0 = prDM: Pressure [db]\n# name 1 = t090C: Temperature [ITS-90, deg C]\n"
    header += "# name 2 = sal00: Salinity, Practical [PSU]\n*END*\n"
    text = header + "".join(f"{pressure} {25 - pressure / 20} 35\n" for pressure in range(1, 101))
    (tmp_path / "a.cnv").write_text(text)
    (tmp_path / "b.cnv.gz").write_bytes(gzip.compress(text.encode()))
    actual, expected = (oat_na.slices(tmp_path / name) for name in ("b.cnv.gz", "a.cnv"))
    xr.testing.assert_equal(actual["sound_speed"], expected["sound_speed"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_store(tmp_path, zarr_format):
    profile = build_profile([0.0, 100.0], [1500, 1490])
    profile.to_zarr(path := tmp_path / "profile", zarr_format=zarr_format, consolidated=False)
    assert read_fields(path).speed.ravel().tolist() == [1500, 1490]
    for chunk_path in (path / "sound_speed").rglob("0*"):
        if chunk_path.is_file():
            chunk_path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="profile: cannot be decoded"):
        read_fields(path)


@pytest.mark.parametrize("error", [ValueError("shapes differ"), InputError("other.nc: is empty")])
def test_error_in_lazy_input_is_not_translated(error):
    def raise_error(block):
        raise error

    profile = build_profile([0.0, 100.0], [1500, 1490]).chunk()
    with pytest.raises(ValueError) as caught:
        read_fields(profile.map_blocks(raise_error, template=profile))
    assert caught.value is error


def test_only_newer_format_version_is_rejected():
    check_format_version(1, 2, "model")
    check_format_version(2, 2, "model")
    with pytest.raises(InputError, match=r"model: .*version 99.* up to 2"):
        check_format_version(99, 2, "model")
