"""Saving and loading trained models."""

import os
from pathlib import Path

from oat_na.io.model_store import read_model, write_model
from oat_na.networks.bundle import ModelBundle

DEFAULT_MODEL_DIRECTORY = "model"


class Model(ModelBundle):
    """A trained model, as returned by `train` and `load_model`.

    `ModelBundle` documents the attributes.
    """

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model to a directory.

        Parameters
        ----------
        path
            The directory, which is created if necessary.
        force
            Replace a model that the directory already contains. Other files are kept.
        """
        write_model(self, Path(path), force)


type ModelSource = Model | str | os.PathLike[str] | None


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a trained model.

    Parameters
    ----------
    path
        A directory written by `train` or `Model.save`.

    Returns
    -------
    Model
        The model, on the CPU.
    """
    return Model(**vars(read_model(Path(path))))


def resolve_model(model: ModelSource) -> Model:
    """Return `model` if it is a `Model`; otherwise load that directory, by default ./model."""
    return model if isinstance(model, Model) else load_model(model or DEFAULT_MODEL_DIRECTORY)
