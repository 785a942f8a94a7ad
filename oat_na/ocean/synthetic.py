"""A synthetic ocean: a mean profile, displaced vertically by internal waves and eddies.

    c(r, z) = c̄(z − ζ) + γ ζ + s(r) exp(−z / h)

c̄ is the mean profile, ζ(r, z) the downward displacement, γ the adiabatic gradient, and s(r) a
surface anomaly with decay depth h.
"""

import numpy as np
import xarray as xr

from oat_na.core.arrays import FloatArray
from oat_na.ocean.axes import build_uniform_axis

# Munk's canonical profile. Its scale depth is also the e-folding depth of the buoyancy frequency.
MUNK_AXIS_SPEED_M_PER_S = 1500.0
MUNK_AXIS_DEPTH_M = 1300.0
MUNK_SCALE_DEPTH_M = 1300.0
MUNK_EPSILON = 0.00737

# The pressure term of the sound-speed gradient, which displaced water does not carry with it.
ADIABATIC_GRADIENT_PER_S = 0.0163

# The Garrett-Munk spectrum: mode j has variance proportional to 1 / (j² + j*²), and the RMS
# displacement is the reference level near the surface. 24 modes hold about 90% of the variance.
INTERNAL_WAVE_RMS_DISPLACEMENT_M = 7.3
INTERNAL_WAVE_MODE_SCALE = 3
INTERNAL_WAVE_MODE_COUNT = 24

# Nominal values for a mild mid-latitude ocean. Mode j has 1/j of the first mode's wavelength.
INTERNAL_WAVE_WAVELENGTH_M = 40_000.0
EDDY_RMS_DISPLACEMENT_M = 30.0
EDDY_WAVELENGTH_M = 200_000.0
EDDY_MODE_COUNT = 2
SURFACE_ANOMALY_STD_M_PER_S = 1.5
SURFACE_ANOMALY_WAVELENGTH_M = 50_000.0
SURFACE_ANOMALY_DECAY_DEPTH_M = 50.0

# The default grid. The range spacing is close to the shortest internal wavelength, within limits
# on the number of intervals that bound the size of a slice.
DEFAULT_DEPTH_M = 1000.0
DEFAULT_DEPTH_INTERVAL_COUNT = 200
NOMINAL_RANGE_SPACING_M = 2000.0
MIN_RANGE_INTERVAL_COUNT = 10
MAX_RANGE_INTERVAL_COUNT = 100


def compute_munk_profile(depths: FloatArray) -> FloatArray:
    """Compute c = c₀ (1 + ε (η + exp(−η) − 1)), with η = 2 (z − z₀) / B.

    Parameters
    ----------
    depths : ndarray
        Depths z in metres.

    Returns
    -------
    ndarray
        Sound speed in m/s.
    """
    eta = 2 * (depths - MUNK_AXIS_DEPTH_M) / MUNK_SCALE_DEPTH_M
    return MUNK_AXIS_SPEED_M_PER_S * (1 + MUNK_EPSILON * (eta + np.exp(-eta) - 1))


