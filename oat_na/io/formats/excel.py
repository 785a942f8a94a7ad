"""Tables in Excel workbooks."""

import datetime
import io
import warnings
from pathlib import Path

import openpyxl
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.cells import format_cell
from oat_na.io.table_rows import (
    MAX_HEADER_LINE_NUMBER,
    MAX_METADATA_LENGTH,
    Header,
    build_table,
    count_known_columns,
    normalize_cell,
    select_header,
    select_table,
)
from oat_na.io.text_files import read_decompressed


def read_workbook(path: Path, variable: str) -> xr.Dataset:
    """Read the worksheet that has the column `variable`, or else the only one with a table."""
    sheets = _read_sheets(path)
    titles = {
        key: max(rows[:MAX_HEADER_LINE_NUMBER], key=count_known_columns, default=[])
        for key, rows in sheets.items()
    }
    key = select_table(titles, variable, str(path))
    name, rows = f"{path}, sheet '{key}'", list(enumerate(sheets[key], 1))
    header = select_header([Header(*row) for row in rows[:MAX_HEADER_LINE_NUMBER]], name)
    table = build_table(header, rows, name)
    metadata = "\n".join(",".join(row) for _, row in rows[: header.line_number])
    table.encoding["header"] = metadata[:MAX_METADATA_LENGTH]
    return table


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return the cells of each worksheet as text. A formula gives its last computed value."""
    content = io.BytesIO(read_decompressed(path))
    try:
        # openpyxl warns about styles and extensions, which do not affect values. Its read-only
        # mode would trust the stored size of a sheet, which some programs write incorrectly.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            workbook = openpyxl.load_workbook(content, data_only=True)
    except Exception as error:  # from zipfile, zlib, the XML parser or openpyxl's validation
        raise InputError(
            f"{path}: is truncated, damaged, encrypted or not an Excel workbook ({error})"
        ) from error
    if not workbook.worksheets:
        raise InputError(f"{path}: has no worksheet")
    return {
        sheet.title: [[_format_value(value) for value in row] for row in sheet.values]
        for sheet in workbook.worksheets
    }


def _format_value(value: object) -> str:
    if isinstance(value, datetime.datetime):  # also a date whose time is in another column
        return str(value).removesuffix(" 00:00:00")
    return normalize_cell(format_cell(value).replace("\n", " "))
