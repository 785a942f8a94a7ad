"""Decoding of CF time coordinates in any calendar, and their conversion to seconds."""

import re
import warnings
from contextlib import suppress
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from oat_na.core.arrays import FloatArray
from oat_na.io.units import convert_to_si, get_conversion_factor

EPOCH = np.datetime64("2000-01-01")

# The range of datetime64[ns], in whole years. Dates outside it, such as the year 1 of a model run
# or the year 0 of a climatology, become seconds since `MODEL_EPOCH`.
MIN_DATE, MAX_DATE = np.datetime64("1678"), np.datetime64("2262")
MODEL_EPOCH = np.datetime64("0001-01-01")

MONTHS_PER_UNIT = {"month": 1, "year": 12, "yr": 12}
TIME_UNITS_PATTERN = re.compile(r"\s*(\w+)\s+since\s+(.*)", re.IGNORECASE)


def decode_times(dataset: xr.Dataset) -> xr.Dataset:
    """Apply `decode_time` to every variable. Closing the result closes `dataset`."""
    decoded = dataset.assign(
        {
            key: time
            for key, variable in dataset.variables.items()
            if (time := decode_time(variable)) is not variable
        }
    )
    decoded.set_close(dataset.close)
    return decoded


def decode_time(time: xr.Variable) -> xr.Variable:
    """Decode a variable with units "UNIT since DATE", or of cftime dates; return any other as is.

    A date of another calendar becomes the Gregorian date with the same year, month and day. A
    February that is longer than the Gregorian one is compressed to fit. Months and years are those
    of the calendar, not UDUNITS' mean lengths.

    Returns
    -------
    xarray.Variable
        datetime64[ns], or numbers with a unit of duration if the dates are out of range or their
        origin or calendar is unknown.
    """
    match = TIME_UNITS_PATTERN.fullmatch(str(time.attrs.get("units", "")))
    attrs = {key: value for key, value in time.attrs.items() if key not in ("units", "calendar")}
    if match and time.dtype.kind in "fiu":
        unit, origin = match[1].lower(), match[2]
        calendar = str(time.attrs.get("calendar", "standard")).lower()
        try:
            with warnings.catch_warnings(action="ignore"):  # cftime warns about years before 1
                dates = _decode_numbers(time.values, unit, origin, calendar)
        except ValueError, OverflowError, TypeError:
            return xr.Variable(time.dims, time.values, attrs | {"units": unit})
    elif time.dtype.kind == "O" and time.size and isinstance(time.values.flat[0], cftime.datetime):
        dates = _convert_to_gregorian(time.values)
    else:
        return time
    if ((dates < MIN_DATE) | (dates >= MAX_DATE)).any():
        seconds = (dates - MODEL_EPOCH) / np.timedelta64(1, "s")
        return xr.Variable(time.dims, seconds, attrs | {"units": "s"})
    return xr.Variable(time.dims, dates.astype("datetime64[ns]"), attrs)


def convert_to_seconds(time: xr.DataArray, name: str) -> FloatArray:
    """Convert dates to seconds since `EPOCH`, and durations or numbers to seconds."""
    if time.dtype.kind == "M":
        return (time.values - EPOCH) / np.timedelta64(1, "s")
    return convert_to_si(time, "s", name).values


def get_slice_seconds(index: xr.DataArray) -> FloatArray | None:
    """Return the time of each slice in seconds.

    Returns None unless `index` has a "time" dimension whose values are all present, and are dates,
    durations or numbers with a time unit.
    """
    if index.dims != ("time",) or "time" not in index.indexes:
        return None
    time = xr.DataArray(decode_time(index["time"].variable), name="time")
    has_unit = time.dtype.kind in "Mm" or get_conversion_factor(time.attrs.get("units", ""), "s")
    if not has_unit or time.isnull().any():
        return None
    return convert_to_seconds(time, "time")


def _decode_numbers(
    values: NDArray, unit: str, origin: str, calendar: str
) -> NDArray[np.datetime64]:
    month_count = MONTHS_PER_UNIT.get(unit.removesuffix("s"))
    if not month_count:
        with suppress(ValueError, OverflowError):  # pandas is exact and fast, but only Gregorian
            coder = xr.coders.CFDatetimeCoder(use_cftime=False)
            attrs = {"units": f"{unit} since {origin}", "calendar": calendar}
            return coder.decode(xr.Variable("time", values.ravel(), attrs)).values.reshape(
                values.shape
            )

    # Model runs and climatologies start at a year 0, which the mixed calendar does not have.
    has_year_zero = True if re.match("0+-", origin) else None
    start = cftime.num2date(0, f"days since {origin}", calendar, has_year_zero=has_year_zero)
    is_valid = np.isfinite(values)
    offsets = values[is_valid].astype(float)
    dates = np.full(values.shape, "NaT", "datetime64[us]")
    if month_count:
        start_date = _convert_to_gregorian(np.array(start))
        start_month = start_date.astype("datetime64[M]")
        whole_months, fraction = np.divmod(offsets * month_count, 1)
        months = start_month + whole_months.astype("timedelta64[M]")
        dates[is_valid] = months + (start_date - start_month) + fraction * _get_month_length(months)
    elif seconds_per_unit := get_conversion_factor(unit, "s"):
        calendar_dates = [
            start + timedelta(seconds=offset * seconds_per_unit) for offset in offsets
        ]
        dates[is_valid] = _convert_to_gregorian(np.array(calendar_dates))
    else:
        raise ValueError(f"'{unit}' is not a unit of time")
    return dates


def _convert_to_gregorian(calendar_dates: NDArray[np.object_]) -> NDArray[np.datetime64]:
    dates = np.empty(calendar_dates.shape, "datetime64[us]")
    for index, date in np.ndenumerate(calendar_dates):
        month = np.datetime64(12 * (date.year - 1970) + date.month - 1, "M")
        elapsed = date - date.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        scale = min(1, _get_month_length(month) / np.timedelta64(date.daysinmonth, "D"))
        dates[index] = month + np.timedelta64(elapsed) * scale
    return dates


def _get_month_length(months: Any) -> Any:
    """Return the length of each datetime64[M] as timedelta64[us]."""
    return (months + np.timedelta64(1, "M")).astype("datetime64[us]") - months
