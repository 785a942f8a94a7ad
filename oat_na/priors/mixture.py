"""A Gaussian mixture for z, with one component for each regime of the ocean."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.statistics import assign_clusters

STANDARD_NORMAL_WEIGHT = 0.1  # N(0, I) stays in the mixture, for water of no known regime
# The covariance of n members is shrunk towards I by the fraction 0.1 + 30 / n, since a few hundred
# members cannot determine every direction.
MIN_SHRINKAGE, SHRINKAGE_SAMPLE_COUNT = 0.1, 30
MIN_POSTERIOR_WEIGHT = 0.003  # lighter components are not worth inverting
CLUSTERED_MODE_COUNT = 30  # the leading EOFs, which dominate the distance between slices


@dataclass(frozen=True, eq=False)
class Mixture:
    """p(z) ∝ Σᵢ exp(`log_scales`ᵢ + `information_vectors`ᵢ · z − zᵀ `precisions`ᵢ z / 2)."""

    log_scales: FloatArray
    information_vectors: FloatArray
    precisions: FloatArray

    @classmethod
    def from_moments(
        cls, weights: FloatArray, means: FloatArray, covariances: FloatArray
    ) -> Mixture:
        precisions = np.linalg.inv(covariances)
        vectors = np.matvec(precisions, means)
        log_normalizers = (np.linalg.slogdet(covariances)[1] + np.vecdot(vectors, means)) / 2
        return cls(np.log(weights) - log_normalizers, vectors, precisions)

    def compute_penalty(self, z: Tensor) -> Tensor:
        components = self._components
        quadratic = ((z @ components.precision) * z).sum(dim=2)
        exponents = components.information_vector @ z.T - quadratic / 2
        return -(torch.from_numpy(self.log_scales)[:, None] + exponents).logsumexp(dim=0)

    def compute_posterior(self, likelihood: InformationForm) -> Gaussian:
        slices = (likelihood[[index]] for index in range(len(likelihood)))
        return Gaussian.concatenate_batches([self._update_slice(one) for one in slices])

    def change_basis(self, matrix: FloatArray) -> SubspaceMixture:
        """Return the distribution of z · `matrix` + e, where e completes the covariance to I."""
        axes = np.linalg.qr(matrix.T).Q
        matrix = matrix @ axes
        components = self._components.solve()
        weights = (torch.from_numpy(self.log_scales) + components.compute_log_normalizer()).exp()
        factors = components.compute_covariance_factor().numpy() @ matrix
        covariances = factors.mT @ factors + np.eye(matrix.shape[1]) - matrix.T @ matrix
        means = components.mean.numpy() @ matrix
        mixture = Mixture.from_moments(weights.numpy(), means, covariances)
        return SubspaceMixture(mixture, torch.from_numpy(axes))

    @property
    def _components(self) -> InformationForm:
        return InformationForm(*map(torch.from_numpy, (self.precisions, self.information_vectors)))

    def _update_slice(self, likelihood: InformationForm) -> Gaussian:
        posteriors = (self._components + likelihood).solve()
        log_weights = torch.from_numpy(self.log_scales) + posteriors.compute_log_normalizer()
        is_likely = log_weights.softmax(dim=0) > MIN_POSTERIOR_WEIGHT
        return posteriors[is_likely].match_moments(log_weights[is_likely].softmax(dim=0))[None]


@dataclass(frozen=True, eq=False)
class SubspaceMixture:
    """z · `axes` follows `mixture`, and z is standard normal orthogonally to those columns."""

    mixture: Mixture
    axes: Tensor

    def compute_penalty(self, z: Tensor) -> Tensor:
        inside = z @ self.axes
        outside = z.square().sum(dim=1) - inside.square().sum(dim=1)
        return self.mixture.compute_penalty(inside) + outside / 2

    def compute_posterior(self, likelihood: InformationForm) -> Gaussian:
        joint = likelihood.add_standard_normal()
        gaussian = joint.solve()
        factor = gaussian.compute_covariance_factor() @ self.axes
        marginal = Gaussian.from_covariance(gaussian.mean @ self.axes, factor.mT @ factor)
        before = marginal.compute_information_form()
        after = self.mixture.compute_posterior(before.add_standard_normal(-1))
        return (
            joint + (after.compute_information_form() - before).change_variables(self.axes.T)
        ).solve()


def fit_mixture(
    z: FloatArray, mode_norms: FloatArray, component_count: int, rng: np.random.Generator
) -> Mixture:
    """Fit one Gaussian to each k-means cluster of the amplitudes `z` of modes of `mode_norms`."""
    labels = assign_clusters((z * mode_norms)[:, :CLUSTERED_MODE_COUNT], component_count, rng)
    identity = np.eye(z.shape[1])
    components = [(STANDARD_NORMAL_WEIGHT, np.zeros(z.shape[1]), identity)]
    for members in (z[labels == label] for label in np.unique(labels)):
        mean = members.mean(axis=0)
        shrinkage = min(MIN_SHRINKAGE + SHRINKAGE_SAMPLE_COUNT / len(members), 1)
        covariance = (members - mean).T @ (members - mean) / len(members)
        weight = (1 - STANDARD_NORMAL_WEIGHT) * len(members) / len(z)
        components.append((weight, mean, (1 - shrinkage) * covariance + shrinkage * identity))
    return Mixture.from_moments(*map(np.array, zip(*components, strict=True)))
