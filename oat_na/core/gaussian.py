"""Batched Gaussian algebra, including the linear Gaussian update.

For data y = A x + e with independent errors of variance 1/w, and the prior x ~ N(0, I):

    likelihood = InformationForm.from_linear_model(A, y, w)    # Λ = AᵀWA, h = AᵀWy
    posterior = likelihood.add_standard_normal().solve()       # N((Λ + I)⁻¹h, (Λ + I)⁻¹)
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from oat_na.core.batch import TensorBatch


@dataclass(frozen=True)
class InformationForm(TensorBatch):
    """A Gaussian factor in information form: log p(x) = hᵀx − xᵀΛx/2 + constant.

    Adding two of them multiplies the factors, and subtracting divides them.

    Attributes
    ----------
    precision
        Λ, with shape (…, n, n).
    information_vector
        h, with shape (…, n).
    """

    precision: Tensor
    information_vector: Tensor

    @classmethod
    def from_linear_model(
        cls, design: Tensor, data: Tensor, weights: Tensor | None = None
    ) -> InformationForm:
        """Compute the normal equations of `data` = `design` · x + noise.

        Parameters
        ----------
        design
            Shape (…, row, n). The products are computed in its precision.
        data, weights
            Shape (…, row). The weights are inverse noise variances, by default 1.

        Returns
        -------
        InformationForm
            The likelihood of x, in float64.
        """
        weighted = design if weights is None else design * weights[..., None].to(design)
        vector = (data[..., None, :].to(design) @ weighted)[..., 0, :]
        return cls((weighted.mT @ design).double(), vector.double())

    def __add__(self, other: InformationForm) -> InformationForm:
        return InformationForm(
            self.precision + other.precision, self.information_vector + other.information_vector
        )

    def __sub__(self, other: InformationForm) -> InformationForm:
        return InformationForm(
            self.precision - other.precision, self.information_vector - other.information_vector
        )

    def add_standard_normal(self, count: float | Tensor = 1.0) -> InformationForm:
        """Multiply by N(0, I) `count` times, which may differ by unknown; −1 divides by it."""
        precision = self.precision.clone()
        precision.diagonal(dim1=-2, dim2=-1).add_(count)
        return InformationForm(precision, self.information_vector)

    def add_to_block(self, block: slice, factor: InformationForm) -> None:
        """Multiply in place by a `factor` on the unknowns `block`."""
        self.precision[..., block, block] += factor.precision
        self.information_vector[..., block] += factor.information_vector

    def change_variables(self, matrix: Tensor) -> InformationForm:
        """Express the factor in terms of y, where x = `matrix` y. The identity makes no copy."""
        if matrix.equal(torch.eye(len(matrix)).to(matrix)):
            return self
        return InformationForm(matrix.T @ self.precision @ matrix, self.information_vector @ matrix)

    def select_variables(self, indices: Tensor) -> InformationForm:
        """Reorder the unknowns; any that `indices` leaves out are held at zero."""
        precision = self.precision[..., indices, :][..., indices]
        return InformationForm(precision, self.information_vector[..., indices])

    def marginalize_leading(self, count: int) -> InformationForm:
        """Integrate out the first `count` unknowns under a standard normal prior."""
        leading, rest = slice(count), slice(count, None)
        cross = self.precision[..., leading, rest]
        own = InformationForm(self.precision[..., leading, leading], self.information_vector)
        gain = torch.linalg.solve(own.add_standard_normal().precision, cross).mT
        explained = (gain @ self.information_vector[..., leading, None])[..., 0]
        return InformationForm(
            (gain @ cross).neg_().add_(self.precision[..., rest, rest]),
            self.information_vector[..., rest] - explained,
        )

    def solve(self) -> Gaussian:
        """Normalize the factor, whose precision must be positive definite."""
        cholesky = torch.linalg.cholesky(self.precision)
        vector = self.information_vector[..., None]
        half = torch.linalg.solve_triangular(cholesky, vector, upper=False)
        mean = torch.linalg.solve_triangular(cholesky.mT, half, upper=True)
        return Gaussian(mean[..., 0], cholesky)


@dataclass(frozen=True)
class Gaussian(TensorBatch):
    """A normal distribution N(mean, (L Lᵀ)⁻¹).

    Attributes
    ----------
    mean
        Shape (…, n).
    precision_cholesky
        The lower triangular L, with shape (…, n, n).
    """

    mean: Tensor
    precision_cholesky: Tensor

    @classmethod
    def from_covariance(cls, mean: Tensor, covariance: Tensor) -> Gaussian:
        precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        return cls(mean, torch.linalg.cholesky(precision))

    @classmethod
    def from_std(cls, mean: Tensor, std: float) -> Gaussian:
        """Build an isotropic distribution about a (batch, n) `mean`."""
        cholesky = torch.eye(mean.shape[1], dtype=torch.float64) / std
        return cls(mean.double(), cholesky.repeat(len(mean), 1, 1))

    def compute_information_form(self) -> InformationForm:
        precision = self.precision_cholesky @ self.precision_cholesky.mT
        return InformationForm(precision, (precision @ self.mean[..., None])[..., 0])

    def compute_covariance_factor(self, block: slice = slice(None)) -> Tensor:
        """Compute F such that FᵀF is the covariance of the unknowns `block`."""
        first, stop, _ = block.indices(self.mean.shape[-1])
        cholesky = self.precision_cholesky[..., first:, first:]
        columns = torch.eye(cholesky.shape[-1], stop - first).to(cholesky)
        return torch.linalg.solve_triangular(cholesky, columns, upper=False)

    def compute_marginal(self, block: slice) -> Gaussian:
        """Compute the distribution of the unknowns `block`. A trailing block is a view."""
        if block.indices(self.mean.shape[-1])[1] == self.mean.shape[-1]:
            return Gaussian(self.mean[..., block], self.precision_cholesky[..., block, block])
        factor = self.compute_covariance_factor(block)
        return Gaussian.from_covariance(self.mean[..., block], factor.mT @ factor)

    def replace_marginal(self, block: slice, marginal: Gaussian) -> Gaussian:
        """Give the unknowns `block` another `marginal`, and keep the conditional of the others."""
        first, stop, _ = block.indices(self.mean.shape[-1])
        if stop < self.mean.shape[-1]:
            joint = self.compute_information_form()
            before = self.compute_marginal(block).compute_information_form()
            joint.add_to_block(block, marginal.compute_information_form() - before)
            return joint.solve()
        cholesky = self.precision_cholesky.clone()
        cholesky[..., block, block] = marginal.precision_cholesky
        change = (marginal.mean - self.mean[..., block])[..., None]
        shift = torch.linalg.solve_triangular(
            cholesky[..., :first, :first].mT, cholesky[..., block, :first].mT @ change, upper=True
        )
        mean = torch.cat([self.mean[..., :first] - shift[..., 0], marginal.mean], dim=-1)
        return Gaussian(mean, cholesky)

    def match_moments(self, weights: Tensor) -> Gaussian:
        """Reduce a mixture along the first dimension, with these `weights`, to one Gaussian."""
        mean = weights @ self.mean
        within = torch.tensordot(weights, torch.cholesky_inverse(self.precision_cholesky), 1)
        between = (self.mean - mean).T * weights @ (self.mean - mean)
        return Gaussian.from_covariance(mean, within + between)

    def compute_log_normalizer(self) -> Tensor:
        """Compute ln ∫ exp(hᵀx − xᵀΛx/2) dx − (n/2) ln 2π, where Λ = L Lᵀ and h = Λ mean."""
        whitened = (self.mean[..., None, :] @ self.precision_cholesky)[..., 0, :]
        log_diagonal = self.precision_cholesky.diagonal(dim1=-2, dim2=-1).log()
        return whitened.square().sum(dim=-1) / 2 - log_diagonal.sum(dim=-1)
