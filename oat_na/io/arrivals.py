"""Reading travel times, gridded or as a ray table, and geometries."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.observations import Observations
from oat_na.core.ray_checks import check_in_water
from oat_na.core.rays import PATHS, ROLES, Rays
from oat_na.core.slice_index import SLICE_DIMS, ensure_slice_dim
from oat_na.io.fields import read_fields
from oat_na.io.geometry import (
    RAY_VARIABLES,
    build_slice_layout,
    extract_rays,
    is_labelled,
    normalize_geometry,
)
from oat_na.io.grouping import group_into_slices, number_pings
from oat_na.io.positions import mask_missing_positions
from oat_na.io.reading import (
    Source,
    describe_location,
    load_dataset,
    open_lazily,
    open_source,
    require_variable,
)
from oat_na.io.stations import expand_stations
from oat_na.io.tables import NAVIGATION_VARIABLES
from oat_na.io.times import get_slice_seconds
from oat_na.io.units import convert_to_si

MAX_PICK_COUNT = 200_000  # in one slice
# A time is implausible if it differs from chord length / NOMINAL_SPEED by more than this fraction,
# which spans all sound speeds in water, plus this offset, which allows for a clock.
PLAUSIBLE_TIME_FRACTION, PLAUSIBLE_TIME_OFFSET_S = 0.15, 0.02
MAX_LENGTH_FACTOR = 10  # times what a pick allows: no wrong peak is that early
MULTIPATH_DELAY_FACTOR = 150  # on that bound, for late arrivals with many bounces


def read_arrivals(source: Source, window: str | None = None) -> Observations:
    """Read the travel times in `source`, grouped into slices of the duration `window`."""
    return parse_arrivals(*open_source(source, "travel_time", "the arrivals"), window)


def parse_arrivals(dataset: xr.Dataset, name: str, window: str | None = None) -> Observations:
    """Validate a loaded arrivals `dataset` called `name`, and convert it to SI units."""
    require_variable(dataset, "travel_time", name)
    dataset, has_no_position = mask_missing_positions(dataset)
    dataset = normalize_geometry(dataset, name)
    measured, std = _parse_times(dataset, name)
    rays, ray_index = extract_rays(dataset)
    is_table = measured.ndim == 1 and measured.dims == ray_index.dims
    is_table &= not {*measured.dims} & {*ROLES, "path"}
    if not is_table:
        measured = ensure_slice_dim(measured)
        if unknown := set(measured.dims[1:]) - {*ray_index.dims, "ping", "peak", *ROLES}:
            raise InputError(f"{name}: travel_time has the unknown dimension '{unknown.pop()}'")
    if missing := {*ray_index.dims, *std.dims} - set(measured.dims):
        raise InputError(f"{name}: travel_time lacks the dimension '{missing.pop()}'")
    flat_index, index, window = group_into_slices(
        measured, dataset, window, is_table, 2 * len(rays) > measured.size, name
    )
    if (count := flat_index.shape[1]) > MAX_PICK_COUNT:
        cause = ", as its rows repeat one time stamp" if is_table and "time" in dataset else ""
        raise InputError(f"{name}: a slice has {count} picks{cause}; the limit is {MAX_PICK_COUNT}")

    def gather_slots(array: xr.DataArray) -> np.ndarray:
        return array.variable.set_dims(measured.sizes).values.ravel()[flat_index]

    slot_rays, ping_index = gather_slots(ray_index), np.zeros_like(flat_index)
    if is_labelled(dataset) and "launch_angle" not in dataset:  # else repeats are other eigenrays
        ping_index = number_pings(dataset, flat_index >= 0, slot_rays, gather_slots, name)
    if is_table:
        output_layout = _rename_table_labels(measured, dataset)
    else:
        output_layout = measured.rename(time="ping_time") if window else measured
    error_scale = dataset.get("travel_time_error_scale", xr.DataArray(1.0)).fillna(1)
    sea_level = None
    if "sea_level" in dataset:
        level = convert_to_si(dataset["sea_level"], "m", name)
        if {*level.dims} - {*measured.dims} or not np.isfinite(level).all():
            raise InputError(f"{name}: sea_level needs a finite value for each slice")
        sea_level = np.mean(gather_slots(level), axis=1, where=flat_index >= 0)
    observations = Observations(
        rays=rays,
        ray_index=slot_rays,
        times=np.where(flat_index >= 0, gather_slots(measured), np.nan),
        std=gather_slots(std),
        ping_index=ping_index,
        error_modes=_parse_error_modes(dataset, ray_index, len(rays), name),
        error_scale=gather_slots(error_scale)[:, 0],
        is_labelled=is_labelled(dataset),
        index=index,
        seconds=get_slice_seconds(index),
        measured=output_layout,
        flat_index=flat_index,
        slice_layout=build_slice_layout(dataset, ray_index),
        name=name,
        sea_level=sea_level,
        window=window,
        has_invalid_position=np.zeros(flat_index.shape, bool),
        has_correlated_differences=dataset.attrs.get("reciprocal_differences") == "correlated",
        navigation_std=_parse_navigation_std(
            dataset, measured, rays, slot_rays, gather_slots, name
        ),
    )
    is_invalid = _check_plausible_times(observations) & is_table
    if has_no_position is not None:
        is_invalid[ray_index.values[has_no_position]] = True
    return observations.reject_rays(is_invalid)


def read_geometry(source: Source, role: str = "the geometry") -> tuple[Rays, xr.DataArray, str]:
    """Return the rays of `source`, the ray index of each element of one slice, and its name."""
    dataset, name = open_lazily(source, "travel_time", role)
    dataset = expand_stations(dataset, name)
    unused = [key for key in dataset.data_vars if key not in (*RAY_VARIABLES, "earth")]
    dataset = load_dataset(dataset.drop_vars(unused), name)
    if not is_labelled(dataset):
        dataset = dataset.assign_coords(path=list(PATHS))
    dataset = normalize_geometry(dataset, name)
    rays, ray_index = extract_rays(dataset)
    if not len(rays):
        raise InputError(f"{name}: has no rays")
    return rays, build_slice_layout(dataset, ray_index), name


def read_scene(ssp: Source, geometry: Source) -> tuple[Fields, Rays, xr.DataArray, str]:
    """Read fields, and what `read_geometry` returns for rays that must lie in their water."""
    fields, (rays, layout, name) = read_fields(ssp), read_geometry(geometry)
    check_in_water(rays, fields.grid, name, fields.name)
    return fields, rays, layout, name


def _parse_times(dataset: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Return `travel_time` and `travel_time_std` in seconds."""
    measured = convert_to_si(dataset["travel_time"], "s", name)
    if not measured.size:
        raise InputError(f"{name}: travel_time is empty, with dimensions {dict(measured.sizes)}")
    std = xr.DataArray(np.nan, name="travel_time_std")
    if "travel_time_std" in dataset:
        std = dataset["travel_time_std"]
        unit = std.attrs.get("units") or dataset["travel_time"].attrs.get("units")
        std = convert_to_si(std.assign_attrs(units=unit), "s", name)
    for array, is_invalid in ((measured, np.isinf(measured.values)), (std, (std < 0).values)):
        if is_invalid.any():
            value, location = array.values[is_invalid][0], describe_location(array, is_invalid)
            raise InputError(f"{name}: {array.name} is {value:g} at {location}")
    return measured, std


