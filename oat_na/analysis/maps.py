"""Matplotlib maps of depth means, with the stations and legs of a network or a survey's track."""

import cmocean
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap

from oat_na.analysis.map_weights import compute_volume_weights, convert_to_map
from oat_na.analysis.posterior import Posterior
from oat_na.analysis.selection import select_slice
from oat_na.core.errors import InputError
from oat_na.core.fields import VOLUME_CURRENTS
from oat_na.core.observations import Observations

SURVEY_MAP = "depth_mean_anomaly"
MAX_ARROW_COUNT = 14  # along an axis
MAX_LEG_COUNT = 2100  # those of the largest network; more are the shots of a survey
MAX_LABEL_COUNT = 24
LAND_COLOUR = "0.8"


def has_map(result: xr.Dataset) -> bool:
    return {"x", "y"} <= {*result.dims}


def plot_map(ax: Axes, result: xr.Dataset, index: int, observations: Observations) -> None:
    """Plot the depth-mean sound speed and current of a volume, or a survey's anomaly."""
    if SURVEY_MAP in result:
        limit = float(abs(result[SURVEY_MAP]).max())
        _draw_map(ax, result[SURVEY_MAP], "Depth-mean anomaly", cmocean.cm.balance, (-limit, limit))
    else:
        speed = _compute_depth_mean(result, index, "sound_speed")[0]
        _draw_map(ax, speed, "Depth-mean sound speed and current", cmocean.cm.thermal)
        _draw_arrows(ax, *(_compute_depth_mean(result, index, key)[0] for key in VOLUME_CURRENTS))
    _draw_instruments(ax, result, observations)


def plot_current_map(ax: Axes, result: xr.Dataset, index: int, observations: Observations) -> None:
    """Plot the depth-mean current: its speed as colour, and its vectors."""
    east, north = (_compute_depth_mean(result, index, key)[0] for key in VOLUME_CURRENTS)
    _draw_map(ax, (east**2 + north**2) ** 0.5, "Depth-mean current", cmocean.cm.speed, (0, None))
    _draw_arrows(ax, east, north)
    _draw_instruments(ax, result, observations)


def plot_map_error(
    ax: Axes, result: xr.Dataset, index: int, observations: Observations, is_current: bool = False
) -> None:
    """Plot the error bar of the depth-mean sound speed, or of a component of the current."""
    if SURVEY_MAP in result:
        std, title = result[f"{SURVEY_MAP}_std"], "Error bar of the anomaly"
    else:
        keys = VOLUME_CURRENTS if is_current else ("sound_speed",)
        variance = sum(_compute_depth_mean(result, index, key)[1] ** 2 for key in keys) / len(keys)
        std, title = variance**0.5, f"Error bar of the {'current' if is_current else 'sound speed'}"
    _draw_map(ax, xr.DataArray(std), title, cmocean.cm.amp, (0, None))
    _draw_instruments(ax, result, observations)


def _compute_depth_mean(
    result: xr.Dataset, index: int, key: str
) -> tuple[xr.DataArray, xr.DataArray]:
    """Compute a depth mean and its error. Without a covariance, that is an upper bound."""
    if key not in result or "x" not in result[key].dims:
        raise InputError(f"the result has no {key} on (y, x, depth); maps need a station network")
    one = select_slice(result, index)
    weights = compute_volume_weights(one, {"depth": (0, float(one["depth"].max()))})
    weights = weights / weights.sum("depth")
    if "posterior_root" not in one:
        mean, std = (
            (one[name] * weights).sum("depth", skipna=False) for name in (key, f"{key}_std")
        )
        return mean, std
    means = Posterior.from_result(one, "the result", key).compute_weighted_sum(weights, ["depth"])
    return means[key], means[f"{key}_std"]


def _draw_map(
    ax: Axes,
    field: xr.DataArray,
    title: str,
    colormap: Colormap,
    limits: tuple[float | None, float | None] = (None, None),
) -> None:
    mesh = ax.pcolormesh(
        field["x"] / 1e3,
        field["y"] / 1e3,
        field.transpose("y", "x"),
        cmap=colormap.with_extremes(bad=LAND_COLOUR),
        vmin=limits[0],
        vmax=limits[1],
    )
    colorbar = ax.figure.colorbar(mesh, ax=ax, label="m/s")
    colorbar.ax.ticklabel_format(useOffset=False)
    ax.set(xlabel="East (km)", ylabel="North (km)", title=title, aspect="equal")


def _draw_arrows(ax: Axes, east: xr.DataArray, north: xr.DataArray) -> None:
    stride = 1 + (max(east.shape) - 1) // MAX_ARROW_COUNT
    east, north = (one.transpose("y", "x")[::stride, ::stride] for one in (east, north))
    reference = float(f"{float(((east**2 + north**2) ** 0.5).max()):.1g}") or 0.1
    arrows = ax.quiver(
        east["x"] / 1e3,
        east["y"] / 1e3,
        east,
        north,
        color="white",
        edgecolor="black",
        linewidth=0.5,
        pivot="middle",
        scale=reference * east.sizes["x"] * 1.2,
    )
    ax.quiverkey(arrows, 0.92, -0.14, reference, f"{reference:g} m/s", labelpos="W")


def _draw_instruments(ax: Axes, result: xr.Dataset, observations: Observations) -> None:
    """Draw the legs that have picks and the stations; or a survey's shots and fixed instruments."""
    rays = observations.rays[np.unique(observations.ray_index[np.isfinite(observations.times)])]
    ends = rays.positions[..., :2]
    if "latitude" in rays.axes:
        ends = convert_to_map(result, ends)
    ends = ends / 1e3
    if SURVEY_MAP not in result:
        legs = np.unique(np.where(rays.is_backward[:, None, None], ends[:, ::-1], ends), axis=0)
        ax.add_collection(LineCollection(list(legs[:MAX_LEG_COUNT]), colors="0.25", linewidths=0.4))
    sites = [np.unique(ends[:, end], axis=0, return_index=True) for end in range(2)]
    for points, _ in sites:
        size = 6 if len(points) <= 2 * MAX_LABEL_COUNT else 0.6
        ax.plot(*points.T, "o", color="black", markerfacecolor="white", markersize=size)
    points, first = sites[0]
    if len(points) <= MAX_LABEL_COUNT:
        for point, label in zip(
            points, rays.instrument_labels[0][rays.instrument_ids[first, 0]], strict=True
        ):
            box = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0, "alpha": 0.7}
            ax.annotate(
                str(label),
                point,
                (5, 5),
                textcoords="offset points",
                size=8,
                bbox=box,
                parse_math=False,
            )
