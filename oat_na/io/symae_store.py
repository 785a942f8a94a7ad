"""The SymAE file: safetensors, with the format version, kind and settings as JSON metadata.

The maps below take each stored name of format 1 to the attribute that holds it. To rename an
attribute, change its value in the map and keep the key.
"""

import json
from pathlib import Path

import safetensors
import safetensors.torch

from oat_na.core.errors import InputError
from oat_na.execution.atomic import write_atomic
from oat_na.io.reading import read_bytes
from oat_na.io.recipes import load_recipe
from oat_na.io.state_dicts import export_state_dict, translate_keys
from oat_na.io.versions import check_format_version
from oat_na.networks.symae.records import RecordsSymAE
from oat_na.networks.symae.times import TimesSymAE

type TrainedSymAE = TimesSymAE | RecordsSymAE

FORMAT_VERSION = 1
METADATA_KEY = "oat_na"
# The stored "kind" is the name of the variable that the SymAE was trained on.
SYMAE_CLASSES: dict[str, type[TrainedSymAE]] = {"travel_time": TimesSymAE, "pressure": RecordsSymAE}

LAYER_NAME_MAP = {
    "network": "network",
    "before_pooling": "instance_encoder",
    "after_pooling": "group_encoder",
    "nuisance_encoder": "nuisance_encoder",
    "fuse": "decoder",
    "dense": "dense",
    "linear": "linear",
    "rest": "mlp",
    "first": "input_convolution",
    "second": "gated_convolution",
    "responses": "responses",
    "kernels": "kernels",
}
BUFFER_NAME_MAPS = {
    "travel_time": {
        "ends": "ray_endpoints",
        "counts": "ray_counts",
        "flat_earth": "flat_earth",
        "offset": "offset",
        "components": "components",
        "floor": "residual_variance",
        "patterns": "patterns",
        "modes": "nuisance_modes",
        "left_over": "error_modes",
        "calibration": "calibration",
    },
    "pressure": {"lags": "lags", "scale": "scale"},
}


def write_symae(symae: TrainedSymAE, path: Path) -> None:
    """Write a trained SymAE to `path`, atomically."""
    (kind,) = (kind for kind, cls in SYMAE_CLASSES.items() if isinstance(symae, cls))
    metadata = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "symae": symae.network.settings.model_dump(),
    }
    tensors = export_state_dict(symae, LAYER_NAME_MAP | BUFFER_NAME_MAPS[kind])
    tensors = {key: tensor.contiguous() for key, tensor in tensors.items()}
    content = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(metadata)})
    with write_atomic(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_symae(path: Path) -> TrainedSymAE:
    """Read a file written by `write_symae`. The SymAE is returned in evaluation mode."""
    read_bytes(path, 1)  # reports a missing or unreadable file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()[METADATA_KEY])
        check_format_version(metadata["format_version"], FORMAT_VERSION, path)
        buffer_name_map = BUFFER_NAME_MAPS[metadata["kind"]]
        state = translate_keys(safetensors.torch.load_file(path), LAYER_NAME_MAP | buffer_name_map)
        buffers = {attribute: state[attribute] for attribute in buffer_name_map.values()}
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise InputError(f"{path}: is truncated, or not a saved SymAE ({error})") from error
    settings = load_recipe({"symae": metadata["symae"]}).symae
    symae = SYMAE_CLASSES[metadata["kind"]](settings, **buffers)
    symae.load_state_dict(state)
    return symae.eval().requires_grad_(False)
