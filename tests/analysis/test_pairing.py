"""Joined runs are paired by picture and box, whatever their ids."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pytest import approx

from modeling_reg.analysis.comparison import name_runs
from modeling_reg.analysis.summary import summarise
from tests.analysis.handmade import Said, as_format_4, described, one, save_run

LOCATIONS = np.random.default_rng(0).uniform(0.1, 0.6, size=30)


def counted_out(folder, pictures, shift=0.0, dataset="mine", first_id=0):
    """A table without ids: its rows are numbered, and all have one box."""
    items = []
    for row, picture in enumerate(pictures):
        shares = [0.9 - LOCATIONS[picture] - shift, LOCATIONS[picture] + shift, 0.1]
        item = described(row, [Said("dog", shares)], image_id=first_id + row)
        items.append(replace(item, image_digest=f"picture {picture}"))
    run = save_run(folder, items, dataset)
    run.info.data = f"{dataset} {list(pictures)}"
    return run


def difference(first, second):
    summary = summarise({"a": [first], "b": [second]})
    found = one(summary, "differences", group="decoder", measure="share_location")
    return found | {"warnings": " ".join(summary["warnings"])}


def test_rows_in_another_order_are_paired_and_resampled_by_picture(tmp_path):
    first = counted_out(tmp_path / "a", range(12))
    second = counted_out(tmp_path / "b", range(14, 2, -1), 0.02)
    found = difference(first, second)
    assert found["shared_objects"] == 9
    assert [found[key] for key in ("value", "low", "high")] == approx([0.02] * 3, abs=1e-6)
    numbers = name_runs({"a": [first], "b": [second]})[1].objects.tolist()
    assert numbers == [13, 14, 15, *range(12, 3, -1)]


def test_seeds_in_another_order_are_resampled_by_picture(tmp_path):
    seeds = [counted_out(tmp_path / "a", range(12)), counted_out(tmp_path / "b", range(11, -1, -1))]
    both, alone = (
        one(summarise({"run": runs}), "shares", group="decoder", measure="share_location")
        for runs in (seeds, seeds[:1])
    )
    assert (both["low"], both["high"]) == approx((alone["low"], alone["high"]))


@pytest.mark.parametrize(
    ("pictures", "datasets", "first_id", "shared"),
    [
        (range(6), ("mine", "mine"), 0, 6),  # the very same data
        (range(6, 12), ("mine", "mine"), 0, 0),
        (range(6), ("refcoco", "refcoco+"), 500_000, 6),  # COCO's ids
        (range(6, 12), ("refcoco", "refcoco+"), 0, 0),
    ],
)
def test_an_earlier_format_is_paired_only_where_its_ids_name_pictures(
    tmp_path, pictures, datasets, first_id, shared
):
    old = counted_out(tmp_path / "a", range(6), 0, datasets[0], first_id)
    data, old = old.info.data, as_format_4(old.folder)
    old.info.data = data
    old = replace(old, referents=old.referents.drop(columns="image_digest"))
    found = difference(old, counted_out(tmp_path / "b", pictures, 0, datasets[1], first_id))
    assert found["shared_objects"] == shared
    assert ("did not record which pictures" in found["warnings"]) == (not shared)


def test_the_commands_know_a_picture_by_its_pixels(refexp, untrained_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for table, files in (("a", ["red.png", "blue.png"]), ("b", ["green.png", "red.bmp"])):
        for name in files:
            Image.new("RGB", (40, 40), name.partition(".")[0]).save(name)
        rows = "".join(f"{name},5,5,20,20\n" for name in files)
        (tmp_path / f"{table}.csv").write_text(f"image,x,y,w,h\n{rows}")
        options = ("--model", untrained_folder, "--method", "shapley", "--max-new-tokens", 2)
        refexp("analyze", "--data", f"{table}.csv", *options, "--no-images", "--output", table)
    refexp("report", "a", "b", "--output", "both")
    summary = json.loads((tmp_path / "both/summary.json").read_bytes())
    found = one(summary, "differences", group="decoder", measure="signed_target")
    assert (found["shared_objects"], found["value"]) == (1, approx(0, abs=1e-5))

    Image.new("RGB", (40, 40), "black").save("red.png")
    assert "is not the object" in refexp("report", "a", "--gallery", 0, "--output", "c").said
