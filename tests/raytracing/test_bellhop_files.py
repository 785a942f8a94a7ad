"""Bellhop's files are read as Bellhop reads them, or refused by name."""

import subprocess

import numpy as np
import pytest

import oat_na
from oat_na import InputError
from oat_na.io.formats.bellhop_arr import read_arr
from oat_na.io.formats.bellhop_env import read_env
from oat_na.io.formats.list_directed import ListDirectedParser

# The statements of an .env file. In test parameters, "|" separates lines.
DEFAULT_STATEMENTS = {
    "title": "'test'",
    "frequency": "500",
    "media": "1",
    "top": "'CVW'",
    "profile": "0 0 200|0 1500 /|200 1500 /",
    "bottom": "'R' 0",
    "sources": "1|60 /",
    "depths": "1|80 /",
    "ranges": "1|1 /",
    "run": "'A'",
    "beams": "2001|-40 40 /",
    "box": "2 5000 8.1",
}
COMPANION_SUFFIXES = ("ssp", "bty", "ati")
UNIFORM_TIMES = np.hypot(1000, [20, 140]) / 1500  # of the direct and the surface ray


def write_case(directory, **overrides):
    """Write "a.env" and any companion files, and return its path."""
    files = {suffix: overrides.pop(suffix) for suffix in COMPANION_SUFFIXES if suffix in overrides}
    files["env"] = "|".join((DEFAULT_STATEMENTS | overrides).values())
    for suffix, text in files.items():
        (directory / f"a.{suffix}").write_text(text.replace("|", "\n") + "\n")
    return directory / "a.env"


def run_bellhop(bellhop, env_path):
    subprocess.run([bellhop, "a"], cwd=env_path.parent, check=True, capture_output=True)
    return env_path.with_suffix(".arr")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\t3 4 ! it's ignored", [1, 2, 3]),
        ("1,\n\n  2 ,3", [1, 2, 3]),
        ("1,,3", [1, 9, 3]),
        (", 2/ 3", [9, 2, 9]),
        ("2*1.5d1 .5+1", [15, 15, 5]),
        ("2* -1.E-1", [9, 9, -0.1]),
        ("999999999*4", [4, 4, 4]),
    ],
)
def test_list_directed_syntax(tmp_path, text, expected):
    (tmp_path / "a").write_text(text + "\n'next / line' 0")
    parser = ListDirectedParser(tmp_path / "a")
    assert parser.read_numbers("a row", 3, [9, 9, 9]).tolist() == expected
    assert parser.read_string() == "next / line"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"profile": "0 0 200|0 1500 /|200 /"}, UNIFORM_TIMES),
        ({"top": "'QVW'", "ssp": "3|-2 0 2|3*1500|3*1500"}, UNIFORM_TIMES),
        ({"top": "'CVWB'|1|20 60 1000 5 0.1"}, UNIFORM_TIMES),
        ({"top": "'CVW *'", "ati": "'L'|2|-1 0|2 0"}, UNIFORM_TIMES),
        ({"bottom": "'R*' 0", "bty": "'L'|2|0 200|4 0"}, UNIFORM_TIMES),
        ({"bottom": "'R*' 0", "bty": "'L'|2|0 200|4 -50"}, UNIFORM_TIMES),
        (
            {
                "top": "'PVW'",
                "profile": "0 0 4000|0 1525/|100 1524/|200 1510/|300 1495/|500 1484/|800 1480/|"
                "1200 1482/|2000 1491/|3000 1507/|4000 1524/",
                "sources": "1|150",
                "depths": "1|2500",
                "ranges": "1|8",
            },
            [5.603186, 5.646736],  # from Bellhop
        ),
    ],
    ids=["slash", "repeat", "biological", "level altimetry", "beach", "land", "PCHIP"],
)
def test_environment_times(tmp_path, overrides, expected):
    path = write_case(tmp_path, **overrides)
    table = oat_na.eigenrays(path, path, bottom_bounces=0)
    np.testing.assert_allclose(table["travel_time"], expected, rtol=0, atol=2e-6)
    times = oat_na.simulate(path, path)["travel_time"].values.ravel()
    np.testing.assert_allclose(times, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"top": "'CVW *'", "ati": "'L'|2|-1 20|2 20"}, r"a\.ati: altimetry .* 20 m"),
        ({"bottom": "'R*' 0", "bty": "'C'|2|0 100|2 200"}, r"a\.bty: curvilinear"),
        ({"bottom": "'R*' 0", "bty": "'L'|2|0 70|2 210"}, "depth 210 m, .* profile, 200 m"),
        ({"bottom": "'R*' 0", "bty": "'L'|2|2 70|2 80"}, "line 4: range 2 km must exceed"),
        ({"bottom": "'R*' 0"}, r"a\.bty: .* does not exist"),
        ({"bottom": "'X' 0"}, "line 8: the bottom type is 'X'"),
        ({"run": "'AG RR2S'"}, "beam shift"),
        ({"run": "'AG RI'", "depths": "2|5 9"}, "2 depths and 1 ranges"),
        ({"run": "5"}, "Bellhop3D"),
        ({"top": "'HVW'"}, "Bellhop3D"),
        ({"media": "2"}, "line 3: has 2 media"),
        ({"profile": "0 0 200|5 1500 /|200 1500 /"}, "line 6: the profile starts at depth 5 m"),
        ({"profile": "0 0 200|0 1500 /|250 1500 /"}, "end at the bottom depth, 200 m"),
        ({"profile": "0 0 200|0 1500|200 1500"}, "line 6: .* must end with '/'"),
        ({"depths": "5|10 20 30 /"}, "has 3 of the 5 receiver depths"),
        ({"depths": "1|nan"}, "'nan' in place of a number"),
    ],
)
def test_environment_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        read_env(write_case(tmp_path, **overrides))


