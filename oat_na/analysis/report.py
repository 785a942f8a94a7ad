"""Rendering a result as one self-contained HTML page."""

import base64
import json
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial
from html import escape
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from oat_na.analysis import arrival_plots, maps, plots
from oat_na.analysis.water import compute_water_rms
from oat_na.core.fields import Fields
from oat_na.core.observations import Observations
from oat_na.core.rays import ROLES
from oat_na.core.status import RejectionReason, Status, StatusReason

MAX_TABLE_ROW_COUNT = 50
LENGTH_SUFFIXES = ("_range", "_depth", "_x", "_y")  # of columns in metres
STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2733 }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(24rem, 100%), 1fr)) }
img { width: 100% }
.scroll, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .8rem .15rem 0; text-align: left; border-bottom: 1px solid #dde3e9 }
"""


def render_report(
    result: xr.Dataset, name: str, index: int, estimate: Fields, observations: Observations
) -> str:
    """Render the HTML page.

    Parameters
    ----------
    result
        A result whose leading dimension indexes slices.
    name
        The result's file name, for the title.
    index
        Position of the slice that the sections show.
    estimate, observations
        That slice's sound speed and picks, for the ray paths.
    """
    slice_images, map_arguments = [], (result, index, observations)
    if maps.has_map(result):
        slice_images += [
            _render_image(plot, *map_arguments) for plot in (maps.plot_map, maps.plot_map_error)
        ]
    if "current_x" in result:
        slice_images += [
            _render_image(maps.plot_current_map, *map_arguments),
            _render_image(partial(maps.plot_map_error, is_current=True), *map_arguments),
        ]
    else:
        slice_images += [
            _render_image(plots.plot_section, result, index),
            _render_image(plots.plot_anomaly, result, index),
            _render_image(plots.plot_error_map, result, index),
            _render_image(plots.plot_ray_paths, result, estimate, observations),
        ]
    if "current" in result:
        slice_images.append(_render_image(plots.plot_current, result, index))
    record_images = [
        _render_image(plots.plot_residuals, result),
        _render_image(plots.plot_depth_time, result),
    ]
    if arrival_plots.has_peaks(result):
        slice_images.append(_render_image(arrival_plots.plot_arrival_pattern, result, index))
        if "current_x" not in result:
            front_arguments = result, estimate, observations
            slice_images.append(_render_image(arrival_plots.plot_time_front, *front_arguments))
        record_images.append(_render_image(arrival_plots.plot_dots, result))
    instrument_tables = "".join(_render_instruments(result, role) for role in ROLES)
    findings = "".join(
        f"<p><b>Finding:</b> {escape(line)}.</p>"
        for line in result.attrs.get("findings", "").splitlines()
    )
    recipe = json.dumps(json.loads(result.attrs.get("recipe", "{}")), indent=2)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sound speed: {escape(Path(name).name)}</title><style>{STYLESHEET}</style>
<h1>Sound speed from acoustic travel times</h1>
<p>{escape(_format_summary(result))}</p>{findings}
<h2>Slice {escape(_format_slice_label(result, index))}</h2>\
<div class="plots">{"".join(slice_images)}</div>
<h2>All slices</h2><div class="plots">{"".join(record_images)}</div>
{instrument_tables}
<h2>Slices not fitted</h2>{_render_table(_tabulate_failed_slices(result))}
<h2>Picks set aside</h2>{_render_table(_tabulate_outliers(result))}
<h2>Provenance</h2>
<p>{escape(str(result.attrs.get("history", "")))}<br>
{escape(str(result.attrs.get("source", "")))}</p>
<details><summary>Recipe</summary><pre>{escape(recipe)}</pre></details>
</html>
"""


def _format_slice_label(result: xr.Dataset, index: int) -> str:
    status = result["status"]
    if "time" not in status.coords:
        return str(index)
    time_to_seconds = str(status["time"].values[index])[: len("YYYY-MM-DDThh:mm:ss")]
    return f"{index}, {time_to_seconds}"


