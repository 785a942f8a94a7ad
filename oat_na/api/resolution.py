"""`oat_na.resolution`: the resolution matrix of a result."""

import xarray as xr

from oat_na.analysis.resolution import compute_resolution
from oat_na.io.reading import Source
from oat_na.io.result_store import read_result


def resolution(result: Source, *, depth: float | None = None, range: float = 0.0) -> xr.DataArray:
    """Compute the diagonal or one row of the resolution matrix R.

    R is the derivative of a slice's estimate by its true field, under the prior that was used. In a
    smoothed series it leaves out what the slice takes from the picks of its neighbours.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert` that includes the covariance.
    depth, range : float, optional
        A position in metres. `range` is used only with `depth`.

    Returns
    -------
    DataArray
        Dimensionless, on (slice, range, depth). Without `depth`, the diagonal of R, whose sum is
        the degrees of freedom for signal, at most the slice's pick count. With `depth`, the
        averaging kernel: the row of R for the nearest node.
    """
    position = None if depth is None else {"depth": depth, "range": range}
    return compute_resolution(*read_result(result), position)
