"""Selection of the torch device."""

import torch

from oat_na.core.errors import InputError

CPU = torch.device("cpu")


def select_device(name: str | None) -> torch.device:
    """Return a torch device, after checking that it can allocate float64 tensors.

    Parameters
    ----------
    name
        Such as "cpu" or "cuda:1". None selects "cuda" if it is available, and otherwise "cpu".

    Returns
    -------
    torch.device
        With its index resolved, so that it equals the `device` of tensors on it.
    """
    try:
        name = name or ("cuda" if torch.cuda.is_available() else "cpu")
        return torch.zeros(1, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the device '{name}' cannot be used ({cause:.100}); try cpu") from error
