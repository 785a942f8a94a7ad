import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
import xarray as xr
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import oat_na
from oat_na import InputError
from oat_na.execution import chunks
from oat_na.io import streaming
from tests.ocean.test_volumes import LINE, build_roms_output
from tests.oceans import build_small_array, generate_ocean


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_CHUNK_SLICES", 3)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        yield cluster


def build_model_output():
    days = xr.concat([build_roms_output(2, day)[0] for day in range(20)], "ocean_time")
    return days, build_roms_output(2, 0)[1]


def record_task_calls(monkeypatch, interrupt_at=None):
    """Return a list that receives each computed chunk. Call number `interrupt_at` raises."""
    calls, run_chunks = [], streaming._run_chunks

    def run_recorded_chunks(plan, *arguments):
        def run_task(chunk):
            calls.append(chunk)
            if len(calls) == interrupt_at:
                raise KeyboardInterrupt
            return plan.task(chunk)

        return run_chunks(replace(plan, task=run_task), *arguments)

    monkeypatch.setattr(streaming, "_run_chunks", run_recorded_chunks)
    return calls


def assert_close(actual, expected):
    xr.testing.assert_allclose(actual.compute(), expected, rtol=1e-7, atol=1e-4)


def test_dask_input_gives_lazy_output(truth, model):
    class TaskCounter(Callback):
        task_count = 0

        def _pretask(self, key, *_):
            self.task_count += "_run_task" in str(key)

    with TaskCounter() as counter:
        obs = oat_na.simulate(truth.chunk(sample=5), build_small_array(), noise=5e-5)
        assert obs["travel_time"].chunks[0] == (3, 3, 3, 3) and counter.task_count == 0
    result = oat_na.invert(obs, model)
    eager = oat_na.simulate(truth, build_small_array(), noise=5e-5)
    assert result["sound_speed"].chunks and result["status"].chunks
    xr.testing.assert_identical(obs.compute(), eager)
    assert_close(result, oat_na.invert(eager, model))

    history, grid = build_model_output()
    lazy = oat_na.slices(history.chunk(ocean_time=2), grid, **LINE)
    assert lazy["sound_speed"].chunks[0] == (8, 8, 4)
    assert_close(lazy, oat_na.slices(history, grid, **LINE))


def test_cluster_matches_local_execution(cluster, obs, truth, model, tmp_path):
    address = cluster.scheduler_address
    remote = oat_na.simulate(truth, build_small_array(), noise=1e-4, scheduler=address)
    xr.testing.assert_identical(remote, oat_na.simulate(truth, build_small_array(), noise=1e-4))
    with oat_na.invert(obs, model, scheduler=address, out=tmp_path / "result.nc") as remote:
        assert_close(remote, oat_na.invert(obs, model))
    files = [tmp_path / "history.nc", tmp_path / "grid.nc"]
    for dataset, file in zip(build_model_output(), files, strict=True):
        dataset.to_netcdf(file)
    assert_close(oat_na.slices(files, **LINE, scheduler=address), oat_na.slices(files, **LINE))
    with pytest.raises(InputError, match=r"counting from sample index 6: .* missing values"):
        oat_na.simulate(truth.where(truth["sample"] != 7), build_small_array(), scheduler=address)


def test_cluster_recovers_from_killed_worker(cluster, model):
    obs = oat_na.simulate(generate_ocean(120), build_small_array(), noise=5e-5)
    killed = []

    def kill_busy_worker(client):
        pids = client.run(os.getpid)
        while not (busy := [key for key, tasks in client.processing().items() if len(tasks) > 1]):
            time.sleep(0.01)
        os.kill(pids[busy[0]], signal.SIGKILL)
        killed.append(busy[0])

    with Client(cluster, set_as_default=False) as client:
        threading.Thread(target=kill_busy_worker, args=[client], daemon=True).start()
        remote = oat_na.invert(obs, model, scheduler=cluster.scheduler_address)
    assert killed
    assert_close(remote, oat_na.invert(obs, model))


def test_invalid_scheduler_address_is_rejected(truth, monkeypatch):
    monkeypatch.setattr("oat_na.execution.cluster.SCHEDULER_TIMEOUT_S", 0.2)
    with pytest.raises(InputError, match="not a reachable dask scheduler"):
        oat_na.simulate(truth, build_small_array(), scheduler="nothing://at-all")


@pytest.mark.parametrize(("is_input_changed", "recomputed_count"), [(False, 2), (True, 3)])
def test_interrupted_run_resumes(
    obs, model, tmp_path, monkeypatch, is_input_changed, recomputed_count
):
    (out := tmp_path / "result.nc").write_text("earlier")
    calls = record_task_calls(monkeypatch, interrupt_at=3)
    with pytest.raises(KeyboardInterrupt):
        oat_na.invert(obs, model, out=out)
    assert out.read_text() == "earlier"

    obs = obs.assign(
        travel_time=obs["travel_time"] + 1e-4 * is_input_changed * (obs["sample"] == 0)
    )
    with oat_na.invert(obs, model, out=out) as result:
        assert len(calls) == 3 + recomputed_count and list(tmp_path.iterdir()) == [out]
        xr.testing.assert_identical(result.load(), oat_na.invert(obs, model))


def test_changed_options_invalidate_checkpoints(truth, tmp_path, monkeypatch):
    out = tmp_path / "arrivals.nc"
    with pytest.raises(InputError, match="missing values"):
        oat_na.simulate(
            truth.where(truth["sample"] != 11), build_small_array(), noise=1e-3, out=out
        )
    calls = record_task_calls(monkeypatch)
    oat_na.simulate(truth, build_small_array(), noise=2e-3, out=out).close()
    assert len(calls) == 4


def test_killed_command_resumes(model, tmp_path):
    model.save(tmp_path / "model")
    obs = oat_na.simulate(generate_ocean(12), build_small_array(), noise=5e-5)
    obs.isel(sample=list(range(12)) * 100).to_netcdf(tmp_path / "obs.nc")
    command = [sys.executable, "-m", "oat_na", "invert", "--obs", "obs.nc", "--no-covariance"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not list(tmp_path.glob(".result.nc.unfinished/[!.]*.nc")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "result.nc").exists()
    rerun = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "chunks from an earlier run" in rerun.stderr and "1200 of 1200" in rerun.stdout


def test_reading_file_that_is_already_open(obs, model, tmp_path):
    obs.to_netcdf(path := tmp_path / "obs.nc")
    with xr.open_dataset(path), oat_na.invert(path, model, out=tmp_path / "result.nc") as result:
        for _ in range(3):
            assert oat_na.simulate(tmp_path / "result.nc", path).sizes["sample"] == 12
            assert list(xr.load_dataset(tmp_path / "result.nc")["path"]) == list(result["path"])
