"""Inversion of repeated pings: from their mean, their median, all of them, or after redatuming."""

import time

import oat_na
from benchmarks.cases import ensure_model, load_case, load_or_train_model
from benchmarks.harness import format_scores, format_table, map_in_processes
from benchmarks.nuisance import simulate_pings

STORED_NUISANCE = "clock and lean"  # that of the case's pings.nc
NUISANCES = (STORED_NUISANCE, "clock per hydrophone", "pull-down", "none")


def score_nuisance(nuisance: str) -> list[str]:
    model, truth = load_or_train_model("waves"), load_case("waves", "truth")
    if nuisance == STORED_NUISANCE:
        pings = load_case("waves", "pings")
    else:
        pings = simulate_pings(load_case("waves", "bellhop"), nuisance)
    start = time.perf_counter()
    redatumed = oat_na.redatum(pings, model)
    seconds = time.perf_counter() - start
    mean_ping = pings.mean("ping", keep_attrs=True).drop_vars("travel_time_std")
    median_ping = pings.median("ping", keep_attrs=True).drop_vars("travel_time_std")
    scores = [
        oat_na.evaluate(oat_na.invert(obs, model, independent=True), truth)
        for obs in (mean_ping, median_ping, pings, redatumed)
    ]
    return [nuisance, *map(format_scores, scores), f"{seconds:.0f} s"]


def run_benchmark() -> dict[str, str]:
    header = [
        "Nuisance",
        "Mean ping",
        "Median ping",
        "`invert` on the pings",
        "`redatum`, then `invert`",
        "`redatum` on one core",
    ]
    ensure_model("waves")  # before the workers, which would each train it
    return {"pings": format_table(header, map_in_processes(score_nuisance, NUISANCES))}
