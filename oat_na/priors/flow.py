"""Generic covariances of the current. In a volume it is mostly non-divergent:

    (u, v) = (H̄ / H) (−∂ψ/∂y, ∂ψ/∂x) + ∇φ,    (u, v) · n = 0 at the coast

The stream function ψ of the transport, and the much weaker potential φ, are smooth random fields.
H is the water depth and n the normal of the coast.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.ndimage import binary_dilation, gaussian_filter

from oat_na.core.arrays import FloatArray
from oat_na.core.recipe import PriorSettings
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.priors.horizontal import compute_horizontal_modes
from oat_na.priors.matern import (
    Covariance,
    MaternComponent,
    combine_modes,
    compute_axis_modes,
    select_scales,
)

# For each component: its scale over the grid's extent, and its speed over `current_std`.
ROTATIONAL_SPECTRUM = ((4.0, 0.8), (1.0, 0.45), (0.5, 0.3), (0.3, 0.2), (0.18, 0.12), (0.1, 0.05))
JET_SPECTRUM, JET_DIRECTION_COUNT = ((0.3, 0.12),), 6
DIVERGENT_SPECTRUM = ((1.0, 0.1),)
SHEAR_SPECTRUM = ((2.0, 0.3), (0.3, 0.12))
SHEAR_DEPTH_FRACTION = 0.7  # the vertical scale of the shear, over the depth: mostly one reversal
MAX_DEPTH_RATIO = 2.0  # friction keeps the current from following H̄ / H further
COAST_SMOOTHING_CELLS = 1.0  # turns the steps of a land mask into the direction of the coast
COAST_TOLERANCE = 0.02  # the flow through the coast, relative to that in open water


@dataclass(frozen=True)
class FlowComponent:
    """One covariance of a volume's current, with the RMS `std` in m/s for each direction.

    A flow without a `depth_scale` is uniform in depth, and one with it has no depth mean. The
    scales are in metres. One with a `direction`, in radians from the x axis, is made of jets.
    """

    std: float
    scale: float
    is_divergent: bool = False
    depth_scale: float | None = None
    direction: float | None = None

    def compute_basis(self, grid: AnyGrid) -> tuple[FloatArray, FloatArray]:
        """Return (mode, 2 × node) rows for the east and north components, and their variance."""
        assert isinstance(grid, VolumeGrid)
        modes = compute_horizontal_modes(grid, self.scale, True, self.direction).reshape(
            -1, *grid.shape[:2]
        )
        north, east = (_differentiate_modes(modes, grid, axis) for axis in (1, 2))
        flow = np.stack([east, north] if self.is_divergent else [-north, east], axis=1)
        if not self.is_divergent:
            ratio = grid.bottom_depths[grid.is_sea].mean() / grid.bottom_depths.clip(1e-3)
            flow *= ratio.clip(1 / MAX_DEPTH_RATIO, MAX_DEPTH_RATIO)
        flow = _close_coast(flow / _compute_rms(flow, grid), grid)
        flow *= self.std / _compute_rms(flow, grid)
        down: FloatArray = np.ones((1, len(grid.depths)))
        if self.depth_scale:
            down = compute_axis_modes(grid.depths, self.depth_scale, down[0])
            down = (down.T - np.trapezoid(down, grid.depths) / np.ptp(grid.depths)).T
        rows = flow.reshape(len(flow), -1)
        variance = np.outer(np.square(rows).sum(axis=0), np.square(down).sum(axis=0)).ravel()
        return combine_modes(rows, down), variance


def build_flow_components(grid: AnyGrid, std: float, settings: PriorSettings) -> list[Covariance]:
    """Build the covariance of a current of which only the size `std`, in m/s, is known."""
    if not isinstance(grid, VolumeGrid):
        return [MaternComponent(np.full(len(grid.depths), std), *select_scales(grid, settings))]
    if settings.range_scale != "auto":
        return [FlowComponent(std, settings.range_scale)]
    shear_scale = SHEAR_DEPTH_FRACTION * float(grid.depths[-1])
    directions = np.pi * np.arange(JET_DIRECTION_COUNT) / JET_DIRECTION_COUNT
    kinds = [
        (ROTATIONAL_SPECTRUM, FlowComponent(std, grid.extent)),
        (DIVERGENT_SPECTRUM, FlowComponent(std, grid.extent, is_divergent=True)),
        (SHEAR_SPECTRUM, FlowComponent(std, grid.extent, depth_scale=shear_scale)),
        *((JET_SPECTRUM, FlowComponent(std, grid.extent, direction=one)) for one in directions),
    ]
    return [
        replace(kind, std=speed * kind.std, scale=scale * kind.scale)
        for spectrum, kind in kinds
        for scale, speed in spectrum
    ]


def _differentiate_modes(modes: FloatArray, grid: VolumeGrid, axis: int) -> FloatArray:
    """Differentiate (mode, y, x) fields by central differences, or one-sided ones at an edge."""
    spacing = np.diff(grid.y)[:, None] if axis == 1 else np.diff(grid.x)
    slopes = np.diff(np.where(grid.is_sea, modes, np.nan), axis=axis) / spacing
    edge = np.full_like(slopes.take([0], axis), np.nan)
    sides = np.stack([np.concatenate(pair, axis) for pair in ((edge, slopes), (slopes, edge))])
    return np.nansum(sides, axis=0) / np.isfinite(sides).sum(axis=0).clip(1)


def _compute_rms(flow: FloatArray, grid: VolumeGrid) -> float:
    return float(np.square(flow).sum(axis=0)[:, grid.is_sea].mean() ** 0.5)


def _close_coast(flow: FloatArray, grid: VolumeGrid) -> FloatArray:
    """Condition (mode, 2, y, x) rows on a normal flow of zero in the columns next to land."""
    is_coast = binary_dilation(~grid.is_sea) & grid.is_sea
    if not is_coast.any():
        return flow
    land = gaussian_filter(1.0 - grid.is_sea, COAST_SMOOTHING_CELLS, mode="nearest")
    normals = np.array(np.gradient(land, grid.y, grid.x))[::-1, is_coast]
    normals /= np.hypot(*normals).clip(1e-12)
    design = (flow[..., is_coast] * normals).sum(axis=1) / COAST_TOLERANCE
    precisions, axes = np.linalg.eigh(design @ design.T + np.eye(len(flow)))
    return np.tensordot((axes / np.sqrt(precisions)).T, flow, axes=1)
