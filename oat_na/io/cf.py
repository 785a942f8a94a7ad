"""CF metadata and provenance attributes of output datasets."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import xarray as xr

from oat_na.core.cf_attributes import CF_ATTRIBUTES

RECORDED_PACKAGES = ("oat-na", "numpy", "torch", "numba", "gsw")


def add_cf_metadata(
    dataset: xr.Dataset, title: str, command: str, inputs: Iterable[str]
) -> xr.Dataset:
    """Return a copy with default variable attributes, its input names and package versions."""
    dataset = dataset.copy()
    for key, variable in dataset.variables.items():
        defaults = {"long_name": str(key).replace("_", " ")} | CF_ATTRIBUTES.get(str(key), {})
        if key == "time" and variable.dtype.kind != "M":  # CF's "time" requires a reference date
            del defaults["standard_name"]
        variable.attrs = defaults | variable.attrs
    history = f"oat-na {command}"
    if input_names := ", ".join(dict.fromkeys(Path(name).name for name in inputs)):
        history += f" from {input_names}"
    return dataset.assign_attrs(
        Conventions="CF-1.9",
        title=title,
        source=", ".join(f"{package} {version(package)}" for package in RECORDED_PACKAGES),
        history=history,
    )
