"""Travel times of unlabelled multipaths: each peak is tried on the nearest of all eigenrays.

Eigenrays appear and vanish as the field changes, so they have no fixed labels. All of them are
traced in one state, and then serve every state nearby to first order, in any slice.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.grid import Grid
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.rays import COUNT_VARIABLES, PATHS, Rays
from oat_na.operators.base import (
    SOUND_SPEED,
    BlockEstimate,
    Candidates,
    Linearization,
    State,
    Term,
    TermContext,
    predict_by_linearizing,
)
from oat_na.operators.boundaries import BOTTOM, LINEAR_BOTTOM_ERROR, Bottom, SeaLevel
from oat_na.operators.position import (
    POSITION,
    Displacements,
    compute_position_derivatives,
    displace_rays,
)
from oat_na.operators.slice_tracing import decode_fields
from oat_na.priors.eof import EofModel
lazy from oat_na.raytracing.tracer import Tracer

CANDIDATE_COUNT = 3  # eigenrays for each peak
# A sound channel is sought along this many pairs of instruments, if they are this far apart.
TESTED_PAIR_COUNT, MIN_CHANNEL_RANGE_M = 8, 20_000.0
MAX_BOTTOM_BOUNCES = 4  # where no sound channel carries the arrivals; later ones are seldom seen
# Eigenrays serve a state whose times differ from theirs by this fraction of the prior's signal.
MAX_RELATIVE_CHANGE = 0.2
MAX_STORED_STATE_COUNT = 400
# The part of a ray's prior signal that a range-independent or linearized model misses.
RELATIVE_MODEL_ERROR = 0.04
# Receptions repeat that error, up to this count, to a clock or anchor as uncertain as this time.
MAX_ERROR_REPETITION, SIGNIFICANT_STATIC_STD_S = 160, 5e-3
# In the finale, internal waves scatter the sound of the channel's axis into peaks that are no rays.
# Its duration before the axial travel time and the error of a peak in it are fractions of that.
FINALE_DURATION, FINALE_ERROR = 6e-4, 1e-3
DETECTED_AMPLITUDE = 0.5  # of spherical spreading: a weaker ray is less likely to be a peak
# Instruments share eigenrays within these fractions of the longest range, and of the water depth.
RANGE_QUANTUM, DEPTH_QUANTUM = 0.005, 0.01


def count_multipath_bounces(observations: Observations, eofs: EofModel) -> int | None:
    """Return the bottom bounces to search for; None if the peaks are direct and surface paths."""
    grid = eofs.grid
    if observations.is_labelled or not isinstance(grid, Grid):
        return None
    rows, slots = np.isfinite(observations.times).nonzero()
    ray_index = observations.ray_index[rows, slots]
    peak_count = np.median(
        np.unique(rows * len(observations.rays) + ray_index, return_counts=True)[1]
    )
    rays = observations.rays[np.unique(ray_index)].release_counts()
    rays = rays[np.linspace(0, len(rays) - 1, min(len(rays), TESTED_PAIR_COUNT)).astype(int)]
    if rays.lengths.max() >= MIN_CHANNEL_RANGE_M:
        tracer = Tracer(grid, rays, max_bottom_bounces=0)
        ray_ids = tracer.find_arrivals(eofs.mean.reshape(grid.shape))["ray_id"]
        if np.count_nonzero(abs(ray_ids) > len(PATHS)) >= len(rays):
            return 0
    return MAX_BOTTOM_BOUNCES if peak_count > len(PATHS) + 1 else None


def _count_error_repetitions(context: TermContext) -> float:
    """Keep the errors of ray theory, which receptions share, from fixing a static unknown."""
    observations = context.observations
    reception_count = len(observations) * len(observations.rays.instrument_labels[1])
    variance = (context.position_std / NOMINAL_SPEED) ** 2 + context.clock_std**2
    relevance = variance / (variance + SIGNIFICANT_STATIC_STD_S**2)
    return 1 + relevance * (min(reception_count, MAX_ERROR_REPETITION) - 1)


@dataclass(frozen=True)
class Eigenrays:
    """All arrivals in the state `z`. Every other array has one row for each, and one of padding.

    `rows` is (pair, arrival): the rows of each pair of instruments, padded with −1.
    """

    z: FloatArray
    axial_speed: float
    rows: IntArray
    times: FloatArray
    by_mode: FloatArray
    by_bottom: FloatArray
    by_sea_level: FloatArray
    slowness: FloatArray
    amplitudes: FloatArray
    counts: IntArray

    def is_valid_for(self, z: FloatArray) -> bool:
        change = np.linalg.norm(self.by_mode @ (z - self.z))
        return bool(change <= MAX_RELATIVE_CHANGE * np.linalg.norm(self.by_mode))


@dataclass(kw_only=True)
class MultipathTerm(Term):
    """The observed rays are `CANDIDATE_COUNT` copies of the pairs: copy k takes the kth nearest."""

    rays: Rays
    grid: Grid
    tracer: Tracer
    pair_index: IntArray  # of each observed ray, in the rays of `tracer`
    displacements: Displacements | None
    bottom: Bottom | None
    sea_level: SeaLevel | None
    is_series: bool
    has_finale: bool
    error_repetition: float  # the factor on the variance of the model's error
    _stored: list[Eigenrays] = field(default_factory=list, init=False)

    is_differentiable = False

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        bounces, grid, rays = (
            context.acoustics.multipath_bounces,
            context.eofs.grid,
            context.observations.rays,
        )
        if bounces is None or not isinstance(grid, Grid):
            return None
        quanta = np.tile([RANGE_QUANTUM * rays.lengths.max(), DEPTH_QUANTUM * grid.depths[-1]], 2)
        origins = (
            pd.DataFrame(rays.endpoints)
            .groupby(list(rays.instrument_ids.T))
            .transform("first")
            .to_numpy()
        )
        keys = np.column_stack([rays.instrument_ids, ((rays.endpoints - origins) / quanta).round()])
        _, first, pair_index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        displacements, bottom = (
            Displacements.from_context(context),
            Bottom.from_context(context, bounces > 0),
        )
        sea_level = SeaLevel.from_context(context)
        priors = {POSITION: displacements.prior} if displacements else {}
        priors |= ({BOTTOM: bottom.prior} if bottom else {}) | (
            sea_level.priors if sea_level else {}
        )
        return cls(
            priors | {SOUND_SPEED: context.prior},
            rays=rays,
            grid=grid,
            tracer=Tracer(grid, rays[first].release_counts(), max_bottom_bounces=bounces),
            pair_index=pair_index,
            displacements=displacements,
            bottom=bottom,
            sea_level=sea_level,
            has_finale=bounces == 0,
            error_repetition=_count_error_repetitions(context) if bounces == 0 else 1.0,
            is_series=context.observations.seconds is not None
            and context.recipe.inversion.time_scale != 0,
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        return predict_by_linearizing(self, state, picks)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        state = {name: state[name].cpu() for name in self.priors}
        own = picks.to(torch.device("cpu"))
        rows = ({name: z[row] for name, z in state.items()} for row in range(len(picks)))
        slices = [self._select_candidates(one, own[row]) for row, one in enumerate(rows)]
        columns = {
            key: torch.from_numpy(np.stack([one[key] for one in slices])) for key in slices[0]
        }
        times, jacobians = columns["times"], {SOUND_SPEED: columns["by_mode"]}
        variance = (RELATIVE_MODEL_ERROR * columns["by_mode"].norm(dim=2)).square()
        variance *= self.error_repetition
        variance += columns["finale_std"].square()
        if self.displacements:
            instruments, basis = self.displacements.instruments, self.displacements.prior.basis
            jacobians[POSITION] = instruments.compute_jacobian(columns["by_position"], basis, own)
        if self.bottom:
            jacobians[BOTTOM] = columns["by_bottom"]
            variance += (LINEAR_BOTTOM_ERROR * columns["by_bottom"].norm(dim=2)).square()
        if self.sea_level:
            jacobians |= self.sea_level.linearize(columns["by_sea_level"], state, own).jacobians
        device = picks.times.device
        candidates = Candidates(
            *(columns[key].to(device) for key in ("index", "detection", "counts"))
        )
        return Linearization(
            times.to(device),
            {name: jacobian.float().to(device) for name, jacobian in jacobians.items()},
            variance.sqrt().to(device),
            candidates=candidates,
        )

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        datasets = [self.sea_level.build_dataset(estimates)] if self.sea_level else []
        datasets += [self.bottom.build_dataset(estimates[BOTTOM])] if self.bottom else []
        datasets += (
            [self.displacements.build_dataset(estimates[POSITION])] if self.displacements else []
        )
        return xr.merge(datasets)

    def predict_eigenrays(
        self, state: State, picks: Picks
    ) -> tuple[Eigenrays, IntArray, FloatArray]:
        """For one slice, return its eigenrays and their (slot, arrival) rows and times."""
        z, ray_index = state[SOUND_SPEED].numpy(), picks.ray_index.numpy()
        eigenrays, pairs = self._get_eigenrays(z), self.pair_index[ray_index]
        times = eigenrays.times + eigenrays.by_mode @ (z - eigenrays.z)
        if self.bottom:
            times += eigenrays.by_bottom @ state[BOTTOM].numpy()
        if self.sea_level:
            times += eigenrays.by_sea_level * self.sea_level.decode(
                state, int(picks.slice_index[0])
            )
        rays = self.rays[ray_index]
        if self.displacements:
            rays = displace_rays(rays, self.displacements.decode_ends(state[POSITION], ray_index))
        offsets = (rays.endpoints - self.tracer.rays.endpoints[pairs]).reshape(-1, 2, 2) * [
            [-1],
            [1],
        ]
        rows = eigenrays.rows[pairs]
        return (
            eigenrays,
            rows,
            times[rows] + np.einsum("saek,sek->sa", eigenrays.slowness[rows], offsets),
        )

    def _select_candidates(self, state: State, picks: Picks) -> dict[str, np.ndarray]:
        eigenrays, rows, times = self.predict_eigenrays(state, picks)
        ray_index, slots = picks.ray_index.numpy(), np.arange(len(rows))
        ranks = ray_index // (len(self.rays) // CANDIDATE_COUNT)
        nearest = abs(times - picks.times.numpy()[:, None]).argsort(axis=1)[slots, ranks]
        index = rows[slots, nearest]
        axial_times = abs(self.rays.chords[ray_index, 0]) / eigenrays.axial_speed
        lead = (axial_times - times[slots, nearest]).clip(0) / (FINALE_DURATION * axial_times)
        finale_std = FINALE_ERROR * axial_times * np.exp(-(np.nan_to_num(lead) ** 4))
        return {
            "times": times[slots, nearest],
            "by_mode": eigenrays.by_mode[index],
            "by_bottom": eigenrays.by_bottom[index],
            "by_sea_level": eigenrays.by_sea_level[index],
            "by_position": compute_position_derivatives(
                self.rays[ray_index], eigenrays.slowness[index]
            ),
            "finale_std": finale_std * self.has_finale,
            "index": index + 1,
            "detection": (eigenrays.amplitudes[index] / DETECTED_AMPLITUDE)
            .clip(max=1)
            .astype("f4"),
            "counts": eigenrays.counts[index],
        }

    def _get_eigenrays(self, z: FloatArray) -> Eigenrays:
        for eigenrays in self._stored:
            if eigenrays.is_valid_for(z):
                return eigenrays
        self._stored = [*self._stored[1 - MAX_STORED_STATE_COUNT :], self._trace_eigenrays(z)]
        return self._stored[-1]

    def _trace_eigenrays(self, z: FloatArray) -> Eigenrays:
        prior = self.priors[SOUND_SPEED]
        speed = decode_fields(torch.from_numpy(z), prior, self.grid)
        arrivals, traced = self.tracer.trace_arrivals(speed)
        pairs, bounces = arrivals["ray_index"], traced.find_bounces()
        order = pairs.argsort(kind="stable")
        ranks = np.arange(len(pairs)) - pairs[order].searchsorted(pairs[order])
        rows = np.full((len(self.tracer.rays), max(ranks.max(initial=0) + 1, CANDIDATE_COUNT)), -1)
        rows[pairs[order], ranks] = order
        by_bottom = np.zeros((len(pairs), 0))
        if self.bottom:
            by_bottom = bounces.compute_jacobian(self.bottom.ranges) @ self.bottom.prior.basis.T
        counts = np.column_stack([arrivals[key] for key in COUNT_VARIABLES])
        arrays = (
            traced.jacobian @ prior.basis.T,
            by_bottom,
            bounces.by_sea_level,
            traced.slowness,
            arrivals["amplitude"],
            counts,
        )
        padded = (
            np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])
            for array in arrays
        )
        return Eigenrays(
            z.copy(), float(speed.mean(axis=0).min()), rows, np.r_[traced.times, np.nan], *padded
        )
