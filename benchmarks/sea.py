"""The Sagami survey beside GARPOS, the ALOHA survey, and unlabelled peaks beside labelled picks."""

import tempfile
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import oat_na
from benchmarks.cases import CASES, compute_rmse, load_case, load_or_train_model
from benchmarks.harness import format_table, get_shared_case, measure_command
from benchmarks.nuisance import remove_path_labels
from oat_na.core.geodesy import compute_metres_per_degree

HOLDOUT_STRIDE = 5
WATER_COLUMN_M = (9, 1340)  # from the ship's transducer to the transponders


class SurveyErrors(NamedTuple):
    """Errors of a survey's result.

    Attributes
    ----------
    travel_time_rms
        RMS prediction error of the blanked travel times, in s.
    max_horizontal, max_vertical
        Largest differences from GARPOS's transponder positions, in m.
    speed_anomaly_rms
        RMS difference from GARPOS's depth-mean sound-speed anomaly, in m/s.
    """

    travel_time_rms: float
    max_horizontal: float
    max_vertical: float
    speed_anomaly_rms: float


def get_survey_directory() -> Path:
    return get_shared_case("sagami")


def write_blanked_survey(case_directory: Path, output_path: Path) -> None:
    """Write the survey's ray table with every fifth travel time set to NaN."""
    table = pd.read_csv(case_directory / "arrivals.csv")
    table.loc[::HOLDOUT_STRIDE, "travel_time"] = np.nan
    table.to_csv(output_path, index=False)


def compute_survey_errors(case_directory: Path, result: xr.Dataset) -> SurveyErrors:
    """Compare the inversion of a blanked survey with the blanked times and GARPOS's solution."""
    measured = pd.read_csv(case_directory / "arrivals.csv")["travel_time"].to_numpy()
    time_error = (result["travel_time_predicted"].values - measured)[::HOLDOUT_STRIDE]

    positions = pd.read_csv(case_directory / "garpos_positions.csv", index_col=0).to_xarray()
    east_error, north_error, depth_error = (result[key] - positions[key] for key in positions)

    speed_table = pd.read_csv(case_directory / "garpos_speed.csv", index_col=0, parse_dates=True)
    expected_anomaly = speed_table.to_xarray()["speed_anomaly"]
    anomaly = result.assign(sound_speed=result["sound_speed"] - result["sound_speed_prior"])
    depth_mean = oat_na.average(anomaly, depth=WATER_COLUMN_M)["sound_speed"]
    anomaly_error = depth_mean.interp(time=expected_anomaly["time"]) - expected_anomaly

    return SurveyErrors(
        travel_time_rms=float(np.mean(time_error**2) ** 0.5),
        max_horizontal=float(np.hypot(east_error, north_error).max()),
        max_vertical=float(abs(depth_error).max()),
        speed_anomaly_rms=float((anomaly_error**2).mean() ** 0.5),
    )


def score_survey() -> list[str]:
    case_directory = get_survey_directory()
    with tempfile.TemporaryDirectory() as directory:
        obs_path, result_path = Path(directory) / "arrivals.csv", Path(directory) / "result.nc"
        write_blanked_survey(case_directory, obs_path)
        inputs = "--obs", obs_path, "--ssp", case_directory / "profile.csv"
        arguments = "invert", *inputs, "--position-std", 3, "--out", result_path
        seconds = min(measure_command(*arguments).seconds for _ in range(2))
        errors = compute_survey_errors(case_directory, xr.load_dataset(result_path))
    return [
        f"{1e6 * errors.travel_time_rms:.1f} µs",
        f"{100 * errors.max_horizontal:.1f} cm",
        f"{100 * errors.max_vertical:.1f} cm",
        f"{errors.speed_anomaly_rms:.3f} m/s",
        f"{seconds:.1f} s",
    ]


def blank_ten_minutes(table: pd.DataFrame) -> pd.DataFrame:
    """Set the travel times of every fifth ten minutes to NaN."""
    times = pd.to_datetime(table["time"], format="ISO8601")
    is_kept = (times - times.iloc[0]) // pd.Timedelta(
        "10min"
    ) % HOLDOUT_STRIDE != HOLDOUT_STRIDE - 1
    return table.assign(travel_time=table["travel_time"].where(is_kept))


def score_blanked_shots(table: pd.DataFrame, result: xr.Dataset) -> tuple[float, float]:
    """Return the median error in seconds of the blanked, well-navigated shots, and the coverage."""
    is_scored = result["travel_time"].isnull().values & (table["source_depth_std"] < 0.3).values
    errors = abs(result["travel_time_predicted"].values - table["travel_time"].values)[is_scored]
    bars = result["travel_time_predicted_std"].values[is_scored]
    return float(np.median(errors)), float(np.mean(errors <= 2 * bars))


def score_aloha() -> list[str]:
    """Score the whole cruise, and compare the hydrophones' positions from its three parts."""
    case_directory = get_shared_case("aloha")
    table, ssp = pd.read_csv(case_directory / "arrivals.csv"), case_directory / "profiles.nc"
    with tempfile.TemporaryDirectory() as directory:
        obs_path, result_path = Path(directory) / "arrivals.csv", Path(directory) / "result.nc"
        blank_ten_minutes(table).to_csv(obs_path, index=False)
        inputs = "--obs", obs_path, "--ssp", ssp, "--position-std", 5
        usage = min(measure_command("invert", *inputs, "--out", result_path) for _ in range(2))
        median_error, coverage = score_blanked_shots(table, xr.load_dataset(result_path))
    parts = [
        oat_na.invert(table.iloc[rows], ssp=ssp, position_std=5, covariance=False)
        for rows in np.array_split(np.arange(len(table)), 3)
    ]
    scales = zip(
        ("longitude", "latitude", "depth"), (*compute_metres_per_degree(22.74), 1), strict=True
    )
    differences = [
        scale * abs(a[key] - b[key]) / np.hypot(a[f"{key}_std"], b[f"{key}_std"])
        for key, scale in ((f"receiver_{axis}", scale) for axis, scale in scales)
        for a, b in combinations(parts, 2)
    ]
    return [
        f"{1e3 * median_error:.2f} ms",
        f"{coverage:.0%}",
        f"{np.max(differences):.1f}",
        f"{usage.seconds:.0f} s",
        f"{usage.peak_memory_gb:.2f} GB",
    ]


def score_peaks(case: str) -> list[str]:
    picks, truth = load_case(case, "arrivals"), load_case(case, "truth")
    model = load_or_train_model(case)
    peaks, _ = remove_path_labels(picks)
    labelled_rmse, unlabelled_rmse = (
        compute_rmse(oat_na.invert(obs, model, independent=True), truth) for obs in (picks, peaks)
    )
    ratio = unlabelled_rmse / labelled_rmse
    return [case, f"{labelled_rmse:.3f}", f"{unlabelled_rmse:.3f}", f"{ratio:.2f}×"]


def run_benchmark() -> dict[str, str]:
    header = ["Blanked times, RMS", "Horizontal", "Vertical", "Depth-mean anomaly, RMS", "Time"]
    return {
        "survey": format_table(header, [score_survey()]),
        "aloha": format_table(
            ["Blanked times, median", "Coverage", "Parts differ by", "Time", "Peak memory"],
            [score_aloha()],
        ),
        "peaks": format_table(["Case", "Labelled", "Unlabelled", "Ratio"], map(score_peaks, CASES)),
    }
