"""Travel times from hydrophone records."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from oat_na.api.pick_options import read_replica, select_compression
from oat_na.core.errors import InputError
from oat_na.core.rays import PATHS
from oat_na.execution.progress import logger
from oat_na.io.arrivals import read_geometry
from oat_na.io.cf import add_cf_metadata
from oat_na.io.geometry import extract_rays, normalize_geometry
from oat_na.io.reading import Source, open_source
from oat_na.io.receptions import Compression, compute_responses
from oat_na.io.records import read_records
from oat_na.io.responses import pick_responses
from oat_na.io.writing import check_output, write_netcdf
from oat_na.signal.picking import MAX_MEAN_SPEED_M_PER_S, MIN_MEAN_SPEED_M_PER_S, pick_arrivals


def pick(
    records: Source | Sequence[Source],
    replica: Source | None = None,
    *,
    geometry: Source | None = None,
    start: float = 0.0,
    sweep: tuple[float, float, float] | None = None,
    degree: int | None = None,
    polynomial: str | None = None,
    carrier: float | None = None,
    cycles: float | None = None,
    phase_angle: float | None = None,
    period: float | None = None,
    periods: int | None = None,
    doppler: float | None = None,
    iq: bool = False,
    peaks: bool = False,
    responses: str | Path | None = None,
) -> xr.Dataset:
    """Pick the arrivals of a transmitted signal in hydrophone records.

    With only a `replica`, they are the direct and the surface arrival. Any later option gives all
    peaks of the compressed pulse instead, without labels.

    Parameters
    ----------
    records : dataset or path, or a sequence of them
        NetCDF or WAV records, concatenated along the slice dimension. A WAV file is one
        transmission, with a channel for each receiver of `geometry`.
    replica : dataset or path, optional
        The transmitted waveform, as `pressure(lag)` or a WAV file, at any sampling rate.
    geometry : dataset or path, optional
        Sources and receivers. By default they are taken from the coordinates of `records`.
        If it has a dimension `time`, that gives the time and positions of each slice.
    start : float
        The time from the transmission to the first sample of a WAV record, in s.
    sweep : tuple of float, optional
        A linear sweep's first and last frequency in Hz, and its duration in s.
    degree, polynomial : int and str, optional
        An m-sequence's degree, or its polynomial in octal.
    carrier, cycles, phase_angle : float, optional
        Its carrier in Hz, the cycles in a digit, and the modulation angle in degrees.
    period : float, optional
        The time between repetitions of a replica or sweep, in s.
    periods : int, optional
        The periods that are averaged into one slice. By default they are all of a record.
    doppler : float, optional
        Search for a `range_rate` up to this, in m/s.
    iq : bool
        Successive receivers of the records are the I and Q of one, demodulated about `carrier`.
    peaks : bool
        Give all peaks of a `replica`.
    responses : path, optional
        Also write the impulse responses to this file.

    Returns
    -------
    xr.Dataset
        Arrivals with `travel_time` and `travel_time_std` in s; NaN where nothing is detected.
        Unlabelled peaks also have `snr_db`.
    """
    if isinstance(records, Sequence) and not isinstance(records, str):
        inputs = list(records)
    else:
        inputs = [records]
    if not inputs:
        raise InputError("records is an empty sequence, and must contain at least one input")
    waveform = None if replica is None else read_replica(replica)
    compression = select_compression(
        waveform,
        sweep=sweep,
        degree=degree,
        polynomial=polynomial,
        carrier=carrier,
        cycles=cycles,
        phase_angle=phase_angle,
        period=period,
        periods=periods,
        doppler=doppler,
        iq=iq,
    )
    names = [str(source) for source in (*inputs, replica) if isinstance(source, str | Path)]
    if waveform is None or period or doppler or iq or peaks or responses:
        check_output(responses, [*inputs, replica, geometry])
        compressed = _compress_inputs(inputs, geometry, start, compression)
        arrivals = pick_responses(compressed, names[0] if names else "the records", all_peaks=True)
        if responses:
            write_netcdf(
                add_cf_metadata(compressed, "Impulse responses", "pick", names), Path(responses)
            )
        return add_cf_metadata(arrivals, "Picked travel times", "pick", names)

    results = [_pick_input(source, waveform, geometry, start) for source in inputs]
    failures = [failure for _, failure in results if failure]
    if len(failures) == len(results):
        raise InputError(failures[0])
    for failure in failures:
        logger.warning(failure)

    arrivals = _concatenate_slices([dataset for dataset, _ in results], "travel_time", geometry)
    return add_cf_metadata(arrivals, "Picked travel times", "pick", names)


def _concatenate_slices(
    datasets: list[xr.Dataset], key: str, geometry: Source | None
) -> xr.Dataset:
    """Join the results of all inputs, and add the times and positions of a navigated `geometry`."""
    slice_dim = datasets[0][key].dims[0]
    try:
        joined = xr.concat(datasets, slice_dim, coords="different", compat="equals", join="exact")
    except ValueError as error:
        raise InputError(f"the records differ in their channels or length: {error}") from error
    if geometry is None:
        return joined
    navigation, name = open_source(geometry, "travel_time", "the geometry")
    if navigation.sizes.get("time") == joined.sizes[slice_dim]:
        coords = navigation.drop_dims(["peak", "path", "delay"], errors="ignore").coords
        return joined.rename({slice_dim: "time"} if slice_dim != "time" else {}).assign_coords(
            coords
        )
    if any("time" in array.dims for key, array in navigation.coords.items() if key != "time"):
        raise InputError(
            f"{name}: has positions at {navigation.sizes['time']} times, and the records give "
            f"{joined.sizes[slice_dim]} slices"
        )
    return joined


def _compress_inputs(
    inputs: list[Source], geometry: Source | None, start: float, compression: Compression
) -> xr.Dataset:
    datasets = []
    for source in inputs:
        is_iq = bool(compression.centre_frequency)
        pressure, name, dataset, lengths = _read_input(source, geometry, start, is_iq)
        responses = compute_responses(
            pressure,
            name,
            lengths.isel(path=0).isel({pressure.dims[0]: 0}, missing_dims="ignore"),
            compression,
        )
        coords = dataset.drop_dims(["path", pressure.dims[0]], errors="ignore").coords
        datasets.append(responses.assign_coords(coords).assign_attrs(earth=dataset.attrs["earth"]))
    return _concatenate_slices(datasets, "response_real", geometry)


def _read_input(
    source: Source, geometry: Source | None, start: float, is_iq: bool = False
) -> tuple[xr.DataArray, str, xr.Dataset, xr.Variable]:
    """Return the pressure, its name, its geometry and the chord length of each path."""
    dataset, name = open_source(source, "pressure", "the records")
    pressure = read_records(dataset, name, start)
    if is_iq:
        if geometry is None or pressure.sizes.get("receiver", 1) % 2:
            raise InputError(f"{name}: iq needs a geometry, and two channels for each receiver")
        in_phase, quadrature = (pressure.isel(receiver=slice(k, None, 2)) for k in range(2))
        pressure = in_phase.copy(data=in_phase.values + np.complex64(1j) * quadrature.values)
    if geometry is not None:
        pressure, dataset = _match_geometry(pressure, name, geometry)
    dataset = dataset.drop_dims("lag", errors="ignore").assign_coords(path=list(PATHS))
    dataset = normalize_geometry(dataset, name)
    rays, layout = extract_rays(dataset)
    return pressure, name, dataset, xr.Variable(layout.dims, rays.lengths[layout.values])


def _pick_input(
    source: Source, replica: xr.DataArray, geometry: Source | None, start: float
) -> tuple[xr.Dataset, str | None]:
    """Return the arrivals of one input, and an error message if all of them are missing."""
    pressure, name, dataset, lengths = _read_input(source, geometry, start)
    picks = pick_arrivals(pressure, replica, lengths)
    coords = {**pressure.isel(lag=0, drop=True).coords, **dataset.coords}
    arrivals = xr.Dataset(picks.data_vars, coords, {"earth": dataset.attrs["earth"]})
    if picks["travel_time"].notnull().any():
        return arrivals, None
    min_time = lengths.values.min() / MAX_MEAN_SPEED_M_PER_S
    max_time = lengths.values.max() / MIN_MEAN_SPEED_M_PER_S
    lags = pressure["lag"].values
    return arrivals, (
        f"{name}: the replica is not found between the lags {min_time:.3f} and {max_time:.3f} s, "
        f"the range of possible travel times; the records cover {lags[0]:.3f} to {lags[-1]:.3f} s"
    )


def _match_geometry(
    pressure: xr.DataArray, name: str, geometry: Source
) -> tuple[xr.DataArray, xr.Dataset]:
    """Return `pressure` with the dimensions of `geometry`, and the geometry's coordinates."""
    navigation, geometry_name = open_source(geometry, "travel_time", "the geometry")
    first = navigation.isel(time=0, drop=True, missing_dims="ignore")
    _, layout, _ = read_geometry(first, geometry_name)
    layout = layout.isel(path=0, drop=True, missing_dims="ignore")
    if "source" not in pressure.dims and layout.sizes.get("source") == 1:
        pressure = pressure.expand_dims("source", axis=-3)
    if any(pressure.sizes.get(dim) != size for dim, size in layout.sizes.items()):
        raise InputError(
            f"{name}: has the dimensions {dict(pressure.sizes)}, "
            f"but {geometry_name} has {dict(layout.sizes)}"
        )
    return pressure, xr.Dataset(coords=layout.coords, attrs=layout.attrs)
