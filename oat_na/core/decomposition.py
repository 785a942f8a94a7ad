"""Principal component analysis by singular value decomposition. The rows are not centred."""

import torch
from torch import Tensor

# Extra random vectors and power iterations, as in Halko, Martinsson and Tropp (2011). Both improve
# the accuracy of the last components when the singular values decay slowly.
OVERSAMPLING = 20
POWER_ITERATIONS = 2


def compute_principal_components(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Compute the leading terms of the exact SVD, `rows` = U diag(s) Vᵀ.

    Parameters
    ----------
    rows
        Shape (sample, feature).
    count
        The maximum number of components.

    Returns
    -------
    singular_values : Tensor
        In decreasing order, in the units of `rows`.
    components : Tensor
        Orthonormal rows of Vᵀ, with shape (component, feature).
    """
    _, singular_values, components = torch.linalg.svd(rows, full_matrices=False)
    return singular_values[:count], components[:count]


def compute_truncated_svd(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Approximate `compute_principal_components` for a large matrix, by a randomized range finder.

    The parameters and results are the same. The seed is fixed, and torch's global random state is
    not used.
    """
    generator = torch.Generator().manual_seed(0)
    rank = min(count + OVERSAMPLING, *rows.shape)
    test_matrix = torch.randn(rows.shape[1], rank, generator=generator).to(rows)
    range_basis = torch.linalg.qr(rows @ test_matrix).Q
    for _ in range(POWER_ITERATIONS):
        row_basis = torch.linalg.qr(rows.T @ range_basis).Q
        range_basis = torch.linalg.qr(rows @ row_basis).Q
    return compute_principal_components(range_basis.T @ rows, count)


def compute_svd_from_gram(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Compute all of `compute_principal_components` from the smaller Gram matrix.

    It is several times faster, and singular values below 1e-8 of the largest are lost.
    """
    is_wide = rows.shape[0] < rows.shape[1]
    squares, vectors = torch.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    singular_values, vectors = squares.flip(0).clamp(min=0).sqrt(), vectors.flip(1).T
    return singular_values, vectors @ rows / singular_values[:, None] if is_wide else vectors
