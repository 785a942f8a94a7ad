"""Travel-time picks, grouped into slices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.rays import Rays


@dataclass(frozen=True, eq=False)
class Observations:
    """Picks as (slice, slot) arrays, whatever the layout of their file.

    Attributes
    ----------
    rays
        The distinct rays.
    ray_index
        (slice, slot): the index in `rays` of each pick.
    times, std
        (slice, slot): the picks and their standard deviations in seconds, NaN where not given.
    ping_index
        (slice, slot): which repeated transmission of its slice each pick belongs to.
    error_modes
        (ray, mode): correlated errors in seconds, each with a standard normal amplitude.
    error_scale
        (slice,): a factor on `error_modes`.
    is_labelled
        Whether the path of each pick is known.
    index
        The slice dimension, with its coordinates.
    seconds
        (slice,): the time of each slice, or None if the slices are no time series.
    measured
        The travel times in the layout of the file.
    flat_index
        (slice, slot): each slot's flat index in `measured`, or −1 where a short slice is padded.
    slice_layout
        The ray indices of one slice, with the dimensions and coordinates of the file.
    name
        What error messages call the input.
    window
        The duration by which picks were grouped into slices, if any.
    has_invalid_position
        (slice, slot): picks that `reject_rays` removed.
    has_correlated_differences
        Whether the two directions of a pair were aligned by correlation, and not picked apart.
    navigation_std
        (slice, slot): the error in seconds from each shot's stated navigation, if there is any.
    sea_level
        (slice,): the given height of the surface in metres, if there is one.
    """

    rays: Rays
    ray_index: IntArray
    times: FloatArray
    std: FloatArray
    ping_index: IntArray
    error_modes: FloatArray
    error_scale: FloatArray
    is_labelled: bool
    index: xr.DataArray
    seconds: FloatArray | None
    measured: xr.DataArray
    flat_index: IntArray
    slice_layout: xr.DataArray
    name: str
    window: str | None
    has_invalid_position: BoolArray
    has_correlated_differences: bool = False
    navigation_std: FloatArray | None = None
    sea_level: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.times)

    @property
    def has_unstated_noise(self) -> bool:
        return bool((np.isnan(self.std) & np.isfinite(self.times)).any())

    def reject_rays(self, is_invalid: BoolArray) -> Observations:
        """Remove rays whose instruments have no valid position, and mark their picks."""
        if not is_invalid.any():
            return self
        is_rejected = is_invalid[self.ray_index] & (self.flat_index >= 0)
        new_index = (np.cumsum(~is_invalid) - 1).clip(0)
        return replace(
            self,
            rays=self.rays[~is_invalid],
            ray_index=new_index[self.ray_index],
            times=np.where(is_rejected, np.nan, self.times),
            error_modes=self.error_modes[~is_invalid],
            slice_layout=self.slice_layout.copy(data=new_index[self.slice_layout.values]),
            has_invalid_position=self.has_invalid_position | is_rejected,
        )

    def scatter_slots(self, values: np.ndarray, **attrs: Any) -> xr.DataArray:
        """Put (slice, slot) `values` into the layout of the file, with the attributes `attrs`."""
        flat, is_filled = np.zeros(self.measured.size, values.dtype), self.flat_index >= 0
        flat[self.flat_index[is_filled]] = values[is_filled]
        array = self.measured.copy(deep=False, data=flat.reshape(self.measured.shape))
        array.attrs = attrs
        return array
