"""Training the set network on random subsets of the rays of random arrays."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.rays import PATHS, Rays, build_path_counts
from oat_na.core.recipe import SetSettings
from oat_na.core.statistics import compute_student_t_nll
from oat_na.execution.checkpoints import Checkpoints
from oat_na.execution.progress import track_progress
from oat_na.networks.examples import trace_times
from oat_na.networks.ray_features import compute_ray_features
from oat_na.networks.set_network import (
    MAX_TRAINING_RAY_COUNT,
    MILLISECOND,
    RayEmbedding,
    SetNetwork,
)
from oat_na.networks.trainer import Trainer
from oat_na.priors.eof import EofModel
from oat_na.raytracing.volume_tracer import build_tracer

FIELDS_PER_GEOMETRY = 48  # with `set.geometries`, sets the cost of tracing
USER_GEOMETRY_PERIOD = 5  # every fifth geometry is the user's, the most likely one in use
INSTRUMENTS_PER_ARRAY = 20  # 20 sources × 20 receivers × 2 paths = MAX_TRAINING_RAY_COUNT
BATCH_SIZE = 16
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.02
LOSS_NODE_COUNT = 96  # the pointwise loss is estimated on a random sample of nodes, for speed
DEGREES_OF_FREEDOM = 10  # heavy tails keep rare failures from inflating every error bar

# The simulated picks span the noise levels and outliers that the network must handle.
MIN_NOISE_STD_S = 1e-5
NOISE_STD_RATIO = 100  # of the largest noise level to the smallest
MAX_OUTLIER_PROBABILITY = 0.05
OUTLIER_STD_S = 0.01


def fit_set_network(
    prior: EofModel,
    user_rays: Rays,
    draw_fields: Callable[[int], FloatArray],
    settings: SetSettings,
    rng: np.random.Generator,
    checkpoints: Checkpoints,
) -> SetNetwork:
    """Trace random geometries through random fields, and train a set network on them.

    Parameters
    ----------
    prior
        Defines the grid and the EOF coefficients to estimate.
    user_rays
        The geometry given for training.
    draw_fields
        Returns the given number of random (range, depth) sound-speed fields, in m/s.
    settings
        The numbers of geometries and of training steps.
    rng
        Draws the geometries.
    checkpoints
        Where traced times and the training state are saved.

    Returns
    -------
    SetNetwork
        With its parameters frozen.
    """
    datasets = []
    for index in track_progress(range(settings.geometries), "Tracing random arrays"):
        rays = user_rays[rng.permutation(len(user_rays))[:MAX_TRAINING_RAY_COUNT]]
        if index % USER_GEOMETRY_PERIOD:
            rays = _draw_geometry(user_rays, prior, rng)
        speed = draw_fields(FIELDS_PER_GEOMETRY)
        times = torch.from_numpy(trace_times(build_tracer(prior.grid, rays), speed, checkpoints))
        coefficients = torch.from_numpy(prior.encode(speed))
        datasets.append((compute_ray_features(rays, prior), times, coefficients))

    network = SetNetwork(len(prior.basis))
    trainer = Trainer(network, settings.steps, LEARNING_RATE, WEIGHT_DECAY, noisy_gradients=True)
    for _ in trainer.iterate_epochs(settings.steps, "Training the set network", checkpoints):
        ray_features, times, coefficients = datasets[torch.randint(len(datasets), ())]
        rows = torch.randperm(FIELDS_PER_GEOMETRY)[:BATCH_SIZE]
        times, coefficients = times[rows], coefficients[rows]
        embedding = network.embed_rays(*ray_features)
        embedding_loss = _compute_embedding_loss(embedding, times, coefficients)

        # Log-uniform, and beyond the number of rays so that full geometries are common.
        pick_count = int(2 * (5 * MAX_TRAINING_RAY_COUNT) ** torch.rand(()))
        ray_index = torch.rand(times.shape).argsort(dim=1)[:, :pick_count]
        picks, std = _simulate_picks(times.gather(1, ray_index))
        no_modes = torch.zeros(*ray_index.shape, 0)
        mean, cholesky = network(embedding[ray_index], picks, std, no_modes)
        trainer.step(embedding_loss + _compute_posterior_loss(mean - coefficients, cholesky, prior))
    return network.requires_grad_(False)


def _compute_embedding_loss(rays: RayEmbedding, times: Tensor, coefficients: Tensor) -> Tensor:
    """Compute the Laplace negative log-likelihood of exact `times` under the linear models."""
    anomaly = (times.nan_to_num() - rays.offset) / MILLISECOND
    absolute_error = (anomaly - coefficients @ rays.slopes.T.double()).abs()
    return (absolute_error / rays.error + rays.error.log()).where(times.isfinite(), 0).mean()


def _compute_posterior_loss(error: Tensor, precision_cholesky: Tensor, prior: EofModel) -> Tensor:
    """Sum the field's log mean squared error and its joint and pointwise negative log-likelihoods.

    `error` is that of the (slice, mode) coefficients. The pointwise term calibrates the error bars.
    """
    whitened_square = (error[:, None] @ precision_cholesky).square().mean(dim=2)
    log_diagonal = precision_cholesky.diagonal(dim1=1, dim2=2).log()
    joint_nll = compute_student_t_nll(whitened_square, DEGREES_OF_FREEDOM).mean()
    joint_nll = joint_nll - log_diagonal.mean()

    nodes = torch.randint(prior.grid.size, (LOSS_NODE_COUNT,))
    basis = torch.from_numpy(prior.basis)[:, nodes]
    residual_variance = torch.from_numpy(prior.residual_variance)[nodes]
    covariance_factor = torch.linalg.solve_triangular(precision_cholesky, basis, upper=False)
    variance = covariance_factor.square().sum(dim=1) + residual_variance
    squared_error = (error @ basis).square() + residual_variance
    pointwise_nll = compute_student_t_nll(squared_error / variance, DEGREES_OF_FREEDOM)
    pointwise_nll = (pointwise_nll + variance.log() / 2).mean()
    return squared_error.mean(dim=1).log().mean() + joint_nll + 4 * pointwise_nll


def _simulate_picks(times: Tensor) -> tuple[Tensor, Tensor]:
    """Add noise to (slice, pick) times, and outliers to a quarter of the slices.

    Returns the picks, and the standard deviation of the noise without outliers, in seconds.
    """
    std = MIN_NOISE_STD_S * NOISE_STD_RATIO ** torch.rand(len(times), 1).double().expand_as(times)
    uniform = torch.rand(times.shape)
    outlier_probability = MAX_OUTLIER_PROBABILITY * (4 * torch.rand(len(times), 1) - 3).clamp(min=0)
    is_outlier = uniform < outlier_probability
    return times + (std + OUTLIER_STD_S * is_outlier) * torch.randn_like(times), std


def _draw_geometry(user_rays: Rays, prior: EofModel, rng: np.random.Generator) -> Rays:
    """Draw two vertical arrays: at the ends of the section or, equally often, at random ranges."""
    ranges = prior.grid.horizontal_axes["range"]
    if len(ranges) > 1:
        limits = ranges[[0, -1]]
    else:
        limits = np.array([0, np.abs(user_rays.chords[:, 0]).max()])
    if rng.random() < 0.5:
        source_range, receiver_range = rng.permutation(limits)
    else:
        source_range, receiver_range = rng.uniform(limits[0], limits[1], 2)
    depths = prior.grid.depths[-1] * rng.uniform(0, 1, (2, INSTRUMENTS_PER_ARRAY))
    rows = product([source_range], depths[0], [receiver_range], depths[1], range(len(PATHS)))
    table = np.array(list(rows))
    return Rays.from_section(
        table[:, :4], build_path_counts(table[:, 4].astype(int)), user_rays.flat_earth
    )
