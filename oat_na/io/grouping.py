"""Grouping of picks into slices, and of the picks of a slice into pings."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import BoolArray, IntArray
from oat_na.core.errors import InputError
from oat_na.core.slice_index import SLICE_DIMS, get_slice_index
from oat_na.io.geometry import RAY_VARIABLES
from oat_na.io.reading import describe_location
from oat_na.io.tables import NUMERIC_COLUMNS
from oat_na.io.times import convert_to_seconds
from oat_na.io.units import get_conversion_factor

DEFAULT_WINDOW = "2min"  # shorter than the ocean's buoyancy period, yet several shots of a survey
MAX_ROWS_PER_SHOT = 8  # a moving source is heard by up to this many receivers at one time stamp
MIN_PICKS_PER_RAY = 1.5  # above this mean, repeated rays are pings and not occasional duplicates


def group_into_slices(
    measured: xr.DataArray,
    dataset: xr.Dataset,
    window: str | None,
    is_table: bool,
    is_moving: bool,
    name: str,
) -> tuple[IntArray, xr.DataArray, str | None]:
    """Group the travel times `measured` by `sample`, by `time` or by a time `window`.

    A table gets a default window if its time stamps are those of single picks, or of single shots
    of instruments that move.

    Returns
    -------
    flat_index : ndarray
        (slice, slot): flat indices into `measured`, padded with −1.
    index : DataArray
        The slice dimension, with its coordinates.
    window : str or None
        The window that was applied.
    """
    flat_index = np.arange(measured.size).reshape(len(measured), -1)
    if not (is_table or window):
        return flat_index, get_slice_index(measured), None
    keys = [key for key in SLICE_DIMS if key in dataset.variables]
    has_time = "time" in keys and (is_table or dataset["time"].dims == measured.dims[:1])
    if window and not has_time:
        raise InputError(f"{name}: has no time, so its picks cannot be grouped by a window")
    if not keys:
        return flat_index.T, xr.DataArray([0], dims="sample"), None

    column = dataset["time" if window else keys[0]]
    values = np.broadcast_to(column.values, len(flat_index))
    if (is_missing := pd.isna(values)).any():
        location = describe_location(column, is_missing)
        raise InputError(f"{name}: {column.name} is missing at {location}")
    # Text labels keep the order of the file, so that s10 follows s9.
    group, labels = pd.factorize(values, sort=values.dtype.kind not in "OU")
    max_row_count = MAX_ROWS_PER_SHOT if is_moving and len(labels) > 1 else 2
    if column.name == "time" and (window or max_row_count * len(labels) > len(values)):
        if column.dtype.kind in "fiu" and "units" not in column.attrs:
            raise InputError(
                f"{name}: its times must be grouped by a window, and have no unit; write them as "
                "dates, or name the unit, as in 'time (s)'"
            )
        window = window or DEFAULT_WINDOW
        window_index = convert_to_seconds(column, name) // parse_duration(window)
        group = np.unique(np.broadcast_to(window_index, len(flat_index)), return_inverse=True)[1]
        labels = pd.Series(values).groupby(group).mean().to_numpy()
    slot = pd.Series(group).groupby(group).cumcount().to_numpy()
    grouped = np.full((len(labels), slot.max() + 1, flat_index.shape[1]), -1)
    grouped[group, slot] = flat_index
    coords = {column.name: (column.name, labels, column.attrs)}
    if column.name == "sample" and "time" in keys and dataset["time"].dims == column.dims:
        start_times = pd.Series(dataset["time"].values).groupby(group).min().to_numpy()
        coords["time"] = ("sample", start_times, dataset["time"].attrs)
    index = xr.DataArray(np.arange(len(labels)), coords, [column.name])
    return grouped.reshape(len(labels), -1), index, window


def number_pings(
    dataset: xr.Dataset,
    is_filled: BoolArray,
    ray_index: IntArray,
    gather_slots: Callable[[xr.DataArray], np.ndarray],
    name: str,
) -> IntArray:
    """Assign each (slice, slot) to a ping of its slice; all to ping 0 unless rays are repeated.

    Picks that share a `ping` and a `time` belong together. Without those, the nth pick of each ray
    belongs to the nth ping.
    """
    ping_index = np.zeros_like(ray_index)
    if not _has_repeated_rays(ray_index[:100], is_filled[:100]):
        return ping_index
    columns = set(map(str, dataset.variables)) if "line" in dataset.coords else set()
    unknown = columns - {*NUMERIC_COLUMNS, *RAY_VARIABLES, "line"}
    if unknown and not columns & {*SLICE_DIMS, "ping"}:
        raise InputError(
            f"{name}: repeats its rays, and has no time, sample or ping column to say why; if one "
            f"of {', '.join(sorted(unknown))} does, rename it"
        )
    picks = pd.DataFrame({"slice": is_filled.nonzero()[0], "ray": ray_index[is_filled]})
    for key in ("time", "ping"):
        if key in dataset.variables or key in dataset["travel_time"].dims:
            picks[key] = gather_slots(dataset[key])[is_filled]
    label = picks.groupby([key for key in picks if key != "ray"]).ngroup()
    label -= label.groupby(picks["slice"]).transform("min")
    occurrence = picks.groupby(["slice", "ray"]).cumcount()
    has_duplicates = picks.assign(label=label).duplicated(["slice", "ray", "label"]).any()
    is_staggered = label.max() > 2 * (occurrence.max() + 1)  # the rays of a ping differ in time
    ping_index[is_filled] = occurrence if has_duplicates or is_staggered else label
    return ping_index


def parse_duration(text: str) -> float:
    """Convert a duration such as "10min" to seconds."""
    unit = text.lstrip("0123456789. ")
    try:
        seconds = float(text.removesuffix(unit)) * (get_conversion_factor(unit, "s") or 0)
    except ValueError:
        seconds = 0
    if not seconds:
        raise InputError(f"'{text}' is not a span of time; write it like 30s, 10min or 2h")
    return seconds


def _has_repeated_rays(ray_index: IntArray, is_filled: BoolArray) -> bool:
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(ray_index, axis=1)), axis=1)
    return bool(is_filled.sum() >= MIN_PICKS_PER_RAY * distinct_counts.sum())
