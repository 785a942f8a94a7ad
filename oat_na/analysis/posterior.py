"""The posterior distribution that a result stores, and its samples.

    c = ĉ + Bᵀ Fᵀ ε + √r η,    Cov(c) = Bᵀ Fᵀ F B + diag(r)

ĉ is the estimate, B the prior's (mode, node) basis, F the (factor, mode) covariance factor of the
mode amplitudes, and r the prior variance outside the basis. ε and η are standard normal. In a
smoothed series, ε is the trailing part of a Markov chain sₜ = Aₜ sₜ₋₁ + innovation. A
current has a basis and a factor of its own, whose last rows multiply the same ε.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.cf_attributes import CF_ATTRIBUTES
from oat_na.core.errors import InputError

SPEED_UNITS = CF_ATTRIBUTES["sound_speed"]["units"]


@dataclass(frozen=True)
class Posterior:
    """The Gaussian posterior of the sound speed, or of a current component, in each slice.

    Attributes
    ----------
    mean
        ĉ in m/s, on (slice, range, depth). A profile has no range, and a volume has y and x.
    basis
        B in m/s, on (mode, range, depth).
    covariance_factor
        F, dimensionless, on (slice, factor, mode).
    residual_variance
        r in m²/s², on (range, depth).
    transition, lag
        A on (slice, state, previous_state), and the seconds that it spans. None if the slices are
        independent.
    """

    mean: xr.DataArray
    basis: xr.DataArray
    covariance_factor: xr.DataArray
    residual_variance: xr.DataArray
    transition: xr.DataArray | None
    lag: xr.DataArray | None

    @classmethod
    def from_result(cls, result: xr.Dataset, name: str, key: str = "sound_speed") -> Posterior:
        """Extract the posterior of the field `key` from a `result`, called `name` in messages."""
        root, prefix = (
            ("posterior_root", "") if key == "sound_speed" else ("current_root", "current_")
        )
        if root not in result:
            raise InputError(f"{name}: has no covariance ({root}); invert again with --covariance")
        renames = {f"{prefix}mode": "mode"}
        basis = result[f"{key}_basis" if prefix else "basis"].rename(renames).astype(float)
        basis = basis.fillna(0).transpose("mode", ...)
        residual_variance = result[f"{key}_prior_std"].fillna(0) ** 2 - (basis**2).sum("mode")
        factor = result[root].rename(renames | {f"{prefix}factor": "factor"}).astype(float)
        chain = result.get("posterior_transition"), result.get("posterior_lag")
        return cls(result[key], basis, factor, residual_variance.clip(0), *chain)

    def compute_weighted_sum(self, weights: xr.DataArray, dims: Sequence[str]) -> xr.Dataset:
        """Compute wᵀĉ and its standard deviation √(wᵀ Cov(c) w), summing over `dims`."""
        mean = xr.dot(self.mean.astype(float).fillna(0), weights, dim=dims)
        std = combine_errors([(self, weights)], dims).transpose(*mean.dims)
        return xr.Dataset(
            {
                self.mean.name: mean.drop_attrs(deep=False).assign_attrs(units=SPEED_UNITS),
                f"{self.mean.name}_std": std.drop_attrs(deep=False).assign_attrs(units=SPEED_UNITS),
            }
        )

    def draw_samples(
        self, count: int, rng: np.random.Generator, seconds: FloatArray | None
    ) -> xr.DataArray:
        """Draw `count` series of fields along a new leading dimension "draw".

        `seconds` is the time of each slice, or None if the slices have no times.
        """

        def draw_normal(template: xr.DataArray) -> xr.DataArray:
            values = rng.standard_normal((count, *template.shape))
            return xr.DataArray(values, dims=("draw", *template.dims))

        whitened = draw_normal(self.covariance_factor.isel(mode=0).transpose(..., "factor"))
        if self.transition is not None and self.lag is not None and self.lag.ndim:
            transitions = self.transition.transpose(..., "state", "previous_state").values
            _fill_with_chain(whitened.values, transitions, self.lag.values, seconds, rng)
        amplitudes = _contract_dim(whitened, self.covariance_factor, "factor")
        perturbation = _contract_dim(amplitudes, self.basis, "mode")
        perturbation = perturbation + draw_normal(self.mean) * self.residual_variance**0.5
        samples = (self.mean + perturbation).transpose("draw", ...)
        return samples.rename("sound_speed").assign_attrs(units=SPEED_UNITS)


def combine_errors(
    terms: Sequence[tuple[Posterior, xr.DataArray]], dims: Sequence[str]
) -> xr.DataArray:
    """Compute the standard deviation of the sum of weighted sums, of fields of one result."""
    count = max(posterior.covariance_factor.sizes["factor"] for posterior, _ in terms)
    factors, variance = xr.DataArray(0.0), xr.DataArray(0.0)
    for posterior, weights in terms:
        mode_weights = xr.dot(posterior.basis, weights, dim=dims, optimize=True)
        own = _contract_dim(posterior.covariance_factor, mode_weights, "mode")
        factors = factors + own.pad(factor=(count - own.sizes["factor"], 0), constant_values=0)
        variance = variance + xr.dot(posterior.residual_variance, weights**2, dim=dims)
    return ((factors**2).sum("factor", skipna=False) + variance) ** 0.5


def _fill_with_chain(
    whitened: FloatArray,
    transitions: FloatArray,
    lags: FloatArray,
    seconds: FloatArray | None,
    rng: np.random.Generator,
) -> None:
    """Overwrite the (draw, slice, factor) `whitened` with the trailing part of the Markov chain.

    Where slices were removed from the result, the next slice's transition is repeated for each.
    """
    seconds = np.zeros(len(lags)) if seconds is None else seconds
    order = seconds.argsort(kind="stable")
    gaps = np.diff(seconds[order], prepend=seconds.min())
    state = rng.standard_normal((len(whitened), transitions.shape[1]))
    for index, gap in zip(order, gaps, strict=True):
        step_count = max(round(gap / lags[index]), 1) if lags[index] > 0 else 1
        transition = np.linalg.matrix_power(transitions[index].astype(float), step_count)
        # The innovation covariance I − A Aᵀ is singular if the slices share an unknown.
        variances, axes = np.linalg.eigh(np.eye(len(transition)) - transition @ transition.T)
        innovation = rng.standard_normal(state.shape) * np.sqrt(variances.clip(0))
        state = state @ transition.T + innovation @ axes.T
        whitened[:, index] = state[:, -whitened.shape[2] :]


def _contract_dim(left: xr.DataArray, right: xr.DataArray, dim: str) -> xr.DataArray:
    """Sum the product over `dim`. `optimize` makes einsum dispatch to BLAS."""
    return xr.dot(left, right, dim=dim, optimize=True)
