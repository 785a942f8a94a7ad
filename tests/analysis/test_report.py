import numpy as np
import pytest

import oat_na
from oat_na import InputError
from tests.oceans import convert_to_table


def test_report_lists_outliers_and_escapes_html(obs, slices, tmp_path):
    table = convert_to_table(obs.isel(sample=[0, 1])).assign(source="<script>")
    table.loc[table["sample"] == 1, "travel_time"] = np.nan
    table.loc[31, "travel_time"] += 0.0123
    table_path = tmp_path / "<b>.csv"
    table.to_csv(table_path, index=False)
    page = oat_na.report(oat_na.invert(table_path, ssp=slices), tmp_path / "report.html")
    assert page == (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") == 6
    assert "<td>12." in page
    assert "no arrivals" in page
    assert "&lt;script&gt;" in page
    for forbidden in ("<script>", "<b>", "://"):
        assert forbidden not in page


def test_report_of_profile_without_picks(obs, slices):
    all_missing = obs.assign(travel_time=obs["travel_time"] * np.nan)
    result = oat_na.invert(all_missing, ssp=slices.mean(["sample", "range"]))
    assert "0 of 12 slices were fitted" in oat_na.report(result)


def test_report_of_selection_with_colliding_label_names(obs, model):
    labels = {key: ("sample", ["a", "b"]) for key in ("status", "mode")}
    result = oat_na.invert(obs.isel(sample=[0, 1]).assign_coords(labels), model)
    assert result["obs_status"].values.tolist() == ["a", "b"]
    for selection in (result.isel(sample=1), result.transpose()):
        assert oat_na.report(selection).count("<img") == 6


def test_report_with_one_ping_per_window(obs, model):
    hourly = obs.rename(sample="time").assign_coords(time=np.arange(12).astype("M8[h]"))
    assert oat_na.report(oat_na.invert(hourly, model, window="10min")).count("<img") == 6


def test_report_rejects_index_out_of_range(result):
    with pytest.raises(InputError, match="has no slice 12; index must be 0 to 11"):
        oat_na.report(result, index=12)
