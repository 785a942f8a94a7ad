"""Translation of the arguments of `invert` into a `Method`. An option is honoured or refused."""

import math
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from oat_na.api.model import ModelSource, resolve_model
from oat_na.api.scene import fit_scene_prior, read_nominal_rays
from oat_na.core.arrays import FloatArray
from oat_na.core.calibration import (
    CLOCK_OFFSET,
    RANGE_OFFSET,
    RECEIVER_TILT,
    SOURCE_TILT,
    UNIFORM_CURRENT,
    Fault,
)
from oat_na.core.errors import InputError
from oat_na.core.fields import resample_fields
from oat_na.core.ray_checks import check_in_water
from oat_na.core.rays import Rays
from oat_na.core.recipe import InversionSettings
from oat_na.core.volume_grid import AnyGrid
from oat_na.execution.devices import select_device
from oat_na.execution.progress import logger
from oat_na.inversion.method import Method, Stage, build_solver, check_options
from oat_na.inversion.solvers.gauss_newton import GaussNewtonSolver
from oat_na.io.arrivals import read_geometry
from oat_na.io.fields import parse_gridded_speed, read_fields
from oat_na.io.reading import Source, open_source
from oat_na.io.recipe_overrides import find_overridden_keys
from oat_na.io.recipes import Config, load_recipe
from oat_na.io.tables import KERNEL
from oat_na.io.units import convert_to_si
from oat_na.networks.bundle import ModelBundle
from oat_na.operators.averaged import build_averaged_acoustics
from oat_na.operators.base import Acoustics, Boundaries, ForwardFunction
from oat_na.priors.registry import configure_prior
lazy from oat_na.io.in_situ import read_in_situ
lazy from oat_na.io.kernels import read_kernels
lazy from oat_na.networks.training import fit_model

STD_UNITS = {
    "position_std": "m",
    "clock_std": "s",
    "current_std": "m/s",
    "bottom_std": "m",
    "sea_level_std": "m",
}
MAX_BASIS_SIZE = 5000  # the normal equations of one slice then take 200 MB


def select_method(
    obs: xr.Dataset,
    obs_name: str,
    *,
    model: ModelSource,
    ssp: Source | None,
    bathymetry: Source | None,
    config: Config | None,
    refine: bool,
    independent: bool,
    has_init: bool,
    position_std: float | None,
    clock_std: float | None,
    bottom_std: float | None,
    sea_level_std: float | None,
    in_situ: Source | None,
    function: ForwardFunction | None,
    device: str | None,
) -> Method:
    """Load the model or the slices, and build the stages. The arguments are those of `invert`."""
    position_std = _select_std("position_std", position_std, obs, obs_name)
    clock_std = _select_std("clock_std", clock_std, obs, obs_name)
    current_std = _select_std("current_std", None, obs, obs_name)
    bottom_std = _select_std("bottom_std", bottom_std, obs, obs_name)
    sea_level_std = _select_std("sea_level_std", sea_level_std, obs, obs_name)
    if ssp is not None and model is not None:
        raise InputError("give either a model or sound-speed slices (--ssp), not both")
    bundle: ModelBundle | None = resolve_model(model) if ssp is None else None
    base = bundle.recipe if bundle else None
    recipe, name = load_recipe(config, base), "the model"
    requested = {"init"} if has_init else set()
    for section, key in (key.split(".") for key in find_overridden_keys(config, base)):
        requested |= {key} if section == "inversion" else set()
    rays: Rays | None
    if bundle:
        if recipe.inversion.operator == "network" and recipe.surrogate != bundle.recipe.surrogate:
            logger.warning(
                "The model keeps its own network; only [inversion] is taken from the recipe"
            )
        recipe = bundle.recipe.model_copy(update={"inversion": recipe.inversion})
        if bathymetry is not None:
            raise InputError("a model keeps its own bathymetry; give --bathymetry to train")
        eofs, rays, fields = bundle.prior, bundle.rays, None
    else:
        assert ssp is not None
        fields = read_fields(ssp)
        name, rays = fields.name, read_nominal_rays(obs, obs_name)
        eofs = fit_scene_prior(fields, rays, obs_name, recipe, bathymetry)
        if recipe.inversion.operator == "linear" and not function:
            rays = read_geometry(obs)[0]
            check_in_water(rays, eofs.grid, "the arrivals", name)
            bundle = fit_model(fields, rays, recipe, eofs)

    settings = recipe.inversion
    gauss_newton = GaussNewtonSolver(_convert_to_gauss_newton(settings))
    acoustics = _select_acoustics(obs, bundle, settings, function)
    is_straight, has_first = settings.operator == "straight", bool(rays and rays.is_first.any())
    if has_kernels := KERNEL in obs:
        if function or refine or bundle or settings.operator != "network":
            raise InputError(
                f"{obs_name}: has its own {KERNEL}, so it takes --ssp and no other operator"
            )
        rays, kernels = read_kernels(obs, obs_name, eofs.grid)
        acoustics = Acoustics(rays=rays, name=obs_name, averaged=kernels)
    elif not function and (is_straight or (has_first and not bundle)):
        rays = rays or read_geometry(obs)[0]
        check_in_water(rays, eofs.grid, obs_name, name)
        acoustics = build_averaged_acoustics(eofs, fields, rays, obs_name, is_straight)
    if refine and (has_first or is_straight):
        raise InputError("refine cannot improve on straight rays or first arrivals; leave it out")
    if position_std and not function and settings.operator == "network":
        acoustics = acoustics.drop_networks()  # which are most accurate where they were trained
    if position_std and "solver" not in requested:
        settings = gauss_newton.settings
    stages = [Stage(acoustics, build_solver(settings, gauss_newton))]
    if refine and not acoustics.is_traced:
        stages.append(Stage(Acoustics(), gauss_newton))

    if independent and "time_scale" in requested and settings.time_scale != 0:
        raise InputError(f"independent contradicts inversion.time_scale = {settings.time_scale}")
    can_smooth = "time_scale" in stages[-1].solver.options
    if independent or settings.time_scale == 0:
        requested -= {"time_scale"}
    check_options(requested, stages, settings.solver)
    if independent or not can_smooth:
        settings = settings.model_copy(update={"time_scale": 0.0})
    if settings.solver == "adam":
        settings = settings.model_copy(update={"adapt": False})
    is_default_prior = (settings.regularization, settings.basis, settings.weight) == (
        "mixture",
        "eof",
        1,
    )
    if "current_std" in requested:
        if eofs.current and (bundle or eofs.current.is_trusted):
            raise InputError(f"inversion.current_std has no effect, as {name} gives the current")
        current_std = settings.current_std
    elif current_std:
        settings = settings.model_copy(update={"current_std": current_std})
    faults: tuple[Fault, ...] = (CLOCK_OFFSET,) if clock_std is None else ()
    faults += (RANGE_OFFSET, SOURCE_TILT, RECEIVER_TILT) if position_std is None else ()
    if current_std:
        faults += (UNIFORM_CURRENT._replace(std=current_std, is_stated=True),)
    elif current_std is None and function is None:  # a function is all the physics
        faults += (UNIFORM_CURRENT,)
    prior = configure_prior(eofs, settings, _read_span(settings.basis, eofs.grid))
    if acoustics.set_network and (prior.basis is not eofs.basis or prior.mean is not eofs.mean):
        raise InputError("the set solver needs a model trained with --config set, in its own basis")
    if bottom_std is None and (function or has_kernels or settings.solver != "gauss-newton"):
        bottom_std = 0.0  # which they cannot solve for
    return Method(
        boundaries=Boundaries(bottom_std, sea_level_std or 0.0),
        in_situ=None if in_situ is None else read_in_situ(in_situ, eofs),
        recipe=recipe.model_copy(update={"inversion": settings}),
        eofs=eofs,
        prior=prior,
        stages=stages,
        gauss_newton=gauss_newton,
        position_std=position_std or 0.0,
        clock_std=clock_std or 0.0,
        faults=faults,
        device=select_device(device),
        name=name,
        requires_series="time_scale" in requested and settings.time_scale != "learned",
        adapts_prior=is_default_prior and (ssp is None or recipe.prior.is_automatic),
    )


