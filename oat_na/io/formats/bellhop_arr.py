"""Bellhop's ASCII arrivals file (.arr) as a ray table."""

from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.formats.bellhop_beams import BEAM_COLUMN_COUNT, extract_eigenrays
from oat_na.io.formats.list_directed import MAX_COUNT, ListDirectedParser
from oat_na.io.text_files import read_decompressed

_VARIABLE_NAMES = (
    "source_range",
    "source_depth",
    "receiver_range",
    "receiver_depth",
    "amplitude",
    "travel_time",
    "launch_angle",
    "surface_bounces",
    "bottom_bounces",
)


def read_arr(path: Path) -> xr.Dataset:
    """Read an ASCII .arr file, with or without the "2D" header of newer Bellhop versions.

    Parameters
    ----------
    path : Path
        The file.

    Returns
    -------
    xr.Dataset
        One `row` for each eigenray: positions in m, `travel_time` in s, `launch_angle` in degrees
        above the horizontal, `amplitude` and the bounce counts.
    """
    if b"\0\0\0" in read_decompressed(path, 4):  # the length of the first unformatted record
        raise InputError(f"{path}: is binary (run type 'a'); rerun Bellhop with run type A")
    parser = ListDirectedParser(path)
    frequency, source_depths, receivers = _read_header(parser)
    endpoints, beam_tables = [], []
    for source_depth in source_depths:
        parser.read_count("arrivals", min_count=0)  # the maximum over the receivers
        for receiver_depth, receiver_range in receivers:
            beam_count = parser.read_count("arrivals", min_count=0)
            beams = [
                parser.read_numbers("an arrival", BEAM_COLUMN_COUNT) for _ in range(beam_count)
            ]
            if beams and receiver_range != 0:
                endpoints.append((0, source_depth, receiver_range, receiver_depth))
                beam_tables.append(np.array(beams))
    rows = [
        (*ends, *eigenray)
        for ends, eigenrays in zip(
            endpoints, extract_eigenrays(beam_tables, frequency), strict=True
        )
        for eigenray in eigenrays
    ]
    if not rows:
        raise InputError(f"{path}: contains no arrivals")
    columns = zip(_VARIABLE_NAMES, np.transpose(rows), strict=True)
    return xr.Dataset({name: ("row", column) for name, column in columns}, attrs={"earth": "flat"})


def _read_header(parser: ListDirectedParser) -> tuple[float, FloatArray, list[tuple[float, float]]]:
    """Return the frequency in Hz, the source depths, and each receiver's depth and range in m."""
    names = ("source depths", "receiver depths", "receiver ranges")
    dimensions = parser.read_string()
    if dimensions == "3D":
        raise parser.build_error("the arrivals of Bellhop3D are not supported")
    if dimensions == "2D":
        (frequency,) = parser.read_numbers("the frequency", 1)
        source_depths, depths, ranges = map(parser.read_inline_vector, names)
    else:
        parser.line_number = 0
        frequency, *counts = parser.read_numbers("the header", 4)
        if not all(1 <= count <= MAX_COUNT for count in counts):
            raise parser.build_error(f"the numbers of instruments must be from 1 to {MAX_COUNT}")
        source_depths, depths, ranges = map(
            parser.read_numbers, names, map(int, counts), strict=True
        )
    if frequency <= 0:
        raise InputError(f"{parser.path}: the frequency is {frequency:g} Hz, and must be positive")

    # An irregular grid pairs depths with ranges. Only the number of arrival counts reveals it.
    count_line_count = sum(line.strip().isdigit() for line in parser.lines[parser.line_number :])
    if len(depths) == len(ranges) and count_line_count == len(source_depths) * (1 + len(ranges)):
        return frequency, source_depths, list(zip(depths, ranges, strict=True))
    return frequency, source_depths, list(product(depths, ranges))
