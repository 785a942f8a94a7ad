"""The public function `read_rays`."""

from oat_na.core.rays import Rays
from oat_na.io.arrivals import read_geometry
from oat_na.io.reading import Source


def read_rays(geometry: Source) -> Rays:
    """List the distinct rays of a geometry, in the order of `Model.rays` and of an `operator`.

    Parameters
    ----------
    geometry : Dataset, DataFrame or path
        Any arrivals file, or a TOML geometry.

    Returns
    -------
    Rays
        With `endpoints`, `positions` and `lengths` in metres, and each ray's instruments.
    """
    return read_geometry(geometry)[0]