def _select_std(key: str, argument: float | None, obs: xr.Dataset, name: str) -> float | None:
    """Return the `argument`, or else the attribute or constant column `key` of `obs`, or None."""
    std: Any = argument
    origin = ""
    if argument is None:
        values: Any = [obs.attrs.get(key)]
        if key in obs.variables:
            values = np.unique(convert_to_si(obs[key], STD_UNITS[key], name))
        std, origin = values[0] if len(values) == 1 else "not one number", f"{name}: "
    if std is not None and not (isinstance(std, Real) and 0 <= float(std) < math.inf):
        raise InputError(f"{origin}{key} is {std}, and must be a standard deviation")
    return None if std is None else float(std)


def _select_acoustics(
    obs: xr.Dataset,
    bundle: ModelBundle | None,
    settings: InversionSettings,
    function: ForwardFunction | None,
) -> Acoustics:
    if settings.solver == "set":
        if function or not (bundle and bundle.set_network):
            raise InputError(
                "the set solver needs a model trained with --config set, and no other operator"
            )
        return Acoustics(set_network=bundle.set_network)
    if function and bundle:
        return Acoustics(function=function, rays=bundle.rays)
    if function:
        return Acoustics(function=function, rays=read_geometry(obs)[0], name="the arrivals")
    if bundle:
        surrogate = bundle.surrogates.get(settings.operator)
        return Acoustics(surrogate=surrogate, rays=bundle.rays, averaged=bundle.averaged)
    if settings.solver != "gauss-newton":
        raise InputError(f"the {settings.solver} solver needs a trained model, not --ssp")
    return Acoustics()


def _convert_to_gauss_newton(settings: InversionSettings) -> InversionSettings:
    """Replace the keys that belong to another solver by the default recipe's."""
    if settings.solver == "gauss-newton":
        return settings
    defaults = load_recipe().inversion.model_dump(include={"solver", "iterations", "tolerance"})
    return settings.model_copy(update=defaults)


def _read_span(basis: str, grid: AnyGrid) -> FloatArray | None:
    """Return the (field, node) rows that the recipe's `basis` names, or None for the EOFs."""
    if basis == "eof":
        return None
    if basis == "grid":
        _check_basis_size(basis, grid.size)
        return np.eye(grid.size)
    dataset, name = open_source(basis, "sound_speed", "the basis")
    dataset = dataset.rename({"mode": "sample"} if "mode" in dataset.dims else {})
    array, basis_grid = parse_gridded_speed(dataset, name)
    _check_basis_size(basis, len(array))
    if not np.isfinite(array.values).all() or not array.values.any():
        raise InputError(f"{name}: a basis must be finite, and not all zero")
    return resample_fields(array.values, basis_grid, grid, name).reshape(len(array), -1)


def _check_basis_size(basis: str, size: int) -> None:
    if size > MAX_BASIS_SIZE:
        raise InputError(f"the basis '{basis}' has {size} fields; the limit is {MAX_BASIS_SIZE}")
