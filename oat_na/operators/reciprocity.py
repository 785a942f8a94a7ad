"""Reciprocal transmissions: the same ray, measured in both directions."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.observations import Observations
from oat_na.core.rays import MAX_TRANSCEIVER_SIZE_M
from oat_na.core.volume_grid import VolumeGrid
from oat_na.priors.eof import EofModel
lazy from oat_na.raytracing.volume_tracer import build_tracer

# A labelled pick shows that its ray arrives, however weak it is in the estimated field.
LABELLED_MIN_AMPLITUDE = 0.005  # of spherical spreading


@dataclass(frozen=True)
class ReciprocalPairs:
    """The pairing of observed rays.

    Attributes
    ----------
    reverse_ray
        (ray,): the ray that runs the other way, or −1.
    forward_ray
        (ray,): for both rays of a pair, the one towards greater range; otherwise the ray itself.
    separation
        (ray,): how far the endpoints of a ray are from those of its reverse, in metres.
    time_offset
        (ray,): in still water, a ray's time less that of its `forward_ray`, in seconds.
    reciprocal_slot
        (slice, slot): as in `Picks`.
    """

    reverse_ray: IntArray
    forward_ray: IntArray
    separation: FloatArray
    time_offset: FloatArray
    reciprocal_slot: IntArray


def find_reciprocal_pairs(observations: Observations, eofs: EofModel) -> ReciprocalPairs | None:
    """Pair the labelled rays of `observations`. Returns None if no slice has a pair."""
    rays = observations.rays
    own, horizontal = np.arange(len(rays)), rays.chords[:, 0]
    in_plane = not isinstance(eofs.grid, VolumeGrid)
    is_backward = horizontal < 0 if in_plane else rays.is_backward
    if not observations.is_labelled or not is_backward.any() or is_backward.all():
        return None
    reverse, separation = rays.find_nearest(rays, True, in_plane)
    is_paired = (separation <= MAX_TRANSCEIVER_SIZE_M) & (reverse[reverse] == own)
    is_paired &= np.abs(horizontal) > 2 * MAX_TRANSCEIVER_SIZE_M
    offset = np.zeros(len(rays))
    if separation[is_paired].any():
        tracer = build_tracer(eofs.grid, rays, LABELLED_MIN_AMPLITUDE)
        times = tracer.compute_times(eofs.mean.reshape(eofs.grid.shape))
        times = np.where(rays.is_first, rays.lengths / eofs.mean.mean(), times)
        offset = np.where(separation > 0, times - times[reverse], 0)
        is_paired &= np.abs(offset) <= 4 * separation / NOMINAL_SPEED  # else on different branches
    is_paired &= is_paired[reverse] & (is_backward != is_backward[reverse])
    reverse, is_backward = np.where(is_paired, reverse, -1), is_paired & is_backward

    slots = np.tile(np.arange(observations.times.shape[1]), (len(observations), 1))
    reciprocal_slot = slots.copy()
    slot_of_ray = np.full(len(rays) + 1, -1)  # the last entry serves the index −1
    for row, is_filled in enumerate(observations.flat_index >= 0):
        present = observations.ray_index[row, is_filled]
        slot_of_ray[present] = slots[row, is_filled]
        first, second = slot_of_ray[present], slot_of_ray[reverse[present]]
        reciprocal_slot[row, first[second >= 0]] = second[second >= 0]
        slot_of_ray[present] = -1
    if (reciprocal_slot == slots).all():
        return None
    return ReciprocalPairs(
        reverse_ray=reverse,
        forward_ray=np.where(is_backward, reverse, own),
        separation=np.where(is_paired, separation, 0),
        time_offset=np.where(is_backward, offset, 0),
        reciprocal_slot=reciprocal_slot,
    )