def _format_summary(result: xr.Dataset) -> str:
    posterior_rms = compute_water_rms(result["sound_speed_std"], result)
    prior_rms = compute_water_rms(result["sound_speed_prior_std"], result)
    return (
        f"{int(result['converged'].sum())} of {result['status'].size} slices were fitted, and "
        f"{int(result['set_aside'].sum())} of {int(result['picks'].sum())} picks set aside. "
        f"The RMS error bar is {posterior_rms:.2f} m/s, from {prior_rms:.2f} m/s before the "
        "measurements."
    )


def _render_image(plot: Callable[..., None], *arguments: object) -> str:
    """Render `plot(ax, *arguments)` as an <img> element with an embedded PNG."""
    figure = Figure(figsize=(5.6, 3.8), layout="constrained")
    ax = figure.subplots()
    plot(ax, *arguments)
    png = BytesIO()
    figure.savefig(png, format="png", dpi=130)
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title())}" src="data:image/png;base64,{encoded}">'


def _render_instruments(result: xr.Dataset, role: str) -> str:
    """Render the estimated positions and clocks of the sources or receivers, if there are any."""
    keys = [str(key) for key in result if result[key].dims == (role,) and f"{key}_std" in result]
    if not keys:
        return ""
    table = pd.DataFrame({role: result[role]})
    for key in keys:
        heading = key.removeprefix(f"{role}_").replace("_", " ")
        table[heading] = _format_estimates(result[key], result[f"{key}_std"])
    return f"<h2>{role.title()}s as estimated</h2>{_render_table(table)}"


def _format_estimates(values: xr.DataArray, stds: xr.DataArray) -> list[str]:
    """Format "value ± std" cells, with enough significant digits for centimetres in a position."""
    if values.units.startswith("degree"):
        digit_count = 10
    elif values.units == "m":
        digit_count = 7
    else:
        digit_count = 3
    return [
        f"{value:.{digit_count}g} {values.units} ± {std:.2g} {stds.units}"
        if np.isfinite(value)
        else "–"
        for value, std in zip(values.values, stds.values, strict=True)
    ]


def _tabulate_failed_slices(result: xr.Dataset) -> pd.DataFrame:
    columns = result[["status", "picks"]].assign({"misfit (ms)": 1e3 * result["misfit"]})
    table = columns.to_dataframe().reset_index()
    if "status_reason" in result:  # which results of version 0.1 lack
        table["reason"] = _format_codes(StatusReason, result["status_reason"].values)
    table = table[table["status"] != Status.FITTED]
    return table.assign(status=_format_codes(Status, table["status"]))


def _format_codes(enumeration: type[IntEnum], codes: Iterable[int]) -> list[str]:
    return [enumeration(code).name.lower().replace("_", " ") for code in codes]


def _tabulate_outliers(result: xr.Dataset) -> pd.DataFrame:
    """Tabulate the picks that were set aside, in decreasing order of absolute residual."""
    is_outlier = result["set_aside"]
    indexers = {
        dim: xr.Variable("pick", indices)
        for dim, indices in zip(is_outlier.dims, np.nonzero(is_outlier.values), strict=True)
    }
    residual_ms = 1e3 * (result["travel_time"] - result["travel_time_predicted"])
    # An explicit coordinate makes an unlabelled leading dimension appear as a column.
    leading_dim = is_outlier.dims[0]
    residual_ms = residual_ms.assign_coords({leading_dim: residual_ms[leading_dim]})
    table = residual_ms.isel(indexers).to_dataframe("residual (ms)")
    if "set_aside_reason" in result:
        codes = result["set_aside_reason"].isel(indexers).values
        table["reason"] = _format_codes(RejectionReason, codes)
    table = table.sort_values("residual (ms)", key=abs, ascending=False)
    return table.rename(columns=_format_heading)


def _format_heading(key: str) -> str:
    heading = key.removeprefix("row_").replace("_", " ")
    return f"{heading} (m)" if key.endswith(LENGTH_SUFFIXES) else heading


def _render_table(table: pd.DataFrame) -> str:
    if table.empty:
        return "<p>None.</p>"
    html = table[:MAX_TABLE_ROW_COUNT].to_html(
        index=False, border=0, justify="left", na_rep="–", float_format="{:.2f}".format
    )
    html = f'<div class="scroll">{html}</div>'
    if len(table) > MAX_TABLE_ROW_COUNT:
        html += f"<p>These are {MAX_TABLE_ROW_COUNT} of {len(table)}.</p>"
    return html
