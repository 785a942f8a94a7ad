"""Student's t likelihood and k-means clustering."""

import warnings

import numpy as np
lazy from scipy.cluster.vq import kmeans2
lazy from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray

# Heavy enough that a pick 20 standard deviations off keeps under 1% of its weight.
ROBUST_DEGREES_OF_FREEDOM = 2.0


def compute_student_t_nll(squared_residual: Tensor, degrees_of_freedom: float) -> Tensor:
    """Compute (ν + 1)/2 · ln(1 + r²/ν), the negative log density of Student's t up to a constant.

    Parameters
    ----------
    squared_residual
        r², where r is the residual divided by its scale.
    degrees_of_freedom
        ν. The result tends to the Gaussian r²/2 as ν grows.

    Returns
    -------
    Tensor
        The elementwise negative log-likelihood, in nats.
    """
    return (degrees_of_freedom + 1) / 2 * (squared_residual / degrees_of_freedom).log1p()


def compute_robust_weights(
    standardized: Tensor, degrees_of_freedom: Tensor | float = ROBUST_DEGREES_OF_FREEDOM
) -> Tensor:
    """Compute min(1, (ν + 1)/(ν + r²)): the reweighting that minimizes `compute_student_t_nll`."""
    weights = (degrees_of_freedom + 1) / (degrees_of_freedom + standardized.square())
    return weights.clamp(max=1)


def assign_clusters(points: FloatArray, cluster_count: int, rng: np.random.Generator) -> IntArray:
    """Cluster points by k-means.

    Parameters
    ----------
    points
        Shape (point, feature).
    cluster_count
        The number of centroids. Some clusters may be empty.
    rng
        Selects the initial centroids.

    Returns
    -------
    IntArray
        The cluster index of each point.
    """
    with warnings.catch_warnings(action="ignore"):  # scipy warns of empty clusters
        return kmeans2(points, cluster_count, minit="points", seed=rng)[1]
