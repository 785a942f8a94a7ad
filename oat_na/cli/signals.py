"""Commands that preprocess measurements: redatum and pick."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import oat_na
from oat_na.cli.options import Config, Out, Window
from oat_na.core.errors import InputError
lazy from oat_na.io.writing import check_output, write_netcdf


def run_redatum(
    obs: Annotated[Path, Option(help="Repeated pings: travel times, or records.")],
    out: Out,
    model: Annotated[
        Path | None, Option(help="A trained model, for travel times.", show_default="model")
    ] = None,
    window: Window = None,
    reference: Annotated[
        tuple[int, int] | None,
        Option(metavar="SLICE PING", help="The ping that supplies the nuisance, zero-based."),
    ] = None,
    config: Config = None,
    save: Annotated[Path | None, Option(help="Save the trained SymAE in this file.")] = None,
    symae: Annotated[Path | None, Option(help="Apply this saved SymAE, and do not train.")] = None,
) -> None:
    """Remove what differs between pings, such as clock error and mooring motion."""
    check_output(out, [obs, model or "model", config, symae])
    if save and save.resolve() == out.resolve():
        raise InputError(f"{out}: cannot be both --out and --save")
    virtual = oat_na.redatum(
        obs, model, window=window, reference=reference, config=config, save=save, symae=symae
    )
    write_netcdf(virtual, out)
    first_variable = next(iter(virtual.values()))
    print(f"Wrote {out}: {len(first_variable)} slices")


def run_pick(
    records: Annotated[list[Path], Argument(help="Hydrophone records: NetCDF or WAV.")],
    out: Out,
    replica: Annotated[Path | None, Option(help="The transmitted signal: NetCDF or WAV.")] = None,
    geometry: Annotated[Path | None, Option(help="Positions, if the records have none.")] = None,
    start: Annotated[float, Option(help="Seconds from the transmission to a WAV's start.")] = 0.0,
    sweep: Annotated[
        tuple[float, float, float] | None, Option(metavar="HZ HZ SECONDS", help="A linear sweep.")
    ] = None,
    degree: Annotated[int | None, Option(help="The degree of an m-sequence.")] = None,
    polynomial: Annotated[str | None, Option(help="Its polynomial, in octal.")] = None,
    carrier: Annotated[float | None, Option(help="The carrier frequency, in Hz.")] = None,
    cycles: Annotated[float | None, Option(help="Cycles of the carrier in a digit.")] = None,
    phase_angle: Annotated[float | None, Option(help="The modulation angle, in degrees.")] = None,
    period: Annotated[float | None, Option(help="Seconds between replicas or sweeps.")] = None,
    periods: Annotated[
        int | None, Option(help="Periods in one average.", show_default="all")
    ] = None,
    doppler: Annotated[float | None, Option(help="Search range rates up to this, in m/s.")] = None,
    iq: Annotated[bool, Option("--iq", help="Channels are pairs of I and Q.")] = False,
    peaks: Annotated[bool, Option("--peaks", help="Give all peaks of a replica.")] = False,
    responses: Annotated[Path | None, Option(help="Write the impulse responses here.")] = None,
) -> None:
    """Pick travel times from hydrophone records by pulse compression."""
    check_output(out, [*records, replica, geometry])
    if responses and responses.resolve() == out.resolve():
        raise InputError(f"{out}: cannot be both --out and --responses")
    arrivals = oat_na.pick(
        records,
        replica,
        geometry=geometry,
        start=start,
        sweep=sweep,
        degree=degree,
        polynomial=polynomial,
        carrier=carrier,
        cycles=cycles,
        phase_angle=phase_angle,
        period=period,
        periods=periods,
        doppler=doppler,
        iq=iq,
        peaks=peaks,
        responses=responses,
    )
    write_netcdf(arrivals, out)
    times = arrivals["travel_time"]
    median_std_ms = 1e3 * float(arrivals["travel_time_std"].median())
    total = "peaks" if "peak" in times.dims else f"of {times.size} rays"
    print(f"Wrote {out}: {int(times.count())} {total} picked, to about {median_std_ms:.2g} ms")
