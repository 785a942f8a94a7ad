"""Commands that fit a model and solve the inverse problem: train and invert."""

from pathlib import Path
from typing import Annotated

from typer import Option

import oat_na
from oat_na.cli.options import (
    Bathymetry,
    Config,
    Device,
    Force,
    Obs,
    Out,
    Scheduler,
    Window,
)
from oat_na.cli.summaries import subsample_slices
lazy from oat_na.analysis.water import compute_water_rms


def run_train(
    ssp: Annotated[Path | None, Option(help="Training slices of sound speed.")] = None,
    geometry: Annotated[Path | None, Option(help="Any arrivals file, or a TOML file.")] = None,
    out: Annotated[Path, Option(help="The directory to save the model in.")] = Path("model"),
    arrivals: Annotated[
        Path | None, Option(help="Your own travel times for the slices, instead of the tracer's.")
    ] = None,
    bathymetry: Bathymetry = None,
    config: Config = None,
    force: Force = False,
    device: Device = None,
) -> None:
    """Learn a prior and a surrogate of the acoustics. With no input, use the Gulf case."""
    model = oat_na.train(
        ssp,
        geometry,
        arrivals=arrivals,
        bathymetry=bathymetry,
        config=config,
        out=out,
        force=force,
        device=device,
    )
    print(f"Wrote {out}: {model}")


def run_invert(
    obs: Obs,
    model: Annotated[Path | None, Option(help="A trained model.", show_default="model")] = None,
    out: Out = Path("result.nc"),
    ssp: Annotated[
        Path | None, Option(help="Use no model: take the prior from these slices, and trace rays.")
    ] = None,
    refine: Annotated[bool, Option("--refine", help="Finish with the ray tracer.")] = False,
    bathymetry: Bathymetry = None,
    config: Config = None,
    init: Annotated[Path | None, Option(help="Initial guess, instead of the prior mean.")] = None,
    window: Window = None,
    independent: Annotated[
        bool, Option("--independent", help="Solve each slice of a time series independently.")
    ] = False,
    position_std: Annotated[
        float | None,
        Option(metavar="METRES", help="Solve for positions with this prior std; 0 means exact."),
    ] = None,
    clock_std: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Solve for clocks with this prior std; 0 means exact."),
    ] = None,
    bottom_std: Annotated[
        float | None,
        Option(
            metavar="METRES", help="Error of the bottom; 0 means exact.", show_default="a chart's"
        ),
    ] = None,
    sea_level_std: Annotated[
        float | None, Option(metavar="METRES", help="Solve for the sea level with this prior std.")
    ] = None,
    in_situ: Annotated[
        Path | None, Option(help="Casts, thermistors or current meters, as further observations.")
    ] = None,
    covariance: Annotated[
        bool | None, Option(help="Keep each slice's covariance.", show_default="up to 2000 slices")
    ] = None,
    scheduler: Scheduler = None,
    device: Device = None,
) -> None:
    """Estimate the sound speed, with error bars, from travel times."""
    with oat_na.invert(
        obs,
        model,
        refine,
        ssp=ssp,
        bathymetry=bathymetry,
        config=config,
        init=init,
        window=window,
        independent=independent,
        position_std=position_std,
        clock_std=clock_std,
        bottom_std=bottom_std,
        sea_level_std=sea_level_std,
        in_situ=in_situ,
        covariance=covariance,
        out=out,
        scheduler=scheduler,
        device=device,
    ) as result:
        converged = result["converged"]
        posterior_rms = compute_water_rms(subsample_slices(result["sound_speed_std"]), result)
        prior_rms = compute_water_rms(result["sound_speed_prior_std"], result)
        print(
            f"Wrote {out}: {int(converged.sum())} of {converged.size} slices fitted, "
            f"{int(result['set_aside'].sum())} of {int(result['picks'].sum())} picks set aside\n"
            f"RMS error bar {posterior_rms:.3f} m/s (prior {prior_rms:.3f} m/s)"
        )
