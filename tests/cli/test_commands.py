import subprocess
import sys

import pytest
import xarray as xr

import oat_na
from oat_na import cli


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, slices, truth, obs):
    monkeypatch.chdir(tmp_path)
    for name, dataset in {"slices": slices, "truth": truth, "obs": obs}.items():
        dataset.to_netcdf(f"{name}.nc")

    def invoke_cli(command_line):
        """Return the command's error message if it fails, or else its standard output."""
        monkeypatch.setattr(sys, "argv", ["oat-na", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.run_command()
        return exit_info.value.code or capsys.readouterr().out

    return invoke_cli


def test_simulate_train_invert_evaluate(run_command, tmp_path):
    (tmp_path / "short.toml").write_text("[training]\nexamples = 500\nepochs = 3\n")
    assert "12 slices" in run_command(
        "simulate --ssp truth.nc --geometry obs.nc --out a.nc --noise 1e-4"
    )
    assert "linear   median" in run_command(
        "train --ssp slices.nc --geometry a.nc --config short.toml"
    )
    assert "--force" in run_command("train --ssp slices.nc --geometry a.nc")
    assert "12 of 12 slices fitted" in run_command("invert --obs a.nc")
    xr.testing.assert_equal(
        xr.load_dataset("result.nc", decode_timedelta=False), oat_na.invert("a.nc", "model")
    )
    assert float(run_command("evaluate result.nc --truth truth.nc").split()[1]) < 0.4


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("invert --obs obs.nc", "model: is not a model directory"),
        ("invert --obs obs.nc --ssp slices.nc --out obs.nc", "obs.nc: is also an input"),
        ("invert --obs nothing.nc", "nothing.nc: cannot be read"),
        ("simulate --ssp truth.nc --geometry obs.nc --out obs.nc/a.nc", "cannot be written"),
        ("train --ssp slices.nc", "--geometry"),
    ],
)
def test_input_error_is_one_line(run_command, command_line, message):
    error = run_command(command_line)
    assert error.startswith("Error: ") and message in error and "\n" not in error


def test_cli_import_defers_numerical_libraries():
    code = "import sys, oat_na.cli; print({'numpy', 'torch', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_demo_with_short_training(run_command, tmp_path):
    (tmp_path / "short.toml").write_text(
        "prior = {regimes = 1}\ntraining = {examples = 0, epochs = 10}\ninversion = {adapt = false}"
    )
    output = run_command("demo --config short.toml")
    output_directory = tmp_path / "oat-na-demo"
    scores = oat_na.evaluate(output_directory / "result.nc", output_directory / "truth.nc")
    assert f"{scores['rmse']:.3f}" in output and scores["rmse"] < 0.5 * scores["prior_rmse"]
    assert (output_directory / "figure.png").stat().st_size > 20_000
    assert "--force" in run_command("demo")


@pytest.mark.slow
def test_demo_rmse_and_coverage(run_command, tmp_path):
    output = run_command("demo")
    output_directory = tmp_path / "oat-na-demo"
    scores = oat_na.evaluate(output_directory / "result.nc", output_directory / "truth.nc")
    assert (
        f"{scores['rmse']:.3f}" in output
        and (output_directory / "figure.png").stat().st_size > 20_000
    )
    assert scores["rmse"] <= 0.45 and 0.9 <= scores["coverage"] <= 0.98
    refined = oat_na.invert(
        output_directory / "arrivals.nc", output_directory / "model", refine=True
    )
    scores = oat_na.evaluate(refined, output_directory / "truth.nc")
    assert scores["rmse"] <= 0.41 and scores["error_bar"] <= 1.6 * scores["rmse"]
    arrivals = xr.load_dataset(output_directory / "arrivals.nc")
    late = arrivals.assign(travel_time=arrivals["travel_time"] + 5e-3)
    corrected = oat_na.invert(late, output_directory / "model")
    scores = oat_na.evaluate(corrected, output_directory / "truth.nc")
    assert scores["rmse"] <= 0.75 and 0.88 <= scores["coverage"] <= 0.99
    assert "--force" in run_command("demo")
