"""`oat_na.slices`: training slices from ocean model output, casts, or a synthetic ocean."""

from collections import Counter
from contextlib import ExitStack
from itertools import chain

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.fields import build_geographic_coords, build_grid_dataset
from oat_na.core.network import (
    MAX_STATION_COUNT,
    MIN_STATION_COUNT,
    build_network_grid,
    select_network_rays,
)
from oat_na.core.volume_grid import VolumeGrid
from oat_na.execution.cluster import is_lazy
from oat_na.execution.progress import logger
from oat_na.io.arrivals import read_geometry
from oat_na.io.cf import add_cf_metadata
from oat_na.io.fields import parse_fields
from oat_na.io.formats.ocean_models import open_volume
from oat_na.io.hydrography import read_hydrography
from oat_na.io.reading import Source
from oat_na.io.streaming import execute_plan
from oat_na.ocean.cast_slices import build_cast_slices
from oat_na.ocean.footprints import build_footprints
from oat_na.ocean.sections import COUNT_VARIABLES, plan_section_extraction
from oat_na.ocean.synthetic import generate_synthetic_slices
from oat_na.ocean.transects import LatLon, build_line_transect, sample_random_transects

DEFAULT_SYNTHETIC_COUNT = 1000
MAX_SECTION_COUNT = 50_000  # rejects a mistyped count before it exhausts memory


def slices(
    *files: Source | list[Source],
    start: LatLon | None = None,
    end: LatLon | None = None,
    geometry: Source | None = None,
    count: int | None = None,
    length: float = 5000.0,
    depth: float | None = None,
    spacing: float | None = None,
    salinity: float | None = None,
    extend: bool = False,
    synthetic: bool = False,
    seed: int = 0,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Make sound-speed slices from ocean model output, from casts, or from a synthetic ocean.

    Parameters
    ----------
    *files : path, xarray.Dataset, or list of these
        Model output or casts, but not both. Optional with `synthetic`.
    start, end : tuple of float, optional
        (latitude, longitude) in degrees of the ends of a geodesic through a model. One section is
        extracted along it at every time step.
    geometry : path, Dataset or DataFrame, optional
        A station network. One volume around it is extracted from a model at every time step, with
        its currents and bathymetry. With `count`, that many at random positions and headings.
    count : int, optional
        Number of random sections through a model, which are extracted at every time step. With
        `synthetic`, the number of slices, by default 1000.
    length : float
        Length of random sections and synthetic slices, in metres.
    depth : float, optional
        Depth of the slices in metres. The default is the maximum water depth along a line, the
        median water depth for random sections, or the median depth of the casts.
    spacing : float, optional
        Vertical spacing in metres.
    salinity : float, optional
        Practical salinity for casts that have none.
    extend : bool
        Extrapolate casts that end well above `depth` with their last temperature and salinity,
        instead of dropping them.
    synthetic : bool
        Add random internal waves and eddies to the mean of the casts, or to Munk's profile.
    seed : int
        Seed for random sections and synthetic slices.
    scheduler : str, optional
        Address of a dask.distributed scheduler whose workers can read the model's files.

    Returns
    -------
    xarray.Dataset
        `sound_speed` in m/s on (sample or time, range, depth), without range for casts, and
        absolute `salinity` in g/kg where it is known. Volumes have y and x in place of range, and
        `current_x` and `current_y`. A bottom that is shallower than `depth` is in `bottom_depth`.
        Dropped and extrapolated data are counted in the log and in the attribute `comment`. Model
        output in dask arrays gives lazy slices, which count them only in the variables
        `columns_held_*` and `levels_dropped_*`.
    """
    _check_sizes(count=count, length=length, depth=depth, spacing=spacing)
    frame = None if geometry is None else _read_frame(geometry, bool(start or end))
    quality_counts = Counter[str]()
    sources = chain.from_iterable(item if isinstance(item, list) else [item] for item in files)
    with ExitStack() as open_files:
        inputs = read_hydrography(sources, quality_counts, open_files)
        casts, model_files = inputs.casts, inputs.model_files
        if model_files:
            name = model_files[0].name
            if casts or synthetic:
                raise InputError(
                    f"{name}: model output cannot be combined with casts or --synthetic"
                )
            if frame:
                volume = open_volume(model_files, with_currents=True)
                quality_counts["time steps without currents"] += sum(
                    snapshot.read_current is None for snapshot in volume.snapshots
                )
                transects = build_footprints(volume, frame, count, depth, seed)
            elif start and end and not count:
                volume = open_volume(model_files)
                transects = build_line_transect(volume, start, end, depth)
            elif count and not (start or end):
                volume = open_volume(model_files)
                transects = sample_random_transects(volume, count, length, depth, seed)
            else:
                raise InputError(
                    f"{name}: model output needs --from and --to, or --count, or --geometry"
                )
            plan = plan_section_extraction(volume, transects, spacing, parse_fields, quality_counts)
            dataset = execute_plan(
                plan, any(is_lazy(file.dataset) for file in model_files), scheduler
            )
            if frame:
                dataset = dataset.assign_coords(build_geographic_coords(frame))
                dataset.attrs |= build_grid_dataset(frame).attrs
            if not is_lazy(dataset):
                for key, description in COUNT_VARIABLES.items():
                    quality_counts[description] += int(dataset[key].sum())

    if not model_files:
        if start or end:
            raise InputError("--from and --to need ocean model output")
        if frame:
            raise InputError(
                "--geometry needs ocean model output; casts serve a network as they are"
            )
        if count and not synthetic:
            raise InputError("--count needs ocean model output or --synthetic")
        profiles = None
        if casts:
            profiles = build_cast_slices(casts, depth, spacing, salinity, extend, quality_counts)
        if synthetic:
            count = count or DEFAULT_SYNTHETIC_COUNT
            dataset = generate_synthetic_slices(profiles, count, length, depth, spacing, seed)
        elif profiles is not None:
            dataset = profiles
        else:
            raise InputError("no input: give ocean model output, casts, or --synthetic")
        parse_fields(dataset, inputs.names[0] if inputs.names else "the synthetic ocean")

    notes = _format_quality_counts(quality_counts)
    for note in notes:
        logger.warning(note)
    dataset = add_cf_metadata(dataset, "Sound-speed slices", "slices", inputs.names)
    return dataset.assign_attrs(comment="; ".join(notes) or "Nothing dropped")


def _read_frame(geometry: Source, has_line: bool) -> VolumeGrid:
    """Build the horizontal grid around the stations of `geometry`."""
    if has_line:
        raise InputError("give either --geometry for volumes, or --from and --to for a section")
    given, _, name = read_geometry(geometry)
    if (rays := select_network_rays(given)) is None:
        raise InputError(
            f"{name}: is not a network of {MIN_STATION_COUNT} to {MAX_STATION_COUNT} moored "
            "stations; cut a section with --from and --to"
        )
    return build_network_grid(rays, np.zeros(1))


def _check_sizes(**sizes: float | None) -> None:
    for key, value in sizes.items():
        if value is not None and not 0 < value < np.inf:
            raise InputError(f"{key} is {value:g}, and must be positive")
    if (sizes["count"] or 0) > MAX_SECTION_COUNT:
        raise InputError(f"count is {sizes['count']}, and the limit is {MAX_SECTION_COUNT}")


def _format_quality_counts(quality_counts: Counter[str]) -> list[str]:
    """Format each nonzero count. `str.capitalize` would lower the case of file names."""
    return [
        f"{description[0].upper()}{description[1:]}: {count}"
        for description, count in quality_counts.items()
        if count
    ]