def generate_synthetic_slices(
    profiles: xr.Dataset | None,
    count: int,
    length: float,
    depth: float | None,
    spacing: float | None,
    seed: int,
) -> xr.Dataset:
    """Generate independent random slices about a mean profile.

    Parameters
    ----------
    profiles : xarray.Dataset or None
        `sound_speed` and optionally `salinity` on (sample, depth), which are averaged to give the
        mean profile. None selects Munk's profile.
    count : int
        Number of slices.
    length : float
        Length of each slice, in metres.
    depth : float or None
        Depth in metres. None selects that of `profiles`, or else `DEFAULT_DEPTH_M`.
    spacing : float or None
        Vertical spacing in metres. None selects 0.5% of the depth.
    seed : int
        Seed of the random number generator.

    Returns
    -------
    xarray.Dataset
        `sound_speed` in m/s on (sample, range, depth), and `salinity` if `profiles` has it.
    """
    depth = depth or (DEFAULT_DEPTH_M if profiles is None else float(profiles["depth"][-1]))
    depths = build_uniform_axis(depth, spacing or depth / DEFAULT_DEPTH_INTERVAL_COUNT)
    range_spacing = np.clip(
        NOMINAL_RANGE_SPACING_M,
        length / MAX_RANGE_INTERVAL_COUNT,
        length / MIN_RANGE_INTERVAL_COUNT,
    )
    ranges = build_uniform_axis(length, float(range_spacing))
    if profiles is None:
        mean = xr.Dataset({"sound_speed": ("depth", compute_munk_profile(depths))})
    else:
        mean = profiles.mean("sample").interp(depth=depths)

    rng = np.random.default_rng(seed)
    origin_depths = depths - _sample_displacement(rng, count, ranges, depths)
    adiabatic_term = ADIABATIC_GRADIENT_PER_S * depths
    potential_speed = mean["sound_speed"].values - adiabatic_term
    speed = np.interp(origin_depths, depths, potential_speed) + adiabatic_term
    surface_waves = _sample_plane_waves(
        rng, count, ranges, np.array([SURFACE_ANOMALY_WAVELENGTH_M])
    )
    surface_decay = np.exp(-depths / SURFACE_ANOMALY_DECAY_DEPTH_M)
    speed += SURFACE_ANOMALY_STD_M_PER_S * surface_waves * surface_decay

    dims = ("sample", "range", "depth")
    slices = xr.Dataset({"sound_speed": (dims, speed)}, {"range": ranges, "depth": depths})
    if "salinity" in mean:
        slices["salinity"] = (dims, np.interp(origin_depths, depths, mean["salinity"]))
    return slices


def _sample_displacement(
    rng: np.random.Generator, count: int, ranges: FloatArray, depths: FloatArray
) -> FloatArray:
    """Draw the downward displacement ζ in metres, with shape (sample, range, depth).

    The vertical modes are the WKB modes of an exponential stratification.
    """
    modes = np.arange(1, INTERNAL_WAVE_MODE_COUNT + 1)
    relative_buoyancy_frequency = np.exp(-depths / MUNK_SCALE_DEPTH_M)
    mode_shapes = np.sqrt(2) * np.sin(np.pi * modes[:, None] * (1 - relative_buoyancy_frequency))

    spectrum = 1 / (modes**2 + INTERNAL_WAVE_MODE_SCALE**2)
    mode_std = np.sqrt(spectrum / spectrum.sum())
    wave_basis = mode_std[:, None] * mode_shapes / np.sqrt(relative_buoyancy_frequency)
    wave_amplitudes = _sample_plane_waves(rng, count, ranges, INTERNAL_WAVE_WAVELENGTH_M / modes)
    displacement = INTERNAL_WAVE_RMS_DISPLACEMENT_M * wave_amplitudes @ wave_basis

    eddy_modes = modes[:EDDY_MODE_COUNT]
    eddy_basis = mode_shapes[:EDDY_MODE_COUNT] / eddy_modes[:, None] ** 2
    eddy_amplitudes = _sample_plane_waves(rng, count, ranges, EDDY_WAVELENGTH_M / eddy_modes)
    displacement += EDDY_RMS_DISPLACEMENT_M * eddy_amplitudes @ eddy_basis
    return displacement


def _sample_plane_waves(
    rng: np.random.Generator, count: int, ranges: FloatArray, wavelengths: FloatArray
) -> FloatArray:
    """Draw unit-variance waves in random directions, with shape (sample, range, wavelength)."""
    shape = (count, 1, len(wavelengths))
    direction_cosine = rng.uniform(-1, 1, shape)
    phase = 2 * np.pi * ranges[:, None] / wavelengths * direction_cosine
    sine_amplitude, cosine_amplitude = rng.standard_normal((2, *shape))
    return sine_amplitude * np.sin(phase) + cosine_amplitude * np.cos(phase)
