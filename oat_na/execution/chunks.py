"""Splitting a computation into chunks along its leading dimension."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

# These bound the memory of one chunk. They fix the chunk boundaries, which seed `simulate`'s noise.
MAX_CHUNK_ELEMENTS = 2_000_000  # of its largest array
MAX_CHUNK_SLICES = 500
MIN_CHUNK_TO_HALO_RATIO = 4  # limits the work that is repeated in halos


@dataclass(frozen=True)
class Chunk:
    """The input for consecutive slices of the output.

    Attributes
    ----------
    data
        The input: a dataset, or any object that the plan's task accepts.
    name
        Identifies the input in messages.
    rows
        The slices of the full output that `data` covers, including the halo.
    interior
        The slices that the chunk contributes to the output, relative to `rows`.
    """

    data: Any
    name: str
    rows: slice
    interior: slice

    @property
    def interior_size(self) -> int:
        return self.interior.stop - self.interior.start


type Task = Callable[[Chunk], xr.Dataset]


@dataclass(frozen=True)
class Plan:
    """A chunked computation. The full output is the concatenation of the chunks' outputs.

    Attributes
    ----------
    task
        Computes the output for the interior of one chunk. It must be picklable.
    chunks
        In output order.
    template_chunk
        A small chunk whose output gives the variables, shapes and dtypes of a lazy result.
    index
        The dimension and coordinates along which the outputs are concatenated.
    description
        The label of the progress bar.
    """

    task: Task
    chunks: list[Chunk]
    template_chunk: Chunk
    index: xr.DataArray
    description: str

    @classmethod
    def from_dataset(cls, task: Task, dataset: xr.Dataset, name: str, description: str) -> Plan:
        """Build a plan with a single chunk, for a dataset that cannot be split."""
        chunk = Chunk(dataset, name, slice(0, None), slice(0, None))
        return cls(task, [chunk], chunk, xr.DataArray(), description)

    @property
    def dim(self) -> str:
        return str(self.index.dims[0])

    def build_skeleton(self, chunk_output: xr.Dataset) -> xr.Dataset:
        """Combine the variables of `chunk_output` that lack `dim` with the full `index`."""
        coords = {
            key: (self.dim, coordinate.values, chunk_output[key].attrs)
            for key, coordinate in self.index.coords.items()
        }
        return chunk_output.drop_dims(self.dim).assign_coords(coords)


def split_with_halo(count: int, chunk_size: int, halo: int) -> list[tuple[slice, slice]]:
    """Split rows into chunks of nearly equal size that overlap their neighbours.

    Parameters
    ----------
    count
        The number of rows.
    chunk_size
        The maximum number of rows in the interior of a chunk.
    halo
        The number of rows added on each side of the interior, where they exist.

    Returns
    -------
    list of (slice, slice)
        For each chunk, its rows including the halo, and its interior relative to those rows. The
        interiors partition the rows.
    """
    chunk_count = math.ceil(count / chunk_size)
    boundaries = np.linspace(0, count, chunk_count + 1).round().astype(int).tolist()
    chunks = []
    for start, stop in pairwise(boundaries):
        rows = slice(max(start - halo, 0), min(stop + halo, count))
        chunks.append((rows, slice(start - rows.start, stop - rows.start)))
    return chunks


def split_dataset(
    dataset: xr.Dataset, name: str, dim: str, elements_per_slice: int, halo: int = 0
) -> tuple[list[Chunk], Chunk]:
    """Split a dataset into chunks, without loading it.

    The boundaries depend only on the sizes, so every executor gives the same result.

    Parameters
    ----------
    dataset
        The input.
    name
        Identifies `dataset` in messages.
    dim
        The dimension to split.
    elements_per_slice
        The size of the task's largest array, for one index of `dim`.
    halo
        The number of slices added on each side of a chunk.

    Returns
    -------
    chunks : list of Chunk
    template_chunk : Chunk
        The first slice alone.
    """

    def build_chunk(rows: slice, interior: slice) -> Chunk:
        chunk_name = f"{name}, counting from {dim} index {rows.start}" if rows.start else name
        return Chunk(dataset.isel({dim: rows}), chunk_name, rows, interior)

    chunk_size = min(MAX_CHUNK_ELEMENTS // elements_per_slice, MAX_CHUNK_SLICES)
    chunk_size = max(chunk_size, MIN_CHUNK_TO_HALO_RATIO * halo, 1)
    bounds = split_with_halo(dataset.sizes[dim], chunk_size, halo)
    chunks = [build_chunk(rows, interior) for rows, interior in bounds]
    return chunks, build_chunk(slice(0, 1), slice(0, 1))
