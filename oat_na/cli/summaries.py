"""Statistics for the summary that a command prints."""

lazy import xarray as xr

MAX_SUMMARY_SLICE_COUNT = 1000  # bounds what is read back from a streamed output file


def subsample_slices(array: xr.DataArray) -> xr.DataArray:
    """Select at most `MAX_SUMMARY_SLICE_COUNT` evenly spaced slices."""
    return array[:: 1 + len(array) // MAX_SUMMARY_SLICE_COUNT]
