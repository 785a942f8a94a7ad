"""Reading the user's own linear model of the travel times: t = t₀ + Σ kernel · (c − c₀)."""

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from oat_na.core.errors import InputError
from oat_na.core.fields import resample_fields
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid, build_point_weights
from oat_na.io.fields import parse_gridded_speed, read_fields
from oat_na.io.geometry import extract_rays, normalize_geometry
from oat_na.io.reading import load_dataset, require_variable
from oat_na.io.tables import KERNEL, KERNEL_VARIABLES
from oat_na.io.units import convert_to_si
from oat_na.raytracing.averaging import AveragedRays


def read_kernels(dataset: xr.Dataset, name: str, grid: AnyGrid) -> tuple[Rays, AveragedRays]:
    """Return the rays of `dataset`, and its kernels as a linear operator on the nodes of `grid`."""
    for key in KERNEL_VARIABLES:
        require_variable(dataset, key, name)
    dataset = normalize_geometry(load_dataset(dataset.drop_vars("travel_time"), name), name)
    rays, ray_index = extract_rays(dataset)
    reference = read_fields(
        dataset["sound_speed_reference"].reset_coords(drop=True), f"{name}: sound_speed_reference"
    )
    kernel, space = dataset[KERNEL], dataset["sound_speed_reference"].dims
    if (
        len(reference) > 1
        or len(rays) < ray_index.size
        or {*kernel.dims} != {*ray_index.dims, *space}
    ):
        raise InputError(
            f"{name}: {KERNEL} has the dimensions {kernel.dims}, and needs those of one "
            f"sound_speed_reference, {space}, and of rays that a path or ray_id tells apart"
        )
    kernel = (
        kernel.reset_coords(drop=True)
        .drop_attrs(deep=False)
        .stack(sample=ray_index.dims, create_index=False)
    )
    array, own_grid = parse_gridded_speed(kernel.to_dataset(name="sound_speed"), name)
    order = ray_index.values.ravel().argsort()
    given = convert_to_si(dataset["travel_time_reference"], "s", name).broadcast_like(ray_index)
    times = given.transpose(*ray_index.dims).values.ravel()[order]
    by_node = np.nan_to_num(array.values.reshape(len(rays), -1)[order])
    resample_fields(reference.speed, reference.grid, grid, name)  # refuses another kind of grid
    axes = np.meshgrid(*own_grid.horizontal_axes.values(), own_grid.depths, indexing="ij")
    points = np.column_stack(
        [axes[-2].ravel(), axes[0].ravel() if len(axes) > 2 else 0 * axes[0].ravel()]
    )
    if own_grid.size == len(own_grid.depths):
        points[:, 0] = np.nan
    jacobian = csr_array(by_node @ build_point_weights(grid, points, axes[-1].ravel()))
    # The reference is moved into the times, since `grid` may not resolve it.
    level = np.full(grid.size, reference.speed.mean())
    times = times + by_node @ (level[0] - reference.speed.ravel())
    current_jacobian = csr_array((len(rays), len(own_grid.horizontal_axes) * grid.size))
    return rays, AveragedRays(level, times, jacobian, current_jacobian, np.zeros(len(rays)))
