"""Translation between the state dict of a network and the tensor keys of a stored file.

A key such as "hidden.0.weight" is a path of attribute names. A name map takes each stored name to
its attribute name, so attributes can be renamed without changing the file format. A name that is
missing from the map raises a KeyError.
"""

from collections.abc import Mapping

from torch import Tensor, nn

_TORCH_PARAMETER_NAMES = ("weight", "bias")


def export_state_dict(network: nn.Module, name_map: Mapping[str, str]) -> dict[str, Tensor]:
    """Return the tensors of `network` under their stored keys."""
    inverse_map = {attribute: stored_name for stored_name, attribute in name_map.items()}
    return translate_keys(network.state_dict(), inverse_map)


def translate_keys(tensors: Mapping[str, Tensor], name_map: Mapping[str, str]) -> dict[str, Tensor]:
    """Apply `name_map` to each name in the dotted keys, except layer indices and torch's names."""

    def translate_name(name: str) -> str:
        return name if name.isdigit() or name in _TORCH_PARAMETER_NAMES else name_map[name]

    return {
        ".".join(map(translate_name, key.split("."))): tensor for key, tensor in tensors.items()
    }
