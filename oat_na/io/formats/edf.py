"""Sippican .edf files, exported from expendable probes (XBT, XCTD and XSV)."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import xarray as xr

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

# Above this depth, the thermistor is still equilibrating from the temperature of the air.
STARTUP_TRANSIENT_DEPTH_M = 4.0

LAUNCH_TIME_PATTERN = r"(?s)Date of Launch\s*: *(\S+).*?Time of Launch\s*: *(\S+)"
# The header ends with "// Data" after a list of fields, or in older files with a line of titles.
HEADER_END_PATTERN = r"(?im)^(?://\s*Data[ \t]*|[^:/\n]*\bDepth *\(\w+\)[^:\n]*)$"


def read_edf(path: Path) -> xr.Dataset:
    """Read the profile of an expendable probe, without its start-up transient.

    Parameters
    ----------
    path : Path

    Returns
    -------
    xarray.Dataset
        A table as from `build_cast_table`. An XBT gives only depth and temperature, because its
        sound speed is computed from a salinity that the operator or the software assumed.
    """
    text = read_text(path)
    header_end = max((match.end() for match in re.finditer(HEADER_END_PATTERN, text)), default=0)
    header, body = text[:header_end], text[header_end:]
    descriptions = re.findall(r"(?m)^\s*Field\d+\s*: *(.*?)\s*$", header) or re.split(
        r"\s+-\s+|\s*\t\s*|(?<=\)),? +", header.rpartition("\n")[2].strip()
    )
    column_indices = identify_columns(descriptions)
    rows = (
        [
            parse_row(cells, column_indices.values(), len(descriptions), path, line_number)
            for line_number, line in enumerate(body.split("\n"), header.count("\n") + 1)
            if (cells := _split_cells(line))
        ]
        if "depth" in column_indices
        else []
    )
    if not rows:
        raise InputError(f"{path}: is truncated or not an EDF file: it has no column of depths")

    columns = {
        key: convert_column(values, key, parse_description_unit(descriptions[index]), str(path))
        for (key, index), values in zip(column_indices.items(), np.transpose(rows), strict=True)
    }
    has_salinity = "conductivity" in columns or np.ptp(columns.get("salinity", 0)) > 0
    if "temperature" in columns and not has_salinity:
        columns = {key: columns[key] for key in ("depth", "temperature")}

    is_kept = columns["depth"] >= STARTUP_TRANSIENT_DEPTH_M
    cause = f"levels dropped from an expendable probe's first {STARTUP_TRANSIENT_DEPTH_M:g} m"
    return build_cast_table(
        {key: values[is_kept] for key, values in columns.items()},
        {**parse_header_position(header), "time": parse_header_time(header, LAUNCH_TIME_PATTERN)},
        Counter({cause: int((~is_kept).sum())}),
    )


def _split_cells(line: str) -> list[str]:
    """Split a data line, without a comment or the asterisk that may follow its last value."""
    return line.partition("//")[0].rstrip("* \t\x1a").split()
