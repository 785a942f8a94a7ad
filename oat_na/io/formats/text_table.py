"""Delimited text tables, with detection of the separator."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.table_rows import (
    MAX_HEADER_LINE_NUMBER,
    MAX_METADATA_LENGTH,
    Header,
    build_table,
    normalize_cell,
    select_header,
)
from oat_na.io.text_files import read_text

SEPARATORS = ",;\t| "
MAX_LINE_LENGTH = 100_000  # below the field size limit of the csv module

_QUOTED_CELL_REGEX = re.compile(r'(?<![^,;\t|\n])"(?:[^"]|"")*+"(?![^,;\t|\n])')
_NUMERIC_CELL_REGEX = re.compile(r"[,;\t|\n] *[-+]?[\d.]+ *[,;\t|]")
_LINE_BREAK_IN_CELL = "\r"  # `read_text` leaves none in the text


def read_table(path: Path) -> xr.Dataset:
    """Read the columns as variables along "row", with line numbers in the coordinate "line"."""
    text = read_text(path).replace("\ufeff", "")  # concatenated files have several
    if re.search(r"[\x01-\x08]", text[:MAX_METADATA_LENGTH]):
        raise InputError(f"{path}: has the suffix of a text table, but is a binary file")
    records = list(_split_records(text))
    candidates = [
        candidate
        for line_number, record in islice(records, MAX_HEADER_LINE_NUMBER)
        for candidate in _list_header_candidates(line_number, record.lstrip("#% "))
    ]
    header = select_header(candidates, str(path))
    header_record = dict(records[:MAX_HEADER_LINE_NUMBER])[header.line_number]
    rows = (
        (line_number, _split_cells(record, header.separator))
        for line_number, record in records
        if record != header_record
    )
    table = build_table(header, rows, str(path))
    table.encoding["header"] = text[:MAX_METADATA_LENGTH]
    return table


def _split_records(text: str) -> Iterator[tuple[int, str]]:
    """Yield each record with the number of its first line. A quoted cell may span lines."""

    def mark_line_breaks(match: re.Match[str]) -> str:
        # Two stray quotes, such as ditto marks, enclose rows of data and not a cell.
        encloses_rows = _NUMERIC_CELL_REGEX.search(match[0])
        return match[0] if encloses_rows else match[0].replace("\n", _LINE_BREAK_IN_CELL)

    line_number = 1
    for record in _QUOTED_CELL_REGEX.sub(mark_line_breaks, text).split("\n"):
        yield line_number, record.replace(_LINE_BREAK_IN_CELL, " ")
        line_number += 1 + record.count(_LINE_BREAK_IN_CELL)


def _list_header_candidates(line_number: int, record: str) -> Iterator[Header]:
    """Split a record in each way that a header may be written."""
    for separator in SEPARATORS.strip(" "):
        yield Header(line_number, _split_cells(record, separator), separator)
    # Over space-separated data, a title may contain single spaces, as "Sound speed (m/s)" does.
    yield Header(line_number, _split_cells(re.sub(r"  +", "\t", record), "\t"), " ")
    yield Header(line_number, _split_cells(re.sub(r" +(?=[(\[])", "", record), " "), " ")


def _split_cells(record: str, separator: str) -> list[str]:
    if separator == " ":
        record = record.replace("\t", " ").strip()
    record = record.replace("\0", "")[:MAX_LINE_LENGTH]
    reader = csv.reader([record], delimiter=separator, skipinitialspace=True)
    return [normalize_cell(cell) for cell in next(reader, [])]
