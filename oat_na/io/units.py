"""The units that input files may use, and their conversion.

A table of instrument spellings comes first, because SI reads some of them differently ("db" for
decibar, "ms/cm" for mS/cm). Any other UDUNITS expression is parsed by pint, whose registry takes
0.4 s to load. `is_unit` uses only the table, so that the "y" of "source_y" is not a year.
"""

import re
from functools import cache

import numpy as np
import xarray as xr
lazy from cf_xarray.units import units as unit_registry

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError

# Spellings are case-folded and singular.
_LENGTH_FACTORS = {
    **dict.fromkeys(("m", "metre", "meter"), 1.0),
    **dict.fromkeys(("km", "kilometre", "kilometer"), 1e3),
    **dict.fromkeys(("ft", "feet"), 0.3048),
    "cm": 0.01,
}
_FACTORS_BY_TARGET_UNIT = {
    "m": _LENGTH_FACTORS,
    "s": {
        **dict.fromkeys(("ns", "nanosecond"), 1e-9),
        **dict.fromkeys(("us", "μs", "microsecond"), 1e-6),
        **dict.fromkeys(("ms", "msec", "millisecond"), 1e-3),
        **dict.fromkeys(("s", "sec", "second"), 1.0),
        **dict.fromkeys(("min", "minute"), 60.0),
        **dict.fromkeys(("h", "hr", "hour"), 3600.0),
        **dict.fromkeys(("d", "day"), 86400.0),
    },
    "m/s": {
        f"{length}/{second}": factor
        for length, factor in _LENGTH_FACTORS.items()
        for second in ("s", "sec", "second")
    },
    "dbar": {
        **dict.fromkeys(("dbar", "db", "decibar"), 1.0),
        "bar": 10.0,
        **dict.fromkeys(("mbar", "mb", "hpa"), 0.01),
        "pa": 1e-4,
        "kpa": 0.1,
        "mpa": 100.0,
        "psi": 0.689476,
    },
    "mS/cm": {
        **dict.fromkeys(("us/cm", "μs/cm", "microsiemen/centimeter"), 1e-3),
        "ms/cm": 1.0,
        "s/m": 10.0,
    },
}
# (offset, factor), where degC = (value - offset) * factor.
_TEMPERATURE_SCALES = {
    **dict.fromkeys(("c", "celsius"), (0.0, 1.0)),
    **dict.fromkeys(("k", "kelvin"), (273.15, 1.0)),
    **dict.fromkeys(("f", "fahrenheit"), (32.0, 5 / 9)),
}
_SALINITY_UNITS = ("psu", "ppt", "g/kg")

# UDUNITS may scale a unit and shift its origin: "0.01 degC", "K @ 273.15".
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SCALED_UNIT_PATTERN = re.compile(
    rf"\s*(?:({_NUMBER})[ *]+)?(.*?)(?:@\s*({_NUMBER}))?\s*", re.DOTALL
)


def get_conversion_factor(unit: str, target_unit: str) -> float | None:
    """Return the size of `unit` in `target_unit`, or None if it is unknown or incompatible.

    `target_unit` is "m", "s", "m/s", "dbar" or "mS/cm".
    """
    if factor := _get_tabulated_factor(unit, target_unit):
        return factor
    conversion = _parse_conversion(unit, target_unit)
    return conversion[1] if conversion else None


def convert_values(values: FloatArray, unit: str, target_unit: str, name: str) -> FloatArray:
    """Convert the values of the variable `name` to `target_unit`, which may also be "degC"."""
    match = _SCALED_UNIT_PATTERN.fullmatch(unit)
    assert match
    scale, base_unit, origin = match.groups()
    if target_unit == "degC":
        conversion = _get_temperature_scale(base_unit) or _parse_conversion(base_unit, target_unit)
    else:
        factor = get_conversion_factor(base_unit, target_unit)
        conversion = (0.0, factor) if factor else None
    if conversion is None or not float(scale or 1):
        raise InputError(f"{name} has units '{unit}', which do not convert to {target_unit}")
    offset, factor = conversion
    return ((values + float(origin or 0)) * float(scale or 1) - offset) * factor


def convert_to_si(variable: xr.DataArray, target_unit: str, file: str) -> xr.DataArray:
    """Convert a variable to float64 in `target_unit`, with depth positive down.

    A variable without a `units` attribute is assumed to be in `target_unit`.
    """
    name, unit = variable.name, str(variable.attrs.get("units") or target_unit)
    if variable.dtype.kind == "m":
        variable, unit = variable / np.timedelta64(1, "s"), "s"
    if variable.dtype.kind not in "fiu":
        raise InputError(f"{file}: {name} must hold numbers, and holds {variable.dtype}")
    values = convert_values(
        variable.values.astype(np.float64), unit, target_unit, f"{file}: {name}"
    )
    if str(variable.attrs.get("positive")).lower() == "up":
        values = -values
    attrs = {"units": "m s-1" if target_unit == "m/s" else target_unit}
    return xr.DataArray(values, variable.coords, variable.dims, name, attrs)


def is_unit(text: str) -> bool:
    """Test whether `text` is a known unit of any quantity."""
    if text.lower() in _SALINITY_UNITS or _get_temperature_scale(text):
        return True
    return any(_get_tabulated_factor(text, target_unit) for target_unit in _FACTORS_BY_TARGET_UNIT)


def _get_tabulated_factor(unit: str, target_unit: str) -> float | None:
    unit = re.sub(r"(?<=[a-z]{3})s\b", "", unit.strip().casefold())  # "meters" to "meter"
    unit = re.sub(r"[ .*·]*(s|sec|second|c?m)(\^|\*\*)?(-1|⁻¹)$", r"/\1", unit)  # "m s-1" to "m/s"
    unit = re.sub(r"\s*(/|\bper\b)\s*", "/", unit)
    return _FACTORS_BY_TARGET_UNIT[target_unit].get(unit)


def _get_temperature_scale(unit: str) -> tuple[float, float] | None:
    unit = unit.lower().replace("℃", "c")
    scale_name = re.sub(r"deg(rees?)?|(its-?)?90|[^a-z\d/]", "", unit)
    if not scale_name and "90" in unit:  # "ITS-90" alone means degrees Celsius
        scale_name = "c"
    return _TEMPERATURE_SCALES.get(scale_name)


@cache
def _parse_conversion(unit: str, target_unit: str) -> tuple[float, float] | None:
    """Parse a UDUNITS expression to (offset, factor), where target = (value - offset) * factor."""
    if not unit.strip():
        return None
    # Unlike pint, UDUNITS multiplies by "." and ignores the case of names, though not of symbols.
    unit = re.sub(r"\.(?=[A-Za-z])", " ", unit)
    unit = re.sub(r"[A-Za-z]{5,}", lambda name: name[0].lower(), unit)
    try:
        zero, one = unit_registry.Quantity([0.0, 1.0], unit).m_as(target_unit)
    except Exception:  # pint passes on the assorted errors of its tokenizer and evaluator
        return None
    return float(-zero / (one - zero)), float(one - zero)
