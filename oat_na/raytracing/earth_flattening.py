"""The earth-flattening transformation: z → −R ln(1 − z/R) and c → cR/(R − z).

R is the earth's radius. Travel times in the transformed flat earth equal those in the spherical
earth exactly, with range measured along the sea surface.
"""

import numpy as np

from oat_na.core.arrays import FloatArray
from oat_na.core.constants import EARTH_RADIUS


def flatten_depths(depths: FloatArray, flat_earth: bool) -> FloatArray:
    """Convert true depths to depths in the equivalent flat earth.

    Parameters
    ----------
    depths : FloatArray
        True depths in m.
    flat_earth : bool
        Whether the geometry is already flat, in which case `depths` is returned unchanged.

    Returns
    -------
    FloatArray
        −R ln(1 − z/R) in m.
    """
    if flat_earth:
        return depths
    return -EARTH_RADIUS * np.log1p(-depths / EARTH_RADIUS)


def compute_speed_factors(depths: FloatArray, flat_earth: bool) -> FloatArray:
    """Compute the ratio of the sound speed in the equivalent flat earth to the true sound speed.

    Parameters
    ----------
    depths : FloatArray
        True depths in m.
    flat_earth : bool
        Whether the geometry is already flat, in which case every factor is 1.

    Returns
    -------
    FloatArray
        R/(R − z), dimensionless.
    """
    if flat_earth:
        return np.ones_like(depths)
    return EARTH_RADIUS / (EARTH_RADIUS - depths)
