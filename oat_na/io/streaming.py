"""Executing a plan, and concatenating the outputs of its chunks in memory or in a file."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from oat_na.execution.atomic import write_atomic
from oat_na.execution.checkpoints import open_checkpoints
from oat_na.execution.chunks import Chunk, Plan
from oat_na.execution.cluster import build_lazy_dataset, map_on_cluster
from oat_na.execution.progress import logger, track_progress
from oat_na.io.reading import load_dataset
from oat_na.io.writing import write_netcdf, write_netcdf_nonatomic


def execute_plan(
    plan: Plan,
    lazy: bool,
    scheduler: str | None,
    out: str | os.PathLike[str] | None = None,
    resumable: bool = True,
) -> xr.Dataset:
    """Run the task of a plan on all its chunks.

    Parameters
    ----------
    plan
        The task and its chunks.
    lazy
        Return dask arrays, unless `scheduler` or `out` requires the values now.
    scheduler
        The address of a dask scheduler. By default the task runs in this process.
    out
        A NetCDF file to write. Only one chunk at a time is then held in memory.
    resumable
        Reuse the chunk outputs that an interrupted run left beside `out`.

    Returns
    -------
    xr.Dataset
        The full output. If several chunks were written to `out`, it is backed by that file.
    """
    if lazy and not (scheduler or out):
        return build_lazy_dataset(plan, plan.task(_load_chunk(plan.template_chunk)))
    if out and len(plan.chunks) > 1:
        return _stream_to_file(plan, scheduler, Path(out), resumable)
    outputs = list(_run_chunks(plan, map(_load_chunk, plan.chunks), scheduler))
    dataset = outputs[0]
    if len(outputs) > 1:
        dataset = xr.concat(
            outputs,
            plan.dim,
            data_vars="minimal",
            coords="minimal",
            compat="override",
            join="exact",
        )
    if out:
        write_netcdf(dataset, Path(out))
    return dataset


def _load_chunk(chunk: Chunk) -> Chunk:
    if isinstance(chunk.data, xr.Dataset):
        return replace(chunk, data=load_dataset(chunk.data, chunk.name))
    return chunk


def _run_chunks(plan: Plan, chunks: Iterable[Chunk], scheduler: str | None) -> Iterable[xr.Dataset]:
    outputs = map_on_cluster(plan.task, chunks, scheduler) if scheduler else map(plan.task, chunks)
    return track_progress(outputs, plan.description, len(plan.chunks))


def _stream_to_file(
    plan: Plan, scheduler: str | None, output_path: Path, resumable: bool
) -> xr.Dataset:
    """Checkpoint the output of each chunk, so that a rerun computes only the missing ones."""
    with open_checkpoints(output_path) as checkpoints:
        checkpoints = checkpoints.extend_key(plan.task if resumable else os.urandom(16))
        chunk_paths: list[Path] = []
        missing_paths: list[Path] = []

        def iterate_missing_chunks() -> Iterator[Chunk]:
            for chunk in map(_load_chunk, plan.chunks):
                path = checkpoints.extend_key(chunk).get_path(".nc")
                assert path
                chunk_paths.append(path)
                if not path.exists():
                    missing_paths.append(path)
                    yield chunk

        for index, output in enumerate(_run_chunks(plan, iterate_missing_chunks(), scheduler)):
            write_netcdf(output, missing_paths[index])
        if reused_count := len(chunk_paths) - len(missing_paths):
            logger.info(
                f"{output_path}: reused {reused_count} of {len(chunk_paths)} chunks "
                "from an earlier run"
            )
        with write_atomic(output_path) as temporary_path:
            _concatenate_files(plan, chunk_paths, temporary_path)
        return xr.open_dataset(output_path, engine="netcdf4", decode_timedelta=False, cache=False)


def _concatenate_files(plan: Plan, chunk_paths: list[Path], output_path: Path) -> None:
    with xr.open_dataset(chunk_paths[0], engine="netcdf4", decode_timedelta=False) as template:
        keys = [str(key) for key, array in template.data_vars.items() if plan.dim in array.dims]
        write_netcdf_nonatomic(plan.build_skeleton(template), output_path)
    offset = 0
    with netCDF4.Dataset(output_path, "a") as target:
        for path in chunk_paths:
            with netCDF4.Dataset(path) as source:
                source.set_auto_mask(False)
                for key in keys:
                    if offset == 0:
                        _create_variable(target, source[key], {plan.dim: len(plan.index)})
                    target[key][offset : offset + len(source[key])] = source[key][:]
                offset += len(source.dimensions[plan.dim])


def _create_variable(
    target: netCDF4.Dataset, template: netCDF4.Variable, size_overrides: dict[str, int]
) -> None:
    """Create a variable in `target` with the name, dimensions and attributes of `template`."""
    for dim, size in zip(template.dimensions, template.shape, strict=True):
        if dim not in target.dimensions:
            target.createDimension(dim, size_overrides.get(dim, size))
    attributes = {key: template.getncattr(key) for key in template.ncattrs()}
    is_unlimited = target.dimensions[template.dimensions[0]].isunlimited()
    chunk_sizes: Any = template.chunking() if is_unlimited else None
    variable = target.createVariable(
        template.name,
        template.dtype,
        template.dimensions,
        fill_value=attributes.pop("_FillValue", None),
        chunksizes=chunk_sizes,
    )
    variable.setncatts(attributes)
