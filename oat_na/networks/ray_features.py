"""The set network's description of rays, computed from the geometry and the prior alone."""

import numpy as np
import torch
from torch import Tensor

from oat_na.core.errors import InputError
from oat_na.core.grid import Grid
from oat_na.core.rays import Rays
from oat_na.networks.set_network import MILLISECOND
from oat_na.priors.eof import EofModel
from oat_na.raytracing.tracer import Tracer

# Stored networks were trained on exactly these features, so no number in this module may change.
LEADING_MODE_COUNT = 6  # EOFs whose slopes are features
FIRST_HIGH_MODE = 12  # the slopes of this and later EOFs are summarized by their norm


def compute_ray_features(rays: Rays, prior: EofModel) -> tuple[Tensor, Tensor, Tensor]:
    """Linearize each ray about the prior mean, and compute its geometric features.

    A ray that does not arrive in the mean field is linearized along its straight chord.

    Parameters
    ----------
    rays
        Direct and surface paths.
    prior
        It must have a flat bottom.

    Returns
    -------
    times : Tensor
        The travel times in the mean field, in seconds, as float64.
    slopes : Tensor
        Their derivatives by the EOF coefficients, in ms, with shape (ray, mode).
    features : Tensor
        Dimensionless, with shape (ray, `RAY_FEATURE_COUNT`).
    """
    if (
        not isinstance(prior.grid, Grid)
        or prior.grid.bathymetry is not None
        or not rays.is_simple.all()
    ):
        raise InputError(
            "the set network supports only direct and surface paths over a flat bottom"
        )
    tracer = Tracer(prior.grid, rays, 0.01)
    basis = np.ascontiguousarray(prior.basis.T / MILLISECOND)

    uniform_speed = prior.mean.mean()
    chord_times, chord_jacobian = tracer.linearize(np.full(prior.grid.shape, uniform_speed))
    chord_times += chord_jacobian @ (prior.mean - uniform_speed)
    chord_slopes = chord_jacobian @ basis

    times, jacobian = tracer.linearize(prior.mean.reshape(prior.grid.shape))
    has_arrival = np.isfinite(times)
    times = np.where(has_arrival, times, chord_times)
    slopes = np.where(has_arrival[:, None], jacobian @ basis, chord_slopes)

    sensitivity = np.linalg.norm(slopes, axis=1) + 1e-6
    relative_depths = np.sort(rays.endpoints[:, 1::2] / prior.grid.depths[-1], axis=1).T
    horizontal_extent, vertical_extent = np.abs(rays.chords.T)
    leading_slopes = np.pad(slopes, ((0, 0), (0, LEADING_MODE_COUNT)))[:, :LEADING_MODE_COUNT]
    # Each feature is shifted and scaled to be of order one.
    features = [
        *(4 * relative_depths - 2),
        *np.log(relative_depths + 0.02),
        2 * rays.bounces - 1,
        2 * has_arrival - 1,
        np.log(np.arctan2(vertical_extent, horizontal_extent) + 0.003) + 3,
        2 * np.log((horizontal_extent + 100) / 3000),
        np.log(sensitivity + 0.01),
        np.arcsinh((times - chord_times) / MILLISECOND / 0.3) / 2,
        np.log(np.linalg.norm(slopes - chord_slopes, axis=1) / sensitivity + 0.003) + 2,
        np.linalg.norm(slopes[:, FIRST_HIGH_MODE:], axis=1) / sensitivity * 5,
        *(2 * leading_slopes.T / sensitivity),
    ]
    return (
        torch.from_numpy(times),
        torch.from_numpy(slopes).float(),
        torch.from_numpy(np.stack(features, axis=1)).float(),
    )
