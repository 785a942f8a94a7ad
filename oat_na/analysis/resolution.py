"""The resolution matrix of each slice, on the nodes of the grid.

    R = Bᵀ M (Bᵀ)⁺

B is the (mode, node) basis, and M the derivative of the estimated amplitudes by the true ones. A
result without M gets I − FᵀF, which is exact for an independent slice with a Gaussian prior.
"""

import numpy as np
import xarray as xr

from oat_na.analysis.posterior import Posterior
from oat_na.analysis.selection import restore_slice_dim
from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError

BASIS_RANK_TOLERANCE = 1e-5  # of the largest singular value: above the basis's float32 rounding


def compute_resolution(
    result: xr.Dataset, name: str, position: dict[str, float] | None
) -> xr.DataArray:
    """Compute the diagonal of R, or its row for the node nearest to `position` in metres."""
    result = restore_slice_dim(result)
    posterior = Posterior.from_result(result, name)
    basis = posterior.basis.values.reshape(len(posterior.basis), -1)
    norms = np.linalg.norm(basis, axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    dual_basis = np.linalg.pinv((basis / norms).T, rtol=BASIS_RANK_TOLERANCE) / norms
    if position is not None:
        if "x" in posterior.basis.dims:
            raise InputError(
                f"{name}: is a volume, whose kernels a range cannot locate; omit depth"
            )
        indexers = {dim: position[str(dim)] for dim in posterior.basis.dims[1:]}
        basis = posterior.basis.sel(indexers, method="nearest").values[:, None]

    output = posterior.mean.transpose(..., *posterior.basis.dims[1:])
    values = np.empty(output.shape)
    for index, pick_count in enumerate(result["picks"].values):
        if "mode_resolution" in result:
            matrix = result["mode_resolution"][index].transpose("mode", ...).values.astype(float)
        else:
            factor = posterior.covariance_factor[index].transpose(..., "mode").values
            matrix = np.eye(len(basis)) - factor.T @ factor
        rows = limit_eigenvalues(matrix, pick_count).T @ basis
        values[index].flat = (rows * dual_basis).sum(axis=0)
    label = "resolution" if position is None else "averaging_kernel"
    return xr.DataArray(values, output.coords, output.dims, label, {"units": "1"})


def limit_eigenvalues(matrix: FloatArray, max_rank: int) -> FloatArray:
    """Keep the `max_rank` largest eigenvalues of a resolution `matrix`, clipped to [0, 1].

    With a Gaussian prior this removes only rounding error. A mixture's estimate amplifies a change
    that switches the component, but only locally, and that direction counts as fully resolved.
    """
    eigenvalues, vectors = np.linalg.eig(matrix)
    limited = eigenvalues.real.clip(0, 1) + 1j * eigenvalues.imag
    limited[np.argsort(-eigenvalues.real)[max_rank:]] = 0
    return np.linalg.solve(vectors.T, (vectors * limited).T).T.real
