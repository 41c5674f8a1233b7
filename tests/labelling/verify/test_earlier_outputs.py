"""`--detect` describes the user's photographs, and not the pictures that we wrote beside them."""

import json
import shutil
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.image import imsave
from PIL import ExifTags, Image

from modeling_reg.report.style import save_figure
from tests.labelling.verify.doubles import save_detector


def test_exports_reports_and_figures_are_no_photographs(refexp, thaw, tmp_path, monkeypatch):
    frozen, detector = thaw("bac094a"), save_detector(tmp_path / "detector")
    (tmp_path / "photos/holiday.images").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "photos")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (60, 40), "red").save("holiday.images/a.jpg", exif=turned)
    imsave("thermal.png", [[0, 1] * 20] * 40)

    def described(*output):
        options = "--data", ".", "--detect", "--detector", detector, "--max-new-tokens", 2
        done = refexp("generate", *options, "--model", frozen / "checkpoint", "--output", *output)
        assert done.status == 0, done.said
        rows = map(json.loads, Path(output[0]).read_text(encoding="utf-8").splitlines())
        return [Path(row["image"]).name for row in rows]

    first = described("first.jsonl")
    assert first == ["thermal.png"] * 3 + ["a.jpg"] * 3
    refexp("export", frozen / "rows.jsonl", "--images", frozen / "photos", "--format", "refcoco",
           "--output", "set")  # fmt: skip
    assert list(Path("set/images").iterdir())
    shutil.copytree("holiday.images", "train.jsonl.images")
    shutil.copytree(frozen / "analysis", "analysis")
    for name in ("figure.png", "figure.jpg"):
        save_figure(Figure((0.3, 0.3)), Path(name))
    assert described("second.jsonl") == first
