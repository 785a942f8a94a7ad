"""The code in the docs and in examples/ runs, and relative links resolve."""

import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import oat_na
from benchmarks.deep import score_range_means
from benchmarks.networks import compute_transport_error, score_depth_means
from oat_na.cli import run_command
from oat_na.io.registry import READERS
from oat_na.operators.registry import TERMS
from oat_na.priors.registry import PRIORS

PROJECT_DIRECTORY = Path(__file__).parents[1]


def extract_code_blocks(page, language):
    return re.findall(
        rf"(?s)```{language}\n(.*?)```", (PROJECT_DIRECTORY / "docs" / page).read_text()
    )


def test_python_page_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(extract_code_blocks("python.md", "python")), namespace)
    assert (
        namespace["draws"].sizes["draw"] == 50 and namespace["rough"]["sound_speed"].notnull().all()
    )


def test_extending_page_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("oat_na.priors.registry.PRIORS", dict(PRIORS))
    monkeypatch.setattr("oat_na.io.registry.READERS", list(READERS))
    monkeypatch.setattr("oat_na.operators.registry.TERMS", list(TERMS))
    namespace = {"__name__": __name__}
    exec("\n".join(extract_code_blocks("extending.md", "python")), namespace)
    assert "surface_delay" in namespace["result"] and "travel_time" in namespace["arrivals"]


def test_records_to_ocean_example():
    scores = runpy.run_path(PROJECT_DIRECTORY / "examples/records_to_ocean.py")["scores"]
    assert scores["rmse"] < 0.4 and scores["coverage"] > 0.88


def test_deep_water_example():
    scores = runpy.run_path(PROJECT_DIRECTORY / "examples/deep_water.py")["scores"]
    assert scores["rmse"] < 0.8 * scores["prior_rmse"] and scores["coverage"] > 0.88


def test_survey_example(shared, tmp_path, monkeypatch):
    shutil.copytree(shared / "cases/sagami/raw", tmp_path / "sagami")
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(PROJECT_DIRECTORY / "examples/survey.py")["result"]
    expected = pd.read_csv(shared / "cases/sagami/garpos_positions.csv", index_col=0).to_xarray()
    assert all(abs(result[key] - expected[key]).max() < 0.1 for key in expected)


def test_tutorial_commands(tmp_path, monkeypatch):
    if "OAT_NA_ROMS" not in os.environ:
        pytest.skip("set OAT_NA_ROMS to ROMS_example_full_grid.nc")
    (tmp_path / "txla").mkdir()
    (tmp_path / "txla/ROMS_example_full_grid.nc").symlink_to(os.environ["OAT_NA_ROMS"])
    (tmp_path / "array.toml").write_text(extract_code_blocks("tutorial.md", "toml")[0])
    (tmp_path / "quick.toml").write_text("training = {examples = 2000, epochs = 10}")
    _download, *command_blocks = extract_code_blocks("tutorial.md", "sh")
    script = "".join(command_blocks).replace("oat-na train", "oat-na train --config quick.toml")
    monkeypatch.chdir(tmp_path)
    run_commands(script, monkeypatch)
    assert xr.load_dataset(tmp_path / "result.nc")["converged"].mean() > 0.9
    assert xr.load_dataset(tmp_path / "temperature.nc")["temperature_std"].mean() < 0.3
    assert (tmp_path / "report.html").read_text().count("<img") == 6


def run_commands(script, monkeypatch):
    for line in script.splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as exit_info:
            run_command()
        assert not exit_info.value.code


def test_coastal_tutorial_from_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_commands("".join(extract_code_blocks("coastal.md", "sh")[:2]), monkeypatch)
    exec(*extract_code_blocks("coastal.md", "python"), namespace := {})
    result, truth = namespace["result"], xr.load_dataset("strait/truth.nc")
    speed, current = score_depth_means(result, truth)
    assert speed.rmse <= 0.25 and current.rmse <= 0.08
    assert min(speed.coverage, current.coverage) >= 0.88
    assert speed.error_bar <= 0.3 and current.error_bar <= 0.1
    assert compute_transport_error(result, truth) <= 0.025
    in_degrees = xr.load_dataset("transport.nc")["volume_transport"]
    assert abs(in_degrees - namespace["series"]["volume_transport"]).max() < 0.01 * in_degrees.max()


def test_coastal_tutorial_from_model_output(tmp_path, monkeypatch):
    if "OAT_NA_ROMS" not in os.environ:
        pytest.skip("set OAT_NA_ROMS to ROMS_example_full_grid.nc")
    monkeypatch.chdir(tmp_path)
    Path("txla").mkdir()
    Path("txla/ROMS_example_full_grid.nc").symlink_to(os.environ["OAT_NA_ROMS"])
    Path("stations.csv").write_text(*extract_code_blocks("coastal.md", "text"))
    run_commands(extract_code_blocks("coastal.md", "sh")[2], monkeypatch)
    scores = oat_na.evaluate("result.nc", "site.nc")
    assert scores["rmse"] < 0.7 * scores["prior_rmse"] and scores["current_x_rmse"] < 0.08


def test_deep_water_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    download, commands = extract_code_blocks("deep.md", "sh")
    run_commands(download, monkeypatch)
    runpy.run_path(PROJECT_DIRECTORY / "examples/basin_records.py")
    paths = " ".join(sorted(map(str, Path("basin").glob("*.wav"))))
    run_commands(commands.replace("basin/*.wav", paths), monkeypatch)
    exec(*extract_code_blocks("deep.md", "python"), namespace := {})
    layer, profile = score_range_means(namespace["result"], xr.load_dataset("basin/truth.nc"))
    assert layer.rmse < 0.25 and layer.error_bar < 0.2
    assert (
        profile.rmse < 0.7 and profile.coverage >= 0.88 and profile.error_bar < 1.6 * profile.rmse
    )
    temperature = namespace["layer"]["layer_temperature"]
    expected = (
        namespace["layer"]["temperature"].sel(depth=slice(100, 1500)).integrate("depth") / 1400
    )
    assert abs(temperature - expected).max() < 0.15  # the adiabatic difference is 0.07 K
    assert Path("basin.html").read_text().count("<img") == 9


def test_relative_links_resolve():
    patterns = ("*.md", "docs/*.md", "data_catalog/*.md")
    pages = [page for pattern in patterns for page in PROJECT_DIRECTORY.glob(pattern)]
    for page in pages:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
