"""The travel-time surrogate, a linear term plus a multilayer perceptron.

    t = offset + linear_weight · u + output_scale ⊙ MLP(input_gain ⊙ u)

The features u are a linear function of the sound-speed anomaly: its EOF coefficients, or its
normalized values on the grid. A second head predicts the scale of each time's error.
"""

from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from oat_na.core.arrays import FloatArray
from oat_na.core.recipe import SurrogateSettings
from oat_na.priors.eof import EofModel

# These two are tensor shapes in stored models.
ERROR_MODE_COUNT = 24  # rank of the correlated part of the error covariance
ERROR_HEAD_RANK = 48  # of the linear map from the last hidden layer to the log error scales

MAX_LOG_ERROR_SCALE = 12  # prevents overflow and division by zero in the loss
MIN_PREACTIVATION = -20  # SiLU is negligible below this, and would produce slow denormal numbers
LINEAR_SETTINGS = SurrogateSettings(inputs="eof", physics=True, layers=0, width=1)


class Surrogate(nn.Module):
    """Predicts the travel time of each ray, and the scale of that prediction's error.

    Parameters
    ----------
    settings
        The architecture.
    prior
        Defines the features.
    ray_count
        The number of outputs.

    Attributes
    ----------
    offset
        Each ray's reference time in seconds, as float64. Predictions are relative to it, so that
        float32 is precise enough. It is NaN for rays with too few training labels.
    error_std, error_modes
        The error divided by its predicted scale has the covariance
        diag(`error_std`)² + `error_modes` `error_modes`ᵀ.
    error_rms
        The RMS validation error over all rays, in seconds.
    """

    input_gain: Tensor
    offset: Tensor
    linear_weight: Tensor
    output_scale: Tensor
    error_std: Tensor
    error_modes: Tensor
    error_rms: Tensor

    def __init__(self, settings: SurrogateSettings, prior: EofModel, ray_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.prior = prior
        if settings.inputs == "grid":
            gain = torch.ones(prior.grid.size)
        else:  # the geometric mean of equal weights and the EOFs' true amplitudes
            gain = torch.from_numpy(prior.basis).norm(dim=1).sqrt().float()
        feature_count = len(gain)
        linear_shape = (ray_count, feature_count if settings.physics else 0)
        self.register_buffer("input_gain", gain / gain.square().mean().sqrt())
        self.register_buffer("offset", torch.zeros(ray_count, dtype=torch.float64))
        self.register_buffer("linear_weight", torch.zeros(linear_shape))
        self.register_buffer("output_scale", torch.ones(ray_count))
        self.register_buffer("error_std", torch.ones(ray_count))
        self.register_buffer("error_modes", torch.zeros(ray_count, ERROR_MODE_COUNT))
        self.register_buffer("error_rms", torch.zeros(()))

        widths = [feature_count] + [settings.width] * settings.layers
        self.hidden_layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        if self.hidden_layers:
            self.output_layer = nn.Linear(settings.width, ray_count)
            self.error_head = nn.Sequential(
                nn.Linear(settings.width, ERROR_HEAD_RANK), nn.Linear(ERROR_HEAD_RANK, ray_count)
            )
            for parameter in (*self.output_layer.parameters(), *self.error_head[1].parameters()):
                nn.init.zeros_(parameter)

    def to_device(self, device: torch.device) -> Surrogate:
        """Return this surrogate if it is on `device`, and otherwise a copy on `device`."""
        return self if self.offset.device == device else self.copy().to(device)

    def copy(self) -> Surrogate:
        """Return a deep copy that shares `prior`."""
        return deepcopy(self, {id(self.prior): self.prior})

    def compute_features(self, anomalies: FloatArray) -> Tensor:
        """Map sound-speed anomalies linearly to the input features.

        Parameters
        ----------
        anomalies
            Sound speed minus the prior mean in m/s, with shape (slice, node).

        Returns
        -------
        Tensor
            Dimensionless, with shape (slice, feature), on the CPU.
        """
        if self.settings.inputs == "grid":
            return torch.from_numpy(anomalies / self.prior.variance.mean() ** 0.5).float()
        return torch.from_numpy(anomalies @ self.prior.encoder).float()

    def set_linear_term(self, jacobian: FloatArray) -> None:
        """Set `linear_weight` from a (ray, node) travel-time Jacobian, in s per m/s."""
        if self.settings.inputs == "grid":
            self.linear_weight[:] = torch.from_numpy(jacobian * self.prior.variance.mean() ** 0.5)
        else:
            self.linear_weight[:] = torch.from_numpy(jacobian @ self.prior.basis.T)

    def forward(self, features: Tensor) -> Tensor:
        """Predict the (…, ray) times minus `offset`, in seconds, from (…, feature) `features`."""
        hidden, _ = self._compute_hidden(features)
        return self._compute_times(features, hidden)

    def predict_with_error_scale(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Predict the travel times and the scale of their errors.

        Parameters
        ----------
        features
            Shape (…, feature).

        Returns
        -------
        times : Tensor
            Minus `offset`, in seconds, with shape (…, ray).
        error_scale : Tensor
            In seconds, with the same shape.
        """
        hidden, _ = self._compute_hidden(features)
        times = self._compute_times(features, hidden)
        if not self.hidden_layers:
            return times, self.output_scale * torch.ones_like(times)
        log_scale = self.error_head(hidden).clamp(-MAX_LOG_ERROR_SCALE, MAX_LOG_ERROR_SCALE)
        return times, self.output_scale * log_scale.exp()

    def compute_directional_derivatives(self, features: Tensor, directions: Tensor) -> Tensor:
        """Compute Jacobian-vector products, by forward-mode differentiation.

        Parameters
        ----------
        features
            The linearization points, with shape (slice, feature).
        directions
            Shape (direction, feature), or (slice, direction, feature).

        Returns
        -------
        Tensor
            The derivatives of the times in seconds, with shape (slice, ray, direction).
        """
        linear_term = self.linear_weight @ directions.mT if self.settings.physics else 0
        if not self.hidden_layers:
            shape = (len(features), len(self.offset), directions.shape[-2])
            return features.new_zeros(shape) + linear_term
        _, tangents = self._compute_hidden(features, directions)
        weight = (self.output_scale[:, None] * self.output_layer.weight).T
        return (tangents @ weight).mT + linear_term

    def _compute_times(self, features: Tensor, hidden: Tensor) -> Tensor:
        if self.settings.physics:
            linear_term = features @ self.linear_weight.T
        else:
            linear_term = features.new_zeros(*features.shape[:-1], 1)
        network_term = self.output_layer(hidden) if self.hidden_layers else 0
        return linear_term + self.output_scale * network_term

    def _compute_hidden(
        self, features: Tensor, directions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Compute the last hidden layer, and its derivatives along `directions` if given."""
        hidden = features * self.input_gain
        tangents = self.input_gain if directions is None else directions * self.input_gain
        for layer in self.hidden_layers:
            assert isinstance(layer, nn.Linear)
            preactivation = layer(hidden).clamp(min=MIN_PREACTIVATION)
            hidden = functional.silu(preactivation)
            if directions is not None:
                sigmoid = torch.sigmoid(preactivation)
                silu_derivative = sigmoid + hidden * (1 - sigmoid)
                tangents = functional.linear(tangents, layer.weight) * silu_derivative[:, None]
        return hidden, tangents
