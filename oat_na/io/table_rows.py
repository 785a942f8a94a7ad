"""Conversion of rows of text cells, from a text file, a worksheet or a MAT-file, to a table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.cells import parse_dates, parse_numbers, split_cell_unit, uses_decimal_comma
from oat_na.io.column_titles import KNOWN_COLUMNS, parse_titles
from oat_na.io.tables import NUMERIC_COLUMNS
from oat_na.io.units import is_unit

MAX_HEADER_LINE_NUMBER = 200
MAX_METADATA_LENGTH = 5000  # characters that are searched for a cast's position and time
MIN_KNOWN_COLUMN_COUNT = 2  # a profile has a depth and a sound speed
# A spreadsheet stores a date as days since this epoch. The range covers 1990 to 2050.
SERIAL_DATE_EPOCH, SERIAL_DATE_RANGE = "1899-12-30", (32874, 54789)

_NUMBER_PATTERN = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
# Comments, but not spreadsheet errors such as #DIV/0!; code fences; and rows of statistics.
_IGNORED_ROW_REGEX = re.compile(r"#(?![A-Z/0]+[!?]?$)|%|```|(?i:total|sum|average):?$")
_FULLWIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


class Header(NamedTuple):
    """A line that may be the header of a table."""

    line_number: int  # starts at 1
    titles: list[str]
    separator: str = ""


def normalize_cell(cell: str) -> str:
    """Strip white space, and convert the full-width forms of East Asian keyboards to ASCII."""
    return (cell if cell.isascii() else cell.translate(_FULLWIDTH_TO_ASCII)).strip()


def count_known_columns(titles: list[str]) -> int:
    """Count the titles that name one of `NUMERIC_COLUMNS`."""
    return sum(name in NUMERIC_COLUMNS for name in parse_titles(titles)[0])


def select_header(candidates: Sequence[Header], name: str) -> Header:
    """Return the candidate with the most known titles, or raise `InputError` about `name`."""
    scores = [count_known_columns(candidate.titles) for candidate in candidates]
    best_score = max(scores, default=0)
    best = [header for header, score in zip(candidates, scores, strict=True) if score == best_score]
    if best_score < MIN_KNOWN_COLUMN_COUNT:
        raise InputError(
            f"{name}: {_describe_unknown_header(best)}. A ray table needs source_depth, "
            "receiver_depth and travel_time columns, and a profile depth and sound_speed"
        )
    # A caption above the header can contain column names too, so the last line defines the titles.
    # Concatenated files repeat the header, so the data start after its first occurrence.
    titles = next(header.titles for header in best if header.line_number == best[-1].line_number)
    return next(header for header in best if header.titles == titles)


def build_table(header: Header, rows: Iterable[tuple[int, list[str]]], name: str) -> xr.Dataset:
    """Parse the rows under a header.

    Parameters
    ----------
    header : Header
    rows : iterable of (int, list of str)
        The line number and the cells of each row. Rows up to the header are skipped.
    name : str
        The name of the table in error messages.

    Returns
    -------
    xr.Dataset
        The columns as variables along "row", with line numbers in the coordinate "line".
    """
    cells, units = _collect_cells(header, _select_data_rows(header, rows, name), name)
    if "date" in cells:  # the time of day, if any, is in a separate column
        dates = cells.pop("date")
        if _is_serial_date(dates).all():
            days = pd.to_numeric(dates.str.replace(",", "."))
            dates = (
                pd.to_datetime(days, unit="D", origin=SERIAL_DATE_EPOCH).dt.round("ms").astype(str)
            )
        cells["time"] = (dates + " " + cells.get("time", "")).str.strip()
        units["time"] = ""
    numeric_keys = [key for key in cells if key in NUMERIC_COLUMNS]
    for key in numeric_keys:
        cells[key], unit = split_cell_unit(cells[key])
        units[key] = _merge_units(units[key], unit, key, name)
    decimal_comma = uses_decimal_comma(cells[numeric_keys], name)
    table = xr.Dataset(coords={"line": ("row", cells.index)})
    for key, column in cells.items():
        unit = units[key]
        values: np.ndarray
        if key in numeric_keys:
            values = parse_numbers(column, decimal_comma, name)
        elif key in ("time", "sample") and column.str.fullmatch(_NUMBER_PATTERN).all():
            if key == "time" and not unit and "travel_time" in cells:
                _reject_serial_dates(column, name)
            values = pd.to_numeric(column.str.replace(",", ".")).to_numpy()
        elif key == "time":
            values = parse_dates(column, name)
            unit = ""  # a label such as "UTC" is not a unit
        else:
            values = column.to_numpy(str)
        table[key] = ("row", values, {"units": unit} if unit else {})
    return table


def select_table(titles: Mapping[str, list[str]], variable: str, name: str) -> str:
    """Choose among the tables of one file, such as the worksheets of a workbook.

    Parameters
    ----------
    titles : mapping of str to list of str
        The column titles of each table. There is at least one table.
    variable : str
        The variable that the caller requires. Tables that have it take precedence.
    name : str
        The name of the file in error messages.

    Returns
    -------
    str
        A key of `titles`. If no table has enough known columns, the one with the most.
    """
    scores = {key: count_known_columns(value) for key, value in titles.items()}
    keys = [key for key, score in scores.items() if score >= MIN_KNOWN_COLUMN_COUNT]
    keys = [key for key in keys if variable in parse_titles(titles[key])[0]] or keys
    if len(keys) > 1:
        raise InputError(
            f"{name}: has {len(keys)} tables ({', '.join(keys)}); save the one to read in a file "
            "of its own"
        )
    return keys[0] if keys else max(scores, key=scores.__getitem__)


def _describe_unknown_header(candidates: list[Header]) -> str:
    """Name the unknown titles of the last candidate that has two or more titles and no number."""
    for header in reversed(candidates):
        titles = [title for title in header.titles if title]
        is_text = all(title.isprintable() and not re.match(r"[-+.]?\d", title) for title in titles)
        if len(titles) > 1 and is_text:
            unknown = ", ".join(f"'{one}'" for one in titles if not count_known_columns([one]))
            return f"has unknown column titles: {unknown:.300}"
    return "has no header line"


def _select_data_rows(
    header: Header, rows: Iterable[tuple[int, list[str]]], name: str
) -> dict[int, list[str]]:
    """Map line numbers to cells, skipping blank lines, rules, comments and repeated headers."""
    column_count = len(header.titles)
    required_count = max(number for number, title in enumerate(header.titles, 1) if title)
    data_rows = {}
    for line_number, row in rows:
        if line_number <= header.line_number or not "".join(row).strip("-=:"):
            continue
        if _IGNORED_ROW_REGEX.match(row[0]) or row == header.titles:
            continue
        if len(row) < required_count or any(row[column_count:]):
            raise InputError(
                f"{name}: line {line_number} has {len(row)} cells where the header has "
                f"{column_count}; the file is truncated, or has an extra or missing separator"
            )
        data_rows[line_number] = (row + [""] * column_count)[:column_count]
    return data_rows


def _collect_cells(
    header: Header, rows: dict[int, list[str]], name: str
) -> tuple[pd.DataFrame, dict[object, str]]:
    """Return the data cells as strings, indexed by line number, and the unit of each column."""
    keys, title_units = parse_titles(header.titles)
    units: dict[object, str] = dict(zip(keys, title_units, strict=True))
    if rows and (row_units := _parse_unit_row(rows[min(rows)], keys)):
        del rows[min(rows)]
        for key, title_unit, row_unit in zip(keys, title_units, row_units, strict=True):
            units[key] = _merge_units(title_unit, row_unit, key, name)
    if not rows:
        raise InputError(f"{name}: has no rows under its header on line {header.line_number}")
    for key in keys:
        if key in KNOWN_COLUMNS and keys.count(key) > 1:
            raise InputError(f"{name}: line {header.line_number} has two columns for '{key}'")
    cells = pd.DataFrame(rows.values(), index=list(rows), columns=keys, dtype=str)
    is_omitted = cells.columns.duplicated() | cells.columns.isin(["", "row", "line"])
    return cells.loc[:, ~is_omitted], units


def _parse_unit_row(row: list[str], keys: list[str]) -> list[str] | None:
    """Return the unit of each column, or None if `row` holds data instead of units."""
    cells = [cell.strip("()[]") for cell in row]
    columns = list(zip(keys, cells, strict=True))
    has_unit = any(is_unit(cell) for key, cell in columns if key in NUMERIC_COLUMNS)
    has_number = any(re.fullmatch(r"[-+\d.,eE]*\d", cell) for cell in cells)
    if has_number or not has_unit:
        return None
    return [
        cell.strip("-") if key in NUMERIC_COLUMNS or is_unit(cell) else "" for key, cell in columns
    ]


def _merge_units(header_unit: str, cell_unit: str, key: str, name: str) -> str:
    """Return the unit of the column `key`, which its header, its cells or both may state."""
    if cell_unit and is_unit(header_unit) and header_unit.casefold() != cell_unit.casefold():
        raise InputError(f"{name}: column {key} has two units, '{header_unit}' and '{cell_unit}'")
    return cell_unit or header_unit


def _is_serial_date(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column.str.replace(",", "."), errors="coerce").between(*SERIAL_DATE_RANGE)


def _reject_serial_dates(column: pd.Series, name: str) -> None:
    if _is_serial_date(column).all():
        raise InputError(
            f"{name}: line {column.index[0]}, column time: '{column.iloc[0]}' could be seconds or "
            "a spreadsheet's serial date; title the column 'time (s)' or 'date'"
        )
