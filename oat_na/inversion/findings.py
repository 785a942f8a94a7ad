"""Messages on what an inversion found: faults, rejected picks and slices that failed."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from oat_na.core.calibration import CLOCK_OFFSET, RANGE_OFFSET
from oat_na.core.constants import NOMINAL_SPEED
from oat_na.core.status import RejectionReason, Status, StatusReason
from oat_na.execution.progress import logger
from oat_na.inversion.diagnostics import MAX_OUTLIER_FRACTION, OUTLIER_THRESHOLD

STATUS_MESSAGES = {
    StatusReason.NO_ARRIVALS: "they hold the prior, updated by any neighbours in time",
    StatusReason.RECORD_UNEXPLAINED: "the record as a whole cannot be fitted",
    StatusReason.TOO_MANY_REJECTED: f"over {MAX_OUTLIER_FRACTION:.0%} of their picks are set aside",
    StatusReason.LARGE_RESIDUALS: "the residuals are far larger than the stated errors",
    StatusReason.IMPLAUSIBLE_OCEAN: "the picks imply an ocean far outside the prior",
    StatusReason.ITERATION_LIMIT: "the ocean or the positions still changed at the iteration limit",
    StatusReason.PATHS_SWAPPED: "the direct and surface paths appear to be swapped",
    StatusReason.SOURCES_REVERSED: "the sources appear to be in reversed order",
    StatusReason.SOURCES_HOLD_NEXT: "the sources appear off by one; each holds "
    "the next one's times",
    StatusReason.SOURCES_HOLD_PREVIOUS: "the sources appear off by one; each holds "
    "the previous one's times",
    StatusReason.RECEIVERS_REVERSED: "the receivers appear to be in reversed order",
    StatusReason.RECEIVERS_HOLD_NEXT: "the receiver channels appear off by one; "
    "each holds the next one's times",
    StatusReason.RECEIVERS_HOLD_PREVIOUS: "the receiver channels appear off by one; "
    "each holds the previous one's times",
}
REJECTION_MESSAGES = {
    RejectionReason.INVALID_POSITION: "a position is missing or outside the water",
    RejectionReason.NO_PREDICTED_ARRIVAL: "the estimate has no such ray",
    RejectionReason.UNMATCHED_PEAK: "the peak matches no path",
    RejectionReason.OUTLIER: f"the residual exceeds {OUTLIER_THRESHOLD:g} standard deviations",
    RejectionReason.MISWIRED: "their slice is miswired",
}
MIN_JUMP_SIGNIFICANCE = 5.0  # standard errors: chance stays below it in 100,000 slices
MIN_JUMP_S = 1e-3  # a smaller step could as well be a current


def log_findings(result: xr.Dataset, name: str) -> None:
    """Log what a user must know of `result`, whose observations are called `name`."""
    for message in (*result.attrs.get("findings", "").splitlines(), *_describe_jump(result)):
        logger.warning(f"{name}: {message}")
    if result["noise"].notnull().any():
        logger.info(
            f"The picks' noise is estimated at {1e3 * float(result['noise'].median()):.3g} ms"
        )
    rejections = result["set_aside_reason"].values
    for rejection, message in REJECTION_MESSAGES.items():
        if count := np.count_nonzero(rejections == rejection):
            logger.info(f"{name}: {count} picks are set aside because {message}")
    statuses, reasons = result["status"].values, result["status_reason"].values
    for reason, message in STATUS_MESSAGES.items():
        if count := np.count_nonzero(reasons == reason):
            status = Status(statuses[reasons == reason][0])
            logger.warning(
                f"{name}: {count} of {len(statuses)} slices have status={status.value} "
                f"({status.name.lower().replace('_', ' ')}): {message}"
            )


def _describe_jump(result: xr.Dataset) -> Iterator[str]:
    """Find the step that best divides the common delay of the slices into two levels."""
    if CLOCK_OFFSET.name not in result or (count := result["status"].size) < 2:
        return
    delay = result[CLOCK_OFFSET.name] + result.get(RANGE_OFFSET.name, 0) / NOMINAL_SPEED
    (dim,) = delay.dims
    values, sizes = delay.values - delay.values.mean(), np.arange(1, count)
    weights = sizes * (count - sizes) / count
    steps = -values.cumsum()[:-1] / weights
    best = int(np.argmax(weights * steps**2))
    explained = weights[best] * steps[best] ** 2
    scatter = (np.square(values).sum() - explained) / max(count - 2, 1)
    if abs(steps[best]) > MIN_JUMP_S and explained > MIN_JUMP_SIGNIFICANCE**2 * scatter:
        yield (
            f"the travel times jump by {1e3 * steps[best]:+.2g} ms at {dim} "
            f"{result[dim].values[best + 1]}; each slice's `clock_offset` was solved for"
        )
