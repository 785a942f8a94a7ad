"""Temperature and heat content from sound speed, with first-order error propagation.

    T = T(c, S, p) by TEOS-10,    S = S₀ + a (c − c₀) + e,    Var T = (dT/dc σ_c)² + (∂T/∂S σ_e)²
    Q = ρ₀ c_p ∫ Θ dz

Absolute salinity S is regressed on sound speed c, with slope a and residual e, so dT/dc includes
a ∂T/∂S. T is in-situ temperature, Θ conservative temperature and Q heat content.
"""

from dataclasses import dataclass
from typing import NamedTuple

import gsw
import numpy as np
import xarray as xr

from oat_na.analysis.averages import Interval, compute_box_weights
from oat_na.analysis.posterior import Posterior
from oat_na.core.errors import InputError
from oat_na.core.seawater import (
    HEAT_CAPACITY_J_PER_KG_K,
    REFERENCE_DENSITY_KG_PER_M3,
    compute_pressure,
    solve_water_for_speed,
)

# Forward-difference steps: far smaller than the scale on which the derivatives vary (tens of m/s
# and g/kg), and far larger than rounding error.
SPEED_STEP_M_PER_S = 0.01
SALINITY_STEP_G_PER_KG = 0.01
MAX_PRACTICAL_SALINITY = 50  # above that of any open sea, so a larger value is an input error


@dataclass(frozen=True)
class SalinityEstimate:
    """Absolute salinity at the estimated sound speed.

    Attributes
    ----------
    mean
        S in g/kg.
    slope
        a in (g/kg) / (m/s).
    residual_std
        σ_e in g/kg.
    """

    mean: xr.DataArray
    slope: xr.DataArray
    residual_std: xr.DataArray


class LinearizedTemperature(NamedTuple):
    """A temperature in °C, its dT/dc in K / (m/s), and the error |∂T/∂S| σ_e in K."""

    value: xr.DataArray
    speed_derivative: xr.DataArray
    salinity_error: xr.DataArray


def compute_temperature(
    result: xr.Dataset, name: str, salinity: float | xr.DataArray | None, layer: Interval | None
) -> xr.Dataset:
    """Compute the variables of `oat_na.temperature`. Error messages call the `result` `name`."""
    in_situ, conservative = linearize_temperature(result, estimate_salinity(result, name, salinity))
    speed_error = in_situ.speed_derivative * result["sound_speed_std"]
    std = (speed_error**2 + in_situ.salinity_error**2) ** 0.5
    standard_name = "sea_water_temperature"
    output = xr.Dataset()
    output["temperature"] = _replace_attrs(in_situ.value, units="degC", standard_name=standard_name)
    output["temperature_std"] = _replace_attrs(
        std, units="K", standard_name=f"{standard_name} standard_error"
    )
    if layer:
        heat_content, heat_content_std, capacity = compute_heat_content(
            result, name, conservative, layer
        )
        output["heat_content"] = _replace_attrs(heat_content, units="J m-2")
        output["heat_content_std"] = _replace_attrs(heat_content_std, units="J m-2")
        output["layer_temperature"] = _replace_attrs(
            heat_content / capacity, units="degC", long_name="mean conservative temperature"
        )
        output["layer_temperature_std"] = _replace_attrs(heat_content_std / capacity, units="K")
        output.attrs["layer"] = list(layer)
    if "bottom_depth" in result:
        output["bottom_depth"] = result["bottom_depth"]
    return output


