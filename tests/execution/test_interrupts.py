"""Commands stop promptly on Ctrl-C, and run without a writable cache directory."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import oat_na
from oat_na.io.arrivals import read_geometry
from oat_na.io.fields import read_fields
from oat_na.ocean.synthetic import compute_munk_profile
from oat_na.raytracing.tracer import Tracer
from tests.oceans import build_arrays, build_profile

MAX_STOP_TIME_S = 2.0
DEPTHS = np.linspace(0, 5000, 5001)
PROFILE = build_profile(DEPTHS, compute_munk_profile(DEPTHS))
# A single call of the tracer takes over 10 s for these rays.
GEOMETRY = build_arrays(np.linspace(900, 1500, 5), np.linspace(100, 4000, 40), 1e6)


@pytest.mark.parametrize("thread", ["main", "worker"])
def test_interrupt_stops_compiled_tracer(thread):
    oat_na.eigenrays(PROFILE, build_arrays([900], [900]))  # compiles the kernels
    fields, rays = read_fields(PROFILE), read_geometry(GEOMETRY)[0]
    thread_count, delay = threading.active_count(), 0.5
    timer = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT])
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        if thread == "main":
            Tracer(fields.grid, rays).compute_times(fields.speed[0])
        else:
            oat_na.eigenrays(PROFILE, GEOMETRY, bottom_bounces=100)
    assert time.monotonic() - start < delay + MAX_STOP_TIME_S
    timer.join()
    assert threading.active_count() <= thread_count


def test_watchdog_ends_uninterruptible_call(tmp_path):
    script = """
import hashlib, pathlib, sys
from oat_na import cli
from oat_na.execution.atomic import write_atomic

def run_command():
    with write_atomic(pathlib.Path(sys.argv[1])) as path:
        path.write_text("incomplete")
        print("started", flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 10**8)  # one long call, like a factorization

cli.run_command = run_command
cli.main()
"""
    command = [sys.executable, "-c", script, tmp_path / "out.nc"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(MAX_STOP_TIME_S) == 130
    assert not list(tmp_path.iterdir())


def test_kernel_runs_without_writable_cache(tmp_path):
    """A regular file blocks each cache directory, which works even for the root user."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "script.py").write_text(
        "from oat_na.raytracing.compilation import kernel\n"
        "@kernel\n"
        "def double(value): return 2 * value\n"
        "print(double(21))\n"
    )
    environment = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    environment["HOME"] = str(tmp_path / "home")
    command = [sys.executable, tmp_path / "script.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "42\n" and "Set NUMBA_CACHE_DIR" in result.stderr
