"""The model directory: a JSON manifest and one safetensors file, named by its checksum.

Tensor keys have the form "group.name". The maps below take each stored name to the attribute that
holds it. To rename an attribute, change its value in the map and keep the key.

Format 2 adds the groups of a station network and of averaged rays. A model without them is written
as format 1.
"""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from scipy.sparse import csr_array
from torch import Tensor

from oat_na.core.arrays import FloatArray, IntArray
from oat_na.core.errors import InputError
from oat_na.core.grid import Grid
from oat_na.core.rays import Rays
from oat_na.core.volume_grid import VolumeGrid
from oat_na.execution.atomic import write_atomic
from oat_na.io.reading import read_bytes
from oat_na.io.recipes import load_recipe
from oat_na.io.state_dicts import export_state_dict, translate_keys
from oat_na.io.versions import check_format_version
from oat_na.networks.bundle import ModelBundle
from oat_na.networks.set_network import SetNetwork
from oat_na.networks.surrogate import LINEAR_SETTINGS, Surrogate
from oat_na.priors.eof import EofModel
from oat_na.priors.mixture import Mixture
from oat_na.priors.salinity import SalinityFit
from oat_na.priors.temporal import Dynamics
lazy from oat_na.raytracing.averaging import AveragedRays

FORMAT_VERSION = 2
MANIFEST_NAME = "model.json"

# Group → stored name → dataclass field.
ARRAY_NAME_MAPS = {
    "grid": {"ranges": "ranges", "depths": "depths", "floor": "bathymetry"},
    "rays": {"ends": "endpoints", "counts": "counts"},
    "prior": {
        "mean": "mean",
        "basis": "basis",
        "remainder": "residual_variance",
        "lowest": "minimum",
        "highest": "maximum",
    },
    "dynamics": {"axes": "axes", "time_scales": "time_scales"},
    "mixture": {
        "log_scales": "log_scales",
        "pulls": "information_vectors",
        "precisions": "precisions",
    },
    "salinity": {"mean": "mean", "slope": "slope", "scatter": "scatter", "latitude": "latitude"},
    "volume": {key: key for key in ("y", "x", "depths", "bathymetry", "origin")},
    "stations": {key: key for key in ("positions", "bearings", "instrument_ids")},
    "averaged": {key: key for key in ("reference", "times", "error_std")},
    "link": {"current_correlation": "current_correlation"},
}
ARRAY_NAME_MAPS["current"] = ARRAY_NAME_MAPS["prior"]
ARRAY_NAME_MAPS["current_dynamics"] = ARRAY_NAME_MAPS["dynamics"]
# The groups that hold a sparse matrix of `AveragedRays`, by the name of its field.
JACOBIAN_GROUPS = ("jacobian", "current_jacobian")
ARRAY_NAME_MAPS |= {
    group: {key: key for key in ("data", "indices", "indptr", "shape")} for group in JACOBIAN_GROUPS
}
# Group → the optional field of `EofModel` that holds it, and that field's class.
PRIOR_COMPONENTS: dict[str, tuple[str, type]] = {
    "dynamics": ("dynamics", Dynamics),
    "mixture": ("mixture", Mixture),
    "salinity": ("salinity", SalinityFit),
}
# Stored name → attribute, in the groups "network" and "linear".
SURROGATE_NAME_MAP = {
    "gain": "input_gain",
    "offset": "offset",
    "linear": "linear_weight",
    "scale": "output_scale",
    "error_std": "error_std",
    "error_modes": "error_modes",
    "error_rms": "error_rms",
    "hidden": "hidden_layers",
    "output": "output_layer",
    "doubt": "error_head",
}
# Stored name → attribute, in the group "set".
SET_NETWORK_NAME_MAP = {
    "geometry": "ray_encoder",
    "measurement": "pick_encoders",
    "context": "context_layers",
    "joint": "noise_heads",
    "head": "posterior_head",
}

type TensorGroups = dict[str, dict[str, Tensor]]


def write_model(model: ModelBundle, directory: Path, force: bool) -> None:
    """Write `model` to `directory`. An existing model is replaced only if `force` is true."""
    check_model_directory(directory, force)
    previous_weights = _find_weights(directory)
    tensors = {
        f"{group}.{name}": tensor
        for group, members in _export_tensors(model).items()
        for name, tensor in members.items()
    }
    content = safetensors.torch.save(tensors)
    weights_name = _build_weights_name(content)
    manifest = {
        "format_version": FORMAT_VERSION if model.averaged else 1,
        "weights": weights_name,
        "earth": "flat" if model.rays.flat_earth else "round",
        "validation_error": model.scores,
        "recipe": model.recipe.model_dump(),
    }
    if model.averaged:
        manifest["axes"] = model.rays.axes
    if model.prior.current:
        manifest["independent_currents"] = model.prior.current.independent_count
    if np.isfinite(model.prior.independent_count):
        manifest["independent_slices"] = model.prior.independent_count
    # The manifest is replaced last, so an interruption leaves one complete model.
    with write_atomic(directory / weights_name) as temporary_path:
        temporary_path.write_bytes(content)
    with write_atomic(directory / MANIFEST_NAME) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=2) + "\n")
    if previous_weights and previous_weights.name != weights_name:
        previous_weights.unlink(missing_ok=True)