def estimate_salinity(
    result: xr.Dataset, name: str, practical_salinity: float | xr.DataArray | None
) -> SalinityEstimate:
    """Convert `practical_salinity`, taken as exact, or else evaluate the result's regression."""
    speed = result["sound_speed"]
    if practical_salinity is not None:
        salinity = xr.DataArray(practical_salinity)
        if salinity.ndim:
            salinity = salinity.interp_like(speed)
        if not ((salinity >= 0) & (salinity <= MAX_PRACTICAL_SALINITY)).all():
            raise InputError(
                f"salinity must be 0 to {MAX_PRACTICAL_SALINITY}, and cover the grid of {name}"
            )
        return SalinityEstimate(gsw.SR_from_SP(salinity), xr.DataArray(0.0), xr.DataArray(0.0))
    if "salinity_prior" not in result:
        raise InputError(f"{name}: its training slices had no salinity; give --salinity")
    slope = result["salinity_slope"]
    mean = result["salinity_prior"] + slope * (speed - result["sound_speed_prior"])
    return SalinityEstimate(mean, slope, result["salinity_scatter"])


def linearize_temperature(
    result: xr.Dataset, salinity: SalinityEstimate
) -> tuple[LinearizedTemperature, LinearizedTemperature]:
    """Linearize in-situ and conservative temperature about the result's sound speed."""
    speed = result["sound_speed"].astype(float)
    latitude = result.attrs.get("latitude", result.attrs.get("origin_latitude", np.nan))
    pressure = speed["depth"].copy(data=compute_pressure(speed["depth"].values, latitude))

    def solve_temperatures(speed_step: float, salinity_step: xr.DataArray | float) -> xr.DataArray:
        """Solve for in-situ and conservative temperature, along a new leading dimension."""
        inputs = xr.broadcast(speed + speed_step, salinity.mean + salinity_step, pressure)
        speeds, salinities, pressures = (array.values for array in inputs)
        conservative = solve_water_for_speed(speeds, salinities, pressures).temperature
        in_situ = gsw.t_from_CT(salinities, conservative, pressures)
        return xr.DataArray([in_situ, conservative], speed.coords, ("kind", *speed.dims))

    value = solve_temperatures(0, 0)
    speed_perturbed = solve_temperatures(SPEED_STEP_M_PER_S, SPEED_STEP_M_PER_S * salinity.slope)
    speed_derivative = (speed_perturbed - value) / SPEED_STEP_M_PER_S
    salinity_perturbed = solve_temperatures(0, SALINITY_STEP_G_PER_KG)
    salinity_derivative = (salinity_perturbed - value) / SALINITY_STEP_G_PER_KG
    salinity_error = abs(salinity_derivative) * salinity.residual_std
    in_situ, conservative = map(
        LinearizedTemperature, value, speed_derivative, salinity_error, strict=True
    )
    return in_situ, conservative


def compute_heat_content(
    result: xr.Dataset, name: str, conservative: LinearizedTemperature, layer: Interval
) -> tuple[xr.DataArray, xr.DataArray, float]:
    """Compute the range-mean heat content of `layer`, its error and its heat capacity, per m²."""
    thickness = abs(layer[1] - layer[0])
    areal_heat_capacity = REFERENCE_DENSITY_KG_PER_M3 * HEAT_CAPACITY_J_PER_KG_K * thickness
    intervals = {"depth": layer}
    for axis in ("range", "y", "x"):
        if axis in result["sound_speed"].dims:
            intervals[axis] = result[axis].values[0], result[axis].values[-1]
    weights = areal_heat_capacity * compute_box_weights(result, intervals)
    dims = list(map(str, weights.dims))

    posterior = Posterior.from_result(result, name)
    speed_term = posterior.compute_weighted_sum(
        (weights * conservative.speed_derivative).fillna(0), dims
    )
    # The salinity residual is taken as fully correlated within the layer, which is an upper bound.
    salinity_error = (weights * conservative.salinity_error).sum(dims)
    std = (speed_term["sound_speed_std"] ** 2 + salinity_error**2) ** 0.5
    return (weights * conservative.value).sum(dims), std, float(weights.sum())


def _replace_attrs(array: xr.DataArray, **attrs: str) -> xr.DataArray:
    return array.drop_attrs(deep=False).assign_attrs(attrs)
