import numpy as np
import pytest

from oat_na.io.fields import read_fields
from oat_na.io.recipes import load_recipe
from oat_na.priors.eof import fit_eof_model
from tests.oceans import build_profile


def fit_eofs(slices, **settings):
    return fit_eof_model(read_fields(slices), load_recipe({"prior": settings}))


def test_eofs_match_sample_covariance(slices):
    prior = fit_eofs(slices, widen=False, unexplained=1e-6)
    expected = np.cov(slices["sound_speed"].values.reshape(300, -1).T, bias=True)
    np.testing.assert_allclose(prior.basis.T @ prior.basis, expected, atol=1e-3)


def test_augmentation_preserves_variance(slices):
    narrow, wide = fit_eofs(slices, widen=False), fit_eofs(slices)
    np.testing.assert_allclose(wide.variance, narrow.variance, rtol=0.2)
    assert len(wide.basis) > len(narrow.basis)


def test_single_profile_gives_matern_covariance():
    depths = np.arange(0, 501, 25.0)
    prior = fit_eofs(
        build_profile(depths, 1500 + 0 * depths), std=2.0, depth_scale=50.0, decay_depth=500.0
    )
    std, d = 2 * np.exp(-depths / 500), np.sqrt(3) * abs(depths[:, None] - depths) / 50
    np.testing.assert_allclose(
        prior.basis.T @ prior.basis, np.outer(std, std) * (1 + d) * np.exp(-d), atol=0.2
    )


def test_restricted_basis_preserves_total_variance(slices):
    prior = fit_eofs(slices)
    for shapes in (np.eye(prior.grid.size), np.ones((2, prior.grid.size))):
        assert prior.restrict_to_span(shapes).variance.sum() == pytest.approx(prior.variance.sum())
    assert len(prior.restrict_to_span(np.ones((2, prior.grid.size))).basis) == 1
