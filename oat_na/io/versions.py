"""The version check for stored models, networks and results."""

from oat_na.core.errors import InputError


def check_format_version(found: int, supported: int, name: object) -> None:
    """Raise `InputError` if the file `name` has a format version newer than `supported`."""
    if found > supported:
        raise InputError(
            f"{name}: has format version {found}, and this oat-na reads up to {supported}; "
            "upgrade oat-na"
        )
