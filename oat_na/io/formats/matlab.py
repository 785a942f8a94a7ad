"""Tables in MATLAB's MAT-files: vectors of one length, as variables or in a struct."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque

from oat_na.core.errors import InputError
from oat_na.io.cells import format_cell
from oat_na.io.column_titles import KNOWN_COLUMNS, parse_titles
from oat_na.io.table_rows import Header, build_table, normalize_cell, select_header, select_table
from oat_na.io.text_files import read_decompressed

# A serial date number counts days. The range covers 1950 to 2100.
UNIX_EPOCH_DATENUM, DATENUM_RANGE = 719529, (712224, 767011)

_WORKSPACE_KEY = "the top-level variables"


def read_mat(path: Path, variable: str) -> xr.Dataset:
    """Read the workspace or struct that has `variable`, or else the only one with a table."""
    structs = _load_structs(path)
    key = select_table({key: list(fields) for key, fields in structs.items()}, variable, str(path))
    name = str(path) if key == _WORKSPACE_KEY else f"{path}, struct '{key}'"
    for field, value in structs[key].items():
        if isinstance(value, MatlabOpaque):
            raise InputError(
                f"{name}: '{field}' is a MATLAB object, such as a table, string or datetime, which "
                "cannot be decoded; export a table with writetable, or save numbers, cellstr and "
                "datenum"
            )
    select_header([Header(0, list(structs[key]))], name)
    columns = _collect_columns(structs[key], name)
    rows = enumerate(map(list, zip(*columns.values(), strict=True)), 1)
    return build_table(Header(0, list(columns)), rows, name)


def _load_structs(path: Path) -> dict[str, dict[str, Any]]:
    """Return the top-level variables and the fields of each struct or struct array."""
    content = io.BytesIO(read_decompressed(path))
    try:
        loaded = loadmat(content, simplify_cells=True, spmatrix=False)
    except NotImplementedError:
        raise InputError(f"{path}: is a version 7.3 MAT-file; save it with '-v7'") from None
    except Exception as error:  # SciPy's parser has no common exception type
        raise InputError(f"{path}: is truncated, damaged or not a MAT-file ({error})") from error
    structs: dict[str, dict[str, Any]] = {_WORKSPACE_KEY: {}}
    for key, value in loaded.items():
        if isinstance(value, dict):
            structs[key] = value
        elif isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
            structs[key] = {field: [one.get(field) for one in value] for field in value[0]}
        elif not key.startswith("__"):
            structs[_WORKSPACE_KEY][key] = value
    return structs


def _collect_columns(fields: dict[str, Any], name: str) -> dict[str, list[str]]:
    """Format vectors as cells, repeating scalars. Unknown fields of other shapes are omitted."""
    keys = dict(zip(fields, parse_titles(fields)[0], strict=True))
    arrays = {field: _convert_to_array(value) for field, value in fields.items()}
    required = {field: array for field, array in arrays.items() if keys[field] in KNOWN_COLUMNS}
    shapes = {array.shape for array in required.values()} - {(1,)} or {(1,)}
    shape = shapes.pop()
    if shapes or len(shape) > 1:
        sizes = ", ".join(f"{field} {array.shape}" for field, array in required.items())
        raise InputError(f"{name}: a table needs vectors of one length, and the shapes are {sizes}")
    columns = {}
    for field, array in arrays.items():
        if array.shape in (shape, (1,)):
            values = _convert_datenum(array) if keys[field] in ("time", "date") else array
            cells = [normalize_cell(format_cell(value)) for value in values]
            columns[field] = cells if array.shape == shape else cells * shape[0]
    return columns


def _convert_to_array(value: Any) -> np.ndarray:
    """Convert a field to an array. In a struct array or cell array, [] is a missing value."""
    if isinstance(value, list) or (np.ndim(value) == 1 and value.dtype == object):
        return np.fromiter((one if np.size(one) else None for one in value), object)
    return np.atleast_1d(np.asarray(value))


def _convert_datenum(values: np.ndarray) -> np.ndarray:
    """Convert serial date numbers to ISO dates, and return any other values unchanged."""
    days = pd.to_numeric(pd.Series(values), errors="coerce")
    if not days.between(*DATENUM_RANGE).all():
        return values
    dates = pd.to_datetime(days - UNIX_EPOCH_DATENUM, unit="D").dt.round("ms")
    return dates.astype(str).to_numpy()
