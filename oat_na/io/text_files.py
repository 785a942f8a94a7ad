"""Reading text files, compressed or not. Every reader of a text format calls `read_text`."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import IO, Any

lazy from bs4 import UnicodeDammit

from oat_na.core.errors import InputError


def _open_zip_member(path: Path, mode: str) -> IO[bytes]:
    """Open the only file of an archive, ignoring the metadata that macOS adds."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise zipfile.BadZipFile(f"the archive has {len(names)} files instead of one")
        return archive.open(names[0])


DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip_member,
}
# In order of precedence, after a byte order mark. Excel and instrument software write Windows-1252.
# Statistical detection is unreliable for a table whose only non-ASCII character is "µ" or "°".
ENCODINGS = ("utf-8", "windows-1252", "latin-1")

# zipfile raises RuntimeError for an encrypted member or an unsupported method.
_DECOMPRESSION_ERRORS = (
    EOFError,
    RuntimeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)


def read_text(path: Path) -> str:
    """Decompress and decode a file, or raise `InputError`.

    Parameters
    ----------
    path : Path
        A text file. It is decompressed if its last suffix is in `DECOMPRESSORS`.

    Returns
    -------
    str
        The text, without a byte order mark, and with every line ending converted to LF.
    """
    if not (content := read_decompressed(path)):
        return ""  # UnicodeDammit would log a decoding failure
    text = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup
    return io.StringIO(text, newline=None).read()


def read_decompressed(path: Path, count: int = -1) -> bytes:
    """Read the first `count` bytes after decompression, by default all, or raise `InputError`."""
    try:
        with DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb") as file:
            return file.read(count)
    except (OSError, *_DECOMPRESSION_ERRORS) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{path}: cannot be read: {cause}") from error
        raise InputError(f"{path}: cannot be decompressed: {error}") from error


def strip_compression_suffix(path: Path) -> Path:
    """Return the path that the file has after decompression: "a.cnv" for "a.cnv.gz"."""
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that names the format: ".cnv" for "A.CNV.gz"."""
    return strip_compression_suffix(path).suffix.lower()


def find_compressed_variant(path: Path) -> Path:
    """Return `path`, or if it does not exist, a compressed file such as "a.bty.gz" for "a.bty"."""
    candidates = (path.with_name(path.name + suffix) for suffix in ("", *DECOMPRESSORS))
    return next(filter(Path.is_file, candidates), path)


def find_companion_file(path: Path, suffix: str) -> Path:
    """Return the file of the same stem with `suffix`. Either file may be compressed."""
    return find_compressed_variant(strip_compression_suffix(path).with_suffix(suffix))