def _parse_navigation_std(
    dataset: xr.Dataset,
    measured: xr.DataArray,
    rays: Rays,
    slot_rays: IntArray,
    gather_slots: Callable[[xr.DataArray], np.ndarray],
    name: str,
) -> FloatArray | None:
    """Project the stated errors of each position onto the chord, as (slice, slot) seconds."""
    variance = None
    for key in (key for key in NAVIGATION_VARIABLES if key in dataset):
        std = convert_to_si(dataset[key], "m", name)
        if unknown := {*std.dims} - {*measured.dims}:
            raise InputError(
                f"{name}: {key} has the dimension '{unknown.pop()}', unlike travel_time"
            )
        if (is_invalid := ((std < 0) | np.isinf(std)).values).any():
            location = describe_location(std, is_invalid)
            raise InputError(f"{name}: {key} is {std.values[is_invalid][0]:g} at {location}")
        cosines = rays.chords[:, int("depth" in key)] / rays.lengths.clip(1e-9)
        # A fix that states no error is taken to be as poor as the worst.
        errors = gather_slots(std.fillna(std.max()).fillna(0)) * cosines[slot_rays] / NOMINAL_SPEED
        variance = errors**2 if variance is None else variance + errors**2
    return None if variance is None else np.sqrt(variance)


def _parse_error_modes(
    dataset: xr.Dataset, ray_index: xr.DataArray, ray_count: int, name: str
) -> FloatArray:
    if "travel_time_error_modes" not in dataset:
        return np.zeros((ray_count, 0))
    given = convert_to_si(dataset["travel_time_error_modes"], "s", name)
    if set(given.dims) != {*ray_index.dims, "error_mode"}:
        raise InputError(
            f"{name}: travel_time_error_modes needs the dimensions {ray_index.dims} and error_mode"
        )
    modes = np.zeros((ray_count, given.sizes["error_mode"]))
    modes[ray_index.values] = given.transpose(*ray_index.dims, "error_mode").fillna(0).values
    return modes


def _rename_table_labels(measured: xr.DataArray, table: xr.Dataset) -> xr.DataArray:
    """Put a table's times along "row", with `row_*` labels that cannot clash with a result's."""
    keys = [key for key in (*SLICE_DIMS, *RAY_VARIABLES) if key in table]
    columns = {key: table[key].variable.set_dims(measured.sizes) for key in keys}
    coords = {f"row_{key}": ("row", column.values, column.attrs) for key, column in columns.items()}
    return xr.DataArray(measured.values, dims="row", coords=coords, attrs=measured.attrs)


def _check_plausible_times(observations: Observations) -> BoolArray:
    """Refuse observations in which most times cannot be one-way travel times in seconds.

    Returns which rays are far too long for all their times, as after a dropout of the navigation.
    """
    rays, ray_index = observations.rays, observations.ray_index
    lengths = rays.lengths[ray_index]
    expected = lengths / NOMINAL_SPEED
    delay = observations.times - expected
    tolerance = PLAUSIBLE_TIME_FRACTION * expected + PLAUSIBLE_TIME_OFFSET_S
    max_delay = tolerance * np.where(rays.is_simple[ray_index], 1, MULTIPATH_DELAY_FACTOR)
    is_implausible = (delay < -tolerance) | (delay > max_delay)
    if 2 * is_implausible.sum() > np.isfinite(observations.times).sum():
        time, length = observations.times[is_implausible][0], lengths[is_implausible][0]
        raise InputError(
            f"{observations.name}: travel_time is {time:g} s for "
            f"{rays.describe_ray(ray_index[is_implausible][0])}, but sound needs about "
            f"{length / NOMINAL_SPEED:.4g} s for those {length:.0f} m. Times must be one-way "
            "and in seconds, and positions in metres, unless the file gives their units"
        )
    is_too_long = np.zeros(len(rays), bool)
    is_too_long[ray_index[expected > MAX_LENGTH_FACTOR * observations.times]] = True
    is_too_long[ray_index[~is_implausible & np.isfinite(observations.times)]] = False
    is_too_long[ray_index[observations.times <= 0]] = False  # a lost reply, at a valid position
    return is_too_long
