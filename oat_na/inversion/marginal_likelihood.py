"""Variance components, fitted to a few slices by marginal likelihood.

Each slice's likelihood is reduced to pseudo-observations y = A x + N(0, I). Across slices s and t,

    Cov(yₛ, yₜ) = δₛₜ I + Σₖⱼ θₖⱼ Rⱼ(s, t) Aₛ Cₖ Aₜᵀ,

for spatial covariances Cₖ and temporal correlations Rⱼ. θ is found by MacKay's (1992) fixed-point
iteration, with a hyperprior that holds a variance at its expected value if the data do not see it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from oat_na.core.gaussian import InformationForm

MAX_OBSERVATION_COUNT = 700  # in all slices; the cost is cubic in it
MIN_EIGENVALUE = 0.02  # of a slice's precision: weaker directions say almost nothing
HYPERPRIOR_WEIGHT = 1.0  # degrees of freedom behind each component's expected variance
MAX_ITERATION_COUNT = 30
LOG_LIKELIHOOD_TOLERANCE = 0.3  # a smaller gain is not significant


@dataclass(frozen=True)
class Component:
    """A covariance Cₖ = FᵀF of the unknowns `block`, with one variance for each Rⱼ.

    `expected` is the centre of the hyperprior, and `initial` is where the iteration starts. Without
    `initial`, the variances stay at `expected`.
    """

    block: slice
    factor: Tensor
    expected: Tensor
    initial: Tensor | None = None


class MarginalLikelihood:
    """The pseudo-observations of `likelihood`, with the (kernel, slice, slice) `correlations`."""

    def __init__(
        self, likelihood: InformationForm, correlations: Tensor, components: list[Component]
    ) -> None:
        eigenvalues, vectors = torch.linalg.eigh(likelihood.precision)
        rank = int((eigenvalues > MIN_EIGENVALUE).sum(dim=1).max())
        rank = max(min(rank, MAX_OBSERVATION_COUNT // len(likelihood)), 1)
        eigenvalues, vectors = eigenvalues[:, -rank:], vectors[..., -rank:].mT
        is_kept = eigenvalues > MIN_EIGENVALUE
        scale = eigenvalues.clamp(min=MIN_EIGENVALUE).sqrt()
        projections = (vectors @ likelihood.information_vector[..., None])[..., 0]
        self.data = (is_kept * projections / scale).flatten()
        self.design = ((is_kept * scale)[..., None] * vectors).flatten(0, 1)
        self.observation_count = int(is_kept.sum())
        self.correlations, self.components = correlations, components
        columns = (self.design[:, one.block] @ one.factor.T for one in components)
        shape = len(likelihood), rank
        # As (slice, slice, component, row × row), so that a weighted sum is one matrix product.
        grams = [(c @ c.T).reshape(*shape, *shape).transpose(1, 2).flatten(2) for c in columns]
        self._grams, self._shape = torch.stack(grams, dim=2), shape

    def compute_log_likelihood(self, variances: Tensor) -> float:
        """Compute ln p(y | θ) up to a constant, for (component, kernel) `variances`."""
        return self._compute_score(self._factor_covariance(variances))

    def fit_variances(self, excluded: Sequence[int] = (), start: Tensor | None = None) -> Tensor:
        """Find the most probable (component, kernel) variances, with those `excluded` at zero.

        `start` is an earlier fit to continue from.
        """
        expected = torch.stack([one.expected for one in self.components])
        is_free = torch.tensor([one.initial is not None for one in self.components])[:, None]
        variances = torch.stack(
            [c.expected if c.initial is None else c.initial for c in self.components]
        )
        variances = variances if start is None else start.maximum(0.1 * variances)
        variances[list(excluded)] = expected[list(excluded)] = 0
        weight, previous = HYPERPRIOR_WEIGHT / len(self.correlations), -torch.inf
        for _ in range(MAX_ITERATION_COUNT):
            cholesky = self._factor_covariance(variances)
            if abs((score := self._compute_score(cholesky)) - previous) < LOG_LIKELIHOOD_TOLERANCE:
                break
            inverse, previous = torch.cholesky_inverse(cholesky), score
            weights = inverse @ self.data
            squared_norm = variances.square() * self._compute_traces(torch.outer(weights, weights))
            degrees_of_freedom = variances * self._compute_traces(inverse)
            updated = (squared_norm + weight * expected) / (degrees_of_freedom + weight)
            variances = updated.where(is_free, variances)
        return variances

    def compute_shared_likelihood(self, block: slice, variances: Tensor) -> InformationForm:
        """Compute the likelihood of an offset of `block` that all slices share, beyond θ."""
        columns = torch.column_stack([self.design[:, block], self.data])
        cholesky = self._factor_covariance(variances)
        whitened = torch.linalg.solve_triangular(cholesky, columns, upper=False)[None]
        return InformationForm.from_linear_model(whitened[..., :-1], whitened[..., -1])

    def _factor_covariance(self, variances: Tensor) -> Tensor:
        (count, rank), weights = (
            self._shape,
            torch.einsum("kj,jst->stk", variances, self.correlations),
        )
        blocks = (weights[:, :, None] @ self._grams).reshape(count, count, rank, rank)
        covariance = blocks.transpose(1, 2).reshape(count * rank, count * rank).clone()
        covariance.diagonal().add_(1)
        return torch.linalg.cholesky(covariance)

    def _compute_traces(self, matrix: Tensor) -> Tensor:
        """Compute tr(`matrix` · ∂Cov/∂θₖⱼ)."""
        blocks = matrix.reshape(*self._shape, *self._shape).transpose(1, 2).flatten(2)
        by_pair = (self._grams @ blocks[..., None])[..., 0]
        return torch.einsum("stk,jst->kj", by_pair, self.correlations).clamp(min=0)

    def _compute_score(self, cholesky: Tensor) -> float:
        whitened = torch.linalg.solve_triangular(cholesky, self.data[:, None], upper=False)
        return float(-whitened.square().sum() / 2 - cholesky.diagonal().log().sum())
