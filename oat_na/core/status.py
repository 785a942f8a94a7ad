"""Status codes of a result, and their reasons."""

from enum import IntEnum


class Status(IntEnum):
    """How the inversion of a slice ended."""

    FITTED = 0
    NO_ARRIVALS = 1
    NOT_CONVERGED = 2
    POOR_FIT = 3


class StatusReason(IntEnum):
    """Why a slice has a non-zero status."""

    NONE = 0
    NO_ARRIVALS = 1
    RECORD_UNEXPLAINED = 2
    TOO_MANY_REJECTED = 3
    LARGE_RESIDUALS = 4
    IMPLAUSIBLE_OCEAN = 5
    ITERATION_LIMIT = 6
    # Patterns of miswiring.
    PATHS_SWAPPED = 7
    SOURCES_REVERSED = 8
    SOURCES_HOLD_NEXT = 9
    SOURCES_HOLD_PREVIOUS = 10
    RECEIVERS_REVERSED = 11
    RECEIVERS_HOLD_NEXT = 12
    RECEIVERS_HOLD_PREVIOUS = 13


class RejectionReason(IntEnum):
    """Why a pick was set aside."""

    NONE = 0
    INVALID_POSITION = 1
    NO_PREDICTED_ARRIVAL = 2
    UNMATCHED_PEAK = 3
    OUTLIER = 4
    MISWIRED = 5
