import re

import numpy as np
import pytest
import torch
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.core.status import Status
from tests.oceans import DEPTHS, convert_to_table


def compute_rmse(result, truth):
    return float(oat_na.evaluate(result, truth)["rmse"])


def assert_same_speed(one, other, atol=0.02):
    np.testing.assert_allclose(one["sound_speed"], other["sound_speed"], atol=atol)


def build_config(**inversion):
    return {"inversion": inversion}


@pytest.mark.parametrize("how", ["surrogate", "refine", "ssp"])
def test_invert_rmse_and_coverage(obs, model, slices, truth, how):
    options = {"ssp": slices} if how == "ssp" else {"model": model, "refine": how == "refine"}
    result = oat_na.invert(obs, **options)
    scores = oat_na.evaluate(result, truth)
    assert scores["rmse"] < 0.15 * scores["prior_rmse"]
    assert scores["coverage"] > 0.9 and result["converged"].all()
    assert abs(result["travel_time_predicted"] - obs["travel_time"]).median() < 1e-4


@pytest.mark.parametrize("solver", ["gauss-newton", "adam"])
def test_linear_problem_matches_closed_form(obs, model, solver):
    prior, rng = model.prior, np.random.default_rng(0)
    matrix = 1e-5 * rng.standard_normal((len(model.rays), prior.grid.size))
    offset = model.rays.lengths / 1500

    def compute_times(speed):
        return torch.tensor(offset) + (speed.flatten(-2) - torch.tensor(prior.mean)) @ torch.tensor(
            matrix.T
        )

    data = matrix @ prior.basis.T @ rng.standard_normal(len(prior.basis))
    ends = ("source_range", "source_depth", "receiver_range", "receiver_depth")
    table = xr.Dataset(
        {name: ("row", column) for name, column in zip(ends, model.rays.endpoints.T, strict=True)}
    )
    table = table.assign(
        path=("row", np.array(["direct", "surface"])[model.rays.bounces]),
        travel_time=("row", offset + data),
        travel_time_std=1e-4,
    ).assign_attrs(earth="flat")
    config = build_config(
        solver=solver,
        regularization="covariance",
        robust=False,
        tolerance=0.0,
        iterations=600 if solver == "adam" else 2,
    )
    result = oat_na.invert(table, model, operator=compute_times, config=config)

    covariance = prior.basis.T @ prior.basis
    gain = (
        covariance
        @ matrix.T
        @ np.linalg.inv(matrix @ covariance @ matrix.T + 1e-8 * np.eye(len(data)))
    )
    variance = np.diag(covariance - gain @ matrix @ covariance) + prior.residual_variance
    np.testing.assert_allclose(
        result["sound_speed"].values.ravel(), prior.mean + gain @ data, atol=2e-3
    )
    np.testing.assert_allclose(
        result["sound_speed_std"].values.ravel(), np.sqrt(variance), rtol=1e-3
    )
    np.testing.assert_allclose(
        oat_na.resolution(result).values.ravel(),
        np.diag(gain @ matrix @ prior.encoder @ prior.basis),
        atol=1e-3,
    )


def test_rays_are_matched_by_position(obs, model, result):
    shuffled = obs.isel(source=[3, 0, 5, 1, 4, 2], path=[1, 0]).transpose("receiver", "path", ...)
    assert_same_speed(oat_na.invert(shuffled, model), result)
    swap = {
        f"{a}{part}": f"{b}{part}"
        for a, b in (("source", "receiver"), ("receiver", "source"))
        for part in ("", "_range", "_depth")
    }
    assert_same_speed(oat_na.invert(obs.rename(swap), model), result)


def test_subset_equals_missing_picks(obs, model, result):
    subset = oat_na.invert(obs.isel(receiver=[0, 1]), model)
    assert_same_speed(
        subset,
        oat_na.invert(obs.assign(travel_time=obs["travel_time"].where(obs["receiver"] < 2)), model),
    )
    assert (
        subset["sound_speed_std"].mean(["sample", "range"])
        > result["sound_speed_std"].mean(["sample", "range"])
    ).all()


def test_shuffled_ray_table_keeps_row_order(obs, model, result, tmp_path):
    table = convert_to_table(obs).sample(frac=1, random_state=0)
    table.assign(position_std=0, clock_std=0, current_std=0).to_csv(
        tmp_path / "rays.csv", index=False
    )
    from_table = oat_na.invert(tmp_path / "rays.csv", model)
    assert_same_speed(from_table, result)
    expected = convert_to_table(result[["travel_time_predicted"]])["travel_time_predicted"][
        table.index
    ]
    np.testing.assert_allclose(from_table["travel_time_predicted"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda a: a.assign_coords(source_depth=a.source_depth + 0.02),
            r"depth 20\.02 m.*depth 20 m.*--ssp",
        ),
        (lambda a: a.drop_attrs(), "round earth and the model for a flat one"),
    ],
)
def test_unknown_geometry_is_refused(obs, model, corrupt, message):
    with pytest.raises(InputError, match=message):
        oat_na.invert(corrupt(obs), model)


