"""Analytic volumes and station networks for tests."""

import numpy as np
import pandas as pd
import xarray as xr

SPEED, DEPTH = 1500.0, 30.0
AXIS = np.linspace(-1500, 1500, 13)
STATIONS = pd.DataFrame(
    {
        "station": list("ABCDE"),
        "x": [-1100.0, 1000, 1200, 0, -1200],
        "y": [-900.0, -1000, 700, 1100, 600],
        "depth": [10.0, 15, 12, 18, 15],
    }
)
PROFILE = pd.DataFrame({"depth": [0, DEPTH / 2, DEPTH], "sound_speed": SPEED})


def build_volume(**fields):
    """Broadcast `fields`, which are numbers or functions of x and y, to (y, x, depth)."""
    volume = xr.Dataset(coords={"y": AXIS, "x": AXIS, "depth": [0, DEPTH / 2, DEPTH]})
    zero = 0 * volume["y"] * volume["x"] * volume["depth"]
    for key, value in ({"sound_speed": SPEED} | fields).items():
        array = zero + (value(volume["x"], volume["y"]) if callable(value) else value)
        volume[key] = array.transpose(..., "y", "x", "depth")
    return volume


def compute_chord_times(speed, east, north):
    """Compute arrivals between `STATIONS` in uniform water, for arrays along time or sample."""
    source, receiver = (
        STATIONS.set_index("station").rename_axis(role).add_prefix(f"{role}_").to_xarray()
        for role in ("source", "receiver")
    )
    x, y, z = (receiver[f"receiver_{k}"] - source[f"source_{k}"] for k in ("x", "y", "depth"))
    length = ((x**2 + y**2 + z**2) ** 0.5).where(abs(x) + abs(y) > 0)
    times = length / (speed + (east * x + north * y) / length)
    arrivals = xr.merge([source, receiver]).assign(travel_time=times.expand_dims(path=["first"]))
    return arrivals.set_coords([*source, *receiver]).assign(travel_time_std=2e-5)
