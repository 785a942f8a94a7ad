"""Travel times from `AveragedRays`, which serve first arrivals and long surveys."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.fields import Fields
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.operators.base import (
    SOUND_SPEED,
    Acoustics,
    Linearization,
    State,
    Term,
    TermContext,
    WaveError,
    gather_rays,
)
from oat_na.operators.ray_tracing import RESIDUAL_CORRELATION_NODES, TRACER_ERROR_S
from oat_na.priors.eof import EofModel, select_typical_fields
lazy from oat_na.raytracing.averaging import average_rays

# The two directions of a leg can show different peaks. This is their independent error over their
# common one, in simulated receptions through shelf water: picked apart, and correlated.
DIRECTION_ERROR_RATIOS = {False: 0.3, True: 0.1}
MIN_DIRECTION_ERROR_S = 5e-5  # of a good pick in uniform water, with any noise that it states


def build_averaged_acoustics(
    eofs: EofModel, fields: Fields | None, rays: Rays, name: str, is_straight: bool
) -> Acoustics:
    """Average the `rays` of the input `name` over fields like `fields`; or take their chords."""
    speed = select_typical_fields(eofs, fields)
    if is_straight:
        speed = np.full((1, eofs.grid.size), eofs.mean.mean())
    return Acoustics(rays=rays, name=name, averaged=average_rays(eofs.grid, rays, speed))


@dataclass(kw_only=True)
class AveragedRayTerm(Term):
    """t = `times` + `jacobian` · z. Every array has one row for each observed ray."""

    times: FloatArray
    jacobian: FloatArray
    error_std: FloatArray
    wave_error_std: FloatArray
    direction_ratio: float
    has_wave_error: bool

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        averaged, prior = context.acoustics.averaged, context.prior
        if averaged is None or context.acoustics.rays is None or not context.acoustics.is_averaged:
            return None
        index, _ = context.match_acoustic_rays()
        stretch = context.get_acoustic_rays().lengths / context.acoustics.rays.lengths[index].clip(
            1e-9
        )
        by_node = averaged.jacobian[index]
        residual_variance = np.broadcast_to(prior.residual_variance, len(prior.mean))
        variance = RESIDUAL_CORRELATION_NODES * (by_node.power(2) @ residual_variance)
        if not context.acoustics.has_wave_error:
            variance += averaged.error_std[index] ** 2
        return cls(
            {SOUND_SPEED: prior},
            times=stretch * averaged.times[index] + by_node @ (prior.mean - averaged.reference),
            jacobian=by_node @ prior.basis.T,
            error_std=np.sqrt(TRACER_ERROR_S**2 + variance),
            wave_error_std=averaged.error_std[index].astype(np.float32),
            direction_ratio=DIRECTION_ERROR_RATIOS[context.observations.has_correlated_differences],
            has_wave_error=context.acoustics.has_wave_error,
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        change = state[SOUND_SPEED] @ gather_rays(self.jacobian, picks).mT
        return gather_rays(self.times, picks)[:, None] + change

    def linearize(self, state: State, picks: Picks) -> Linearization:
        times = self.predict({SOUND_SPEED: state[SOUND_SPEED][:, None]}, picks)[:, 0]
        wave_error = None
        if self.has_wave_error:
            std = gather_rays(self.wave_error_std, picks)
            min_std = (MIN_DIRECTION_ERROR_S - picks.std).float()
            independent_std = (self.direction_ratio * std).maximum(min_std)
            wave_error = WaveError(std, independent_std)
        jacobians = {SOUND_SPEED: gather_rays(self.jacobian, picks).float()}
        return Linearization(times, jacobians, gather_rays(self.error_std, picks), None, wave_error)
