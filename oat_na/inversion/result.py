"""The result of an inversion, as a dataset."""

import json
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr

from oat_na.core.fields import build_field_array, build_grid_dataset
from oat_na.core.observations import Observations
from oat_na.core.rays import COUNT_VARIABLES, PATHS
from oat_na.core.status import RejectionReason, Status, StatusReason
from oat_na.inversion.diagnostics import Diagnostics
from oat_na.inversion.driver import Inversion
from oat_na.inversion.method import Method
from oat_na.operators.base import SOUND_SPEED, BlockEstimate

# Coordinates of the observations with these names are kept as obs_*.
RESERVED_NAMES = (
    *("status", "converged", "misfit", "picks", "noise"),
    *("mode", "factor", "range", "depth", "x", "y", "true_mode", "state", "previous_state"),
)


def build_result(inversion: Inversion, observations: Observations, method: Method) -> xr.Dataset:
    """Label the fields, the fit and the variables of every operator term."""
    variables = _build_fields(inversion, observations, method) | _build_fit(inversion, observations)
    attrs = {
        "earth": "flat" if observations.rays.flat_earth else "round",
        "recipe": json.dumps(method.recipe.model_dump()),
    }
    if method.findings:
        attrs["findings"] = "\n".join(method.findings)
    result = xr.Dataset(variables, attrs=attrs)
    site = build_grid_dataset(method.eofs.grid)
    result = result.merge(site, compat="override").assign_attrs(site.attrs)
    if salinity := method.eofs.salinity:
        result.attrs["latitude"] = salinity.latitude[0]

    estimates = {
        name: BlockEstimate(
            posterior.mean.numpy(),
            posterior.std.numpy(),
            method.convert_to_output(inversion.problem.priors[name]),
            posterior.covariance_factor.numpy(),
        )
        for name, posterior in inversion.posteriors.items()
    }
    for dataset in (term.build_dataset(estimates) for term in inversion.problem.terms):
        if "bottom_range" in dataset.dims:
            result = result.drop_dims("bottom_range", errors="ignore")
        # Estimated positions replace the given ones, unless those vary along other dimensions.
        given = [key for key in dataset.data_vars if key in result]
        kept = {key: f"obs_{key}" for key in given if result[key].dims != dataset[key].dims}
        if dataset:
            result = result.rename(kept).drop_vars(given, errors="ignore")
            result = result.merge(dataset, compat="override").assign_attrs(dataset.attrs)
    return result


def _build_fields(
    inversion: Inversion, observations: Observations, method: Method
) -> dict[str, Any]:
    grid = method.output_grid
    prior = method.convert_to_output(method.prior)
    index = observations.index
    posterior = inversion.posteriors[SOUND_SPEED]

    def label_field(values: np.ndarray, long_name: str, **attrs: str) -> xr.DataArray:
        single = xr.DataArray([0], dims="single")
        return build_field_array(values, grid, single, long_name=long_name, **attrs)[0]

    fields: dict[str, Any] = {
        "sound_speed": build_field_array(
            posterior.mean.numpy(), grid, index, long_name="sound speed"
        ),
        "sound_speed_std": build_field_array(
            posterior.std.numpy(), grid, index, long_name="error bar"
        ),
        "sound_speed_prior": label_field(prior.mean, "prior mean"),
        "sound_speed_prior_std": label_field(prior.variance**0.5, "prior standard deviation"),
    }
    if method.is_range_mean:
        for field in fields.values():
            field.attrs["comment"] = "mean over the range of the section"
    if posterior.covariance_factor.numel():
        modes = xr.DataArray(np.arange(prior.size), dims="mode")
        basis = prior.basis.astype("f4")
        fields["basis"] = build_field_array(basis, grid, modes, long_name="modes of the prior")
        fields["posterior_root"] = (
            (*index.dims, "factor", "mode"),
            posterior.covariance_factor.numpy(),
            {"long_name": "square root of the covariance of the modes' amplitudes"},
        )
        fields |= _build_structure(inversion, index)
    if salinity := method.eofs.salinity:
        for key, values, long_name, units in (
            ("prior", salinity.mean, "mean absolute salinity", "g kg-1"),
            ("slope", salinity.slope, "slope of salinity on sound speed", "g kg-1 s m-1"),
            ("scatter", salinity.scatter, "scatter of salinity about that slope", "g kg-1"),
        ):
            fields[f"salinity_{key}"] = label_field(values, long_name, units=units)
    return fields


