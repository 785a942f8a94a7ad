"""Bellhop's environment files: .env, with .ssp for a section and .bty for bathymetry.

The files give ranges in km, and depths in m. They are read statement by statement as Bellhop reads
them. A feature that changes travel times, and that the tracer does not model, is refused.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.grid import insert_crossings
from oat_na.core.rays import PATHS, POSITION_TOLERANCE_M
from oat_na.io.formats.bellhop_profiles import resample_profile
from oat_na.io.formats.list_directed import ListDirectedParser
from oat_na.io.text_files import find_companion_file, get_format_suffix

ENVIRONMENT_SUFFIXES = (".env", ".ssp", ".bty")
METRES_PER_KM = 1e3
DEPTH_TOLERANCE_M = 1.2e-5  # Bellhop ends a profile at the level that is this close to the bottom
DEFAULT_SPEED = 1500.0  # m/s, of a first level that gives none
# The numbers on the line that follows each type of boundary: a half-space, or a grain size.
BOUNDARY_PARAMETER_COUNTS = {"A": 6, "G": 2, **dict.fromkeys("VRFWP", 0)}
BOUNDARY_FILE_FLAGS, LEVEL_BOUNDARY_FLAGS = "~*", "-_ "
# The written bottom is a sand-like half-space: compressional and shear speed in m/s, density in
# g/cm³, and attenuation in dB per wavelength. It affects amplitudes, but not travel times.
BOTTOM_PROPERTIES = "1600.0 0.0 1.8 0.8"
STEP_LENGTH_M = 10.0  # of Bellhop's integrator; its default, a tenth of the depth, is too coarse


def read_env(path: Path) -> xr.Dataset:
    """Read a .env file, and the .ssp and .bty files with the same stem that it refers to.

    Parameters
    ----------
    path : Path
        The .env or .ssp file.

    Returns
    -------
    xr.Dataset
        The field and the geometry; see `build_environment_dataset`.
    """
    env_path = find_companion_file(path, ".env") if get_format_suffix(path) == ".ssp" else path
    parser = ListDirectedParser(env_path)
    parser.read_string()  # title
    parser.read_numbers("the frequency", 1)
    if (medium_count := parser.read_count("media")) != 1:
        raise parser.build_error(f"has {medium_count} media, but Bellhop allows only 1")
    profile_type, surface_type, has_altimetry = _read_top_options(parser)
    initial_speed = _read_boundary_parameters(parser, surface_type)
    profile = _read_profile(parser, profile_type, initial_speed)
    max_depth = float(profile["depth"][-1])
    if has_altimetry:
        _check_altimetry(find_companion_file(env_path, ".ati"))
    bathymetry = _read_bottom(parser, max_depth)
    instruments = _read_instruments(parser, max_depth)

    if profile_type == "Q":
        field = _read_ssp(find_companion_file(env_path, ".ssp"), profile["depth"].values)
    else:
        field = profile if profile_type == "C" else resample_profile(profile, profile_type)
    return build_environment_dataset(field, bathymetry, *instruments)


def _check_option(
    parser: ListDirectedParser, name: str, letter: str, allowed: Iterable[str]
) -> None:
    if letter not in allowed:
        raise parser.build_error(
            f"the {name} is {letter!r}, and must be one of {', '.join(map(repr, allowed))}"
        )


def _read_top_options(parser: ListDirectedParser) -> tuple[str, str, bool]:
    """Return the profile type, the surface type and whether there is an .ati file."""
    options = parser.read_string().ljust(6)
    profile_type, surface_type, _attenuation_unit, absorption, altimetry, beam_option = list(
        options[:6]
    )
    if profile_type == "H":
        raise parser.build_error("the profile type 'H', a Bellhop3D volume, is not supported")
    _check_option(parser, "profile type", profile_type, "CNSPQA")
    _check_option(parser, "surface type", surface_type, BOUNDARY_PARAMETER_COUNTS)
    _check_option(parser, "volume attenuation option", absorption, "TFB ")
    _check_option(parser, "altimetry option", altimetry, BOUNDARY_FILE_FLAGS + LEVEL_BOUNDARY_FLAGS)
    _check_option(parser, "sixth top option", beam_option, "I ")
    if absorption == "F":
        parser.read_numbers("the Francois-Garrison parameters", 4, 4 * [0])
    elif absorption == "B":
        for _ in range(parser.read_count("biological layers", min_count=0)):
            parser.read_numbers("a biological layer", 5, 5 * [0])
    return profile_type, surface_type, altimetry in BOUNDARY_FILE_FLAGS


def _read_boundary_parameters(parser: ListDirectedParser, boundary_type: str) -> float:
    """Read a boundary's line, if any, and return the speed in m/s that a next level inherits."""
    count = BOUNDARY_PARAMETER_COUNTS[boundary_type]
    parameters = parser.read_numbers("the half-space", count, count * [DEFAULT_SPEED])
    if boundary_type == "G":
        return np.nan  # Bellhop derives a sediment's speed, which is invalid for water
    return parameters[1] if count else DEFAULT_SPEED


