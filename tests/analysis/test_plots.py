import numpy as np
import pytest
from matplotlib.figure import Figure

import oat_na


@pytest.mark.parametrize("name", ["section", "anomaly", "error_map", "ray_paths", "depth_time"])
def test_depth_axis_is_inverted_and_labels_have_units(result, name):
    ax = getattr(oat_na.plots, name)(result, Figure().subplots())
    assert ax.get_ylim() == (300, 0)
    assert ax.get_ylabel() == "Depth (m)"
    assert "(" in ax.get_xlabel()


def test_ray_paths_end_at_receivers(result):
    # In the smooth mean field, no arrival is interpolated across a break in its fan.
    smooth = result["sound_speed_prior"].broadcast_like(result["sound_speed"])
    lines = oat_na.plots.ray_paths(result.assign(sound_speed=smooth), Figure().subplots()).lines
    paths = [line.get_xydata() for line in lines if line.get_marker() == "None"]
    endpoints = np.array([path[-1] for path in paths if len(path)])
    assert len(endpoints) > 60
    assert np.allclose(endpoints[:, 0], 2)
    assert abs(endpoints[:, 1:] - result["receiver_depth"].values).min(axis=1).max() < 1
