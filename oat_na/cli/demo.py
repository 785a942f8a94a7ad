"""The `demo` command: train, invert and evaluate on the embedded Gulf case."""

from pathlib import Path
from typing import Annotated

from typer import Option
lazy import xarray as xr

import oat_na
from oat_na.cli.analysis import run_evaluate
from oat_na.cli.inversion import run_invert, run_train
from oat_na.cli.options import Config
from oat_na.core.errors import InputError
lazy from oat_na.analysis.plots import plot_comparison
lazy from oat_na.execution.atomic import write_atomic
lazy from oat_na.io.reading import get_catalog_path

OUTPUT_NAMES = ("arrivals.nc", "truth.nc", "model", "result.nc", "figure.png")


def run_demo(
    out: Annotated[Path, Option(help="The output directory.")] = Path("oat-na-demo"),
    config: Config = None,
    force: Annotated[bool, Option("--force", help="Replace an earlier demo's files.")] = False,
) -> None:
    """Train on a Gulf of Mexico model, then invert Bellhop's travel times through it."""
    output_paths = [out / name for name in OUTPUT_NAMES]
    arrivals_path, truth_path, model_directory, result_path, figure_path = output_paths
    for path in output_paths:
        if path.exists() and not force:
            raise InputError(f"{path}: already exists; replace it with --force, or choose --out")

    print("Training on 1500 slices of the Gulf of Mexico (a minute or two)", flush=True)
    run_train(out=model_directory, config=config, force=force)
    for path in (arrivals_path, truth_path):
        with write_atomic(path) as temporary_path:
            temporary_path.write_bytes(get_catalog_path(f"gulf/{path.name}").read_bytes())

    print("\nInverting Bellhop's travel times through 40 other slices", flush=True)
    run_invert(arrivals_path, model_directory, result_path)
    run_evaluate(result_path, truth_path)

    result = xr.load_dataset(result_path)
    figure = plot_comparison(result, oat_na.evaluate(result, truth_path)["error"])
    with write_atomic(figure_path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
    print(f"\nWrote {figure_path}. Next, in {out}: oat-na invert --obs arrivals.nc --refine")
