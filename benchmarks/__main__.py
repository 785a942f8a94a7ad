"""Run the named benchmark sections, or all, and write their tables to docs/benchmarks.md."""

import re
import sys
from importlib import import_module

from benchmarks.harness import DOCS_DIRECTORY, silence_warnings

RESULTS_PAGE = DOCS_DIRECTORY / "benchmarks.md"
SECTIONS = (
    "tracer",
    "accuracy",
    "faults",
    "speed",
    "ablation",
    "pings",
    "records",
    "sparse",
    "series",
    "sea",
    "deep",
    "networks",
    "commands",
    "release",
    "scale",
    "gpu",
)


def replace_table(marker: str, table: str) -> None:
    """Replace the text between `<!-- marker -->` and `<!-- end marker -->` in the results page."""
    start, end = f"<!-- {marker} -->", f"<!-- end {marker} -->"
    before, after = re.split(f"(?s){start}.*{end}", RESULTS_PAGE.read_text())
    RESULTS_PAGE.write_text(f"{before}{start}\n{table}\n{end}{after}")


def main() -> None:
    silence_warnings()
    for section in sys.argv[1:] or SECTIONS:
        for marker, table in import_module(f"benchmarks.{section}").run_benchmark().items():
            print(f"\n{marker}\n{table}", flush=True)
            replace_table(marker, table)


if __name__ == "__main__":
    main()
