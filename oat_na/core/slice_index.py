"""The leading dimension that indexes slices."""

import numpy as np
import xarray as xr

from oat_na.core.arrays import IntArray
from oat_na.core.errors import InputError

SLICE_DIMS = ("sample", "time")


def ensure_slice_dim(array: xr.DataArray) -> xr.DataArray:
    """Move "sample" or "time" to the first axis, adding it with length 1 if it is absent."""
    for dim in SLICE_DIMS:
        if dim in array.dims:
            return array.transpose(dim, ...)
    return array.expand_dims(next((dim for dim in SLICE_DIMS if dim in array.coords), "sample"))


def get_slice_index(array: xr.DataArray) -> xr.DataArray:
    """Return 0, 1, … along the first dimension, with the coordinates of that dimension."""
    dim = array.dims[0]
    coords = {name: coord.variable for name, coord in array.coords.items() if coord.dims == (dim,)}
    return xr.DataArray(np.arange(array.sizes[dim]), dims=[dim], coords=coords)


def match_slices(
    requested: xr.DataArray, available: xr.DataArray, requested_name: str, available_name: str
) -> IntArray:
    """Return the index in `available` of each slice in `requested`.

    Slices are matched by label if both have labels and those of `available` are unique, and
    otherwise by position. The two names are for error messages.
    """
    for key in (requested.dims[0], "time"):
        if key not in requested.coords or key not in available.coords:
            continue
        labels, available_labels = requested[key].to_index(), available[key].to_index()
        if available_labels.is_unique:
            indices = available_labels.get_indexer(labels)
            if len(missing := labels[indices < 0]):
                raise InputError(f"{available_name}: lacks {key} {missing[0]} of {requested_name}")
            return indices
    if len(requested) != len(available):
        raise InputError(
            f"{available_name}: has {len(available)} slices, "
            f"where {requested_name} has {len(requested)}"
        )
    return np.arange(len(available))
