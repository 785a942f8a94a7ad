"""Profiles and glider trajectories in the CF conventions' discrete sampling geometries."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.formats.cast_columns import (
    FLAG_SUFFIX_PATTERN,
    FLAGGED_VALUES,
    NAME_PATTERNS,
    REJECTED_FLAGS,
    build_cast_table,
    convert_column,
    decode_dates,
    parse_flags,
)
from oat_na.io.reading import load_dataset
from oat_na.io.units import get_conversion_factor
from oat_na.ocean.casts import COLUMN_UNITS, TEMPERATURE_COLUMNS

# In order of precedence for each column.
STANDARD_NAMES = {
    "depth": ("depth", "altitude", "height"),
    "pressure": ("sea_water_pressure_due_to_sea_water", "sea_water_pressure"),
    "temperature": ("sea_water_temperature",),
    "potential_temperature": ("sea_water_potential_temperature",),
    "conservative_temperature": ("sea_water_conservative_temperature",),
    "salinity": ("sea_water_practical_salinity", "sea_water_salinity"),
    "absolute_salinity": ("sea_water_absolute_salinity",),
    "conductivity": ("sea_water_electrical_conductivity",),
    "sound_speed": ("speed_of_sound_in_sea_water",),
    "latitude": ("latitude",),
    "longitude": ("longitude",),
    "time": ("time",),
}
COORDINATE_UNIT_PATTERNS = {
    "latitude": r"degrees?_?n(orth)?",
    "longitude": r"degrees?_?e(ast)?",
    "time": r"\w+ since .*",
}
# Entries of `flag_meanings` in QARTOD, OceanSITES, WOCE and the World Ocean Database.
REJECTED_MEANING_PATTERN = (
    r"bad|fail|suspect|questionable|doubtful|range_out|inversion|gradient|anomaly"
)
PRIMARY_KEYS = (*TEMPERATURE_COLUMNS, "sound_speed")  # a profile needs one of these
PROFILE_ID_PATTERN = r"profile_(id|index|number)|(cast|station)(_id|_number)?"


def is_profile_dataset(dataset: xr.Dataset) -> bool:
    """Test for temperature or sound speed against depth or pressure, without a horizontal grid."""
    candidates = _find_candidates(dataset)
    verticals = candidates["depth"] + candidates["pressure"]
    if _get_primary_key(candidates) is None or not any(dataset[name].ndim for name in verticals):
        return False
    dim_count = max(dataset[name].ndim for key in PRIMARY_KEYS for name in candidates[key])
    positions = candidates["latitude"] + candidates["longitude"]
    is_one_station = bool(positions) and all(dataset[name].size == 1 for name in positions)
    feature_type = str(dataset.attrs.get("featureType", "")).lower()
    has_features = re.search("profile|trajectory|point", feature_type) is not None
    return dim_count <= 2 or is_one_station or has_features


def build_profile_table(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Flatten a multidimensional or ragged dataset to a table, without its flagged values.

    Parameters
    ----------
    dataset : xarray.Dataset
        A dataset that `is_profile_dataset` accepts. Its times need not be decoded.
    name : str
        Name of the source, for error messages.

    Returns
    -------
    xarray.Dataset
        A table as from `build_cast_table`, in which "cast" numbers the profiles or trajectories.
    """
    quality_counts = Counter[str]()
    candidates = _find_candidates(dataset)
    primary_key = _get_primary_key(candidates)
    primary = dataset[candidates[str(primary_key)][0]]
    ragged = {
        key: load_dataset(variable, name)
        for key, variable in dataset.variables.items()
        if {"sample_dimension", "instance_dimension"}.intersection(variable.attrs)
    }
    dims = set(primary.dims)
    for variable in ragged.values():
        dims |= {
            *variable.dims,
            *map(variable.attrs.get, ("sample_dimension", "instance_dimension")),
        }

    variables = {}
    for key, variable_names in candidates.items():
        if key == "conductivity" and "salinity" in variables:
            continue
        for variable_name in variable_names:
            variable = _read_variable(dataset, variable_name, key, name, quality_counts)
            variable = _align_dims(variable, dims, primary)
            is_usable = set(variable.dims) <= dims and (variable.ndim or key not in COLUMN_UNITS)
            if is_usable and variable.notnull().any():
                variables[key] = variable
                break
    vertical_key = "pressure" if "pressure" in variables else "depth"
    if vertical_key not in variables or primary_key not in variables:
        raise InputError(f"{name}: has no valid {primary.name} at a valid depth or pressure")

    features = _split_features(xr.Dataset(variables), list(ragged.values()), vertical_key)
    frame = pd.concat([feature.assign(cast=index) for index, feature in enumerate(features)])
    labels = [key for key in ("cast", "profile_id") if key in frame]
    frame["cast"] = frame.groupby(labels, dropna=False, sort=False).ngroup()
    if not frame["cast"].any():  # rows may still be grouped by their time and position
        del frame["cast"]
    return build_cast_table(
        {key: frame[key].to_numpy(float) for key in COLUMN_UNITS if key in frame},
        {
            key: ("row", frame[key].to_numpy())
            for key in ("cast", *COORDINATE_UNIT_PATTERNS)
            if key in frame
        },
        quality_counts,
    )