def _read_profile(parser: ListDirectedParser, profile_type: str, speed: float) -> xr.DataArray:
    """Read the profile. A level without a speed repeats the previous one, initially `speed`."""
    _point_count, _roughness, max_depth = parser.read_numbers("the bottom depth line", 3)
    if max_depth <= DEPTH_TOLERANCE_M:
        raise parser.build_error(f"the bottom depth is {max_depth:g} m, and must be positive")
    if profile_type == "A":
        return xr.DataArray([speed, speed], {"depth": [0, max_depth]})
    depths: list[float] = []
    speeds = []
    while not depths or depths[-1] < max_depth - DEPTH_TOLERANCE_M:
        # The other four columns are the shear speed, the density and two attenuations.
        depth, speed = parser.read_numbers("a profile level", 6, [speed, 0, 0, 0, 0])[:2]
        if not depths and abs(depth) > POSITION_TOLERANCE_M:
            raise parser.build_error(
                f"the profile starts at depth {depth:g} m, where Bellhop puts the surface; a "
                "surface away from depth 0 is not supported, so start the profile at 0"
            )
        if depths and not depths[-1] < depth <= max_depth + DEPTH_TOLERANCE_M:
            raise parser.build_error(
                f"depth {depth:.9g} m follows {depths[-1]:.9g} m, but the profile's depths must "
                f"increase and end at the bottom depth, {max_depth:.9g} m"
            )
        if not speed > 0:
            raise parser.build_error(f"the sound speed is {speed:g} m/s, and must be positive")
        depths.append(depth if depths else 0.0)
        speeds.append(speed)
    return xr.DataArray(speeds, {"depth": depths})


def _read_bottom(parser: ListDirectedParser, max_depth: float) -> FloatArray:
    """Read the bottom's lines and any .bty file, and return rows of range and depth in m."""
    options, roughness = parser.read_tokens(2)
    bottom_type, flag = list((options or "").ljust(2)[:2])
    _check_option(parser, "bottom type", bottom_type, BOUNDARY_PARAMETER_COUNTS)
    _check_option(parser, "bathymetry option", flag, BOUNDARY_FILE_FLAGS + LEVEL_BOUNDARY_FLAGS)
    parser.parse_number(roughness or "0", "the bottom's roughness")
    _read_boundary_parameters(parser, bottom_type)
    if flag not in BOUNDARY_FILE_FLAGS:
        return np.array([[0, max_depth]])
    path = find_companion_file(parser.path, ".bty")
    points, is_curvilinear = _read_boundary_file(path)
    check_bathymetry(points, is_curvilinear, max_depth, str(path))
    return points


def _check_altimetry(path: Path) -> None:
    points, _ = _read_boundary_file(path)
    if (max_offset := np.abs(points[:, 1]).max()) > POSITION_TOLERANCE_M:
        raise InputError(
            f"{path}: altimetry is not supported: it moves the surface by up to {max_offset:g} m "
            "from depth 0. Remove the fifth top option from the .env file to use a level surface"
        )


