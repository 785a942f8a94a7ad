"""The command line: parse arguments, call the public function, and print a summary.

Numerical libraries are imported lazily, so that `--help` does not load them.
"""

import gc
import logging
import sys
from collections.abc import Callable

import typer

from oat_na.cli import analysis, data, demo, inversion, ocean, raytracing, signals
from oat_na.core.errors import InputError
from oat_na.execution.interrupts import install_interrupt_handlers

# Importing torch allocates many objects, and the default threshold triggers repeated collections.
GC_THRESHOLD = 200_000

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "slices": ocean.run_slices,
    "simulate": raytracing.run_simulate,
    "train": inversion.run_train,
    "invert": inversion.run_invert,
    "evaluate": analysis.run_evaluate,
    "report": analysis.run_report,
    "temperature": analysis.run_temperature,
    "transport": analysis.run_transport,
    "tides": analysis.run_tides,
    "redatum": signals.run_redatum,
    "pick": signals.run_pick,
    "design": analysis.run_design,
    "eigenrays": raytracing.run_eigenrays,
    "bellhop": raytracing.run_bellhop,
}

app = typer.Typer(
    help="Ocean acoustic tomography: from travel times to sound speed, with error bars.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command_name, callback in COMMANDS.items():
    app.command(command_name)(callback)
app.add_typer(data.app, name="data")


def main() -> None:
    """Configure logging, signals and garbage collection, and run one command."""
    logger = logging.getLogger("oat_na")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    install_interrupt_handlers()
    gc.set_threshold(GC_THRESHOLD)
    run_command()


def run_command() -> None:
    """Run the command in `sys.argv`. An `InputError` exits with its message and status 1."""
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
