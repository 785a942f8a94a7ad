"""Synthetic hydrophone records in known sound-speed fields."""

import numpy as np
import xarray as xr

from oat_na.core.errors import InputError
from oat_na.io.arrivals import read_scene
from oat_na.io.cf import add_cf_metadata
from oat_na.io.reading import Source, open_source
from oat_na.io.records import parse_pressure
from oat_na.signal.sampling import get_sampling_interval
from oat_na.signal.synthesis import generate_noise, synthesize_records


def synthesize(
    ssp: Source,
    geometry: Source,
    signature: Source,
    *,
    lags: tuple[float, float],
    displacement: xr.Dataset | None = None,
    snr: float = np.inf,
    seed: int = 0,
) -> xr.Dataset:
    """Synthesize records as the sum of the source signature over the eigenrays of each field.

    Parameters
    ----------
    ssp : dataset or path
        Sound-speed fields.
    geometry : dataset or path
        Sources, receivers and paths.
    signature : dataset or path
        `pressure(lag)` at 1 m from the source, which also sets the records' sampling rate. It may
        vary by slice and by `ping`.
    lags : tuple of float
        The start and end of the records, in s since the transmission.
    displacement : xr.Dataset, optional
        The sources' `range` and `depth` offsets in m. They may vary by slice and by `ping`.
    snr : float
        The ratio of the records' mean power to that of the added white noise, in dB.
    seed : int
        The seed of the noise.

    Returns
    -------
    xr.Dataset
        `pressure(slice, [ping,] source, receiver, lag)`, in the units of `signature`.
    """
    fields, rays, layout, geometry_name = read_scene(ssp, geometry)
    if "path" not in layout.dims:
        raise InputError(
            f"{geometry_name}: records require a geometry of sources, receivers and paths"
        )
    layout = layout.transpose(..., "path")
    waveform = parse_pressure(*open_source(signature, "pressure", "the signature"))
    source_offsets = _broadcast_displacement(displacement or xr.Dataset(), fields.index, waveform)
    sampling_interval = get_sampling_interval(waveform)
    lag_count = round((lags[1] - lags[0]) / sampling_interval)
    sample_lags = lags[0] + sampling_interval * np.arange(lag_count)

    pressure = synthesize_records(
        fields, rays, layout.values, waveform, source_offsets, sample_lags
    )
    pressure += generate_noise(pressure, snr, seed)

    dims = (*source_offsets.dims[:-1], *layout.dims[:-1], "lag")
    coords = {
        **fields.index.coords,
        **layout.isel(path=0, drop=True).coords,
        "lag": ("lag", sample_lags, {"units": "s"}),
    }
    records = xr.Dataset({"pressure": (dims, pressure)}, coords, layout.attrs)
    return add_cf_metadata(records, "Synthetic records", "synthesize", [fields.name, geometry_name])


def _broadcast_displacement(
    displacement: xr.Dataset, slice_index: xr.DataArray, waveform: xr.DataArray
) -> xr.Variable:
    """Return the (slice, [ping,] axis) range and depth offsets of the sources, in m."""
    offsets = [xr.DataArray(displacement.get(axis, 0.0)) for axis in ("range", "depth")]
    sizes = dict(slice_index.sizes)
    for array in (waveform, *offsets):
        if "ping" in array.dims:
            sizes["ping"] = array.sizes["ping"]
    values = np.stack([offset.variable.set_dims(sizes).values for offset in offsets], axis=-1)
    return xr.Variable((*sizes, "axis"), values)
