"""The package's logger and progress bars."""

import logging
from collections.abc import Iterable

from rich.console import Console
from rich.progress import track

logger = logging.getLogger("oat_na")


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Show a progress bar on stderr during iteration, in a terminal or a notebook only.

    Parameters
    ----------
    items
        The items to iterate over.
    description
        The label of the bar.
    total
        The number of items, if `items` has no length.

    Returns
    -------
    Iterable
        The same items.
    """
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return items
    return track(items, description, total, console=console, transient=True)
