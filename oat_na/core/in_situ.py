"""Measurements at points in the water."""

from dataclasses import dataclass

import numpy as np

from oat_na.core.arrays import FloatArray


@dataclass(frozen=True)
class InSitu:
    """One row for each measured value.

    Attributes
    ----------
    name
        What error messages call the input.
    keys
        The field that each row measures: "sound_speed", or a component of the current.
    points
        (row, 2): x and y in a volume; or the range, which is NaN if unknown, and 0.
    depths
        In metres.
    values, std
        In m/s.
    seconds, samples
        The time of each row in seconds, and its `sample` label; None if the input has none.
    """

    name: str
    keys: np.ndarray
    points: FloatArray
    depths: FloatArray
    values: FloatArray
    std: FloatArray
    seconds: FloatArray | None
    samples: np.ndarray | None
