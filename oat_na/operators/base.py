"""The interface of an operator term. The predicted travel time is the sum of all terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.calibration import Calibration
from oat_na.core.observations import Observations
from oat_na.core.picks import Picks
from oat_na.core.ray_checks import match_directed_rays
from oat_na.core.rays import POSITION_TOLERANCE_M, Rays
from oat_na.core.recipe import Recipe
from oat_na.core.volume_grid import AnyGrid, VolumeGrid
from oat_na.networks.set_network import SetNetwork
from oat_na.networks.surrogate import Surrogate
from oat_na.operators.reciprocity import ReciprocalPairs
from oat_na.priors.base import Prior
from oat_na.priors.eof import EofModel
lazy from oat_na.raytracing.averaging import AveragedRays

SOUND_SPEED = "sound_speed"  # the block that every problem has

# Of the longest ray: how far an instrument may be from where its averaged rays were traced.
MAX_DISPLACEMENT_FRACTION = 0.01

type State = Mapping[str, Tensor]  # block name → float64 whitened amplitudes
type ForwardFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Acoustics:
    """What predicts travel times from sound speed: at most one of three, or else `averaged`.

    Without any, the tracer does. With `multipath_bounces`, it finds all eigenrays with up to that
    many bottom bounces, for unlabelled peaks. `rays` are those that `surrogate`, `function` and
    `averaged` return times for, and `name` is what error messages call their origin.
    """

    surrogate: Surrogate | None = None
    function: ForwardFunction | None = None
    set_network: SetNetwork | None = None
    rays: Rays | None = None
    name: str = "the model"
    averaged: AveragedRays | None = None
    multipath_bounces: int | None = None

    @property
    def is_multipath(self) -> bool:
        return self.multipath_bounces is not None

    @property
    def has_paths(self) -> bool:
        """Whether rays are traced through each estimate, so that their paths are known."""
        return self.is_traced or self.is_multipath

    @property
    def is_traced(self) -> bool:
        operators = (
            self.surrogate,
            self.function,
            self.set_network,
            self.averaged,
            self.multipath_bounces,
        )
        return all(operator is None for operator in operators)

    @property
    def is_averaged(self) -> bool:
        return self.averaged is not None and self.surrogate is None and self.function is None

    @property
    def has_wave_error(self) -> bool:
        """Whether each slice estimates the error of its first arrivals, their noise included."""
        return self.is_averaged and self.rays is not None and bool(self.rays.is_first.any())

    def drop_networks(self) -> Acoustics:
        """Select the tracer; or the averaged rays, for first arrivals or if they stand alone."""
        if self.averaged and self.rays and (self.is_averaged or self.rays.is_first.any()):
            return Acoustics(rays=self.rays, name=self.name, averaged=self.averaged)
        return Acoustics(multipath_bounces=self.multipath_bounces)


@dataclass(frozen=True)
class Boundaries:
    """The stated errors in metres of the bottom, None for a chart's usual one, and of sea level."""

    bottom_std: float | None = 0.0
    sea_level_std: float = 0.0


@dataclass(frozen=True)
class TermContext:
    """What a term is built from.

    Attributes
    ----------
    observations
        The picks and their rays.
    eofs
        The statistics of the training slices, and their grid.
    prior
        The prior of the sound-speed block.
    recipe
        The settings.
    acoustics
        The source of the travel times through the sound-speed field.
    pairs
        The reciprocal rays of the observations, if any.
    position_std, clock_std
        The stated uncertainty of fixed instruments in metres, and of clocks in seconds.
    bias_std
        The fitted size of a survey's `BiasTerm`, in seconds.
    boundaries
        What is stated of the bottom and the surface.
    device
        Where the problem is linearized.
    calibration
        The distribution of faults that the user has not declared, if any are possible.
    output_grid
        The grid of the fields that `Term.build_dataset` receives.
    """

    observations: Observations
    eofs: EofModel
    prior: Prior
    recipe: Recipe
    acoustics: Acoustics
    pairs: ReciprocalPairs | None
    position_std: float
    clock_std: float
    bias_std: float
    boundaries: Boundaries
    device: torch.device
    calibration: Calibration | None
    output_grid: AnyGrid

    def get_acoustic_rays(self) -> Rays:
        """Return the observed rays, with one direction standing for both of a reciprocal pair."""
        rays = self.observations.rays
        return rays[self.pairs.forward_ray] if self.pairs else rays

    def match_acoustic_rays(self) -> tuple[IntArray, BoolArray]:
        """Find each of `get_acoustic_rays` in `acoustics.rays`, and if it is reversed there."""
        known, observations, tolerance = (
            self.acoustics.rays,
            self.observations,
            POSITION_TOLERANCE_M,
        )
        assert known is not None
        if self.acoustics.is_averaged:
            tolerance = MAX_DISPLACEMENT_FRACTION * float(known.lengths.max())
        in_plane = not isinstance(self.eofs.grid, VolumeGrid)
        index, is_reversed = match_directed_rays(
            known, observations.rays, observations.name, self.acoustics.name, in_plane, tolerance
        )
        rows = self.pairs.forward_ray if self.pairs else slice(None)
        return index[rows], is_reversed[rows]


