"""Folders of earlier formats. The first release's had one layout, in the summary."""

import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from modeling_reg.analysis.folder import open_run
from modeling_reg.core.errors import InputError
from tests.analysis.handmade import described, save_run


def heat_maps(page):
    """By the object's number."""
    text = Path(page).read_text(encoding="utf-8")
    articles = sorted(re.findall(r"<article.*?</article>", text, re.S))
    return re.findall(r'<img class="p\d[^>]*src="([^"]*)"', "".join(articles))


def test_every_referent_gets_the_summarys_layout_and_the_gallery_is_the_same(refexp, frozen):
    before = {file: file.read_bytes() for file in (frozen / "analysis").rglob("*.*")}
    run = open_run(frozen / "analysis")
    for own in (run, run.under_condition(0)):
        assert own.samples("decoder", "attention").sizes.tolist()[-1] == [36, 5, 36]
    assert refexp("report", frozen / "analysis", "--output", frozen / "again").status == 0
    drawn = heat_maps(frozen / "again/report.html")
    assert drawn == heat_maps(frozen / "analysis/report.html")
    assert len(set(drawn)) > 20
    assert all(file.read_bytes() == content for file, content in before.items())


def test_both_formats_stand_side_by_side_and_say_the_same(refexp, frozen, monkeypatch):
    monkeypatch.chdir(frozen)
    options = ("--data", "dataset", "--model", "checkpoint", "--limit", 6, "--no-meteor")
    refexp("analyze", *options, "--output", "now")
    refexp("report", "analysis", "now", "--output", "both")
    then, now, both = (
        json.loads(Path(f, "summary.json").read_bytes()) for f in ("analysis", "now", "both")
    )
    assert (then["format_version"], now["format_version"]) == (1, 5)
    assert now["run"]["layout"] == then["run"]["layout"]
    assert now["run"]["model"]["fingerprint"] == then["run"]["model"]["fingerprint"]
    norms = [
        r["value"]
        for r in both["tables"]["differences"]
        if r["measure"] == "norm_location" and r["group"] == "decoder"
    ]
    assert norms == pytest.approx([0, 0], abs=1e-5)  # under either measure
    assert {r["shared_objects"] for r in both["tables"]["differences"]} == {6}
    assert not any("partition sizes" in warning for warning in both["warnings"])

    pq.write_table(pq.read_table("analysis/referents.parquet"), "now/referents.parquet")
    with pytest.raises(InputError, match="not of this analysis"):
        open_run(Path("now"))


@pytest.mark.parametrize(
    "place", ["f35214b/analysis", "bac094a/analysis", "bac094a/conditions", "bac094a/prompted"]
)
def test_what_is_filled_in_is_read_but_not_passed_on(place):
    folder = Path(__file__).parents[1] / "release" / place
    info = open_run(folder).info
    assert (info.model.precision, info.records_pixels) == ("float32", False)
    stored = json.loads((folder / "summary.json").read_bytes())["run"]
    for condition in (condition for condition in stored["interventions"] if condition["noise"]):
        condition["sweep"] = ["", "target noise (after resizing)", condition["noise"][0][1]]
    assert json.loads(json.dumps(info.with_short_names().to_json())) == stored


@pytest.mark.parametrize("damage", [{"settings": {}}, {"model": None}, {"layout": "target"}])
@pytest.mark.parametrize("version", [1, 5])
def test_a_damaged_record_of_the_run_is_refused(tmp_path, damage, version):
    save_run(tmp_path, [described(0)])
    summary = json.loads((tmp_path / "summary.json").read_bytes()) | {"format_version": version}
    summary["run"] |= damage
    (tmp_path / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    with pytest.raises(InputError, match="is damaged"):
        open_run(tmp_path)
