"""Recognition of path and instrument labels that are stored under other names.

An ignored label column changes the problem: picks become unlabelled peaks, or several receivers
become one. Such a column is therefore either recognized, or rejected by name.
"""

import re

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.rays import PATH_COUNTS, ROLES
from oat_na.core.slice_index import SLICE_DIMS
from oat_na.io.column_titles import normalize_title

# The patterns match names and values in lower case, without punctuation or spaces.
_PATH_NAME_PATTERN = (
    r"(arrival|ray|eigenray|path|raypath|multipath)(type|kind|name|label|class|code|id)?"
    r"|(n|num)?(bounces?|reflections?)(count)?"
)
_PATH_VALUE_PATTERNS = {
    "direct": r"d|dp|direct(path|arrival|ray)?",
    "surface": r"s|sr|surf(ace)?(bounced?|reflected|reflection)?(path|arrival|ray)?",
    "first": r"first(path|arrival|ray|peak)?",
}
_MEASUREMENT_PATTERN = r"\d[.,]0*[1-9]|\d:\d"  # a fraction or a time of day is not a label
_ID_SUFFIX_PATTERN = r"(id|no|nr|num|number|name|index|idx|label|serial|sn)?"
_ROLE_NAME_PATTERNS = {
    "source": r"source|src|tx|transmitter|projector|emitter|pinger",
    "receiver": r"receiver|rcv|rcvr|recv|rec|rx|hydrophone|hyd|phone|channel|chan|ch|element",
}
_EITHER_ROLE_NAME_PATTERN = r"transponder|beacon|instrument|sensor|transducer|transceiver"
_MOORING_NAME_PATTERN = r"mooring|array|vla|buoy"


def standardize_labels(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Add the variables `path`, `source` and `receiver` where other variables hold their values.

    Parameters
    ----------
    dataset : xr.Dataset
        Arrivals or a geometry. Only its label and position variables are loaded.
    name : str
        The name of `dataset` in error messages.

    Returns
    -------
    xr.Dataset
        A shallow copy, if any variable was added or renamed.
    """
    if "path" in dataset.variables:
        if dataset["path"].dims == ("row",):
            dataset = _rename_path_variable(dataset, "path")
    elif {"surface_bounces", "ray_id"}.isdisjoint(dataset.variables) and (
        key := _find_path_variable(dataset, name)
    ):
        dataset = _rename_path_variable(dataset, key)
    if len(dataset.dims) == 1:
        dataset = _add_instrument_labels(dataset, name)
    return dataset


def _parse_path_label(value: str) -> str:
    """Return the standard spelling of a path label, or `value` if it is none."""
    text = normalize_title(value)
    matches = (
        path for path in PATH_COUNTS if re.fullmatch(_PATH_VALUE_PATTERNS.get(path, path), text)
    )
    return next(matches, value)


def _rename_path_variable(dataset: xr.Dataset, key: str) -> xr.Dataset:
    values, inverse = np.unique(dataset[key].values.astype(str), return_inverse=True)
    labels = np.array([_parse_path_label(value) for value in values], str)[inverse]
    return dataset.assign({key: (dataset[key].dims, labels)}).rename({key: "path"})


def _find_path_variable(dataset: xr.Dataset, name: str) -> str | None:
    """Return the variable whose name or values show that it states the path of each pick."""
    errors = []
    for key, variable in dataset.variables.items():
        has_path_name = re.fullmatch(_PATH_NAME_PATTERN, normalize_title(key))
        is_text = variable.dtype.kind in "OSUT"
        if key in ROLES or not (is_text or (has_path_name and key not in dataset.dims)):
            continue
        values = [str(value) for value in pd.unique(variable.values.astype(str).ravel())]
        unknown = [value for value in values if _parse_path_label(value) not in PATH_COUNTS]
        # Single letters, or "surface" alone, could be quality flags or the type of a platform.
        has_path_values = any(_parse_path_label(one) == "direct" for one in values if len(one) > 2)
        if (has_path_name or has_path_values) and not unknown:
            return str(key)
        is_measurement = any(re.search(_MEASUREMENT_PATTERN, value) for value in values)
        if has_path_values or (has_path_name and not is_measurement):
            errors.append(
                f"{name}: '{key}' seems to state the path, but has the value '{unknown[0]}'. Use "
                f"{' or '.join(PATH_COUNTS)}, or give surface_bounces and bottom_bounces, or a "
                f"ray_id. If the picks are unlabelled, remove '{key}'"
            )
        elif not unknown and any(len(value) > 2 for value in values):
            errors.append(
                f"{name}: '{key}' has the path label '{values[0]}'. Rename it to path, or remove "
                "it if the picks are unlabelled"
            )
    if errors:
        raise InputError(errors[0])
    return None


def _add_instrument_labels(table: xr.Dataset, name: str) -> xr.Dataset:
    """Identify each role that has no column by the columns that are named after instruments."""

    def find_columns(pattern: str) -> list[str]:
        full_pattern = f"({pattern}){_ID_SUFFIX_PATTERN}"
        return [
            str(key)
            for key, variable in table.variables.items()
            if variable.ndim == 1 and re.fullmatch(full_pattern, normalize_title(key))
        ]

    role_columns = {role: find_columns(_ROLE_NAME_PATTERNS[role]) for role in ROLES}
    for key in find_columns(_EITHER_ROLE_NAME_PATTERN):
        # The label belongs to the end whose position it determines. A tie means the receiver.
        role = min(reversed(ROLES), key=lambda role: _count_positions(table, role, [key]).sum())
        role_columns[role].append(key)
    for role, keys in role_columns.items():
        if role in table.variables or role in table.dims or not keys:
            continue
        if role == "receiver":  # channel numbers start again on each mooring
            keys = find_columns(_MOORING_NAME_PATTERN) + keys
        time_keys = [key for key in (*SLICE_DIMS, "ping") if key in table.variables]
        labels = table[keys[0]].variable.astype(str)
        for key in keys[1:]:
            labels = labels + "/" + table[key].variable.astype(str)
        if _count_positions(table, role, keys + time_keys).max() <= 1:
            table = table.assign({role: labels})
        elif len(np.unique(labels)) > 1:  # a constant, such as a model name, identifies nothing
            raise InputError(
                f"{name}: '{keys[-1]}' seems to identify the {role}, but one of its values has "
                f"several positions at one time. Add a column '{role}' with a label for each {role}"
            )
    return table


def _count_positions(table: xr.Dataset, role: str, keys: list[str]) -> pd.Series:
    """Count the distinct positions of `role` for each combination of the columns `keys`."""
    axes = ("range", "depth", "x", "y", "latitude", "longitude")
    position_keys = [f"{role}_{axis}" for axis in axes if f"{role}_{axis}" in table.variables]
    columns = {
        key: table[key].variable.set_dims(table.sizes).values for key in keys + position_keys
    }
    return pd.DataFrame(columns).drop_duplicates().groupby(keys, dropna=False).size()