@dataclass(frozen=True)
class WaveError:
    """What rays miss of a wave, in seconds, up to factors that each slice estimates.

    The two picks of a reciprocal pair share the (slice, slot) `common_std`, and not
    `independent_std`.
    """

    common_std: Tensor
    independent_std: Tensor


@dataclass(frozen=True)
class Candidates:
    """The eigenray that each (slice, slot) of unlabelled peaks is tried on.

    `index` tells the rays of a slice apart, `detection` is the probability that one makes a peak,
    and `counts` adds a last dimension of `COUNT_VARIABLES`.
    """

    index: Tensor
    detection: Tensor
    counts: Tensor


@dataclass(frozen=True)
class Linearization:
    """A term's value and derivatives, in seconds.

    Attributes
    ----------
    times
        float64 (slice, slot); NaN where the term has no arrival.
    jacobians
        Block name → finite float32 (slice, slot, size) derivatives by the whitened amplitudes.
    error_std
        (slice, slot): the term's own error, independent between rays. The two picks of a reciprocal
        pair share it, with opposite signs if the effect reverses with the direction of travel.
    error_modes
        (slice, slot, `error_mode_count`): its correlated error, for standard normal amplitudes.
    wave_error
        A further error, whose size is only roughly known.
    candidates
        The rays that the term selected, if the slots do not fix them.
    """

    times: Tensor
    jacobians: dict[str, Tensor]
    error_std: Tensor | None = None
    error_modes: Tensor | None = None
    wave_error: WaveError | None = None
    candidates: Candidates | None = None


@dataclass(frozen=True)
class BlockEstimate:
    """The posterior mean and standard deviation of a block's values, as (slice, value).

    The amplitudes of `prior.joint_basis` have the covariance FᵀF, with the (slice, factor, mode)
    `covariance_factor` F. It has no rows unless the result keeps it.
    """

    mean: FloatArray
    std: FloatArray
    prior: Prior
    covariance_factor: FloatArray

    def compute_static_values(self) -> tuple[FloatArray, FloatArray]:
        """Return the (value,) mean and std of a static block, robust to a slice that failed."""
        return np.median(self.mean, axis=0), np.median(self.std, axis=0)


@dataclass
class Term(ABC):
    """One term of the forward operator.

    In every call, `picks.times` are the measured times less the terms that come earlier, and the
    result must be on the device of `picks`.

    Attributes
    ----------
    priors
        Block name → prior, for every block that the term has a Jacobian for.
    """

    priors: dict[str, Prior] = field(default_factory=dict)

    # The last dimension of `Linearization.error_modes`.
    error_mode_count = 0
    # Evaluations about each linearization that estimate its error; 0 for a linear term.
    probe_count = 0
    # The blocks that those evaluations vary; None for all of the term's.
    probed_blocks: ClassVar[tuple[str, ...] | None] = None
    # A factor on that estimate, for what so few evaluations miss.
    linearization_error_scale = 1.0
    # Whether its linearizations have a `wave_error`.
    has_wave_error = False
    # Whether torch can differentiate `predict`.
    is_differentiable = True

    @classmethod
    @abstractmethod
    def from_context(cls, context: TermContext) -> Self | None:
        """Build the term, or return None if it does not apply to this inversion."""

    @abstractmethod
    def predict(self, state: State, picks: Picks) -> Tensor:
        """Compute (slice, probe, slot) times from (slice, probe, size) amplitudes."""

    @abstractmethod
    def linearize(self, state: State, picks: Picks) -> Linearization:
        """Compute the times and Jacobians at (slice, size) amplitudes."""

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        """Return the variables that the term adds to the result."""
        return xr.Dataset()


class LinearTerm(Term):
    """A term that is linear in one block, whose prior has zero mean."""

    @abstractmethod
    def compute_jacobian(self, picks: Picks) -> Tensor:
        """Compute the float64 (slice, slot, size) derivatives by the amplitudes, in seconds."""

    def predict(self, state: State, picks: Picks) -> Tensor:
        (name,) = self.priors
        return state[name] @ self.compute_jacobian(picks).mT

    def linearize(self, state: State, picks: Picks) -> Linearization:
        (name,), jacobian = self.priors, self.compute_jacobian(picks)
        return Linearization((jacobian @ state[name][..., None])[..., 0], {name: jacobian.float()})


def predict_by_linearizing(term: Term, state: State, picks: Picks) -> Tensor:
    """Implement `Term.predict` by one linearization for each probe."""
    probes = range(state[SOUND_SPEED].shape[1])
    states = ({name: z[:, probe] for name, z in state.items()} for probe in probes)
    return torch.stack([term.linearize(one, picks).times for one in states], dim=1)


def gather_rays(values: np.ndarray, picks: Picks) -> Tensor:
    """Look up (ray, …) `values` for each pick, as (slice, slot, …) on the device of `picks`."""
    return torch.from_numpy(values).to(picks.ray_index.device)[picks.ray_index]


def select_times(times: Tensor, ray_index: Tensor) -> Tensor:
    """Select float64 (slice, probe, slot) times from (slice, probe, ray) ones."""
    return times.double().gather(2, ray_index[:, None].expand(-1, times.shape[1], -1))
