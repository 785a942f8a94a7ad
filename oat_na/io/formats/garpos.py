"""GNSS-acoustic surveys in the file format of GARPOS."""

import configparser
import io
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
lazy from scipy.spatial.transform import Rotation

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.io.text_files import (
    find_compressed_variant,
    get_format_suffix,
    read_text,
    strip_compression_suffix,
)


class _Site(NamedTuple):
    date: pd.Timestamp
    station_positions: pd.DataFrame  # (east, north, up) in metres, indexed by station name
    transducer_offset: FloatArray  # (forward, rightward, downward) from the antenna, in metres


class GarposReader:
    """Reads a campaign as a ray table, from either its `-obs.csv` or its `-initcfg.ini` file.

    A two-way time is halved, and its source is the mean of the transducer's positions at
    transmission and reception. Shots that are flagged or have no reply get a NaN travel time.
    """

    format_name = "GARPOS"

    def can_read(self, path: Path, header: bytes) -> bool:
        return get_format_suffix(path) == ".ini" or b",ant_e0," in header

    def read(self, path: Path) -> xr.Dataset:
        site_path = _find_campaign_file(path, "-initcfg.ini", "initcfg")
        shots_path = _find_campaign_file(path, "-obs.csv", "obsdata")
        site = _read_site(site_path)
        text = read_text(shots_path)
        try:
            shots = pd.read_csv(io.StringIO(text), comment="#")
            return _build_ray_table(shots, site)
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(
                f"{shots_path}: is not a complete GARPOS observation file ({error!r:.200})"
            ) from error


def _find_campaign_file(path: Path, suffix: str, subdirectory: str) -> Path:
    """Find the campaign's file with `suffix`, beside `path` or in GARPOS's directory tree."""
    name = re.sub(r"-(initcfg\.ini|obs\.csv)$", "", strip_compression_suffix(path).name) + suffix
    directory = path.resolve().parent
    for candidate in (directory, directory.parent.parent / subdirectory / directory.name):
        if (file := find_compressed_variant(candidate / name)).is_file():
            return file
    raise InputError(f"{path}: needs {name}, beside it or under {subdirectory}/")


def _read_site(path: Path) -> _Site:
    config = configparser.ConfigParser()

    def parse_vector(key: str) -> FloatArray:
        return np.array(config["Model-parameter"][key].split()[:3], float)

    # configparser would treat indented keys as continuation lines.
    text = re.sub(r"(?m)^[ \t]+", "", read_text(path))
    try:
        config.read_string(text)
        date = pd.Timestamp(config["Obs-parameter"]["Date(UTC)"])
        names = config["Site-parameter"]["Stations"].split()
        positions = [parse_vector(f"{name}_dPos") + parse_vector("dCentPos") for name in names]
        has_legacy_axis_order = re.search(r"'right' +'forward'", text)
        offset = parse_vector("ATDoffset")[[1, 0, 2] if has_legacy_axis_order else [0, 1, 2]]
        return _Site(date, pd.DataFrame(positions, names), offset)
    except (configparser.Error, KeyError, ValueError, IndexError) as error:
        raise InputError(f"{path}: is not a complete GARPOS site file ({error!r})") from error


def _build_ray_table(shots: pd.DataFrame, site: _Site) -> xr.Dataset:
    """Convert the columns TT (two-way time), ST and RT (send and receive time) and MT (station)."""
    transmit_position = _compute_transducer_position(shots, 0, site.transducer_offset)
    receive_position = _compute_transducer_position(shots, 1, site.transducer_offset)
    has_reply = (
        (shots["TT"] > 0) & (shots["RT"] > shots["ST"]) & ~np.isnan(receive_position).any(axis=1)
    )
    is_flagged = shots["flag"].astype(str).str.lower() == "true"
    seconds = shots["ST"].mask(has_reply, (shots["ST"] + shots["RT"]) / 2)
    mean_position = (transmit_position + receive_position) / 2
    positions = {
        "source": np.where(has_reply.to_numpy()[:, None], mean_position, transmit_position),
        "receiver": site.station_positions.loc[shots["MT"]].to_numpy(),
    }
    columns = {
        "time": site.date + pd.to_timedelta(seconds, "s"),
        "source": np.full(len(shots), "ship"),
        "receiver": shots["MT"].to_numpy(str),
        "path": np.full(len(shots), "direct"),
        "travel_time": (shots["TT"] / 2).where(has_reply & ~is_flagged),
    }
    for role, position in positions.items():
        east, north, up = position.T
        columns |= {f"{role}_x": east, f"{role}_y": north, f"{role}_depth": -up}
    return xr.Dataset({key: ("row", np.asarray(column)) for key, column in columns.items()})


def _compute_transducer_position(shots: pd.DataFrame, epoch: int, offset: FloatArray) -> FloatArray:
    """Return (east, north, up) in metres at transmission (`epoch` 0) or reception (`epoch` 1)."""
    attitude = shots[[f"{angle}{epoch}" for angle in ("head", "pitch", "roll")]].to_numpy(float)
    rotation = Rotation.from_euler("ZYX", np.nan_to_num(attitude), degrees=True)
    north, east, down = rotation.apply(offset).T
    antenna = shots[[f"ant_{axis}{epoch}" for axis in "enu"]].to_numpy(float)
    return np.where(np.isnan(attitude), np.nan, antenna + np.column_stack([east, north, -down]))