def _read_boundary_file(path: Path) -> tuple[FloatArray, bool]:
    """Return the rows of range and depth in m of a .bty or .ati file, and if it is curvilinear."""
    parser = ListDirectedParser(path)
    interpolation, line_format = list(parser.read_string().ljust(2)[:2])
    _check_option(parser, "interpolation type", interpolation, "LC")
    _check_option(parser, "format letter", line_format, "SL ")
    properties = 5 * [0] if line_format == "L" else []  # of the half-space
    rows: list[FloatArray] = []
    for _ in range(parser.read_count("points")):
        rows.append(parser.read_numbers("a point", 2 + len(properties), properties)[:2])
        if len(rows) > 1 and rows[-1][0] <= rows[-2][0]:
            raise parser.build_error(f"range {rows[-1][0]:g} km must exceed the previous range")
    return np.array(rows) * [METRES_PER_KM, 1], interpolation == "C"


def check_bathymetry(points: FloatArray, is_curvilinear: bool, max_depth: float, name: str) -> None:
    """Refuse a curved bottom, or one outside a profile that ends at `max_depth` in m."""
    depths = points[:, 1]
    if is_curvilinear and np.ptp(depths):
        raise InputError(
            f"{name}: curvilinear bathymetry (type 'C') is not supported; use linear "
            "interpolation (type 'L'), with more points where the bottom is curved"
        )
    if not 0 < depths.max() <= max_depth + DEPTH_TOLERANCE_M:
        raise InputError(
            f"{name}: the bathymetry reaches depth {depths.max():.9g} m, which must be below the "
            f"surface and not below the end of the sound-speed profile, {max_depth:.9g} m"
        )


