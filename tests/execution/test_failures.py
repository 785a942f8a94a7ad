"""Failures of a cluster, and concurrent runs with one output."""

import time

import dask
import pytest
import xarray as xr
from distributed import LocalCluster

from oat_na import InputError
from oat_na.execution.checkpoints import open_checkpoints
from oat_na.execution.cluster import map_on_cluster


def run_slow_task(chunk):
    time.sleep(0.05)
    return xr.Dataset()


@pytest.mark.parametrize("lost_part", ["scheduler", "workers"])
@pytest.mark.parametrize("delay", [0, 1])
def test_cluster_failure_raises_input_error(monkeypatch, lost_part, delay):
    """The `delay` in seconds decides whether the client has closed before its next call."""
    monkeypatch.setattr("oat_na.execution.cluster.SCHEDULER_TIMEOUT_S", 0.5)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),  # for the teardown
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster,
    ):
        outputs = map_on_cluster(run_slow_task, range(100), cluster.scheduler_address)
        next(outputs)
        if lost_part == "scheduler":
            cluster.sync(cluster.scheduler.close)
        else:
            cluster.scale(0)
        time.sleep(delay)
        message = "scheduler was lost" if lost_part == "scheduler" else "0/1 workers"
        with pytest.raises(InputError, match=message):
            list(outputs)


def test_second_run_with_same_output_is_rejected(tmp_path):
    with open_checkpoints(tmp_path / "a.nc") as checkpoints:
        checkpoints.get_path(".nc").touch()
        with pytest.raises(InputError, match="another run"), open_checkpoints(tmp_path / "a.nc"):
            pass
        with open_checkpoints(tmp_path / "b.nc"):
            assert checkpoints.get_path(".nc").exists()
    assert not list(tmp_path.iterdir())


def test_failure_before_first_checkpoint_leaves_no_directory(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_checkpoints(tmp_path / "a.nc"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
