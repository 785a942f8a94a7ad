"""A slowly changing delay at each fixed instrument of a survey.

Its causes are echoes near the instrument, which depend on the ship's direction, and an unsteady
clock. Taken for noise, it would average away on paper only.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from oat_na.core.picks import Picks
from oat_na.operators.base import LinearTerm, TermContext
from oat_na.operators.instruments import Instruments
from oat_na.priors.base import Prior
from oat_na.priors.temporal import Dynamics

BIAS = "instrument_bias"
BIAS_TIME_SCALE_S = 7200.0  # in which a ship changes its direction from an instrument


@dataclass(kw_only=True)
class BiasTerm(LinearTerm):
    """The block holds each instrument's delay in seconds, half of whose variance is static."""

    instruments: Instruments

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if not context.bias_std:
            return None
        instruments = Instruments.from_context(context)
        basis = Prior.from_std(context.bias_std * instruments.is_fixed).basis
        time_scales = np.repeat([BIAS_TIME_SCALE_S, np.inf], len(basis))
        dynamics = Dynamics(np.eye(len(time_scales)), time_scales) if len(basis) else None
        prior = Prior(
            np.zeros(instruments.count), np.vstack([basis, basis]) / 2**0.5, dynamics=dynamics
        )
        return cls({BIAS: prior}, instruments=instruments)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        derivatives = picks.times.new_ones(*picks.times.shape, 2, 1)
        return self.instruments.compute_jacobian(derivatives, self.priors[BIAS].basis, picks)
