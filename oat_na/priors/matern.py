"""Matérn-3/2 covariances for the variability that the training slices do not show.

    C(r, z; r′, z′) = σ(z) σ(z′) · M(|r − r′| / range scale) · M(|z − z′| / depth scale),
    M(x) = (1 + √3 x) exp(−√3 x)

The default is a sum of such components, whose scales follow the size of the section. An inversion
fits their variances to the data. In a volume, `priors.horizontal` gives the horizontal factor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch

from oat_na.core.arrays import FloatArray
from oat_na.core.decomposition import compute_truncated_svd
from oat_na.core.grid import build_interpolation_matrix
from oat_na.core.recipe import PriorSettings
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.priors.horizontal import compute_horizontal_modes

MAX_ACTIVE_DEPTH_M = 1000.0  # the base of the main thermocline, below which little varies
MAX_THERMOCLINE_SCALE_M = 100.0  # the vertical scale of the low internal-wave modes
ADIABATIC_GRADIENT = 0.016  # m/s per m: pressure's part, which heave does not carry along
UNBOUNDED_RANGE_M = 10_000.0  # the range scale where a grid has no extent
MAX_FACTOR_NODE_COUNT = 200  # along an axis: eight for the shortest default scale
MAX_COMPONENT_RANK = 80  # holds over 95% of the variance of the roughest default component
# The values of the [prior] keys that are "auto" when the user sets some of the others.
FALLBACK_STD, FALLBACK_DECAY_DEPTH_M = 3.0, 700.0
# In a volume: the scale over the grid's extent, and the std in m/s, of changes of whole columns.
COLUMN_SPECTRUM = ((2.0, 1.2), (0.6, 0.6), (0.2, 0.25))
COLUMN_DEPTH_SCALE_M = 2000.0
# There the other components shrink with the profile's variation in depth, from this much in m/s to
# a lower limit: well-mixed water stays so, and first arrivals cannot measure its layering.
STRATIFIED_STD, MIN_STRATIFICATION_FACTOR = 3.0, 0.05


class Covariance(Protocol):
    """A covariance C of the values on a grid."""

    def compute_basis(self, grid: AnyGrid) -> tuple[FloatArray, FloatArray]:
        """Return leading (mode, value) rows B, with BᵀB ≈ C, and the (value,) diagonal of C."""


@dataclass(frozen=True)
class MaternComponent:
    """One covariance. `std` is in m/s at each depth of the grid, and the scales are in metres."""

    std: FloatArray
    depth_scale: float
    range_scale: float

    def compute_basis(self, grid: AnyGrid) -> tuple[FloatArray, FloatArray]:
        if isinstance(grid, VolumeGrid):
            along, is_sea = compute_horizontal_modes(grid, self.range_scale), grid.is_sea.ravel()
        else:
            is_sea = np.ones(len(grid.ranges), bool)
            along = compute_axis_modes(grid.ranges, self.range_scale, 1.0 * is_sea)
        down = compute_axis_modes(grid.depths, self.depth_scale, self.std)
        return combine_modes(along, down), np.outer(is_sea, self.std**2).ravel()


def combine_modes(along: FloatArray, down: FloatArray) -> FloatArray:
    """Return the leading products of (mode, column) and (mode, depth) rows, as (mode, node)."""
    variances = np.outer(np.square(along).sum(axis=1), np.square(down).sum(axis=1))
    leading = np.argsort(-variances, axis=None)[:MAX_COMPONENT_RANK]
    i, j = np.unravel_index(leading, variances.shape)
    return (along[i, :, None] * down[j, None, :]).reshape(len(leading), -1).astype(np.float32)


def sum_covariances(
    components: Sequence[Covariance], grid: AnyGrid, weight: float, rank: int, size: int
) -> tuple[FloatArray, FloatArray]:
    """Return `weight` times the sum of `components`, as `rank` rows of `size` and its diagonal."""
    if not weight:
        return np.zeros((0, size), np.float32), np.zeros(size)
    bases, variances = zip(*(one.compute_basis(grid) for one in components), strict=True)
    norms, modes = compute_truncated_svd(torch.from_numpy(np.vstack(bases)), rank)
    return (weight**0.5 * norms[:, None] * modes).numpy(), weight * np.sum(variances, axis=0)


def select_scales(grid: AnyGrid, settings: PriorSettings) -> tuple[float, float]:
    """Return the recipe's depth and range scales in metres, or those that suit `grid`."""
    depth_scale, range_scale = settings.depth_scale, settings.range_scale
    if depth_scale == "auto":
        depth_scale = min(float(grid.depths[-1]) / 5, MAX_THERMOCLINE_SCALE_M)
    if range_scale == "auto":
        range_scale = 2 * grid.extent or UNBOUNDED_RANGE_M
    return depth_scale, range_scale


