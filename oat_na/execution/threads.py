"""Thread-parallel map, with cooperative cancellation."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numba
import numpy as np

_worker_state = threading.local()


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply a function to each item, on NUMBA_NUM_THREADS threads.

    Parameters
    ----------
    function
        It runs in parallel only where it releases the GIL, as the compiled ray tracer does.
    items
        The arguments. If a call raises or iteration stops, pending calls are cancelled, and
        running calls of `call_cancellable` end early.

    Yields
    ------
    Result
        The results, in the order of `items`.
    """
    cancelled = np.zeros(1, bool)
    pool = ThreadPoolExecutor(
        numba.config.NUMBA_NUM_THREADS,  # type: ignore[attr-defined]
        initializer=lambda: setattr(_worker_state, "cancelled", cancelled),
    )
    try:
        yield from pool.map(function, items)
    finally:
        cancelled[0] = True
        pool.shutdown(cancel_futures=True)


def call_cancellable[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call compiled code that Ctrl-C must be able to stop.

    Python handles signals only on the main thread, between bytecodes. The call therefore runs on a
    worker thread, and polls a flag that the waiting thread sets when it is interrupted.

    Parameters
    ----------
    function
        It releases the GIL. Its last parameter is a Boolean array of one element, and it returns
        early, with any result, once that element is true.
    *arguments
        Its other arguments.

    Returns
    -------
    Result
        The result of a call that was not cancelled.
    """
    cancelled = getattr(_worker_state, "cancelled", None)
    if cancelled is None:
        (result,) = parallel_map(lambda _: call_cancellable(function, *arguments), [None])
        return result
    result = function(*arguments, cancelled)
    if cancelled[0]:
        raise CancelledError
    return result
