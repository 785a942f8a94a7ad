"""The prior of one block of unknowns.

    values = mean + z · basis,    p(z) ∝ distribution(z) · exp(−Σ regularizers(z))

Solvers work on the whitened amplitudes z, whose distribution is N(0, I) unless another is given.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.priors.temporal import Dynamics

VARIANCE_BATCH_SIZE = 4  # slices: keeps the (value, factor) products within the CPU's cache


class Distribution(Protocol):
    """A distribution of z that replaces N(0, I), and has about the same mean and covariance."""

    def compute_penalty(self, z: Tensor) -> Tensor:
        """Compute −ln p(z) up to a constant, differentiably, as (slice,) from (slice, size)."""

    def compute_posterior(self, likelihood: InformationForm) -> Gaussian:
        """Compute the Gaussian with the moments of p(z) · `likelihood`, for each slice."""


class Regularizer(Protocol):
    """A term that is added to −ln p(z)."""

    def compute_penalty(self, z: Tensor) -> Tensor:
        """Compute the term, differentiably, as (slice,) from float64 (slice, size) amplitudes."""

    def compute_information(self, z: Tensor) -> InformationForm:
        """Compute a quadratic zᵀΛz/2 − hᵀz that has the term's gradient at each slice's `z`."""


@dataclass(frozen=True, eq=False)
class Prior:
    """The prior of one block.

    Attributes
    ----------
    mean
        (value,), in the SI unit of the block. A field is flattened to its nodes.
    basis
        (size, value): the change in the values for one unit of each amplitude.
    residual_variance
        (value,): variance outside the basis, which no measurement reduces.
    dynamics
        How z is correlated between slices; None if each slice is independent.
    distribution
        The distribution of z; None for N(0, I).
    regularizers
        Further terms of −ln p(z).
    scale_weight
        If finite, each slice estimates a factor on the variance of z, unless `dynamics` link them.
        z then follows Student's t in many dimensions, with these degrees of freedom.
    coupling
        (size of the sound speed, value): a further change in the values for one unit of each
        amplitude of the sound speed. `decode` leaves it out.
    """

    mean: FloatArray
    basis: FloatArray
    residual_variance: FloatArray | float = 0.0
    dynamics: Dynamics | None = None
    distribution: Distribution | None = None
    regularizers: tuple[Regularizer, ...] = ()
    scale_weight: float = np.inf
    coupling: FloatArray | None = None

    def __post_init__(self) -> None:
        for name in ("mean", "basis"):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), np.float64))
        mean, basis, residual = self.mean, self.basis, np.asarray(self.residual_variance)
        if (
            mean.ndim != 1
            or basis.shape[1:] != mean.shape
            or residual.shape not in ((), mean.shape)
        ):
            raise InputError(
                f"a Prior has a mean of shape {mean.shape}, a basis of shape {basis.shape} and a "
                f"residual_variance of shape {residual.shape}; they must be (value,), "
                "(size, value) and (value,)"
            )
        if not (np.isfinite(mean).all() and np.isfinite(basis).all() and (residual >= 0).all()):
            raise InputError("a Prior needs a finite mean and basis, and residual_variance ≥ 0")

    @classmethod
    def from_std(cls, std: FloatArray, time_scale: float = 0.0) -> Prior:
        """Build a prior of independent values with zero mean.

        Parameters
        ----------
        std
            The standard deviation of each value. A value with zero is not an unknown.
        time_scale
            In seconds: 0 for values that are new in each slice, and infinity for static ones.
        """
        basis = np.diag(std)[std > 0]
        dynamics = Dynamics.from_time_scale(len(basis), time_scale)
        return cls(np.zeros(len(std)), basis, dynamics=dynamics)

    @property
    def size(self) -> int:
        """The number of amplitudes."""
        return len(self.basis)

    @property
    def has_free_scale(self) -> bool:
        return self.scale_weight < np.inf

    @property
    def variance(self) -> FloatArray:
        """The prior variance of each value."""
        return np.square(self.joint_basis).sum(axis=0) + self.residual_variance

    @property
    def joint_basis(self) -> FloatArray:
        """The rows of `basis`, and then those of `coupling`."""
        return self.basis if self.coupling is None else np.vstack([self.basis, self.coupling])

    def decode(self, z: Tensor) -> Tensor:
        """Convert float64 (…, size) amplitudes to (…, value) values."""
        return torch.from_numpy(self.mean).to(z) + z @ torch.from_numpy(self.basis).to(z)

    def encode(self, values: FloatArray) -> FloatArray:
        """Fit (slice, size) amplitudes to (slice, value) `values` by least squares."""
        return np.linalg.lstsq(self.basis.T, (values - self.mean).T)[0].T

    def compute_std(self, covariance_factor: Tensor) -> Tensor:
        """Compute (slice, value) standard deviations, where z has the covariance FᵀF."""
        basis = torch.from_numpy(self.basis).T.float().contiguous()
        # Allocated first: small results between the large products would fragment the heap.
        norms = torch.empty(len(covariance_factor), len(basis))
        batches = (one.split(VARIANCE_BATCH_SIZE) for one in (covariance_factor.float(), norms))
        for factors, output in zip(*batches, strict=True):
            # In this layout the sum runs along the last axis, which is twice as fast.
            products = (basis @ factors.flatten(0, 1).T).unflatten(1, (len(factors), -1))
            output.copy_(torch.linalg.vector_norm(products, dim=2).T)
        return norms.square_().add_(torch.as_tensor(self.residual_variance)).sqrt_()

    def compute_penalty(self, z: Tensor) -> Tensor:
        """Compute −ln p(z) up to a constant, as (slice,) from (slice, size)."""
        distribution = self.distribution
        penalty = distribution.compute_penalty(z) if distribution else z.square().sum(dim=1) / 2
        return sum((term.compute_penalty(z) for term in self.regularizers), penalty)
