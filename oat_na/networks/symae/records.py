"""Redatuming hydrophone records."""

import torch
import xarray as xr
from torch import Tensor, nn

from oat_na.core.errors import InputError
from oat_na.core.recipe import SymaeSettings
from oat_na.networks.symae.network import (
    SymAE,
    compute_masked_mse,
    find_valid_instances,
    get_reference_instance,
)

BATCH_GROUP_COUNT = 8
BATCH_PING_COUNT = 8  # half are encoded, and half are predicted by the anchor term
INFERENCE_BATCH_SIZE = 64  # groups
MAX_PING_SAMPLE_COUNT = 32_768  # channels × lags; the decoder's size is proportional to it
MIN_RELATIVE_SCALE = 0.1  # of the mean channel RMS, so that quiet channels are not amplified


class RecordsSymAE(nn.Module):
    """A SymAE for pressure records, with their normalization.

    Attributes
    ----------
    lags
        The sample times, in seconds.
    scale
        The RMS pressure of each channel, with shape (channel, 1).
    """

    lags: Tensor
    scale: Tensor

    def __init__(self, settings: SymaeSettings, **buffers: Tensor) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)
        self.network = SymAE((len(self.scale), len(self.lags)), settings)

    @classmethod
    def fit(cls, pressure: xr.DataArray, name: str, settings: SymaeSettings) -> RecordsSymAE:
        """Train on records, using torch's global random state.

        Parameters
        ----------
        pressure
            Dimensions (slice, ping, …, lag). A ping that contains NaN is missing.
        name
            Identifies `pressure` in messages.
        settings
            The architecture and training schedule.

        Returns
        -------
        RecordsSymAE
            With its parameters frozen.
        """
        groups = _convert_to_groups(pressure)
        sample_count = groups[0, 0].numel()
        if sample_count > MAX_PING_SAMPLE_COUNT:
            raise InputError(
                f"{name}: a ping has {sample_count} samples, and the limit is "
                f"{MAX_PING_SAMPLE_COUNT}; crop the records to their arrivals, or process one "
                "source at a time"
            )
        scale = groups.square().nanmean(dim=(0, 1, 3)).sqrt()[:, None]
        scale = scale.clamp(min=MIN_RELATIVE_SCALE * scale.mean())
        symae = cls(settings, lags=torch.tensor(pressure["lag"].values), scale=scale)
        groups = groups[find_valid_instances(groups).any(dim=1)] / scale
        is_valid = find_valid_instances(groups)
        symae.network.fit(lambda: _compute_loss(symae.network, _sample_batch(groups, is_valid)))
        return symae

    def redatum(
        self, pressure: xr.DataArray, name: str, reference: tuple[int, int] | None
    ) -> xr.Dataset:
        """Compute each slice's record for the source of one reference ping.

        Parameters
        ----------
        pressure
            Dimensions (slice, ping, …, lag), with the channels and lags used in training.
        name
            Identifies `pressure` in messages.
        reference
            The zero-based (slice, ping). None selects (0, 0).

        Returns
        -------
        xr.Dataset
            `pressure` without the ping dimension, and NaN for slices without a valid ping.
        """
        groups = _convert_to_groups(pressure)
        lags = torch.tensor(pressure["lag"].values)
        if groups.shape[2:] != self.network.shape or not torch.allclose(lags, self.lags):
            raise InputError(
                f"{name}: has {groups.shape[2]} channels of {len(lags)} lags from {lags[0]:g} s, "
                f"and the SymAE {len(self.scale)} of {len(self.lags)} from {self.lags[0]:g} s"
            )
        groups /= self.scale
        instance = get_reference_instance(groups, reference or (0, 0), name)
        decoded = [
            self.network(batch, instance.expand(len(batch), 1, -1, -1))
            for batch in groups.split(INFERENCE_BATCH_SIZE)
        ]
        records = torch.cat(decoded) * self.scale
        records[~find_valid_instances(groups).any(dim=1)] = torch.nan
        template = pressure.isel(ping=0, drop=True)
        virtual = template.copy(data=records.reshape(template.shape).numpy())
        return virtual.to_dataset(name="pressure")


def _sample_batch(groups: Tensor, is_valid: Tensor) -> Tensor:
    """Draw random groups, and from each a random subset of pings with the valid ones first."""
    rows = torch.randint(len(groups), (BATCH_GROUP_COUNT,))
    sort_keys = torch.rand(BATCH_GROUP_COUNT, groups.shape[1]) - is_valid[rows].float()
    return groups[rows[:, None], sort_keys.argsort(dim=1)[:, :BATCH_PING_COUNT]]


def _compute_loss(network: SymAE, batch: Tensor) -> Tensor:
    """Compute the reconstruction error plus the weighted anchor term.

    The anchor term decodes the coherent code of the even pings with the mean nuisance code, and
    compares the result with the odd pings. Without it, a lower sound speed and a delayed source
    cannot be distinguished.
    """
    coherent = network.encode_coherent(batch[:, ::2])
    nuisance = network.encode_nuisance(batch)
    mean_nuisance = nuisance[find_valid_instances(batch)].mean(dim=0).expand(len(batch), 1, -1)
    decoded = network.decoder(coherent, torch.cat([mean_nuisance, nuisance], dim=1))
    anchor_loss = compute_masked_mse(decoded[:, :1], batch[:, 1::2]).nan_to_num()
    return compute_masked_mse(decoded[:, 1:], batch) + network.settings.anchor * anchor_loss


def _convert_to_groups(pressure: xr.DataArray) -> Tensor:
    """Reshape to (slice, ping, channel, lag), and set every ping that has a gap to NaN."""
    groups = torch.tensor(pressure.values, dtype=torch.float32)
    groups = groups.reshape(*groups.shape[:2], -1, groups.shape[-1])
    return groups.where(groups.isfinite().all(dim=(2, 3), keepdim=True), torch.nan)
