"""Training a surrogate, with early stopping and optional selection of its regularizers."""

import math
from copy import deepcopy
from itertools import product

import torch
from torch.nn.utils import parametrizations, parametrize

from oat_na.core.errors import InputError
from oat_na.core.recipe import TrainingSettings
from oat_na.execution.checkpoints import Checkpoints
from oat_na.execution.progress import logger
from oat_na.networks.examples import Examples
from oat_na.networks.losses import ERROR_FLOOR_S, SurrogateLoss
from oat_na.networks.surrogate import Surrogate
from oat_na.networks.surrogate_error import MIN_LABEL_COUNT
from oat_na.networks.trainer import Trainer

REGULARIZERS = ("spectral_norm", "jacobian_norm", "taylor_pairs", "sobolev")
OUTPUT_SCALE_FACTOR = 1.5  # about the standard deviation of a Gaussian over its median magnitude
DEFAULT_ERROR_SCALE_S = 1e-3  # a finite placeholder where there are no labels


def fit_surrogate(
    surrogate: Surrogate,
    training: Examples,
    validation: Examples,
    settings: TrainingSettings,
    device: torch.device,
    checkpoints: Checkpoints,
) -> tuple[Surrogate, TrainingSettings]:
    """Train a surrogate on the residual of its linear term.

    Parameters
    ----------
    surrogate
        The initial network. Its `offset` and `output_scale` are set in place.
    training, validation
        The examples for the gradient steps, and those for early stopping and selection.
    settings
        With `select`, every subset of the enabled regularizers is trained from the same seed.
    device
        Where training runs.
    checkpoints
        Where the training state is saved.

    Returns
    -------
    surrogate : Surrogate
        The candidate with the lowest validation loss, on the CPU.
    settings : TrainingSettings
        The settings of that candidate.
    """
    _fit_output_normalization(surrogate, training, settings)
    if not surrogate.hidden_layers:
        return surrogate, settings
    training, validation = training.to(device), validation.to(device)
    seed = torch.initial_seed()
    results = []
    for candidate in _list_candidate_settings(settings):
        torch.manual_seed(seed)
        network = surrogate.copy().to(device)
        loss = _train_network(
            network, training, validation, candidate, checkpoints.extend_key(candidate)
        )
        results.append((loss, network.cpu(), candidate))
        if settings.select:
            names = ", ".join(name for name in REGULARIZERS if getattr(candidate, name))
            logger.info(f"Validation loss {loss:.4g} with {names or 'no regularizer'}")
    _, best_network, best_settings = min(results, key=lambda result: result[0])
    return best_network, best_settings


@torch.no_grad()
def _fit_output_normalization(
    surrogate: Surrogate, training: Examples, settings: TrainingSettings
) -> None:
    """Set each ray's `offset` and `output_scale`, so that the MLP's targets are of order one."""
    residuals = training.times - surrogate(training.features)
    is_sparse = residuals.isfinite().sum(dim=0) < MIN_LABEL_COUNT
    surrogate.offset[:] = residuals.nanmedian(dim=0).values.masked_fill(is_sparse, torch.nan)
    deviations = (residuals - surrogate.offset).abs_()
    if settings.loss == "mse":
        scale = deviations.square().nanmean(dim=0).sqrt()
    else:
        scale = deviations.nanmedian(dim=0).values
    scale = scale.nan_to_num(DEFAULT_ERROR_SCALE_S).clamp(min=ERROR_FLOOR_S)
    surrogate.output_scale[:] = OUTPUT_SCALE_FACTOR * scale


def _list_candidate_settings(settings: TrainingSettings) -> list[TrainingSettings]:
    if not settings.select:
        return [settings]
    values = settings.model_dump() | {"select": False}
    choices = [[0, values[name]] if values[name] else [0] for name in REGULARIZERS]
    return [
        TrainingSettings.model_validate(values | dict(zip(REGULARIZERS, weights, strict=True)))
        for weights in product(*choices)
    ]


def _train_network(
    surrogate: Surrogate,
    training: Examples,
    validation: Examples,
    settings: TrainingSettings,
    checkpoints: Checkpoints,
) -> float:
    """Train in place, restore the best epoch, and return its unregularized validation loss."""
    normalized_layers = list(surrogate.hidden_layers) if settings.spectral_norm else []
    for layer in normalized_layers:
        parametrizations.spectral_norm(layer)
    training_loss = SurrogateLoss(surrogate, training, settings)
    unregularized = settings.model_copy(update=dict.fromkeys(REGULARIZERS, 0))
    validation_loss = SurrogateLoss(surrogate, validation, unregularized)

    device = training.times.device
    step_count = settings.epochs * math.ceil(len(training) / settings.batch)
    trainer = Trainer(surrogate, step_count, settings.learning_rate, settings.weight_decay)
    best = trainer.extra_state
    best.update(loss=math.inf, epoch=0, state_dict=None)
    for epoch in trainer.iterate_epochs(settings.epochs, "Training", checkpoints):
        surrogate.train()
        for rows in torch.randperm(len(training)).to(device).split(settings.batch):
            with parametrize.cached():
                trainer.step(training_loss(rows))
        surrogate.eval()
        with torch.no_grad():
            loss = validation_loss(torch.arange(len(validation), device=device)).item()
        if loss < best["loss"]:
            best.update(loss=loss, epoch=epoch, state_dict=deepcopy(surrogate.state_dict()))
        elif epoch - best["epoch"] >= settings.patience:
            break
    if best["state_dict"] is None:
        raise InputError(f"training diverged at a learning_rate of {settings.learning_rate:g}")
    surrogate.eval().load_state_dict(best["state_dict"])
    for layer in normalized_layers:
        parametrize.remove_parametrizations(layer, "weight")
    return best["loss"]
