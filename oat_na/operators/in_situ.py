"""Measurements at points: value = w · field + error, in the likelihood beside the travel times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.errors import InputError
from oat_na.core.fields import get_current_names
from oat_na.core.gaussian import Gaussian, InformationForm
from oat_na.core.in_situ import InSitu
from oat_na.core.observations import Observations
from oat_na.core.statistics import compute_robust_weights
from oat_na.core.volume_grid import AnyGrid, build_point_weights
from oat_na.operators.base import SOUND_SPEED
from oat_na.operators.current import CURRENT
from oat_na.priors.base import Prior

# Of the prior's standard deviation: what a point holds that a grid does not, and that a profile
# for a whole section does not.
POINT_ERROR_FRACTION, PROFILE_ERROR_FRACTION = 0.05, 0.5
MAX_LONE_SLICE_LAG_S = 43_200.0  # of a measurement from a record's only slice


def assign_slices(data: InSitu, index: xr.DataArray, seconds: FloatArray | None) -> IntArray:
    """Return the slice of each row, or −1: by its label, or the nearest within half a step."""
    if data.seconds is not None and seconds is not None:
        order = seconds.argsort()
        steps = np.diff(seconds[order])
        nearest = order[np.searchsorted(seconds[order][:-1] + steps / 2, data.seconds)]
        max_lag = np.median(steps) / 2 if len(steps) else MAX_LONE_SLICE_LAG_S
        return np.where(abs(data.seconds - seconds[nearest]) <= max_lag, nearest, -1)
    if data.samples is not None and index.dims == ("sample",):
        return pd.Index(index["sample"].values.astype(str)).get_indexer(
            pd.Index(data.samples.astype(str))
        )
    if len(index) > 1:
        raise InputError(
            f"{data.name}: needs the time or the sample of each row, as the arrivals have"
        )
    return np.zeros(len(data.values), int)


@dataclass(frozen=True)
class InSituLikelihood:
    """Rows in order of their slice. Each is the mean of one sensor's values in that slice.

    `designs` is block name → (sensor, size), and `anomalies` are the values less the prior mean.
    """

    slice_index: IntArray
    sensor_index: IntArray
    designs: dict[str, FloatArray]
    anomalies: FloatArray
    variances: FloatArray

    @classmethod
    def from_data(
        cls, data: InSitu, observations: Observations, priors: dict[str, Prior], grid: AnyGrid
    ) -> InSituLikelihood:
        table = pd.DataFrame(
            {
                "slice": assign_slices(data, observations.index, observations.seconds),
                "key": data.keys,
                "depth": data.depths,
            }
            | {
                "x": data.points[:, 0],
                "y": data.points[:, 1],
                "value": data.values,
                "std": data.std,
            }
        ).query("slice >= 0")
        sensor_keys = ["key", "x", "y", "depth"]
        table = table.groupby(["slice", *sensor_keys], dropna=False, as_index=False).mean()
        sensor_index = table.groupby(sensor_keys, dropna=False, sort=False).ngroup().to_numpy()
        sensors = table.drop_duplicates(sensor_keys)
        weights = build_point_weights(
            grid, sensors[["x", "y"]].to_numpy(), sensors["depth"].to_numpy()
        )
        is_profile = grid.size == len(grid.depths) or sensors["x"].isna().to_numpy()
        fraction = np.where(is_profile, PROFILE_ERROR_FRACTION, POINT_ERROR_FRACTION)

        designs: dict[str, FloatArray] = {
            name: np.zeros((len(sensors), priors[name].size))
            for name in (SOUND_SPEED, CURRENT)
            if name in priors
        }
        means, variances = np.zeros((2, len(sensors)))
        for key in sensors["key"].unique():
            name, rows = (
                SOUND_SPEED if key == SOUND_SPEED else CURRENT,
                (sensors["key"] == key).to_numpy(),
            )
            if name not in priors:
                raise InputError(
                    f"{data.name}: has {key}, and only reciprocal rays or a network solve for one"
                )
            prior, component = (
                priors[name],
                get_current_names(grid).index(key) if name == CURRENT else 0,
            )
            nodes = slice(component * grid.size, (component + 1) * grid.size)
            designs[name][rows] = weights[rows] @ prior.basis[:, nodes].T
            if prior.coupling is not None:
                designs[SOUND_SPEED][rows] = weights[rows] @ prior.coupling[:, nodes].T
            residual = np.broadcast_to(prior.residual_variance, len(prior.mean))[nodes]
            means[rows] = weights[rows] @ prior.mean[nodes]
            variances[rows] = (
                weights @ residual + fraction**2 * (weights @ prior.variance[nodes])
            )[rows]
        return cls(
            table["slice"].to_numpy(),
            sensor_index,
            designs,
            table["value"].to_numpy() - means[sensor_index],
            table["std"].to_numpy() ** 2 + variances[sensor_index],
        )

    def add_information(
        self,
        likelihood: InformationForm,
        slice_index: Tensor,
        estimate: Gaussian,
        blocks: dict[str, slice],
        is_robust: bool,
    ) -> None:
        """Multiply the `likelihood` of `slice_index` in place, weighted about `estimate`."""
        for row, index in enumerate(slice_index.tolist()):
            rows = slice(*self.slice_index.searchsorted([index, index + 1]))
            if rows.start == rows.stop:
                continue
            design = estimate.mean.new_zeros(rows.stop - rows.start, estimate.mean.shape[1])
            for name, by_sensor in self.designs.items():
                design[:, blocks[name]] = torch.from_numpy(by_sensor[self.sensor_index[rows]])
            anomalies, variances = (
                torch.from_numpy(a[rows]) for a in (self.anomalies, self.variances)
            )
            spread = torch.linalg.solve_triangular(
                estimate.precision_cholesky[row], design.T, upper=False
            )
            residuals = (anomalies - design @ estimate.mean[row]) / (
                variances + spread.square().sum(dim=0)
            ).sqrt()
            weights = (compute_robust_weights(residuals) if is_robust else 1) / variances
            likelihood[row].add_to_block(
                slice(None), InformationForm.from_linear_model(design, anomalies, weights)
            )
