"""Harmonic analysis of a series of estimates.

    v(t) = mean + Σₖ amplitudeₖ · cos(ωₖ (t − t₀) − phaseₖ) + residual

The error of a coefficient has two parts. One is the regression's, inflated for the residual's
autocorrelation. The other is the estimate's own error: what the rays miss of a tide is itself
tidal and does not average away, so each term takes the share of it that it has of the signal.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError

# In degrees an hour (Schureman 1958), in the order in which a record admits them by default.
CONSTITUENT_SPEEDS = {
    "M2": 28.9841042,
    "K1": 15.0410686,
    "M4": 57.9682084,
    "S2": 30.0,
    "O1": 13.9430356,
    "N2": 28.4397295,
    "MS4": 58.9841042,
    "M6": 86.9523127,
    "Q1": 13.3986609,
    "K2": 30.0821373,
    "P1": 14.9589314,
}
RAYLEIGH_FACTOR = 0.9  # the cycles by which two frequencies must part over the record
MAX_AUTOCORRELATION = 0.95


def select_constituents(names: Sequence[str] | None, seconds: FloatArray, name: str) -> list[str]:
    """Check that the times resolve each of `names`; by default, list all that they resolve."""
    hours = np.unique(seconds) / 3600
    step, selected = np.median(np.diff(hours)) if len(hours) > 1 else np.inf, list[str]()
    for key in dict.fromkeys(key.upper() for key in names or CONSTITUENT_SPEEDS):
        if key not in CONSTITUENT_SPEEDS:
            raise InputError(f"the constituent {key} is not one of {', '.join(CONSTITUENT_SPEEDS)}")
        speed = CONSTITUENT_SPEEDS[key]
        gaps = {other: abs(speed - CONSTITUENT_SPEEDS[other]) for other in selected}
        gaps |= {"the mean": speed, "its alias": 360 / step - 2 * speed}
        rival = min(gaps, key=lambda other: gaps[other])
        is_resolved = gaps[rival] * (np.ptp(hours) + step) >= RAYLEIGH_FACTOR * 360
        if is_resolved and len(hours) > 2 * len(selected) + 4:
            selected.append(key)
        elif names or (key == "M2" and not is_resolved):
            raise InputError(
                f"{name}: {len(hours)} times over {np.ptp(hours):.4g} h cannot separate {key} "
                f"from {rival}"
            )
    return selected


def fit_harmonics(
    values: xr.DataArray, std: xr.DataArray, seconds: FloatArray, constituents: list[str]
) -> xr.Dataset:
    """Fit (time, …) `values`, whose errors are `std`, at increasing `seconds` since t₀."""
    angles = np.outer(seconds / 3600, np.radians([CONSTITUENT_SPEEDS[key] for key in constituents]))
    design = np.column_stack([np.ones(len(seconds)), np.cos(angles), np.sin(angles)])
    series, errors = (
        array.values.reshape(len(seconds), -1).astype(float) for array in (values, std)
    )
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ series
    residuals = series - design @ coefficients
    squares = np.square(residuals).sum(axis=0)
    correlation = (residuals[1:] * residuals[:-1]).sum(axis=0) / squares.clip(1e-300)
    correlation = correlation.clip(0, MAX_AUTOCORRELATION)
    scatter = squares / (len(seconds) - design.shape[1]) * (1 + correlation) / (1 - correlation)
    variances = np.outer(np.square(inverse).sum(axis=1), scatter)

    cosine, sine = np.split(coefficients[1:], 2)
    powers, error_variance = (
        np.nanmean(cosine**2 + sine**2, axis=1) / 2,
        np.square(errors).mean(axis=0),
    )
    shares = powers / max(np.nanmean(series.var(axis=0)), powers.sum(), 1e-300)
    amplitude = np.hypot(cosine, sine)
    amplitude_std = np.sqrt(
        np.mean(np.split(variances[1:], 2), axis=0) + np.outer(shares, error_variance)
    )
    template, units = values.isel({values.dims[0]: 0}, drop=True), values.attrs.get("units", "1")
    parts = {
        "mean": (coefficients[0], units),
        "mean_std": (np.sqrt(variances[0] + error_variance), units),
        "amplitude": (amplitude, units),
        "amplitude_std": (amplitude_std, units),
        "phase": (np.degrees(np.arctan2(sine, cosine)) % 360, "degree"),
        "phase_std": (np.degrees(amplitude_std / amplitude.clip(1e-300)).clip(max=180), "degree"),
    }
    return xr.Dataset(
        {
            f"{values.name}_{key}": (
                ("constituent",) * (array.ndim - 1) + template.dims,
                array.reshape(array.shape[:-1] + template.shape),
                {"units": unit},
            )
            for key, (array, unit) in parts.items()
        },
        {**template.coords, "constituent": constituents},
    )
