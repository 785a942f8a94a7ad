"""The `data` commands, which list and fetch the catalog's data sets."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import oat_na

app = Typer(help="List and fetch example data.", no_args_is_help=True)


@app.command("list")
def list_datasets() -> None:
    """Show each data set, with its source, licence and recipe."""
    for name, entry in oat_na.data.catalog().iterrows():
        kind = "download" if isinstance(entry["url"], str) else "embedded"
        print(f"{name} ({kind}): {entry['description']}")
        for key in ("source", "licence", "recipe"):
            print(f"  {key:8}{entry[key]}")


@app.command("get")
def fetch_dataset(
    name: str,
    out: Annotated[Path | None, Option(help="The output directory.", show_default="NAME")] = None,
    force: Annotated[bool, Option("--force", help="Replace files that differ.")] = False,
) -> None:
    """Copy or download a data set."""
    print(*oat_na.data.get(name, out, force=force), sep="\n")
