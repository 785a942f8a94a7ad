"""The position and time in the text header of a cast, as instruments and operators write them."""

import re

import numpy as np
import pandas as pd

MAX_DEGREES = {"latitude": 90, "longitude": 360}

# Label, and the positive and negative hemisphere.
_AXES = {
    "latitude": (r"lat(?:itude)?", ("north", "south")),
    "longitude": (r"lon(?:g|gitude)?", ("east", "west")),
}
# In order of precedence. A GPS feed beats a typed comment, which may follow another on its line.
_LABEL_PREFIXES = (r"^\W*NMEA ", r"^\W*(?:(?:Start|GPS|Station) )?", r"^\W*lat.*?\b")
_UNIT_WORD_PATTERN = r"(?<![a-z])(?:deg(?:rees?)?|min(?:utes?)?|sec(?:onds?)?|d|o)(?![a-z])\.?"

VALID_YEARS = range(1900, 2200)  # any other year is from a clock that was never set


def parse_header_position(header: str) -> dict[str, float]:
    """Return the "latitude" and "longitude" in a header, in degrees, or NaN where absent."""
    position = {}
    for axis, (label, _) in _AXES.items():
        texts = (
            text
            for prefix in _LABEL_PREFIXES
            for text in re.findall(rf"(?im){prefix}{label}\b *(?:[(\[].*?[)\]])?(.*)", header)
        )
        angles = (_parse_angle(text, axis) for text in texts)
        position[axis] = next((angle for angle in angles if np.isfinite(angle)), np.nan)
    return position


def parse_header_time(header: str, *patterns: str) -> np.datetime64:
    """Parse the space-joined groups of the first pattern that gives a valid time, or return NaT."""
    for pattern in patterns:
        if match := re.search(pattern, header):
            # Some Sea-Bird software prints C's tm_year, in which 108 is 2008.
            text = re.sub(
                r" (1\d\d) ", lambda year: f" {1900 + int(year[1])} ", " ".join(match.groups())
            )
            time = pd.to_datetime(text, format="mixed", errors="coerce")
            if time.year in VALID_YEARS and not re.search(r" 0\d{3} ", text):
                return time.as_unit("ns").to_datetime64()
    return np.datetime64("NaT", "ns")


def _parse_angle(text: str, axis: str) -> float:
    """Parse degrees with optional minutes, seconds and hemisphere, or return NaN.

    A longitude in degrees and minutes with neither sign nor hemisphere is ambiguous, and gives NaN.
    """
    hemispheres, max_degrees = _AXES[axis][1], MAX_DEGREES[axis]
    text = re.sub(_UNIT_WORD_PATTERN, " ", text.lower().replace("−", "-"))
    hemisphere = "|".join(f"{word}|{word[0]}" for word in hemispheres)
    match = re.match(
        rf"[^a-z\d-]*({hemisphere})?[^a-z\d-]*(-?)(\d[^a-z(]*)(?:({hemisphere})(?![a-z]))?", text
    )
    if not match:
        return np.nan
    prefix, sign, digits, suffix = match.groups()
    if "." not in digits:
        digits = re.sub(r",(\d+)(\D*)$", r".\1\2", digits)  # a decimal comma
    # Only the last field has a fraction, so any number after one is not part of the angle.
    fields = [float(field) for field in re.findall(r"\d+(?:\.\d+)?", digits)][:3]
    del fields[1 + next((index for index, field in enumerate(fields) if field % 1), 2) :]
    letter = (prefix or suffix or "")[:1]
    if len(fields) == 1 and letter and fields[0] > max_degrees:
        fields = list(divmod(fields[0], 100))  # NMEA's ddmm.mm
    magnitude = sum(field / 60**index for index, field in enumerate(fields))
    is_ambiguous = axis == "longitude" and len(fields) > 1 and not (letter or sign)
    if is_ambiguous or magnitude > max_degrees or max(fields[1:], default=0) > 60:
        return np.nan
    return -magnitude if sign or letter == hemispheres[1][0] else magnitude
