"""Distances, bearings and geodesics on the WGS 84 ellipsoid.

Longitudes and latitudes are in degrees. Bearings are in radians, clockwise from north.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
lazy import pyproj

from oat_na.core.arrays import FloatArray

GEOGRAPHIC_AXES = ("longitude", "latitude")


def compute_geodesic(
    longitude0: ArrayLike, latitude0: ArrayLike, longitude1: ArrayLike, latitude1: ArrayLike
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Solve the inverse geodesic problem: the shortest path between two points.

    Parameters
    ----------
    longitude0, latitude0 : array_like
        Start points, in degrees.
    longitude1, latitude1 : array_like
        End points, in degrees. All four arguments are broadcast together.

    Returns
    -------
    distance : ndarray
        Length of each geodesic, in metres.
    start_bearing, end_bearing : ndarray
        Direction of travel at the start and at the end, in radians from -π to π.
    """
    shape, (x0, y0, x1, y1) = _broadcast_and_flatten(longitude0, latitude0, longitude1, latitude1)
    start_bearing, end_bearing, distance = _get_ellipsoid().inv(
        x0, y0, x1, y1, return_back_azimuth=False
    )
    return (
        np.reshape(distance, shape),
        np.radians(start_bearing).reshape(shape),
        np.radians(end_bearing).reshape(shape),
    )


def compute_destination(
    longitude: ArrayLike, latitude: ArrayLike, bearing: ArrayLike, distance: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """Solve the direct geodesic problem: the point at a distance along an initial bearing.

    Parameters
    ----------
    longitude, latitude : array_like
        Start points, in degrees.
    bearing : array_like
        Direction of travel at the start, in radians.
    distance : array_like
        Distance along the geodesic, in metres. All four arguments are broadcast together.

    Returns
    -------
    longitude, latitude : ndarray
        End points, in degrees, with longitudes from -180 to 180.
    """
    shape, (x, y, azimuth, length) = _broadcast_and_flatten(
        longitude, latitude, np.degrees(bearing), distance
    )
    end_longitude, end_latitude, _ = _get_ellipsoid().fwd(x, y, azimuth, length)
    return np.reshape(end_longitude, shape), np.reshape(end_latitude, shape)


def project_to_plane(positions: FloatArray, origin: FloatArray) -> FloatArray:
    """Convert (…, 2) longitudes and latitudes to metres east and north of `origin`.

    The projection is azimuthal equidistant: distances and bearings from the origin are exact.
    """
    distance, bearing, _ = compute_geodesic(origin[0], origin[1], *np.moveaxis(positions, -1, 0))
    return np.stack([distance * np.sin(bearing), distance * np.cos(bearing)], axis=-1)


def project_from_plane(points: FloatArray, origin: FloatArray) -> FloatArray:
    """Invert `project_to_plane`."""
    east, north = np.moveaxis(points, -1, 0)
    bearing, distance = np.arctan2(east, north), np.hypot(east, north)
    return np.stack(compute_destination(origin[0], origin[1], bearing, distance), axis=-1)


def compute_metres_per_degree(latitude: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Compute the local lengths of one degree of longitude and of latitude.

    east = N cos φ · π/180 and north = M · π/180, where N = a / √(1 − e² sin² φ) and
    M = N³ (1 − e²) / a² are the prime-vertical and meridional radii of curvature.

    Parameters
    ----------
    latitude : array_like
        Latitude φ, in degrees.

    Returns
    -------
    east, north : ndarray
        Metres per degree of longitude, and metres per degree of latitude.
    """
    ellipsoid = _get_ellipsoid()
    angle = np.radians(np.asarray(latitude, dtype=float))
    prime_vertical_radius = ellipsoid.a / np.sqrt(1 - ellipsoid.es * np.sin(angle) ** 2)
    meridional_radius = prime_vertical_radius**3 * (1 - ellipsoid.es) / ellipsoid.a**2
    return np.radians(prime_vertical_radius * np.cos(angle)), np.radians(meridional_radius)


@cache
def _get_ellipsoid() -> pyproj.Geod:
    return pyproj.Geod(ellps="WGS84")


def _broadcast_and_flatten(*arguments: ArrayLike) -> tuple[tuple[int, ...], list[FloatArray]]:
    """Return the broadcast shape, and each argument as the flat float64 array that pyproj needs."""
    arrays = np.broadcast_arrays(*(np.asarray(argument, dtype=float) for argument in arguments))
    return arrays[0].shape, [array.flatten() for array in arrays]
