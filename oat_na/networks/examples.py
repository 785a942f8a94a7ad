"""Labelled examples for training a surrogate, and the split into training and validation sets."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.fields import Fields
from oat_na.core.statistics import assign_clusters
from oat_na.execution.checkpoints import Checkpoints
from oat_na.execution.threads import parallel_map
from oat_na.networks.surrogate import Surrogate
from oat_na.raytracing.volume_tracer import AnyTracer

# Sound speed (field, range, depth) in m/s, and its (field, ray) times in seconds if known.
type FieldBatch = tuple[FloatArray, FloatArray | None]

SOBOLEV_DIRECTION_COUNT = 4  # for each example, because full Jacobians would not fit in memory
MAX_BLOCK_COUNT = 40  # of the validation split, so that a block spans many correlated slices
MIN_MEAN_BLOCK_SIZE = 3  # slices
MAX_CLUSTERING_NODES = 500  # bounds the cost of k-means


@dataclass(frozen=True)
class Examples:
    """Inputs and labels of a surrogate.

    Attributes
    ----------
    features
        Shape (example, feature).
    times
        In seconds, with shape (example, ray). NaN marks a missing arrival.
    directions
        For Sobolev training: EOF coefficients, with shape (example, direction, mode).
    derivatives
        Of `times` along `directions`, in seconds, with shape (example, ray, direction).
    """

    features: Tensor
    times: Tensor
    directions: Tensor | None = None
    derivatives: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    def to(self, device: torch.device) -> Examples:
        tensors = (tensor for tensor in vars(self).values() if tensor is not None)
        return Examples(*(tensor.to(device) for tensor in tensors))


def trace_times(tracer: AnyTracer, speed: FloatArray, checkpoints: Checkpoints) -> FloatArray:
    """Trace (field, ray) times in seconds, or load them from a checkpoint."""
    return checkpoints.extend_key(speed).load_or_compute_array(
        lambda: np.stack(list(parallel_map(tracer.compute_times, speed)))
    )


def build_examples(
    batches: Iterable[FieldBatch],
    surrogate: Surrogate,
    tracer: AnyTracer,
    checkpoints: Checkpoints,
    sobolev_rng: np.random.Generator | None = None,
) -> Examples:
    """Compute the features and labels of sound-speed fields.

    Parameters
    ----------
    batches
        Fields, with their times if known.
    surrogate
        Defines the features.
    tracer
        Computes the times that are not given, and the derivatives.
    checkpoints
        Caches the traced times.
    sobolev_rng
        Draws the directions of the derivatives. None omits the derivatives.

    Returns
    -------
    Examples
        One for each field.
    """
    prior = surrogate.prior
    labelled_batches = []
    for speed, times in batches:
        if times is None:
            times = trace_times(tracer, speed, checkpoints)
        features = surrogate.compute_features(speed.reshape(len(speed), -1) - prior.mean)
        tensors = [features, torch.from_numpy(times)]
        if sobolev_rng:
            shape = (len(speed), SOBOLEV_DIRECTION_COUNT, len(prior.basis))
            directions = sobolev_rng.standard_normal(shape)
            derivatives = _trace_derivatives(tracer, speed, directions @ prior.basis)
            tensors += [torch.from_numpy(directions).float(), torch.from_numpy(derivatives).float()]
        labelled_batches.append(tensors)
    return Examples(*map(torch.cat, zip(*labelled_batches, strict=True)))


def _trace_derivatives(
    tracer: AnyTracer, speed: FloatArray, perturbations: FloatArray
) -> FloatArray:
    """Compute (field, ray, direction) derivatives along (field, direction, node) perturbations."""
    pairs = zip(parallel_map(tracer.linearize, speed), perturbations, strict=True)
    derivatives = np.stack([jacobian @ perturbation.T for (_, jacobian), perturbation in pairs])
    derivatives[derivatives == 0] = np.nan  # a missing arrival has an empty Jacobian row
    return derivatives


def compute_mean_linearization(
    tracer: AnyTracer, speed: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Average each ray's time and Jacobian over the fields in which it arrives.

    Parameters
    ----------
    tracer
        Defines the grid and the rays.
    speed
        In m/s, with shape (field, range, depth).

    Returns
    -------
    times : FloatArray
        In seconds, and NaN for a ray that never arrives.
    jacobian : FloatArray
        In s per m/s, with shape (ray, node).
    """
    ray_count = len(tracer.rays)
    time_sum, arrival_count = np.zeros(ray_count), np.zeros(ray_count)
    mean_jacobian = np.zeros((ray_count, tracer.grid.size), np.float32)
    for times, jacobian in parallel_map(tracer.linearize, speed):
        time_sum += np.nan_to_num(times)
        arrival_count += np.isfinite(times)
        entries = jacobian.tocoo()
        mean_jacobian[entries.row, entries.col] += entries.data
    divisor = arrival_count.clip(min=1)
    mean_jacobian /= divisor[:, None]
    return np.where(arrival_count, time_sum / divisor, np.nan), mean_jacobian


def split_validation(fields: Fields, fraction: float, seed: int) -> BoolArray:
    """Select validation slices in whole blocks, because neighbouring slices are correlated.

    Blocks are time intervals if the slices have times, and otherwise k-means clusters.

    Parameters
    ----------
    fields
        All training slices.
    fraction
        The target fraction of validation slices. A block is split only if no block boundary lies
        within 50% of the target count.
    seed
        Seeds the choice of blocks.

    Returns
    -------
    BoolArray
        True for each validation slice.
    """
    rng = np.random.default_rng(seed)
    slice_count = len(fields)
    block_count = min(MAX_BLOCK_COUNT, slice_count // MIN_MEAN_BLOCK_SIZE)
    if "time" in fields.index.indexes:
        time_rank = fields.index["time"].values.argsort().argsort()
        block_index = time_rank * block_count // slice_count
    else:
        stride = 1 + fields.grid.size // MAX_CLUSTERING_NODES
        points = fields.speed.reshape(slice_count, -1)[:, ::stride]
        block_index = assign_clusters(points - points.mean(axis=0), block_count, rng)
    order = np.argsort(rng.permutation(block_count)[block_index], kind="stable")
    boundaries = np.flatnonzero(np.diff(block_index[order])) + 1
    count = max(round(fraction * slice_count), 2)
    boundaries = boundaries[np.abs(boundaries - count) <= count / 2]
    if len(boundaries):
        count = boundaries[np.abs(boundaries - count).argmin()]
    return np.isin(np.arange(slice_count), order[:count])
