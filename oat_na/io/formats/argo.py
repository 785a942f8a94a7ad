"""Argo profiles, as the data centres and argopy lay them out in a dataset."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from oat_na.io.formats.cast_columns import FLAGGED_VALUES, REJECTED_FLAGS, decode_dates, parse_flags
from oat_na.io.reading import load_dataset
from oat_na.ocean.casts import Cast

PARAMETERS = {"pressure": "PRES", "temperature": "TEMP", "salinity": "PSAL"}
ACCEPTED_QUALITY_FLAGS = (1, 2, 5, 8)  # good, probably good, changed, estimated
ADJUSTED_DATA_MODES = ("A", "D")  # adjusted in real time, and in delayed mode
PROFILE_KEYS = ("PLATFORM_NUMBER", "CYCLE_NUMBER", "DIRECTION")
LAYOUT_DIMS = frozenset({"N_PROF", "N_LEVELS", "N_POINTS"})


def is_argo_dataset(dataset: xr.Dataset) -> bool:
    """Test for Argo profiles or points, or any other file of an Argo float."""
    has_layout = not LAYOUT_DIMS.isdisjoint(dataset.dims) or "CYCLE_NUMBER" in dataset
    has_pressure = "PRES" in dataset or "PRES_ADJUSTED" in dataset
    return (has_layout and has_pressure) or {"DATA_TYPE", "PLATFORM_NUMBER"} <= set(dataset)


def parse_argo_casts(dataset: xr.Dataset, name: str, quality_counts: Counter[str]) -> list[Cast]:
    """Convert the primary profile of each cycle to a cast.

    Parameters
    ----------
    dataset : xarray.Dataset
        A dataset that `is_argo_dataset` accepts. Its times need not be decoded.
    name : str
        Name of the source, for error messages.
    quality_counts : Counter
        Updated with the secondary profiles and the flagged values.

    Returns
    -------
    list of Cast
        Adjusted values where the data mode provides them, and NaN or NaT where a quality flag
        rejects a value. Empty for a file with no temperature profile: a biogeochemical,
        trajectory, technical or metadata file.
    """
    if not {"TEMP", "TEMP_ADJUSTED"}.intersection(dataset) or "N_MEASUREMENT" in dataset.dims:
        return []
    dataset = xr.decode_cf(load_dataset(dataset, name), decode_times=False, decode_timedelta=False)
    if "JULD" in dataset:  # argopy calls it TIME
        dataset = dataset.assign(
            {
                f"TIME{suffix}": dataset[f"JULD{suffix}"]
                for suffix in ("", "_QC")
                if f"JULD{suffix}" in dataset
            }
        )
    if "TIME" in dataset:
        dataset["TIME"] = decode_dates(dataset["TIME"].variable)

    profiles = dict(enumerate(_split_profiles(dataset)))
    primary = {index: profile for index, profile in profiles.items() if _is_primary(profile)}
    if primary:
        quality_counts["secondary Argo profiles skipped"] += len(profiles) - len(primary)
    return [
        _parse_profile(profile, f"{name}, profile {index}", quality_counts)
        for index, profile in (primary or profiles).items()
    ]


def _split_profiles(dataset: xr.Dataset) -> Iterator[xr.Dataset]:
    """Yield the profiles along N_PROF, or else those in argopy's flat list of points."""
    if "N_PROF" in dataset.dims:
        return (dataset.isel(N_PROF=index) for index in range(dataset.sizes["N_PROF"]))
    keys = [key for key in (*PROFILE_KEYS, "TIME") if key in dataset and dataset[key].ndim == 1]
    if not keys:
        return iter([dataset])
    groups = dataset[keys].to_dataframe().groupby(keys, dropna=False, sort=False)
    (dim,) = dataset[keys[0]].dims
    return (dataset.isel({dim: indices}) for indices in groups.indices.values())


def _is_primary(profile: xr.Dataset) -> bool:
    """Near-surface, secondary and bounce profiles repeat parts of their cycle's primary one."""
    scheme = _get_string(profile, "VERTICAL_SAMPLING_SCHEME").lower()
    return not scheme.startswith(("near", "secondary", "bounce"))


def _parse_profile(profile: xr.Dataset, name: str, quality_counts: Counter[str]) -> Cast:
    columns = {}
    is_measured = np.zeros(1, bool)
    for key, parameter in PARAMETERS.items():
        # argopy merges the adjusted values into the plain variable, and keeps the data mode.
        candidates = [parameter, f"{parameter}_ADJUSTED"]
        if _get_data_mode(profile, parameter) in ADJUSTED_DATA_MODES:
            candidates.reverse()
        if variable := next((key for key in candidates if key in profile), None):
            values = np.atleast_1d(profile[variable].values).astype(float)
            is_measured = is_measured | np.isfinite(values)
            if f"{variable}_QC" in profile:
                flags = parse_flags(profile[f"{variable}_QC"].values)
                is_flagged = ~np.isin(flags, ACCEPTED_QUALITY_FLAGS) & np.isfinite(values)
                quality_counts[FLAGGED_VALUES] += int(is_flagged.sum())
                values[is_flagged] = np.nan
            columns[key] = values

    labels: dict[str, Any] = {}
    for flag_name, description, keys in (
        ("POSITION_QC", "positions", ("LATITUDE", "LONGITUDE")),
        ("TIME_QC", "dates", ("TIME",)),
    ):
        if (
            flag_name in profile
            and parse_flags(profile[flag_name].values).flat[0] in REJECTED_FLAGS
        ):
            quality_counts[f"{description} of Argo profiles dropped for their quality flags"] += 1
        else:
            labels |= {key.lower(): profile[key].values.flat[0] for key in keys if key in profile}
    return Cast(name, {key: values[is_measured] for key, values in columns.items()}, **labels)


def _get_data_mode(profile: xr.Dataset, parameter: str) -> str:
    """Core files have one data mode per profile, and merged files and argopy one per parameter."""
    mode = _get_string(profile, f"{parameter}_DATA_MODE") or _get_string(profile, "DATA_MODE")
    if mode or not {"STATION_PARAMETERS", "PARAMETER_DATA_MODE"} <= set(profile):
        return mode
    parameters = _decode_strings(profile["STATION_PARAMETERS"])
    modes = _decode_strings(profile["PARAMETER_DATA_MODE"])
    if len(modes) < len(parameters):  # xarray joined the characters along N_PARAM
        modes = np.array(list(modes[0]))
    return str(dict(zip(parameters, modes, strict=False)).get(parameter))


def _get_string(profile: xr.Dataset, key: str) -> str:
    return str(_decode_strings(profile[key])[0]) if key in profile else ""


def _decode_strings(array: xr.DataArray) -> NDArray[np.str_]:
    return np.strings.strip(np.strings.decode(array.values.ravel().astype(bytes), "latin-1"))