def test_from_arlpy_refuses_curvilinear_bathymetry():
    environment = {"soundspeed": 1500, "depth": [[0, 20], [99, 30]], "depth_interp": "curvilinear"}
    with pytest.raises(InputError, match="curvilinear"):
        oat_na.from_arlpy(environment)


@pytest.mark.parametrize("bottom_depths", [(200, 125, 50), (160, 160, -400)])
def test_buried_receivers_have_no_arrival(tmp_path, bottom_depths):
    bty = "'L'|3|0 {}|2 {}|4 {}".format(*bottom_depths)
    grid = {"sources": "1|50", "depths": "5|0 30 150 180 999", "ranges": "3|0 1 3"}
    path = write_case(tmp_path, bottom="'R*' 0", bty=bty, **grid)
    arrivals = oat_na.simulate(path, path, jacobian=True)
    times = arrivals["travel_time"].sel(path="direct").squeeze()
    ranges, depths = times["receiver_range"].values, times["receiver_depth"].values
    bottom = np.interp(ranges, [0, 2000, 4000], bottom_depths)
    expected = np.where(depths <= bottom, np.hypot(ranges, depths - 50) / 1500, np.nan)
    np.testing.assert_allclose(times, expected, rtol=0, atol=1e-6)
    assert np.isfinite(arrivals["travel_time"].values.ravel()[arrivals["jacobian_row"]]).all()
    table = oat_na.eigenrays(path, path, bottom_bounces=0)
    assert table.sizes["row"] == arrivals["travel_time"].count()


def generate_statements(rng, profile_type):
    """Draw an environment that uses Bellhop's options and Fortran's syntax at random."""

    def format_row(*values, end=""):
        style = rng.choice(["{:.8g}", "{:.7E}", "1*{:.8g}"])
        items = [style.format(value).replace("E", rng.choice(["D", "e"])) for value in values]
        return (
            rng.choice([" ", ", ", "\t", "|"]).join(items) + end + rng.choice(["", " ! it's 1/2"])
        )

    def choose_boundary():
        letter = rng.choice(list("VRA"))
        lines = ["|0 1600 0 1.8 0.2 0", "|0 1600 0 1.8|0.2 /"]
        return letter, rng.choice(lines) if letter == "A" else ""

    depths = np.append(0, rng.integers(40, 150, rng.integers(2, 6)).cumsum())
    speeds = (1500 + rng.normal(0, 3, len(depths)).cumsum()).round(2)
    max_depth = depths[-1]
    levels = [format_row(0, speeds[0], 0, 1, 0, 0)]
    for level in zip(depths[1:], speeds[1:], strict=True):
        levels.append(format_row(*level[: rng.choice([1, 2, 2, 2])], end="/"))
    absorption, absorption_lines = rng.choice(
        [(" ", ""), ("T", ""), ("F", "|10 35|8 100"), ("B", "|2|5 9 900 5 0.1|9 20 800 5 0.1")]
    )
    surface_type, surface_lines = choose_boundary()
    bottom_type, bottom_lines = ("G", "|0 2") if rng.random() < 0.2 else choose_boundary()
    flag = rng.choice(list("~*_ "))
    line_format, properties = rng.choice([("", ""), ("S", " 7"), ("L", " 1700 0|1.8 0.1 0")])
    points = [f"{km} {max_depth * rng.uniform(0.9, 1):.1f}{properties}" for km in (-1, 0.4, 2)]
    section = [format_row(*(speed + rng.normal(0, 1, 3))) for speed in speeds]
    receiver_depths = rng.uniform(0.1, 0.85, 3) * max_depth
    return {
        "title": rng.choice(["'Bob''s / case'", "unquoted title", '"a, b"']),
        "frequency": "|" + format_row(2e4),
        "top": f"'{profile_type}{surface_type}W{absorption}'{absorption_lines}{surface_lines}",
        "profile": "|".join([f"0 0 {max_depth}", *([] if profile_type == "A" else levels)]),
        "bottom": f"'{bottom_type}{flag}' 0{bottom_lines}",
        "sources": "1|" + format_row(rng.uniform(0.1, 0.8) * max_depth),
        "depths": "3|" + format_row(*receiver_depths[: rng.choice([2, 3])], end=" /"),
        "ranges": "3|" + format_row(*[1.2, 0.7, 0.9][: rng.choice([2, 3])], end="/"),
        "run": rng.choice(["'A'", "'AG RI'", "AB", "'A  X'"]),
        "beams": "601|-30 30 /",
        "box": "4 5000 1.3",
        "bty": "|".join([f"'L{line_format}'", "3", *points]),
        "ssp": "|".join(["3|-2 0.5 2", *section]),
    }


