"""Tables given as pandas data frames."""

import pandas as pd
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.cells import parse_dates
from oat_na.io.column_titles import KNOWN_COLUMNS, parse_titles


def parse_data_frame(frame: pd.DataFrame, name: str) -> xr.Dataset:
    """Convert the columns and any named index of a data frame to a table, with times in UTC."""
    frame = frame.reset_index(drop=not any(frame.index.names))
    table = xr.Dataset()
    keys, units = parse_titles(map(str, frame.columns))
    for key, unit, (_, column) in zip(keys, units, frame.items(), strict=True):
        if key in KNOWN_COLUMNS and key in table:
            raise InputError(f"{name}: has two columns for '{key}'")
        if key == "time" and column.dtype.kind in "OM":  # strings, or dates in any time zone
            table[key] = ("row", parse_dates(column.astype(str), name))
        elif key:
            table[key] = ("row", column.to_numpy(), {"units": unit} if unit else {})
    return table
