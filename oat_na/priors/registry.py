"""The sound-speed priors that a recipe's `regularization` can name."""

from collections.abc import Callable
from dataclasses import replace

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.recipe import InversionSettings
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel, build_covariance_prior, build_l2_prior, build_mixture_prior
from oat_na.priors.regularizers import build_regularizers
from oat_na.priors.temporal import Dynamics

PRIORS: dict[str, Callable[[EofModel], Prior]] = {
    "mixture": build_mixture_prior,
    "covariance": build_covariance_prior,
    "l2": build_l2_prior,
}


def get_prior_builder(name: str) -> Callable[[EofModel], Prior]:
    """Look up the recipe's `regularization`."""
    if name not in PRIORS:
        raise InputError(
            f"inversion.regularization is '{name}', and must be one of {', '.join(PRIORS)}"
        )
    return PRIORS[name]


def configure_prior(
    eofs: EofModel, settings: InversionSettings, span: FloatArray | None = None
) -> Prior:
    """Build the sound-speed prior that `settings` describes.

    Parameters
    ----------
    eofs
        The statistics of the training slices.
    settings
        `regularization`, `weight`, `time_scale` and the regularizers' weights apply.
    span
        (field, node): fields to whose span the search is confined.
    """
    prior = get_prior_builder(settings.regularization)(
        eofs if span is None else eofs.restrict_to_span(span)
    )
    if not isinstance(prior, Prior) or len(prior.mean) != eofs.grid.size:
        raise InputError(
            f"the prior '{settings.regularization}' must return a Prior of {eofs.grid.size} "
            f"values, one for each node of the {eofs.grid.shape} grid"
        )
    if settings.weight != 1:
        prior = replace(prior, basis=prior.basis / settings.weight**0.5)
    dynamics = prior.dynamics
    if settings.time_scale != "learned":
        dynamics = Dynamics.from_time_scale(prior.size, settings.time_scale)
    elif dynamics and len(dynamics.axes) != prior.size:
        dynamics = Dynamics.from_time_scale(prior.size, dynamics.median_time_scale)
    regularizers = (*prior.regularizers, *build_regularizers(prior, eofs, settings))
    return replace(prior, dynamics=dynamics, regularizers=regularizers)
