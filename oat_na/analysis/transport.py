"""Volume and heat transport through a vertical section, with first-order error propagation.

    V = ∬ u · n dA,    H = ρ₀ c_p ∬ (Θ − Θ₀) u · n dA

n is the unit normal to the right of the line, Θ conservative temperature and Θ₀ its reference. The
error of H includes the covariance of the current with the sound speed.
"""

import numpy as np
import xarray as xr

from oat_na.analysis.averages import Interval
from oat_na.analysis.map_weights import compute_line_weights
from oat_na.analysis.posterior import Posterior, combine_errors
from oat_na.analysis.temperature import LinearizedTemperature
from oat_na.core.arrays import FloatArray
from oat_na.core.fields import VOLUME_CURRENTS
from oat_na.core.seawater import HEAT_CAPACITY_J_PER_KG_K, REFERENCE_DENSITY_KG_PER_M3

NODE_DIMS = ("y", "x", "depth")


def compute_transport(
    result: xr.Dataset,
    name: str,
    line: FloatArray,
    layer: Interval | None,
    temperature: LinearizedTemperature | None,
    reference_temperature: float,
) -> xr.Dataset:
    """Compute the variables of `oat_na.transport`, for the (start or end, x or y) `line`."""
    area = compute_line_weights(result, line[0], line[1], layer)
    east, north = (line[1] - line[0]) / np.hypot(*(line[1] - line[0]))
    posteriors = [Posterior.from_result(result, name, key) for key in VOLUME_CURRENTS]
    terms = list(zip(posteriors, (north * area, -east * area), strict=True))
    flux = sum(posterior.mean.fillna(0) * weights for posterior, weights in terms)
    assert isinstance(flux, xr.DataArray)
    variables = {
        "volume_transport": flux.sum(NODE_DIMS),
        "volume_transport_std": combine_errors(terms, NODE_DIMS),
    }
    if temperature:
        capacity = REFERENCE_DENSITY_KG_PER_M3 * HEAT_CAPACITY_J_PER_KG_K
        heat = (capacity * (temperature.value - reference_temperature)).fillna(0)
        terms = [(posterior, heat * weights) for posterior, weights in terms]
        by_speed = (capacity * temperature.speed_derivative * flux).fillna(0)
        std = combine_errors([*terms, (Posterior.from_result(result, name), by_speed)], NODE_DIMS)
        # The salinity's residual is taken as uniform over the section.
        salinity_error = (capacity * temperature.salinity_error * flux).sum(NODE_DIMS)
        variables["heat_transport"] = (heat * flux).sum(NODE_DIMS)
        variables["heat_transport_std"] = (std**2 + salinity_error**2) ** 0.5
    return xr.Dataset(
        {
            key: value.drop_attrs(deep=False).assign_attrs(units="W" if "heat" in key else "m3 s-1")
            for key, value in variables.items()
        },
        attrs={"area": float(area.sum())},
    )
