"""Tracing the picks of one slice, for the terms that need the ray tracer."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.fields import MAX_SOUND_SPEED, MIN_SOUND_SPEED
from oat_na.core.picks import Picks
from oat_na.core.volume_grid import AnyGrid
from oat_na.priors.base import Prior


@dataclass(frozen=True)
class TracedSlots:
    """The picks of one slice that must be traced: only one of a reciprocal pair is.

    Attributes
    ----------
    ray_index
        The ray of each traced pick.
    reference_times
        The times by which the tracer selects among several arrivals.
    trace_index
        For every slot, the traced pick that serves it.
    """

    ray_index: IntArray
    reference_times: FloatArray
    trace_index: IntArray


def select_traced_slots(picks: Picks) -> list[TracedSlots]:
    """Select the picks to trace in each slice."""
    tensors = picks.ray_index, picks.times, picks.reciprocal_slot
    selections = []
    for ray_index, times, reciprocal in zip(*(t.numpy(force=True) for t in tensors), strict=True):
        first_slot = np.minimum(reciprocal, np.arange(len(times)))
        slots, trace_index = np.unique(first_slot, return_inverse=True)
        pair_means = (times + times[reciprocal]) / 2
        selections.append(TracedSlots(ray_index[slots], pair_means[slots], trace_index))
    return selections


def decode_fields(z: Tensor, prior: Prior, grid: AnyGrid) -> FloatArray:
    """Convert amplitudes to (…, range, depth) speeds within the limits of the tracer."""
    # In torch, because numpy's BLAS threads would busy-wait beside the tracer's.
    speed = prior.decode(z.cpu()).nan_to_num().clamp(MIN_SOUND_SPEED, MAX_SOUND_SPEED)
    return speed.unflatten(-1, grid.shape).numpy()
