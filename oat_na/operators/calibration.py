"""Undeclared faults, to first order: a common clock offset, a range offset, tilts and a current."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.calibration import (
    CLOCK_OFFSET,
    RANGE_OFFSET,
    RECEIVER_TILT,
    SOURCE_TILT,
    UNIFORM_CURRENT,
    Calibration,
    Fault,
)
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.picks import Picks
from oat_na.core.rays import Rays
from oat_na.operators.base import (
    BlockEstimate,
    Linearization,
    State,
    Term,
    TermContext,
    gather_rays,
)
from oat_na.operators.position import SLOWNESS_RELATIVE_ERROR, compute_mean_slowness
from oat_na.operators.straight_rays import compute_chord_slowness
from oat_na.priors.base import Prior
from oat_na.priors.temporal import Dynamics

CALIBRATION = "calibration"


def select_possible_faults(
    faults: tuple[Fault, ...], rays: Rays, solves_positions: bool
) -> tuple[Fault, ...]:
    """Keep the `faults` that `rays` can have. All but the clock's need two facing arrays.

    In a survey that solves for positions, a delay cannot be told from an error of the profile.
    """
    names = {CLOCK_OFFSET.name} if rays.on_section or not solves_positions else set()
    if rays.on_section and not np.ptp(np.sign(rays.chords[:, 0])):
        has_height = np.ptp(rays.endpoints[:, 1::2], axis=0) > 0
        names |= {RANGE_OFFSET.name, UNIFORM_CURRENT.name}
        names |= {tilt.name for tilt in compress((SOURCE_TILT, RECEIVER_TILT), has_height)}
    return tuple(fault for fault in faults if fault.name in names)


@dataclass(kw_only=True)
class CalibrationTerm(Term):
    """The block holds the faults of a slice, in units of their `std`."""

    context: TermContext
    calibration: Calibration
    derivatives: FloatArray  # (ray, fault), in seconds for one `std`
    position_derivatives: FloatArray  # the same, with zeros for faults that move no instrument

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if (calibration := context.calibration) is None:
            return None
        rays = context.observations.rays
        # Straight rays suffice to find a fault, and spare a surrogate the tracer's start-up.
        slowness = np.abs(compute_chord_slowness(rays)[..., 0])
        if calibration.is_detected or context.acoustics.is_traced:
            slowness = np.abs(compute_mean_slowness(rays, context)[..., 0])
        depths = rays.endpoints[:, 1::2]
        heights = (depths.max(axis=0) - depths) / np.ptp(depths, axis=0).clip(1e-9)
        moves = {
            RANGE_OFFSET.name: slowness.mean(axis=1),
            SOURCE_TILT.name: -(slowness * heights)[:, 0],
            RECEIVER_TILT.name: (slowness * heights)[:, 1],
        }
        others = {
            CLOCK_OFFSET.name: np.ones(len(rays)),
            UNIFORM_CURRENT.name: -np.abs(rays.chords[:, 0]) / NOMINAL_SPEED**2,
        }
        derivatives = np.column_stack(
            [(moves | others)[f.name] * f.std for f in calibration.faults]
        )
        # An error that persists must not average away between slices.
        ocean = context.prior.dynamics
        time_scale = float(ocean.time_scales.max()) if ocean and calibration.is_steady else 0.0
        dynamics = Dynamics.from_time_scale(len(calibration.faults), time_scale)
        return cls(
            {CALIBRATION: Prior(calibration.mean, calibration.factor, dynamics=dynamics)},
            context=context,
            calibration=calibration,
            derivatives=derivatives,
            position_derivatives=derivatives
            * [fault.name in moves for fault in calibration.faults],
        )

    def predict(self, state: State, picks: Picks) -> Tensor:
        values = self.priors[CALIBRATION].decode(state[CALIBRATION])
        return values @ gather_rays(self.derivatives, picks).mT

    def linearize(self, state: State, picks: Picks) -> Linearization:
        prior = self.priors[CALIBRATION]
        values = prior.decode(state[CALIBRATION])[..., None]
        times, position_times = (
            (gather_rays(array, picks) @ values)[..., 0]
            for array in (self.derivatives, self.position_derivatives)
        )
        jacobian = gather_rays(self.derivatives @ prior.basis.T, picks).float()
        error = SLOWNESS_RELATIVE_ERROR * position_times
        return Linearization(times, {CALIBRATION: jacobian}, error)

    def build_dataset(self, estimates: Mapping[str, BlockEstimate]) -> xr.Dataset:
        estimate, index = estimates[CALIBRATION], self.context.observations.index
        dataset = xr.Dataset()
        for column, fault in enumerate(self.calibration.faults):
            attrs = {"units": fault.units, "long_name": fault.description}
            dataset[fault.name] = index.dims, fault.std * estimate.mean[:, column], attrs
            errors = fault.std * estimate.std[:, column]
            dataset[f"{fault.name}_std"] = index.dims, errors, {"units": fault.units}
        return dataset
