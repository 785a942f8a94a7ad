import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial import KDTree

from oat_na.core.statistics import compute_student_t_nll
from oat_na.io.recipes import load_recipe
from oat_na.networks.examples import Examples
from oat_na.networks.losses import (
    SurrogateLoss,
    estimate_squared_jacobian_norm,
    find_nearest_neighbours,
)


def test_directional_derivatives_match_autograd(model):
    network, mode_count = model.surrogates["network"], len(model.prior.basis)
    features = torch.randn(3, mode_count, generator=torch.Generator().manual_seed(0))
    expected = torch.stack([torch.autograd.functional.jacobian(network, row) for row in features])
    actual = network.compute_directional_derivatives(features, torch.eye(mode_count))
    torch.testing.assert_close(actual, expected, atol=1e-8, rtol=1e-3)


def test_jacobian_norm_estimates_frobenius_norm():
    torch.manual_seed(0)
    matrix, inputs = torch.randn(5, 7), torch.randn(20_000, 7, requires_grad=True)
    estimate = estimate_squared_jacobian_norm(inputs @ matrix.T, inputs).item()
    assert estimate == pytest.approx(matrix.square().sum().item() / 5, rel=0.03)


def test_nearest_neighbours_match_kd_tree():
    points = np.random.default_rng(0).standard_normal((700, 4))
    _, expected = KDTree(points).query(points, 4)
    np.testing.assert_array_equal(find_nearest_neighbours(torch.tensor(points), 3), expected[:, 1:])


def test_student_t_nll_matches_scipy():
    residuals = np.linspace(0, 30, 7)
    expected = stats.t.logpdf(0, df=4) - stats.t.logpdf(residuals, df=4)
    np.testing.assert_allclose(compute_student_t_nll(torch.tensor(residuals**2), 4), expected)


def test_taylor_loss_is_zero_for_linear_map_with_missing_arrivals(model):
    torch.manual_seed(0)
    surrogate, rows = model.surrogates["linear"].copy(), torch.arange(50)
    features = torch.randn(len(rows), len(model.prior.basis))
    is_missing = torch.rand(len(rows), len(model.rays)) < 0.3
    times = (surrogate(features) + surrogate.offset).masked_fill(is_missing, torch.nan)
    examples = Examples(features, times)
    settings = load_recipe({"training": {"loss": "mse", "taylor_pairs": 1.0}}).training
    taylor_loss = SurrogateLoss(surrogate, examples, settings)
    assert taylor_loss(rows) < 1e-6
    surrogate.linear_weight *= 2
    plain_loss = SurrogateLoss(surrogate, examples, settings.model_copy(update={"taylor_pairs": 0}))
    assert taylor_loss(rows) > 1.2 * plain_loss(rows) > 1