@pytest.mark.parametrize("seed", range(18))
def test_random_environment_matches_bellhop(bellhop, tmp_path, seed):
    statements = generate_statements(np.random.default_rng(seed), "CNSPQA"[seed % 6])
    path = write_case(tmp_path, **statements)
    expected, actual = (
        table.to_dataframe().round({"receiver_depth": 1, "receiver_range": 1})
        for table in (
            read_arr(run_bellhop(bellhop, path)),
            oat_na.eigenrays(path, path, bottom_bounces=3),
        )
    )
    keys = ["receiver_depth", "receiver_range", "surface_bounces", "bottom_bounces"]
    expected = expected[expected["bottom_bounces"] <= 3]
    for table, other in ((expected, actual), (actual[actual["launch_angle"].abs() < 29], expected)):
        pairs = table.reset_index().merge(other, "left", keys)
        errors = abs(pairs["travel_time_x"] - pairs["travel_time_y"]).groupby(pairs["row"]).min()
        # Bellhop adds and loses a few arrivals at the corners of the bottom.
        assert len(errors) >= 3 and (errors < 1e-5).mean() >= 0.9 and errors.median() < 2e-6


def test_instruments_are_sorted_and_clamped(bellhop, tmp_path):
    path = write_case(tmp_path, sources="2|90 20", depths="4|250 -10 /", ranges="2|1 0.5")
    header = ListDirectedParser(run_bellhop(bellhop, path))
    header.line_number = 2
    environment = read_env(path)
    for name in ("source_depth", "receiver_depth", "receiver_range"):
        expected = header.read_inline_vector(name)
        np.testing.assert_allclose(environment[name].to_index().unique(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("frequency", "run", "beam_count"),
    [(250, "'AB'", 201), (250, "'A'", 201), (50, "'AB'", 2001), (3000, "'AB'", 801)],
)
def test_arr_has_one_pick_for_each_eigenray(bellhop, tmp_path, frequency, run, beam_count):
    path = write_case(
        tmp_path,
        frequency=str(frequency),
        profile="0 0 1000|0 1535/|30 1534/|100 1505/|300 1490/|700 1483/|1000 1485/",
        bottom="'A' 0|1000 1600 0 1.8 0.8 /",
        sources="1|200",
        depths="2|400 800",
        ranges="1|3",
        run=run,
        beams=f"{beam_count}|-40 40 /",
        box="1 1050 3.1",
    )
    arr_path = run_bellhop(bellhop, path)
    table = oat_na.eigenrays(path, path)
    expected = np.sort(table["travel_time"][abs(table["launch_angle"]) < 40])
    assert len(expected) == 9
    actual = np.sort(read_arr(arr_path)["travel_time"])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 + 0.01 / frequency)
    if (frequency, run) == (250, "'AB'"):
        result = oat_na.invert(arr_path, ssp=path)
        assert abs(result["sound_speed"] - result["sound_speed_prior"]).max() < 0.3


def test_binary_arr_is_refused(bellhop, tmp_path):
    arr_path = run_bellhop(bellhop, write_case(tmp_path, run="'a'"))
    with pytest.raises(InputError, match="rerun Bellhop with run type A"):
        read_arr(arr_path)