@pytest.mark.parametrize(
    "options", [{}, {"refine": True}, {"config": build_config(solver="adam", iterations=50)}]
)
def test_empty_and_invalid_slices_get_status(obs, model, caplog, options):
    corrupted = obs.isel(sample=slice(4)).copy(deep=True)
    corrupted["travel_time"][0] = np.nan
    corrupted["travel_time"][1] += np.random.default_rng(0).normal(0, 0.02, (6, 6, 2))
    corrupted["travel_time"][2] += 0.1
    result = oat_na.invert(corrupted, model, **options)
    assert result["status"].values[:3].tolist() == [
        Status.NO_ARRIVALS,
        Status.POOR_FIT,
        Status.POOR_FIT,
    ]
    assert (
        not result["converged"][:3].any()
        and sum(map(int, re.findall(r"(\d) of 4 slices have status=3", caplog.text))) == 2
    )
    np.testing.assert_allclose(result["sound_speed"][0], result["sound_speed_prior"])
    np.testing.assert_allclose(
        result["sound_speed_std"][0], result["sound_speed_prior_std"], rtol=1e-4
    )


def test_outliers_are_rejected(obs, model, truth, result):
    rng, shape = np.random.default_rng(0), obs["travel_time"].shape
    is_outlier = (rng.random(shape) < 0.05) & obs["travel_time"].notnull().values
    corrupted = oat_na.invert(
        obs.assign(travel_time=obs["travel_time"] + is_outlier * rng.uniform(2e-3, 2e-2, shape)),
        model,
    )
    assert compute_rmse(corrupted, truth) < 1.15 * compute_rmse(result, truth)
    assert (
        corrupted["set_aside"].values[is_outlier].mean()
        > 0.9
        > 0.01
        > corrupted["set_aside"].values[~is_outlier].mean()
    )


@pytest.mark.parametrize("noise", [5e-5, 5e-4])
def test_unstated_noise_is_estimated(truth, obs, model, noise):
    unstated = oat_na.simulate(truth, obs, noise=noise).drop_vars("travel_time_std")
    assert float(oat_na.invert(unstated, model)["noise"][0]) == pytest.approx(noise, rel=0.25)


def test_tolerance_stops_iteration(obs, model):
    steps = [
        oat_na.invert(
            obs, model, config=build_config(solver="adam", iterations=100, tolerance=tolerance)
        )["iterations"]
        for tolerance in (0.0, 1e-3)
    ]
    assert (steps[0] == 100).all() and (steps[1] < 100).all() and len(np.unique(steps[1])) > 1


def test_initial_estimate_reduces_error(obs, model, truth):
    config = build_config(solver="adam", iterations=3, learning_rate=0.01)
    from_mean, warm = (
        oat_na.invert(obs, model, config=config, init=init) for init in (None, truth)
    )
    assert compute_rmse(warm, truth) < 0.2 * compute_rmse(from_mean, truth)


@pytest.mark.parametrize(
    "choice", [{"basis": "grid"}, {"regularization": "l2"}, {"operator": "linear"}]
)
def test_alternative_basis_regularizer_and_operator(obs, model, truth, choice):
    scores = oat_na.evaluate(oat_na.invert(obs, model, config=build_config(**choice)), truth)
    assert scores["rmse"] < 0.4 * scores["prior_rmse"]


def test_estimate_lies_in_user_basis(obs, model, tmp_path):
    shapes = np.vander(DEPTHS / 300, 5).T
    xr.Dataset({"sound_speed": (("mode", "depth"), shapes)}, {"depth": DEPTHS}).to_netcdf(
        tmp_path / "b.nc"
    )
    result = oat_na.invert(obs, model, config=build_config(basis=str(tmp_path / "b.nc")))
    anomaly = (result["sound_speed"] - result["sound_speed_prior"]).values.reshape(-1, len(DEPTHS))
    assert anomaly.std() > 0.5
    np.testing.assert_allclose(anomaly @ np.linalg.pinv(shapes) @ shapes, anomaly, atol=1e-8)


def test_prior_from_single_profile(obs, slices, truth):
    level = truth.mean("range")
    result = oat_na.invert(
        oat_na.simulate(level, obs, noise=5e-5), ssp=slices.mean(["sample", "range"])
    )
    scores = oat_na.evaluate(result, level)
    assert scores["rmse"] < 0.2 * scores["prior_rmse"] and scores["coverage"] > 0.85


def test_missing_arrivals_give_poor_fit(obs, slices):
    ridge = xr.DataArray([300, 110, 300], {"bottom_range": [990, 1000, 1010]})
    result = oat_na.invert(obs.isel(sample=[0]), ssp=slices.assign(bottom_depth=ridge))
    assert 0.25 < result["set_aside"].sum() / result["picks"].sum() < 0.5
    assert result["status"] == Status.POOR_FIT
