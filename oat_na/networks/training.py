"""Fitting every network of a model."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields
from oat_na.core.rays import Rays
from oat_na.core.recipe import Recipe
from oat_na.core.volume_grid import VolumeGrid
from oat_na.execution.checkpoints import NO_CHECKPOINTS, Checkpoints
from oat_na.execution.devices import CPU
from oat_na.execution.progress import track_progress
from oat_na.networks.bundle import ModelBundle
from oat_na.networks.examples import (
    Examples,
    FieldBatch,
    build_examples,
    compute_mean_linearization,
    split_validation,
)
from oat_na.networks.set_training import fit_set_network
from oat_na.networks.surrogate import LINEAR_SETTINGS, Surrogate
from oat_na.networks.surrogate_error import compute_errors, compute_scores, fit_error_covariance
from oat_na.networks.surrogate_training import DEFAULT_ERROR_SCALE_S, fit_surrogate
from oat_na.priors.augmentation import FieldAugmenter
from oat_na.priors.eof import DRAW_BATCH_SIZE, EofModel, select_typical_fields
from oat_na.raytracing.averaging import average_rays
from oat_na.raytracing.volume_tracer import AnyTracer, build_tracer

MAX_LABEL_COUNT = 40_000_000  # augmented examples × rays; bounds the time and memory of training
JACOBIAN_SAMPLE_COUNT = 150  # slices averaged for the linear term, since one Jacobian is irregular
MIN_VALIDATED_SLICE_COUNT = 20  # fewer leave under three slices to validate on
SYNTHETIC_SLICE_COUNT = 1000  # drawn in place of a training set that is too small to split
# Augmented validation examples: enough for the error covariance, at a fraction of training's cost.
MIN_VALIDATION_COUNT = 200
TRAINING_TO_VALIDATION_RATIO = 8


@torch.random.fork_rng(devices=[])
def fit_model(
    fields: Fields,
    rays: Rays,
    recipe: Recipe,
    prior: EofModel,
    labels: FloatArray | None = None,
    device: torch.device = CPU,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> ModelBundle:
    """Fit both surrogates and, if the recipe enables it, the set network.

    Parameters
    ----------
    fields
        The training slices.
    rays
        The rays to predict. They must lie within the grid of `fields`.
    recipe
        The settings and the seed. torch's global random state is left unchanged.
    prior
        The statistics of `fields`. Its grid may be a volume over which those profiles are spread.
    labels
        The (slice, ray) travel times of `fields`, in seconds. If given, the slices are not
        augmented. By default the ray tracer computes them.
    device
        Where the network surrogate trains.
    checkpoints
        Where traced labels and the training state are saved.

    Returns
    -------
    ModelBundle
        On the CPU. Its recipe has the regularizers that `training.select` chose.
    """
    torch.manual_seed(recipe.seed)
    rng = np.random.default_rng([recipe.seed, 1])
    settings = recipe.training
    averaged, has_first = None, bool(rays.is_first.any())
    if has_first or isinstance(prior.grid, VolumeGrid):
        averaged = average_rays(prior.grid, rays, select_typical_fields(prior, fields))
    if has_first and labels is None:
        return ModelBundle(recipe, prior, rays, {}, {}, averaged=averaged)
    if fields.grid is not prior.grid:
        fields = prior.draw_slices(SYNTHETIC_SLICE_COUNT, rng, fields.name)
    augmenter = FieldAugmenter(fields, recipe.prior)
    tracer = build_tracer(fields.grid, rays)
    network = Surrogate(recipe.surrogate, prior, len(rays))

    is_empirical = len(fields) >= MIN_VALIDATED_SLICE_COUNT
    if is_empirical:
        speed = fields.speed
        is_validation = split_validation(fields, settings.validation, recipe.seed)
    else:
        speed = augmenter.draw_fields(SYNTHETIC_SLICE_COUNT, rng)
        is_validation = np.arange(len(speed)) < 1 + len(speed) * settings.validation

    def iterate_slices(mask: BoolArray) -> Iterator[FieldBatch]:
        for rows in np.array_split(np.flatnonzero(mask), 1 + mask.sum() // DRAW_BATCH_SIZE):
            yield speed[rows], None if labels is None else labels[rows]

    def iterate_augmented(mask: BoolArray, count: int) -> Iterator[FieldBatch]:
        parents = speed[mask] if is_empirical else fields.speed
        for start in track_progress(range(0, count, DRAW_BATCH_SIZE), "Tracing"):
            yield augmenter.draw_fields(min(DRAW_BATCH_SIZE, count - start), rng, parents), None

    label_fields = partial(
        build_examples, surrogate=network, tracer=tracer, checkpoints=checkpoints
    )
    held_out = label_fields(iterate_slices(is_validation))
    example_count = min(settings.examples, MAX_LABEL_COUNT // len(rays))
    if example_count and labels is None:
        validation_count = MIN_VALIDATION_COUNT + example_count // TRAINING_TO_VALIDATION_RATIO
        validation = label_fields(iterate_augmented(is_validation, validation_count))
        batches = iterate_augmented(~is_validation, example_count)
    else:
        validation, batches = held_out, iterate_slices(~is_validation)
    training = label_fields(batches, sobolev_rng=rng if settings.sobolev else None)
    if not (training.times.isfinite().any() and validation.times.isfinite().any()):
        raise InputError(f"{fields.name}: no ray of the geometry arrives, so there are no labels")

    if recipe.surrogate.physics:
        sample = rng.choice(speed[~is_validation], JACOBIAN_SAMPLE_COUNT)
        _, mean_jacobian = compute_mean_linearization(tracer, sample)
        network.set_linear_term(mean_jacobian)
    network, settings = fit_surrogate(network, training, validation, settings, device, checkpoints)
    fit_error_covariance(network, validation)

    linear = Surrogate(LINEAR_SETTINGS, prior, len(rays))
    coefficients = torch.from_numpy(prior.encode(speed[is_validation])).float()
    linear_held_out = Examples(coefficients, held_out.times)
    _fit_linear_surrogate(linear, tracer, augmenter.mean, linear_held_out)

    set_network = None
    if recipe.set.steps:
        draw_fields = partial(augmenter.draw_fields, rng=rng)
        set_network = fit_set_network(prior, rays, draw_fields, recipe.set, rng, checkpoints)
    return ModelBundle(
        recipe=recipe.model_copy(update={"training": settings}),
        prior=prior,
        rays=rays,
        surrogates={"network": network, "linear": linear},
        scores={
            "network": compute_scores(network, held_out),
            "linear": compute_scores(linear, linear_held_out),
        },
        set_network=set_network,
        averaged=averaged,
    )


def _fit_linear_surrogate(
    surrogate: Surrogate, tracer: AnyTracer, mean_speed: FloatArray, validation: Examples
) -> None:
    """Linearize the travel times about `mean_speed`, and fit the error model, in place."""
    times, jacobian = compute_mean_linearization(tracer, mean_speed[None])
    surrogate.offset[:] = torch.from_numpy(times)
    surrogate.set_linear_term(jacobian)
    median_error = compute_errors(surrogate, validation).abs().nanmedian()
    surrogate.output_scale[:] = median_error.nan_to_num(DEFAULT_ERROR_SCALE_S).clamp(min=1e-6)
    fit_error_covariance(surrogate, validation)
