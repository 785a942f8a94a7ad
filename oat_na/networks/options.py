"""Rejection of recipe keys that cannot affect training, given the other settings.

Only overridden keys are checked: those that the user's recipe sets to a value other than the one
it inherits. Keys are written as "section.key".
"""

from collections.abc import Iterable, Set

from oat_na.core.errors import InputError
from oat_na.core.rays import Rays
from oat_na.core.recipe import Recipe, SymaeSettings
from oat_na.networks.surrogate_training import REGULARIZERS
from oat_na.networks.training import MAX_LABEL_COUNT

_OPTIMIZER_KEYS = ("epochs", "patience", "batch", "learning_rate", "weight_decay", "loss")
_HIDDEN_LAYER_KEYS = (
    "surrogate.width",
    *(f"training.{key}" for key in (*_OPTIMIZER_KEYS, *REGULARIZERS, "neighbours", "select")),
)


def check_training_keys(
    recipe: Recipe, overridden_keys: Set[str], has_arrivals: bool, rays: Rays
) -> None:
    """Raise an InputError for a key of [surrogate], [training] or [set] that has no effect.

    Parameters
    ----------
    recipe
        The complete recipe.
    overridden_keys
        The keys that the user changed.
    has_arrivals
        Whether the user supplies the labels.
    rays
        The rays of the surrogate.
    """
    training, ray_count = recipe.training, len(rays)
    if rays.is_first.any() and not has_arrivals:
        keys = [
            key for key in overridden_keys if key.startswith(("surrogate.", "training.", "set."))
        ]
        _reject_keys(sorted(keys), overridden_keys, "first arrivals, whose operator is linear")
    if has_arrivals and training.labels != "tracer":
        raise InputError(
            f"training.labels = '{training.labels}' cannot be combined with --arrivals, "
            "which supplies the labels"
        )
    if recipe.surrogate.layers == 0:
        _reject_keys(_HIDDEN_LAYER_KEYS, overridden_keys, "surrogate.layers = 0")
    if not training.taylor_pairs:
        _reject_keys(["training.neighbours"], overridden_keys, "training.taylor_pairs = 0")
    if training.select and not any(getattr(training, name) for name in REGULARIZERS):
        _reject_keys(["training.select"], overridden_keys, f"none of {', '.join(REGULARIZERS)} set")
    if training.examples and (has_arrivals or training.labels != "tracer"):
        condition = "--arrivals" if has_arrivals else f"training.labels = '{training.labels}'"
        _reject_keys(["training.examples"], overridden_keys, condition)
    if recipe.set.steps == 0:
        _reject_keys(["set.geometries"], overridden_keys, "set.steps = 0")
    max_examples = MAX_LABEL_COUNT // ray_count
    if "training.examples" in overridden_keys and training.examples > max_examples:
        raise InputError(
            f"training.examples is {training.examples}, and the limit for {ray_count} rays is "
            f"{max_examples}"
        )


def check_symae_keys(settings: SymaeSettings, overridden_keys: Set[str], is_records: bool) -> None:
    """Raise an InputError for a key of [symae] that has no effect on records or travel times."""
    if settings.dropout == 0:
        _reject_keys(["symae.dropout_kind"], overridden_keys, "symae.dropout = 0")
    if not is_records:
        _reject_keys(["symae.anchor"], overridden_keys, "travel times")


def _reject_keys(keys: Iterable[str], overridden_keys: Set[str], condition: str) -> None:
    for key in keys:
        if key in overridden_keys:
            raise InputError(f"{key} has no effect with {condition}; remove it from the recipe")
