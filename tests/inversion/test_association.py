import numpy as np
import pytest

import oat_na
from benchmarks.nuisance import remove_path_labels
from tests.oceans import build_small_array


@pytest.mark.parametrize("refine", [False, True])
def test_peaks_are_matched_to_paths(obs, model, truth, refine):
    peaks, paths = remove_path_labels(obs)
    estimated, labelled = (oat_na.invert(a, model, refine) for a in (peaks, obs))
    assert (
        oat_na.evaluate(estimated, truth)["rmse"] < 1.25 * oat_na.evaluate(labelled, truth)["rmse"]
    )
    assert (
        estimated["converged"].all()
        and (estimated["path_matched"].values == paths)[paths >= 0].mean() > 0.95
    )
    assert (
        estimated["set_aside"].values[(paths < 0) & np.isfinite(peaks["travel_time"].values)].mean()
        > 0.8
    )


def test_peak_table_without_stated_noise(obs, model, truth, tmp_path):
    table = remove_path_labels(obs)[0].drop_vars("travel_time_std").to_dataframe().dropna()
    table.assign(earth="flat").to_csv(tmp_path / "peaks.csv")
    estimated = oat_na.invert(tmp_path / "peaks.csv", model)
    assert float(estimated["noise"][0]) == pytest.approx(5e-5, rel=0.4)
    assert oat_na.evaluate(estimated, truth)["rmse"] < 0.3 and "<img" in oat_na.report(estimated)


def test_association_far_from_prior_mean(model, truth):
    warm = truth + 3 * np.exp(-truth["depth"] / 200)
    obs = oat_na.simulate(warm, build_small_array(), noise=5e-5)
    estimated, labelled = (oat_na.invert(a, model) for a in (remove_path_labels(obs)[0], obs))
    assert oat_na.evaluate(estimated, warm)["rmse"] < 1.25 * oat_na.evaluate(labelled, warm)["rmse"]
