"""The symmetric autoencoder of Bharadwaj, Li and Demanet.

    coherent code  C = CEnc₂(mean over instances of CEnc₁(X[τ]))
    nuisance code  N[τ] = dropout(NEnc(X[τ]))
    decoding       X̂[τ] = Dec(C, N[τ])

The mean makes C invariant to the order of the instances. Dropout adds noise to N, so information
that a group shares is encoded in C. Redatuming decodes one group's C with another instance's N.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from oat_na.core.errors import InputError
from oat_na.core.recipe import SymaeSettings
from oat_na.networks.symae.layers import DenseBlock, DenseDecoder, RecordDecoder, RecordEncoder
from oat_na.networks.trainer import Trainer


class SymAE(nn.Module):
    """The autoencoder. Its inputs are (group, instance, *shape), with NaN for missing instances.

    Parameters
    ----------
    shape
        Of one instance: (feature,) selects dense layers, and (channel, lag) convolutional ones.
    settings
        The code sizes, dropout and training schedule.
    """

    def __init__(self, shape: tuple[int, ...], settings: SymaeSettings) -> None:
        super().__init__()
        self.shape = shape
        self.settings = settings
        encoder_class = DenseBlock if len(shape) == 1 else RecordEncoder
        decoder_class = DenseDecoder if len(shape) == 1 else RecordDecoder
        self.instance_encoder = encoder_class(shape, settings.coherent, settings.width)
        self.group_encoder = DenseBlock((settings.coherent,), settings.coherent, settings.width)
        self.nuisance_encoder = encoder_class(shape, settings.nuisance, settings.width)
        self.decoder = decoder_class(shape, settings)

    def encode_coherent(self, groups: Tensor) -> Tensor:
        """Compute the (group, code) coherent codes."""
        is_valid = find_valid_instances(groups)[..., None]
        code_sum = (self.instance_encoder(groups.nan_to_num()) * is_valid).sum(dim=1)
        return self.group_encoder(code_sum / is_valid.sum(dim=1).clamp(min=1))

    def encode_nuisance(self, instances: Tensor) -> Tensor:
        """Compute the (group, instance, code) nuisance codes, with dropout in training mode."""
        code = self.nuisance_encoder(instances.nan_to_num())
        if not self.training:
            return code
        probability = self.settings.dropout
        if self.settings.dropout_kind == "bernoulli":
            return nn.functional.dropout(code, probability)
        return code * (1 + (probability * (1 - probability)) ** 0.5 * torch.randn_like(code))

    def forward(self, groups: Tensor, references: Tensor) -> Tensor:
        """Decode each group's coherent code with the nuisance code of each of its references.

        Parameters
        ----------
        groups
            Shape (group, instance, *shape).
        references
            Shape (group, reference, *shape).

        Returns
        -------
        Tensor
            The virtual instances, with the shape of `references`.
        """
        return self.decoder(self.encode_coherent(groups), self.encode_nuisance(references))

    def fit(self, compute_batch_loss: Callable[[], Tensor]) -> None:
        """Train and freeze the network. `compute_batch_loss` draws a new batch on each call."""
        settings = self.settings
        trainer = Trainer(self, settings.steps, settings.learning_rate, noisy_gradients=True)
        for _ in trainer.iterate_epochs(settings.steps, "Training the SymAE"):
            trainer.step(compute_batch_loss())
        self.eval().requires_grad_(False)


def find_valid_instances(groups: Tensor) -> Tensor:
    """Return the (group, instance) mask of the instances that are not missing."""
    return groups.flatten(2)[..., 0].isfinite()


def compute_masked_mse(decoded: Tensor, targets: Tensor) -> Tensor:
    """Compute the mean squared error over the valid instances of `targets`."""
    return (decoded - targets)[find_valid_instances(targets)].square().mean()


def get_reference_instance(
    groups: Sequence[Tensor] | Tensor, reference: tuple[int, int], name: str
) -> Tensor:
    """Return the instance at the zero-based (slice, ping) `reference` of the input `name`."""
    slice_index, ping_index = reference
    slice_count, ping_count = len(groups), len(groups[0])
    is_in_range = 0 <= slice_index < slice_count and 0 <= ping_index < ping_count
    if not is_in_range or groups[slice_index][ping_index].isnan().any():
        raise InputError(
            f"{name}: has no ping {ping_index} in slice {slice_index}; it has {slice_count} slices "
            f"of up to {ping_count} pings, counted from 0"
        )
    return groups[slice_index][ping_index]
