"""Matplotlib plots of unlabelled peaks: the dot plot, the arrival pattern and the time front.

They show one source. `receiver` is the index of a receiver, and `index` that of a slice.
"""

from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from oat_na.analysis.selection import select_slice
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.observations import Observations
from oat_na.core.rays import Rays
lazy from oat_na.raytracing.tracer import Tracer

FRONT_DEPTH_COUNT = 150
MAX_DOT_COUNT = 200_000
TIME_LABEL = "Travel time (s)"


def has_peaks(result: xr.Dataset) -> bool:
    return "ray_id_matched" in result and {"peak", "receiver"} <= {*result["travel_time"].dims}


def plot_dots(ax: Axes, result: xr.Dataset, receiver: int = 0) -> None:
    """Plot a receiver's peaks against time, coloured by ray, and grey if they match none."""
    peaks = _select_receiver(result, receiver)
    peaks = peaks.thin({peaks["status"].dims[0]: 1 + peaks["travel_time"].size // MAX_DOT_COUNT})
    times, dim = peaks["travel_time"], str(peaks["status"].dims[0])
    if {"source_range", "receiver_range"} <= {*peaks.coords}:
        distance = abs(peaks["receiver_range"] - peaks["source_range"])
        times = times - (distance - distance.mean()) / NOMINAL_SPEED
    labels = peaks["ray_id_matched"] + 3 * peaks["surface_bounces_matched"]
    colours = colormaps["tab20"](labels.values.ravel().astype(int) % 14)
    colours[peaks["path_matched"].values.ravel() < 0] = 0.7, 0.7, 0.7, 1
    ax.scatter(peaks[dim].broadcast_like(times).values.ravel(), times.values.ravel(), 6, colours)
    if dim == "time":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(ylabel="Travel time at the mean range (s)", title=f"Peaks by ray, receiver {receiver}")


def plot_arrival_pattern(ax: Axes, result: xr.Dataset, index: int, receiver: int = 0) -> None:
    """Plot the measured peaks above the times of their rays, as tall as that match is probable."""
    peaks = select_slice(_select_receiver(result, receiver), index)
    measured, predicted = (peaks[f"travel_time{key}"].values for key in ("", "_predicted"))
    ax.vlines(measured, 0, 1, "0.2", linewidth=0.8, label="Measured")
    ax.vlines(
        predicted, 0, -peaks["match_probability"].values, "C1", linewidth=0.8, label="Predicted"
    )
    ax.set_yticks([-1, -0.5, 0], ["1", "0.5", "0"])
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel=TIME_LABEL, ylabel="Match probability", ylim=(-1.05, 1.4))
    ax.set_title(f"Arrival pattern, receiver {receiver}")
    ax.legend(loc="upper left", ncols=2, frameon=False)


def plot_time_front(
    ax: Axes, result: xr.Dataset, estimate: Fields, observations: Observations
) -> None:
    """Plot the arrivals at all depths through the one slice of `estimate`, and the peaks."""
    rows, slots = np.isfinite(observations.times).nonzero()
    measured = observations.rays[observations.ray_index[rows, slots]]
    ax.set(xlabel=TIME_LABEL, ylabel="Depth (m)", title="Time front")
    if not len(measured):
        return
    is_shown = measured.instrument_ids[:, 0] == measured.instrument_ids[0, 0]
    rays: Rays = measured[np.zeros(FRONT_DEPTH_COUNT, int)].release_counts()
    bottom = estimate.section.get_bottom_depth(rays.endpoints[:1, 2]).item()
    depths = np.linspace(0, bottom, FRONT_DEPTH_COUNT + 2)[1:-1]
    rays = replace(rays, endpoints=np.column_stack([rays.endpoints[:, :3], depths]))
    bounces = int(np.max(result.get("bottom_bounces_matched", measured.counts[:, 1])).clip(0))
    tracer = Tracer(estimate.section, rays, max_bottom_bounces=bounces)
    front = tracer.find_arrivals(estimate.speed[0])
    ax.plot(front["time"], depths[front["ray_index"]], ".", markersize=1, label="Predicted")
    times = observations.times[rows, slots]
    ax.plot(times[is_shown], measured.endpoints[is_shown, 3], "|", color="C3", label="Measured")
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)
    ax.set_ylim(bottom, 0)
    ax.legend(loc="lower right", frameon=False)


def _select_receiver(result: xr.Dataset, receiver: int) -> xr.Dataset:
    if not has_peaks(result):
        raise InputError("the result has no unlabelled peaks along receiver and peak")
    if not 0 <= receiver < (count := result.sizes["receiver"]):
        raise InputError(f"receiver is {receiver}, and the result has {count} receivers")
    return result.isel(source=0, receiver=receiver, missing_dims="ignore")
