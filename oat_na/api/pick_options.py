"""Validating the options of `pick` that describe the transmitted signal."""

import math

import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.reading import Source, open_source
from oat_na.io.receptions import Compression
from oat_na.io.records import parse_pressure
from oat_na.signal.waveforms import (
    build_m_sequence_filter,
    build_replica_filter,
    generate_m_sequence,
    generate_sweep,
)

MAX_SWEEP_CYCLE_COUNT = 1e7


def read_replica(replica: Source) -> xr.DataArray:
    dataset, name = open_source(replica, "pressure", "the replica")
    waveform = parse_pressure(dataset, name).squeeze()
    if waveform.ndim != 1 or waveform.isnull().any():
        raise InputError(f"{name}: a replica must be one channel with no missing samples")
    return waveform


def select_compression(
    replica: xr.DataArray | None,
    *,
    sweep: tuple[float, float, float] | None,
    degree: int | None,
    polynomial: str | None,
    carrier: float | None,
    cycles: float | None,
    phase_angle: float | None,
    period: float | None,
    periods: int | None,
    doppler: float | None,
    iq: bool,
) -> Compression:
    """Combine the options of `pick`, and refuse those that cannot take effect."""
    numbers = {"carrier": carrier, "cycles": cycles, "period": period, "periods": periods}
    for key, value in (
        *numbers.items(),
        ("doppler", doppler),
        *(("sweep", v) for v in sweep or ()),
    ):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{key} has the value {value:g}, and must be positive")
    is_coded = degree is not None or polynomial is not None
    if is_coded + (replica is not None) + (sweep is not None) != 1:
        raise InputError(
            "give one signal: a replica, a sweep, or an m-sequence's degree or polynomial"
        )
    if iq and not carrier:
        raise InputError("iq needs carrier, the frequency about which the records were demodulated")
    settings = periods, doppler or 0.0, carrier if iq and carrier else 0.0
    if is_coded:
        if not (carrier and cycles) or period:
            raise InputError("an m-sequence needs carrier and cycles, which determine its period")
        if phase_angle is not None and not 0 < abs(phase_angle) <= 90:
            raise InputError(
                f"phase_angle is {phase_angle:g}, and must be non-zero and within ±90°"
            )
        digits = generate_m_sequence(degree, polynomial)
        return Compression(build_m_sequence_filter(digits, carrier, cycles, phase_angle), *settings)
    if cycles or phase_angle is not None or (carrier and not iq):
        raise InputError("cycles, phase_angle and, without iq, carrier apply only to an m-sequence")
    if periods and not period:
        raise InputError("periods needs period, the time between repetitions of the signal")
    if sweep and not 2 <= max(sweep[:2]) * sweep[2] <= MAX_SWEEP_CYCLE_COUNT:
        raise InputError(f"sweep is {sweep}, and must have 2 to {MAX_SWEEP_CYCLE_COUNT:g} cycles")
    waveform = generate_sweep(*sweep) if sweep else replica
    assert waveform is not None
    return Compression(build_replica_filter(waveform, period) if period else waveform, *settings)