def check_model_directory(directory: Path, force: bool) -> None:
    """Raise an InputError if `directory` is a file, or contains a model and `force` is false."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory}: is a file, but a model needs a directory")
    if (directory / MANIFEST_NAME).exists() and not force:
        raise InputError(
            f"{directory}: already contains a model; replace it with --force (force=True)"
        )


def read_model(directory: Path) -> ModelBundle:
    """Read a directory written by `write_model`, and verify the checksum of its weights."""
    manifest_path = directory / MANIFEST_NAME
    if not manifest_path.is_file():
        raise InputError(
            f"{directory}: is not a model directory (no {MANIFEST_NAME}); create one with "
            "`oat-na train`, or invert with --ssp"
        )
    try:
        manifest = json.loads(read_bytes(manifest_path))
        check_format_version(manifest["format_version"], FORMAT_VERSION, directory)
        groups = _read_weights(directory / Path(manifest["weights"]).name)
        return _build_model(manifest, groups)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{manifest_path}: is truncated or damaged ({error!r:.200})") from error


def _export_tensors(model: ModelBundle) -> TensorGroups:
    prior = model.prior
    grid_group = "volume" if isinstance(prior.grid, VolumeGrid) else "grid"
    owners: dict[str, Any] = {grid_group: prior.grid, "rays": model.rays, "prior": prior}
    if model.averaged:
        owners |= {"averaged": model.averaged, "stations": model.rays}
        owners |= {group: getattr(model.averaged, group) for group in JACOBIAN_GROUPS}
    if prior.current:
        owners |= {"current": prior.current, "link": prior}
        owners |= {"current_dynamics": prior.current.dynamics} if prior.current.dynamics else {}
    for group, (field, _) in PRIOR_COMPONENTS.items():
        if component := getattr(model.prior, field):
            owners[group] = component
    groups: TensorGroups = defaultdict(dict)
    for group, owner in owners.items():
        for stored_name, field in ARRAY_NAME_MAPS[group].items():
            if (array := getattr(owner, field)) is not None:
                groups[group][stored_name] = torch.tensor(np.ascontiguousarray(array))
    for group, surrogate in model.surrogates.items():
        groups[group] = export_state_dict(surrogate, SURROGATE_NAME_MAP)
    if model.set_network:
        groups["set"] = export_state_dict(model.set_network, SET_NETWORK_NAME_MAP)
    return groups


def _build_model(manifest: dict[str, Any], groups: TensorGroups) -> ModelBundle:
    def pop_fields(group: str) -> dict[str, Any]:
        tensors = translate_keys(groups.pop(group), ARRAY_NAME_MAPS[group])
        return {field: tensor.numpy() for field, tensor in tensors.items()}

    recipe = load_recipe(manifest["recipe"])
    components = {
        field: component_class(**pop_fields(group))
        for group, (field, component_class) in PRIOR_COMPONENTS.items()
        if group in groups
    }
    components["independent_count"] = manifest.get("independent_slices", np.inf)
    grid = VolumeGrid(**pop_fields("volume")) if "volume" in groups else Grid(**pop_fields("grid"))
    if "current" in groups:
        components["current"] = EofModel(
            grid,
            **pop_fields("current"),
            dynamics=Dynamics(**pop_fields("current_dynamics"))
            if "current_dynamics" in groups
            else None,
            independent_count=manifest["independent_currents"],
        )
        components |= pop_fields("link") if "link" in groups else {}
    prior = EofModel(grid, **pop_fields("prior"), **components)
    rays = Rays.from_section(**pop_fields("rays"), flat_earth=manifest["earth"] == "flat")
    averaged = None
    if "averaged" in groups:
        rays = replace(rays, axes=tuple(manifest["axes"]), **pop_fields("stations"))
        rays = replace(
            rays, instrument_labels=tuple(map(np.arange, rays.instrument_ids.max(axis=0) + 1))
        )
        jacobians = {group: _build_sparse_matrix(**pop_fields(group)) for group in JACOBIAN_GROUPS}
        averaged = AveragedRays(**pop_fields("averaged"), **jacobians)

    surrogates = {}
    for group, settings in {"network": recipe.surrogate, "linear": LINEAR_SETTINGS}.items():
        if averaged and group not in groups:
            continue
        surrogates[group] = Surrogate(settings, prior, len(rays))
        surrogates[group].load_state_dict(translate_keys(groups.pop(group), SURROGATE_NAME_MAP))
    set_network = None
    if recipe.set.steps:
        set_network = SetNetwork(len(prior.basis))
        set_network.load_state_dict(translate_keys(groups.pop("set"), SET_NETWORK_NAME_MAP))
    if groups:
        raise ValueError(f"unexpected tensor groups {sorted(groups)}")
    return ModelBundle(
        recipe, prior, rays, surrogates, manifest["validation_error"], set_network, averaged
    )


def _build_sparse_matrix(
    data: FloatArray, indices: IntArray, indptr: IntArray, shape: IntArray
) -> csr_array:
    return csr_array((data, indices, indptr), shape=tuple(shape))


def _read_weights(path: Path) -> TensorGroups:
    content = read_bytes(path)
    if _build_weights_name(content) != path.name:
        raise InputError(f"{path}: is truncated or damaged ({len(content)} bytes; bad checksum)")
    groups: TensorGroups = defaultdict(dict)
    for key, tensor in safetensors.torch.load(content).items():
        group, name = key.split(".", 1)
        groups[group][name] = tensor
    return groups


def _find_weights(directory: Path) -> Path | None:
    """Return the weights file that the manifest names, even if the manifest is not valid JSON."""
    if not (directory / MANIFEST_NAME).exists():
        return None
    manifest = read_bytes(directory / MANIFEST_NAME)
    candidates = directory.glob("weights-*.safetensors")
    return next((path for path in candidates if path.name.encode() in manifest), None)


def _build_weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
