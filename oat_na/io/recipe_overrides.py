"""Finding the recipe keys that a user changed."""

from collections.abc import Mapping
from pathlib import Path

from oat_na.core.recipe import Recipe
from oat_na.io.reading import read_toml
from oat_na.io.recipes import Config, list_recipe_names, load_recipe


def find_overridden_keys(config: Config | None, base: Recipe | None = None) -> set[str]:
    """Find the keys that a user's recipe sets to values other than those it inherits.

    Parameters
    ----------
    config, base
        As for `load_recipe`. A built-in recipe overrides nothing.

    Returns
    -------
    set of str
        Keys of the form "section.key".
    """
    if config is None or str(config) in list_recipe_names():
        return set()
    actual = load_recipe(config, base).model_dump()
    values = config if isinstance(config, Mapping) else read_toml(Path(config))
    inherited = load_recipe(values.get("extends"), base).model_dump()
    return {
        f"{section}.{key}"
        for section, settings in actual.items()
        if isinstance(settings, dict)
        for key, value in settings.items()
        if value != inherited[section][key]
    }
