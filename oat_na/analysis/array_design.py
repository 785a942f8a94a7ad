"""Expected posterior error of a geometry, with all instruments and without each one.

    C = mean over slices of (I + Aᵀ W A)⁻¹,    A = J Bᵀ,    1 / W = σ² + σ_tracer² + σ_surrogate²

C is the posterior covariance of the mode amplitudes, B the prior's basis, J the travel-time
Jacobian in one slice, and σ the noise of a pick. It does not depend on measured values. A ray is
hard for a surrogate to learn if it is nonlinear, so σ_surrogate is proportional to the RMS
difference of its row of A between slices.
"""

from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from scipy.sparse import csr_array
from torch import Tensor

from oat_na.analysis.water import find_water_nodes
from oat_na.core.arrays import BoolArray, FloatArray
from oat_na.core.cf_attributes import CF_ATTRIBUTES
from oat_na.core.fields import VOLUME_CURRENTS, Fields, build_field_array
from oat_na.core.gaussian import InformationForm
from oat_na.core.rays import POSITION_TOLERANCE_M, ROLES, Rays
from oat_na.execution.threads import parallel_map
from oat_na.operators.ray_tracing import RESIDUAL_CORRELATION_NODES, TRACER_ERROR_S
from oat_na.priors.eof import EofModel, select_typical_fields
from oat_na.raytracing.averaging import average_rays
from oat_na.raytracing.volume_tracer import build_tracer

# Ray paths vary between slices, so C is averaged over several. The cost is linear in this count.
MAX_LINEARIZATION_COUNT = 24
MAX_JACOBIAN_ELEMENTS = 100_000_000  # of all those slices: 400 MB
# More sources or receivers than this are the shots along a ship's track, and are not ranked.
MAX_RANKED_INSTRUMENT_COUNT = 300
# Fitted to the default inversion's error bars on held-out training slices of gulf and waves. It
# reproduces them to 11%, for 18 to 800 rays and 0.02 to 1 ms of noise.
SURROGATE_ERROR_FRACTION = 0.3


class Instrument(NamedTuple):
    """A source or receiver, its coordinates by axis (NaN if it moves) and the mask of its rays."""

    role: str
    label: str
    position: dict[str, float]
    ray_mask: BoolArray


class SliceJacobian(NamedTuple):
    """A in seconds, with zero rows for rays that do not arrive, and each ray's σ_tracer²."""

    by_mode: FloatArray
    tracer_variance: FloatArray


def predict_array_error(
    fields: Fields, rays: Rays, prior: EofModel, noise_std: float, has_surrogate: bool
) -> xr.Dataset:
    """Compute the variables of `oat_na.design`, for picks with `noise_std` seconds of noise."""
    instruments = find_instruments(rays)
    if prior.current:
        instruments = merge_transceivers(instruments)
    excluded_masks = [np.zeros(len(rays), bool), *(item.ray_mask for item in instruments)]
    jacobians = linearize_slices(fields, rays, prior)
    noise_variance = np.full(len(rays), noise_std**2)
    surrogate_variance = estimate_surrogate_variance(jacobians) if has_surrogate else 0.0
    joint = compute_mean_covariances(jacobians, noise_variance + surrogate_variance, excluded_masks)
    refined = compute_mean_covariances(jacobians, noise_variance, excluded_masks[:1])
    count = len(prior.basis)  # the amplitudes of a current follow those of the sound speed
    covariances, refined = joint[:, :count, :count], refined[:, :count, :count]

    basis, is_water = prior.basis, find_water_nodes(prior.grid).ravel()
    variance = ((covariances[0] @ basis) * basis).sum(axis=0) + prior.residual_variance
    gram = basis[:, is_water] @ basis[:, is_water].T / is_water.sum()

    def compute_rmse(covariance: FloatArray) -> FloatArray:
        return np.sqrt(np.tensordot(covariance, gram) + prior.residual_variance[is_water].mean())

    index, units = xr.DataArray([0], dims="sample"), {"units": "m s-1"}
    std = build_field_array(variance**0.5, prior.grid, index, long_name="expected error")
    prior_std = build_field_array(prior.variance**0.5, prior.grid, index)
    prediction = xr.Dataset(
        {
            "sound_speed_std": std[0],
            "sound_speed_prior_std": prior_std[0],
            "rmse": ((), compute_rmse(covariances[0]), units),
            "rmse_refined": ((), compute_rmse(refined[0]), units),
            "explained": ((), 1 - variance[is_water].sum() / prior.variance[is_water].sum()),
            "rmse_without": ("instrument", compute_rmse(covariances[1:]), units),
        },
        {
            "role": ("instrument", np.array([item.role for item in instruments], str)),
            "instrument_label": ("instrument", np.array([item.label for item in instruments], str)),
        },
    )
    if current := prior.current:
        variance = ((joint[0, count:, count:] @ current.basis) * current.basis).sum(axis=0)
        variances = (variance + current.residual_variance).reshape(2, -1)
        for key, values in zip(VOLUME_CURRENTS, variances, strict=True):
            prediction[f"{key}_std"] = build_field_array(values**0.5, prior.grid, index)[0]
        prediction["current_rmse"] = (), variances[:, is_water].mean() ** 0.5, units
    for axis in _get_position_axes(rays):
        attrs = {"units": CF_ATTRIBUTES.get(axis, {}).get("units", "m")}
        positions = [item.position[axis] for item in instruments]
        prediction.coords[f"instrument_{axis}"] = "instrument", positions, attrs
    return prediction.sortby("rmse_without", ascending=False)


