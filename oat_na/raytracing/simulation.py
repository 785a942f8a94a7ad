"""Travel times in a sequence of fields: t = t(c) + (∂t/∂u) u, for sound speed c and current u."""

import numpy as np
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray
from oat_na.core.fields import Fields
from oat_na.core.rays import Rays
from oat_na.execution.threads import parallel_map
from oat_na.raytracing.volume_tracer import build_tracer


def trace_fields(
    fields: Fields, rays: Rays, with_jacobian: bool = False
) -> tuple[FloatArray, list[csr_array]]:
    """Compute the travel times in every slice, in parallel.

    Parameters
    ----------
    fields : Fields
        The sound speed and, optionally, the current of each slice.
    rays : Rays
        The rays to trace.
    with_jacobian : bool
        Whether to compute the derivatives by the sound speed.

    Returns
    -------
    times : FloatArray
        (slice, ray) travel times in s; NaN where there is no arrival.
    jacobians : list of csr_array
        The (ray, node) Jacobian of each slice in s per m/s; empty unless `with_jacobian`.
    """
    tracer = build_tracer(fields.grid, rays)

    def trace_slice(slice_index: int) -> tuple[FloatArray, csr_array | None]:
        speed = fields.speed[slice_index]
        if fields.current is not None:
            times, jacobian, current_jacobian = tracer.linearize_with_current(speed)
            times += current_jacobian @ fields.current[slice_index].ravel()
        elif with_jacobian:
            times, jacobian = tracer.linearize(speed)
        else:
            return tracer.compute_times(speed), None
        return times, jacobian if with_jacobian else None

    results = list(parallel_map(trace_slice, range(len(fields))))
    jacobians = [jacobian for _, jacobian in results if jacobian is not None]
    return np.stack([times for times, _ in results]), jacobians
