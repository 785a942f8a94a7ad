"""`oat_na.evaluate`: error metrics of a result against the true sound speed."""

from dataclasses import replace

import numpy as np
import xarray as xr

from oat_na.analysis.metrics import compute_metrics, resample_truth
from oat_na.analysis.water import find_water_nodes
from oat_na.core.arrays import FloatArray
from oat_na.core.fields import VOLUME_CURRENTS, get_current_names
from oat_na.core.slice_index import get_slice_index
from oat_na.core.volume_grid import VolumeGrid
from oat_na.io.fields import attach_bathymetry, parse_fields, parse_gridded_speed
from oat_na.io.reading import Source, open_source
from oat_na.io.result_store import read_result


def evaluate(result: Source, truth: Source) -> xr.Dataset:
    """Compare a result with the true fields, interpolated onto the result's grid.

    Nodes below the bottom of either do not count, and their `error` is NaN. A volume is scored
    where the truth overlaps it, and a truth without depth is uniform in depth.

    Parameters
    ----------
    result : Dataset or path
        An output of `invert`, or any sound-speed fields.
    truth : Dataset, DataFrame or path
        The true sound speed. Slices are matched by label, or else by position.

    Returns
    -------
    Dataset
        `rmse`, `bias` and the field `error` (estimate − truth), in m/s. If the result has a prior
        mean, also its `prior_rmse`. If it has standard deviations, also their RMS `error_bar`, and
        `coverage`: the fraction of true values within two of them. A current that both have gets
        the same, such as `current_x_rmse`.
    """
    dataset, name = read_result(result)
    estimate, grid = parse_gridded_speed(dataset, name)
    true_dataset, truth_name = open_source(truth, "sound_speed", "the truth")
    if isinstance(grid, VolumeGrid) and "depth" not in true_dataset.variables:  # a map
        fields = [key for key in ("sound_speed", *VOLUME_CURRENTS) if key in true_dataset]
        true_dataset = true_dataset[fields].expand_dims(depth=[0, grid.depths[-1]])
    true_fields = parse_fields(true_dataset, truth_name)
    is_water = find_water_nodes(attach_bathymetry(dataset, estimate, grid, name))

    def score_field(key: str, true_values: FloatArray) -> xr.Dataset:
        expected = resample_truth(
            replace(true_fields, speed=true_values), grid, get_slice_index(estimate), name
        )
        expected = expected.where(is_water.reshape(expected.shape[1:]))
        aligned = xr.Dataset(coords=expected.coords)
        for suffix in (suffix for suffix in ("", "_prior", "_std") if key + suffix in dataset):
            array, _ = parse_gridded_speed(
                dataset[key + suffix].to_dataset(name="sound_speed"), name
            )
            values = np.broadcast_to(array.values, estimate.shape).reshape(expected.shape)
            aligned[f"sound_speed{suffix}"] = expected.dims, values
        return compute_metrics(expected, aligned)

    metrics = score_field("sound_speed", true_fields.speed)
    for component, key in enumerate(get_current_names(grid)):
        if true_fields.current is not None and key in dataset:
            scores = score_field(key, true_fields.current[:, component])
            metrics.update({f"{key}_{metric}": value for metric, value in scores.items()})
    return metrics
