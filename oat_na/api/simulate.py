"""Synthetic travel times in known sound-speed fields."""

import os
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from oat_na.core.errors import InputError
from oat_na.core.ray_checks import find_unburied_rays
from oat_na.core.rays import Rays
from oat_na.core.slice_index import SLICE_DIMS, get_slice_index
from oat_na.execution.chunks import Chunk, Plan, split_dataset
from oat_na.execution.cluster import is_lazy
from oat_na.execution.progress import logger
from oat_na.io.arrivals import read_geometry
from oat_na.io.cf import add_cf_metadata
from oat_na.io.fields import parse_fields
from oat_na.io.reading import Source, open_lazily, require_variable
from oat_na.io.streaming import execute_plan
from oat_na.io.writing import check_output
from oat_na.raytracing.simulation import trace_fields


def simulate(
    ssp: Source,
    geometry: Source,
    *,
    noise: float = 0.0,
    seed: int = 0,
    jacobian: bool = False,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Compute the travel times of the rays of `geometry` in each field of `ssp`.

    Parameters
    ----------
    ssp : dataset or path
        Sound-speed fields. If they include a current, its effect is added to first order.
    geometry : dataset or path
        Sources, receivers and paths, or a ray table.
    noise : float
        The standard deviation of the Gaussian noise to add, in s.
    seed : int
        The seed of the noise.
    jacobian : bool
        Also return the non-zero derivatives of the times by the sound speed at the grid's nodes,
        in s per m/s, as `jacobian`, `jacobian_row` and `jacobian_column`.
    out : str or path-like, optional
        A file to write chunk by chunk, which bounds memory and lets an interrupted run resume.
    scheduler : str, optional
        The address of a dask.distributed cluster on which to compute.

    Returns
    -------
    xr.Dataset
        Arrivals with `travel_time` in s; NaN where there is no arrival. They are lazy if the
        fields are dask arrays.
    """
    check_output(out, [ssp, geometry])
    if not 0 <= noise < np.inf:
        raise InputError(f"noise is {noise:g}, and must be a standard deviation in seconds")
    dataset, fields_name = open_lazily(ssp, "sound_speed", "the sound-speed fields")
    rays, layout, geometry_name = read_geometry(geometry)
    task = _SimulationTask(rays, layout, geometry_name, fields_name, noise, seed, jacobian)
    speed = require_variable(dataset, "sound_speed", fields_name)
    slice_dim = next((dim for dim in SLICE_DIMS if speed.sizes.get(dim)), None)
    if jacobian or slice_dim is None:
        plan = Plan.from_dataset(task, dataset, fields_name, "Tracing")
        return execute_plan(plan, False, scheduler, out)

    elements_per_slice = max(layout.size, speed.size // speed.sizes[slice_dim])
    chunks, template_chunk = split_dataset(dataset, fields_name, slice_dim, elements_per_slice)
    slice_index = get_slice_index(speed.transpose(slice_dim, ...))
    plan = Plan(task, chunks, template_chunk, slice_index, "Tracing")
    return execute_plan(plan, is_lazy(dataset), scheduler, out)


@dataclass(frozen=True)
class _SimulationTask:
    """The picklable task that computes the arrivals of one chunk of fields."""

    rays: Rays
    layout: xr.DataArray  # the index in `rays` of each element of one slice
    geometry_name: str
    fields_name: str
    noise_std: float
    seed: int
    with_jacobian: bool

    def __call__(self, chunk: Chunk) -> xr.Dataset:
        fields = parse_fields(chunk.data, chunk.name)
        is_unburied = find_unburied_rays(self.rays, fields.grid, self.geometry_name, fields.name)
        if not (is_unburied.all() or chunk.rows.start):
            logger.info(f"{np.sum(~is_unburied)} rays end under the bottom, and have no arrival")
        times, jacobians = trace_fields(fields, self.rays, self.with_jacobian)
        times[:, ~is_unburied] = np.nan
        jacobians = [sparse.diags_array(is_unburied, dtype=float) @ matrix for matrix in jacobians]
        dims = (*fields.index.dims, *self.layout.dims)
        arrivals = xr.Dataset(
            {"travel_time": (dims, times[:, self.layout.values], {"units": "s"})},
            coords={**fields.index.coords, **self.layout.coords},
            attrs=self.layout.attrs | {"position_std": 0.0, "clock_std": 0.0, "bottom_std": 0.0},
        )
        current = 0.0 if fields.current is None else fields.current
        arrivals.attrs["current_std"] = float(np.sqrt(np.mean(np.square(current))))
        if self.with_jacobian:
            ray_indices = self.layout.values.ravel()
            entries = sparse.vstack([matrix[ray_indices] for matrix in jacobians]).tocoo()
            arrivals = arrivals.assign(
                jacobian=("entry", entries.data, {"units": "s2 m-1"}),
                jacobian_row=("entry", entries.row, {"long_name": "index in travel_time"}),
                jacobian_column=("entry", entries.col, {"long_name": "index of the node"}),
            )
        if self.noise_std:
            rng = np.random.default_rng([self.seed, chunk.rows.start])
            shape = arrivals["travel_time"].shape
            arrivals["travel_time"] += self.noise_std * rng.standard_normal(shape)
            arrivals["travel_time_std"] = ((), self.noise_std, {"units": "s"})
        input_names = [self.fields_name, self.geometry_name]
        return add_cf_metadata(arrivals, "Simulated travel times", "simulate", input_names)
