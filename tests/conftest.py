import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import oat_na
from tests.oceans import QUICK_RECIPE, build_small_array, generate_ocean

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# A shell's background job inherits an ignored SIGINT, which the tests of Ctrl-C must receive.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _get_environment_path(variable, description):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to {description}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def shared():
    return _get_environment_path("OAT_NA_SHARED", "the directory of third-party cases and formats")


@pytest.fixture(scope="session")
def bellhop():
    return _get_environment_path("OAT_NA_BELLHOP", "a Bellhop executable")


@pytest.fixture(scope="session")
def slices():
    return generate_ocean(300)


@pytest.fixture(scope="session")
def model(slices):
    return oat_na.train(slices, build_small_array(), config=QUICK_RECIPE)


@pytest.fixture(scope="session")
def truth():
    return generate_ocean(12, seed=1)


@pytest.fixture(scope="session")
def obs(truth):
    return oat_na.simulate(truth, build_small_array(), noise=5e-5)


@pytest.fixture(scope="session")
def result(obs, model):
    return oat_na.invert(obs, model)


@pytest.fixture(scope="session")
def exact(truth):
    return oat_na.simulate(truth, build_small_array())


@pytest.fixture(scope="session")
def device():
    """A GPU; or else torch's lazy device, which also refuses to mix its tensors with the CPU's."""
    if torch.cuda.is_available():
        return "cuda"
    pytest.importorskip("torch._lazy.ts_backend").init()
    return "lazy"
