"""Loading recipes by name, from TOML files and from mappings."""

import os
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from oat_na.core.errors import InputError
from oat_na.core.recipe import Recipe
from oat_na.io.reading import read_toml

type Config = str | os.PathLike[str] | Mapping[str, Any]

RECIPE_DIRECTORY = Path(str(files("oat_na.configs")))


def load_recipe(config: Config | None = None, base: Recipe | None = None) -> Recipe:
    """Load and validate a recipe.

    Parameters
    ----------
    config : str, path or mapping, optional
        The name of a built-in recipe, the path of a TOML file, or nested values.
    base : Recipe, optional
        Supplies the keys that `config` omits, unless `config` names another recipe under
        `extends`. The default is the recipe "default".

    Returns
    -------
    Recipe
        A value for every key.
    """
    if config is None:
        return base or load_recipe("default")
    if isinstance(config, Mapping):
        values, name = dict(config), "the recipe"
    else:
        path = Path(config)
        if not (path.suffix or path.is_file()) or str(config) in list_recipe_names():
            path = _get_recipe_path(str(config))
        if path == _get_recipe_path("default"):
            return Recipe.parse_values(tomllib.loads(path.read_text("utf-8")), str(path))
        values, name = read_toml(path), str(path)
    if "extends" in values:
        base = load_recipe(_get_recipe_path(values.pop("extends")))
    merged = load_recipe(None, base).model_dump()
    for key, value in values.items():
        is_section = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = {**merged[key], **value} if is_section else value
    return Recipe.parse_values(merged, name)


def list_recipe_names() -> list[str]:
    """Return the names of the built-in recipes."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def _get_recipe_path(name: str) -> Path:
    if name not in list_recipe_names():
        raise InputError(
            f"there is no recipe '{name}'; choose from {', '.join(list_recipe_names())}"
        )
    return RECIPE_DIRECTORY / f"{name}.toml"
