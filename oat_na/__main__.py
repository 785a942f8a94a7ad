"""Entry point of `python -m oat_na`, which is equivalent to `oat-na`."""

from oat_na.cli import main

main()
