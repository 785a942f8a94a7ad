"""Seawater properties from the TEOS-10 equation of state."""

from dataclasses import dataclass
from typing import Literal

import gsw
import numpy as np

from oat_na.core.arrays import FloatArray

# Substituted for an unknown latitude. Gravity at 45° is within 0.3% of its value at any latitude,
# which bounds the relative error of the pressure.
DEFAULT_LATITUDE_DEG = 45.0

# Heat content per unit volume is ρ₀ c_p Θ. ρ₀ is a typical upper-ocean density, and c_p is the
# constant by which TEOS-10 defines conservative temperature Θ.
REFERENCE_DENSITY_KG_PER_M3 = 1026.0
HEAT_CAPACITY_J_PER_KG_K = 3991.86795711963

# Newton's method for temperature. Sound speed is smooth and monotonic in temperature, so a fixed
# number of iterations from a mid-range first guess suffices.
NEWTON_INITIAL_TEMPERATURE_DEGC = 10.0
NEWTON_ITERATION_COUNT = 4
FINITE_DIFFERENCE_STEP_K = 0.01

type TemperatureKind = Literal["in situ", "potential", "conservative"]
type SalinityKind = Literal["practical", "absolute"]


def compute_pressure(depth: FloatArray, latitude: FloatArray | float) -> FloatArray:
    """Convert depth to sea pressure.

    Parameters
    ----------
    depth : ndarray
        Depth in metres, positive down. Negative values count as 0.
    latitude : ndarray or float
        Latitude in degrees. NaN selects `DEFAULT_LATITUDE_DEG`.

    Returns
    -------
    ndarray
        Sea pressure in dbar.
    """
    return gsw.p_from_z(-np.maximum(depth, 0), np.nan_to_num(latitude, nan=DEFAULT_LATITUDE_DEG))


def compute_depth(pressure: FloatArray, latitude: float) -> FloatArray:
    """Convert sea pressure to depth.

    Parameters
    ----------
    pressure : ndarray
        Sea pressure in dbar.
    latitude : float
        Latitude in degrees. NaN selects `DEFAULT_LATITUDE_DEG`.

    Returns
    -------
    ndarray
        Depth in metres, positive down.
    """
    return -gsw.z_from_p(pressure, np.nan_to_num(latitude, nan=DEFAULT_LATITUDE_DEG))


@dataclass(frozen=True)
class Seawater:
    """The TEOS-10 state variables, which are invariant under an adiabatic change of pressure.

    Attributes
    ----------
    salinity : ndarray
        Absolute salinity in g/kg.
    temperature : ndarray
        Conservative temperature in °C.
    """

    salinity: FloatArray
    temperature: FloatArray

    @classmethod
    def from_measurements(
        cls,
        temperature: FloatArray,
        salinity: FloatArray,
        *,
        temperature_kind: TemperatureKind,
        salinity_kind: SalinityKind,
        pressure: FloatArray,
        longitude: FloatArray | float,
        latitude: FloatArray | float,
    ) -> Seawater:
        """Convert any kind of temperature and salinity to the TEOS-10 state variables.

        Parameters
        ----------
        temperature : ndarray
            Temperature in °C (ITS-90).
        salinity : ndarray
            Practical salinity, or absolute salinity in g/kg.
        temperature_kind : {"in situ", "potential", "conservative"}
        salinity_kind : {"practical", "absolute"}
        pressure : ndarray
            Sea pressure in dbar.
        longitude, latitude : ndarray or float
            Position in degrees, for the absolute salinity anomaly. Where the position is NaN or
            outside the TEOS-10 atlas, the anomaly is zero.

        Returns
        -------
        Seawater
        """
        if salinity_kind == "practical":
            absolute = gsw.SA_from_SP(salinity, pressure, longitude, latitude)
            salinity = np.where(np.isnan(absolute), gsw.SR_from_SP(salinity), absolute)
        if temperature_kind == "in situ":
            temperature = gsw.CT_from_t(salinity, temperature, pressure)
        elif temperature_kind == "potential":
            temperature = gsw.CT_from_pt(salinity, temperature)
        return cls(salinity, temperature)

    def compute_sound_speed(self, pressure: FloatArray) -> FloatArray:
        """Compute sound speed from the Gibbs function.

        The faster polynomial approximation, `gsw.sound_speed`, differs by up to 0.1 m/s.

        Parameters
        ----------
        pressure : ndarray
            Sea pressure in dbar.

        Returns
        -------
        ndarray
            Sound speed in m/s.
        """
        in_situ_temperature = gsw.t_from_CT(self.salinity, self.temperature, pressure)
        return gsw.sound_speed_t_exact(self.salinity, in_situ_temperature, pressure)


def solve_water_for_speed(
    speed: FloatArray, salinity: FloatArray, pressure: FloatArray
) -> Seawater:
    """Solve c(S_A, Θ, p) = `speed` for conservative temperature Θ by Newton's method.

    The iterations use the polynomial approximation of c, and a final step uses the Gibbs function.

    Parameters
    ----------
    speed : ndarray
        Sound speed in m/s.
    salinity : ndarray
        Absolute salinity S_A in g/kg.
    pressure : ndarray
        Sea pressure p in dbar.

    Returns
    -------
    Seawater
        The given salinity, and Θ in °C with the broadcast shape of the arguments.
    """
    shape = np.broadcast(speed, salinity, pressure).shape
    temperature = np.full(shape, NEWTON_INITIAL_TEMPERATURE_DEGC)
    for _ in range(NEWTON_ITERATION_COUNT):
        predicted = gsw.sound_speed(salinity, temperature, pressure)
        perturbed = gsw.sound_speed(salinity, temperature + FINITE_DIFFERENCE_STEP_K, pressure)
        derivative = (perturbed - predicted) / FINITE_DIFFERENCE_STEP_K
        temperature += (speed - predicted) / derivative
    residual = speed - Seawater(salinity, temperature).compute_sound_speed(pressure)
    return Seawater(salinity, temperature + residual / derivative)
