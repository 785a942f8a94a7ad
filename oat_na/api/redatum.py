"""Redatuming repeated pings to one virtual instance for each slice."""

import os
from pathlib import Path

import torch
import xarray as xr

from oat_na.api.model import DEFAULT_MODEL_DIRECTORY, ModelSource, resolve_model
from oat_na.core.errors import InputError
from oat_na.core.recipe import Recipe, SymaeSettings
from oat_na.io.arrivals import parse_arrivals
from oat_na.io.cf import add_cf_metadata
from oat_na.io.reading import Source, open_source
from oat_na.io.recipe_overrides import find_overridden_keys
from oat_na.io.recipes import Config, load_recipe
from oat_na.io.records import read_records
from oat_na.io.symae_store import SYMAE_CLASSES, read_symae, write_symae
from oat_na.io.writing import check_output
from oat_na.networks.options import check_symae_keys
from oat_na.networks.symae.records import RecordsSymAE
from oat_na.networks.symae.times import TimesSymAE


@torch.random.fork_rng(devices=[])
def redatum(
    obs: Source,
    model: ModelSource = None,
    *,
    window: str | None = None,
    reference: tuple[int, int] | None = None,
    config: Config | None = None,
    save: str | os.PathLike[str] | None = None,
    symae: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """Remove the nuisance that varies between pings, with a symmetric autoencoder (SymAE).

    Parameters
    ----------
    obs
        Repeated pings: `travel_time` in seconds, or `pressure` records.
    model
        For travel times: the model that simulates ocean states for training. By default ./model.
    window
        For travel times: the duration, such as "10min", whose pings form one slice.
    reference
        The zero-based (slice, ping) whose nuisance every slice receives. By default travel times
        receive none, and records that of the first ping.
    config
        A recipe, for its `seed` and [symae] section. By default that of `model`.
    save
        A file in which to save the SymAE.
    symae
        A saved SymAE to apply without training. It excludes `model` and `config`.

    Returns
    -------
    xr.Dataset
        One instance for each slice: arrivals with their error covariance, or records.

    Raises
    ------
    InputError
        If an input is invalid, or an option or a changed [symae] key cannot take effect.
    """
    check_output(save, [obs, model or DEFAULT_MODEL_DIRECTORY, config, symae], (".safetensors",))
    if symae:
        _reject_options("a saved SymAE (--symae), which is not trained", model=model, config=config)
    dataset, name = open_source(obs, "travel_time", "the pings")
    variable = "pressure" if "pressure" in dataset else "travel_time"
    autoencoder = read_symae(Path(symae)) if symae else None
    if autoencoder and not isinstance(autoencoder, SYMAE_CLASSES[variable]):
        raise InputError(f"{symae}: was not trained on {variable}, which {name} contains")

    if variable == "pressure":
        _reject_options(f"the pressure records of {name}", model=model, window=window)
        pressure = read_records(dataset, name)
        _check_repeated_pings(pressure.sizes.get("ping", 1) > 1, name, "add a ping dimension")
        if not isinstance(autoencoder, RecordsSymAE):
            settings = _configure_training(config, None, is_records=True)
            autoencoder = RecordsSymAE.fit(pressure, name, settings)
        virtual = autoencoder.redatum(pressure, name, reference).assign_attrs(dataset.attrs)
        virtual = add_cf_metadata(virtual, "Redatumed records", "redatum", [name])
    else:
        arrivals = parse_arrivals(dataset, name, window)
        if not isinstance(autoencoder, TimesSymAE):
            remedy = "add a ping dimension, or group them with --window"
            _check_repeated_pings(bool(arrivals.ping_index.any()), name, remedy)
            model = resolve_model(model)
            settings = _configure_training(config, model.recipe, is_records=False)
            autoencoder = TimesSymAE.fit(arrivals, model, settings)
        virtual = autoencoder.redatum(arrivals, reference)
        virtual = add_cf_metadata(virtual, "Travel times of groups of pings", "redatum", [name])
    if save:
        write_symae(autoencoder, Path(save))
    return virtual


def _configure_training(
    config: Config | None, base: Recipe | None, is_records: bool
) -> SymaeSettings:
    """Load and check the SymAE's settings, and seed torch's global random state."""
    recipe = load_recipe(config, base)
    check_symae_keys(recipe.symae, find_overridden_keys(config, base), is_records)
    torch.manual_seed(recipe.seed)
    return recipe.symae


def _reject_options(condition: str, **options: object) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(f"--{option} ({option}=) has no effect with {condition}; remove it")


def _check_repeated_pings(has_repeated_pings: bool, name: str, remedy: str) -> None:
    if not has_repeated_pings:
        raise InputError(f"{name}: has no repeated pings; {remedy}")
