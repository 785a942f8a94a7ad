"""The command that builds training slices."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import oat_na
from oat_na.cli.options import Out, Scheduler, parse_position
lazy from oat_na.io.writing import check_output, write_netcdf


def run_slices(
    out: Out,
    files: Annotated[list[Path] | None, Argument(help="Model output, or casts.")] = None,
    start: Annotated[
        str | None, Option("--from", metavar="LAT,LON", help="Start of the section.")
    ] = None,
    end: Annotated[
        str | None, Option("--to", metavar="LAT,LON", help="End of the section.")
    ] = None,
    geometry: Annotated[
        Path | None, Option(help="A station network, around which to cut volumes.")
    ] = None,
    count: Annotated[int | None, Option(help="Random slices to cut at each time.")] = None,
    length: Annotated[float, Option(help="Section length, in metres.")] = 5000.0,
    depth: Annotated[float | None, Option(help="Maximum depth, in metres.")] = None,
    spacing: Annotated[float | None, Option(help="The vertical step, in metres.")] = None,
    salinity: Annotated[
        float | None, Option(min=0, max=50, help="Practical salinity of casts that have none.")
    ] = None,
    extend: Annotated[
        bool, Option("--extend", help="Extrapolate casts to the maximum depth.")
    ] = False,
    synthetic: Annotated[
        bool,
        Option("--synthetic", help="Add internal waves and eddies to a profile, or to Munk's."),
    ] = False,
    seed: Annotated[int, Option(min=0, help="Seed of random sections and synthetic water.")] = 0,
    scheduler: Scheduler = None,
) -> None:
    """Build training slices from ocean model output, casts or a synthetic ocean."""
    check_output(out, [*(files or []), geometry])
    dataset = oat_na.slices(
        *files or [],
        start=None if start is None else parse_position(start),
        end=None if end is None else parse_position(end),
        geometry=geometry,
        count=count,
        length=length,
        depth=depth,
        spacing=spacing,
        salinity=salinity,
        extend=extend,
        synthetic=synthetic,
        seed=seed,
        scheduler=scheduler,
    )
    write_netcdf(dataset, out)
    speed = dataset["sound_speed"]
    extent = f"{dataset['depth'][-1]:.0f} m deep"
    if "range" in dataset.dims:
        extent = f"{dataset['range'][-1]:.0f} m long and {extent}"
    elif "x" in dataset.dims:
        width, height = (float(dataset[axis][-1] - dataset[axis][0]) for axis in ("x", "y"))
        extent = f"{width:.0f} by {height:.0f} m and {extent}"
    print(
        f"Wrote {out}: {len(speed)} slices, {extent}, of {speed.min():.1f} to {speed.max():.1f} m/s"
    )
