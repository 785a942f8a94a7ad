"""Residuals, and their rotation into sums and differences of reciprocal picks."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oat_na.core.batch import TensorBatch
from oat_na.core.picks import Picks


@dataclass(frozen=True)
class Residuals(TensorBatch):
    """Measured less predicted times, as (slice, slot), after `ReciprocalRotation`.

    Attributes
    ----------
    value
        In seconds; NaN where the pick is missing or the operator has no arrival.
    noise_variance, model_variance, state_variance
        The variance of `value` from the pick's noise, from the operator's independent and
        linearization errors, and from the uncertainty of the state.
    match_probability
        The probability that the pick belongs to the ray of its slot.
    """

    value: Tensor
    noise_variance: Tensor
    model_variance: Tensor
    state_variance: Tensor
    match_probability: Tensor

    @property
    def variance(self) -> Tensor:
        return self.noise_variance + self.model_variance + self.state_variance

    @property
    def standardized(self) -> Tensor:
        return self.value / self.variance.sqrt()


class ReciprocalRotation:
    """Replaces the rows a and b of a reciprocal pair by (a + b)/√2 and (a − b)/√2.

    The operator's error is common to both directions, so it cancels in the difference. In this
    basis the 2 × 2 error covariance of a pair is diagonal. Only pairs whose picks are both
    `is_valid` are rotated.
    """

    def __init__(self, picks: Picks, is_valid: Tensor) -> None:
        slots, reciprocal = picks.slots, picks.reciprocal_slot
        is_paired = (reciprocal != slots) & is_valid & is_valid.gather(1, reciprocal)
        self._is_identity = not is_paired.any()
        self._other = (
            torch.arange(len(slots), device=slots.device)[:, None],
            reciprocal.where(is_paired, slots),
        )
        self.is_difference = is_paired & (reciprocal < slots)
        self._other_weight = is_paired * 0.5**0.5
        self._own_weight = (self._other_weight * (reciprocal - slots).sign()).where(is_paired, 1)

    def rotate_rows(self, values: Tensor) -> Tensor:
        """Rotate (slice, slot) or (slice, slot, column) values."""
        return self._combine_rows(values, self._own_weight, self._other_weight)

    def rotate_variances(self, variances: Tensor) -> Tensor:
        """Compute the variances of the rotated rows from those of independent errors."""
        return self._combine_rows(variances, self._own_weight.square(), self._other_weight.square())

    def _combine_rows(self, values: Tensor, own: Tensor, other: Tensor) -> Tensor:
        if self._is_identity:
            return values
        if values.ndim == 3:
            own, other = own[..., None], other[..., None]
        return own * values + other * values[self._other]