def _find_candidates(dataset: xr.Dataset) -> dict[str, list[Hashable]]:
    """List the variables that may hold each column, by their attributes and then by their names."""
    candidates: dict[str, list[tuple[object, ...]]] = {key: [] for key in STANDARD_NAMES}
    profile_ids = []
    for name, variable in dataset.variables.items():
        lower_name, attrs = str(name).lower(), variable.attrs
        standard_name = str(attrs.get("standard_name", "")).strip()
        unit = str(attrs.get("units", "")).lower()
        if attrs.get("cf_role") == "profile_id" or re.fullmatch(PROFILE_ID_PATTERN, lower_name):
            profile_ids.append(name)
        if variable.dtype.kind not in "fiuM":
            continue
        axis_key = None
        if attrs.get("axis") == "Z" and unit:
            verticals = ("depth", "pressure")
            axis_key = next(
                (key for key in verticals if get_conversion_factor(unit, COLUMN_UNITS[key])), None
            )
        for key, standard_names in STANDARD_NAMES.items():
            has_name = re.fullmatch(rf"({NAME_PATTERNS[key]})(_adjusted)?", lower_name) is not None
            has_unit = re.fullmatch(COORDINATE_UNIT_PATTERNS.get(key, "(?!)"), unit) is not None
            if standard_name in standard_names:
                rank = standard_names.index(standard_name)
            elif not standard_name and (key == axis_key if axis_key else has_name or has_unit):
                rank = len(standard_names)
            else:
                continue
            is_adjusted = lower_name.endswith("_adjusted")
            candidates[key].append((rank, not has_name, not is_adjusted, -variable.ndim, str(name)))
    names = {key: [entry[-1] for entry in sorted(entries)] for key, entries in candidates.items()}
    return names | {"profile_id": profile_ids}


def _get_primary_key(candidates: dict[str, list[Hashable]]) -> str | None:
    return next((key for key in PRIMARY_KEYS if candidates[key]), None)


def _read_variable(
    dataset: xr.Dataset, variable_name: Hashable, key: str, name: str, quality_counts: Counter[str]
) -> xr.Variable:
    """Load a variable in the unit of the column `key`, with NaN or NaT for flagged values."""
    variable = load_dataset(dataset[variable_name].variable.to_base_variable(), name)
    attrs = variable.attrs
    if key == "time":
        variable = decode_dates(variable)
    elif key in COLUMN_UNITS:
        if key == "conductivity" and "units" not in attrs:
            return variable * np.nan  # S/m and mS/cm are both common
        values = convert_column(
            variable.values.astype(float), key, str(attrs.get("units", "")), name
        )
        is_height = str(attrs.get("positive")).lower() == "up" or (
            attrs.get("standard_name") in ("altitude", "height")
        )
        is_negative = is_height and key == "depth" and (values < 0).sum() > (values > 0).sum()
        variable = xr.Variable(variable.dims, -values if is_negative else values)

    ancillary_names = re.split(r"[\s,]+", str(attrs.get("ancillary_variables", "")))
    for flag_name, flags in dataset.variables.items():
        is_named = re.fullmatch(
            rf"(?i){re.escape(str(variable_name))}{FLAG_SUFFIX_PATTERN}", str(flag_name)
        )
        is_listed = flag_name in ancillary_names and (
            "flag_values" in flags.attrs or re.search("(?i)qc|flag", str(flag_name))
        )
        if (is_named or is_listed) and set(flags.dims) <= set(variable.dims):
            is_flagged = _find_flagged_values(load_dataset(flags, name)) & variable.notnull()
            quality_counts[FLAGGED_VALUES] += int(is_flagged.sum())
            variable = variable.where(~is_flagged)
    return xr.Variable(variable.dims, variable.values)


