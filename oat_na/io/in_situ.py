"""Reading casts, thermistor chains and current meters as observations."""

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from oat_na.core.arrays import FloatArray
from oat_na.core.errors import InputError
from oat_na.core.fields import MAX_SOUND_SPEED, MIN_SOUND_SPEED, get_current_names
from oat_na.core.geodesy import GEOGRAPHIC_AXES
from oat_na.core.in_situ import InSitu
from oat_na.core.seawater import SalinityKind, Seawater, compute_pressure
from oat_na.core.volume_grid import AnyGrid, VolumeGrid, build_point_weights
from oat_na.io.reading import Source, describe_location, open_source, require_variable
from oat_na.io.times import convert_to_seconds
from oat_na.io.units import convert_to_si, convert_values
from oat_na.priors.eof import EofModel

MAX_ROW_COUNT = 5_000_000
# The errors of values that state none: those of common moored sensors.
DEFAULT_STDS = {"temperature": 0.02, "sound_speed": 0.1}
DEFAULT_CURRENT_STD = 0.02
TEMPERATURE_STEP = 0.01  # K: for the derivative of the sound speed
SPEED_PER_SALINITY = 1.2  # m/s per g/kg
EXTENT_TOLERANCE_M = 1.0


def read_in_situ(source: Source, eofs: EofModel) -> InSitu:
    """Read measurements, and convert temperature to sound speed. They must lie on `eofs.grid`."""
    dataset, name = open_source(source, "depth", "the in-situ data")
    grid, fields = eofs.grid, ("sound_speed", "temperature", *get_current_names(eofs.grid))
    if not (keys := [key for key in fields if key in dataset]):
        raise InputError(f"{name}: has none of {', '.join(fields)}")
    template = xr.broadcast(
        *(dataset[key] for key in keys), require_variable(dataset, "depth", name)
    )[0]
    if template.size > MAX_ROW_COUNT:
        raise InputError(f"{name}: has {template.size} values; the limit is {MAX_ROW_COUNT}")

    def flatten_array(array: xr.DataArray) -> np.ndarray:
        if unknown := {*array.dims} - {*template.dims}:
            raise InputError(f"{name}: {array.name} has the unknown dimension '{unknown.pop()}'")
        return array.variable.set_dims(template.sizes).values.ravel()

    def check_rows(is_invalid: np.ndarray, cause: str) -> None:
        if is_invalid.any():
            location = describe_location(template, is_invalid.reshape(template.shape))
            raise InputError(f"{name}: at {location}, {cause}")

    depths = flatten_array(convert_to_si(dataset["depth"], "m", name))
    points = np.column_stack(
        [flatten_array(array) for array in _get_horizontal_arrays(dataset, grid, name)]
    )
    if isinstance(grid, VolumeGrid) and "x" not in dataset:
        points = grid.convert_positions(points, GEOGRAPHIC_AXES)
    axes = {"depth": (depths, np.r_[0, grid.depths])}
    axes |= {
        key: (v, nodes)
        for (key, nodes), v in zip(reversed(grid.horizontal_axes.items()), points.T, strict=False)
        if len(nodes) > 1
    }
    for key, (values, nodes) in axes.items():
        is_inside = abs(values - values.clip(nodes[0], nodes[-1])) <= EXTENT_TOLERANCE_M
        check_rows(~is_inside, f"{key} is missing, or outside {nodes[0]:g} to {nodes[-1]:g} m")

    columns: list[tuple[np.ndarray, ...]] = []
    for key in keys:
        std_key, unit = f"{key}_std", "degC" if key == "temperature" else "m/s"
        stated = dataset[key].attrs.get("units")
        values = flatten_array(dataset[key]).astype(float)
        values = convert_values(values, stated, unit, f"{name}: {key}") if stated else values
        std = np.full(len(values), DEFAULT_STDS.get(key, DEFAULT_CURRENT_STD))
        if std_key in dataset:
            given = dataset[std_key].assign_attrs(units=dataset[std_key].attrs.get("units", stated))
            given = given if key == "temperature" else convert_to_si(given, unit, name)
            std = np.where(np.isnan(flatten_array(given)), std, flatten_array(given))
        check_rows(~(std > 0), f"{std_key} is not positive")
        if key == "temperature":
            salinity = flatten_array(dataset["salinity"]) if "salinity" in dataset else None
            weights = build_point_weights(grid, points, depths)
            is_new = np.isnan(columns[0][1]) if columns else True  # else its sound speed is given
            values, std = _convert_temperature(
                np.where(is_new, values, np.nan), std, salinity, depths, weights, eofs, name
            )
        if key in DEFAULT_STDS:
            check_rows(
                (values < MIN_SOUND_SPEED) | (values > MAX_SOUND_SPEED), f"{key} is impossible"
            )
        columns.append(
            (np.full(len(values), "sound_speed" if key == "temperature" else key), values, std)
        )
    labels, values, std = map(np.concatenate, zip(*columns, strict=True))
    is_valid = np.isfinite(values)
    if not is_valid.any():
        raise InputError(f"{name}: has no value that is not missing")
    rows = np.tile(np.arange(template.size), len(keys))[is_valid]
    seconds = samples = None
    if "time" in dataset.variables:
        seconds = flatten_array(
            dataset["time"].copy(data=convert_to_seconds(dataset["time"], name))
        )
        check_rows(np.isnan(seconds), "time is missing")
        seconds = seconds[rows]
    if "sample" in dataset.variables or "sample" in template.dims:
        samples = flatten_array(dataset["sample"])[rows]
    return InSitu(
        name,
        labels[is_valid],
        points[rows],
        depths[rows],
        values[is_valid],
        std[is_valid],
        seconds,
        samples,
    )


