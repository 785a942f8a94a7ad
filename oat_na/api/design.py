"""`oat_na.design`: the expected error of a planned geometry."""

import math

import xarray as xr

from oat_na.analysis.array_design import predict_array_error
from oat_na.api.scene import fit_scene_prior
from oat_na.api.train import MAX_RAY_COUNT
from oat_na.core.errors import InputError
from oat_na.core.ray_checks import check_in_water
from oat_na.io.arrivals import read_geometry
from oat_na.io.cf import add_cf_metadata
from oat_na.io.fields import read_fields
from oat_na.io.reading import Source
from oat_na.io.recipes import Config, load_recipe

MIN_NOISE_S = 1e-9  # far below the tracer's error, so a smaller value is a mistake of units


def design(
    ssp: Source,
    geometry: Source,
    *,
    noise: float = 1e-4,
    bathymetry: Source | None = None,
    config: Config | None = None,
) -> xr.Dataset:
    """Predict the posterior error of a geometry, and rank its instruments.

    Parameters
    ----------
    ssp : Dataset, DataFrame or path
        Sound-speed slices, from which the prior is fitted.
    geometry : Dataset, DataFrame or path
        Any arrivals file, or a TOML file of array positions.
    noise : float
        Standard deviation of a pick, in seconds.
    bathymetry : Dataset or path, optional
        As for `invert`.
    config : str, path or mapping, optional
        The recipe, whose prior settings are used.

    Returns
    -------
    Dataset
        The maps `sound_speed_std` and `sound_speed_prior_std`, and the former's RMS `rmse`, in m/s.
        They include an estimate of the default surrogate's error, unless there are too many rays to
        train one; `rmse_refined` is for the ray tracer. `explained` is the fraction of the prior
        variance that is removed. `rmse_without` is the RMSE without each instrument, in decreasing
        order. Nodes below the bottom do not count. A network also has `current_x_std`,
        `current_y_std` and their RMS `current_rmse`, and ranks its stations.
    """
    if not 0 < noise < math.inf:
        raise InputError(f"noise is {noise:g}, and must be a positive time in seconds")
    if noise < MIN_NOISE_S:
        raise InputError(f"noise={noise:g} s is too small: the minimum is {MIN_NOISE_S:g} s")
    fields, (rays, _, geometry_name) = read_fields(ssp), read_geometry(geometry)
    prior = fit_scene_prior(fields, rays, geometry_name, load_recipe(config), bathymetry)
    check_in_water(rays, prior.grid, geometry_name, fields.name)
    prediction = predict_array_error(fields, rays, prior, noise, len(rays) <= MAX_RAY_COUNT)
    inputs = [fields.name, geometry_name]
    return add_cf_metadata(prediction, "Expected error of an array", "design", inputs)
