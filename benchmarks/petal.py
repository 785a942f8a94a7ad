"""PETAL (Jin et al., NeurIPS 2023) as a user-defined forward operator.

    t(z) = Σₖ wₖ(z) (bₖ + Jₖ z),    w(z) = softmaxₖ(query(z) · key(zₖ) + biasₖ)

The travel times are linearized about reference fields zₖ, and the linearizations are averaged with
attention weights that depend on a learned similarity between the field and each reference.
"""

import copy

import numpy as np
import torch
import xarray as xr
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

import oat_na
from benchmarks.cases import VALIDATION_FRACTION
from oat_na.io.fields import read_fields
from oat_na.networks.examples import split_validation
from oat_na.raytracing.tracer import Tracer

REFERENCE_COUNT = 14
EMBEDDING_SIZE = 32
EPOCH_COUNT = 60
BATCH_SIZE = 128
LEARNING_RATE = 0.02
MASKED_LOGIT = -30  # finite, so that the softmax is defined for a ray that no reference has


class Petal(nn.Module):
    """Map (…, range, depth) sound speeds in m/s to the (…, ray) times of `model.rays` in s.

    The constructor trains on `slices`, and sets `error_rms` to the validation error in seconds.
    """

    def __init__(self, model: oat_na.Model, slices: xr.Dataset) -> None:
        super().__init__()
        torch.manual_seed(0)
        prior, fields = model.prior, read_fields(slices)
        tracer = Tracer(prior.grid, model.rays)
        is_validation = split_validation(fields, VALIDATION_FRACTION, seed=0)
        self.mean, self.encoder = torch.tensor(prior.mean), torch.tensor(prior.encoder)
        self.mode_scales = torch.tensor(prior.basis).norm(dim=1).float()
        self.mode_scales /= self.mode_scales.norm()
        coefficients = torch.tensor(prior.encode(fields.speed)).float()

        # The references are the training slices nearest to the k-means centroids.
        points = (coefficients * self.mode_scales)[~is_validation]
        centroids, _ = kmeans2(points.numpy(), REFERENCE_COUNT, minit="++", seed=0)
        nearest = torch.cdist(torch.tensor(centroids), points).argmin(dim=1)
        reference_indices = np.flatnonzero(~is_validation)[nearest]
        self.references = coefficients[reference_indices]

        linearizations = [tracer.linearize(speed) for speed in fields.speed[reference_indices]]
        reference_times = torch.tensor(np.stack([times for times, _ in linearizations]))
        jacobians = np.stack([jacobian @ prior.basis.T for _, jacobian in linearizations])
        self.is_missing = reference_times.isnan()
        self.offset = reference_times.nanmean(dim=0)
        self.jacobians = torch.tensor(jacobians).float()
        self.intercepts = (reference_times - self.offset).nan_to_num().float()
        self.intercepts -= (self.jacobians @ self.references[..., None])[..., 0]

        self.query = nn.Linear(coefficients.shape[1], EMBEDDING_SIZE)
        self.key = nn.Linear(coefficients.shape[1], EMBEDDING_SIZE)
        self.logit_bias = nn.Parameter(torch.zeros_like(self.intercepts))

        times = torch.tensor(np.stack([tracer.compute_times(speed) for speed in fields.speed]))
        labels = (times - self.offset).float()
        self._fit_attention(coefficients, labels, torch.tensor(is_validation))

    def forward(self, speed: Tensor) -> Tensor:
        coefficients = ((speed.flatten(-2) - self.mean) @ self.encoder).float()
        return self.offset + self._predict_anomaly(coefficients)

    def _predict_anomaly(self, coefficients: Tensor) -> Tensor:
        """Predict travel times relative to `offset` from EOF coefficients."""
        queries = self.query(coefficients * self.mode_scales)
        keys = self.key(self.references * self.mode_scales)
        logits = (queries @ keys.T)[..., None] + self.logit_bias
        weights = logits.masked_fill(self.is_missing, MASKED_LOGIT).softmax(dim=-2)
        linear_terms = coefficients @ self.jacobians.flatten(0, 1).T
        predictions = linear_terms.unflatten(-1, self.intercepts.shape) + self.intercepts
        return (weights * predictions).sum(dim=-2)

    def _fit_attention(self, coefficients: Tensor, labels: Tensor, is_validation: Tensor) -> None:
        """Minimize the MSE with Adam, and keep the epoch with the lowest validation loss."""

        def compute_loss(indices: Tensor) -> Tensor:
            residual = self._predict_anomaly(coefficients[indices]) - labels[indices].nan_to_num()
            return (1e3 * residual)[labels[indices].isfinite()].square().mean()  # ms²

        optimizer = torch.optim.Adam(self.parameters(), LEARNING_RATE)
        training_indices = (~is_validation).nonzero()[:, 0]
        checkpoints = []
        for _ in range(EPOCH_COUNT):
            shuffled = training_indices[torch.randperm(len(training_indices))]
            for batch in shuffled.split(BATCH_SIZE):
                optimizer.zero_grad()
                compute_loss(batch).backward()
                optimizer.step()
            validation_loss = compute_loss(is_validation).item()
            checkpoints.append((validation_loss, copy.deepcopy(self.state_dict())))
        best_loss, best_state = min(checkpoints, key=lambda checkpoint: checkpoint[0])
        self.load_state_dict(best_state)
        self.error_rms = 1e-3 * best_loss**0.5
        self.requires_grad_(False)
