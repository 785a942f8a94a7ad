import numpy as np
import pytest
import xarray as xr

from oat_na import InputError
from oat_na.io.responses import pick_responses

INTERVAL_S, START_S = 1.25e-4, 2.0


def build_responses(first_time, difference, seed=0):
    """Two transceivers with 30 multipaths, whose phases and first gain differ by direction."""
    rng, delay = np.random.default_rng(seed), np.arange(512) * INTERVAL_S
    times = first_time - START_S + np.r_[0, np.sort(rng.uniform(0.003, 0.04, 29))]
    gains = np.r_[40, rng.uniform(3, 10, 29)] * np.exp(2j * np.pi * rng.random(30))
    values = rng.standard_normal((2, 2, len(delay), 2)) @ [1, 1j] / 2**0.5
    for index, sign in (((0, 1), -1), ((1, 0), 1)):
        lags = delay[:, None] - times - sign * difference / 2
        values[index] += np.exp(-((lags / 6e-4) ** 2) + 1j * sign * (1 + 20 * lags)) @ gains
    dims = "source", "receiver", "delay"
    coords = {f"{role}_range": (role, [0.0, 3000.0]) for role in dims[:2]}
    return xr.Dataset(
        {"response_real": (dims, values.real), "response_imag": (dims, values.imag)},
        coords | {"delay": delay, "source_depth": 10.0, "receiver_depth": 10.0},
    ).assign(start_time=START_S)


@pytest.mark.parametrize("seed", range(4))
def test_pair_mean_and_difference_match_the_simulation(seed):
    difference = 1.3e-3 * (seed - 1.5)
    times = pick_responses(build_responses(2.008, difference, seed), "r")["travel_time"].squeeze()
    assert times.count() == 2
    assert times.mean().item() == pytest.approx(2.008, abs=5e-5)
    assert (times[1, 0] - times[0, 1]).item() == pytest.approx(difference, abs=4e-5)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda data: data.drop_vars("start_time"), "has no 'start_time'"),
        (lambda data: data.drop_vars("response_imag"), "has no 'response_imag'"),
        (lambda data: data.assign_coords(delay=data["delay"] ** 2), "increase evenly"),
        (lambda data: data.isel(delay=slice(400, None)), "no response has a peak"),
    ],
)
def test_invalid_responses_are_refused(modify, message):
    with pytest.raises(InputError, match=message):
        pick_responses(modify(build_responses(2.008, 0.0)), "r")
