"""Commands that trace rays: simulate, eigenrays and bellhop."""

from typing import Annotated

from typer import Option

import oat_na
from oat_na.cli.options import Geometry, Out, Scheduler, Ssp
from oat_na.cli.summaries import subsample_slices
lazy from oat_na.io.writing import check_output, write_netcdf


def run_simulate(
    ssp: Ssp,
    geometry: Geometry,
    out: Out,
    noise: Annotated[float, Option(help="Gaussian noise to add, in seconds.")] = 0.0,
    seed: Annotated[int, Option(min=0, help="Seed of the noise.")] = 0,
    jacobian: Annotated[bool, Option("--jacobian", help="Also write the sparse Jacobian.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Trace rays through sound-speed fields, and write their travel times."""
    with oat_na.simulate(
        ssp, geometry, noise=noise, seed=seed, jacobian=jacobian, out=out, scheduler=scheduler
    ) as arrivals:
        times = arrivals["travel_time"]
        arrival_fraction = float(subsample_slices(times).notnull().mean())
    print(
        f"Wrote {out}: {len(times)} slices of {times[0].size} rays, "
        f"of which {arrival_fraction:.0%} arrive"
    )


def run_eigenrays(
    ssp: Ssp,
    geometry: Geometry,
    out: Out,
    bottom_bounces: Annotated[int, Option(help="Maximum bottom bounces of a ray.")] = 2,
) -> None:
    """List every ray that joins each source to each receiver."""
    check_output(out, [ssp, geometry])
    table = oat_na.eigenrays(ssp, geometry, bottom_bounces=bottom_bounces)
    write_netcdf(table, out)
    print(f"Wrote {out}: {table.sizes['row']} eigenrays")


def run_bellhop(
    ssp: Ssp,
    geometry: Geometry,
    out: Out,
    index: Annotated[int, Option(help="Zero-based index of the slice.")] = 0,
) -> None:
    """Write one slice and a geometry as Bellhop's .env, .ssp and .bty files."""
    print("Wrote", *oat_na.write_env(ssp, geometry, out, index))
