"""Reading stored results."""

import xarray as xr

from oat_na.io.reading import Source, open_source
from oat_na.io.versions import check_format_version

RESULT_FORMAT_VERSION = 1


def read_result(source: Source) -> tuple[xr.Dataset, str]:
    """Return the result in `source`, and what error messages call it."""
    result, name = open_source(source, "sound_speed", "the result")
    check_format_version(result.attrs.get("format_version", 0), RESULT_FORMAT_VERSION, name)
    return result, name