def _find_flagged_values(flags: xr.Variable) -> xr.Variable:
    """Interpret flags by their `flag_meanings`, or else by the codes common to all schemes."""
    meanings = re.findall(r"[^\s,]+", str(flags.attrs.get("flag_meanings", "")).lower())
    codes = re.findall(r"-?\d+", " ".join(map(str, np.ravel(flags.attrs.get("flag_values", "")))))
    rejected_codes = list(REJECTED_FLAGS)
    if meanings and len(meanings) == len(codes):
        rejected_codes = [
            int(code)
            for code, meaning in zip(codes, meanings, strict=True)
            if re.search(REJECTED_MEANING_PATTERN, meaning)
        ]
    return xr.Variable(flags.dims, np.isin(parse_flags(flags.values), rejected_codes))


def _align_dims(variable: xr.Variable, dims: set[Hashable], primary: xr.DataArray) -> xr.Variable:
    """Move a coordinate from a dimension of its own, as in OceanSITES, to that of the profiles."""
    variable = variable.squeeze(
        [dim for dim in variable.dims if dim not in dims and variable.sizes[dim] == 1]
    )
    if variable.shape == primary.shape[:1] and primary.ndim > 1 and not dims >= set(variable.dims):
        return xr.Variable(primary.dims[:1], variable.values)
    return variable


def _split_features(
    dataset: xr.Dataset, ragged: list[xr.Variable], vertical_key: str
) -> Iterator[pd.DataFrame]:
    """Yield the rows of each profile or trajectory, given the count and index variables."""
    count_variables = [variable for variable in ragged if "sample_dimension" in variable.attrs]
    for index in ragged:
        if instance_dim := index.attrs.get("instance_dimension"):
            instances = xr.Variable(index.dims, index.fillna(0).values.astype(int))
            dataset = dataset.isel({instance_dim: instances}, missing_dims="ignore")
            if not count_variables:
                dataset = dataset.assign(profile_id=instances)

    vertical = dataset[vertical_key]
    if count_variables:
        # The World Ocean Database has one sample dimension for each variable.
        bounds = {
            counts.attrs["sample_dimension"]: np.r_[0, counts.fillna(0).values.astype(int).cumsum()]
            for counts in count_variables
        }
        indexers = (
            {count_variables[0].dims[0]: index}
            | {dim: slice(*starts[index : index + 2]) for dim, starts in bounds.items()}
            for index in range(count_variables[0].size)
        )
    else:
        label_dims = {
            dim for key in COORDINATE_UNIT_PATTERNS if key in dataset for dim in dataset[key].dims
        }
        level_dim = ([dim for dim in vertical.dims if dim not in label_dims] or vertical.dims)[-1]
        sizes = {dim: size for dim, size in dataset.sizes.items() if dim != level_dim}
        indexers = (dict(zip(sizes, index, strict=True)) for index in np.ndindex(*sizes.values()))

    for indexer in indexers:
        feature = dataset.isel(indexer, missing_dims="ignore").variables
        shape = feature[vertical_key].shape
        yield pd.DataFrame(
            {
                key: np.broadcast_to(variable.values, shape).ravel()
                for key, variable in feature.items()
                if variable.shape in ((), shape)
            }
        )
