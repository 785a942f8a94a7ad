"""Training a model from sound-speed slices and a geometry."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from oat_na.api.model import Model
from oat_na.api.scene import fit_scene_prior
from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.ray_checks import check_in_water, match_rays
from oat_na.core.rays import Rays
from oat_na.core.slice_index import match_slices
from oat_na.core.volume_grid import VolumeGrid
from oat_na.execution.checkpoints import open_checkpoints
from oat_na.execution.devices import CPU, select_device
from oat_na.io.arrivals import parse_arrivals, read_geometry
from oat_na.io.bellhop_runner import compute_bellhop_times
from oat_na.io.fields import read_fields
from oat_na.io.model_store import check_model_directory
from oat_na.io.reading import Source, get_catalog_path, open_source
from oat_na.io.recipe_overrides import find_overridden_keys
from oat_na.io.recipes import Config, load_recipe
from oat_na.networks.options import check_training_keys
from oat_na.networks.training import MIN_VALIDATED_SLICE_COUNT, fit_model
from oat_na.priors.registry import get_prior_builder
from oat_na.signal.stacking import stack_pings

MAX_RAY_COUNT = 20_000  # bounds the size of the output layer and of the labels


def train(
    ssp: Source | None = None,
    geometry: Source | None = None,
    *,
    arrivals: Source | None = None,
    bathymetry: Source | None = None,
    config: Config | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    device: str | None = None,
) -> Model:
    """Fit a sound-speed prior, and train a surrogate of the travel times.

    Without `ssp`, `geometry` and `arrivals`, the embedded Gulf of Mexico case is used.

    Parameters
    ----------
    ssp
        Sound-speed slices in m/s that represent the ocean to be measured.
    geometry
        The rays to predict. By default, those of `arrivals`.
    arrivals
        The travel times of each slice in seconds, to use as labels. Pings are stacked. By
        default the labels are computed as `training.labels` specifies.
    bathymetry
        As for `invert`.
    config
        A recipe: a name, a TOML file or a mapping.
    out
        A directory in which to save the model. It also lets an interrupted run resume.
    force
        Replace a model that `out` already contains.
    device
        Where the surrogate trains, such as "cpu" or "cuda". By default a GPU if there is one.

    Returns
    -------
    Model
        The trained model, on the CPU.

    Raises
    ------
    InputError
        If an input is invalid, or an option or a changed recipe key cannot take effect.
    """
    recipe = load_recipe(config)
    torch_device = select_device(device)
    if device and torch_device != CPU and recipe.surrogate.layers == 0:
        raise InputError(f"device='{device}' has no effect with surrogate.layers = 0; remove it")
    if out is not None:
        check_model_directory(Path(out), force)
    elif force:
        raise InputError("force=True has no effect without out; remove it")

    if geometry is None:
        geometry = arrivals
    if ssp is None and geometry is None:
        ssp, geometry = get_catalog_path("gulf/train.nc"), get_catalog_path("gulf/arrivals.nc")
    if ssp is None or geometry is None:
        raise InputError("training needs both sound-speed slices (--ssp) and a --geometry")
    fields, (rays, _, geometry_name) = read_fields(ssp), read_geometry(geometry)
    rays = rays.drop_moved() if rays.is_first.any() and arrivals is None else rays
    if len(rays) > MAX_RAY_COUNT:
        raise InputError(
            f"{geometry_name}: has {len(rays)} rays, and a surrogate supports up to {MAX_RAY_COUNT}"
        )
    get_prior_builder(recipe.inversion.regularization)  # the model will need it
    check_training_keys(recipe, find_overridden_keys(config), arrivals is not None, rays)
    uses_bellhop = recipe.training.labels == "bellhop"
    if (arrivals is not None or uses_bellhop) and len(fields) < MIN_VALIDATED_SLICE_COUNT:
        raise InputError(
            f"{fields.name}: has {len(fields)} slices, and labels from --arrivals or Bellhop need "
            f"at least {MIN_VALIDATED_SLICE_COUNT}"
        )

    prior = fit_scene_prior(fields, rays, geometry_name, recipe, bathymetry)
    check_in_water(rays, prior.grid, geometry_name, fields.name)
    if isinstance(prior.grid, VolumeGrid):
        if recipe.set.steps or uses_bellhop:
            raise InputError("set.steps and Bellhop's labels apply to sections, not to a network")
        if arrivals is not None and fields.grid is not prior.grid:
            raise InputError(f"{fields.name}: labels from --arrivals need volumes for a network")

    labels = None if arrivals is None else _read_labels(arrivals, fields, rays)
    with open_checkpoints(out) as checkpoints:
        checkpoints = checkpoints.extend_key(fields, rays, recipe, labels, prior.grid)
        if uses_bellhop:
            labels = checkpoints.load_or_compute_array(lambda: compute_bellhop_times(fields, rays))
        model = Model(
            **vars(fit_model(fields, rays, recipe, prior, labels, torch_device, checkpoints))
        )
        if out is not None:
            model.save(out, force=force)
    return model


def _read_labels(source: Source, fields: Fields, rays: Rays) -> FloatArray:
    """Read (slice, ray) travel times in seconds, ordered like `fields` and `rays`.

    Pings are stacked as `invert` stacks them. Other repeats of a ray, such as its two directions,
    are averaged. Of several eigenrays with one label, the first to arrive is taken.
    """
    dataset, name = open_source(source, "travel_time", "the arrivals")
    arrivals = parse_arrivals(dataset, name)
    if not arrivals.is_labelled:
        raise InputError(f"{name}: has no path labels, which training labels need")
    if arrivals.ping_index.any():
        arrivals = stack_pings(arrivals)
    rows = match_slices(fields.index, arrivals.index, fields.name, arrivals.name)
    ray_index = match_rays(rays, arrivals.rays, arrivals.name, "the geometry")[arrivals.ray_index]
    labels = np.full((len(arrivals), len(rays)), np.nan)
    is_valid = np.isfinite(arrivals.times)
    flat_index = is_valid.nonzero()[0] * len(rays) + ray_index[is_valid]
    repeats = pd.Series(arrivals.times[is_valid]).groupby(flat_index)
    times = repeats.min() if "launch_angle" in dataset else repeats.mean()
    labels.flat[times.index.to_numpy()] = times.to_numpy()
    return labels[rows]
