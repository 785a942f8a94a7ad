"""Column descriptions, units and quality flags that several cast formats have in common."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.units import convert_values
from oat_na.ocean.casts import COLUMN_UNITS

IPTS68_TO_ITS90_DIVISOR = 1.00024  # T68 = 1.00024 T90 over the ocean's temperature range

# An instrument's own sound speed has this name in a table, so that a raw cast is rejected as a
# sound-speed field until `slices` has applied quality control.
RAW_SOUND_SPEED = "raw_sound_speed"

# Suspect, bad and missing, in the schemes of WOCE, Argo, OceanSITES and QARTOD alike.
REJECTED_FLAGS = (3, 4, 9)
FLAGGED_VALUES = "values dropped for their quality flags"
FLAG_SUFFIX_PATTERN = r"_?(qc|qf|flag|qc_flag|quality_flag|quality_control|flag_w)"

# Patterns for the start of Sea-Bird's and Sippican's column descriptions. "Depth, NMEA" is the
# ship's echo sounder.
DESCRIPTION_PATTERNS = {
    "pressure": r"pressure(?!.*temp)",
    "depth": r"depth(?!.*nmea)",
    "temperature": r"temperature",
    "potential_temperature": r"potential temperature",
    "conservative_temperature": r"conservative temperature",
    "conductivity": r"conductivity",
    "salinity": r"(practical )?salinity",
    "absolute_salinity": r"absolute salinity",
    "sound_speed": r"sound (velocity|speed)",
}
_DERIVED_DESCRIPTION_PATTERN = r"diff|anom|gradient|volt|freq"

# Patterns for whole variable names in lower case, where nothing else identifies a variable.
NAME_PATTERNS = {
    "depth": r"depth|deph|z",
    "pressure": r"(ctd_?|sea_)?(pressure|pres|prs)",
    "temperature": r"(ctd_?)?(temperature|temp|tmp)",
    "potential_temperature": r"potential_temperature|ptemp|theta|thetao",
    "conservative_temperature": r"conservative_temperature",
    "conductivity": r"conductivity|cndc|cond",
    "salinity": r"(ctd_?|practical_)?(salinity|sal|psal|salt|so)",
    "absolute_salinity": r"absolute_salinity",
    "sound_speed": r"sound_?(speed|velocity)|svel",
    "latitude": r"latitude|lat",
    "longitude": r"longitude|lon",
    "time": r"time|juld",
}


def identify_columns(descriptions: list[str]) -> dict[str, int]:
    """Map each known quantity to the index of the first column that describes it."""
    indices: dict[str, int] = {}
    for index, description in enumerate(map(str.lower, descriptions)):
        for key, pattern in DESCRIPTION_PATTERNS.items():
            if re.match(rf"(?!.*({_DERIVED_DESCRIPTION_PATTERN})){pattern}", description):
                indices.setdefault(key, index)
    return indices


def parse_row(
    cells: list[str], indices: Iterable[int], column_count: int, path: Path, line_number: int
) -> list[float]:
    """Parse the cells at `indices` of a row that must have `column_count` cells."""
    message = f"{path}: line {line_number} is not {column_count} numbers; is the file truncated?"
    if len(cells) != column_count:
        raise InputError(message)
    try:
        return [float(cells[index].replace(",", ".")) for index in indices]
    except ValueError:
        raise InputError(message) from None


def convert_column(values: FloatArray, key: str, unit: str, name: str) -> FloatArray:
    """Convert to `COLUMN_UNITS[key]` from a unit such as "ft", "ITS-68, deg C" or "" for none."""
    is_ipts68 = re.search(r"(?i)ts[-_ ]?68", unit)
    unit = re.sub(r"(?i)\(?ip?ts[-_ ]?(68|90)\)?", "", unit).strip(", ").split(",")[-1].strip()
    if unit and COLUMN_UNITS[key]:
        values = convert_values(values, unit, COLUMN_UNITS[key], f"{name}: {key}")
    return values / IPTS68_TO_ITS90_DIVISOR if is_ipts68 else values


def parse_description_unit(description: str) -> str:
    """Return the unit for `convert_column` from "temperature, IPTS-68 [deg C]" or similar."""
    brackets = re.search(r"\[(.*?)]", description) or re.search(r"\((.*?)\)", description)
    return ("ITS-68, " if "ts-68" in description.lower() else "") + (
        brackets[1] if brackets else ""
    )


def parse_flags(flags: NDArray[Any]) -> FloatArray:
    """Convert quality flags in numbers, strings or bytes to floats, with NaN for blanks."""
    if flags.dtype.kind in "fiub":
        return flags.astype(float)
    codes, labels = pd.factorize(flags.ravel(), use_na_sentinel=False)
    texts = [label.decode("latin-1") if isinstance(label, bytes) else label for label in labels]
    return pd.to_numeric(np.array(texts, object), errors="coerce")[codes].reshape(flags.shape)


def decode_dates(variable: xr.Variable) -> xr.Variable:
    """Decode CF times, with NaT where they are not dates in the standard calendar."""
    try:
        decoded = xr.coders.CFDatetimeCoder(use_cftime=False).decode(variable).load()
    except ValueError, OverflowError:
        decoded = variable
    if decoded.dtype.kind != "M":
        return xr.Variable(variable.dims, np.full(variable.shape, np.datetime64("NaT", "ns")))
    return xr.Variable(variable.dims, decoded.values)


def build_cast_table(
    columns: dict[str, FloatArray], coords: Mapping[str, Any], quality_counts: Counter[str]
) -> xr.Dataset:
    """Build the table that a reader returns.

    Parameters
    ----------
    columns : dict of str to ndarray
        Values with the keys and units of `COLUMN_UNITS`.
    coords : mapping
        Any of "latitude", "longitude", "time" and "cast", as scalars or along "row".
    quality_counts : Counter
        What the reader dropped. It becomes the attribute `quality_counts`.

    Returns
    -------
    xarray.Dataset
        The columns along the dimension "row".
    """
    table = xr.Dataset(coords=coords, attrs={"quality_counts": quality_counts})
    for key, values in columns.items():
        variable_name = RAW_SOUND_SPEED if key == "sound_speed" else key
        table[variable_name] = ("row", values, {"units": COLUMN_UNITS[key]})
    return table