def _read_instruments(
    parser: ListDirectedParser, max_depth: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the source depths, and each receiver's depth and range, in m."""
    source_depths = _read_vector(parser, "source depths").clip(0, max_depth)
    receiver_depths = _read_vector(parser, "receiver depths").clip(0, max_depth)
    receiver_ranges = METRES_PER_KM * _read_vector(parser, "receiver ranges")
    run_type = parser.read_string().ljust(7)
    if run_type[0].isdigit():  # the count of a further vector
        raise parser.build_error(
            "has a number in place of the run type; Bellhop3D and KRAKEN files are not supported"
        )
    _check_option(parser, "run type", run_type[0], "REISCAa")
    if run_type[6] == "S":
        raise parser.build_error("beam shift ('S', the seventh run type letter) is not supported")
    if run_type[4] != "I":
        return source_depths, *expand_receiver_grid(receiver_depths, receiver_ranges)
    if len(receiver_depths) != len(receiver_ranges):
        raise parser.build_error(
            f"an irregular grid pairs receiver depths with ranges, but there are "
            f"{len(receiver_depths)} depths and {len(receiver_ranges)} ranges"
        )
    return source_depths, receiver_depths, receiver_ranges


def _read_vector(parser: ListDirectedParser, name: str) -> FloatArray:
    """Read a count, then that many values or the ends of evenly spaced values, and sort them."""
    count = parser.read_count(name)
    values = parser.read_numbers(f"the list of {name}", count, (count - 1) * [np.nan])
    values = values[~np.isnan(values)]
    if len(values) not in (count, 2):
        raise parser.build_error(
            f"has {len(values)} of the {count} {name}; give all, or only the first and the last"
        )
    return np.sort(values if len(values) == count else np.linspace(values[0], values[1], count))


def _read_ssp(path: Path, depths: FloatArray) -> xr.DataArray:
    """Return the (depth, range) sound speed in m/s."""
    parser = ListDirectedParser(path)
    ranges = METRES_PER_KM * parser.read_numbers("the list of ranges", parser.read_count("ranges"))
    if (np.diff(ranges) <= 0).any():
        raise parser.build_error("the ranges must increase")
    speeds = [
        parser.read_numbers(f"the row for depth {depth:g} m", len(ranges)) for depth in depths
    ]
    return xr.DataArray(speeds, {"depth": depths, "range": ranges})


def expand_receiver_grid(depths: FloatArray, ranges: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the depth and range of every combination of `depths` and `ranges`."""
    depth_grid, range_grid = np.meshgrid(depths, ranges)
    return depth_grid.ravel(), range_grid.ravel()


def build_environment_dataset(
    field: xr.DataArray,
    bathymetry: FloatArray,
    source_depths: FloatArray,
    receiver_depths: FloatArray,
    receiver_ranges: FloatArray,
) -> xr.Dataset:
    """Build a dataset with Bellhop's conventions: a flat earth, and sources at range zero.

    Parameters
    ----------
    field : xr.DataArray
        Sound speed in m/s along `depth` and optionally `range`. It is cut off below the bottom.
    bathymetry : FloatArray
        Rows of range and bottom depth in m. A negative depth is land.
    source_depths, receiver_depths, receiver_ranges : FloatArray
        The position of each instrument in m.

    Returns
    -------
    xr.Dataset
        A dataset that serves both as `ssp` and as `geometry`.
    """
    depths = field["depth"].values
    bottom_ranges = insert_crossings(bathymetry[:, 0], bathymetry[:, 1], 0.0)
    bottom_depths = np.interp(bottom_ranges, *bathymetry.T).clip(min=0)
    max_depth = bottom_depths.max()
    if max_depth < depths[-1]:
        field = field.interp(depth=np.append(depths[depths < max_depth], max_depth))
    variables = {"sound_speed": field}
    if np.ptp(bottom_depths) or max(*source_depths, *receiver_depths) > max_depth:
        variables["bottom_depth"] = xr.DataArray(bottom_depths, {"bottom_range": bottom_ranges})
    coords = {
        "source_depth": ("source", source_depths),
        "source_range": ("source", np.zeros_like(source_depths)),
        "receiver_depth": ("receiver", receiver_depths),
        "receiver_range": ("receiver", receiver_ranges),
        "path": list(PATHS),
    }
    return xr.Dataset(variables, coords, {"earth": "flat"})


def format_environment(environment: dict[str, Any]) -> dict[str, str]:
    """Format the input files of a Bellhop arrivals run.

    Parameters
    ----------
    environment : dict
        The result of `build_arlpy_environment`.

    Returns
    -------
    dict
        The text of each file by suffix: ".env", ".ssp" and, with bathymetry, ".bty".
    """
    speed = environment["soundspeed"]
    file_lines = {
        ".env": _format_env_lines(environment),
        ".ssp": [
            f"{len(speed.columns)}",
            _format_row(speed.columns / METRES_PER_KM),
            *map(_format_row, speed.to_numpy()),
        ],
    }
    if np.ndim(environment["depth"]):
        points = environment["depth"] / [METRES_PER_KM, 1]
        file_lines[".bty"] = ["'L'", f"{len(points)}", *map(_format_row, points)]
    return {suffix: "\n".join(lines) + "\n" for suffix, lines in file_lines.items()}


def _format_env_lines(environment: dict[str, Any]) -> list[str]:
    source_profile = environment["soundspeed"][0.0]
    max_depth = source_profile.index[-1]
    lines = [
        "'oat-na'",  # title
        f"{environment['frequency']}",
        "1",  # number of media
        "'QVW'",  # range-dependent field, vacuum above, attenuation in dB per wavelength
        f"0 0.0 {max_depth:.6f}",
        *(f"{_format_row(level)} /" for level in source_profile.items()),
        "'A~' 0.0" if np.ndim(environment["depth"]) else "'A' 0.0",  # "~" refers to the .bty file
        f"{max_depth:.6f} {BOTTOM_PROPERTIES} /",
    ]
    receiver_ranges_km = environment["rx_range"] / METRES_PER_KM
    for values in (environment["tx_depth"], environment["rx_depth"], receiver_ranges_km):
        lines += [f"{np.size(values)}", f"{_format_row(np.ravel(values))} /"]
    bounding_box = [1.01 * max_depth, 1.01e-3 * environment["rx_range"].max()]  # m and km
    return [
        *lines,
        "'A'",  # run type: ASCII arrivals
        f"{environment['nbeams']}",
        f"{_format_row([environment['min_angle'], environment['max_angle']])} /",
        f"{STEP_LENGTH_M} {_format_row(bounding_box)}",
    ]


def _format_row(values: Iterable[float]) -> str:
    return " ".join(f"{value:.6f}" for value in values)
