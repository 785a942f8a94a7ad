"""The Kalman smoother compared with independent inversion of each slice."""

import oat_na
from benchmarks.cases import load_case, load_or_train_model
from benchmarks.harness import format_scores, format_table
from benchmarks.nuisance import subsample_rays

RAY_FRACTIONS = (1.0, 0.25, 0.05)


def run_benchmark() -> dict[str, str]:
    model, truth = load_or_train_model("waves"), load_case("waves", "truth")
    rows = []
    for fraction in RAY_FRACTIONS:
        obs = subsample_rays(load_case("waves", "arrivals"), fraction)
        independent = oat_na.evaluate(oat_na.invert(obs, model, independent=True), truth)
        smoothed = oat_na.evaluate(oat_na.invert(obs, model), truth)
        gain = 1 - smoothed["rmse"] / independent["rmse"]
        rows.append(
            [f"{fraction:.0%}", format_scores(independent), format_scores(smoothed), f"{gain:.0%}"]
        )
    return {"series": format_table(["Rays", "`--independent`", "Smoothed", "Gain"], rows)}
