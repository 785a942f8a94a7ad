"""The ray table: the two instruments and the path label of each ray."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from oat_na.core.arrays import BoolArray, FloatArray, IntArray
from oat_na.core.constants import EARTH_RADIUS
from oat_na.core.geodesy import GEOGRAPHIC_AXES

ROLES = ("source", "receiver")
PATHS = ("direct", "surface")  # indexed by the number of surface bounces
COUNT_VARIABLES = ("surface_bounces", "bottom_bounces", "ray_id")
ANY_COUNT = -1  # a bounce count that matches every ray
FIRST_COUNT = -2  # the same, for the path "first": the earliest strong arrival
PATH_COUNTS = {"direct": (0, 0), "surface": (1, 0), "first": (FIRST_COUNT, FIRST_COUNT)}
POSITION_TOLERANCE_M = 0.01  # changes a travel time by at most 7 µs, far below any pick's noise
MAX_TRANSCEIVER_SIZE_M = 5.0  # between the source and the hydrophone of one instrument
LABEL_DISTANCE_M = 1e9  # separates rays with different counts in a nearest-neighbour search


@dataclass(frozen=True, eq=False)
class Rays:
    """A table of rays. An axis called "end" has the source first and the receiver second.

    Attributes
    ----------
    endpoints
        (ray, 4): the range and depth of the source, then of the receiver, in metres, in the
        vertical plane of the ray.
    counts
        (ray, 3): the columns `COUNT_VARIABLES`. A `ray_id` of ±n means n turning points, bounces
        included, with + for an upward launch; 0 matches any ray.
    flat_earth
        Whether travel times ignore the earth's curvature.
    positions
        (ray, end, 3): the two horizontal coordinates and the depth of each instrument. The second
        coordinate is zero if `axes` has one name.
    axes
        The names of the horizontal coordinates: ("range",), ("x",), ("x", "y") in metres, or
        ("longitude", "latitude") in degrees.
    bearings
        (ray, end): the direction of increasing range at each end, in radians clockwise from the
        second horizontal axis.
    instrument_ids
        (ray, end): indices into `instrument_labels`.
    instrument_labels
        The labels of the sources, and those of the receivers.
    """

    endpoints: FloatArray
    counts: IntArray
    flat_earth: bool
    positions: FloatArray
    axes: tuple[str, ...]
    bearings: FloatArray
    instrument_ids: IntArray
    instrument_labels: tuple[np.ndarray, ...]

    @classmethod
    def from_section(cls, endpoints: FloatArray, counts: IntArray, flat_earth: bool) -> Rays:
        """Build rays on one section, with one instrument for each distinct position."""
        positions = np.insert(endpoints.reshape(-1, 2, 2), 1, 0.0, axis=2)
        ids = [np.unique(end, axis=0, return_inverse=True)[1] for end in positions.swapaxes(0, 1)]
        labels = tuple(np.unique(role_ids) for role_ids in ids)
        bearings = np.full((len(endpoints), 2), np.pi / 2)
        return cls(
            endpoints, counts, flat_earth, positions, ("range",), bearings, np.stack(ids, 1), labels
        )

    def __len__(self) -> int:
        return len(self.endpoints)

    def __getitem__(self, index: IntArray | BoolArray) -> Rays:
        return replace(
            self,
            endpoints=self.endpoints[index],
            counts=self.counts[index],
            positions=self.positions[index],
            bearings=self.bearings[index],
            instrument_ids=self.instrument_ids[index],
        )

    @property
    def on_section(self) -> bool:
        """Whether all rays lie in one vertical plane and share its range axis."""
        return len(self.axes) == 1

    @property
    def bounces(self) -> IntArray:
        """The number of surface bounces of each ray."""
        return self.counts[:, 0]

    @property
    def is_simple(self) -> BoolArray:
        """Whether each ray is one of `PATHS`."""
        return ~self.counts[:, 1:].any(axis=1) & (self.bounces >= 0) & (self.bounces < len(PATHS))

    @property
    def is_first(self) -> BoolArray:
        """Whether each ray has the path "first"."""
        return self.bounces == FIRST_COUNT

    @property
    def is_backward(self) -> BoolArray:
        """Whether each ray heads for lesser x, longitude or range; or else for lesser y."""
        first, second = (self.positions[:, 1, :2] - self.positions[:, 0, :2]).T
        return (first < 0) | ((first == 0) & (second < 0))

    @property
    def chords(self) -> FloatArray:
        """(range, depth) vectors to each receiver, or to its image for a "surface" path."""
        source_range, source_depth, receiver_range, receiver_depth = self.endpoints.T
        image_depth = receiver_depth * (-1.0) ** (self.bounces * self.is_simple)
        return np.stack([receiver_range - source_range, image_depth - source_depth], axis=1)

    @property
    def lengths(self) -> FloatArray:
        """The length of each chord, in metres."""
        return np.hypot(*self.chords.T)

    @property
    def cartesian_ends(self) -> FloatArray:
        """(ray, end, 4): three coordinates of each instrument's site and its depth, in metres."""
        first, second, depth = np.moveaxis(self.positions, 2, 0)
        if self.axes != GEOGRAPHIC_AXES:
            return np.stack([first, second, 0 * depth, depth], axis=2)
        longitude, latitude = np.radians(first), np.radians(second)
        x, y = np.cos(latitude) * [np.cos(longitude), np.sin(longitude)]
        return np.stack([*EARTH_RADIUS * np.array([x, y, np.sin(latitude)]), depth], axis=2)

    def drop_duplicates(self) -> tuple[Rays, IntArray]:
        """Return the distinct rays, and the index of each of these rays among them."""
        horizontal = self.positions[..., :2].reshape(len(self), 4)
        keys = np.column_stack([self._build_points(), horizontal, self.instrument_ids])
        _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self[first], inverse.ravel()

    def release_counts(self) -> Rays:
        """Return rays between the same ends that accept every eigenray."""
        return replace(self, counts=np.tile([ANY_COUNT, ANY_COUNT, 0], (len(self), 1)))

    def drop_moved(self) -> Rays:
        """Keep the first ray of each path between two instruments, which may move later."""
        keys = np.column_stack([self.instrument_ids, self.counts])
        return self[np.sort(np.unique(keys, axis=0, return_index=True)[1])]

    def find_nearest(
        self, others: Rays, reverse: bool = False, in_plane: bool = True
    ) -> tuple[IntArray, FloatArray]:
        """Find the nearest of these rays to each of `others`.

        Parameters
        ----------
        others
            The rays to look up.
        reverse
            Look up each of `others` as if it ran from its receiver to its source.
        in_plane
            Compare the endpoints in the vertical plane of each ray, and not in three dimensions.

        Returns
        -------
        index : ndarray
            The index of the nearest ray.
        distance : ndarray
            The largest difference between their endpoint coordinates, in metres.
        """
        own, points = self._build_points(False, in_plane), others._build_points(reverse, in_plane)
        index = np.asarray(KDTree(own).query(points)[1])
        return index, np.abs(own[index] - points).max(axis=1)

    def describe_ray(self, index: int) -> str:
        """Describe one ray for an error message."""
        (r0, z0, r1, z1), (surface, bottom, ray_id) = self.endpoints[index], self.counts[index]
        if self.is_simple[index]:
            label = f"{PATHS[surface]} ray"
        elif self.is_first[index]:
            label = "first arrival"
        elif ray_id:
            label = f"ray {ray_id:+d}"
        else:
            label = f"ray with {surface} surface and {bottom} bottom bounces"
        sites = [f"range {r0:.7g} m", f"range {r1:.7g} m"]
        if not self.on_section:
            sites = [
                ", ".join(f"{axis} {value:.9g}" for axis, value in zip(self.axes, end, strict=True))
                for end in self.positions[index, :, :2]
            ]
        return f"the {label} from ({sites[0]}, depth {z0:.7g} m) to ({sites[1]}, depth {z1:.7g} m)"

    def _build_points(self, reverse: bool = False, in_plane: bool = True) -> FloatArray:
        ends = self.endpoints.reshape(-1, 2, 2) if in_plane else self.cartesian_ends
        counts = self.counts
        if reverse:  # after an even number of turning points, the reverse launch has the other sign
            ends, counts = ends[:, ::-1], counts.copy()
            counts[:, 2] *= np.where(counts[:, 2] % 2, 1, -1)
        return np.column_stack([ends[:, 0], ends[:, 1], LABEL_DISTANCE_M * counts])


def build_path_counts(bounces: IntArray) -> IntArray:
    """Build the `Rays.counts` of rays whose paths are `PATHS[bounces]`."""
    return np.outer(bounces, [1, 0, 0]).astype(np.int64)
