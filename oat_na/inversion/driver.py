"""Solving all slices of a set of observations, in batches that fit in memory."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import IntArray
from oat_na.core.batch import TensorBatch
from oat_na.core.errors import InputError
from oat_na.core.gaussian import Gaussian
from oat_na.core.observations import Observations
from oat_na.core.volume_grid import VolumeGrid
from oat_na.execution.chunks import split_with_halo
from oat_na.inversion.batch_solver import BatchSolver
from oat_na.inversion.covariance import PosteriorStructure, compute_structure
from oat_na.inversion.diagnostics import Diagnostics, compute_diagnostics
from oat_na.inversion.faults import inflate_posterior
from oat_na.inversion.kalman import HALO_SLICE_COUNT
from oat_na.inversion.method import Method
from oat_na.inversion.problem import InverseProblem
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.boundaries import BOTTOM
from oat_na.operators.calibration import CALIBRATION
from oat_na.operators.current import CURRENT

BATCH_ELEMENTS = 2_000_000  # of the precision matrices, or of the picks
SERIES_BATCH_FACTOR = 4  # larger batches spend less of their time on the halo
MAX_STATIC_ELEMENTS = 60_000_000  # static blocks put every slice into one batch


@dataclass(frozen=True)
class BlockPosterior(TensorBatch):
    """A block's (slice, value) mean and std, and F such that its z has the covariance FᵀF.

    F has no rows if it is not kept.
    """

    mean: Tensor
    std: Tensor
    covariance_factor: Tensor


@dataclass(frozen=True)
class Inversion:
    """The outcome for all slices. `noise` is that of picks which state none, in seconds."""

    problem: InverseProblem
    posteriors: dict[str, BlockPosterior]
    diagnostics: Diagnostics
    noise: Tensor
    structure: PosteriorStructure


def run_inversion(
    observations: Observations, method: Method, initial: Tensor | None, keep_covariance: bool
) -> Inversion:
    """Solve every slice, from the (slice, size) sound-speed amplitudes `initial` if given."""
    solver = BatchSolver(observations, method)
    batches = _plan_batches(solver.observations, method, solver.problems[0])
    posteriors: dict[str, BlockPosterior] = {}
    diagnostics, structures, noises = [], [], []
    for rows, interior in batches:
        batch = solver.solve(rows, None if initial is None else initial[rows])
        problem, picks, solution = batch.problem, batch.picks, batch.solution
        posterior = solution.posterior[interior]
        if batch.calibration:
            posterior = inflate_posterior(posterior, problem.blocks[CALIBRATION], batch.calibration)
        for name, block in _decode_blocks(method, problem, posterior, keep_covariance).items():
            if name not in posteriors:  # allocated once, since it is most of a result's memory
                posteriors[name] = block[np.zeros(len(observations.times), int)]
            posteriors[name][rows[interior]] = block
        diagnostics.append(
            compute_diagnostics(method, batch, not observations.rays.on_section)[interior]
        )
        structures.append(compute_structure(problem, picks, solution, keep_covariance)[interior])
        noises.append(batch.noise[interior])
    order = np.concatenate([rows[interior] for rows, interior in batches]).argsort()
    return Inversion(
        problem,
        posteriors,
        Diagnostics.concatenate_batches(diagnostics)[order],
        torch.cat(noises)[order],
        PosteriorStructure.concatenate_batches(structures)[order],
    )


def _plan_batches(
    observations: Observations, method: Method, problem: InverseProblem
) -> list[tuple[IntArray, slice]]:
    """Return the slices of each batch, in order of time, and the interior among them."""
    (count, slot_count), seconds = observations.times.shape, observations.seconds
    size = max(BATCH_ELEMENTS // max(problem.size**2, slot_count), 1)
    order = np.arange(count) if seconds is None else seconds.argsort(kind="stable")
    factor, halo = method.stages[0].solver.batch_size_factor, 0
    if problem.static_blocks:
        static_size = sum(problem.priors[name].size for name in problem.static_blocks)
        size = MAX_STATIC_ELEMENTS // max(problem.size**2, static_size * slot_count)
        # Each batch can find the bottom for itself.
        if count > size and problem.static_blocks != [BOTTOM]:
            raise InputError(
                f"{observations.name}: has {count} slices, and {static_size} unknown positions and "
                f"clocks can be shared by up to {size}; invert it in parts, or group its slices "
                "by a longer --window"
            )
    elif seconds is not None and method.prior.dynamics:
        factor, halo = SERIES_BATCH_FACTOR, min(HALO_SLICE_COUNT, size)
    return [(order[rows], own) for rows, own in split_with_halo(count, factor * size, halo)]


def _decode_blocks(
    method: Method, problem: InverseProblem, posterior: Gaussian, keep_covariance: bool
) -> dict[str, BlockPosterior]:
    decoded = {}
    for name in problem.physical_blocks:
        prior, block = method.convert_to_output(problem.priors[name]), problem.blocks[name]
        factor, z = posterior.compute_covariance_factor(block), posterior.mean[:, block]
        if prior.coupling is not None:
            speed, prior = (
                problem.blocks[SOUND_SPEED],
                replace(prior, basis=prior.joint_basis, coupling=None),
            )
            speed_factor = posterior.compute_covariance_factor(speed)
            padding = 0, 0, factor.shape[1] - speed_factor.shape[1], 0
            factor = torch.cat([factor, torch.nn.functional.pad(speed_factor, padding)], dim=2)
            z = torch.cat([z, posterior.mean[:, speed]], dim=1)
        factor, is_kept = factor.float(), keep_covariance and name in (SOUND_SPEED, CURRENT)
        mean = prior.decode(z)
        if isinstance(method.eofs.grid, VolumeGrid) and name in (SOUND_SPEED, CURRENT):
            mean = mean.float()  # which resolves 1e-4 m/s, and halves a long record
        kept = factor if is_kept else factor[:, :0].clone()
        decoded[name] = BlockPosterior(mean, prior.compute_std(factor), kept)
    return decoded
