"""Matplotlib plots of a result.

Depth increases downwards, and a range-independent field is drawn as a profile. `index` is the
position of a slice.
"""

from typing import Any

import cmocean
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from oat_na.analysis.selection import get_slice_dim, select_slice
from oat_na.analysis.water import compute_water_mask
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.observations import Observations
from oat_na.core.rays import PATH_COUNTS
from oat_na.core.volume_grid import VolumeGrid
lazy from oat_na.raytracing.tracer import Tracer

# Larger results are subsampled, which bounds the rendering time.
MAX_RAY_PATH_COUNT = 120
MAX_RESIDUAL_COUNT = 20_000
MAX_COLUMN_COUNT = 2000

PATH_COLOURS = cmocean.cm.thermal([0.2, 0.7, 0.45])  # in the order of PATH_COUNTS
RANGE_LABEL, DEPTH_LABEL = "Range (km)", "Depth (m)"


def plot_section(ax: Axes, result: xr.Dataset, index: int) -> None:
    """Plot the estimated sound speed."""
    _draw_field(ax, select_slice(result, index)["sound_speed"], "Sound speed", cmocean.cm.thermal)
    _draw_seabed(ax, result)


def plot_anomaly(ax: Axes, result: xr.Dataset, index: int) -> None:
    """Plot the estimate minus the prior mean."""
    anomaly = select_slice(result, index)["sound_speed"] - result["sound_speed_prior"]
    _draw_field(ax, anomaly, "Anomaly", cmocean.cm.balance, _compute_colour_limit(anomaly))
    _draw_seabed(ax, result)


def plot_current(ax: Axes, result: xr.Dataset, index: int) -> None:
    """Plot the current, positive towards increasing range."""
    current = select_slice(result, index)["current"]
    _draw_field(ax, current, "Current", cmocean.cm.curl, _compute_colour_limit(current))
    _draw_seabed(ax, result)


def plot_error_map(ax: Axes, result: xr.Dataset, index: int) -> None:
    """Plot the posterior standard deviation of the sound speed."""
    _draw_field(ax, select_slice(result, index)["sound_speed_std"], "Error bar", cmocean.cm.amp)
    _draw_seabed(ax, result)


def plot_ray_paths(
    ax: Axes, result: xr.Dataset, estimate: Fields, observations: Observations
) -> None:
    """Plot a random subset of the measured rays, traced through the one slice of `estimate`."""
    if isinstance(estimate.grid, VolumeGrid):
        raise InputError("the result is a volume; plots.speed_map shows its legs")
    measured_indices = np.unique(observations.ray_index[np.isfinite(observations.times)])
    shuffled_indices = np.random.default_rng(0).permutation(measured_indices)
    rays = observations.rays[shuffled_indices[:MAX_RAY_PATH_COUNT]]
    paths = Tracer(estimate.grid, rays).compute_paths(estimate.speed[0]) if len(rays) else []
    is_reflected = rays.counts[:, :2].any(axis=1)
    for path, colour in zip(paths, PATH_COLOURS[is_reflected.astype(int)], strict=True):
        ax.plot(path[:, 0] / 1e3, path[:, 1], color=colour, linewidth=0.5)
    sources, receivers = np.hsplit(observations.rays.endpoints, 2)
    for positions, marker in ((sources, "*"), (receivers, "o")):
        ranges, depths = positions.T
        ax.plot(ranges / 1e3, depths, marker, color="black", markersize=4, clip_on=False)
    traced_count = sum(len(path) > 0 for path in paths)
    ax.set(xlabel=RANGE_LABEL, ylabel=DEPTH_LABEL, ylim=(estimate.grid.depths[-1], 0))
    ax.set_title(f"Ray paths ({traced_count} of {len(measured_indices)})")
    _draw_seabed(ax, result)


def plot_residuals(ax: Axes, result: xr.Dataset) -> None:
    """Plot measured minus predicted travel times of all slices."""
    stride = 1 + result["travel_time"].size // MAX_RESIDUAL_COUNT
    subset = result.isel({result["travel_time"].dims[0]: slice(None, None, stride)})
    times = subset["travel_time"]
    residual_ms = 1e3 * (times - subset["travel_time_predicted"])

    def draw_picks(mask: xr.DataArray, label: str, marker: str, **style: Any) -> None:
        selected = residual_ms.where(mask)
        if selected.notnull().any():
            ax.plot(times.values.ravel(), selected.values.ravel(), marker, label=label, **style)

    is_outlier, path = subset["set_aside"], subset.get("row_path", subset.get("path"))
    if path is None:
        draw_picks(~is_outlier, "kept", ".", color=PATH_COLOURS[0], markersize=1.5)
    else:
        for label, colour in zip(PATH_COUNTS, PATH_COLOURS, strict=True):
            draw_picks((path == label) & ~is_outlier, label, ".", color=colour, markersize=1.5)
    draw_picks(is_outlier, "set aside", "x", color="crimson", markersize=3)

    # With far outliers, the axis is logarithmic beyond the power of ten above the median residual.
    median_ms = float(abs(residual_ms).median()) if residual_ms.notnull().any() else 0.1
    threshold = 10.0 ** np.ceil(np.log10(max(median_ms, 1e-4)))
    if abs(residual_ms).max() > 10 * threshold:
        ax.set_yscale("symlog", linthresh=threshold)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set(xlabel="Travel time (s)", ylabel="Measured − predicted (ms)", title="Residuals")
    if ax.lines:
        ax.legend(markerscale=2.5)


