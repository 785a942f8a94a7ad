"""The error covariance of a surrogate, by factor analysis of its validation errors."""

import torch
from torch import Tensor

from oat_na.core.constants import MEDIAN_TO_STD
from oat_na.core.decomposition import compute_truncated_svd
from oat_na.networks.examples import Examples
from oat_na.networks.surrogate import ERROR_MODE_COUNT, Surrogate

MIN_LABEL_COUNT = 5  # for each ray; the median of fewer values is unreliable
SPARSE_RAY_INFLATION = 3  # on the median error over rays, for a ray with fewer labels than that
MAX_STANDARDIZED_ERROR = 50.0  # bounds the influence of a wrong label on the covariance
IMPUTATION_ITERATIONS = 6  # each replaces the missing errors by their low-rank prediction


@torch.no_grad()
def compute_errors(surrogate: Surrogate, examples: Examples) -> Tensor:
    """Compute the (example, ray) labels minus predictions, in seconds."""
    return (examples.times - surrogate.offset - surrogate(examples.features)).float()


def compute_scores(surrogate: Surrogate, examples: Examples) -> dict[str, float]:
    """Compute the "median" absolute error and the "rms" error, in seconds."""
    errors = compute_errors(surrogate, examples)
    return {
        "median": errors.abs().nanmedian().item(),
        "rms": errors.square().nanmean().sqrt().item(),
    }


@torch.no_grad()
def fit_error_covariance(surrogate: Surrogate, validation: Examples) -> None:
    """Set `error_rms`, `error_std` and `error_modes` of `surrogate` from its validation errors."""
    errors = compute_errors(surrogate, validation)
    is_valid = errors.isfinite()
    label_counts = is_valid.sum(dim=0)
    surrogate.error_rms.copy_(errors.square().nanmean().sqrt())

    errors /= surrogate.predict_with_error_scale(validation.features)[1]
    robust_std = MEDIAN_TO_STD * errors.abs().nanmedian(dim=0).values.clamp(min=1e-3)
    fallback_std = SPARSE_RAY_INFLATION * robust_std.nanmedian().clamp(min=1)
    robust_std[label_counts < MIN_LABEL_COUNT] = fallback_std
    errors = (errors / robust_std).nan_to_num()
    errors = errors.clamp(-MAX_STANDARDIZED_ERROR, MAX_STANDARDIZED_ERROR)

    mode_count = min(ERROR_MODE_COUNT, (min(errors.shape) - 1) // 2)
    imputed = errors
    for _ in range(IMPUTATION_ITERATIONS):
        # The first discarded component estimates the variance of the uncorrelated part.
        amplitudes, modes = compute_truncated_svd(imputed / len(errors) ** 0.5, mode_count + 1)
        modes, total_variances = modes[:-1], amplitudes[:-1].square()
        mode_variances = total_variances - amplitudes[-1].square()
        correlated = (imputed @ modes.T * mode_variances / total_variances.clamp(min=1e-12)) @ modes
        imputed = torch.where(is_valid, errors, correlated)

    # One pseudo-observation of unit variance keeps the estimate positive.
    residual_variance = ((imputed - correlated).square().sum(dim=0) + 1) / (label_counts + 1)
    surrogate.error_std[:] = robust_std * residual_variance.sqrt()
    surrogate.error_modes[:, :mode_count] = robust_std[:, None] * modes.T * mode_variances.sqrt()
