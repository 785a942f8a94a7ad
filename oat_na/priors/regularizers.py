"""Regularizers: ℓ1, total variation, the boundary loss and Student's t tails.

Each is minimized by iteratively reweighted least squares.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.gaussian import InformationForm
from oat_na.core.recipe import InversionSettings
from oat_na.core.statistics import compute_robust_weights
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel

SMOOTHING_WIDTH = 0.02  # m/s: rounds the corner of |x|, well below any error bar


@dataclass(frozen=True)
class AbsolutePenalty:
    """`weight` · Σ |excess|, where the excess is how far z · `matrix` is outside the bounds."""

    weight: float
    matrix: Tensor
    lower: Tensor
    upper: Tensor

    def compute_penalty(self, z: Tensor) -> Tensor:
        excess = self._compute_excess(z)
        return self.weight * (excess.square() + SMOOTHING_WIDTH**2).sqrt().sum(dim=1)

    def compute_information(self, z: Tensor) -> InformationForm:
        excess = self._compute_excess(z)
        weights = self.weight / (excess.square() + SMOOTHING_WIDTH**2).sqrt() * (excess != 0)
        rows = zip((z @ self.matrix - excess)[:, None], weights[:, None], strict=True)
        design = self.matrix.T[None]
        return InformationForm.concatenate_batches(
            [InformationForm.from_linear_model(design, *row) for row in rows]
        )

    def _compute_excess(self, z: Tensor) -> Tensor:
        values = z @ self.matrix
        return values - values.clamp(self.lower, self.upper)


class StudentTails:
    """Turns the tails of N(0, I) into those of Student's t."""

    def compute_penalty(self, z: Tensor) -> Tensor:
        return ((compute_robust_weights(z.detach()) - 1) * z.square()).sum(dim=1) / 2

    def compute_information(self, z: Tensor) -> InformationForm:
        return InformationForm((compute_robust_weights(z) - 1).diag_embed(), torch.zeros_like(z))


def build_regularizers(
    prior: Prior, eofs: EofModel, settings: InversionSettings
) -> tuple[AbsolutePenalty, ...]:
    """Build the regularizers on the sound speed to which `settings` gives a weight."""
    terms: list[tuple[float, FloatArray, FloatArray | float, FloatArray | float]] = []
    if settings.l1:
        terms.append((settings.l1, prior.basis, 0.0, 0.0))
    if settings.total_variation:
        modes = prior.basis.reshape(-1, *eofs.grid.shape)
        differences = [
            np.diff(modes, axis=axis).reshape(len(modes), -1) for axis in range(1, modes.ndim)
        ]
        terms.append((settings.total_variation, np.hstack(differences), 0.0, 0.0))
    if settings.boundary:
        bounds = eofs.minimum - prior.mean, eofs.maximum - prior.mean
        terms.append((settings.boundary, prior.basis, *bounds))
    return tuple(
        AbsolutePenalty(weight, *(torch.tensor(np.asarray(array)) for array in arrays))
        for weight, *arrays in terms
    )
