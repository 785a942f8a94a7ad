import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oat_na.core.gaussian import InformationForm


def generate_linear_model(seed, size=5):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((3, size)), rng.standard_normal(3), rng.uniform(0.1, 10, 3)


def compute_posterior(design, data, weights):
    tensors = (torch.tensor(array)[None] for array in (design, data, weights))
    return InformationForm.from_linear_model(*tensors).add_standard_normal().solve()


def compute_covariance(gaussian, block=slice(None)):
    factor = gaussian.compute_covariance_factor(block)[0].numpy()
    return factor.T @ factor


@given(st.integers(0, 1000))
def test_update_matches_kalman_gain(seed):
    design, data, weights = generate_linear_model(seed)
    gain = design.T @ np.linalg.inv(design @ design.T + np.diag(1 / weights))
    posterior = compute_posterior(design, data, weights)
    np.testing.assert_allclose(posterior.mean[0], gain @ data, atol=1e-10)
    np.testing.assert_allclose(compute_covariance(posterior), np.eye(5) - gain @ design, atol=1e-10)


@pytest.mark.parametrize("block", [slice(0, 2), slice(1, 3), slice(3, 5)])
def test_replace_marginal_preserves_conditional(block):
    joint = compute_posterior(*generate_linear_model(0))
    marginal = compute_posterior(*generate_linear_model(1, size=2))
    replaced = joint.replace_marginal(block, marginal)
    covariance = compute_covariance(joint)
    regression = covariance[:, block] @ np.linalg.inv(covariance[block, block])
    shift = regression @ (marginal.mean - joint.mean[:, block])[0].numpy()
    change = regression @ (compute_covariance(marginal) - covariance[block, block]) @ regression.T
    np.testing.assert_allclose(replaced.mean[0], joint.mean[0].numpy() + shift, atol=1e-10)
    np.testing.assert_allclose(compute_covariance(replaced), covariance + change, atol=1e-10)


def test_marginalize_leading_matches_joint_posterior():
    arrays = generate_linear_model(2)
    likelihood = InformationForm.from_linear_model(*(torch.tensor(a)[None] for a in arrays))
    actual = likelihood.marginalize_leading(2).add_standard_normal().solve()
    expected = compute_posterior(*arrays).compute_marginal(slice(2, 5))
    torch.testing.assert_close(vars(actual), vars(expected))
