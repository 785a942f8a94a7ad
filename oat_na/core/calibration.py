"""Faults of the instruments that the user has not declared, and what is believed of them."""

from dataclasses import dataclass
from typing import NamedTuple

from oat_na.core.arrays import FloatArray


class Fault(NamedTuple):
    """The name of a result variable, and the size of such a fault where there is one."""

    name: str
    std: float
    units: str
    description: str
    is_stated: bool = False  # whether the user said that there is one


# The sizes are those of an uncorrected instrument delay, a mooring placed by the ship's position,
# a mooring in a strong current, and a tidal or boundary current.
CLOCK_OFFSET = Fault("clock_offset", 0.01, "s", "delay of every travel time")
RANGE_OFFSET = Fault("range_offset", 20.0, "m", "true less stated distance between the arrays")
SOURCE_TILT = Fault(
    "source_tilt", 15.0, "m", "displacement of the top source towards the receivers"
)
RECEIVER_TILT = Fault(
    "receiver_tilt", 15.0, "m", "displacement of the top receiver from the sources"
)
UNIFORM_CURRENT = Fault("uniform_current", 0.4, "m s-1", "current from source to receiver")


@dataclass(frozen=True)
class Calibration:
    """The distribution of `faults` in each slice, in units of their `std`.

    It is N(`mean`, FᵀF) with the square, invertible F = `factor`. `is_detected` says that the
    instruments are not as stated, and `is_steady` that the faults change slowly, if at all.
    `ignored_covariance` is that of faults which are possible but not estimated: it enters the error
    bars alone, as the consider covariance of a Schmidt-Kalman filter does.
    """

    faults: tuple[Fault, ...]
    mean: FloatArray
    factor: FloatArray
    is_detected: bool
    is_steady: bool
    ignored_covariance: FloatArray | None = None