def _get_horizontal_arrays(dataset: xr.Dataset, grid: AnyGrid, name: str) -> list[xr.DataArray]:
    if not isinstance(grid, VolumeGrid):
        if "range" not in dataset and len(grid.ranges) == 1:
            return [xr.DataArray(np.nan), xr.DataArray(0.0)]
        return [
            convert_to_si(require_variable(dataset, "range", name), "m", name),
            xr.DataArray(0.0),
        ]
    if "x" in dataset or grid.origin is None:
        return [convert_to_si(require_variable(dataset, key, name), "m", name) for key in "xy"]
    return [require_variable(dataset, key, name) for key in GEOGRAPHIC_AXES]


def _convert_temperature(
    temperature: FloatArray,
    std: FloatArray,
    salinity: FloatArray | None,
    depths: FloatArray,
    weights: csr_array,
    eofs: EofModel,
    name: str,
) -> tuple[FloatArray, FloatArray]:
    """Return the sound speed and its error, with the practical `salinity` or else the prior's."""
    kind: SalinityKind = "practical"
    salinity_std, latitude = 0.0, eofs.salinity.latitude[0] if eofs.salinity else np.nan
    if salinity is None:
        if eofs.salinity is None:
            raise InputError(
                f"{name}: has temperature and no salinity, and the prior has none; "
                "add a column salinity"
            )
        fit, kind = eofs.salinity, "absolute"
        salinity = weights @ fit.mean
        salinity_std = weights @ np.sqrt(fit.scatter**2 + fit.slope**2 * eofs.variance)
    pressure = compute_pressure(depths, latitude)
    speed, warmer = (
        Seawater.from_measurements(
            temperature + step,
            salinity,
            temperature_kind="in situ",
            salinity_kind=kind,
            pressure=pressure,
            longitude=np.nan,
            latitude=np.nan,
        ).compute_sound_speed(pressure)
        for step in (0, TEMPERATURE_STEP)
    )
    return speed, np.hypot(
        std * (warmer - speed) / TEMPERATURE_STEP, SPEED_PER_SALINITY * salinity_std
    )
