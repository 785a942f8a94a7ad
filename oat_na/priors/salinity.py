"""The regression of salinity on sound speed, for the conversion of sound speed to temperature."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray

MIN_REGRESSION_SLICE_COUNT = 20  # fewer would understate the scatter about the slope
RIDGE_VARIANCE = 1e-4  # (m/s)²: keeps the slope finite where the sound speed is constant


@dataclass(frozen=True, eq=False)
class SalinityFit:
    """At each node, absolute salinity = `mean` + `slope` · (sound-speed anomaly) ± `scatter`."""

    mean: FloatArray
    slope: FloatArray
    scatter: FloatArray
    latitude: FloatArray  # of length one; NaN if unknown


def fit_salinity(speed: FloatArray, salinity: FloatArray, latitude: float) -> SalinityFit:
    """Regress (slice, …) `salinity` on `speed`; few slices give only its mean."""
    speed, salinity = (array.reshape(len(array), -1) for array in (speed, salinity))
    anomaly, mean = speed - speed.mean(axis=0), salinity.mean(axis=0)
    slope = np.zeros_like(mean)
    if len(speed) >= MIN_REGRESSION_SLICE_COUNT:
        slope = (anomaly * (salinity - mean)).mean(axis=0) / (anomaly.var(axis=0) + RIDGE_VARIANCE)
    return SalinityFit(mean, slope, (salinity - slope * anomaly).std(axis=0), np.array([latitude]))
