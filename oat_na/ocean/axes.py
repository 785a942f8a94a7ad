"""Uniform range and depth axes."""

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError

# Rejects a mistyped spacing before it exhausts memory.
MAX_INTERVAL_COUNT = 20_000


def build_uniform_axis(extent: float, spacing: float) -> FloatArray:
    """Build equally spaced coordinates from 0 to `extent`.

    Parameters
    ----------
    extent : float
        Last coordinate, in metres.
    spacing : float
        Nominal spacing in metres, adjusted so that it divides `extent`.

    Returns
    -------
    ndarray
        At least two coordinates, in metres.
    """
    if extent / spacing > MAX_INTERVAL_COUNT:
        raise InputError(
            f"a spacing of {spacing:g} m over {extent:g} m is more than "
            f"{MAX_INTERVAL_COUNT:,} steps"
        )
    interval_count = max(round(extent / spacing), 1)
    return np.linspace(0, extent, interval_count + 1)
