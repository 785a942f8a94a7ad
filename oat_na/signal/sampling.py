"""The sampling of waveforms along `lag`."""

import numpy as np
import xarray as xr


def get_sampling_interval(pressure: xr.DataArray) -> float:
    """Return the spacing in s of the evenly spaced `lag` coordinate of `pressure`."""
    return float(np.ptp(pressure["lag"].values)) / (pressure.sizes["lag"] - 1)
