"""A linear operator: the tracer's Jacobian, averaged over typical fields.

    t = t̄ + J (c − c̄) + Jᵤ u + error,    J = J̄ + α (J̄_column − J̄)

The first arrival of a long, shallow leg jumps between rays as the field changes, so the Jacobian in
one field says little about the next. Their mean J̄ is smooth, but misses the jumps: as a layer gets
faster, its rays get weaker and lose their place to steeper ones. J̄_column is J̄ spread evenly over
each water column, and α is fitted to the traced times. Jᵤ is mixed likewise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import AnyGrid
from oat_na.execution.threads import parallel_map
from oat_na.raytracing.volume_tracer import build_tracer

MEAN_TO_STD = (np.pi / 2) ** 0.5  # for the magnitude of a Gaussian error
MIXING_FRACTIONS = np.linspace(0, 1, 11)  # the values of α that are tried


@dataclass(frozen=True, eq=False)
class AveragedRays:
    """The linear model of a ray table.

    Attributes
    ----------
    reference
        (node,): c̄, in m/s.
    times
        (ray,): t̄ in seconds, and NaN for a ray that never arrives.
    jacobian, current_jacobian
        (ray, node) and (ray, component × node), in s per m/s.
    error_std
        (ray,): the typical difference from the tracer, in seconds.
    slowness
        As from `Tracer.trace_rays`, if the rays were traced in `reference` alone.
    """

    reference: FloatArray
    times: FloatArray
    jacobian: csr_array
    current_jacobian: csr_array
    error_std: FloatArray
    slowness: FloatArray | None = None


def average_rays(grid: AnyGrid, rays: Rays, fields: FloatArray) -> AveragedRays:
    """Trace the (field, node) sound speeds `fields`, whose mean is the reference."""
    # In still water a ray has the time of its reverse, so one of the two is traced.
    reverse, distance = rays.find_nearest(rays, reverse=True, in_plane=rays.on_section)
    is_copy = (distance == 0) & (reverse < np.arange(len(rays)))
    index = (np.cumsum(~is_copy) - 1)[np.where(is_copy, reverse, np.arange(len(rays)))]
    tracer = build_tracer(grid, rays[~is_copy])

    all_times, sums = [], [0, 0]
    for times, *jacobians in parallel_map(
        tracer.linearize_with_current, fields.reshape(-1, *grid.shape)
    ):
        all_times.append(times)
        sums = [total + jacobian for total, jacobian in zip(sums, jacobians, strict=True)]
    counts = np.isfinite(all_times).sum(axis=0)
    jacobian, current_jacobian = (csr_array(total / counts.clip(1)[:, None]) for total in sums)

    reference, spread = fields.mean(axis=0), _spread_over_columns(jacobian, grid) - jacobian
    base = np.ma.masked_invalid(np.array(all_times) - (fields - reference) @ jacobian.T)
    offsets = base - np.multiply.outer(MIXING_FRACTIONS, (fields - reference) @ spread.T)
    times = np.ma.median(offsets, axis=1)
    errors = abs(offsets - times[:, None])
    best = np.argmin(errors.filled(0).sum(axis=(1, 2)))
    jacobian = jacobian + MIXING_FRACTIONS[best] * spread
    spread = _spread_over_columns(current_jacobian, grid) - current_jacobian
    current_jacobian = current_jacobian + MIXING_FRACTIONS[best] * spread
    # Each ray's own error rests on few jumps, so it is averaged with that of all rays.
    lengths, own = tracer.rays.lengths, MEAN_TO_STD * errors[best].mean(axis=0).filled(0)
    error_std = (own + lengths * own.sum() / lengths.sum()) / 2
    signs = np.where(is_copy, -1.0, 1.0)[:, None]
    return AveragedRays(
        reference=reference,
        times=times[best].filled(np.nan)[index],
        jacobian=csr_array(jacobian[index]),
        current_jacobian=csr_array(current_jacobian[index].multiply(signs)),
        error_std=error_std[index],
    )


def _spread_over_columns(jacobian: csr_array, grid: AnyGrid) -> csr_array:
    """Replace the derivatives in each water column by those of its depth mean, with their sum."""
    edges = np.r_[0, (grid.depths[1:] + grid.depths[:-1]) / 2, grid.depths[-1]]
    thickness = np.diff(np.minimum(edges, grid.bottom_depths.reshape(-1, 1).clip(1e-3)))
    weights = thickness / thickness.sum(axis=1, keepdims=True)
    weights = np.tile(weights, (jacobian.shape[1] // grid.size, 1))  # for each component
    columns = sparse.kron(sparse.eye_array(len(weights)), np.ones((1, len(grid.depths))), "csr")
    return csr_array(jacobian @ columns.T @ columns.multiply(weights.ravel()))