def plot_depth_time(ax: Axes, result: xr.Dataset) -> None:
    """Plot the range-mean anomaly against depth and time, or slice index."""
    dim = get_slice_dim(result)
    columns = slice(None, None, 1 + result.sizes[dim] // MAX_COLUMN_COUNT)
    anomaly = result["sound_speed"].isel({dim: columns}) - result["sound_speed_prior"]
    anomaly = anomaly.where(compute_water_mask(result))
    is_volume = "x" in anomaly.dims
    anomaly = anomaly.mean([axis for axis in ("range", "y", "x") if axis in anomaly.dims])
    has_time_axis = anomaly[dim].dtype.kind == "M" and anomaly.sizes[dim] > 1
    if has_time_axis:
        anomaly = anomaly.sortby(dim)
    abscissa = anomaly[dim].values if has_time_axis else np.arange(result.sizes[dim])[columns]
    limit = _compute_colour_limit(anomaly)
    mesh = ax.pcolormesh(
        abscissa, anomaly["depth"], anomaly.T, cmap=cmocean.cm.balance, vmin=-limit, vmax=limit
    )
    if has_time_axis:
        locator = AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    xlabel = "Time (UTC)" if has_time_axis else "Slice (index)"
    ax.set(
        xlabel=xlabel, ylabel=DEPTH_LABEL, title=f"{'Area' if is_volume else 'Range'}-mean anomaly"
    )
    ax.set_ylim(float(anomaly["depth"].max()), 0)
    ax.figure.colorbar(mesh, ax=ax, label="m/s")


def plot_comparison(result: xr.Dataset, error: xr.DataArray) -> Figure:
    """Plot the truth, estimate, `error` and error bar of the slice with the median RMSE."""
    slice_rmse = np.sqrt((error**2).mean(error.dims[1:]).values)
    index = int(slice_rmse.argsort()[len(slice_rmse) // 2])
    estimated_anomaly = result["sound_speed"][index] - result["sound_speed_prior"]
    true_anomaly = estimated_anomaly - error[index]
    panels = {
        "Truth − mean": true_anomaly,
        "Estimate − mean": estimated_anomaly,
        "Error": error[index],
    }
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    axes = figure.subplots(1, 4, sharey=True)
    for ax, (title, field) in zip(axes[:3], panels.items(), strict=True):
        _draw_field(ax, field, title, cmocean.cm.balance, _compute_colour_limit(true_anomaly))
    plot_error_map(axes[3], result, index)
    for ax in axes[1:]:
        ax.set_ylabel("")
    figure.suptitle(
        f"Sound speed in the median slice of {len(slice_rmse)}: RMSE {slice_rmse[index]:.2f} m/s"
    )
    return figure


def _compute_colour_limit(field: xr.DataArray) -> float:
    """Compute the maximum absolute value, or 1 for a field of zeros."""
    return float(abs(field).max()) or 1.0


def _draw_seabed(ax: Axes, result: xr.Dataset) -> None:
    """Fill the region below the bottom, if the horizontal axis is range."""
    if "bottom_depth" not in result or ax.get_xlabel() != RANGE_LABEL:
        return
    bottom_ranges_km, xlim = result["bottom_range"].values / 1e3, ax.get_xlim()
    ranges_km = np.union1d(bottom_ranges_km, xlim)
    bottom_depths = np.interp(ranges_km, bottom_ranges_km, result["bottom_depth"])
    ax.fill_between(ranges_km, bottom_depths, ax.get_ylim()[0], color="0.8")
    ax.set_xlim(xlim)


def _draw_field(
    ax: Axes, field: xr.DataArray, title: str, colormap: Colormap, limit: float | None = None
) -> None:
    """Draw a section with a colour scale of ±`limit` m/s, or a profile if there is no range."""
    if "x" in field.dims:
        raise InputError("the result is a volume; plot it with plots.speed_map")
    if "range" in field.dims:
        mesh = ax.pcolormesh(
            field["range"] / 1e3,
            field["depth"],
            field.transpose("depth", "range"),
            cmap=colormap,
            vmin=None if limit is None else -limit,
            vmax=limit,
            shading="gouraud",
        )
        ax.figure.colorbar(mesh, ax=ax, label="m/s")
        ax.set_xlabel(RANGE_LABEL)
    else:
        dark_colour = colormap(0.85 if colormap is cmocean.cm.amp else 0.15)
        ax.plot(field, field["depth"], color=dark_colour)
        ax.set_xlabel(f"{title} (m/s)")
    ax.set(ylabel=DEPTH_LABEL, title=title, ylim=(float(field["depth"].max()), 0))
