"""Interpolation of an ocean model onto vertical sections, or onto volumes.

Each model column passes quality control and is interpolated linearly in depth. The columns that
have water at a depth are then combined bilinearly. Temperature and salinity are interpolated first,
and sound speed is computed from the result.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.errors import InputError
from oat_na.core.fields import MAX_TOP_DEPTH_M, VOLUME_CURRENTS
from oat_na.core.seawater import SalinityKind, Seawater, TemperatureKind, compute_pressure
from oat_na.execution.chunks import Chunk, Plan
from oat_na.ocean.axes import build_uniform_axis
from oat_na.ocean.quality_control import REJECTION_DESCRIPTIONS, QualityFlag, compute_quality_flags
from oat_na.ocean.transects import Transects
from oat_na.ocean.volume import Snapshot, Volume

# More than most ocean models have levels, so that the default keeps their vertical structure.
DEFAULT_DEPTH_INTERVAL_COUNT = 100
VOLUME_DEPTH_INTERVAL_COUNT = 20  # fewer, since a volume has many more columns

# These bound memory use, and do not affect the result.
SNAPSHOTS_PER_CHUNK = 8
MAX_WINDOW_ELEMENT_COUNT = 10_000_000
MAX_TRANSECTS_PER_READ = 500

# Output variables that count, in each slice, the model columns extended with a constant value and
# the levels that quality control rejects.
REJECTION_FLAGS = QualityFlag.ZERO_FILL, QualityFlag.RANGE, QualityFlag.SPIKE, QualityFlag.GRADIENT
COUNT_VARIABLES = {
    "columns_held_up": "model columns extrapolated to the surface",
    "columns_held_down": "model columns extrapolated below their last level",
    **{
        f"levels_dropped_{flag.name.lower()}": REJECTION_DESCRIPTIONS[flag]
        for flag in REJECTION_FLAGS
    },
}

type SliceValidator = Callable[[xr.Dataset, str], object]


def plan_section_extraction(
    volume: Volume,
    transects: Transects,
    spacing: float | None,
    validate_slices: SliceValidator,
    quality_counts: Counter[str],
) -> Plan:
    """Plan the extraction of every transect at every time step, without reading the model.

    Parameters
    ----------
    volume : Volume
    transects : Transects
    spacing : float or None
        Vertical spacing in metres. None selects 1% of the depth, or 5% for volumes.
    validate_slices : callable
        Called with each chunk's output and source name, where the chunk is computed.
    quality_counts : Counter
        Updated with the number of duplicate time steps that are dropped.

    Returns
    -------
    Plan
        Produces `sound_speed` in m/s and absolute `salinity` in g/kg on (slice, range, depth),
        ordered by time and then by transect. The slice dimension is `time` for one transect through
        dated snapshots, and `sample` otherwise. A line whose bottom rises above the last depth
        also has `bottom_depth`, and repeats the deepest temperature and salinity below it. Volumes
        are on (slice, y, x, depth), with the snapshots' currents and NaN on land.
    """
    times = pd.Series([snapshot.time for snapshot in volume.snapshots])
    has_dates = times.dtype.kind == "M"
    if has_dates:
        is_duplicate = times.duplicated() & times.notna()
        quality_counts["duplicate time steps dropped"] += int(is_duplicate.sum())
        times = times[~is_duplicate]
    times = times.sort_values(kind="stable")
    snapshots = [volume.snapshots[index] for index in times.index]

    dim = "time" if has_dates and len(transects) == 1 else "sample"
    slice_index = xr.DataArray(np.arange(len(snapshots) * len(transects)), dims=dim)
    if has_dates:
        slice_index.coords["time"] = (dim, times.to_numpy("datetime64[ns]").repeat(len(transects)))

    def build_chunk(first_snapshot: int, snapshot_count: int) -> Chunk:
        selected = snapshots[first_snapshot : first_snapshot + snapshot_count]
        start, size = first_snapshot * len(transects), len(selected) * len(transects)
        return Chunk(selected, selected[0].name, slice(start, start + size), slice(0, size))

    is_section = "range" in transects.axes
    interval_count = DEFAULT_DEPTH_INTERVAL_COUNT if is_section else VOLUME_DEPTH_INTERVAL_COUNT
    spacing = spacing or transects.depth / interval_count
    extractor = _SectionExtractor(
        transects,
        transects.stencil.get_corner_values(volume.bottom_depth),
        build_uniform_axis(transects.depth, spacing),
        volume.temperature_kind,
        volume.salinity_kind,
        slice_index,
        validate_slices,
    )
    chunks = [
        build_chunk(first_snapshot, SNAPSHOTS_PER_CHUNK)
        for first_snapshot in range(0, len(snapshots), SNAPSHOTS_PER_CHUNK)
    ]
    return Plan(extractor, chunks, build_chunk(0, 1), slice_index, "Slicing")


@dataclass(frozen=True)
class _SectionExtractor:
    """Maps a chunk of snapshots to its slices. It is pickled for the workers of a cluster."""

    transects: Transects
    corner_depths: FloatArray  # of the bottom, with shape (transect, range, 4)
    depths: FloatArray
    temperature_kind: TemperatureKind
    salinity_kind: SalinityKind
    slice_index: xr.DataArray
    validate_slices: SliceValidator

    def __call__(self, chunk: Chunk) -> xr.Dataset:
        values, counts = zip(*map(self._interpolate_snapshot, chunk.data), strict=True)
        # Each has the axes (snapshot, transect, point, depth).
        temperature, salinity, *current = np.stack(values, axis=1)
        longitude, latitude = self.transects.longitude, self.transects.latitude
        pressure = compute_pressure(self.depths, latitude[..., None])
        water = Seawater.from_measurements(
            temperature,
            salinity,
            temperature_kind=self.temperature_kind,
            salinity_kind=self.salinity_kind,
            pressure=pressure,
            longitude=longitude[..., None],
            latitude=latitude[..., None],
        )

        fields = {"sound_speed": water.compute_sound_speed(pressure), "salinity": water.salinity}
        if current and (headings := self.transects.headings) is not None:
            rotated = (current[0] + 1j * current[1]) * np.exp(1j * headings)[:, None, None]
            fields |= dict(zip(VOLUME_CURRENTS, (rotated.real, rotated.imag), strict=True))
        dim, axes = self.slice_index.dims[0], self.transects.axes
        shape, bottom_depth = tuple(map(len, axes.values())), self.transects.bottom_depth
        slices = xr.Dataset(
            {
                key: ((dim, *axes, "depth"), array.reshape(-1, *shape, len(self.depths)))
                for key, array in fields.items()
            },
            coords={**axes, "depth": self.depths, **self.slice_index[chunk.rows].coords},
        )
        if "range" in axes:
            for key, degrees in (("latitude", latitude), ("longitude", longitude)):
                slices.coords[key] = (dim, "range"), np.tile(degrees, (len(chunk.data), 1))
            if bottom_depth is not None:
                slices.coords["bottom_range"] = "bottom_range", axes["range"], {"units": "m"}
                slices["bottom_depth"] = "bottom_range", bottom_depth, {"units": "m"}
        elif bottom_depth is not None:
            bottom = xr.DataArray(
                bottom_depth.reshape(shape), dims=("y", "x"), attrs={"units": "m"}
            )
            slices = slices.where(bottom > 0).assign(bottom_depth=bottom)
        slice_counts = np.concatenate(counts, axis=1).astype(np.int32)
        for index, (key, long_name) in enumerate(COUNT_VARIABLES.items()):
            slices[key] = (dim, slice_counts[index], {"long_name": long_name})
        self.validate_slices(slices, chunk.name)
        return slices

    def _interpolate_snapshot(self, snapshot: Snapshot) -> tuple[FloatArray, IntArray]:
        """Interpolate one snapshot onto all transects.

        Returns temperature, salinity and any current as (variable, transect, point, depth), and
        the counts of `COUNT_VARIABLES` with shape (count, transect).
        """
        stencil, transect_count = self.transects.stencil, len(self.transects)
        column_count = (np.ptp(stencil.y_index) + 1) * (np.ptp(stencil.x_index) + 1)
        if snapshot.level_count * column_count <= MAX_WINDOW_ELEMENT_COUNT:
            read_count = 1 + transect_count // MAX_TRANSECTS_PER_READ
        else:
            read_count = transect_count

        values, counts = [], []
        for batch in np.array_split(np.arange(transect_count), read_count):
            corner_depths = self.corner_depths[batch]
            corner_values, batch_counts = _interpolate_columns(
                snapshot, stencil.y_index[batch], stencil.x_index[batch], corner_depths, self.depths
            )
            # Below the bottom of every corner, the deepest one remains.
            depths = np.minimum(self.depths, corner_depths.max(axis=-1)[..., None, None])
            weights = stencil.weights[batch][..., None] * (depths <= corner_depths[..., None])
            weights /= weights.sum(axis=-2, keepdims=True)
            # Axes: variable, transect, range, corner, depth.
            values.append(np.einsum("trcd,vtrcd->vtrd", weights, corner_values))
            counts.append(batch_counts)
        return np.concatenate(values, axis=1), np.concatenate(counts, axis=1)


def _interpolate_columns(
    snapshot: Snapshot,
    y_index: IntArray,
    x_index: IntArray,
    bottom_depths: FloatArray,
    depths: FloatArray,
) -> tuple[FloatArray, IntArray]:
    """Interpolate the model columns at indices of shape (transect, range, 4) onto `depths`.

    Returns temperature, salinity and any current as (variable, transect, point, 4, depth), and the
    counts of `COUNT_VARIABLES` with shape (count, transect).
    """
    y_start, x_start = y_index.min(), x_index.min()
    window = slice(y_start, y_index.max() + 1), slice(x_start, x_index.max() + 1)
    window_index = np.stack([y_index - y_start, x_index - x_start], axis=-1).reshape(-1, 2)
    columns, first_index, column_index = np.unique(
        window_index, axis=0, return_index=True, return_inverse=True
    )
    level_depths, temperature, salinity = (
        array[:, *columns.T] for array in snapshot.read_window(window)
    )
    variables = [temperature, salinity]
    if snapshot.read_current:
        variables += list(snapshot.read_current(window)[:, :, *columns.T])
    flags = compute_quality_flags(level_depths, temperature, salinity)
    end_depths = np.minimum(bottom_depths.ravel()[first_index], depths[-1])

    profiles = np.empty((len(variables), len(columns), len(depths)))
    is_extrapolated = np.empty((2, len(columns)), dtype=bool)
    for index, (y, x) in enumerate(columns):
        valid_levels = np.flatnonzero(flags[:, index] == QualityFlag.GOOD)
        valid_levels = valid_levels[level_depths[valid_levels, index].argsort()]
        valid_depths = level_depths[valid_levels, index]
        if not _reaches_surface(valid_depths, level_depths[:, index]):
            raise InputError(
                f"{snapshot.name}: has no valid temperature and salinity in the top "
                f"{MAX_TOP_DEPTH_M:g} m at row {y_start + y}, column {x_start + x}, "
                f"time {snapshot.time}"
            )
        profiles[:, index] = [
            np.interp(depths, valid_depths, values[valid_levels, index]) for values in variables
        ]
        is_extrapolated[:, index] = valid_depths[0] > 0, valid_depths[-1] < end_depths[index]

    column_counts = np.array(
        [*is_extrapolated, *((flags == flag).sum(axis=0) for flag in REJECTION_FLAGS)]
    )
    column_index = column_index.reshape(y_index.shape)
    counts = [column_counts[:, np.unique(indices)].sum(axis=1) for indices in column_index]
    return profiles[:, column_index], np.transpose(counts)


def _reaches_surface(valid_depths: FloatArray, level_depths: FloatArray) -> bool:
    """Test whether the first valid level is shallow, or else is the centre of a thick top cell."""
    if not len(valid_depths):
        return False
    top_depth = valid_depths[0]
    if top_depth <= MAX_TOP_DEPTH_M:
        return True
    next_depth = level_depths.min(where=level_depths > top_depth, initial=np.inf)
    return top_depth == np.nanmin(level_depths) and top_depth < next_depth - top_depth
