"""Conversion of a table from any reader to casts."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.formats.cast_columns import (
    FLAG_SUFFIX_PATTERN,
    FLAGGED_VALUES,
    NAME_PATTERNS,
    RAW_SOUND_SPEED,
    REJECTED_FLAGS,
    convert_column,
    parse_flags,
)
from oat_na.io.formats.cast_headers import MAX_DEGREES, parse_header_position, parse_header_time
from oat_na.io.tables import assign_cast_indices
from oat_na.ocean.cast_records import (
    DROPPED_SCANS,
    find_scans_in_air,
    is_continuous_record,
    select_downcasts,
)
from oat_na.ocean.casts import COLUMN_UNITS, Cast, compute_profile
from oat_na.ocean.quality_control import REJECTION_DESCRIPTIONS

CASTAWAY_TIME_PATTERN = r"Cast time \(UTC\)\W+([\d: -]+)"

ATMOSPHERE_LIMITS_DBAR = (9.0, 11.0)  # wider than the records of air pressure at sea level


def parse_table_casts(table: xr.Dataset, name: str, quality_counts: Counter[str]) -> list[Cast]:
    """Split a table into casts.

    Parameters
    ----------
    table : xarray.Dataset
        Variables along "row". The text header in its encoding supplies a position or time that it
        lacks.
    name : str
        Name of the source, for error messages.
    quality_counts : Counter
        Updated with what the reader dropped, and with flagged values and unused scans.

    Returns
    -------
    list of Cast
        One for each group of rows, or for each dive if the rows are an instrument's scans.
    """
    quality_counts.update(table.attrs.get("quality_counts", {}))
    header = table.encoding.get("header", "")
    defaults: dict[Any, Any] = {
        **parse_header_position(header),
        "time": parse_header_time(header, CASTAWAY_TIME_PATTERN),
    }
    all_columns = _parse_columns(table, name, quality_counts)
    labels = _parse_labels(table, quality_counts)
    if "time" in table and "time" not in labels and np.isnat(defaults["time"]):
        quality_counts["tables left undated, because their times are numbers"] += 1
    if not len(labels):
        return [Cast(name, all_columns)]

    casts = []
    for rows in labels.groupby(assign_cast_indices(table)).indices.values():
        has_scan_times = "time" in labels and labels["time"].iloc[rows].nunique() == len(rows) > 1
        if has_scan_times:
            rows = rows[labels["time"].to_numpy()[rows].argsort()]
        columns = {key: values[rows] for key, values in all_columns.items()}
        columns = _remove_atmospheric_pressure(columns, quality_counts)
        dives = [np.arange(len(rows))]
        if has_scan_times or is_continuous_record(columns):
            dives = select_downcasts(columns, quality_counts, split_dives=True)
        for scans in dives:
            # A glider has a position only at the surface, where its scans may not be selected.
            first_valid = {
                key: values.dropna().to_numpy()[0]
                for indices in (rows, rows[scans])
                for key, values in labels.iloc[indices].items()
                if values.notna().any()
            }
            selected = {key: values[scans] for key, values in columns.items()}
            casts.append(Cast(name, selected, **(defaults | first_valid)))
    return casts


def reject_raw_cast(dataset: xr.Dataset, name: str) -> None:
    """Raise `InputError` if a sound-speed field is a cast that needs quality control.

    That is any file in an instrument's format, and a table with another sensor's column from which
    `slices` would drop data.

    Parameters
    ----------
    dataset : xarray.Dataset
    name : str
        Name of the source, for error messages.
    """
    message = (
        f"{name}: is a raw cast; apply quality control with `oat-na slices`, and use its output"
    )
    if "quality_counts" in dataset.attrs:
        raise InputError(message)
    is_profile = set(dataset.dims) == {"row"} and {"depth", "sound_speed"} <= set(dataset)
    has_sensor = not {"temperature", "conductivity", "pressure"}.isdisjoint(dataset)
    if "range" in dataset or not (is_profile and has_sensor):
        return
    counts = Counter[str]()
    if "conductivity" in dataset and not dataset["conductivity"].attrs:
        dataset = dataset.drop_vars("conductivity")
    for cast in parse_table_casts(dataset, name, counts):
        compute_profile(cast, None, counts)
    causes = [FLAGGED_VALUES, DROPPED_SCANS, *REJECTION_DESCRIPTIONS.values()]
    if summary := "; ".join(f"{cause}: {counts[cause]}" for cause in causes if counts[cause]):
        raise InputError(f"{message} ({summary})")


def _parse_labels(table: xr.Dataset, quality_counts: Counter[str]) -> pd.DataFrame:
    """Return each row's position and date where the table has them, with NaN for fill values."""
    labels = pd.DataFrame(index=range(table.sizes["row"]))
    if "time" in table and table["time"].dtype.kind == "M":
        labels["time"] = np.broadcast_to(table["time"].values, len(labels))
    for axis, max_degrees in MAX_DEGREES.items():
        if axis in table and table[axis].dtype.kind in "fiu":
            degrees = np.broadcast_to(table[axis].values, len(labels))
            is_invalid = abs(degrees) > max_degrees
            quality_counts[f"{axis}s dropped as out of range"] += int(is_invalid.sum())
            labels[axis] = np.where(is_invalid, np.nan, degrees)
    return labels


def _parse_columns(
    table: xr.Dataset, name: str, quality_counts: Counter[str]
) -> dict[str, FloatArray]:
    """Return the columns of `COLUMN_UNITS`, with NaN where a column of flags rejects a value."""
    # RBR's "Pressure" includes the atmosphere, and its "Sea pressure" does not.
    sources = {key: key for key in COLUMN_UNITS if key in table} | {
        key: source
        for key, source in (("pressure", "sea_pressure"), ("sound_speed", RAW_SOUND_SPEED))
        if source in table
    }
    if "conductivity" in table and not table["conductivity"].attrs and "salinity" not in table:
        raise InputError(f"{name}: conductivity has no unit; add (mS/cm) or (S/m) to its header")
    if not sources.keys() & {"depth", "pressure"}:
        raise InputError(f"{name}: has neither depth nor pressure")

    columns = {}
    for key, source in sources.items():
        if table[source].dtype.kind not in "fiu":
            raise InputError(f"{name}: {source} must hold numbers, and holds {table[source].dtype}")
        values = table[source].values.astype(float)
        for flag_name in map(str, table):
            if re.fullmatch(rf"(?i)({NAME_PATTERNS[key]}){FLAG_SUFFIX_PATTERN}", flag_name):
                is_flagged = np.isin(parse_flags(table[flag_name].values), REJECTED_FLAGS)
                quality_counts[FLAGGED_VALUES] += int(np.isfinite(values[is_flagged]).sum())
                values[is_flagged] = np.nan
        columns[key] = convert_column(values, key, table[source].attrs.get("units", ""), name)
    return columns


def _remove_atmospheric_pressure(
    columns: dict[str, FloatArray], quality_counts: Counter[str]
) -> dict[str, FloatArray]:
    """Convert total pressure to sea pressure, if the scans in air show that it is total."""
    if "pressure" not in columns:
        return columns
    pressure = columns["pressure"]
    air_pressure = pressure[find_scans_in_air(columns) & np.isfinite(pressure)]
    min_pressure, max_pressure = ATMOSPHERE_LIMITS_DBAR
    if not len(air_pressure) or np.nanmin(pressure) < min_pressure:
        return columns
    atmosphere = np.median(air_pressure)
    if atmosphere > max_pressure:
        return columns
    quality_counts["casts with the atmosphere subtracted from their pressure"] += 1
    return columns | {"pressure": pressure - atmosphere}
