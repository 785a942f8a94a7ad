"""The public function `invert`."""

import os
from dataclasses import dataclass, replace

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from oat_na.api.invert_options import select_method
from oat_na.api.model import DEFAULT_MODEL_DIRECTORY, ModelSource
from oat_na.core.errors import InputError
from oat_na.core.fields import Fields, resample_fields
from oat_na.core.observations import Observations
from oat_na.core.ray_checks import check_frame, find_navigation_errors
from oat_na.core.slice_index import SLICE_DIMS, get_slice_index, match_slices
from oat_na.execution.chunks import Chunk, Plan, split_dataset
from oat_na.execution.cluster import is_lazy
from oat_na.execution.progress import logger
from oat_na.inversion.adaptation import adapt_method
from oat_na.inversion.driver import run_inversion
from oat_na.inversion.findings import log_findings
from oat_na.inversion.kalman import HALO_SLICE_COUNT
from oat_na.inversion.method import Method
from oat_na.inversion.pilot import select_pilot_rows
from oat_na.inversion.range_windows import invert_by_windows
from oat_na.inversion.result import RESERVED_NAMES, build_result
from oat_na.io.arrivals import parse_arrivals
from oat_na.io.cf import add_cf_metadata
from oat_na.io.fields import read_fields
from oat_na.io.geometry import RAY_VARIABLES
from oat_na.io.reading import Source, load_dataset, open_lazily, require_variable
from oat_na.io.recipes import Config
from oat_na.io.result_store import RESULT_FORMAT_VERSION
from oat_na.io.streaming import execute_plan
from oat_na.io.tables import KERNEL_VARIABLES
from oat_na.io.times import get_slice_seconds
from oat_na.io.writing import check_output
from oat_na.operators.base import ForwardFunction
from oat_na.operators.in_situ import assign_slices
from oat_na.signal.stacking import stack_pings
lazy from oat_na.io.responses import pick_responses

MAX_DEFAULT_COVARIANCE_COUNT = 2000  # slices: 640 MB with 200 modes, or 1 GB for a series


