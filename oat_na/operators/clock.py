"""Clock errors: Δt = (offset + drift · τ) of the receiver − (offset + drift · τ) of the source.

τ is the time since the middle of the record.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.picks import Picks
from oat_na.operators.base import BlockEstimate, LinearTerm, TermContext
from oat_na.operators.instruments import Instruments
from oat_na.priors.base import Prior

CLOCK = "clock"


@dataclass(kw_only=True)
class ClockTerm(LinearTerm):
    """The block holds each instrument's offset in seconds and drift in s/s."""

    instruments: Instruments
    elapsed: FloatArray  # τ of each slice, in seconds

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if not context.clock_std:
            return None
        instruments, seconds = Instruments.from_context(context), context.observations.seconds
        elapsed = np.zeros(len(context.observations))
        if seconds is not None:
            elapsed = seconds - (seconds.min() + seconds.max()) / 2
        drift_std = context.clock_std / elapsed.max() if elapsed.any() else 0.0
        prior = Prior.from_std(np.tile([context.clock_std, drift_std], instruments.count), np.inf)
        return cls({CLOCK: prior}, instruments=instruments, elapsed=elapsed)

    def compute_jacobian(self, picks: Picks) -> Tensor:
        elapsed = torch.from_numpy(self.elapsed).to(picks.times)[picks.slice_index]
        receiver = torch.stack([torch.ones_like(elapsed), elapsed], dim=2)
        derivatives = torch.stack([-receiver, receiver], dim=2)
        return self.instruments.compute_jacobian(derivatives, self.priors[CLOCK].basis, picks)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        mean, std = (array.reshape(-1, 2) for array in estimates[CLOCK].compute_static_values())
        components = [("clock", "s"), ("clock_drift", "s s-1")][: 1 + int(self.elapsed.any())]
        return xr.merge(
            self.instruments.build_variables(end, name, mean[index, i], std[index, i], (unit, unit))
            for end, index in enumerate(self.instruments.index_by_role)
            for i, (name, unit) in enumerate(components)
        )
