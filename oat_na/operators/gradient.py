"""A horizontal gradient g of sound speed: Δt = −(g · d / 2) L / c².

d is the horizontal vector from source to receiver, and L the path length. Rays that head in all
directions use a field without range, so a gradient would otherwise bias the instruments' positions.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.picks import Picks
from oat_na.core.volume_grid import VolumeGrid
from oat_na.operators.base import LinearTerm, TermContext, gather_rays
from oat_na.priors.base import Prior

# The order of the depth-mean gradients of GNSS-acoustic surveys, and an internal wave's period.
GRADIENT_STD = 4e-5  # m/s per m
GRADIENT_TIME_SCALE_S = 1200.0
# Such a gradient ends within an internal wave's length, and does not reach below the thermocline.
MAX_DISTANCE_M, ACTIVE_DEPTH_M = 4000.0, 1500.0


@dataclass(kw_only=True)
class GradientTerm(LinearTerm):
    """The block holds the east and north components of g, in m/s per m."""

    jacobian: FloatArray  # (ray, 2)

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        rays = context.observations.rays
        if (
            rays.on_section
            or isinstance(context.eofs.grid, VolumeGrid)
            or not (context.position_std or context.clock_std)
        ):
            return None
        time_scale = GRADIENT_TIME_SCALE_S if context.prior.dynamics else 0.0
        prior = Prior.from_std(np.full(2, GRADIENT_STD), time_scale)
        distance = MAX_DISTANCE_M * np.tanh(rays.chords[:, 0] / 2 / MAX_DISTANCE_M)
        distance *= ACTIVE_DEPTH_M / rays.endpoints[:, 1::2].max(axis=1).clip(ACTIVE_DEPTH_M)
        delay = -distance * rays.lengths / NOMINAL_SPEED**2
        directions = np.column_stack([np.sin(rays.bearings[:, 0]), np.cos(rays.bearings[:, 0])])
        return cls({"gradient": prior}, jacobian=delay[:, None] * directions @ prior.basis.T)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        return gather_rays(self.jacobian, picks)
