"""The ray table that the coordinates of an arrivals or geometry dataset describe."""

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.rays import ANY_COUNT, COUNT_VARIABLES, PATH_COUNTS, ROLES, Rays
from oat_na.io.instrument_ids import identify_instruments
from oat_na.io.positions import (
    POSITION_VARIABLES,
    get_horizontal_axes,
    normalize_positions,
    project_positions,
)
from oat_na.io.reading import describe_location

RAY_VARIABLES = (*POSITION_VARIABLES, "path", *COUNT_VARIABLES, *ROLES)


def normalize_geometry(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Validate the positions, path labels and earth model of `dataset`, in standard spelling."""
    dataset = normalize_positions(dataset, name)
    for key in (key for key in COUNT_VARIABLES if key in dataset):
        values = dataset[key].values
        is_count = (values == np.round(values)) & ((values >= 0) | (key == "ray_id"))
        if not is_count.all():
            location = describe_location(dataset[key], ~is_count)
            raise InputError(f"{name}: {key} is not a count at {location}")
        dataset.coords[key] = dataset[key].variable.astype(np.int64)
    if "path" in dataset.variables:
        path = dataset["path"]
        labels = np.char.lower(np.char.strip(path.values.astype(str)))
        if (is_unknown := ~np.isin(labels, list(PATH_COUNTS))).any():
            raise InputError(
                f"{name}: path is '{np.atleast_1d(labels[is_unknown])[0]}' at "
                f"{describe_location(path, is_unknown)}, and must be {' or '.join(PATH_COUNTS)}; "
                "give other rays their bounces or a ray_id"
            )
        dataset.coords["path"] = (path.dims, labels)
    elif "path" in dataset.dims:
        raise InputError(f"{name}: its path dimension needs the labels {' or '.join(PATH_COUNTS)}")

    stated = dataset["earth"].values if "earth" in dataset else dataset.attrs.get("earth", "round")
    earth = sorted({str(word).strip().lower() for word in np.unique(stated)})
    if earth not in (["flat"], ["round"]):
        raise InputError(f"{name}: earth is {' and '.join(earth)}, and must be flat or round")
    dataset = dataset.drop_vars("earth", errors="ignore")
    return dataset.assign_attrs(earth="flat" if "source_x" in dataset else earth[0])


def extract_rays(dataset: xr.Dataset) -> tuple[Rays, xr.DataArray]:
    """Return the distinct rays of a normalized `dataset`, and the ray index of each element."""
    axes = get_horizontal_axes(dataset)
    zero = xr.DataArray(0.0)
    coordinates = [
        dataset[f"{role}_{axis}"] if axis else zero
        for role in ROLES
        for axis in (*(*axes, None)[:2], "depth")
    ]
    columns = xr.broadcast(*coordinates, *_get_counts(dataset))
    table = np.stack([column.values.ravel() for column in columns], axis=1)
    positions, counts = table[:, :6].reshape(-1, 2, 3), table[:, 6:].astype(np.int64)
    if axes == ("x", "y") and len(np.unique(positions[..., 1])) <= 1:
        axes = ("x",)
    ranges, bearings = project_positions(positions, axes)
    labels, ids = zip(
        *(
            identify_instruments(dataset, role, positions[:, end], columns[0].sizes)
            for end, role in enumerate(ROLES)
        ),
        strict=True,
    )
    rays, ray_index = Rays(
        endpoints=np.stack([ranges, positions[..., 2]], axis=2).reshape(-1, 4),
        counts=counts,
        flat_earth=dataset.attrs["earth"] == "flat",
        positions=positions,
        axes=axes,
        bearings=bearings,
        instrument_ids=np.stack(ids, axis=1),
        instrument_labels=labels,
    ).drop_duplicates()
    return rays, xr.DataArray(ray_index.reshape(columns[0].shape), dims=columns[0].dims)


def is_labelled(dataset: xr.Dataset) -> bool:
    """Whether `dataset` states the path of each travel time."""
    return any(key in dataset.variables for key in ("path", *COUNT_VARIABLES))


def build_slice_layout(dataset: xr.Dataset, ray_index: xr.DataArray) -> xr.DataArray:
    """Attach the geometry to `ray_index`. Rays that change between slices become a flat list."""
    keys = [key for key in RAY_VARIABLES if key in dataset.variables]
    layout = ray_index.assign_coords(
        {key: dataset[key].variable for key in keys if {*dataset[key].dims} <= {*ray_index.dims}}
    )
    if not {*layout.dims} <= {*ROLES, "path"}:
        first = np.sort(np.unique(layout.values, return_index=True)[1])
        indices = zip(layout.dims, np.unravel_index(first, layout.shape), strict=True)
        layout = layout.isel({dim: xr.Variable("ray", index) for dim, index in indices})
    return layout.assign_attrs(earth=dataset.attrs["earth"])


def _get_counts(dataset: xr.Dataset) -> list[xr.DataArray]:
    """Return `COUNT_VARIABLES`. A bounce count that is not given is 0, or any with a `ray_id`."""
    ray_id = dataset.get("ray_id", xr.DataArray(0))
    surface = bottom = ANY_COUNT * (ray_id != 0)
    if "path" in dataset:
        path = dataset["path"]
        counts = np.vectorize(PATH_COUNTS.get, otypes=[int, int])(path.values)
        surface = path.copy(data=counts[0])
        bottom = bottom.where(surface >= 0, path.copy(data=counts[1]))
    return [dataset.get("surface_bounces", surface), dataset.get("bottom_bounces", bottom), ray_id]
