"""WHP-Exchange files of CTD casts and bottle samples, as CCHDO distributes them."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.cells import parse_numbers
from oat_na.io.formats.cast_columns import (
    FLAGGED_VALUES,
    REJECTED_FLAGS,
    build_cast_table,
    convert_column,
    parse_flags,
)
from oat_na.io.formats.cast_headers import parse_header_time
from oat_na.io.text_files import read_text

# The file type, followed by a creation stamp that starts with a date.
SIGNATURE_PATTERN = rb"(\xef\xbb\xbf)?(CTD|BOTTLE)(, *\d|,*\s*\n)"
# In order of precedence. DEPTH is the depth of the seabed.
PARAMETERS = {
    "pressure": ("CTDPRS",),
    "temperature": ("CTDTMP",),
    "salinity": ("CTDSAL", "SALNTY"),
}
CAST_PARAMETERS = ("EXPOCODE", "STNNBR", "CASTNO")
FILL_VALUE = -999


class WoceExchangeReader:
    """Reads a `_ct1.csv` or `_hy1.csv` file as a table, without its flagged values."""

    format_name = "WOCE exchange"

    def can_read(self, path: Path, header: bytes) -> bool:
        return re.match(SIGNATURE_PATTERN, header) is not None

    def read(self, path: Path) -> xr.Dataset:
        cells, units = _read_cells(path)
        quality_counts = Counter[str]()
        columns = {}
        for key, names in PARAMETERS.items():
            if name := next((name for name in names if name in cells), None):
                values = _parse_values(cells[name], path)
                if f"{name}_FLAG_W" in cells:
                    flags = parse_flags(cells[f"{name}_FLAG_W"].to_numpy())
                    is_flagged = np.isin(flags, REJECTED_FLAGS) & np.isfinite(values)
                    quality_counts[FLAGGED_VALUES] += int(is_flagged.sum())
                    values = np.where(is_flagged, np.nan, values)
                columns[key] = convert_column(values, key, units.get(name, "").lower(), str(path))

        labels = cells.reindex(columns=[*CAST_PARAMETERS, "DATE", "TIME"], fill_value="")
        stamps = labels["DATE"] + " " + labels["TIME"].str.zfill(4)
        times = {stamp: parse_header_time(stamp, r"(\d{8}) (\d{4})") for stamp in stamps.unique()}
        coords: dict[str, Any] = {
            "cast": ("row", labels.groupby(list(CAST_PARAMETERS), sort=False).ngroup().to_numpy()),
            "time": ("row", np.array([times[stamp] for stamp in stamps])),
        }
        for name in {"LATITUDE", "LONGITUDE"}.intersection(cells):
            coords[name.lower()] = ("row", _parse_values(cells[name], path))
        return build_cast_table(columns, coords, quality_counts)


def _read_cells(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the cells by line number, with each header as a constant column, and the units."""
    headers, rows = {}, {}
    for line_number, line in enumerate(read_text(path).split("\n")[1:], 2):
        if line.startswith("END_DATA"):
            break
        if match := re.match(r"\s*(\w+)\s*=([^,]*)", line):
            headers[match[1]] = match[2].strip()
        elif line.strip() and not line.lstrip('"').startswith("#"):
            rows[line_number] = [cell.strip() for cell in line.split(",")]
    else:
        raise InputError(f"{path}: is truncated: a WOCE exchange file ends with END_DATA")
    if len(rows) < 3:
        raise InputError(f"{path}: needs lines of parameters, units and data before END_DATA")

    names, units = (rows.pop(line_number) for line_number in list(rows)[:2])
    for line_number, row in rows.items():
        if len(row) != len(names):
            raise InputError(
                f"{path}: line {line_number} has {len(row)} cells for {len(names)} parameters"
            )
    cells = pd.DataFrame(rows.values(), index=list(rows), columns=names, dtype=str)
    cells = cells.loc[:, ~cells.columns.duplicated()]
    return cells.assign(**headers), dict(zip(names, units, strict=False))


def _parse_values(column: pd.Series, path: Path) -> FloatArray:
    values = parse_numbers(column, False, str(path))
    return np.where(values == FILL_VALUE, np.nan, values)
