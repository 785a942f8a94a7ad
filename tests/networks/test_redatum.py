import numpy as np
import pytest
import xarray as xr

import oat_na
from benchmarks.nuisance import simulate_records
from oat_na import InputError
from oat_na.io.reading import get_catalog_path
from tests.oceans import add_pings

QUICK_RECIPE = {"symae": {"steps": 400}}


def generate_random_records():
    pressure = np.random.default_rng(0).standard_normal((5, 4, 2, 32))
    dims = ("sample", "ping", "receiver", "lag")
    return xr.Dataset({"pressure": (dims, pressure)}, {"lag": 1e-3 * np.arange(32)})


@pytest.fixture(scope="module")
def saved_symae(exact, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("symae") / "symae.safetensors"
    pings = add_pings(exact)
    pings["travel_time"][:4, 5:] = np.nan  # groups differ in size
    return path, pings, oat_na.redatum(pings, model, config=QUICK_RECIPE, save=path)


def test_redatum_then_invert(saved_symae, model, truth, exact):
    _, pings, virtual = saved_symae
    ping_mean_error = (pings["travel_time"].mean("ping") - exact["travel_time"]).std()
    virtual_error = (virtual["travel_time"] - exact["travel_time"]).std()
    assert virtual_error < 0.6 * ping_mean_error
    scores = oat_na.evaluate(oat_na.invert(virtual, model), truth)
    assert scores["rmse"] < 0.4 * scores["prior_rmse"] and scores["coverage"] > 0.88


def test_saved_symae_applies_to_original_and_new_pings(saved_symae, exact):
    path, pings, virtual = saved_symae
    xr.testing.assert_allclose(oat_na.redatum(pings, symae=path), virtual)
    new_virtual = oat_na.redatum(
        add_pings(exact, seed=5).isel(receiver=slice(None, None, -1)), symae=path
    )
    assert (new_virtual["travel_time"][:, :, ::-1] - exact["travel_time"]).std() < 7e-4


def test_reference_nuisance_is_applied_to_every_slice(saved_symae, exact):
    path, pings, _ = saved_symae
    nuisance = (pings["travel_time"][6, 2] - exact["travel_time"][6]).median(["source", "path"])
    virtual = oat_na.redatum(pings, symae=path, reference=(6, 2))
    assert (virtual["travel_time"] - exact["travel_time"] - nuisance).std() < 0.5 * nuisance.std()
    with pytest.raises(InputError, match="no ping 7 in slice 0"):
        oat_na.redatum(pings, symae=path, reference=(0, 7))


def test_single_pings_are_rejected(obs, model):
    with pytest.raises(InputError, match="no repeated pings"):
        oat_na.redatum(obs, model)


def test_records_error_for_two_ocean_states():
    oceans = (
        xr.load_dataset(get_catalog_path("waves/train.nc")).drop_vars("time").rename(time="sample")
    )
    records, _, expected = simulate_records(oceans.isel(sample=[100, 500] * 30), 8, seed=0)
    virtual = oat_na.redatum(records, config={"symae": {"steps": 600}})["pressure"]
    assert ((virtual - expected) ** 2).mean() < 0.1 * (expected**2).mean()


def test_save_does_not_overwrite_input(exact, model, tmp_path):
    add_pings(exact).to_netcdf(path := tmp_path / "pings.nc")
    with pytest.raises(InputError, match="never replaced"):
        oat_na.redatum(path, model, save=path)
