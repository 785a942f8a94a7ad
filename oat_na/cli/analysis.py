"""Commands that analyse a result or a geometry."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import oat_na
from oat_na.cli.options import Bathymetry, Config, Geometry, Out, Result, Ssp, parse_position
lazy from oat_na.analysis.water import compute_water_rms
lazy from oat_na.io.reading import open_lazily
lazy from oat_na.io.writing import check_output, write_netcdf

Salinity = Annotated[
    float | None, Option(help="Practical salinity, instead of the training slices'.")
]
METRIC_TEMPLATES = {
    "rmse": "RMSE                     {:.3f} m/s",
    "prior_rmse": "RMSE of training mean    {:.3f} m/s",
    "bias": "Bias                     {:.3f} m/s",
    "error_bar": "RMS error bar            {:.3f} m/s",
    "coverage": "Within two error bars    {:.1%}",
}


def run_evaluate(
    result: Result, truth: Annotated[Path, Option(help="The true sound-speed fields.")]
) -> None:
    """Score a result against the true ocean."""
    metrics = oat_na.evaluate(result, truth)
    for key, template in METRIC_TEMPLATES.items():
        if key in metrics:
            print(template.format(float(metrics[key])))
    for key in ("current", "current_x", "current_y"):
        if f"{key}_coverage" in metrics:
            rmse, coverage = (float(metrics[f"{key}_{one}"]) for one in ("rmse", "coverage"))
            print(f"{f'RMSE of {key}':25}{rmse:.3f} m/s, {coverage:.1%} within two error bars")


def run_temperature(
    result: Result,
    out: Out = Path("temperature.nc"),
    salinity: Salinity = None,
    layer: Annotated[
        tuple[float, float] | None,
        Option(metavar="TOP BOTTOM", help="Depths of a layer, for its heat content."),
    ] = None,
) -> None:
    """Convert a result to temperature and heat content, with error bars."""
    check_output(out, [result])
    output = oat_na.temperature(result, salinity=salinity, layer=layer)
    write_netcdf(output, out)
    error_rms = compute_water_rms(output["temperature_std"], output)
    print(f"Wrote {out}: RMS error bar {error_rms:.3f} °C")


def run_transport(
    result: Result,
    start: Annotated[str, Option("--from", metavar="LAT,LON", help="Start of the line.")],
    end: Annotated[str, Option("--to", metavar="LAT,LON", help="End of the line.")],
    out: Out = Path("transport.nc"),
    metres: Annotated[
        bool,
        Option(
            "--metres",
            help="Take the ends as the result's X,Y, even if it has degrees.",
        ),
    ] = False,
    depth: Annotated[
        tuple[float, float] | None, Option(metavar="TOP BOTTOM", help="Depths of a layer.")
    ] = None,
    salinity: Salinity = None,
    reference_temperature: Annotated[float, Option(help="Of the heat transport, in °C.")] = 0.0,
) -> None:
    """Compute the volume and heat transport through a line, positive to its right."""
    check_output(out, [result])
    with open_lazily(result, "sound_speed", "the result")[0] as dataset:
        has_degrees = "origin_latitude" in dataset.attrs
    output = oat_na.transport(
        result,
        parse_position(start),
        parse_position(end),
        degrees=has_degrees and not metres,
        depth=depth,
        salinity=salinity,
        reference_temperature=reference_temperature,
    )
    write_netcdf(output, out)
    volume, std = output["volume_transport"], output["volume_transport_std"]
    print(
        f"Wrote {out}: {float(volume.min()):.4g} to {float(volume.max()):.4g} m³/s, "
        f"RMS error bar {float((std**2).mean()) ** 0.5:.2g} m³/s"
    )


def run_tides(
    result: Annotated[Path, Argument(help="A result of invert, temperature or transport.")],
    out: Out = Path("tides.nc"),
    constituents: Annotated[
        str | None, Option(metavar="M2,S2,…", help="What to fit.", show_default="all that resolve")
    ] = None,
) -> None:
    """Fit tidal constituents to a time series, with error bars."""
    check_output(out, [result])
    output = oat_na.tides(result, constituents.replace(",", " ").split() if constituents else None)
    write_netcdf(output, out)
    print(f"Wrote {out}: {', '.join(output['constituent'].values)}")


def run_report(
    result: Result,
    out: Out = Path("report.html"),
    index: Annotated[int | None, Option(help="Zero-based index of the slice to plot.")] = None,
) -> None:
    """Write a result as one self-contained HTML page."""
    oat_na.report(result, out, index=index)
    print(f"Wrote {out}")


def run_design(
    ssp: Ssp,
    geometry: Geometry,
    out: Out = Path("design.nc"),
    noise: Annotated[float, Option(help="Standard deviation of a pick, in seconds.")] = 1e-4,
    bathymetry: Bathymetry = None,
    config: Config = None,
) -> None:
    """Predict the error that a geometry will reach, and rank its instruments."""
    check_output(out, [ssp, geometry, bathymetry, config])
    prediction = oat_na.design(ssp, geometry, noise=noise, bathymetry=bathymetry, config=config)
    write_netcdf(prediction, out)
    rmse, explained = float(prediction["rmse"]), float(prediction["explained"])
    print(f"Wrote {out}: expected RMSE {rmse:.3f} m/s, {explained:.1%} of the variance explained")
    print(f"With the ray tracer (--refine): {float(prediction['rmse_refined']):.3f} m/s")
    if "current_rmse" in prediction:
        print(f"Of a component of the current: {float(prediction['current_rmse']):.3f} m/s")
    table = prediction["rmse_without"].to_dataframe()
    table = table.rename(columns=lambda key: key.removeprefix("instrument_"))
    print(table.to_string(index=False, formatters={"rmse_without": "{:.4f} m/s".format}))
