import numpy as np
import pytest
import torch
from scipy.stats import norm

from oat_na.core.gaussian import InformationForm
from oat_na.priors.mixture import fit_mixture


@pytest.mark.parametrize(("measured", "noise"), [(0.1, 0.5), (1.0, 0.3), (-4.0, 0.2)])
def test_posterior_matches_quadrature(measured, noise):
    rng = np.random.default_rng(0)
    z = rng.choice([-0.95, 0.95], (4000, 1)) + 0.3 * rng.standard_normal((4000, 1))
    mixture, x = fit_mixture(z, np.ones(1), 2, rng), np.linspace(-8, 8, 4001)
    prior = np.exp(
        mixture.log_scales[:, None]
        + mixture.information_vectors * x
        - mixture.precisions[:, 0] * x**2 / 2
    ).sum(axis=0)
    assert prior.sum() * 0.004 == pytest.approx(np.sqrt(2 * np.pi))
    assert np.interp(0, x, prior) < 0.5 * np.interp(0.95, x, prior)

    weights = prior * norm.pdf(measured, x, noise)
    likelihood = InformationForm(
        torch.tensor([[[noise**-2]]]).double(), torch.tensor([[measured / noise**2]]).double()
    )
    posterior = mixture.compute_posterior(likelihood)
    assert posterior.mean.item() == pytest.approx(np.average(x, weights=weights), abs=0.01)
    variance = posterior.precision_cholesky.item() ** -2
    assert variance == pytest.approx(np.cov(x, aweights=weights, bias=True), rel=0.02)
    penalty = mixture.compute_penalty(torch.from_numpy(x[:, None]))
    np.testing.assert_allclose(penalty, -np.log(prior), atol=1e-9)


def test_change_of_basis_preserves_posterior():
    rng = np.random.default_rng(0)
    z = rng.choice([-0.9, 0.9], (2000, 1)) + 0.4 * rng.standard_normal((2000, 2))
    mixture, embedding = fit_mixture(z, np.ones(2), 2, rng), np.linalg.qr(rng.random((5, 2))).Q
    design, data = torch.tensor(rng.standard_normal((1, 3, 2))), torch.ones(1, 3).double()
    likelihood = InformationForm.from_linear_model(design, data)
    embedded = likelihood.change_variables(torch.tensor(embedding.T))
    actual = mixture.change_basis(embedding.T).compute_posterior(embedded).mean.numpy() @ embedding
    np.testing.assert_allclose(actual, mixture.compute_posterior(likelihood).mean, atol=1e-9)
