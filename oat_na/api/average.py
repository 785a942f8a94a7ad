"""`oat_na.average`: spatial averages of a result, with their errors."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from oat_na.analysis.averages import (
    SPATIAL_AXES,
    Interval,
    compute_box_weights,
    interpolate_weights,
)
from oat_na.analysis.posterior import Posterior
from oat_na.core.errors import InputError
from oat_na.core.fields import VOLUME_CURRENTS
from oat_na.io.reading import Source
from oat_na.io.result_store import read_result
from oat_na.io.units import convert_to_si


def average(
    result: Source,
    *,
    depth: Interval | None = None,
    range: Interval | None = None,
    x: Interval | None = None,
    y: Interval | None = None,
    weights: xr.DataArray | None = None,
) -> xr.Dataset:
    """Average the sound speed and any current, with errors from the full covariance.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert` that includes the covariance.
    depth, range, x, y : (float, float), optional
        Intervals to average over, in metres. An axis without an interval is kept. Nodes below the
        bottom are excluded, and an interval without water gives NaN.
    weights : DataArray, optional
        Instead of intervals, weights on any of the result's axes. The output is then
        Σ weights · sound_speed over the axes in space, without normalization. The field is
        interpolated to their coordinates. A sum with a non-zero weight below the bottom gives NaN,
        and is refused if there is no other.

    Returns
    -------
    Dataset
        `sound_speed` and any current in m/s, each with its `_std`, on the remaining dimensions.
    """
    dataset, name = read_result(result)
    posterior = Posterior.from_result(dataset, name)
    arguments = {"depth": depth, "range": range, "x": x, "y": y}
    intervals = {axis: interval for axis, interval in arguments.items() if interval is not None}
    if bool(intervals) == (weights is not None):
        raise InputError(
            "average needs either depth or range intervals, or weights, but not both; "
            "a volume takes x and y in place of range"
        )
    if weights is None:
        dims = list(intervals)
        _check_axes(dims, posterior.mean, name)
        weights = compute_box_weights(dataset, intervals)
        weights = weights / weights.sum(dims)
    else:
        weights = _parse_weights(weights, posterior.mean, name)
        dims = [axis for axis in arguments if axis in weights.dims]
        weights = interpolate_weights(dataset, weights)
    currents = [key for key in ("current", *VOLUME_CURRENTS) if f"{key}_basis" in dataset]
    posteriors = [posterior, *(Posterior.from_result(dataset, name, key) for key in currents)]
    sums = [one.compute_weighted_sum(weights, dims) for one in posteriors]
    return xr.merge(sums, compat="override", join="exact")


def _parse_weights(weights: xr.DataArray, speed: xr.DataArray, name: str) -> xr.DataArray:
    """Validate `weights` against `speed`, and give them range and depth coordinates in metres."""
    if not isinstance(weights, xr.DataArray) or weights.dtype.kind not in "fiub":
        raise InputError("weights must be an xarray.DataArray of numbers")
    if not np.isfinite(weights).all():
        raise InputError("weights has NaN or infinite values; use zero to omit a point")
    axes = [axis for axis in SPATIAL_AXES if axis in weights.dims]
    if not axes:
        raise InputError(f"weights has the dimensions {weights.dims}, and needs range or depth")
    _check_axes(axes, speed, name)
    for dim in (dim for dim in weights.dims if dim in speed.dims):
        if dim not in weights.indexes or dim not in speed.indexes:
            if weights.sizes[dim] != speed.sizes[dim]:
                raise InputError(
                    f"weights has {weights.sizes[dim]} values along {dim} and {name} has "
                    f"{speed.sizes[dim]}, with no coordinate to match them by"
                )
        elif dim not in axes and len(
            unknown := weights.indexes[dim].difference(speed.indexes[dim])
        ):
            raise InputError(f"{name}: lacks {dim} {unknown[0]} of weights")
    coords = {
        axis: convert_to_si(
            (weights if axis in weights.indexes else speed)[axis], "m", "weights"
        ).values
        for axis in axes
    }
    return weights.reset_coords(drop=True).astype(float).assign_coords(coords)


def _check_axes(axes: Sequence[str], speed: xr.DataArray, name: str) -> None:
    if missing := [axis for axis in axes if axis not in speed.dims]:
        raise InputError(f"{name}: has no {missing[0]} dimension to average over")
