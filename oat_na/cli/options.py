"""Arguments and options that several commands use."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from oat_na.core.errors import InputError

Result = Annotated[Path, Argument(help="A result of invert.")]
Obs = Annotated[Path, Option(help="Travel times or impulse responses: NetCDF, or a CSV table.")]
Ssp = Annotated[Path, Option(help="Sound-speed fields: NetCDF or CSV.")]
Geometry = Annotated[Path, Option(help="Any arrivals file, a list of stations, or a TOML file.")]
Bathymetry = Annotated[
    Path | None, Option(help="Bottom depths, a land mask or a coastline around a station network.")
]
Out = Annotated[Path, Option(help="The file to write.")]
Config = Annotated[
    str | None,
    Option(metavar="NAME_OR_FILE", help="A recipe, such as default or paper, or a TOML file."),
]
Window = Annotated[
    str | None, Option(help="Duration whose rows or pings form one slice, such as 10min.")
]
Force = Annotated[bool, Option("--force", help="Replace an existing model.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Scheduler of a dask.distributed cluster.")
]
Device = Annotated[
    str | None, Option(help="Where the network runs: cpu or cuda.", show_default="a GPU, if any")
]


def parse_position(text: str) -> tuple[float, float]:
    """Parse two numbers that a comma separates."""
    try:
        first, second = map(float, text.split(","))
    except ValueError:
        raise InputError(
            f"'{text}' is not LAT,LON in decimal degrees, such as 27.8,-91.5"
        ) from None
    return first, second
