"""Error of redatumed hydrophone records on held-out groups, and the figure docs/redatum.png."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import oat_na
from benchmarks.cases import load_case, select_samples
from benchmarks.harness import DOCS_DIRECTORY, format_table, map_in_processes
from benchmarks.nuisance import simulate_records
from oat_na.io.symae_store import read_symae

# Indices of the slices of `waves` from which the training groups and the test groups are drawn.
OCEAN_STATES = {
    "four": ([50, 250, 450, 650], [50, 250, 450, 650]),
    "a continuum": (range(800), range(820, 1000)),
}
TRAINING_GROUP_COUNT = 600
TEST_GROUP_COUNT = 8  # in each trial
PING_COUNT = 10  # in each group
TRIAL_COUNT = 20  # each has its own reference ping
FIGURE_PATH = DOCS_DIRECTORY / "redatum.png"
TRACE_HEIGHT_M = 70  # of the largest amplitude, on the figure's depth axis


def compute_normalized_mse(actual: xr.DataArray | np.ndarray, expected: xr.DataArray) -> float:
    return float(((expected - actual) ** 2).mean() / (expected**2).mean())


def score_redatuming(states: str) -> list[str]:
    rng, slices = np.random.default_rng(7), load_case("waves", "train")
    training_indices, test_indices = OCEAN_STATES[states]
    oceans = select_samples(slices, rng.choice(training_indices, TRAINING_GROUP_COUNT))
    training_records, _, _ = simulate_records(oceans, PING_COUNT, seed=7)
    with tempfile.TemporaryDirectory() as directory:
        symae_path = Path(directory) / "symae.safetensors"
        oat_na.redatum(training_records, save=symae_path)
        symae = read_symae(symae_path)

    errors = []
    for trial in range(TRIAL_COUNT):
        oceans = select_samples(slices, rng.choice(test_indices, TEST_GROUP_COUNT))
        records, noise_free, expected = simulate_records(oceans, PING_COUNT, seed=100 + trial)
        measured = records["pressure"]
        virtual = symae.redatum(measured, "the records", None)["pressure"]
        groups = torch.tensor(measured.values).float() / symae.scale
        reconstructed = (symae.network(groups, groups) * symae.scale).numpy()
        pairs = (reconstructed, noise_free), (virtual, expected), (measured, expected)
        errors.append([compute_normalized_mse(*pair) for pair in pairs])
    if states == "four":
        write_figure(measured, virtual, expected)
    return [states, *(f"{value:.3f}" for value in np.mean(errors, axis=0))]


def write_figure(measured: xr.DataArray, virtual: xr.DataArray, expected: xr.DataArray) -> None:
    """Plot the reference ping, and the group whose ocean differs most from the reference's."""
    index = int(((expected - expected[0]) ** 2).sum(["receiver", "lag"]).values.argmax())
    panels = {"Reference ping": measured[0, 0], "Measured in another ocean": measured[index, 0]}
    amplitude = max(float(abs(traces).max()) for traces in (expected[index], *panels.values()))

    def plot_traces(ax: Axes, traces: xr.DataArray, **style: Any) -> Line2D:
        offset_traces = traces["receiver_depth"] - TRACE_HEIGHT_M / amplitude * traces
        return ax.plot(traces["lag"], offset_traces.T, **style)[0]

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (title, traces) in zip(axes[:2], panels.items(), strict=True):
        plot_traces(ax, traces, color="black", linewidth=0.8)
        ax.set_title(title)
    lines = (
        plot_traces(axes[2], expected[index], color="0.7", linewidth=2.5),
        plot_traces(axes[2], virtual[index], color="C3", linewidth=0.8),
    )
    axes[2].legend(lines, ["true", "virtual"], loc="lower left", ncols=2)
    axes[2].set_title("That ocean with the reference's source")
    axes[0].set(ylabel="Hydrophone depth (m)", ylim=(820, 220))
    figure.supxlabel("Time since transmission (s)", fontsize="medium")
    figure.savefig(FIGURE_PATH, dpi=90)


def run_benchmark() -> dict[str, str]:
    header = ["States", "Reconstruction", "Virtual", "Not redatumed"]
    return {"records": format_table(header, map_in_processes(score_redatuming, OCEAN_STATES))}
