"""Travel times from the linear model that the set network assigns to each ray."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from oat_na.core.picks import Picks
from oat_na.networks.set_network import MILLISECOND, RayEmbedding, SetNetwork
from oat_na.operators.base import SOUND_SPEED, Linearization, State, Term, TermContext
lazy from oat_na.networks.set_training import compute_ray_features

ERROR_STD_FACTOR = 3.0  # the network predicts the typical size of an error that has heavy tails


@dataclass(kw_only=True)
class SetNetworkTerm(Term):
    """t = offset + slopes · z, in the EOF basis that the network was trained for."""

    network: SetNetwork
    embedding: RayEmbedding

    @classmethod
    def from_context(cls, context: TermContext) -> Self | None:
        if (network := context.acoustics.set_network) is None:
            return None
        with torch.no_grad():
            features = compute_ray_features(context.get_acoustic_rays(), context.eofs)
            embedding = network.embed_rays(*features)
        return cls({SOUND_SPEED: context.prior}, network=network, embedding=embedding)

    def select_embedding(self, picks: Picks) -> RayEmbedding:
        """Return (slice, slot) embeddings; or (1, slot), which is faster, if all slices agree."""
        index = picks.ray_index.cpu()
        return self.embedding[index[:1] if (index == index[0]).all() else index]

    def predict(self, state: State, picks: Picks) -> Tensor:
        rays = self.select_embedding(picks)
        change = state[SOUND_SPEED].float().cpu() @ rays.slopes.mT.squeeze(0)
        return (rays.offset[:, None] + MILLISECOND * change).to(picks.times)

    def linearize(self, state: State, picks: Picks) -> Linearization:
        rays, device = self.select_embedding(picks), picks.times.device
        times = self.predict({SOUND_SPEED: state[SOUND_SPEED][:, None]}, picks)[:, 0]
        jacobian = (MILLISECOND * rays.slopes).to(device).expand(len(picks), -1, -1)
        error_std = (ERROR_STD_FACTOR * MILLISECOND * rays.error).to(device).expand_as(times)
        return Linearization(times, {SOUND_SPEED: jacobian}, error_std)
