"""Travel times, paths and Jacobians of a ray table in sound-speed fields."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray, IntArray, RecordArray
from oat_na.core.grid import Grid, build_interpolation_matrix
from oat_na.core.rays import Rays
from oat_na.execution.threads import call_cancellable
from oat_na.raytracing.bounces import Bounces
from oat_na.raytracing.compilation import kernel
from oat_na.raytracing.earth_flattening import compute_speed_factors, flatten_depths
from oat_na.raytracing.eigenray_search import FIRST_AMPLITUDE, find_arrivals, trace_paths
from oat_na.raytracing.fans import group_into_fans
from oat_na.raytracing.integrator import build_cells
from oat_na.raytracing.jacobian import compute_endpoint_slowness, compute_jacobian, group_vertices

# Minimum amplitude, relative to spherical spreading (−20 dB), of an arrival that a picker is
# assumed to detect.
STRONG_AMPLITUDE = 0.1
# The same limit (−46 dB) for a list of all eigenrays. It rejects discontinuities of the wavefront.
WEAK_AMPLITUDE = 0.005
# Minimum distance of an instrument from the surface, the bottom and the other end of its ray, where
# the eigenray search is degenerate. It changes a travel time by about 0.1 µs.
BOUNDARY_EPSILON_M = 1e-4
# The time residual of any arrival but the first strong one is multiplied by this factor and
# increased by this penalty. Otherwise an outlier would often be matched to a weak arrival.
SECONDARY_ARRIVAL_FACTOR = 5
SECONDARY_ARRIVAL_PENALTY_S = 1e-4
# A search that was this fast need not be cancellable next time, which saves starting a thread.
MAX_UNCANCELLABLE_DURATION_S = 0.1


@dataclass(frozen=True)
class TracedRays:
    """The linearization of some rays.

    Attributes
    ----------
    times, jacobian
        As from `Tracer.linearize`.
    slowness
        (ray, source or receiver, range or depth) slowness in s/m, in the direction of travel; zero
        for a ray with no arrival. ∂t/∂(receiver position) is `slowness[:, 1]`, and ∂t/∂(source
        position) is `-slowness[:, 0]`. Each vector is the mean over one integration step, so its
        direction is accurate to a few mrad.
    paths
        On a section: their vertices and offsets, and the flattened bottom depth as a function.
    """

    times: FloatArray
    jacobian: csr_array
    slowness: FloatArray
    paths: tuple[RecordArray, IntArray, Callable[[FloatArray], FloatArray]] | None = None

    def find_bounces(self) -> Bounces:
        assert self.paths is not None
        vertices, offsets, get_bottom_depth = self.paths
        return Bounces.from_paths(vertices, offsets, get_bottom_depth(vertices["r"]))


class Tracer:
    """Eigenray tracer for one ray table and any number of sound-speed fields on one grid.

    The bottom is the grid's bathymetry or, without one, its deepest node. A tracer is thread-safe.

    Parameters
    ----------
    grid : Grid
        The grid of the fields.
    rays : Rays
        The endpoints and bounce counts of the rays.
    min_amplitude : float
        Arrivals with a smaller amplitude, relative to spherical spreading, are ignored.
    max_bottom_bounces : int
        The limit for rays whose number of bottom bounces is `ANY_COUNT`.
    oversampling : int
        Multiplies the initial number of launch angles, to resolve finer structure of the wavefront.
    """

    def __init__(
        self,
        grid: Grid,
        rays: Rays,
        min_amplitude: float = STRONG_AMPLITUDE,
        max_bottom_bounces: int = 2,
        oversampling: int = 1,
    ) -> None:
        self.grid, self.rays, self.min_amplitude = grid, rays, min_amplitude
        self._strong_amplitudes = np.where(rays.is_first, FIRST_AMPLITUDE, STRONG_AMPLITUDE)
        self._oversampling, self._search_duration = oversampling, np.inf

        # The tracer's levels start at the surface, where they repeat the grid's top level.
        depths = np.union1d(0.0, grid.depths)
        self._depths = flatten_depths(depths, rays.flat_earth)
        self._speed_factors = compute_speed_factors(depths, rays.flat_earth)
        self._level_indices = np.searchsorted(grid.depths, depths)
        node_indices = np.arange(grid.size, dtype=np.int32).reshape(grid.shape)
        self._node_indices = node_indices.take(self._level_indices, axis=1)

        # Its ranges include the bathymetry's, so that the bottom is linear in each column of cells.
        self._ranges = grid.ranges
        if grid.bathymetry is not None:
            self._ranges = np.union1d(grid.ranges, grid.bottom_ranges)
        self._bathymetry: FloatArray
        if grid.bathymetry is None and rays.is_simple.all():
            self._bathymetry = np.zeros((0, 2))  # selects the fast path of `integrate_rays`
        else:
            self._bathymetry = _tabulate_bathymetry(grid, self._ranges, rays.flat_earth)

        adjusted_rays = replace(rays, endpoints=_adjust_endpoints(grid, rays))
        max_slope = np.abs(self._bathymetry[:, 1]).max(initial=0)
        self._fans, self._targets = group_into_fans(
            adjusted_rays, max_bottom_bounces, self._depths[-1], max_slope
        )

    def compute_times(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> FloatArray:
        """Compute the travel time of each ray.

        Parameters
        ----------
        speed : FloatArray
            (range, depth) sound speed in m/s.
        reference_times : FloatArray, optional
            A time in s for each ray, which selects among several arrivals. The first strong
            arrival is used, unless another one is much closer to this time. Missing and NaN
            times count as zero.

        Returns
        -------
        FloatArray
            Travel times in s; NaN for a ray with no arrival.
        """
        _, arrivals = self._search_eigenrays(self._flatten_speed(speed))
        return self._scatter_times(self._select_arrivals(arrivals, reference_times))

    def find_arrivals(self, speed: FloatArray) -> RecordArray:
        """Find all arrivals of every ray.

        Parameters
        ----------
        speed : FloatArray
            (range, depth) sound speed in m/s.

        Returns
        -------
        RecordArray
            Unordered array of `eigenray_search.ARRIVAL`.
        """
        _, arrivals = self._search_eigenrays(self._flatten_speed(speed))
        return arrivals

    def linearize(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> tuple[FloatArray, csr_array]:
        """Compute the travel times and their Jacobian.

        Parameters
        ----------
        speed, reference_times
            As for `compute_times`.

        Returns
        -------
        times : FloatArray
            Travel times in s; NaN for a ray with no arrival.
        jacobian : csr_array
            (ray, node) derivatives in s per m/s. The row of a ray with no arrival is empty.
        """
        speed = self._flatten_speed(speed)
        times, paths, path_offsets = self._trace_paths(speed, reference_times)
        return times, self._compute_jacobian(speed, paths, path_offsets, current=False)

    def linearize_with_current(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> tuple[FloatArray, csr_array, csr_array]:
        """Add to `linearize` the Jacobian by the current towards increasing range."""
        speed = self._flatten_speed(speed)
        times, paths, path_offsets = self._trace_paths(speed, reference_times)
        by_speed, by_current = (
            self._compute_jacobian(speed, paths, path_offsets, current) for current in (False, True)
        )
        return times, by_speed, by_current

    def trace_rays(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> TracedRays:
        """Linearize each ray of the table. The parameters are those of `compute_times`."""
        speed = self._flatten_speed(speed)
        return self._linearize_paths(speed, *self._trace_paths(speed, reference_times))

    def trace_arrivals(self, speed: FloatArray) -> tuple[RecordArray, TracedRays]:
        """Return the result of `find_arrivals`, and the linearization of each arrival."""
        speed = self._flatten_speed(speed)
        cells, arrivals = self._search_eigenrays(speed)
        vertices = self._call_kernel(trace_paths, cells, self._bathymetry, self._fans, arrivals)
        paths = group_vertices(vertices, np.arange(len(arrivals)), len(arrivals))
        return arrivals, self._linearize_paths(speed, arrivals["time"].copy(), *paths)

    def compute_paths(
        self, speed: FloatArray, reference_times: FloatArray | None = None
    ) -> list[FloatArray]:
        """Compute the path of each ray.

        Parameters
        ----------
        speed, reference_times
            As for `compute_times`.

        Returns
        -------
        list of FloatArray
            For each ray, the (vertex, 3) range in m, earth-flattened depth in m and time in s.
            A ray with no arrival has no vertices.
        """
        _, paths, path_offsets = self._trace_paths(self._flatten_speed(speed), reference_times)
        vertices = np.column_stack([paths["r"], paths["z"], paths["time"]])
        return np.split(vertices, path_offsets[1:-1])

    def _flatten_speed(self, speed: FloatArray) -> FloatArray:
        """Return the earth-flattened sound speed on the tracer's levels."""
        return np.ascontiguousarray(speed[:, self._level_indices] * self._speed_factors)

    def _search_eigenrays(self, speed: FloatArray) -> tuple[RecordArray, RecordArray]:
        """Return the cells of the earth-flattened `speed`, and all arrivals in it."""
        if self.grid.bathymetry is not None:
            speed = build_interpolation_matrix(self.grid.ranges, self._ranges) @ speed
        cells = build_cells(self._ranges, self._depths, speed)
        start_time = time.perf_counter()
        arrivals = self._call_kernel(
            find_arrivals,
            cells,
            self._bathymetry,
            speed,
            self._fans,
            self._targets,
            self.min_amplitude,
            self._oversampling,
        )
        self._search_duration = time.perf_counter() - start_time
        return cells, arrivals

    def _call_kernel(self, function: Callable[..., RecordArray], *arguments: object) -> RecordArray:
        if self._search_duration < MAX_UNCANCELLABLE_DURATION_S:
            return function(*arguments, np.zeros(1, bool))
        return call_cancellable(function, *arguments)

    def _select_arrivals(
        self, arrivals: RecordArray, reference_times: FloatArray | None
    ) -> RecordArray:
        """Return at most one arrival for each ray."""
        if reference_times is None:
            reference_times = np.zeros(len(self.rays))
        else:
            reference_times = np.nan_to_num(reference_times)
        return arrivals[_match_arrivals(arrivals, reference_times, self._strong_amplitudes)]

    def _scatter_times(self, arrivals: RecordArray) -> FloatArray:
        """Return the times of the selected `arrivals` in the order of the ray table."""
        times = np.full(len(self.rays), np.nan)
        times[arrivals["ray_index"]] = arrivals["time"]
        return times

    def _trace_paths(
        self, speed: FloatArray, reference_times: FloatArray | None
    ) -> tuple[FloatArray, RecordArray, IntArray]:
        """Return the travel times, followed by the result of `group_vertices`."""
        cells, arrivals = self._search_eigenrays(speed)
        arrivals = self._select_arrivals(arrivals, reference_times)
        vertices = self._call_kernel(trace_paths, cells, self._bathymetry, self._fans, arrivals)
        paths, path_offsets = group_vertices(vertices, arrivals["ray_index"].copy(), len(self.rays))
        return self._scatter_times(arrivals), paths, path_offsets

    def _linearize_paths(
        self, speed: FloatArray, times: FloatArray, paths: RecordArray, path_offsets: IntArray
    ) -> TracedRays:
        def get_bottom_depth(ranges: FloatArray) -> FloatArray:
            return flatten_depths(self.grid.get_bottom_depth(ranges), self.rays.flat_earth)

        jacobian = self._compute_jacobian(speed, paths, path_offsets, current=False)
        return TracedRays(
            times,
            jacobian,
            compute_endpoint_slowness(paths, path_offsets),
            (paths, path_offsets, get_bottom_depth),
        )

    def _compute_jacobian(
        self, speed: FloatArray, paths: RecordArray, path_offsets: IntArray, current: bool
    ) -> csr_array:
        csr_arrays = compute_jacobian(
            paths,
            path_offsets,
            self.grid.ranges,
            self._depths,
            speed,
            self._node_indices,
            self._speed_factors,
            current,
        )
        return csr_array(csr_arrays, shape=(len(path_offsets) - 1, self.grid.size))


