import pytest
import torch

from oat_na.io.recipes import load_recipe
from oat_na.networks.symae.network import SymAE, compute_masked_mse


def build_symae(shape, **overrides):
    torch.manual_seed(0)
    settings = {"coherent": 8, "nuisance": 32, "width": 16} | overrides
    return SymAE(shape, load_recipe({"symae": settings}).symae)


@pytest.mark.parametrize("shape", [(10,), (3, 50)])
def test_coherent_code_is_invariant_to_order_and_missing_instances(shape):
    symae, groups = build_symae(shape), torch.randn(2, 5, *shape)
    padded = torch.cat([torch.full_like(groups, torch.nan), groups[:, [3, 0, 4, 2, 1]]], dim=1)
    torch.testing.assert_close(symae.encode_coherent(padded), symae.encode_coherent(groups))
    assert symae(groups, groups).shape == groups.shape


@pytest.mark.parametrize(("kind", "variance"), [("gaussian", 0.4 * 0.6), ("bernoulli", 0.4 / 0.6)])
def test_dropout_variance_in_training_and_evaluation(kind, variance):
    symae, instances = build_symae((10,), dropout_kind=kind), torch.ones(1, 2000, 10)
    ratio = symae.encode_nuisance(instances) / symae.eval().encode_nuisance(instances)
    assert (ratio.mean().item(), ratio.var().item()) == pytest.approx((1, variance), rel=0.03)
    assert torch.equal(symae.encode_nuisance(instances), symae.encode_nuisance(instances))


def test_coherent_code_depends_on_state_not_nuisance():
    symae = build_symae((10,), steps=600, learning_rate=0.01, nuisance=12)
    states, patterns = torch.randn(4, 10), torch.randn(2, 10)

    def sample_groups(state_index):
        return states[state_index, None] + torch.randn(len(state_index), 10, 2) @ patterns

    def compute_batch_loss():
        batch = sample_groups(torch.randint(4, (16,)))
        return compute_masked_mse(symae(batch, batch), batch)

    symae.fit(compute_batch_loss)
    codes = torch.stack([symae.encode_coherent(sample_groups(torch.arange(4))) for _ in range(30)])
    assert codes.var(dim=0).sum() < 0.1 * codes.mean(dim=0).var(dim=0).sum()
    group, references = sample_groups(torch.tensor([0])), sample_groups(torch.tensor([1]))
    expected = references - states[1] + states[0]
    error = compute_masked_mse(symae(group, references), expected)
    assert error < 0.1 * compute_masked_mse(references, expected)
