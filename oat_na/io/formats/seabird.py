"""Sea-Bird .cnv files of converted CTD scans."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.formats.cast_columns import (
    build_cast_table,
    convert_column,
    identify_columns,
    parse_description_unit,
    parse_row,
)
from oat_na.io.formats.cast_headers import parse_header_position, parse_header_time
from oat_na.io.text_files import read_text
from oat_na.ocean.cast_records import select_downcasts

COLUMN_WIDTH = 11
DEFAULT_BAD_FLAG = -9.99e-29
BAD_FLAG_RELATIVE_TOLERANCE = 1e-3  # the flag value is printed with four significant digits
TIME_PATTERNS = tuple(
    rf"{label}\s*=\s*(\w+ +\d+ +\d+ +[\d:]+)"
    for label in ("start_time", r"NMEA UTC \(Time\)", "System UTC")
)


def read_cnv(path: Path) -> xr.Dataset:
    """Read the downcast of a Sea-Bird file, without its flagged scans.

    Parameters
    ----------
    path : Path

    Returns
    -------
    xarray.Dataset
        A table as from `build_cast_table`.
    """
    header, _, body = read_text(path).partition("*END*")
    if re.search(r"file_type\s*=\s*binary", header):
        raise InputError(f"{path}: has file_type = binary; convert it with Sea-Bird's Translate")
    variables = re.findall(r"(?m)^\s*#\s*name\s+\d+\s*=\s*([^:\n]*):?[^\S\n]*(.*?)\s*$", header)
    rows = _parse_scans(body, header.count("\n") + 1, len(variables), path) if variables else []
    if not rows:
        raise InputError(
            f"{path}: is truncated or not a Sea-Bird file: it has no '# name' lines, or no data "
            "after *END*"
        )

    quality_counts = Counter[str]()
    declared_count = re.search(r"nvalues\s*=\s*(\d+)", header)
    if declared_count and (missing_count := int(declared_count[1]) - len(rows)) > 0:
        quality_counts[f"scans missing from {path}, according to its nvalues"] = missing_count
    short_names = [name.strip().lower() for name, _ in variables]
    scans = _mask_flagged_values(np.array(rows), short_names, header)

    # A secondary sensor replaces a primary one that is flagged throughout.
    descriptions = [
        description if np.isfinite(values).any() else ""
        for (_, description), values in zip(variables, scans.T, strict=True)
    ]
    columns = {
        key: convert_column(
            scans[:, index], key, parse_description_unit(descriptions[index]), str(path)
        )
        for key, index in identify_columns(descriptions).items()
    }
    if not columns.keys() & {"depth", "pressure"}:
        raise InputError(f"{path}: has no valid depth or pressure among {', '.join(short_names)}")
    (downcast,) = select_downcasts(columns, quality_counts, split_dives=False)

    position = parse_header_position(header)
    for axis in position.keys() & short_names:
        if np.isnan(position[axis]) and len(downcast):
            position[axis] = scans[downcast[0], short_names.index(axis)]
    return build_cast_table(
        {key: values[downcast] for key, values in columns.items()},
        {**position, "time": parse_header_time(header, *TIME_PATTERNS)},
        quality_counts,
    )


def _parse_scans(
    body: str, first_line_number: int, column_count: int, path: Path
) -> list[list[float]]:
    """Parse the data lines, which may follow lines of column titles."""
    rows: list[list[float]] = []
    for line_number, line in enumerate(body.rstrip("\x1a").split("\n"), first_line_number):
        cells = line.split()
        if not cells or not (rows or re.match(r"[-+]?[.,]?\d|(?i:nan$)", cells[0])):
            continue
        if len(cells) != column_count:  # a value that fills its column has no leading space
            starts = range(0, len(line.rstrip()), COLUMN_WIDTH)
            cells = [line[start : start + COLUMN_WIDTH] for start in starts]
        rows.append(parse_row(cells, range(column_count), column_count, path, line_number))
    return rows


def _mask_flagged_values(scans: FloatArray, short_names: list[str], header: str) -> FloatArray:
    """Replace by NaN each flagged value, each flagged scan, and the scans with the pump off."""
    declared = re.search(r"bad_flag\s*=\s*([-+]?\d+\.?\d*(?:[eE][-+]?\d+)?)", header)
    bad_flag = float(declared[1]) if declared else DEFAULT_BAD_FLAG
    is_bad = np.isclose(scans, bad_flag, rtol=BAD_FLAG_RELATIVE_TOLERANCE, atol=0)
    if "flag" in short_names:
        is_bad[is_bad[:, short_names.index("flag")]] = True
    if "pumps" in short_names:
        is_pump_off = scans[:, short_names.index("pumps")] == 0
        if not is_pump_off.all():  # as it is on an instrument that has no pump
            is_bad[is_pump_off] = True
    return np.where(is_bad, np.nan, scans)
