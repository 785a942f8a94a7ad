"""Travel times from a trained surrogate."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from oat_na.core.picks import Picks
from oat_na.core.recipe import InversionSettings
from oat_na.networks.surrogate import ERROR_MODE_COUNT, Surrogate
from oat_na.operators.base import SOUND_SPEED, Linearization, State, Term, TermContext, select_times


@dataclass(kw_only=True)
class SurrogateTerm(Term):
    """The surrogate, with as much of its validation error as `operator_error` selects."""

    surrogate: Surrogate
    settings: InversionSettings
    output_index: Tensor  # the surrogate's output for each observed ray
    mean_features: Tensor  # the surrogate's inputs are mean_features + z · mode_features
    mode_features: Tensor
    error_mode_count: int

    probe_count = 16

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if (surrogate := context.acoustics.surrogate) is None:
            return None
        prior, settings, device = context.prior, context.recipe.inversion, context.device
        is_identity = prior.basis is surrogate.prior.basis and surrogate.settings.inputs == "eof"
        modes = torch.eye(prior.size) if is_identity else surrogate.compute_features(prior.basis)
        return cls(
            {SOUND_SPEED: prior},
            surrogate=surrogate.to_device(device).requires_grad_(False),
            settings=settings,
            output_index=torch.from_numpy(context.match_acoustic_rays()[0]).to(device),
            mean_features=surrogate.compute_features(prior.mean - surrogate.prior.mean).to(device),
            mode_features=modes.to(device),
            error_mode_count=ERROR_MODE_COUNT if settings.operator_error == "covariance" else 0,
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        times = self.surrogate(self._compute_features(state)) + self.surrogate.offset
        return select_times(times, self.output_index[picks.ray_index])

    def linearize(self, state: State, picks: Picks) -> Linearization:
        surrogate, features = self.surrogate, self._compute_features(state)
        output = self.output_index[picks.ray_index]
        slots = torch.arange(len(picks), device=output.device)[:, None], output
        times, error_scale = surrogate.predict_with_error_scale(features)
        error_scale = self.settings.inflation * error_scale[slots]
        error_std = {
            "covariance": error_scale * surrogate.error_std[output],
            "uniform": (self.settings.inflation * surrogate.error_rms).expand_as(output),
            "none": None,
        }[self.settings.operator_error]
        jacobian = surrogate.compute_directional_derivatives(features, self.mode_features)
        return Linearization(
            (times + surrogate.offset)[slots],
            {SOUND_SPEED: jacobian[slots]},
            error_std,
            error_scale[..., None] * surrogate.error_modes[:, : self.error_mode_count][output],
        )

    def _compute_features(self, state: State) -> Tensor:
        return self.mean_features + state[SOUND_SPEED].float() @ self.mode_features
