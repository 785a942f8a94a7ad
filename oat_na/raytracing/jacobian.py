"""Derivatives of travel times along traced paths.

By Fermat's principle ∂t/∂cₙ = −∫ φₙ/c² ds, where φₙ is the bilinear basis function of grid node n
and the integral runs along the unperturbed ray. For a horizontal current u, ∂t/∂uₙ = −∫ φₙ/c² dr.
The derivative by the receiver's position is the slowness vector there, and the derivative by the
source's position is minus the slowness vector at the source.
"""

import numpy as np

from oat_na.core.arrays import FloatArray, IntArray, RecordArray
from oat_na.raytracing.compilation import kernel, subkernel

# Shorter segments, such as the zero-length step of a ray that starts on a cell boundary, have no
# numerically reliable direction.
MIN_SEGMENT_DURATION_S = 1e-6


@kernel
def group_vertices(
    vertices: RecordArray, ray_indices: IntArray, ray_count: int
) -> tuple[RecordArray, IntArray]:
    """Sort interleaved vertices by ray, with a stable counting sort.

    Parameters
    ----------
    vertices : RecordArray
        Array of `VERTEX`.
    ray_indices : IntArray
        The index in the ray table of each shot.
    ray_count : int
        Length of the ray table.

    Returns
    -------
    paths : RecordArray
        The sorted vertices.
    path_offsets : IntArray
        The path of ray i is `paths[path_offsets[i]:path_offsets[i + 1]]`.
    """
    vertex_counts = np.zeros(ray_count + 1, np.int64)
    for vertex in vertices:
        vertex_counts[ray_indices[vertex.shot_index] + 1] += 1
    path_offsets = np.cumsum(vertex_counts)
    paths, cursors = np.empty_like(vertices), path_offsets.copy()
    for vertex in vertices:
        ray_index = ray_indices[vertex.shot_index]
        paths[cursors[ray_index]] = vertex
        cursors[ray_index] += 1
    return paths, path_offsets


@kernel
def compute_jacobian(
    paths: RecordArray,
    path_offsets: IntArray,
    ranges: FloatArray,
    depths: FloatArray,
    speed: FloatArray,
    node_indices: IntArray,
    speed_factors: FloatArray,
    current: bool,
) -> tuple[FloatArray, IntArray, IntArray]:
    """Compute the sparse (ray, node) Jacobian of the travel times, in s per m/s.

    Parameters
    ----------
    paths, path_offsets
        The result of `group_vertices`.
    ranges, depths : FloatArray
        The coordinates of `speed` in m, after earth flattening.
    speed : FloatArray
        (range, depth) sound speed in m/s, after earth flattening.
    node_indices : IntArray
        (range, depth) column of the Jacobian to which each element of `speed` belongs.
    speed_factors : FloatArray
        The earth-flattening factor that `speed` includes at each depth.
    current : bool
        Differentiate by the current towards increasing range, instead of the sound speed.

    Returns
    -------
    data, indices, indptr
        The arrays of a CSR matrix.
    """
    data, indices = np.empty(4 * len(paths)), np.empty(4 * len(paths), node_indices.dtype)
    indptr = np.zeros(len(path_offsets), node_indices.dtype)
    entry_indices = np.full(speed.size, -1)  # each node's most recent index in `data`
    entry_count = left = top = 0
    for ray_index in range(len(path_offsets) - 1):
        for vertex_index in range(path_offsets[ray_index] + 1, path_offsets[ray_index + 1]):
            start, end = paths[vertex_index - 1], paths[vertex_index]
            left, right, u, du = _locate_segment(ranges, left, start.r, end.r)
            top, bottom, v, dv = _locate_segment(depths, top, start.z, end.z)
            # The means along the segment of u·v, and of the four bilinear basis functions.
            uv = u * v + du * dv / 12
            weights = (1 - u - v + uv, v - uv, u - uv, uv)
            corners = ((left, top), (left, bottom), (right, top), (right, bottom))
            mean_speed = 0.0
            for corner in range(4):
                mean_speed += weights[corner] * speed[corners[corner]]
            if current:
                derivative = (start.r - end.r) / mean_speed**2
            else:
                derivative = (start.time - end.time) / mean_speed
            for corner in range(4):
                node = node_indices[corners[corner]]
                if entry_indices[node] < indptr[ray_index]:  # the node is new to this row
                    entry_indices[node] = entry_count
                    indices[entry_count], data[entry_count] = node, 0.0
                    entry_count += 1
                level = corners[corner][1]
                data[entry_indices[node]] += derivative * weights[corner] * speed_factors[level]
        indptr[ray_index + 1] = entry_count
    return data[:entry_count], indices[:entry_count], indptr


@subkernel
def _locate_segment(
    axis: FloatArray, index: int, start: float, end: float
) -> tuple[int, int, float, float]:
    """Find the interval of `axis` that contains a segment, by linear search from `index`.

    Return the interval's two node indices, then the segment's midpoint and signed length as
    fractions of the interval. Outside the axis, both indices are those of the nearest node.
    """
    midpoint = 0.5 * (start + end)
    if midpoint <= axis[0]:
        return 0, 0, 0.0, 0.0
    if midpoint >= axis[-1]:
        return len(axis) - 1, len(axis) - 1, 0.0, 0.0
    while midpoint < axis[index]:
        index -= 1
    while midpoint > axis[index + 1]:
        index += 1
    inverse_width = 1 / (axis[index + 1] - axis[index])
    return index, index + 1, (midpoint - axis[index]) * inverse_width, (end - start) * inverse_width


@kernel
def compute_endpoint_slowness(paths: RecordArray, path_offsets: IntArray) -> FloatArray:
    """Compute the slowness vector at both ends of each path, from its first and last segment.

    Parameters
    ----------
    paths, path_offsets
        The result of `group_vertices`.

    Returns
    -------
    FloatArray
        (ray, source or receiver, range or depth) slowness in s/m; zero for an empty path.
    """
    slowness = np.zeros((len(path_offsets) - 1, 2, 2))
    for ray_index in range(len(path_offsets) - 1):
        first, last = path_offsets[ray_index] + 1, path_offsets[ray_index + 1] - 1
        search_ranges = ((first, last + 1, 1), (last, first - 1, -1))
        for endpoint, (start, stop, step) in enumerate(search_ranges):
            for vertex_index in range(start, stop, step):
                previous, vertex = paths[vertex_index - 1], paths[vertex_index]
                dr, dz = vertex.r - previous.r, vertex.z - previous.z
                dt = vertex.time - previous.time
                if dt > MIN_SEGMENT_DURATION_S:
                    slowness[ray_index, endpoint, 0] = dr * dt / (dr**2 + dz**2)
                    slowness[ray_index, endpoint, 1] = dz * dt / (dr**2 + dz**2)
                    break
    return slowness
