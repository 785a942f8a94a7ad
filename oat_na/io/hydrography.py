"""Reading the inputs of `slices`: casts, and ocean model output."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.fields import parse_fields
from oat_na.io.formats.argo import is_argo_dataset, parse_argo_casts
from oat_na.io.formats.cast_tables import parse_table_casts
from oat_na.io.formats.cf_profiles import build_profile_table, is_profile_dataset
from oat_na.io.formats.model_variables import ModelFile
from oat_na.io.reading import Source, load_dataset, open_lazily
from oat_na.ocean.casts import Cast


@dataclass
class Hydrography:
    """The contents of a list of inputs.

    Attributes
    ----------
    names : list of str
        The name of each input.
    casts : list of Cast
    model_files : list of ModelFile
        The inputs that hold no casts, opened but not loaded.
    """

    names: list[str] = field(default_factory=list)
    casts: list[Cast] = field(default_factory=list)
    model_files: list[ModelFile] = field(default_factory=list)


def read_hydrography(
    sources: Iterable[Source], quality_counts: Counter[str], open_files: ExitStack
) -> Hydrography:
    """Open each input, and classify it by its layout as casts or as model output.

    Parameters
    ----------
    sources : iterable of Source
        Datasets, or paths of files in any registered format.
    quality_counts : Counter
        Updated with what the readers drop or average.
    open_files : ExitStack
        Closes the files that this function opens.

    Returns
    -------
    Hydrography
    """
    hydrography = Hydrography()
    skipped_names = []
    for source in sources:
        dataset, name = open_lazily(source, "sound_speed", "the dataset", raw=True)
        if dataset is not source:
            open_files.callback(dataset.close)
        hydrography.names.append(name)
        casts = _parse_casts(dataset, name, quality_counts)
        if casts is None:
            hydrography.model_files.append(ModelFile(dataset, name))
        elif casts:
            hydrography.casts += casts
        else:
            skipped_names.append(name)
    if skipped_names and not (hydrography.casts or hydrography.model_files):
        raise InputError(
            f"{skipped_names[0]}: has no temperature profile; Argo keeps those in its core files, "
            "such as R*.nc, D*.nc and *_prof.nc"
        )
    quality_counts["Argo files skipped with no temperature profile"] += len(skipped_names)
    return hydrography


def _parse_casts(dataset: xr.Dataset, name: str, quality_counts: Counter[str]) -> list[Cast] | None:
    """Return the casts in a dataset, or None if its layout is not one of casts."""
    if is_argo_dataset(dataset):
        return parse_argo_casts(dataset, name, quality_counts)
    # ERDDAP also writes CF profiles along "row".
    has_cf_attributes = any("standard_name" in array.attrs for array in dataset.variables.values())
    if set(dataset.dims) == {"row"} and not has_cf_attributes:
        return parse_table_casts(dataset, name, quality_counts)
    if _has_sound_speed_slices(dataset):
        return _parse_slice_casts(dataset, name, quality_counts)
    if is_profile_dataset(dataset):
        return parse_table_casts(build_profile_table(dataset, name), name, quality_counts)
    return None


def _has_sound_speed_slices(dataset: xr.Dataset) -> bool:
    """Test for `sound_speed` on at most (slice, range, depth) that is not a CTD's by-product."""
    is_gridded = "sound_speed" in dataset and "depth" in dataset.dims
    is_ctd = "range" not in dataset.dims and "temperature" in dataset
    return is_gridded and dataset["sound_speed"].ndim <= 3 and not is_ctd


def _parse_slice_casts(dataset: xr.Dataset, name: str, quality_counts: Counter[str]) -> list[Cast]:
    """Convert each sound-speed slice to a cast, by averaging it over range."""
    fields = parse_fields(load_dataset(dataset, name), name)
    if len(fields.section.ranges) > 1:
        quality_counts["sections averaged over range"] += len(fields)
    return [
        Cast(name, {"depth": fields.grid.depths, "sound_speed": speed.mean(axis=0)})
        for speed in fields.speed
    ]
