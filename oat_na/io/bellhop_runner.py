"""Travel times from the Bellhop executable, run through arlpy."""

import shutil

import numpy as np
import pandas as pd

from oat_na.core.arrays import FloatArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.rays import Rays
from oat_na.execution.progress import track_progress
from oat_na.execution.threads import parallel_map
from oat_na.io.formats.arlpy_environment import (
    build_arlpy_environment,
    compute_bellhop_coordinates,
    split_into_runs,
)
from oat_na.raytracing.tracer import STRONG_AMPLITUDE

# Relative to spherical spreading. Bellhop divides the amplitude of an eigenray between two beams.
MIN_BEAM_AMPLITUDE = STRONG_AMPLITUDE / 2


def compute_bellhop_times(fields: Fields, rays: Rays) -> FloatArray:
    """Compute the time of each ray's first strong arrival with Bellhop.

    Parameters
    ----------
    fields : Fields
        The sound speed of each slice.
    rays : Rays
        Direct and surface rays.

    Returns
    -------
    FloatArray
        (slice, ray) travel times in s; NaN where there is no arrival.
    """
    try:
        from arlpy import uwapm
    except ImportError:
        raise InputError("labels from Bellhop need arlpy: install oat-na[bellhop]") from None
    if not rays.is_simple.all():
        raise InputError(
            'labels = "bellhop" supports only direct and surface paths; use labels = "tracer"'
        )
    if not shutil.which("bellhop.exe"):
        raise InputError("labels from Bellhop need bellhop.exe on the PATH")

    def compute_slice_times(slice_index: int) -> FloatArray:
        times = np.full(len(rays), np.nan)
        for mask in split_into_runs(rays):
            environment = build_arlpy_environment(
                fields.section, fields.speed[slice_index], rays[mask]
            )
            beams = uwapm.compute_arrivals(uwapm.create_env2d(**environment), model="bellhop")
            if beams is None:
                raise InputError(f"{fields.name}: Bellhop failed on slice {slice_index}")
            times[mask] = _select_first_times(beams, rays[mask])
        return times

    slice_times = parallel_map(compute_slice_times, range(len(fields)))
    return np.stack(list(track_progress(slice_times, "Running Bellhop", len(fields))))


def _select_first_times(beams: pd.DataFrame, rays: Rays) -> FloatArray:
    """Return the time in s of each ray's first strong beam in arlpy's table of arrivals."""
    distances = NOMINAL_SPEED * beams["time_of_arrival"]
    is_strong = beams["arrival_amplitude"].abs() * distances >= MIN_BEAM_AMPLITUDE
    candidates = beams[is_strong & (beams["bottom_bounces"] == 0)]
    keys = ["tx_depth_ndx", "rx_depth_ndx", "rx_range_ndx", "surface_bounces"]
    first_times = candidates.groupby(keys)["time_of_arrival"].min()
    position_indices = [
        np.unique(coordinate, return_inverse=True)[1]
        for coordinate in compute_bellhop_coordinates(rays)
    ]
    ray_keys = pd.MultiIndex.from_arrays([*position_indices, rays.bounces])
    return first_times.reindex(ray_keys).to_numpy()
