"""Files that would take far more than their size are refused, and costs stay in proportion."""

import gzip
import json
import pickle
import subprocess
import sys
import weakref
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dataset_scripts import load_referents
from modeling_reg import InputError, load_pipeline

CAPPED = """
import json, resource, sys
from pathlib import Path
from dataset_scripts import load_referents
from modeling_reg.text.word_lists import read_word_classes as classes
from modeling_reg.core.errors import InputError
from modeling_reg.metrics.predictions import read_predictions as predictions
from modeling_reg.training.recipes import read_options

data, config = load_referents, lambda path: read_options(path, {})
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (700 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120,) * 2)
for case in sys.argv[1:]:
    reader, name = case.split(":")
    try:
        globals()[reader](Path(name))
    except InputError as error:
        print(json.dumps([case, str(error)[:300]]), flush=True)
"""
ROW = '{"image": "a.jpg", "bbox": [1, 2, 3, 4], "ref_id": 1, "expression": '


def multiplying(merge=False):
    lines = ["a0: &a0 {word: [x, x]}"]
    for n in range(1, 12):
        copies = ", ".join([f"*a{n - 1}"] * 9)
        lines.append(f"a{n}: &a{n} {{<<: [{copies}]}}" if merge else f"a{n}: &a{n} [{copies}]")
    return "\n".join([*lines, "names: [*a11]", "data: *a11", "configs: *a11", ""])


