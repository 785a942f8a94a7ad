"""Running a plan with dask, as a lazy dataset or on the workers of a cluster."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import dask.array
lazy from dask import delayed

from oat_na.core.errors import InputError
from oat_na.execution.chunks import Chunk, Plan, Task

SCHEDULER_TIMEOUT_S = 20  # to connect, and to wait for a worker whenever there is none
PENDING_CHUNKS_PER_THREAD = 2  # keeps workers busy while bounding the client's memory


def is_lazy(dataset: xr.Dataset) -> bool:
    """Return whether any variable of `dataset` is a dask array."""
    return any(variable.chunks for variable in dataset.variables.values())


def build_lazy_dataset(plan: Plan, template: xr.Dataset) -> xr.Dataset:
    """Build the output of a plan as dask arrays, without running its task.

    Parameters
    ----------
    plan
        Each of its chunks becomes one dask chunk.
    template
        The output for `plan.template_chunk`.

    Returns
    -------
    xr.Dataset
        The full output.
    """
    # The data is a separate argument so that dask computes it first if it is a lazy dataset.
    task = delayed(plan.task, traverse=False)
    outputs = [
        delayed(partial(_run_task, replace(chunk, data=None)))(
            task, delayed(chunk.data, traverse=False)
        )
        for chunk in plan.chunks
    ]
    dataset = plan.build_skeleton(template)
    for key, variable in template.variables.items():
        if plan.dim in variable.dims and key not in dataset.variables:
            arrays = [
                dask.array.from_delayed(
                    delayed(_get_values)(output, key),
                    (chunk.interior_size, *variable.shape[1:]),
                    variable.dtype,
                )
                for output, chunk in zip(outputs, plan.chunks, strict=True)
            ]
            dataset[key] = (variable.dims, dask.array.concatenate(arrays), variable.attrs)
    return dataset.set_coords(list(template.coords))


def map_on_cluster(task: Task, chunks: Iterable[Chunk], scheduler: str) -> Iterator[xr.Dataset]:
    """Apply a task to chunks on a dask.distributed cluster.

    Chunks are embedded in the task graph, not scattered, so dask can recompute them if a worker
    is lost.

    Parameters
    ----------
    task
        Sent to the cluster once.
    chunks
        Consumed as workers become available.
    scheduler
        The address of the scheduler.

    Yields
    ------
    xr.Dataset
        The output for each chunk, in order.
    """
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError
    except ImportError:
        raise InputError("a scheduler needs dask: install oat-na[cluster]") from None
    try:
        client = Client(scheduler, timeout=SCHEDULER_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{scheduler}: is not a reachable dask scheduler ({error})") from error
    config = {"distributed.admin.large-graph-warning-threshold": "1GB"}
    with _filter_reconnection_logs(client), client, dask.config.set(config):
        try:
            client.wait_for_workers(1, SCHEDULER_TIMEOUT_S)
            max_pending = PENDING_CHUNKS_PER_THREAD * sum(client.nthreads().values())
            pending = deque[Any]()
            task_future = client.submit(lambda: task, pure=False)
            for chunk in chunks:
                pending.append(client.submit(partial(_run_task, chunk), task_future, pure=False))
                if len(pending) > max_pending:
                    yield _wait_for_result(client, pending.popleft())
            while pending:
                yield _wait_for_result(client, pending.popleft())
        except (CancelledError, ClosedClientError, KilledWorker, OSError) as error:
            is_lost = client.status != "running" or isinstance(error, CommClosedError)
            cause = "the connection to the scheduler was lost" if is_lost else "the cluster failed"
            raise InputError(f"{scheduler}: {cause} ({error})") from error


@contextmanager
def _filter_reconnection_logs(client: Any) -> Iterator[None]:
    """Drop the tracebacks that `client` logs after it has lost its scheduler."""

    def is_connected(record: logging.LogRecord) -> bool:
        return client.status == "running"

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_connected)
    try:
        yield
    finally:
        logger.removeFilter(is_connected)


def _wait_for_result(client: Any, future: Any) -> xr.Dataset:
    """Return the result of `future`, or raise `TimeoutError` if no worker is left."""
    timeout = SCHEDULER_TIMEOUT_S
    while True:
        try:
            # Even a finished future blocks, if its worker is lost before the transfer.
            return future.result(timeout)
        except TimeoutError:
            if future.status == "error":  # raised by the task
                raise
        if client.status == "running" and not client.nthreads():
            client.wait_for_workers(1, SCHEDULER_TIMEOUT_S)
        if future.done():  # the timeout interrupted a slow transfer
            timeout *= 2


def _run_task(chunk: Chunk, task: Task, data: object = None) -> xr.Dataset:
    return task(chunk if data is None else replace(chunk, data=data))


def _get_values(dataset: xr.Dataset, key: str) -> np.ndarray:
    return dataset[key].values