def invert(
    obs: Source,
    model: ModelSource = None,
    refine: bool = False,
    *,
    ssp: Source | None = None,
    bathymetry: Source | None = None,
    config: Config | None = None,
    init: Source | None = None,
    window: str | None = None,
    independent: bool = False,
    position_std: float | None = None,
    clock_std: float | None = None,
    bottom_std: float | None = None,
    sea_level_std: float | None = None,
    in_situ: Source | None = None,
    covariance: bool | None = None,
    operator: ForwardFunction | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> xr.Dataset:
    """Estimate the sound speed of each slice of `obs`, with error bars.

    Parameters
    ----------
    obs : Dataset, DataFrame or path
        The travel times, or impulse responses. Dask arrays give a lazy result.
    model : Model or path, optional
        The prior and the surrogate. The default, without `ssp`, is the directory "model".
    refine : bool
        Finish with the ray tracer.
    ssp : Dataset or path, optional
        Slices, volumes or a profile from which to estimate the prior, in place of `model`. The ray
        tracer then predicts the travel times. A station network turns profiles into a volume.
    bathymetry : Dataset or path, optional
        For a station network and an `ssp` of profiles: a map of the bottom depth, a land mask or a
        coastline.
    config : str, path or mapping, optional
        A recipe. With a model, only its [inversion] section applies.
    init : Dataset or path, optional
        Fields to start from: one for all slices, or one each.
    window : str, optional
        The duration, such as "10min", over which rows of a ray table, or pings, form a slice.
    independent : bool
        Solve each slice alone, even if the time scales are known.
    position_std : float, optional
        The uncertainty in metres of each fixed instrument or anchor, which is then solved for; 0
        declares it exact. The default is the attribute of that name in `obs`. Without either, the
        data are tested for a range offset and for tilted arrays.
    clock_std : float, optional
        The same for each clock's offset, and its drift over half the record, in seconds. Without
        it, the data are tested for a common delay.
    bottom_std : float, optional
        The error of the bottom's depth in metres, which is solved for if rays reflect from it. The
        default is the attribute of that name in `obs`, or else a chart's usual error.
    sea_level_std : float, optional
        Solve for the sea level of each slice, with this error in metres about any `sea_level`.
    in_situ : Dataset, DataFrame or path, optional
        Casts, thermistors or current meters, as further observations.
    covariance : bool, optional
        Whether to keep the full covariance of each slice. The default is for up to 2000 slices.
    operator : callable, optional
        A differentiable torch function in place of the surrogate or the tracer. It maps float64
        (…, range, depth) speeds in m/s to (…, ray) times in seconds, for `model.rays` or, with
        `ssp`, for `oat_na.read_rays(obs)`.
    out : path, optional
        A file to write chunk by chunk, which keeps memory constant and lets a rerun resume.
    scheduler : str, optional
        The address of a dask.distributed cluster to run on.
    device : str, optional
        Where the surrogate runs and the normal equations are formed, such as "cpu" or "cuda". The
        default is a GPU if there is one.

    Returns
    -------
    xarray.Dataset
        `sound_speed` and `sound_speed_std` in m/s, the `status` of each slice, and the other
        variables that docs/conventions.md lists.

    Raises
    ------
    InputError
        For invalid input, and for an option that cannot take effect.
    """
    check_output(
        out, [obs, model or DEFAULT_MODEL_DIRECTORY, ssp, bathymetry, config, init, in_situ]
    )
    dataset, name = open_lazily(obs, "travel_time", "the arrivals")
    if "travel_time" not in dataset and "response_real" in dataset:
        dataset = pick_responses(dataset, name)
    times = require_variable(dataset, "travel_time", name)
    if "sample" in times.dims and in_situ is not None:
        dataset = dataset.assign_coords(
            sample=dataset["sample"]
        )  # so that each chunk keeps its labels
    method = select_method(
        dataset,
        name,
        model=model,
        ssp=ssp,
        bathymetry=bathymetry,
        config=config,
        refine=refine,
        independent=independent,
        has_init=init is not None,
        position_std=position_std,
        clock_std=clock_std,
        bottom_std=bottom_std,
        sea_level_std=sea_level_std,
        in_situ=in_situ,
        function=operator,
        device=device,
    )
    dataset = dataset.drop_vars(KERNEL_VARIABLES, errors="ignore")
    dataset = dataset.rename({key: f"obs_{key}" for key in RESERVED_NAMES if key in dataset.coords})
    initial = None if init is None else read_fields(init, "the starting estimate")
    paths = [
        os.fspath(one) for one in (model, ssp, init, in_situ) if isinstance(one, str | os.PathLike)
    ]
    task = _InversionTask(method, initial, window, covariance, None, [name, *paths])
    is_joint = window or method.position_std or method.clock_std
    if dim := None if is_joint else _find_streamed_dim(dataset):
        plan = _plan_chunks(task, dataset, name, dim)
    else:
        plan = Plan.from_dataset(task, dataset, name, "Inverting")
    is_deferred = bool(dim) and is_lazy(dataset)
    result = execute_plan(plan, is_deferred, scheduler, out, resumable=not operator)
    if not is_lazy(result):
        log_findings(result, name)
    return result


@dataclass(frozen=True)
class _InversionTask:
    """Inverts one chunk.

    If the record is split into chunks, `index` is its slice dimension and `method` is already
    adapted to it.
    """

    method: Method
    initial: Fields | None
    window: str | None
    covariance: bool | None
    index: xr.DataArray | None
    input_names: list[str]

    def __call__(self, chunk: Chunk) -> xr.Dataset:
        observations = self.parse_observations(chunk.data, chunk.name)
        index = observations.index if self.index is None else self.index
        is_short = len(index) <= MAX_DEFAULT_COVARIANCE_COUNT
        if self.method.needs_windows(observations.rays):
            if self.covariance:
                raise InputError(
                    f"{observations.name}: a section longer than the model's is inverted in "
                    "windows, which have no joint covariance; leave out --covariance"
                )
            result = invert_by_windows(observations, self.method)
        else:
            method = self.method
            if self.index is None:
                method = adapt_method(observations, method)
                _check_in_situ(method, observations.index)
            initial = self._encode_initial(method, index, chunk)
            keep_covariance = is_short if self.covariance is None else self.covariance
            inversion = run_inversion(observations, method, initial, keep_covariance)
            result = build_result(inversion, observations, method)
        result = result.assign_attrs(format_version=RESULT_FORMAT_VERSION)
        title = "Sound speed from acoustic travel times"
        result = add_cf_metadata(result, title, "invert", self.input_names)
        return result.isel({observations.index.dims[0]: chunk.interior})

    def parse_observations(self, dataset: xr.Dataset, name: str) -> Observations:
        observations = parse_arrivals(dataset, name, self.window)
        if self.method.requires_series and observations.seconds is None:
            raise InputError(
                f"{name}: has no time dimension with dates or a unit, so inversion.time_scale has "
                "no effect; leave it out"
            )
        if self.method.stages[0].acoustics.has_wave_error:  # which includes any unstated noise
            observations = replace(observations, std=np.nan_to_num(observations.std))
        check_frame(observations.rays, self.method.eofs.grid, name, self.method.name)
        observations = observations.reject_rays(
            find_navigation_errors(observations, self.method.eofs.grid)
        )
        return stack_pings(observations) if observations.ping_index.any() else observations

    def _encode_initial(self, method: Method, index: xr.DataArray, chunk: Chunk) -> Tensor | None:
        """Convert the starting fields of a chunk to (slice, size) amplitudes."""
        if (fields := self.initial) is None:
            return None
        rows = np.zeros(len(index), int)
        if len(fields) > 1:
            rows = match_slices(index, fields.index, self.input_names[0], fields.name)
        speed = resample_fields(
            fields.speed[rows[chunk.rows]], fields.grid, method.eofs.grid, fields.name
        )
        return torch.from_numpy(method.prior.encode(speed.reshape(len(speed), -1)))


def _plan_chunks(task: _InversionTask, dataset: xr.Dataset, name: str, dim: str) -> Plan:
    """Adapt the method to slices from all over the record, and split the record along `dim`."""
    times = dataset["travel_time"].transpose(dim, ...)
    index, pick_count, method = get_slice_index(times), times.size // len(times), task.method
    rows = select_pilot_rows(
        len(index), pick_count, get_slice_seconds(index) is not None, method.eofs.grid
    )
    sample = task.parse_observations(load_dataset(dataset.isel({dim: rows}), name), name)
    if not method.needs_windows(sample.rays):
        method = adapt_method(sample, method)
    _check_in_situ(method, index)
    halo = HALO_SLICE_COUNT if method.prior.dynamics and dim == "time" else 0
    chunks = split_dataset(dataset, name, dim, max(pick_count, method.value_count), halo)
    return Plan(replace(task, method=method, index=index), *chunks, index, "Inverting")


def _check_in_situ(method: Method, index: xr.DataArray) -> None:
    """Refuse in-situ data of which no row belongs to a slice, and count the other such rows."""
    if (data := method.in_situ) is None:
        return
    is_unused = assign_slices(data, index, get_slice_seconds(index)) < 0
    if is_unused.all():
        raise InputError(f"{data.name}: no row has the time or sample of a slice of the arrivals")
    if is_unused.any():
        logger.info(f"{data.name}: {is_unused.sum()} values are far from every slice, and unused")


def _find_streamed_dim(dataset: xr.Dataset) -> str | None:
    """Return the slice dimension, if the rays are fixed and chunks can be solved separately."""
    times = dataset["travel_time"]
    if not (dim := next((dim for dim in SLICE_DIMS if times.sizes.get(dim)), None)):
        return None
    seconds = get_slice_seconds(get_slice_index(times.transpose(dim, ...)))
    is_unsorted = seconds is not None and (np.diff(seconds) < 0).any()
    is_moving = any(dim in dataset[key].dims for key in RAY_VARIABLES if key in dataset.variables)
    return None if is_moving or is_unsorted else dim
