"""The set network, a direct inverse for any set of rays.

Each pick i is modelled as yᵢ = aᵢ · z + eᵢ with eᵢ ~ N(bᵢ, 1/wᵢ). One network predicts the slopes
aᵢ from the ray's geometry, and another the bias bᵢ and weight wᵢ from the pick. The picks are
pooled by the linear Gaussian update,

    Λ = I + Σ wᵢ aᵢ aᵢᵀ,    mean = Λ⁻¹ Σ wᵢ aᵢ (yᵢ − bᵢ),

which is invariant to their order, and gains precision with their number. A final network corrects
the mean and the precision.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from oat_na.core.gaussian import InformationForm

MILLISECOND = 1e-3  # the network's unit of time, in seconds

# Stored networks were trained with these values, and with the literal scales and bounds below.
RAY_FEATURE_COUNT = 18
PICK_FEATURE_COUNT = 4
HIDDEN_WIDTH = 128
EMBEDDING_SIZE = 24
ITERATION_COUNT = 2  # the second reweights the picks by the residuals of the first
MAX_TRAINING_RAY_COUNT = 800  # with more picks, model errors are treated as repeated, not averaged
MIN_ERROR_MS = 0.003  # of a ray's linear model
INITIAL_RELATIVE_ERROR = 0.05  # of a ray's linear model, relative to the norm of its slopes
RELATIVE_JITTER = 2e-6  # on the precision's diagonal, to absorb float32 rounding


@dataclass(frozen=True)
class RayEmbedding:
    """A linear model t = offset + slopes · z of each ray, and its learned code.

    Attributes
    ----------
    offset
        In seconds, as float64, with shape (…, ray).
    slopes
        In ms, with shape (…, ray, mode).
    error
        The mean absolute error of the linear model in ms, with shape (…, ray).
    code
        Shape (…, ray, `EMBEDDING_SIZE`).
    """

    offset: Tensor
    slopes: Tensor
    error: Tensor
    code: Tensor

    def __getitem__(self, ray_index: Tensor) -> RayEmbedding:
        # Unlike advanced indexing, index_select has a deterministic backward pass on the CPU.
        selected = (tensor.index_select(0, ray_index.flatten()) for tensor in vars(self).values())
        return RayEmbedding(*(tensor.unflatten(0, ray_index.shape) for tensor in selected))


class SetNetwork(nn.Module):
    """Maps a set of picks to a Gaussian posterior of `mode_count` EOF coefficients."""

    def __init__(self, mode_count: int) -> None:
        super().__init__()
        iterations = range(ITERATION_COUNT)
        self.ray_encoder = _build_mlp(
            RAY_FEATURE_COUNT, HIDDEN_WIDTH, HIDDEN_WIDTH, 2 + mode_count + EMBEDDING_SIZE
        )
        self.pick_encoders = nn.ModuleList(
            nn.Linear(PICK_FEATURE_COUNT, EMBEDDING_SIZE) for _ in iterations
        )
        self.context_layers = nn.ModuleList(
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE) for _ in iterations
        )
        self.noise_heads = nn.ModuleList(
            _build_mlp(EMBEDDING_SIZE, EMBEDDING_SIZE, 3) for _ in iterations
        )
        self.posterior_head = _build_mlp(mode_count + EMBEDDING_SIZE, HIDDEN_WIDTH, 2 + mode_count)

    def embed_rays(self, times: Tensor, slopes: Tensor, features: Tensor) -> RayEmbedding:
        """Correct each ray's linearization about the prior mean, and predict its error.

        Parameters
        ----------
        times, slopes, features
            The results of `compute_ray_features`.

        Returns
        -------
        RayEmbedding
            One row for each ray.
        """
        sizes = [1, 1, slopes.shape[1], EMBEDDING_SIZE]
        log_error, offset_change, slope_change, code = self.ray_encoder(features).split(sizes, 1)
        initial_error = INITIAL_RELATIVE_ERROR * slopes.norm(dim=1, keepdim=True)
        error = MIN_ERROR_MS + initial_error * (2 * log_error).clamp(max=6).exp()
        offset = times + MILLISECOND * (error * offset_change)[:, 0].double()
        return RayEmbedding(offset, slopes + 0.2 * error * slope_change, error[:, 0], code)

    def forward(
        self, rays: RayEmbedding, times: Tensor, std: Tensor, modes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Compute the posterior of the noise-mode amplitudes, followed by the EOF coefficients.

        Parameters
        ----------
        rays
            The ray of each pick, with leading shape (slice, pick), or (1, pick) if it is shared.
        times, std
            The picks and their noise in seconds, with shape (slice, pick). NaN times are missing.
        modes
            Correlated noise in seconds, with shape (slice, pick, noise mode).

        Returns
        -------
        mean : Tensor
            Shape (slice, noise mode + EOF).
        precision_cholesky : Tensor
            The lower Cholesky factor of each slice's posterior precision.
        """
        is_valid = times.isfinite()
        pick_count = is_valid.sum(dim=1, keepdim=True).clamp(min=1)
        anomaly = ((times.nan_to_num() - rays.offset) / MILLISECOND).float()
        anomaly = anomaly.where(is_valid, 0).clamp(-1e4, 1e4)
        noise_std = (std.float() / MILLISECOND).where(is_valid, 1)

        noise_mode_count = modes.shape[2]
        design = rays.slopes
        if noise_mode_count:
            design = torch.cat([modes / MILLISECOND, design.expand(len(modes), -1, -1)], dim=2)
        design = design.squeeze(0)  # a shared matrix multiplies faster without a batch dimension

        total_std = noise_std.hypot(rays.error)
        signal_std = rays.slopes.detach().norm(dim=2) + noise_std
        redundancy = (pick_count / MAX_TRAINING_RAY_COUNT).clamp(min=1)
        constant_features = [
            (anomaly / signal_std).asinh(),
            noise_std / total_std,
            (pick_count.clamp(max=MAX_TRAINING_RAY_COUNT) / 100).log().expand_as(anomaly),
        ]
        residual = anomaly
        for pick_encoder, context_layer, noise_head in zip(
            self.pick_encoders, self.context_layers, self.noise_heads, strict=True
        ):
            features = torch.stack([(residual / total_std).asinh(), *constant_features], dim=2)
            hidden = nn.functional.silu(rays.code + pick_encoder(features))
            context = (is_valid.float()[:, None] @ hidden)[:, 0] / pick_count
            noise_parameters = noise_head(hidden + context_layer(context)[:, None]).clamp(-8, 8)
            bias, log_error_factor, outlier_score = noise_parameters.unbind(2)
            pick_variance = noise_std.square() * (1 + (2 * outlier_score - 3).exp())
            model_variance = (rays.error * log_error_factor.exp()).square() * redundancy
            likelihood = InformationForm.from_linear_model(
                design, anomaly - rays.error * bias, is_valid / (pick_variance + model_variance)
            )
            precision = _add_prior_precision(likelihood.precision)
            posterior = InformationForm(precision, likelihood.information_vector).solve()
            residual = anomaly - (posterior.mean.float()[:, None] @ design.mT)[:, 0]

        coefficients = posterior.mean[:, noise_mode_count:].float().clamp(-5, 5)
        correction = self.posterior_head(torch.cat([coefficients, context], dim=1)).double()
        correction = correction * is_valid.any(dim=1, keepdim=True)  # no picks: return the prior
        whitened_step = nn.functional.pad(correction[:, 2:], (noise_mode_count, 0))[..., None]
        step = torch.linalg.solve_triangular(
            posterior.precision_cholesky.mT, whitened_step, upper=True
        )
        likelihood_gain, posterior_gain = correction[:, :2, None, None].tanh().unbind(1)
        precision = _add_prior_precision(likelihood.precision * (2 * likelihood_gain).exp())
        cholesky = torch.linalg.cholesky(precision) * (0.3 * posterior_gain).exp()
        return posterior.mean + step[..., 0], cholesky


def _add_prior_precision(precision: Tensor) -> Tensor:
    """Add the identity, and enough jitter to keep a float32 sum positive definite."""
    return precision + (1 + RELATIVE_JITTER * precision.diagonal(dim1=1, dim2=2)).diag_embed()


def _build_mlp(*widths: int) -> nn.Sequential:
    """Build a multilayer perceptron whose initial output is near zero."""
    layers: list[nn.Module] = []
    for input_width, output_width in pairwise(widths[:-1]):
        layers += [nn.Linear(input_width, output_width), nn.SiLU()]
    output_layer = nn.Linear(widths[-2], widths[-1])
    output_layer.weight.data *= 0.1
    output_layer.bias.data *= 0.1
    return nn.Sequential(*layers, output_layer)
