"""The training loss of a surrogate. Every term excludes missing arrivals.

    loss = misfit(F(u), t) + w_jacobian ‖J‖² + w_taylor misfit(J Δu, Δt) + w_sobolev misfit(J v, t′)

The misfit of an error e with scale s is (e/s)² for "mse", and |e|/s + ln s for "laplace".
"""

import torch
from torch import Tensor

from oat_na.core.recipe import TrainingSettings
from oat_na.networks.examples import Examples
from oat_na.networks.surrogate import Surrogate

# Added to each absolute error, so that training does not pursue accuracy beyond that of any pick.
ERROR_FLOOR_S = 1e-5
DISTANCE_BATCH_SIZE = 500  # rows of the distance matrix held at once


class SurrogateLoss:
    """The loss that `settings` defines, for one surrogate and one set of examples."""

    def __init__(
        self, surrogate: Surrogate, examples: Examples, settings: TrainingSettings
    ) -> None:
        self.surrogate = surrogate
        self.examples = examples
        self.settings = settings
        self.targets = (examples.times - surrogate.offset).float()
        if settings.taylor_pairs:
            points = examples.features * surrogate.input_gain**2  # proportional to m/s
            neighbours = find_nearest_neighbours(points.cpu(), settings.neighbours)
            self.neighbours = neighbours.to(points.device)
        if settings.sobolev:
            self.mode_features = surrogate.compute_features(surrogate.prior.basis).to(self.targets)

    def __call__(self, rows: Tensor) -> Tensor:
        """Compute the scalar loss on the examples with the indices `rows`."""
        surrogate, settings = self.surrogate, self.settings
        features = self.examples.features[rows].requires_grad_(settings.jacobian_norm > 0)
        if settings.loss == "mse":
            times, error_scale = surrogate(features), surrogate.output_scale
        else:
            times, error_scale = surrogate.predict_with_error_scale(features)
        loss = self._compute_misfit(times, self.targets[rows], error_scale)
        if settings.jacobian_norm:
            squared_norm = estimate_squared_jacobian_norm(times / surrogate.output_scale, features)
            loss = loss + settings.jacobian_norm * squared_norm
        for weight, sample_derivatives in (
            (settings.taylor_pairs, self._sample_taylor_pairs),
            (settings.sobolev, self._sample_exact_derivatives),
        ):
            if weight:
                direction, targets = sample_derivatives(rows)
                predicted = surrogate.compute_directional_derivatives(features, direction[:, None])
                misfit = self._compute_misfit(predicted[..., 0], targets, error_scale.detach())
                loss = loss + weight * misfit
        return loss

    def _compute_misfit(self, predicted: Tensor, targets: Tensor, error_scale: Tensor) -> Tensor:
        is_valid = targets.isfinite()
        error = predicted - targets.nan_to_num()
        if self.settings.loss == "mse":
            terms = (error / error_scale).square()
        else:
            terms = (error.abs() + ERROR_FLOOR_S) / error_scale + error_scale.log()
        return (terms * is_valid).sum() / is_valid.sum().clamp(min=1)

    def _sample_taylor_pairs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the differences in features and times to a random neighbour of each example."""
        choices = torch.randint(self.neighbours.shape[1], rows.shape).to(rows)
        partners = self.neighbours[rows, choices]
        features = self.examples.features
        return features[partners] - features[rows], self.targets[partners] - self.targets[rows]

    def _sample_exact_derivatives(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return one of each example's directions as features, and the derivatives along it."""
        directions, derivatives = self.examples.directions, self.examples.derivatives
        assert directions is not None and derivatives is not None
        choices = torch.randint(directions.shape[1], rows.shape).to(rows)
        return directions[rows, choices] @ self.mode_features, derivatives[rows, :, choices]


def estimate_squared_jacobian_norm(outputs: Tensor, inputs: Tensor) -> Tensor:
    """Estimate ‖J‖² ÷ the output count, by one random projection an example (Hoffman et al., 2019).

    Parameters
    ----------
    outputs, inputs
        Shapes (example, output) and (example, input), connected by the autograd graph.

    Returns
    -------
    Tensor
        The differentiable mean over the examples.
    """
    direction = torch.nn.functional.normalize(torch.randn(outputs.shape).to(outputs), dim=1)
    (projection,) = torch.autograd.grad(outputs, inputs, direction, create_graph=True)
    return projection.square().sum(dim=1).mean()


def find_nearest_neighbours(points: Tensor, neighbour_count: int) -> Tensor:
    """Return the (point, neighbour) indices of the nearest other `points`, nearest first."""
    neighbour_count = min(neighbour_count, len(points) - 1)
    neighbours = []
    for rows in torch.arange(len(points)).split(DISTANCE_BATCH_SIZE):
        distances = torch.cdist(points[rows], points)
        distances[torch.arange(len(rows)), rows] = torch.inf
        neighbours.append(distances.topk(neighbour_count, largest=False).indices)
    return torch.cat(neighbours)
