import numpy as np
import pytest
import torch

import oat_na
from oat_na.io.recipes import load_recipe
from oat_na.priors.registry import configure_prior

NAMES = ["l1", "total_variation", "boundary"]


def compute_penalty(name, anomaly, prior):
    """Each penalty from its definition, for (slice, range, depth) anomalies."""
    if name == "boundary":
        speed = anomaly.reshape(len(anomaly), -1) + prior.mean
        return np.maximum(speed - prior.maximum, prior.minimum - speed).clip(0).sum()
    steps = [anomaly] if name == "l1" else [np.diff(anomaly, axis=1), np.diff(anomaly, axis=2)]
    return sum(abs(step).sum() for step in steps)


@pytest.mark.parametrize("name", NAMES)
def test_penalty_value_and_gradient(model, name):
    prior = model.prior
    (penalty,) = configure_prior(
        prior, load_recipe({"inversion": {name: 2.0}}).inversion
    ).regularizers
    z = torch.tensor(
        6 * np.random.default_rng(0).standard_normal((2, len(prior.basis))), requires_grad=True
    )
    anomaly = (z.detach().numpy() @ prior.basis).reshape(2, *prior.grid.shape)
    assert penalty.compute_penalty(z).sum().item() == pytest.approx(
        2 * compute_penalty(name, anomaly, prior), rel=0.03
    )
    information = penalty.compute_information(z)
    gradient = (information.precision @ z[..., None])[..., 0] - information.information_vector
    torch.testing.assert_close(
        gradient, torch.autograd.grad(penalty.compute_penalty(z).sum(), z)[0]
    )


@pytest.mark.parametrize("solver", [{}, {"solver": "adam", "iterations": 200}])
@pytest.mark.parametrize("name", NAMES)
def test_penalty_reduces_penalized_quantity(model, truth, obs, name, solver):
    warm = oat_na.simulate(truth.isel(sample=[0, 1]) + 6, obs, noise=1e-3)
    sizes = []
    for weight in (0.0, 20.0):
        result = oat_na.invert(
            warm, model, config={"inversion": solver | {name: weight, "tolerance": 0.0}}
        )
        sizes.append(
            compute_penalty(
                name, (result["sound_speed"] - result["sound_speed_prior"]).values, model.prior
            )
        )
    assert sizes[1] < 0.7 * sizes[0]