def _tabulate_bathymetry(grid: Grid, ranges: FloatArray, flat_earth: bool) -> FloatArray:
    """Return the intercept in m and the slope of the bottom depth in each column of cells."""
    # The bottom is raised so that rays reflect from it before they leave the deepest cell.
    depths = flatten_depths(grid.get_bottom_depth(ranges), flat_earth) - BOUNDARY_EPSILON_M / 2
    slopes = np.pad(np.diff(depths) / np.diff(ranges), 1)  # level in the two outer columns
    left_indices = np.r_[0, np.arange(len(depths))]
    intercepts = depths[left_indices] - slopes * ranges[left_indices]
    return np.column_stack([intercepts, slopes])


def _adjust_endpoints(grid: Grid, rays: Rays) -> FloatArray:
    """Return the earth-flattened endpoints, moved by `BOUNDARY_EPSILON_M` where degenerate."""
    endpoints = rays.endpoints.copy()
    ranges, depths = endpoints[:, ::2], endpoints[:, 1::2]  # views, of (ray, source or receiver)
    max_depths = grid.get_bottom_depth(ranges) - BOUNDARY_EPSILON_M
    depths[:] = flatten_depths(depths.clip(BOUNDARY_EPSILON_M, max_depths), rays.flat_earth)
    same_range = np.abs(ranges[:, 0] - ranges[:, 1]) < BOUNDARY_EPSILON_M
    same_depth = np.abs(depths[:, 0] - depths[:, 1]) < BOUNDARY_EPSILON_M
    ranges[same_range & (same_depth | ~rays.is_simple), 1] += 2 * BOUNDARY_EPSILON_M
    return endpoints


@kernel
def _match_arrivals(
    arrivals: RecordArray, reference_times: FloatArray, strong_amplitudes: FloatArray
) -> IntArray:
    """Return, for each ray with arrivals, the index of the best match to its reference time."""
    ray_count = len(reference_times)
    first_strong_times = np.full(ray_count, np.inf)
    for arrival in arrivals:
        if arrival.amplitude >= strong_amplitudes[arrival.ray_index]:
            ray_index = arrival.ray_index
            first_strong_times[ray_index] = min(first_strong_times[ray_index], arrival.time)
    best_indices, min_costs = np.full(ray_count, -1), np.full(ray_count, np.inf)
    for arrival_index, arrival in enumerate(arrivals):
        ray_index = arrival.ray_index
        cost = abs(arrival.time - reference_times[ray_index])
        if arrival.time != first_strong_times[ray_index]:
            cost = SECONDARY_ARRIVAL_FACTOR * cost + SECONDARY_ARRIVAL_PENALTY_S
        if cost < min_costs[ray_index]:
            best_indices[ray_index], min_costs[ray_index] = arrival_index, cost
    return best_indices[best_indices >= 0]
