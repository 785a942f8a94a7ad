"""Export of a field and a geometry to Bellhop, as files or through arlpy, and import from arlpy."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.execution.atomic import write_atomic
from oat_na.io.arrivals import read_scene
from oat_na.io.formats.arlpy_environment import (
    build_arlpy_environment,
    parse_arlpy_environment,
    split_into_runs,
)
from oat_na.io.formats.bellhop_env import ENVIRONMENT_SUFFIXES, format_environment
from oat_na.io.reading import Source
from oat_na.io.writing import check_output


def to_arlpy(ssp: Source, geometry: Source, index: int = 0) -> dict[str, Any]:
    """Convert one slice and a geometry to an arlpy environment.

    Bellhop combines every receiver depth with every receiver range. A round earth is flattened.

    Parameters
    ----------
    ssp : dataset or path
        Sound-speed fields.
    geometry : dataset or path
        Sources at one range, and receivers on one side of them.
    index : int
        The zero-based index of the slice of `ssp`.

    Returns
    -------
    dict
        Keyword arguments of `arlpy.uwapm.create_env2d`, with ranges in m from the sources.
    """
    fields, rays, _, geometry_name = read_scene(ssp, geometry)
    if not 0 <= index < len(fields):
        raise InputError(
            f"{fields.name}: has no slice {index}; index must be from 0 to {len(fields) - 1}"
        )
    if len(split_into_runs(rays)) > 1 or not rays.chords[:, 0].any():
        raise InputError(
            f"{geometry_name}: Bellhop requires all sources at one range, "
            "and all receivers on one side of them"
        )
    return build_arlpy_environment(fields.section, fields.speed[index], rays)


def from_arlpy(env: dict[str, Any]) -> xr.Dataset:
    """Convert an arlpy environment to a dataset.

    Parameters
    ----------
    env : dict
        An environment with a flat surface, as `arlpy.uwapm.create_env2d` returns.

    Returns
    -------
    xr.Dataset
        A dataset that serves both as `ssp` and as `geometry`, in m and m/s.
    """
    return parse_arlpy_environment(env)


def write_env(
    ssp: Source, geometry: Source, path: str | os.PathLike[str], index: int = 0
) -> list[Path]:
    """Write one slice and a geometry as the input files of a Bellhop arrivals run.

    Parameters
    ----------
    ssp, geometry, index
        As for `to_arlpy`.
    path : str or path-like
        The .env file, with or without its suffix.

    Returns
    -------
    list of Path
        The files written: .env, .ssp and, if `ssp` has bathymetry, .bty.
    """
    stem = os.fspath(path).removesuffix(".env")
    output_paths = {suffix: Path(stem + suffix) for suffix in ENVIRONMENT_SUFFIXES}
    for output_path in (path, *output_paths.values()):
        # `path` may be a stem, with any suffix.
        check_output(output_path, [ssp, geometry], (Path(output_path).suffix.lower(),))
    contents = format_environment(to_arlpy(ssp, geometry, index))
    with ExitStack() as stack:  # no file is replaced until all have been written
        for suffix, text in contents.items():
            stack.enter_context(write_atomic(output_paths[suffix])).write_text(text)
    return [output_paths[suffix] for suffix in contents]
