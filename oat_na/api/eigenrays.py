"""All eigenrays between sources and receivers, as a ray table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import IntArray, RecordArray
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.ray_checks import check_bottom_in_grid, find_unburied_rays
from oat_na.core.rays import ANY_COUNT, COUNT_VARIABLES, POSITION_TOLERANCE_M, Rays
from oat_na.execution.progress import logger, track_progress
from oat_na.execution.threads import parallel_map
from oat_na.io.arrivals import read_geometry
from oat_na.io.cf import add_cf_metadata
from oat_na.io.fields import read_fields
from oat_na.io.reading import Source
from oat_na.raytracing.tracer import WEAK_AMPLITUDE, Tracer

MAX_BOTTOM_BOUNCES = 1000  # bounds the run time
OVERSAMPLING = 8  # launches rays 0.044° apart before any bisection


def eigenrays(ssp: Source, geometry: Source, *, bottom_bounces: int = 2) -> xr.Dataset:
    """Find all eigenrays of each source-receiver pair in the mean of the sound-speed fields.

    Parameters
    ----------
    ssp : dataset or path
        Sound-speed fields.
    geometry : dataset or path
        Sources and receivers. Its paths and bounce counts are ignored.
    bottom_bounces : int
        The maximum number of bottom bounces.

    Returns
    -------
    xr.Dataset
        A ray table, which serves as a geometry and as observations. Each row has `travel_time` in
        s, `ray_id` (±n for n turning points, positive if launched upwards), the bounce counts,
        `launch_angle` in degrees above the horizontal, and `amplitude` relative to that at 1 m
        from the source, without reflection loss.
    """
    if not 0 <= bottom_bounces <= MAX_BOTTOM_BOUNCES:
        raise InputError(
            f"bottom_bounces is {bottom_bounces}, and must be 0 to {MAX_BOTTOM_BOUNCES}"
        )
    fields, (rays, layout, geometry_name) = read_fields(ssp), read_geometry(geometry)
    pairs, pair_layout = _find_unique_pairs(rays, layout)
    is_unburied = find_unburied_rays(pairs, fields.section, geometry_name, fields.name)
    if not is_unburied.all():
        logger.info(f"{np.sum(~is_unburied)} pairs have an end under the bottom, and are skipped")
    pairs, pair_layout = pairs[is_unburied], pair_layout[is_unburied]
    if bottom_bounces:
        check_bottom_in_grid(pairs, fields.section, fields.name)
    arrivals = _find_all_arrivals(fields, pairs, bottom_bounces)

    pair_indices = arrivals["ray_index"]
    launch_angles = -np.degrees(np.arcsin(np.sin(arrivals["angle"])))
    amplitudes = arrivals["amplitude"] / arrivals["length"]
    variables = {
        "travel_time": ("row", arrivals["time"], {"units": "s"}),
        "turning_points": ("row", np.abs(arrivals["ray_id"]), {"units": "1"}),
        "launch_angle": ("row", launch_angles, {"units": "degree"}),
        "amplitude": ("row", amplitudes, {"units": "1"}),
    }
    table = xr.Dataset(variables, pair_layout.isel(row=pair_indices).coords, layout.attrs)
    table = table.assign_coords({name: ("row", arrivals[name]) for name in COUNT_VARIABLES})
    return add_cf_metadata(table, "Eigenrays", "eigenrays", [fields.name, geometry_name])


def _find_all_arrivals(fields: Fields, pairs: Rays, bottom_bounces: int) -> RecordArray:
    """Return the arrivals of `pairs` in the mean field, sorted by pair and then by time."""
    speed = fields.speed.mean(axis=0)

    def trace_batch(pair_indices: IntArray) -> RecordArray:
        tracer = Tracer(
            fields.section, pairs[pair_indices], WEAK_AMPLITUDE, bottom_bounces, OVERSAMPLING
        )
        arrivals = tracer.find_arrivals(speed)
        arrivals["ray_index"] = pair_indices[arrivals["ray_index"]]
        return arrivals[arrivals["length"] > POSITION_TOLERANCE_M]  # else the two ends coincide

    # The pairs of one source and one receiver range share their fan of rays.
    fan_keys = pd.DataFrame(pairs.endpoints[:, :3])
    batches = list(fan_keys.groupby([0, 1, 2]).indices.values())
    results = track_progress(parallel_map(trace_batch, batches), "Finding eigenrays", len(batches))
    arrivals = np.concatenate(list(results))
    return arrivals[np.lexsort((arrivals["time"], arrivals["ray_index"]))]


def _find_unique_pairs(rays: Rays, layout: xr.DataArray) -> tuple[Rays, xr.DataArray]:
    """Return an unconstrained ray for each source-receiver pair, and its coordinates by `row`."""
    if layout.ndim:
        rows = layout.stack(row=layout.dims, create_index=False)
    else:
        rows = layout.expand_dims("row")
    unconstrained_counts = np.tile([ANY_COUNT, ANY_COUNT, 0], (len(rays), 1))
    pairs = replace(rays, counts=unconstrained_counts)[rows.values]
    _, pair_indices = pairs.drop_duplicates()
    first_rows = np.sort(np.unique(pair_indices, return_index=True)[1])
    pair_layout = rows.isel(row=first_rows).drop_vars(["path", *COUNT_VARIABLES], errors="ignore")
    return pairs[first_rows], pair_layout
