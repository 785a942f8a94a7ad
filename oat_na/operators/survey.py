"""A ship's survey of instruments on the sea floor: its linear operator, and its map.

Every shot is a new ray, and a steep ray is nearly linear in the sound speed. One tracing of all
rays therefore replaces many tracings of each slice.

The profile of a slice cannot hold what varies across a wide survey. That is a static anomaly
a(x, y) s(z), where s follows the prior's standard deviation and has a depth mean of 1:

    Δt = −(L / c²) · mean of a s along the chord
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy.integrate import cumulative_trapezoid
from scipy.sparse import csr_array
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.fields import build_field_array, build_grid_dataset
from oat_na.core.grid import Grid
from oat_na.core.network import build_network_grid
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.operators.base import Acoustics, BlockEstimate, LinearTerm, TermContext, gather_rays
from oat_na.operators.reciprocity import LABELLED_MIN_AMPLITUDE
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel, select_typical_fields
from oat_na.priors.horizontal import compute_horizontal_modes
from oat_na.priors.temporal import Dynamics
lazy from oat_na.raytracing.averaging import AveragedRays
lazy from oat_na.raytracing.tracer import Tracer

MIN_LINEARIZED_RAY_COUNT = 1000  # fewer are traced in seconds
MAX_LINEARIZED_POSITION_STD_M = 10.0  # beyond it, the first order in a displacement fails
MAX_LINEARIZATION_ERROR_S = 2e-5  # of the median ray: below the noise of any survey
TESTED_RAY_COUNT, TESTED_FIELD_COUNT = 60, 6

ANOMALY = "depth_mean_anomaly"
MIN_MAPPED_EXTENT_M = 10_000.0  # across a smaller survey, eddies are no more than a gradient
# The scale in metres of eddies and of fronts, and their size relative to the prior's depth mean.
ANOMALY_SPECTRUM = ((60_000.0, 0.7), (15_000.0, 0.15))
ANOMALY_MODE_COUNT = 24
CHORD_POINT_COUNT = 6


def is_moving_survey(rays: Rays, grid: AnyGrid) -> bool:
    """Test whether `rays` are direct or surface shots of a moving instrument through a profile."""
    if rays.on_section or isinstance(grid, VolumeGrid) or not rays.is_simple.all():
        return False
    return 2 * len(rays.drop_moved()) < len(rays)


def linearize_survey(
    observations: Observations, eofs: EofModel, position_std: float
) -> Acoustics | None:
    """Linearize the rays about the mean profile; None unless the error of that is negligible."""
    rays, grid = observations.rays, eofs.grid
    assert isinstance(grid, Grid)
    if (
        not observations.is_labelled
        or len(rays) < MIN_LINEARIZED_RAY_COUNT
        or position_std > MAX_LINEARIZED_POSITION_STD_M
    ):
        return None
    tracer = Tracer(grid, rays, LABELLED_MIN_AMPLITUDE)
    mean = tracer.trace_rays(eofs.mean.reshape(grid.shape))
    times, jacobian, slowness = mean.times, mean.jacobian, mean.slowness

    tested = rays.lengths.argsort()[np.linspace(0, len(rays) - 1, TESTED_RAY_COUNT).astype(int)]
    fields = select_typical_fields(eofs, None)[:TESTED_FIELD_COUNT]
    tracer = Tracer(grid, rays[tested], LABELLED_MIN_AMPLITUDE)
    traced = np.array([tracer.compute_times(field.reshape(grid.shape)) for field in fields])
    errors = traced - times[tested] - (fields - eofs.mean) @ jacobian[tested].T
    errors = np.maximum.accumulate(np.sqrt(np.square(errors).mean(axis=0)))
    if not (np.median(errors) < MAX_LINEARIZATION_ERROR_S and np.isfinite(times).all()):
        return None
    error_std = np.interp(rays.lengths, rays.lengths[tested], errors)
    averaged = AveragedRays(
        eofs.mean, times, jacobian, csr_array(jacobian.shape), error_std, slowness
    )
    return Acoustics(rays=rays, name=observations.name, averaged=averaged)


@dataclass(kw_only=True)
class SurveyMapTerm(LinearTerm):
    """The block holds a at each column of `grid`, in m/s. Its mean over the grid is zero."""

    grid: VolumeGrid
    jacobian: FloatArray  # (ray, size)

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        rays, depths = context.observations.rays, context.eofs.grid.depths
        is_wide = np.abs(rays.chords[:, 0]).max() >= MIN_MAPPED_EXTENT_M / 2
        if not (is_wide and is_moving_survey(rays, context.eofs.grid)):
            return None
        grid = build_network_grid(rays, depths[-1:])
        integral = cumulative_trapezoid(context.prior.variance**0.5, depths, initial=0)
        depth_means = np.trapezoid(context.prior.basis, depths) / depths[-1]
        rows = np.linalg.norm(depth_means) * np.vstack(
            [size * compute_horizontal_modes(grid, scale) for scale, size in ANOMALY_SPECTRUM]
        )
        rows -= rows.mean(axis=1, keepdims=True)
        _, norms, modes = np.linalg.svd(rows, full_matrices=False)
        basis, rest = np.split(norms[:, None] * modes, [ANOMALY_MODE_COUNT])
        dynamics = Dynamics.from_time_scale(len(basis), np.inf)
        prior = Prior(np.zeros(grid.size), basis, np.square(rest).sum(axis=0), dynamics)
        weights = _build_chord_weights(rays, grid, depths, integral * depths[-1] / integral[-1])
        return cls({ANOMALY: prior}, grid=grid, jacobian=weights @ basis.T)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        return gather_rays(self.jacobian, picks)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        estimate, single = estimates[ANOMALY], xr.DataArray([0], dims="single")
        arrays = *estimate.compute_static_values(), estimate.prior.variance**0.5
        return xr.Dataset(
            {
                ANOMALY + suffix: build_field_array(values, self.grid, single).squeeze(drop=True)
                for suffix, values in zip(("", "_std", "_prior_std"), arrays, strict=True)
            },
            attrs=build_grid_dataset(self.grid).attrs,
        )


def _build_chord_weights(
    rays: Rays, grid: VolumeGrid, depths: FloatArray, integral: FloatArray
) -> csr_array:
    """Build the (ray, column) derivatives by a, from the `integral` of s down to `depths`."""
    ends = grid.convert_positions(rays.positions[..., :2], rays.axes)
    first, last = rays.endpoints[:, 1], rays.endpoints[:, 3]
    last = np.where(abs(last - first) < 1, first - 1, last)  # keeps a level chord's mean finite
    start, stop = (np.interp(depth, depths, integral) for depth in (first, last))
    weights = csr_array((len(rays), grid.size))
    for quantile in (np.arange(CHORD_POINT_COUNT) + 0.5) / CHORD_POINT_COUNT:
        depth = np.interp(start + quantile * (stop - start), integral, depths)
        fraction = ((depth - first) / (last - first))[:, None]
        weights += grid.build_column_weights(ends[:, 0] + fraction * (ends[:, 1] - ends[:, 0]))
    mean_shape = (stop - start) / (last - first) / CHORD_POINT_COUNT
    return csr_array(weights.multiply((-mean_shape * rays.lengths / NOMINAL_SPEED**2)[:, None]))