def find_instruments(rays: Rays) -> list[Instrument]:
    """List the sources and receivers."""
    instruments = []
    for end, role in enumerate(ROLES):
        ids = rays.instrument_ids[:, end]
        positions = np.hsplit(rays.endpoints, 2)[end] if rays.on_section else rays.positions[:, end]
        if len(distinct_ids := np.unique(ids)) <= MAX_RANKED_INSTRUMENT_COUNT:
            for index in distinct_ids:
                own = positions[ids == index]
                values = np.where(np.ptp(own, axis=0) <= POSITION_TOLERANCE_M, own[0], np.nan)
                position = dict(zip(_get_position_axes(rays), values, strict=True))
                label = str(rays.instrument_labels[end][index])
                instruments.append(Instrument(role, label, position, ids == index))
    return instruments


def merge_transceivers(instruments: list[Instrument]) -> list[Instrument]:
    """Join each source and receiver that share a position into one station."""
    stations: dict[tuple[float, ...], Instrument] = {}
    for item in instruments:
        if (other := stations.get(key := tuple(item.position.values()))) is not None:
            item = other._replace(role="station", ray_mask=other.ray_mask | item.ray_mask)
        stations[key] = item
    return list(stations.values())


def _get_position_axes(rays: Rays) -> tuple[str, ...]:
    return ("range", "depth") if rays.on_section else (*rays.axes, "depth")


def linearize_slices(fields: Fields, rays: Rays, prior: EofModel) -> list[SliceJacobian]:
    """Trace evenly spaced slices of `fields`, and draws from `prior` if there are too few."""
    if rays.is_first.any():
        averaged = average_rays(prior.grid, rays, select_typical_fields(prior, fields))
        # Its two directions share most of a leg's error, which is taken as independent here.
        return [
            _project_jacobians(
                prior, averaged.jacobian, averaged.current_jacobian, averaged.error_std
            )
        ]
    count = max(MAX_JACOBIAN_ELEMENTS // (len(rays) * len(prior.basis)), 2)
    count = min(count, MAX_LINEARIZATION_COUNT)
    rows = np.linspace(0, len(fields) - 1, min(count, len(fields))).astype(int)
    speeds = fields.speed[rows if fields.grid is prior.grid else rows[:0]]
    amplitudes = np.random.default_rng(0).standard_normal((count - len(speeds), len(prior.basis)))
    draws = (prior.mean + amplitudes @ prior.basis).reshape(-1, *prior.grid.shape)
    tracer = build_tracer(prior.grid, rays)
    return [
        _project_jacobians(prior, by_speed, by_current, TRACER_ERROR_S)
        for _, by_speed, by_current in parallel_map(
            tracer.linearize_with_current, [*speeds, *draws]
        )
    ]


def _project_jacobians(
    prior: EofModel, by_speed: csr_array, by_current: csr_array, error_std: FloatArray | float
) -> SliceJacobian:
    variance = RESIDUAL_CORRELATION_NODES * (by_speed.power(2) @ prior.residual_variance)
    by_mode = by_speed @ prior.basis.T
    if prior.current:
        by_mode = np.hstack([by_mode, by_current @ prior.current.basis.T])
    return SliceJacobian(by_mode.astype(np.float32), error_std**2 + variance)


def estimate_surrogate_variance(jacobians: list[SliceJacobian]) -> FloatArray:
    """Estimate each ray's σ_surrogate² in s², from the slices in which it arrives."""
    has_arrival = np.array([one.by_mode.any(axis=1) for one in jacobians])
    counts = has_arrival.sum(axis=0)
    mean = np.divide(sum(one.by_mode for one in jacobians), counts.clip(1)[:, None])
    squares = np.array([np.square(one.by_mode - mean).sum(axis=1) for one in jacobians])
    scatter = (squares * has_arrival).sum(axis=0) / (counts - 1).clip(1)
    return SURROGATE_ERROR_FRACTION**2 * scatter


def compute_mean_covariances(
    jacobians: list[SliceJacobian], variance: FloatArray, excluded_masks: list[BoolArray]
) -> FloatArray:
    """Compute (mask, mode, mode) C without the rays of each of `excluded_masks`.

    `variance` is each ray's error variance besides the tracer's, in s².
    """
    mode_count = jacobians[0].by_mode.shape[1]
    covariances = torch.zeros(len(excluded_masks), mode_count, mode_count, dtype=torch.float64)
    for by_mode, tracer_variance in jacobians:
        whitened_jacobian = torch.from_numpy(by_mode / np.sqrt(variance + tracer_variance)[:, None])
        information = _compute_information(whitened_jacobian).add_standard_normal()
        for covariance, mask in zip(covariances, excluded_masks, strict=True):
            excluded = _compute_information(whitened_jacobian[torch.from_numpy(mask)])
            covariance += torch.cholesky_inverse(
                (information - excluded).solve().precision_cholesky
            )
    return covariances.numpy() / len(jacobians)


def _compute_information(whitened_jacobian: Tensor) -> InformationForm:
    """Compute the likelihood of zero-valued data with unit noise variance."""
    data = whitened_jacobian.new_zeros(len(whitened_jacobian))
    return InformationForm.from_linear_model(whitened_jacobian, data, torch.ones_like(data))
