"""Ocean acoustic tomography: from travel times to sound speed, with error bars."""

# Imports are lazy, here and elsewhere, because torch, numba and scipy take seconds to load.
lazy import oat_na.api.data as data
lazy import oat_na.api.plots as plots
lazy from oat_na.api.average import average
lazy from oat_na.api.bellhop import from_arlpy, to_arlpy, write_env
lazy from oat_na.api.design import design
lazy from oat_na.api.eigenrays import eigenrays
lazy from oat_na.api.evaluate import evaluate
lazy from oat_na.api.invert import invert
lazy from oat_na.api.model import Model, load_model
lazy from oat_na.api.pick import pick
lazy from oat_na.api.posterior_samples import posterior_samples
lazy from oat_na.api.rays import read_rays
lazy from oat_na.api.redatum import redatum
lazy from oat_na.api.report import report
lazy from oat_na.api.resolution import resolution
lazy from oat_na.api.simulate import simulate
lazy from oat_na.api.slices import slices
lazy from oat_na.api.synthesize import synthesize
lazy from oat_na.api.temperature import temperature
lazy from oat_na.api.tides import tides
lazy from oat_na.api.train import train
lazy from oat_na.api.transport import transport
lazy from oat_na.core.errors import InputError

__all__ = [
    "InputError",
    "Model",
    "average",
    "data",
    "design",
    "eigenrays",
    "evaluate",
    "from_arlpy",
    "invert",
    "load_model",
    "pick",
    "plots",
    "posterior_samples",
    "read_rays",
    "redatum",
    "report",
    "resolution",
    "simulate",
    "slices",
    "synthesize",
    "temperature",
    "tides",
    "to_arlpy",
    "train",
    "transport",
    "write_env",
]
