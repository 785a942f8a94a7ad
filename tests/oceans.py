"""Builders of small synthetic test cases, on which a model trains in seconds."""

import numpy as np
import xarray as xr

QUICK_RECIPE = {
    "surrogate": {"width": 48},
    "training": {"examples": 1500, "epochs": 12, "batch": 64},
}
RANGES, DEPTHS = np.linspace(0, 2000, 4), np.linspace(0, 300, 16)


def generate_ocean(count, seed=0):
    """Return `count` slices: a thermocline plus random vertical modes, linear in range."""
    rng, modes = np.random.default_rng(seed), np.arange(1, 7)
    shapes = np.sin(np.pi * (modes[:, None] - 0.5) * (1 - DEPTHS / 330)) / modes[:, None]
    offset, slope = rng.standard_normal((2, count, 1, len(modes)))
    amplitudes = 2 * offset + 0.6 * slope * np.linspace(-1, 1, len(RANGES))[:, None]
    speed = 1490 + 20 * np.exp(-DEPTHS / 150) + amplitudes @ shapes
    coords = {"range": RANGES, "depth": DEPTHS}
    return xr.Dataset({"sound_speed": (("sample", "range", "depth"), speed)}, coords)


def build_arrays(sources, receivers, distance=2000.0, start=0.0, earth="flat"):
    """Return two vertical arrays with the given depths, `distance` metres apart."""
    coords = {
        "source_depth": ("source", np.array(sources, float)),
        "source_range": ("source", np.full(len(sources), start)),
        "receiver_depth": ("receiver", np.array(receivers, float)),
        "receiver_range": ("receiver", np.full(len(receivers), start + distance)),
        "path": ["direct", "surface"],
    }
    return xr.Dataset(coords=coords, attrs={"earth": earth})


def build_small_array():
    return build_arrays(np.linspace(20, 260, 6), np.linspace(30, 270, 6))


def build_profile(depths, speeds):
    return xr.Dataset({"sound_speed": ("depth", np.array(speeds, float))}, {"depth": depths})


def convert_to_table(arrivals):
    """Convert gridded arrivals to a ray table."""
    table = arrivals.to_dataframe().reset_index()
    return table.assign(earth=arrivals.attrs["earth"])


def add_pings(exact, clock=3e-3, seed=0):
    """Expand each slice to 8 pings with noise, 1% outliers and 5% missing picks.

    Each receiver has a clock error in each ping, with standard deviation `clock` seconds.
    """
    rng, times = np.random.default_rng(seed), exact["travel_time"].expand_dims(ping=8, axis=1)
    times = times + clock * rng.standard_normal((*times.shape[:2], 1, times.shape[3], 1))
    times += 1e-4 * rng.standard_normal(times.shape) + 0.01 * (rng.random(times.shape) < 0.01)
    return exact.assign(travel_time=times.where(rng.random(times.shape) > 0.05))


def build_reciprocal_rays(depths, other_depths=None):
    """Transceivers on two moorings 2 km apart, as a ray table with both directions."""
    other_depths = depths if other_depths is None else other_depths
    directions = (
        build_arrays(depths, other_depths, 2000),
        build_arrays(other_depths, depths, -2000, start=2000),
    )
    dims = "source", "receiver", "path"
    return xr.concat([one.stack(ray=dims, create_index=False) for one in directions], "ray")
