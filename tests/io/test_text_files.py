"""Decoding and decompression of text files."""

import pytest

from oat_na import InputError
from oat_na.io.text_files import DECOMPRESSORS, find_companion_file, read_text

TEXT = "travel_time (µs);T (°C)\n1;2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_text_encodings(tmp_path, encoding, newline):
    path = tmp_path / "a.csv"
    path.write_text(TEXT, encoding, newline=newline)
    assert read_text(path) == TEXT


def test_read_text_comment_in_other_code_page(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("# 観測、\n1;2\n", "shift_jis")
    assert read_text(path).endswith("\n1;2\n")


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_read_text_compressed(tmp_path, suffix):
    path = tmp_path / f"a.csv{suffix}"
    with DECOMPRESSORS[suffix](path, "wb") as file:
        file.write(TEXT.encode())
    assert read_text(path) == TEXT
    for content in (path.read_bytes()[:-10], TEXT.encode()):
        path.write_bytes(content)
        with pytest.raises(InputError, match="cannot be decompressed"):
            read_text(path)


def test_find_companion_file(tmp_path):
    (tmp_path / "a.1.bty.xz").touch()
    assert find_companion_file(tmp_path / "a.1.env.gz", ".bty") == tmp_path / "a.1.bty.xz"
    assert find_companion_file(tmp_path / "a.1.env.gz", ".ssp") == tmp_path / "a.1.ssp"
