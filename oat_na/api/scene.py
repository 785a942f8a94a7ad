"""The prior that suits a geometry: a station network turns profiles into a volume."""

from dataclasses import replace

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.grid import Grid
from oat_na.core.network import build_network_grid, select_network_rays
from oat_na.core.ray_checks import check_frame
from oat_na.core.rays import Rays
from oat_na.core.recipe import Recipe
from oat_na.io.arrivals import read_geometry
from oat_na.io.positions import get_horizontal_axes, mask_missing_positions
from oat_na.io.reading import Source
from oat_na.priors.eof import EofModel
from oat_na.priors.network import fit_prior
lazy from oat_na.io.bathymetry import read_bathymetry

MAX_NETWORK_LEVEL_COUNT = 64  # of a profile that is spread over a volume; a finer one is thinned


def read_nominal_rays(obs: xr.Dataset, name: str) -> Rays | None:
    """Read one ray for each path of a network, or of first arrivals; otherwise return None."""
    has_first = "path" in obs and np.isin("first", np.char.lower(obs["path"].values.astype(str)))
    if len(get_horizontal_axes(obs)) == 1 and not has_first:
        return None
    obs, has_no_position = mask_missing_positions(obs)
    if has_no_position is not None:
        obs = obs.isel({obs["travel_time"].dims[0]: ~has_no_position})
    rays = read_geometry(obs, name)[0]
    return select_network_rays(rays) or (rays.drop_moved() if has_first else None)


def fit_scene_prior(
    fields: Fields, rays: Rays | None, name: str, recipe: Recipe, bathymetry: Source | None
) -> EofModel:
    """Fit the prior of `fields` for the `rays` of the input `name`."""
    grid, network = None, rays and select_network_rays(rays)
    if rays:
        check_frame(rays, fields.grid, name, fields.name)
    if network and isinstance(fields.grid, Grid):
        depths = fields.grid.depths
        count = min(len(depths), MAX_NETWORK_LEVEL_COUNT)
        grid = build_network_grid(
            network, depths[np.linspace(0, len(depths) - 1, count).astype(int)]
        )
        if bathymetry is not None:
            grid = replace(grid, bathymetry=read_bathymetry(bathymetry, grid))
        elif fields.grid.bathymetry is not None:
            grid = replace(grid, bathymetry=np.full(grid.shape[:2], fields.grid.bathymetry[1, 0]))
    elif bathymetry is not None:
        raise InputError(
            f"--bathymetry applies to a station network with profiles; give {fields.name} its own "
            "bottom_depth"
        )
    return fit_prior(fields, network or rays, recipe, grid)
