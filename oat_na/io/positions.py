"""Instrument coordinates: along a section, in Cartesian x and y, or in latitude and longitude."""

import numpy as np
import xarray as xr

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.cf_attributes import CF_ATTRIBUTES
from oat_na.core.errors import InputError
from oat_na.core.geodesy import GEOGRAPHIC_AXES, compute_geodesic
from oat_na.core.ray_checks import MAX_INVALID_FRACTION
from oat_na.core.rays import ROLES
from oat_na.io.reading import describe_location, require_variable
from oat_na.io.units import convert_to_si

FRAMES = (("range",), ("x", "y"), GEOGRAPHIC_AXES)
POSITION_VARIABLES = [
    f"{role}_{axis}" for role in ROLES for frame in (*FRAMES, ("depth",)) for axis in frame
]
MAX_COORDINATE = 1e8  # m or degrees: beyond the earth's circumference, so a fill value
# Rays count as one pair of moorings if their horizontal vectors agree to this fraction.
PARALLEL_TOLERANCE = 0.01


def get_horizontal_axes(dataset: xr.Dataset) -> tuple[str, ...]:
    """Return the names of the horizontal axes on which `dataset` gives positions."""
    frame = next((frame for frame in FRAMES if f"source_{frame[0]}" in dataset), FRAMES[0])
    has_y = "source_y" in dataset or "receiver_y" in dataset
    return tuple(axis for axis in frame if axis != "y" or has_y)


def normalize_positions(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Keep the positions of one frame, validated, as coordinates in metres or degrees."""
    axes = (*get_horizontal_axes(dataset), "depth")
    keys = {f"{role}_{axis}": axis for role in ROLES for axis in axes}
    dataset = dataset.drop_vars(set(POSITION_VARIABLES) - set(keys), errors="ignore")
    for key, axis in keys.items():
        given = require_variable(dataset, key, name)
        if axis in GEOGRAPHIC_AXES:
            is_radians = str(given.attrs.get("units")).lower().startswith("rad")
            position = given.astype(float) * (180 / np.pi if is_radians else 1.0)
            position = position.assign_attrs(units=CF_ATTRIBUTES[axis]["units"])
        else:
            position = convert_to_si(given, "m", name)
        if (is_invalid := _is_invalid(position.values, axis)).any():
            location = describe_location(position, is_invalid)
            raise InputError(f"{name}: {key} is missing or impossible at {location}")
        dataset.coords[key] = position.variable
    return dataset


def mask_missing_positions(dataset: xr.Dataset) -> tuple[xr.Dataset, BoolArray | None]:
    """Find the rows of a ray table with a missing or impossible position, if they are few.

    Returns the table with zeros in their place, and the mask of those rows; None if there are none.
    """
    dims, keys = dataset["travel_time"].dims, [key for key in POSITION_VARIABLES if key in dataset]
    if len(dims) != 1 or dims[0] in ROLES:
        return dataset, None
    masks = {
        key: _is_invalid(dataset[key].values, key.partition("_")[2])
        for key in keys
        if dataset[key].dims == dims and dataset[key].dtype.kind == "f"
    }
    is_invalid = np.logical_or.reduce([np.zeros(dataset.sizes[dims[0]], bool), *masks.values()])
    if not 0 < is_invalid.sum() <= MAX_INVALID_FRACTION * len(is_invalid):
        return dataset, None
    filled = {key: dataset[key].variable.where(~mask, 0.0) for key, mask in masks.items()}
    return dataset.assign_coords(filled), is_invalid


def _is_invalid(values: FloatArray, axis: str) -> BoolArray:
    return ~(np.abs(values) <= (90 if axis == "latitude" else MAX_COORDINATE))


def project_positions(
    positions: FloatArray, axes: tuple[str, ...]
) -> tuple[FloatArray, FloatArray]:
    """Project (ray, end, 3) `positions` onto the vertical plane of each ray.

    Returns
    -------
    ranges : ndarray
        (ray, end), in metres.
    bearings : ndarray
        (ray, end): the direction of increasing range, in radians clockwise from north.
    """
    if len(axes) == 1:
        return positions[..., 0], np.full(positions.shape[:2], np.pi / 2)
    source, receiver = positions[:, 0, :2], positions[:, 1, :2]
    if axes == GEOGRAPHIC_AXES:
        distance, *bearings = compute_geodesic(*source.T, *receiver.T)
    else:
        east, north = (receiver - source).T
        distance, bearings = np.hypot(east, north), [np.arctan2(east, north)] * 2
    is_backward = _find_backward_rays(receiver - source)
    ranges = np.stack([distance * is_backward, distance * ~is_backward], axis=1)
    return ranges, np.stack(bearings, axis=1) + np.pi * is_backward[:, None]


def _find_backward_rays(offsets: FloatArray) -> BoolArray:
    """Mark the rays that head towards the lesser x or longitude, between two moorings.

    In any other geometry the rays have no common direction, and none is marked.
    """
    vectors = offsets[:, 0] + 1j * offsets[:, 1]
    if not vectors[:1].any():
        return np.zeros(len(vectors), bool)
    relative = vectors / vectors[0]
    if not (abs(relative**2 - 1) < PARALLEL_TOLERANCE).all() or np.ptp(relative.real) < 1:
        return np.zeros(len(vectors), bool)
    return (relative.real < 0) ^ (tuple(offsets[0]) < (0, 0))
