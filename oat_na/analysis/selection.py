"""The slice dimension of a result."""

import re

import xarray as xr

# Matches the names of variables that are common to all slices.
STATIC_VARIABLE_PATTERN = re.compile("prior|salinity|basis|bottom|source|receiver|anomaly")


def get_slice_dim(result: xr.Dataset) -> str:
    """Get the name of the dimension that indexes slices."""
    return str(result["status"].dims[0])


def select_slice(result: xr.Dataset, index: int) -> xr.Dataset:
    """Select one slice by position, dropping the slice dimension."""
    return result.isel({get_slice_dim(result): index})


def restore_slice_dim(result: xr.Dataset) -> xr.Dataset:
    """Make the slice dimension the leading one, recreating it if a scalar selection dropped it."""
    if not result["status"].ndim:
        dim = "time" if "time" in result.coords else "sample"
        slice_variables = [
            key
            for key, variable in result.items()
            if not STATIC_VARIABLE_PATTERN.search(str(key)) and "row" not in variable.dims
        ]
        static = result.drop_vars([*slice_variables, dim], errors="ignore")
        result = static.merge(result[slice_variables].expand_dims(dim))
    return result.transpose(*result["status"].dims, ...)
