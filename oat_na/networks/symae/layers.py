"""The layers of the SymAE: dense for travel times, and convolutional for records."""

import torch
from torch import Tensor, nn

from oat_na.core.recipe import SymaeSettings

# Stored SymAEs were trained with these values.
FILTER_COUNT = 32
SECONDARY_TERM_SCALE = 0.1  # makes the primary term dominate at the start of training
RELATIVE_POWER_FLOOR = 1e-3  # avoids division by zero at frequencies without signal


class DenseBlock(nn.Module):
    """The sum of a linear map and a two-layer perceptron, for inputs of `shape` (feature,)."""

    def __init__(self, shape: tuple[int, ...], output_size: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(shape[0], output_size)
        self.mlp = nn.Sequential(
            nn.Linear(shape[0], width), nn.SiLU(), nn.Linear(width, output_size)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs) + self.mlp(inputs)


class DenseDecoder(nn.Module):
    """Decodes the concatenated coherent and nuisance codes to a vector of `shape` (feature,)."""

    def __init__(self, shape: tuple[int, ...], settings: SymaeSettings) -> None:
        super().__init__()
        self.dense = DenseBlock((settings.coherent + settings.nuisance,), shape[0], settings.width)

    def forward(self, coherent: Tensor, nuisance: Tensor) -> Tensor:
        repeated = coherent[:, None].expand(-1, nuisance.shape[1], -1)
        return self.dense(torch.cat([repeated, nuisance], dim=2))


class RecordEncoder(nn.Module):
    """Encodes records of `shape` (channel, lag) by strided convolutions along the lag."""

    def __init__(self, shape: tuple[int, ...], output_size: int, width: int) -> None:
        super().__init__()
        channel_count, lag_count = shape
        self.input_convolution = nn.Conv1d(channel_count, FILTER_COUNT, 8, stride=4, padding=4)
        self.gated_convolution = nn.Conv1d(FILTER_COUNT, 2 * FILTER_COUNT, 4, stride=2, padding=2)
        output_length = (lag_count // 4 + 1) // 2 + 1
        self.dense = DenseBlock((FILTER_COUNT * output_length,), output_size, width)

    def forward(self, records: Tensor) -> Tensor:
        hidden = nn.functional.silu(self.input_convolution(records.flatten(0, -3)))
        hidden = nn.functional.glu(self.gated_convolution(hidden), dim=1)
        return self.dense(hidden.flatten(1)).unflatten(0, records.shape[:-2])


class RecordDecoder(nn.Module):
    """Decodes a record of `shape` (channel, lag) as a convolution, in the frequency domain.

        X(f) = R₁(f) (1 + K₁(f)) + ε R₂(f) K₂(f)

    The responses R come from the coherent code and the kernels K from the nuisance code. The
    primary term is the ocean's impulse response convolved with the source signature, and the
    secondary term models changes of source depth. R₂ is made orthogonal to R₁ over the channels,
    because otherwise each ocean state could divide the signature between the terms differently.
    """

    def __init__(self, shape: tuple[int, ...], settings: SymaeSettings) -> None:
        super().__init__()
        self.channel_count, self.lag_count = shape
        response_size = self.channel_count * 2 * self.lag_count
        self.responses = DenseBlock((settings.coherent,), response_size, settings.width)
        self.kernels = DenseBlock((settings.nuisance,), 2 * self.lag_count, settings.width)

    def forward(self, coherent: Tensor, nuisance: Tensor) -> Tensor:
        responses = self.responses(coherent).unflatten(1, (self.channel_count, 2, -1))
        primary, secondary = _compute_spectra(responses)
        power = (primary.conj() * primary).real.sum(dim=1, keepdim=True)
        overlap = (primary.conj() * secondary).sum(dim=1, keepdim=True)
        power_floor = RELATIVE_POWER_FLOOR * power.mean(dim=2, keepdim=True)
        secondary = secondary - primary * overlap / (power + power_floor)

        kernels = self.kernels(nuisance).unflatten(2, (2, -1))[:, :, None]
        signature_kernel, depth_kernel = _compute_spectra(kernels)
        spectra = primary[:, None] * (1 + signature_kernel)
        spectra = spectra + secondary[:, None] * (SECONDARY_TERM_SCALE * depth_kernel)
        return torch.fft.irfft(spectra, self.lag_count, norm="ortho")


def _compute_spectra(terms: Tensor) -> tuple[Tensor, ...]:
    """Transform (…, term, lag) signals into one (…, frequency) spectrum for each term."""
    return torch.fft.rfft(terms, norm="ortho").unbind(-2)
