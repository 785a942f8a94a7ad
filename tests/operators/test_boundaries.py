"""The bottom, the sea level and anchors as unknowns, against image sources in uniform water."""

import numpy as np
import pandas as pd
import pytest

import oat_na
from oat_na import InputError
from tests.oceans import build_profile

SPEED, RANGE = 1500.0, 200.0
CONFIG = {"prior": {"std": 0.5, "regimes": 1}, "inversion": {"adapt": False}}
PROFILE = build_profile([0, 55, 110], [SPEED] * 3).assign(
    bottom_depth=("bottom_range", [100.0, 100.0]), bottom_range=[0.0, RANGE]
)


def build_image_arrivals(bottom=100.0, level=0.0):
    index = pd.MultiIndex.from_product([[20.0, 70], [15.0, 40, 65, 90], range(3)])
    source, receiver, kind = np.array(index.tolist()).T
    heights = [receiver - source, receiver + source + 2 * level, 2 * bottom - receiver - source]
    table = pd.DataFrame({"source_depth": source, "receiver_depth": receiver, "earth": "flat"})
    return table.assign(
        source_range=0.0,
        receiver_range=RANGE,
        surface_bounces=1 * (kind == 1),
        bottom_bounces=1 * (kind == 2),
        travel_time=np.hypot(RANGE, np.choose(kind.astype(int), heights)) / SPEED,
        travel_time_std=1e-5,
    )


@pytest.mark.parametrize("bottom_std", [None, 2.0])
def test_bottom_is_solved_for(bottom_std):
    obs = build_image_arrivals(bottom=101.5)
    result = oat_na.invert(obs, ssp=PROFILE, config=CONFIG, bottom_std=bottom_std)
    middle = result[["bottom_depth", "bottom_depth_std"]].interp(bottom_range=RANGE / 2)
    assert abs(middle["bottom_depth"] - 101.5) < 2 * middle["bottom_depth_std"] < 1
    assert result["converged"].all() and abs(result["sound_speed"] - SPEED).max() < 0.3


def test_bottom_std_without_bottom_bounces_is_refused():
    obs = build_image_arrivals().query("bottom_bounces == 0")
    with pytest.raises(InputError, match="bottom_std needs rays"):
        oat_na.invert(obs, ssp=PROFILE, config=CONFIG, bottom_std=2)


def test_sea_level_is_given_or_solved_for():
    obs = build_image_arrivals(level=0.6).query("bottom_bounces == 0")
    given = oat_na.invert(obs.assign(sea_level=0.6), ssp=PROFILE, config=CONFIG)
    assert given["misfit"] < 3e-6 and abs(given["sound_speed"] - SPEED).max() < 0.05
    solved = oat_na.invert(obs, ssp=PROFILE, config=CONFIG, sea_level_std=1)
    assert solved["sea_level"].item() == pytest.approx(0.6, abs=0.01)
    assert solved["sea_level_std"] < 0.03


def test_anchor_of_navigated_mooring_is_solved_for():
    sway = np.array([-4.0, 1, 5, -2])
    table = build_image_arrivals().query("bottom_bounces == 0")
    heights = np.sqrt((table["travel_time"] * SPEED) ** 2 - RANGE**2)
    obs = pd.concat(
        table.assign(
            time=pd.Timestamp(2026, 1, 1 + day),
            source=table["source_depth"].astype(str),
            receiver=table["receiver_depth"].astype(str),
            receiver_range=2000 + offset,
            travel_time=np.hypot(2040 + offset, heights) / SPEED,
        )
        for day, offset in enumerate(sway)
    )
    profile = PROFILE.drop_dims("bottom_range")
    result = oat_na.invert(obs, ssp=profile, config=CONFIG, position_std=40)
    assert result["converged"].all()
    assert (abs(result["sound_speed"] - SPEED) < 2 * result["sound_speed_std"]).all()
    assert result["sound_speed_std"].max() < 0.5 and result["misfit"].max() < 2e-5
