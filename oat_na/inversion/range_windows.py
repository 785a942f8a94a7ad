"""Sections longer than the training slices, inverted in overlapping windows of their length.

Each range of the result comes from the window with the smallest error bar there.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.fields import MAX_NODE_COUNT
from oat_na.core.grid import Grid
from oat_na.core.observations import Observations
from oat_na.core.rays import POSITION_TOLERANCE_M
from oat_na.core.status import Status
from oat_na.inversion.adaptation import fit_noise
from oat_na.inversion.driver import run_inversion
from oat_na.inversion.method import Method
from oat_na.inversion.result import build_result


def invert_by_windows(observations: Observations, method: Method) -> xr.Dataset:
    """Invert each window on the grid of `method`, and merge them on ranges that span all rays."""
    grid = method.eofs.grid
    assert isinstance(grid, Grid)
    ranges = _build_ranges(observations, grid)
    fields, fits = [], []
    for shift, window in _split_into_windows(observations, grid):
        adapted = fit_noise(window, method)
        result = build_result(run_inversion(window, adapted, None, False), window, adapted)
        is_inside = window.scatter_slots(window.flat_index >= 0)
        result["travel_time_predicted"] = result["travel_time_predicted"].where(is_inside)
        on_grid = result[[key for key in result if "range" in result[key].dims]]
        local = (ranges - shift).clip(grid.ranges[0], grid.ranges[-1])
        is_covered = xr.DataArray(abs(ranges - shift - local) <= POSITION_TOLERANCE_M, dims="range")
        fields.append(on_grid.interp(range=local).drop_vars("range").where(is_covered))
        fits.append(result.drop_dims("range"))

    # Where no window reaches, a field has its prior, averaged over range.
    default = on_grid.mean("range")
    default["sound_speed_prior_std"] = (on_grid["sound_speed_prior_std"] ** 2).mean("range") ** 0.5
    default["sound_speed"] = default["sound_speed_prior"]
    default["sound_speed_std"] = default["sound_speed_prior_std"]
    stacked = xr.concat(fields, "window")
    best = stacked["sound_speed_std"].mean("depth").fillna(np.inf).argmin("window")
    merged = _merge_fits(fits).assign_attrs(result.attrs)
    for key, like in on_grid.items():
        values = default[key].expand_dims(range=len(ranges))
        if like.dims[0] != "range":
            values = stacked[key].isel(window=best)
            values = values.fillna(default[key]) if str(key).startswith("sound_speed") else values
        merged[key] = values.transpose(*like.dims).astype(like.dtype).assign_attrs(like.attrs)
    merged["picks"].values = np.isfinite(observations.times).sum(axis=1, dtype="i4")
    return merged.assign_coords(range=("range", ranges, result["range"].attrs))


def _build_ranges(observations: Observations, grid: Grid) -> np.ndarray:
    """Build ranges with about the spacing of `grid` that span all instruments."""
    rays, length = observations.rays, np.ptp(grid.ranges)
    ranges, spans = rays.endpoints[:, ::2], np.abs(rays.chords[:, 0])
    if spans.max() > length + POSITION_TOLERANCE_M:
        raise InputError(
            f"{observations.name}: {rays.describe_ray(int(spans.argmax()))} is longer than the "
            f"model's slices of {length:g} m; train on longer ones"
        )
    count = 1 + max(round(np.ptp(ranges) / length * (len(grid.ranges) - 1)), 1)
    if (node_count := count * len(grid.depths)) > MAX_NODE_COUNT:
        raise InputError(
            f"{observations.name}: needs {node_count} nodes; the limit is {MAX_NODE_COUNT}"
        )
    return np.linspace(ranges.min(), ranges.max(), count)


def _split_into_windows(
    observations: Observations, grid: Grid
) -> Iterator[tuple[float, Observations]]:
    """Yield each window's shift in range, and the picks inside it with their rays shifted back."""
    left, right = np.sort(observations.rays.endpoints[:, ::2], axis=1).T
    is_done = np.zeros(len(left), bool)
    while not is_done.all():
        start = left[~is_done].min()
        is_inside = (left >= start) & (right <= start + np.ptp(grid.ranges) + POSITION_TOLERANCE_M)
        shift, rays = start - grid.ranges[0], observations.rays[is_inside]
        is_used = is_inside[observations.ray_index]
        yield (
            shift,
            replace(
                observations,
                rays=replace(rays, endpoints=rays.endpoints - [shift, 0, shift, 0]),
                ray_index=(np.cumsum(is_inside) - 1).clip(0)[observations.ray_index],
                flat_index=np.where(is_used, observations.flat_index, -1),
                times=np.where(is_used, observations.times, np.nan),
                error_modes=observations.error_modes[is_inside],
            ),
        )
        is_done |= is_inside


def _merge_fits(fits: list[xr.Dataset]) -> xr.Dataset:
    stacked = xr.concat(fits, "window", data_vars="all", coords="minimal", compat="override")
    status = stacked["status"].where(stacked["status"] != Status.NO_ARRIVALS, -1).max("window")
    status = status.where(status >= 0, Status.NO_ARRIVALS.value)
    merged = {
        "travel_time_predicted": stacked["travel_time_predicted"].mean("window"),
        "set_aside": stacked["set_aside"].any("window"),
        "misfit": (stacked["misfit"] ** 2).mean("window") ** 0.5,
        "noise": stacked["noise"].mean("window"),
        "set_aside_reason": stacked["set_aside_reason"].max("window"),
        "status_reason": stacked["status_reason"]
        .where(stacked["status"] == status, 0)
        .max("window"),
        "status": status,
        "converged": status == Status.FITTED,
        "iterations": stacked["iterations"].max("window"),
    }
    return fits[0].assign(
        {key: fits[0][key].copy(data=value.values) for key, value in merged.items()}
    )