@pytest.mark.processes
@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's.")
def test_bombs_are_refused_at_a_stated_limit_under_a_cap_on_memory(tmp_path):
    deep, zeros = "[" * 10**6 + "]" * 10**6, gzip.compress(b"0" * 2**24)
    nest = ["dog"]
    for _ in range(40):
        nest = [nest, nest]
    files = {
        "array.json": f"[{ROW}{deep}}}]",
        "object.json": '{"images": [' + '{"a": ' * 10**6 + "1" + "}" * 10**6 + "]}",
        "lines.jsonl": f'{ROW}"a"}}\n{ROW}{deep}}}\n',
        "wide.json": f"[{ROW}{deep}}}]".encode("utf-16"),
        "endless.csv.gz": gzip.compress(b"image,x,y,w,h\n") + zeros * 200,
        "endless.json.gz": gzip.compress(b'[{"image": "') + zeros * 200,
        "aliases.yaml": multiplying(),
        "merges.yaml": multiplying(merge=True),
        "circle.yaml": "names: &a [*a]",
        "deep.yaml": "names: " + "[" * 5000 + "]" * 5000,
        "card/README.md": f"---\n{multiplying()}---\n",
        "long/README.md": "---\n" + "# comment\n" * 300_000 + "---\n",
        "refer/refs(unc).p": pickle.dumps([{"sentences": nest}]),
        "refer/instances.json": '{"images": [], "annotations": [{}]}',
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with zipfile.ZipFile(tmp_path / "refcoco.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("refs(unc).p", pickle.dumps([]))
        archive.writestr("instances.json", " " * 2**26)

    levels, packed, aliases = "100 levels", "100 times its size", "1,048,576 characters"
    expected = {"data:card": aliases, "data:refer": "10,000 values", "data:refcoco.zip": packed}
    expected |= {"classes:array.json": levels, "data:long": aliases}
    for name in files:
        if name.endswith(".yaml"):
            limit = levels if name == "deep.yaml" else aliases
            expected |= {f"{reader}:{name}": limit for reader in ("data", "config", "classes")}
        elif "/" not in name:
            limit = packed if name.endswith(".gz") else levels
            expected |= {f"{reader}:{name}": limit for reader in ("data", "predictions")}
    command = [sys.executable, "-c", CAPPED, *expected]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    said = dict(map(json.loads, done.stdout.splitlines()))
    assert done.returncode == 0, done.stderr[-1000:]
    assert {case: said.get(case) for case in expected if expected[case] not in said[case]} == {}


json_values = st.recursive(
    st.text('[]{}"\\ a', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('["\\'), inner, max_size=2),
)


@given(json_values, st.integers(1, 7), st.sampled_from([0, 1]))
def test_depth_is_counted_across_blocks_and_not_within_strings(value, block, excess):
    from modeling_reg.core.limits import MAX_DEPTH, check_depth

    def depth(value):
        inner = value.values() if isinstance(value, dict) else value
        return 0 if isinstance(value, str) else 1 + max(map(depth, inner), default=0)

    around = MAX_DEPTH + excess - depth(value)
    text = ("[" * around + json.dumps(value) + "]" * around).encode()
    blocks = [text[start : start + block] for start in range(0, len(text), block)]
    try:
        check_depth("it", blocks)
    except InputError:
        assert excess
    else:
        assert not excess


def test_a_shelfs_objects_are_the_nearest_with_the_distractors_first(tmp_path, caplog):
    corners = np.random.default_rng(0).uniform(0, 990, (600, 2))
    kinds = [2 if number % 100 == 0 else 1 for number in range(600)]
    shelf = {
        "images": [{"id": 1, "file_name": "shelf.jpg", "width": 1000, "height": 1000}],
        "categories": [{"id": 1, "name": "can"}, {"id": 2, "name": "jar"}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": kind, "bbox": [*corner, 8, 8]}
            for number, (kind, corner) in enumerate(zip(kinds, corners, strict=True))
        ],
    }
    (tmp_path / "shelf.json").write_text(json.dumps(shelf))
    rows = load_referents(tmp_path / "shelf.json")
    assert len(rows) == 600
    assert "600 referents of shelf share an image with more than 128 others" in caplog.text
    for own in (0, 1, 300, 599):
        distances = np.linalg.norm(corners - corners[own], axis=1)
        others = sorted(
            set(range(600)) - {own}, key=lambda n: (kinds[n] != kinds[own], distances[n])
        )
        assert [other["ann_id"] for other in rows[own]["objects"]] == sorted(others[:128])


@pytest.mark.parametrize("way", ["paths", "dataset", "distractors", "processor"])
def test_large_pictures_are_held_one_at_a_time(tmp_path, untrained_folder, monkeypatch, way):
    pipe, box = load_pipeline(untrained_folder), [10, 10, 90, 90]
    paths = [str(tmp_path / f"{number}.jpg") for number in range(4)]
    Image.new("L", (4100, 4000)).convert("RGB").save(paths[0])
    for path in paths[1:]:
        (tmp_path / path).write_bytes((tmp_path / paths[0]).read_bytes())
    opened, most, real_open = [], [0], Image.open

    def counted(*arguments):
        opened.append(weakref.ref(image := real_open(*arguments)))
        most[0] = max(most[0], sum(reference() is not None for reference in opened))
        return image

    monkeypatch.setattr(Image, "open", counted)
    if way == "processor":
        assert len(pipe.processor(paths, [box] * 4)["visible"]) == 4
    else:
        decoding = "es" if way == "distractors" else "greedy"
        images = map(Image.open, paths) if way == "dataset" else paths
        items = ({"image": i, "box": box, "distractors": [[5, 5, 9, 9]]} for i in images)
        assert len(pipe(items, decoding=decoding, max_new_tokens=1)) == 4
    assert most[0] <= (2 if way == "dataset" else 1)  # a loop holds its last item


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 400), st.booleans(), st.data())
def test_a_view_made_in_strips_is_the_resized_square(width, height, strip, has_hole, data):
    from modeling_reg.model import image_processing_reg as geometry

    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    picture = Image.fromarray(pixels)
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    hole = (x, y, min(x + 30, width), min(y + 30, height)) if has_hole else None
    left, top, side, _ = geometry.frame_of(width, height)
    square, holed = Image.new("RGB", (side, side)), picture.copy()
    if hole:
        holed.paste(0, hole)
    square.paste(holed, (left, top))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "STRIP_PIXELS", strip)
        view = geometry.square_view(picture, 48, hole)
    assert view.tobytes() == square.resize((48, 48), Image.Resampling.BILINEAR).tobytes()
