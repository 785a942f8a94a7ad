"""The data of a trained model, independent of how it is stored."""

from dataclasses import dataclass

from oat_na.core.rays import Rays
from oat_na.core.recipe import Recipe
from oat_na.networks.set_network import SetNetwork
from oat_na.networks.surrogate import Surrogate
from oat_na.priors.eof import EofModel
lazy from oat_na.raytracing.averaging import AveragedRays


@dataclass(frozen=True, eq=False, repr=False)
class ModelBundle:
    """A sound-speed prior, and surrogates of the travel times of one set of rays.

    Attributes
    ----------
    recipe
        The training settings, which are also the defaults for inversion.
    prior
        The EOF model of the training slices.
    rays
        The rays that the surrogates predict.
    surrogates
        The "network" and the "linear" surrogate.
    scores
        For each surrogate, the "median" absolute and the "rms" travel-time error on the validation
        slices, in seconds.
    set_network
        The direct inverse, if the recipe has `set.steps` > 0.
    averaged
        The mean Jacobians of a volume or of first arrivals. The latter have no surrogates, unless
        the user gave their labels.
    """

    recipe: Recipe
    prior: EofModel
    rays: Rays
    surrogates: dict[str, Surrogate]
    scores: dict[str, dict[str, float]]
    set_network: SetNetwork | None = None
    averaged: AveragedRays | None = None

    def __repr__(self) -> str:
        grid = self.prior.grid
        axes = grid.horizontal_axes | {"depth": grid.depths}
        shape = " × ".join(
            f"{len(nodes)} {key}{'s' if len(key) > 1 else ''}" for key, nodes in axes.items()
        )
        lines = [f"Model of {len(self.rays)} rays, with {len(self.prior.basis)} EOFs on {shape}."]
        lines[0] += " Validation error:" if self.scores else " Its operator is the averaged rays."
        for name, score in self.scores.items():
            median_ms, rms_ms = 1e3 * score["median"], 1e3 * score["rms"]
            lines.append(f"  {name:8} median {median_ms:.3f} ms, RMS {rms_ms:.3f} ms")
        if self.set_network:
            lines.append("It has a set network, which accepts any rays.")
        if self.prior.dynamics:
            hours = self.prior.dynamics.time_scales / 3600
            lines.append(f"Its time scales are {hours.min():.2g} to {hours.max():.2g} hours.")
        return "\n".join(lines)
