"""A list of stations as a geometry: each is a transceiver that hears every other."""

import re

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.geodesy import GEOGRAPHIC_AXES
from oat_na.core.rays import ROLES
from oat_na.io.column_titles import normalize_title
from oat_na.io.reading import load_dataset, require_variable

MAX_LISTED_STATION_COUNT = 400  # their pairs then approach the limit on the picks of a slice
_LABEL_PATTERN = r"(station|mooring|site|transceiver)?(name|id|label)?"


def expand_stations(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Convert a station list to sources and receivers. Any other `dataset` is returned as it is.

    The path is "first", unless the list has a column `path`.
    """
    axes = next((a for a in (GEOGRAPHIC_AXES, ("x", "y")) if all(k in dataset for k in a)), None)
    if axes is None or "source_depth" in dataset or dataset[axes[0]].ndim != 1:
        return dataset
    require_variable(dataset, "depth", name)
    stations, (dim,) = load_dataset(dataset, name), dataset[axes[0]].dims
    if (count := stations.sizes[dim]) > MAX_LISTED_STATION_COUNT:
        raise InputError(f"{name}: lists {count} stations; the limit is {MAX_LISTED_STATION_COUNT}")
    keys = [key for key in stations.variables if re.fullmatch(_LABEL_PATTERN, normalize_title(key))]
    labels = stations[keys[0]].values if keys else np.arange(count)
    paths = np.unique(stations["path"].values) if "path" in stations else ["first"]
    geometry = xr.Dataset(coords={"path": paths}, attrs=stations.attrs)
    for role in ROLES:
        geometry.coords[role] = labels if len(np.unique(labels)) == count else np.arange(count)
        for axis in (*axes, "depth"):
            column = stations[axis].variable.set_dims({dim: count})
            geometry.coords[f"{role}_{axis}"] = role, column.values, column.attrs
    return geometry.assign(stations[["earth"]].data_vars) if "earth" in stations else geometry
