"""Parsing of numbers and dates in table cells. Ambiguous values raise `InputError`."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.units import is_unit

_MISSING_VALUE_MARKERS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
# A four-digit year that is not a fraction of a second, or three fields with separators.
_DATE_PATTERN = r"(?<![.\d])(?<!:\d\d,)\d{4}|\d[-/.]\w+[-/.]\d"


def format_cell(value: object) -> str:
    """Format a value of a binary file as a cell. None is a missing value."""
    if isinstance(value, float | np.floating):
        # With an exponent, the point of 1.234 cannot be taken for a thousands separator.
        return str(int(value)) if value.is_integer() else np.format_float_scientific(value)
    return "" if value is None else str(value)


def split_cell_unit(column: pd.Series) -> tuple[pd.Series, str]:
    """Remove the unit from cells such as "100 m", and return it, if all numbers have that unit."""
    numbers = column[~column.str.lower().isin(_MISSING_VALUE_MARKERS)]
    match = re.fullmatch(r"[-+−\d.,\s]*\d\s*([^\d.,\s]+)", next(iter(numbers), ""))
    if (
        match
        and is_unit(match[1])
        and numbers.str.fullmatch(rf".*\d\s*{re.escape(match[1])}").all()
    ):
        return numbers.str.removesuffix(match[1]).str.strip().reindex(
            column.index, fill_value=""
        ), match[1]
    return column, ""


def uses_decimal_comma(cells: pd.DataFrame, name: str) -> bool:
    """Detect whether the decimal mark is a comma, ignoring ambiguous cells such as 1,500."""
    line_numbers = np.repeat(cells.index, cells.shape[1])
    texts = pd.Series(cells.to_numpy().ravel(), line_numbers, dtype=str)
    unambiguous = texts[~texts.str.fullmatch(_build_grouped_digits_pattern(".,"))]
    if unambiguous.str.contains(r",\d+(?:[eE][-+]?\d+)?$").any():
        return True
    with_comma = texts[texts.str.contains(",")]
    if len(with_comma) and not unambiguous.str.contains(r"\.\d").any():
        raise InputError(
            f"{name}: line {with_comma.index[0]}: the comma in '{with_comma.iloc[0]}' could mark "
            "decimals or thousands; save the numbers with decimal points"
        )
    return False


def parse_numbers(column: pd.Series, decimal_comma: bool, name: str) -> FloatArray:
    """Parse a column of strings as floats, with NaN for missing values."""
    text = column.str.replace("−", "-").str.replace("[\\s'\u00a0\u202f]", "", regex=True)
    thousands_separator, decimal_mark = (".", ",") if decimal_comma else (",", ".")
    pattern = _build_grouped_digits_pattern(thousands_separator) + rf"(?:[{decimal_mark}]\d*)?"
    text = text.mask(text.str.fullmatch(pattern), text.str.replace(thousands_separator, ""))
    numbers = pd.to_numeric(text.str.replace(decimal_mark, "."), errors="coerce")
    is_missing = text.str.lower().isin(_MISSING_VALUE_MARKERS)
    _reject_cells(column, numbers.isna() & ~is_missing, "is not a number", name)
    return numbers.to_numpy(np.float64)


def parse_dates(column: pd.Series, name: str) -> NDArray[np.datetime64]:
    """Parse a column of strings as UTC, inferring the order of day and month from all rows."""
    fields = column.str.extract(r"^(\d\d?)([-/.])(\d\d?)[-/.]\d")
    first, separator, second = pd.to_numeric(fields[0]), fields[1], pd.to_numeric(fields[2])
    day_first = bool((first > 12).any() or (separator == ".").any())
    if not day_first and not (second > 12).any():
        cause = "could be day/month or month/day; write it as year-month-day"
        _reject_cells(column, first.notna() & (first != second), cause, name)
    _reject_cells(column, ~column.str.contains(_DATE_PATTERN), "has no date", name)
    dates = pd.to_datetime(column, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
    _reject_cells(column, dates.isna(), "is not a date", name)
    return dates.dt.tz_localize(None).to_numpy("datetime64[ns]")


def _build_grouped_digits_pattern(separators: str) -> str:
    """Return a pattern for an integer with one of `separators` between groups of three digits."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+"


def _reject_cells(column: pd.Series, is_invalid: pd.Series, cause: str, name: str) -> None:
    """Raise `InputError` for the first invalid cell, if there is one."""
    if is_invalid.any():
        line = is_invalid.idxmax()
        raise InputError(f"{name}: line {line}, column {column.name}: '{column[line]}' {cause}")
