"""Parsing of the titles of table columns into variable names and units."""

import re
from collections.abc import Iterable

from oat_na.io.tables import NUMERIC_COLUMNS
from oat_na.io.units import is_unit

KNOWN_COLUMNS = (
    *NUMERIC_COLUMNS,
    "time",
    "date",
    "sample",
    "ping",
    "path",
    "source",
    "receiver",
    "earth",
)

# Keys are column titles in lower case, without punctuation or spaces.
_STANDARD_NAMES = {name.replace("_", ""): name for name in NUMERIC_COLUMNS}
_BOUNCES_PATTERN = r"(bounces?|bnc|reflections?)(count)?"
_ROLE_PATTERNS = {
    "source": "(source|src|tx|transmitter)",
    "receiver": "(receiver|rcv|rx|hydrophone)",
}
_AXIS_PATTERNS = {"latitude": "lat(itude)?", "longitude": "lon(g|gitude)?"}
# Patterns for such keys. They apply only if no column has the standard name.
_ALIAS_PATTERNS = {
    "sound_speed": r"(sound)?(speed|vel|velocity)|speedofsound|ssp|sv|svp|svel|sos",
    "salinity": r"sal|psal|practicalsalinity",
    "temperature": r"temp",
    "pressure": r"pres",
    "depth": r"z",
    "travel_time": r"owtt|onewaytraveltime",
    "travel_time_std": r"traveltime(sigma|sd|stdev|stddev|uncertainty)",
    "surface_bounces": rf"(n|num)?(surface|surf|top){_BOUNCES_PATTERN}",
    "bottom_bounces": rf"(n|num)?(bottom|bot){_BOUNCES_PATTERN}",
    **_AXIS_PATTERNS,
    **{
        f"{role}_{axis}": role_pattern + _AXIS_PATTERNS.get(axis, axis)
        for role, role_pattern in _ROLE_PATTERNS.items()
        for axis in ("range", "depth", "x", "y", *_AXIS_PATTERNS)
    },
}
_ALIAS_REGEX = re.compile("|".join(f"(?P<{key}>{value})" for key, value in _ALIAS_PATTERNS.items()))
_TIME_TITLE_PATTERN = (
    r"(transmit|transmission|ping|shot|tx)?(time|datetime|timestamp|epoch|utc)(utc|gmt|z)?"
)


def parse_titles(titles: Iterable[str]) -> tuple[list[str], list[str]]:
    """Convert the titles of a header to variable names and units.

    Parameters
    ----------
    titles : iterable of str
        Such as "Travel time (ms)" or "travel_time_ms".

    Returns
    -------
    names : list of str
        Such as "travel_time". An unknown title is converted to snake case.
    units : list of str
        Such as "ms", or "" if the title has no unit.
    """
    parsed = [_parse_title(title) for title in titles]
    original_names = {name for name, _ in parsed}

    def resolve_alias(name: str) -> str:
        match = _ALIAS_REGEX.fullmatch(name.replace("_", ""))
        standard_name = match and match.lastgroup
        return standard_name if standard_name and standard_name not in original_names else name

    names = [resolve_alias(name) for name, _ in parsed]
    # A CTD lists its own thermistor before those inside its other sensors.
    if "salinity" in names or "conductivity" in names:
        for index in [index for index, name in enumerate(names) if name == "temperature"][1:]:
            names[index] = f"temperature_{index}"
    # In a cast, "c" is conductivity.
    if {"c", "depth"} <= {*names} and {"sound_speed", "temperature", "t"}.isdisjoint(names):
        names[names.index("c")] = "sound_speed"
    return names, [unit for _, unit in parsed]


def normalize_title(title: object) -> str:
    """Return a title or label in lower case, without punctuation or spaces."""
    return re.sub(r"[\W_]", "", str(title).lower())


def _is_quantity(title: str) -> bool:
    key = normalize_title(title)
    is_alias = _ALIAS_REGEX.fullmatch(key) or re.fullmatch(_TIME_TITLE_PATTERN, key)
    return bool(is_alias) or key in (*_STANDARD_NAMES, "c", "sample")


def _parse_title(title: str) -> tuple[str, str]:
    name, unit = title.lower(), ""
    if match := re.fullmatch(r"(.*?)\s*[(\[](.*)[)\]]", name):
        name, unit = match.groups()
    elif match := re.fullmatch(r"(.+?)[ _/,]+([^ _]+(?:_s)?)", name):
        suffix = match[2].replace("_", "/")
        if _is_quantity(match[1]) and is_unit(suffix):  # "snr_db" keeps its name
            name, unit = match[1], suffix
    key = normalize_title(name)
    if re.fullmatch(_TIME_TITLE_PATTERN, key):
        return "time", unit
    return _STANDARD_NAMES.get(key, re.sub(r"\W+", "_", name).strip("_")), unit
