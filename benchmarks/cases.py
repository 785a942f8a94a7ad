"""The benchmark cases: their datasets, training subsets and cached models."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import oat_na
from oat_na.io.fields import read_fields
from oat_na.networks.examples import split_validation

CASES = ("gulf", "waves")
TEST_SLICE_COUNT = 40  # in each case's truth.nc and arrivals.nc
VALIDATION_FRACTION = 0.15  # as in the default recipe
# Delete this directory after changing how models are trained.
MODEL_CACHE_DIRECTORY = Path(__file__).parent / "models"

# "all" training slices, the "usual" ones (without the outliers), or the first so many.
type Subset = str | int


def load_case(case: str, name: str) -> xr.Dataset:
    """Load the file `name`.nc of a case in the data catalog."""
    return xr.load_dataset(oat_na.data.path(f"{case}/{name}.nc"), decode_timedelta=False)


def select_samples(dataset: xr.Dataset, indices: Any = slice(None)) -> xr.Dataset:
    """Select slices along an unlabelled "sample" dimension, so that they count as independent."""
    dim = "time" if "time" in dataset.dims else "sample"
    return dataset.isel({dim: indices}).drop_vars(dim, errors="ignore").rename({dim: "sample"})


def subsample_evenly(indices: np.ndarray, count: int) -> np.ndarray:
    """Select `count` evenly spaced elements, including the first and the last."""
    return indices[np.linspace(0, len(indices) - 1, count).astype(int)]


def find_outlier_slices(case: str) -> np.ndarray:
    """Compute a mask of the 20% of training slices that are furthest from their mean."""
    speed = load_case(case, "train")["sound_speed"].values
    squared_distance = np.square(speed - speed.mean(axis=0)).sum(axis=(1, 2))
    return squared_distance > np.quantile(squared_distance, 0.8)


def load_training_set(case: str, subset: Subset = "all") -> xr.Dataset:
    """Load a subset of a case's training slices."""
    slices = load_case(case, "train")
    if subset == "all":
        return slices
    indices = ~find_outlier_slices(case) if subset == "usual" else slice(subset)
    return slices.isel({slices["sound_speed"].dims[0]: indices})


def load_validation_set(case: str, subset: Subset, count: int) -> xr.Dataset:
    """Load `count` of the slices that training on `subset` holds out for validation."""
    slices = load_training_set(case, subset)
    is_validation = split_validation(read_fields(slices), VALIDATION_FRACTION, seed=0)
    return select_samples(slices, subsample_evenly(np.flatnonzero(is_validation), count))


def ensure_model(case: str, config: str = "default", subset: Subset = "all") -> Path:
    """Train a model unless it is cached, and return its directory."""
    model_directory = MODEL_CACHE_DIRECTORY / f"{case}-{config}-{subset}"
    if not model_directory.exists():
        slices, geometry = load_training_set(case, subset), load_case(case, "arrivals")
        oat_na.train(slices, geometry, config=config).save(model_directory)
    return model_directory


def load_or_train_model(case: str, config: str = "default", subset: Subset = "all") -> oat_na.Model:
    """Load a model from the cache, training it first if necessary."""
    return oat_na.load_model(ensure_model(case, config, subset))


def compute_rmse(result: xr.Dataset, truth: xr.Dataset) -> float:
    """Compute the sound-speed RMSE of `result` in m/s."""
    return float(oat_na.evaluate(result, truth)["rmse"])
