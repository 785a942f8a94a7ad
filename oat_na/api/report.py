"""`oat_na.report`: a result as one self-contained HTML page."""

import os
from pathlib import Path

from oat_na.analysis.report import render_report
from oat_na.analysis.selection import restore_slice_dim
from oat_na.core.errors import InputError
from oat_na.core.status import Status
from oat_na.execution.atomic import write_atomic
from oat_na.io.reading import Source, require_variable
from oat_na.io.result_slice import parse_result_slice
from oat_na.io.result_store import read_result
from oat_na.io.writing import check_output


def report(
    result: Source, out: str | os.PathLike[str] | None = None, *, index: int | None = None
) -> str:
    """Render a result as an HTML page with embedded plots.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert`, or a selection of its slices.
    out : path, optional
        The file to write the page to.
    index : int, optional
        Zero-based position of the slice that the sections show. The default is the first slice
        that was fitted.

    Returns
    -------
    str
        The page's HTML.
    """
    check_output(out, [result], (".html", ".htm"))
    dataset, name = read_result(result)
    require_variable(dataset, "status", name)
    dataset = restore_slice_dim(dataset)
    status = dataset["status"]
    if index is None:
        index = int((status == Status.FITTED).values.argmax())
    if not 0 <= index < status.size:
        raise InputError(f"{name}: has no slice {index}; index must be 0 to {status.size - 1}")
    page = render_report(dataset, name, index, *parse_result_slice(dataset, index))
    if out is not None:
        with write_atomic(Path(out)) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
    return page
