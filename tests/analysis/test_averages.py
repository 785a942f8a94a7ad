"""Weights off the grid, and the exclusion of nodes below the bottom from every statistic."""

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.analysis.water import compute_water_rms
from tests.oceans import build_arrays

SEDIMENT_SPEED = 1600.0


def add_bottom(dataset, first_depth, last_depth):
    bottom = xr.DataArray([first_depth, last_depth], {"bottom_range": [0.0, 2000]})
    return dataset.assign(bottom_depth=bottom.astype(float))


def fill_sediment(dataset, keys=("sound_speed",), value=SEDIMENT_SPEED):
    bottom = dataset["bottom_depth"].interp(bottom_range=dataset["range"]).drop_vars("bottom_range")
    return dataset.assign(
        {key: dataset[key].where(dataset["depth"] <= bottom, value) for key in keys}
    )


@pytest.mark.parametrize("seed", range(3))
def test_weights_off_grid_match_interpolated_field(result, seed):
    rng = np.random.default_rng(seed)
    coords = {"depth": rng.uniform(0, 300, 5), "range": rng.uniform(0, 2000, 3)}
    weights = xr.DataArray(rng.standard_normal((5, 3)), coords)
    expected = (result["sound_speed"].interp(coords) * weights).sum(list(coords))
    np.testing.assert_allclose(oat_na.average(result, weights=weights)["sound_speed"], expected)


def test_weight_between_nodes_has_error_of_point_interval(result):
    weights = xr.DataArray([1.0], {"depth": ("depth", [0.105], {"units": "km"})}, "depth")
    actual = oat_na.average(result, weights=weights)
    xr.testing.assert_allclose(actual, oat_na.average(result, depth=(105, 105)))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (xr.DataArray([0.5, 0.5], {"depth": [100, 400]}), "outside 0 to 300"),
        (xr.DataArray([0.5, np.nan], {"depth": [100, 200]}), "NaN"),
        (xr.DataArray([0.5, 0.5], {"depth": [100, 280]}), "below the bottom"),
        (xr.DataArray([0.5, 0.5], dims="depth"), "2 values along depth"),
        (xr.DataArray([0.5, 0.5], {"z": [100, 200]}), "needs range or depth"),
        (np.ones(16), "DataArray"),
    ],
)
def test_invalid_weights_are_rejected(result, weights, message):
    with pytest.raises(InputError, match=message):
        oat_na.average(add_bottom(result, 250, 250), weights=weights)


def test_weights_give_nan_only_in_columns_where_they_are_below_bottom(result):
    slope = fill_sediment(add_bottom(result, 110, 290))
    actual = oat_na.average(slope, weights=xr.DataArray([1.0], {"depth": [165.0]}))["sound_speed"]
    assert actual[:, 0].isnull().all()
    np.testing.assert_allclose(actual[:, 1], result["sound_speed"].sel(depth=160)[:, 1])
    np.testing.assert_allclose(actual[:, 2:], result["sound_speed"].interp(depth=165)[:, 2:])


@pytest.mark.parametrize(
    "intervals",
    [{"depth": (0, 300)}, {"range": (0, 900)}, {"depth": (95, 205), "range": (50, 2000)}],
)
def test_average_is_independent_of_nodes_below_bottom(result, intervals):
    slope = add_bottom(result, 110, 290)
    actual = oat_na.average(fill_sediment(slope), **intervals)
    xr.testing.assert_allclose(actual, oat_na.average(slope, **intervals), rtol=1e-12)


@pytest.mark.parametrize(("first_depth", "last_depth"), [(200, 200), (205, 205), (110, 290)])
@pytest.mark.parametrize("is_profile", [False, True])
def test_heat_content_is_proportional_to_water_depth(result, first_depth, last_depth, is_profile):
    uniform = result.assign(sound_speed=xr.full_like(result["sound_speed"], 1500))
    uniform = uniform.isel(range=0, drop=True) if is_profile else uniform

    def compute_heat_content(dataset, bottom):
        return oat_na.temperature(dataset, salinity=35, layer=(0, bottom))["heat_content"]

    shelf = add_bottom(uniform, first_depth, last_depth)
    expected = compute_heat_content(uniform, (first_depth + last_depth) / 2)
    for layer_bottom in (last_depth, 300):
        np.testing.assert_allclose(compute_heat_content(shelf, layer_bottom), expected, rtol=0.005)


@pytest.mark.parametrize("has_bottom", ["result", "truth"])
def test_evaluate_excludes_nodes_below_bottom(truth, has_bottom):
    estimate = add_bottom(truth + 0.5, 110, 290).assign(
        sound_speed_std=0 * truth["sound_speed"] + 0.3
    )
    estimate = fill_sediment(estimate, ["sound_speed", "sound_speed_std"])
    assert compute_water_rms(estimate["sound_speed_std"], estimate) == pytest.approx(0.3)
    if has_bottom == "truth":
        estimate = estimate.drop_dims("bottom_range")
        truth = fill_sediment(add_bottom(truth, 110, 290), value=1700)
    scores = oat_na.evaluate(estimate, truth)
    actual = [float(scores[key]) for key in ("rmse", "bias", "error_bar", "coverage")]
    assert actual == pytest.approx([0.5, 0.5, 0.3, 1])


def test_evaluate_compares_profile_with_range_mean_of_water(truth):
    slope = add_bottom(truth, 110, 270)
    profile = fill_sediment(slope, value=np.nan)[["sound_speed"]].mean("range").fillna(1400)
    assert oat_na.evaluate(profile, fill_sediment(slope))["rmse"] < 1e-9


def test_design_excludes_nodes_below_flat_bottom_of_profile(slices):
    profiles = slices.isel(range=0, drop=True).assign(bottom_depth=200.0)
    prediction = oat_na.design(
        profiles, build_arrays([50], [60, 150]), config={"prior": {"regimes": 1}}
    )
    variance = prediction[["sound_speed_std", "sound_speed_prior_std"]].sel(depth=slice(200)) ** 2
    posterior, prior = variance.mean().to_dataarray().values
    assert prediction["rmse"] == pytest.approx(posterior**0.5)
    assert prediction["explained"] == pytest.approx(1 - posterior / prior)
