"""Travel times from a user's differentiable function."""

import threading
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.errors import InputError
from oat_na.core.picks import Picks
from oat_na.operators.base import (
    SOUND_SPEED,
    ForwardFunction,
    Linearization,
    State,
    Term,
    TermContext,
    gather_rays,
    select_times,
)

_FORWARD_MODE_LOCK = threading.Lock()  # torch keeps one forward-mode level for all threads


@dataclass(kw_only=True)
class FunctionTerm(Term):
    """Calls `function` on the CPU with float64 (…, range, depth) speeds, for (…, ray) times."""

    function: ForwardFunction
    grid_shape: tuple[int, ...]
    output_index: IntArray  # the function's output for each observed ray

    probe_count = 6
    linearization_error_scale = 2.5

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        function, rays = context.acoustics.function, context.acoustics.rays
        if function is None or rays is None:
            return None
        shape = context.eofs.grid.shape
        actual = tuple(function(torch.tensor(context.prior.mean).reshape(1, *shape)).shape)
        if actual != (1, len(rays)):
            raise InputError(
                f"operator returns the shape {actual} for speeds of shape {(1, *shape)}, and must "
                f"return {(1, len(rays))}: one time for each ray of {context.acoustics.name}"
            )
        index = context.match_acoustic_rays()[0]
        return cls(
            {SOUND_SPEED: context.prior}, function=function, grid_shape=shape, output_index=index
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        times = self._compute_times(state[SOUND_SPEED].cpu()).to(picks.times)
        return select_times(times, gather_rays(self.output_index, picks))

    def linearize(self, state: State, picks: Picks) -> Linearization:
        z, output = state[SOUND_SPEED].cpu(), gather_rays(self.output_index, picks).cpu()
        rows = zip(z, output, strict=True)
        with _FORWARD_MODE_LOCK:
            jacobians = [torch.func.jacfwd(self._compute_times)(row)[index] for row, index in rows]
        jacobian = torch.stack(jacobians).float().nan_to_num().to(picks.times.device)
        times = self.predict({SOUND_SPEED: z[:, None]}, picks)[:, 0]
        return Linearization(times, {SOUND_SPEED: jacobian})

    def _compute_times(self, z: Tensor) -> Tensor:
        return self.function(self.priors[SOUND_SPEED].decode(z).unflatten(-1, self.grid_shape))