def build_components(
    grid: AnyGrid, mean: FloatArray, settings: PriorSettings
) -> list[MaternComponent]:
    """Build the covariance of an ocean of which only the `mean` field is known."""
    if settings.is_automatic:
        return build_default_components(grid, mean)
    std = FALLBACK_STD if settings.std == "auto" else settings.std
    decay = FALLBACK_DECAY_DEPTH_M if settings.decay_depth == "auto" else settings.decay_depth
    return [MaternComponent(std * np.exp(-grid.depths / decay), *select_scales(grid, settings))]


def build_default_components(grid: AnyGrid, mean: FloatArray) -> list[MaternComponent]:
    """Build components for the upper ocean, the surface layer, heave and the whole water column.

    Together they have a standard deviation of about 3 m/s at the surface, the order of the seasonal
    change at mid-latitudes. Finer and shorter scales have less variance, as in ocean spectra.
    """
    depths, length = grid.depths, grid.extent
    active_depth = min(float(depths[-1]), MAX_ACTIVE_DEPTH_M)
    profile = mean.reshape(-1, len(depths)).mean(axis=0)
    gradient = np.gradient(profile, depths) - ADIABATIC_GRADIENT
    window = np.exp(
        -np.square((depths[:, None] - depths[:: 1 + len(depths) // 200]) / (active_depth / 20))
    )
    heave = (
        (window + 1e-12)
        @ np.abs(gradient[:: 1 + len(depths) // 200])
        / (window + 1e-12).sum(axis=1)
    )
    shapes = (
        1.5 * np.exp(-depths / (0.7 * MAX_ACTIVE_DEPTH_M)),
        1.5 * np.exp(-depths / (active_depth / 5)),
        (heave * active_depth / 40).clip(max=3.0),
    )
    long_range = 2 * length or UNBOUNDED_RANGE_M
    range_scales = [(long_range, 1.0), (length / 4, 0.3)] if length else [(long_range, 1.0)]
    components = [
        MaternComponent(shape * depth_factor * range_factor, depth_scale, range_scale)
        for shape in shapes
        for depth_scale, depth_factor in ((active_depth / 5, 1.0), (active_depth / 25, 0.4))
        for range_scale, range_factor in range_scales
    ]
    whole_column = MaternComponent(np.ones(len(depths)), 2 * float(depths[-1]), 5 * long_range)
    components.append(MaternComponent(0.3 * shapes[1], active_depth / 100, long_range))
    if isinstance(grid, VolumeGrid):
        factor = np.clip(profile.std() / STRATIFIED_STD, MIN_STRATIFICATION_FACTOR, 1)
        components = [replace(one, std=factor * one.std) for one in components]
        components += [
            MaternComponent(std * shapes[0] / shapes[0][0], COLUMN_DEPTH_SCALE_M, scale * length)
            for scale, std in COLUMN_SPECTRUM
        ]
        whole_column = replace(whole_column, depth_scale=COLUMN_DEPTH_SCALE_M)
    return [*components, whole_column]


def compute_correlation(nodes: FloatArray, scale: float) -> FloatArray:
    """Compute the Matérn-3/2 correlation matrix of `nodes`."""
    distance = np.sqrt(3) * np.abs(nodes[:, None] - nodes) / scale
    return (1 + distance) * np.exp(-distance)


def compute_axis_modes(nodes: FloatArray, scale: float, std: FloatArray) -> FloatArray:
    """Compute (mode, node) rows for one axis, from a subset of its nodes if it has many."""
    count = min(len(nodes), MAX_FACTOR_NODE_COUNT)
    subset = nodes[np.linspace(0, len(nodes) - 1, count).round().astype(int)]
    factor = np.linalg.cholesky(compute_correlation(subset, scale) + 1e-9 * np.eye(count))
    factor = std[:, None] * (build_interpolation_matrix(subset, nodes) @ factor)
    return (factor @ np.linalg.eigh(factor.T @ factor).eigenvectors).T
