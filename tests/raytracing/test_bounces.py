import subprocess

import numpy as np
import pytest
import xarray as xr

import oat_na
from oat_na import InputError
from oat_na.io.arrivals import read_arrivals
from oat_na.io.formats.bellhop_arr import read_arr
from oat_na.io.formats.bellhop_env import BOTTOM_PROPERTIES, read_env
from oat_na.ocean.synthetic import compute_munk_profile
from tests.oceans import QUICK_RECIPE, build_arrays, build_profile

MUNK_DEPTHS = np.linspace(0, 5000, 51)
MUNK = build_profile(MUNK_DEPTHS, compute_munk_profile(MUNK_DEPTHS))


def add_bathymetry(ssp, ranges, depths):
    return ssp.assign(bottom_depth=xr.DataArray(depths, {"bottom_range": ranges}))


@pytest.mark.parametrize("distance", [1500, -400])
def test_eigenrays_match_method_of_images(distance):
    profile = build_profile([0, 200], [1500, 1500])
    table = oat_na.eigenrays(profile, build_arrays([30], [120], distance), bottom_bounces=3)
    image_depths = np.array(
        [400 * order + depth for order in range(-4, 5) for depth in (120, -120)]
    )
    depth_offsets = np.array(sorted(image_depths[abs(image_depths) < 1400] - 30, key=abs))
    lengths = np.hypot(distance, depth_offsets)
    np.testing.assert_allclose(table["travel_time"], lengths / 1500, rtol=0, atol=1e-6)
    expected_angles = -np.degrees(np.arctan2(depth_offsets, abs(distance)))
    np.testing.assert_allclose(table["launch_angle"], expected_angles, atol=0.01)
    np.testing.assert_allclose(table["amplitude"], 1 / lengths, rtol=0.02)
    expected_ids = -np.sign(depth_offsets) * abs((depth_offsets + 30) // 200)
    np.testing.assert_array_equal(table["ray_id"], expected_ids)
    assert (table["surface_bounces"] + table["bottom_bounces"] == table["turning_points"]).all()


def test_specular_reflection_from_sloping_bottom():
    ssp = add_bathymetry(build_profile([0, 500], [1500, 1500]), [0, 2000], [400, 200])
    table = oat_na.eigenrays(ssp, build_arrays([100], [150]), bottom_bounces=1)
    normal = np.array([0.1, 1]) / np.hypot(0.1, 1)
    source_image = np.array([0, 100]) + 2 * (np.array([0, 300]) @ normal) * normal
    is_bottom_path = (table["bottom_bounces"] == 1) & (table["surface_bounces"] == 0)
    expected = np.linalg.norm(source_image - [2000, 150]) / 1500
    assert table["travel_time"][is_bottom_path].item() == pytest.approx(expected, abs=1e-6)


def test_seamount_blocks_direct_path_and_rejects_buried_receiver():
    ssp = add_bathymetry(build_profile([0, 500], [1500, 1500]), [800, 1000, 1200], [500, 100, 500])
    times = oat_na.simulate(ssp, build_arrays([200], [200]))["travel_time"]
    assert times.isnull().values.ravel().tolist() == [True, False]
    with pytest.raises(InputError, match=r"receiver at depth 200 m .* to 100 m"):
        oat_na.simulate(ssp, build_arrays([50], [200], 1000))


def test_bilinear_sound_channel_at_1000_km():
    profile = build_profile([0, 2000, 4000], [1540, 1500, 1540])
    distance, gradient = 1e6, 0.02
    table = oat_na.eigenrays(profile, build_arrays([2000], [2000], distance), bottom_bounces=0)
    for arc_count in (31, 40, 57):
        launch_slope = distance * gradient / (2 * 1500 * arc_count)
        expected = 2 * arc_count * np.arcsinh(launch_slope) / gradient
        selected = (table["turning_points"] == arc_count) & (table["surface_bounces"] == 0)
        np.testing.assert_allclose(table["travel_time"][selected], [expected] * 2, rtol=1e-7)


def read_gulf_section(shared):
    environment = read_env(shared / "formats/bellhop/Gulf_ray_rd.env")
    return xr.Dataset({"sound_speed": environment["sound_speed"]})


def configure_bellhop_run(env_path, max_angle):
    """Set a high frequency, a strongly reflecting bottom, 3000 beams and a step of 20 m."""
    lines = env_path.read_text().replace(BOTTOM_PROPERTIES, "5000.0 0.0 50.0 0.0").splitlines()
    lines[1] = "2e4"
    lines[-3:] = ["3000", f"-{max_angle} {max_angle} /", lines[-1].replace("10.0", "20.0", 1)]
    env_path.write_text("\n".join(lines) + "\n")


# The slope reflects rays steeper than 35° backwards, and Bellhop then reports the last beam at
# every receiver.
@pytest.mark.parametrize(
    ("ssp", "distance", "max_angle"),
    [
        (MUNK, 15e3, 45),
        (MUNK, 60e3, 45),
        (MUNK, 500e3, 16),
        (read_gulf_section, 100e3, 45),
        (add_bathymetry(MUNK, [0, 30e3], [4800, 2800]), 30e3, 35),
        (add_bathymetry(MUNK, [10e3, 20e3, 30e3], [5000, 2500, 5000]), 45e3, 45),
    ],
    ids=["Munk 15", "Munk 60", "Munk 500", "section", "slope", "seamount"],
)
def test_eigenrays_match_bellhop_run(bellhop, request, tmp_path, ssp, distance, max_angle):
    if callable(ssp):
        ssp = ssp(request.getfixturevalue("shared"))
    geometry = build_arrays([1000], [400, 900, 1500, 2300], distance)
    oat_na.write_env(ssp, geometry, tmp_path / "a.env")
    configure_bellhop_run(tmp_path / "a.env", max_angle)
    subprocess.run([bellhop, "a"], cwd=tmp_path, check=True)

    expected = read_arr(tmp_path / "a.arr").to_dataframe()
    expected = expected[expected["amplitude"] > 0.3 / (1500 * expected["travel_time"])]
    max_bottom_bounces = int(expected["bottom_bounces"].max())
    actual = oat_na.eigenrays(ssp, geometry, bottom_bounces=max_bottom_bounces).to_dataframe()
    keys = ["receiver_depth", "surface_bounces", "bottom_bounces"]
    pairs = expected.reset_index().merge(actual, "left", keys)
    errors = abs(pairs["travel_time_x"] - pairs["travel_time_y"]).groupby(pairs["row"]).min()
    matched_fraction = (errors < 1e-3).mean()
    print(f"{matched_fraction:.1%} of {len(errors)} found, median {1e6 * errors.median():.1f} µs")
    assert len(errors) > 10 and matched_fraction >= 0.97
    assert errors.median() <= 5e-6 + 1e-7 * distance / 1500


def test_arr_file_with_and_without_header(shared, tmp_path):
    arr_path, legacy_path = shared / "formats/bellhop/MunkB_Arr.arr", tmp_path / "legacy.arr"
    lines = arr_path.read_text().splitlines()
    axis_lines = [line.split(maxsplit=1)[1] for line in lines[2:5]]
    legacy_path.write_text("\n".join(["50.0 1 1 21", *axis_lines, *lines[5:]]))
    np.testing.assert_array_equal(read_arrivals(arr_path).times, read_arrivals(legacy_path).times)

    result = oat_na.invert(legacy_path, ssp=arr_path.with_suffix(".env"))
    # The Bellhop run used 500 m steps, so its times have errors of up to 0.6 ms.
    assert result["converged"].item() and result["misfit"] < 2e-4
    mean_anomaly = (result["sound_speed"] - result["sound_speed_prior"]).integrate("depth") / 5000
    assert result["set_aside"].mean() < 0.05 and abs(mean_anomaly) < 0.2


def test_surrogate_with_bottom_bounces(slices, truth, tmp_path):
    slices, truth = (add_bathymetry(ssp, [0, 2000], [300, 240]) for ssp in (slices, truth))
    table = oat_na.eigenrays(slices, build_arrays([50, 150], [60, 130, 200]))
    geometry = table.isel(row=(table["bottom_bounces"] > 0).values)
    oat_na.train(slices, geometry, config=QUICK_RECIPE).save(tmp_path)
    obs = oat_na.simulate(truth, geometry, noise=1e-5)
    for refine in (False, True):
        result = oat_na.invert(obs, tmp_path, refine)
        scores = oat_na.evaluate(result, truth)
        assert scores["rmse"] < 0.5 * scores["prior_rmse"] and scores["coverage"] > 0.85
    assert oat_na.report(result).count("<img") == 6
