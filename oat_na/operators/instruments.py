"""The physical instruments behind the sources and receivers. A transceiver has both roles."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.sparse import coo_array
from torch import Tensor
lazy from scipy.sparse.csgraph import connected_components

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.picks import Picks
from oat_na.core.rays import ROLES, Rays
from oat_na.operators.base import TermContext, gather_rays

# An instrument whose positions span less than this fraction of a typical ray is on a navigated
# mooring. They then share the error of its anchor.
MAX_WATCH_CIRCLE_FRACTION = 0.05


@dataclass(frozen=True)
class Instruments:
    """The instruments of a ray table.

    Attributes
    ----------
    rays
        The ray table.
    index_by_role
        For the sources and for the receivers: the instrument of each label.
    positions_by_role
        For the sources and for the receivers: (label, 3) median positions, NaN for a ship.
    """

    rays: Rays
    index_by_role: list[IntArray]
    positions_by_role: list[FloatArray]

    @classmethod
    def from_context(cls, context: TermContext) -> Instruments:
        """Merge a source and a receiver that share a position, or that reciprocal rays link."""
        rays, positions = context.observations.rays, []
        watch_circle = MAX_WATCH_CIRCLE_FRACTION * np.median(rays.lengths)
        for end in range(len(ROLES)):
            groups = pd.DataFrame(rays.positions[:, end]).groupby(rays.instrument_ids[:, end])
            extents = pd.DataFrame(rays.cartesian_ends[:, end]).groupby(rays.instrument_ids[:, end])
            is_fixed = (extents.max() - extents.min()).max(axis=1) <= watch_circle
            labels = range(len(rays.instrument_labels[end]))
            positions.append(groups.median().where(is_fixed, axis=0).reindex(labels).to_numpy())
        sources, receivers = (pd.DataFrame(role).dropna().reset_index() for role in positions)
        links = sources.merge(receivers, on=[0, 1, 2])[["index_x", "index_y"]].to_numpy()
        if context.pairs:
            reverse, ids = context.pairs.reverse_ray, rays.instrument_ids
            paired = np.column_stack([ids[:, 0], ids[reverse, 1]])[reverse >= 0]
            links = np.vstack([links, paired])
        source_count, count = len(positions[0]), sum(map(len, positions))
        edges = np.ones(len(links)), (links[:, 0], source_count + links[:, 1])
        index = connected_components(coo_array(edges, (count, count)), directed=False)[1]
        return cls(rays, np.split(index.astype(np.int64), [source_count]), positions)

    @property
    def count(self) -> int:
        return 1 + int(max(index.max() for index in self.index_by_role))

    @property
    def is_fixed(self) -> BoolArray:
        """Whether each instrument is fixed or moored."""
        is_fixed = np.ones(self.count, bool)
        for index, positions in zip(self.index_by_role, self.positions_by_role, strict=True):
            is_fixed[index[np.isnan(positions[:, 0])]] = False
        return is_fixed

    @cached_property
    def index_by_ray(self) -> IntArray:
        """(ray, end): the instruments of each ray."""
        pairs = zip(self.index_by_role, self.rays.instrument_ids.T, strict=True)
        return np.column_stack([index[ids] for index, ids in pairs])

    def compute_jacobian(self, derivatives: Tensor, basis: FloatArray, picks: Picks) -> Tensor:
        """Apply the chain rule from the values of each pick's two instruments to the amplitudes.

        Parameters
        ----------
        derivatives
            (slice, slot, end, component): derivatives of the times by the instruments' values.
        basis
            (size, instrument × component): the basis of the block's prior.

        Returns
        -------
        Tensor
            (slice, slot, size).
        """
        index = gather_rays(self.index_by_ray, picks)[..., None].expand_as(derivatives)
        shape = *picks.times.shape, self.count, derivatives.shape[-1]
        by_value = derivatives.new_zeros(shape).scatter_add(2, index, derivatives)
        return by_value.flatten(2) @ torch.from_numpy(basis).to(derivatives).T

    def build_variables(
        self, end: int, name: str, mean: FloatArray, std: FloatArray, units: tuple[str, str]
    ) -> xr.Dataset:
        """Label one role's `mean` and `std`, which have the two `units`, as `<role>_<name>`."""
        role = ROLES[end]
        variables = {
            f"{role}_{name}": (role, mean, {"units": units[0]}),
            f"{role}_{name}_std": (role, std, {"units": units[1]}),
        }
        return xr.Dataset(variables, {role: self.rays.instrument_labels[end]})
