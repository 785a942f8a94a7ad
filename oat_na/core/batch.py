"""A base class for dataclasses of tensors that share their leading dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class TensorBatch:
    """Applies indexing, assignment, concatenation and device moves to every field at once."""

    def __len__(self) -> int:
        return len(self._tensors[0])

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(tensor[index] for tensor in self._tensors))

    def __setitem__(self, index: Any, other: Self) -> None:
        for tensor, values in zip(self._tensors, other._tensors, strict=True):
            tensor[index] = values

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self._tensors))

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Self]) -> Self:
        """Join `batches` along the first dimension."""
        return cls(*map(torch.cat, zip(*(batch._tensors for batch in batches), strict=True)))

    @property
    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]