def _build_structure(inversion: Inversion, index: xr.DataArray) -> dict[str, Any]:
    structure, variables = inversion.structure, dict[str, Any]()
    if structure.resolution.numel():
        variables["mode_resolution"] = (
            (*index.dims, "mode", "true_mode"),
            structure.resolution.numpy(),
            {"long_name": "derivative of the estimated amplitudes by the true ones"},
        )
    if structure.transition.numel():
        variables["posterior_transition"] = (
            (*index.dims, "state", "previous_state"),
            structure.transition.numpy(),
            {"long_name": "regression of the whitened error on that of the previous slice"},
        )
        attrs = {"long_name": "time since the previous slice", "units": "s"}
        variables["posterior_lag"] = index.dims, structure.lag.numpy(), attrs
    return variables


def _describe_flags(codes: type[IntEnum]) -> dict[str, Any]:
    meanings = " ".join(code.name.lower() for code in codes)
    return {"flag_values": np.array(list(codes), "i1"), "flag_meanings": meanings}


def _build_fit(inversion: Inversion, observations: Observations) -> dict[str, Any]:
    diagnostics, scatter_slots = inversion.diagnostics, observations.scatter_slots
    status, is_invalid = diagnostics.status.numpy(), observations.has_invalid_position
    predicted = np.where(is_invalid, np.nan, diagnostics.predicted.numpy())
    rejection = diagnostics.rejection_reason.numpy().copy()
    reason = diagnostics.status_reason.numpy()
    is_miswired = (reason >= StatusReason.PATHS_SWAPPED)[:, None] & np.isfinite(observations.times)
    rejection[is_miswired] = RejectionReason.MISWIRED
    rejection[is_invalid] = RejectionReason.INVALID_POSITION
    pick_counts = (np.isfinite(observations.times) | is_invalid).sum(axis=1, dtype="i4")

    def label_slices(values: np.ndarray, long_name: str, **attrs: Any) -> tuple[Any, ...]:
        return observations.index.dims, values, {"long_name": long_name, **attrs}

    fit = {
        "travel_time": observations.measured.assign_attrs(long_name="measured travel time"),
        "travel_time_predicted": scatter_slots(
            predicted, units="s", long_name="travel time through the estimate"
        ),
        "set_aside": scatter_slots(rejection > 0, long_name="pick was rejected"),
        "set_aside_reason": scatter_slots(
            rejection, long_name="why the pick was rejected", **_describe_flags(RejectionReason)
        ),
        "misfit": label_slices(
            diagnostics.misfit.numpy(), "RMS residual of the accepted picks", units="s"
        ),
        "noise": label_slices(
            inversion.noise.float().numpy(),
            "estimated noise of picks that state none",
            units="s",
        ),
        "converged": label_slices(status == Status.FITTED, "slice was fitted"),
        "status": label_slices(
            status,
            "how the inversion of the slice ended",
            **_describe_flags(Status),
        ),
        "status_reason": label_slices(
            reason,
            "cause of the status",
            **_describe_flags(StatusReason),
        ),
        "picks": label_slices(pick_counts, "picks given"),
        "iterations": label_slices(diagnostics.iteration_count.numpy(), "solver iterations"),
    }
    if diagnostics.predicted_std.numel():
        fit["travel_time_predicted_std"] = scatter_slots(
            np.where(is_invalid, np.nan, diagnostics.predicted_std.numpy()),
            units="s",
            long_name="expected difference between a pick and its prediction",
        )
    if diagnostics.match_probability.numel():
        fit |= _build_matches(diagnostics, observations)
    return fit


def _build_matches(diagnostics: Diagnostics, observations: Observations) -> dict[str, Any]:
    counts, scatter_slots = diagnostics.matched_counts.numpy(), observations.scatter_slots
    surface, bottom, ray_id = np.moveaxis(counts, 2, 0)
    is_other = (bottom > 0) | (surface >= len(PATHS)) | (abs(ray_id) > len(PATHS))
    return {
        "path_matched": scatter_slots(
            np.where(is_other, len(PATHS), surface).astype("i1"),
            long_name="path of the peak",
            flag_values=np.arange(-1, len(PATHS) + 1, dtype="i1"),
            flag_meanings=" ".join(["none", *PATHS, "other"]),
        ),
        "match_probability": scatter_slots(
            diagnostics.match_probability.numpy(), long_name="probability of the peak's best ray"
        ),
    } | {
        f"{key}_matched": scatter_slots(counts[..., index], long_name=f"{key} of the peak's ray")
        for index, key in enumerate(COUNT_VARIABLES)
    }
