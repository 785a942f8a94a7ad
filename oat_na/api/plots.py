"""`oat_na.plots`: the report's plots, on matplotlib axes.

Depth increases downwards, and a range-independent result is drawn as a profile.
"""

from collections.abc import Callable
from functools import partial

import xarray as xr
from matplotlib import pyplot
from matplotlib.axes import Axes

from oat_na.analysis import arrival_plots, maps, plots
lazy from oat_na.io.result_slice import parse_result_slice

__all__ = [
    "anomaly",
    "arrival_pattern",
    "current",
    "current_map",
    "depth_time",
    "dot_plot",
    "error_map",
    "ray_paths",
    "residuals",
    "section",
    "speed_map",
    "time_front",
]


def section(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot the estimated sound speed in m/s.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_section, ax, result, index)


def anomaly(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot the estimate minus the prior mean, in m/s.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_anomaly, ax, result, index)


def current(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot the current in m/s, positive towards increasing range. It needs reciprocal rays.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_current, ax, result, index)


def error_map(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot the error bar of the sound speed in m/s; in a volume, of its depth mean.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if "x" in result["sound_speed"].dims:
        return _draw_map(maps.plot_map_error, ax, result, index)
    return _draw_plot(plots.plot_error_map, ax, result, index)


def speed_map(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Map a network's depth-mean sound speed and current, or the anomaly of a wide survey.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on, which also show the stations and the legs that have picks.
    """
    return _draw_map(maps.plot_map, ax, result, index)


def current_map(
    result: xr.Dataset, ax: Axes | None = None, index: int = 0, *, error: bool = False
) -> Axes:
    """Map a network's depth-mean current in m/s.

    Parameters
    ----------
    result, ax, index
        As for `speed_map`.
    error : bool
        Map the error bar of a component instead.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    plot = partial(maps.plot_map_error, is_current=True) if error else maps.plot_current_map
    return _draw_map(plot, ax, result, index)


def ray_paths(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot a random subset of the measured rays, traced through the estimate.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.
    index : int
        Zero-based position of the slice.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_ray_paths, ax, result, *parse_result_slice(result, index))


def dot_plot(result: xr.Dataset, ax: Axes | None = None, receiver: int = 0) -> Axes:
    """Plot unlabelled peaks against time, coloured by ray, and grey if they match none.

    Parameters
    ----------
    result, ax
        As for `section`.
    receiver : int
        Zero-based position of the receiver. The source is the first one.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(arrival_plots.plot_dots, ax, result, receiver)


def arrival_pattern(
    result: xr.Dataset, ax: Axes | None = None, index: int = 0, receiver: int = 0
) -> Axes:
    """Plot one reception's unlabelled peaks above the predicted times of their rays.

    Parameters
    ----------
    result, ax, index
        As for `section`.
    receiver : int
        As for `dot_plot`.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(arrival_plots.plot_arrival_pattern, ax, result, index, receiver)


def time_front(result: xr.Dataset, ax: Axes | None = None, index: int = 0) -> Axes:
    """Plot the first source's arrivals at all depths through the estimate, and the measured ones.

    Parameters
    ----------
    result, ax, index
        As for `section`.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(arrival_plots.plot_time_front, ax, result, *parse_result_slice(result, index))


def residuals(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot measured minus predicted travel times in ms, for all slices.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_residuals, ax, result)


def depth_time(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot the range-mean anomaly in m/s against depth and time, or slice index.

    Parameters
    ----------
    result : Dataset
        An output of `invert`.
    ax : Axes, optional
        The axes to draw on, by default the current ones.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    return _draw_plot(plots.plot_depth_time, ax, result)


def _draw_map(plot: Callable[..., None], ax: Axes | None, result: xr.Dataset, index: int) -> Axes:
    return _draw_plot(plot, ax, result, index, parse_result_slice(result, index)[1])


def _draw_plot(plot: Callable[..., None], ax: Axes | None, *arguments: object) -> Axes:
    ax = ax or pyplot.gca()
    plot(ax, *arguments)
    return ax
