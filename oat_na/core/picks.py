"""The picks of a batch of slices, as tensors."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.batch import TensorBatch
from oat_na.core.observations import Observations

MIN_PICK_STD_S = 1e-7  # keeps weights finite; float32 residuals resolve no better


@dataclass(frozen=True)
class Picks(TensorBatch):
    """Every field has the leading dimensions (slice, slot).

    Attributes
    ----------
    ray_index
        The index of each pick in `Observations.rays`.
    slice_index
        The index of each pick's slice in the observations.
    times, std
        The picks, NaN where missing, and their independent errors, in seconds.
    navigation_std
        A further independent error in seconds, which the two picks of a reciprocal pair share.
    error_modes
        (slice, slot, mode): correlated errors in seconds, with amplitudes of unit variance.
    model_error_weight
        A factor on the variance of the operator's error, where other slices share that error.
    peak_index
        Slots that are alternative labels of one peak share an index. Labelled picks have −1.
    reciprocal_slot
        The slot that holds the same ray in the opposite direction, or else the slot itself.
    seconds
        The time of the slice in a series, or NaN if the slices are unrelated.
    """

    ray_index: Tensor
    slice_index: Tensor
    times: Tensor
    std: Tensor
    navigation_std: Tensor
    error_modes: Tensor
    model_error_weight: Tensor
    peak_index: Tensor
    reciprocal_slot: Tensor
    seconds: Tensor

    @classmethod
    def from_observations(cls, observations: Observations, rows: IntArray) -> Picks:
        """Take the slices `rows` as labelled, unpaired picks."""
        ray_index = observations.ray_index[rows]
        modes = observations.error_modes[ray_index] * observations.error_scale[rows, None, None]
        seconds = np.nan if observations.seconds is None else observations.seconds[rows, None]
        shape = ray_index.shape
        navigation = observations.navigation_std
        return cls(
            ray_index=torch.from_numpy(ray_index),
            slice_index=torch.tensor(rows)[:, None].expand(shape),
            times=torch.from_numpy(observations.times[rows]),
            std=torch.from_numpy(observations.std[rows].clip(MIN_PICK_STD_S)),
            navigation_std=torch.tensor(0.0 if navigation is None else navigation[rows])
            .float()
            .expand(shape),
            error_modes=torch.from_numpy(modes).float(),
            model_error_weight=torch.ones(()).expand(shape),
            peak_index=torch.tensor(-1).expand(shape),
            reciprocal_slot=torch.arange(shape[1]).expand(shape),
            seconds=torch.tensor(seconds, dtype=torch.float64).expand(shape),
        )

    @property
    def slots(self) -> Tensor:
        """The index of each slot."""
        return torch.arange(self.times.shape[1], device=self.times.device).expand_as(self.times)

    def drop_missing(self) -> tuple[Picks, Tensor]:
        """Move the present picks to the front, and drop the slots that no slice then needs.

        Returns
        -------
        picks : Picks
            The remaining picks. One whose reciprocal is missing is no longer paired.
        slots : Tensor
            (slice, slot): the slots that they came from.
        """
        is_missing = self.times.isnan()
        order = is_missing.argsort(dim=1, stable=True)
        slots = order[:, : max(int((~is_missing).sum(dim=1).max()), 1)]
        new_slot = torch.empty_like(order).scatter_(1, order, self.slots)
        is_unpaired = is_missing | is_missing.gather(1, self.reciprocal_slot)
        reciprocal = new_slot.where(is_unpaired, new_slot.gather(1, self.reciprocal_slot))
        renumbered = replace(self, reciprocal_slot=reciprocal)
        return renumbered[torch.arange(len(self))[:, None], slots], slots
