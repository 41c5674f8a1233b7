"""The example of docs/how-to/partitions.md, from training to the report."""

import json
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from typer.testing import CliRunner

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, load_pipeline
from modeling_reg.attribution.methods import METHODS
from modeling_reg.cli.app import build_app
from modeling_reg.model.extra_partitions import REGISTERED
from tests.blank import save_blank

DOCS = Path(__file__).parents[1] / "docs"
PLUGIN = DOCS / "examples" / "categories.py"
PARTITIONS = ["target", "location", "context", "categories"]
BY_PARTITION = re.compile("(?<![a-z])location", re.IGNORECASE)  # what names it should name all four


def refexp(command, *arguments):
    """Run a command with the plugin, which stays registered only for that long."""
    with mock.patch.dict(REGISTERED):
        line = [*map(str, arguments), "--plugin", str(PLUGIN)]
        result = CliRunner().invoke(build_app(command), line, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fourth") / "model"
    options = f"--data scenes:20 --preset tiny --max-steps 3 --partitions {','.join(PARTITIONS)}"
    refexp("train", *options.split(), "--output", folder)
    return folder


@pytest.fixture(scope="module")
def analysis(model):
    """The analysis folder, and the text in each of its figures."""
    folder, texts = model.with_name("analysis"), {}

    def record(figure, path):
        texts[Path(path).stem] = " ".join(text.get_text() for text in figure.findobj(Text))
        save_blank(figure, path)

    options = "--data scenes:20 --limit 3 --method all --hide categories --expressions references"
    with mock.patch("modeling_reg.report.write.save_figure", record):
        refexp("analyze", *options.split(), "--model", model, "--output", folder)
    return folder, texts


def test_the_docs_show_the_file_that_is_tested():
    page = (DOCS / "how-to/partitions.md").read_text(encoding="utf-8")
    assert PLUGIN.read_text(encoding="utf-8") in page


def test_a_token_is_visible_for_each_category_around_the_referent(analysis):
    referents = pd.read_parquet(analysis[0] / "referents.parquet")
    expected = [
        len({other["category"] for other in referent["objects"]})
        for referent in scene_referents("test", 20)
    ]
    assert referents["visible_categories"].tolist() == expected[:3]


def test_every_method_gives_the_partition_a_share_of_every_word(analysis):
    words = pd.read_parquet(analysis[0] / "words.parquet")
    assert set(words["method"]) == set(METHODS)
    assert (words["share_categories"] > 0).all()
    shares = words[[f"share_{name}" for name in PARTITIONS]]
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_hiding_the_partition_takes_its_share_away(analysis, method):
    summary = json.loads((analysis[0] / "summary.json").read_text(encoding="utf-8"))
    rows = pd.DataFrame(summary["tables"]["interventions"]).query(
        "kind == 'value' and method == @method and group == 'decoder'"
        " and measure == 'share_categories'"
    )
    hidden = rows["intervention"] != "none"
    assert rows["value"][hidden].tolist() == [0]
    assert rows["value"][~hidden].item() > 0


def test_every_table_by_partition_has_it(analysis):
    tables = {
        path.name: re.sub(r"\\caption.*", "", path.read_text(encoding="utf-8"))
        for path in (analysis[0] / "tables").iterdir()
    }
    by_partition = {name for name, text in tables.items() if BY_PARTITION.search(text)}
    for method in METHODS:
        assert {f"table2_shares_{method}.csv", f"table2_shares_{method}.tex"} <= by_partition
    assert [name for name in by_partition if "categories" not in tables[name].lower()] == []


def test_every_figure_by_partition_has_it(analysis):
    by_partition = {name: text for name, text in analysis[1].items() if BY_PARTITION.search(text)}
    assert {"layers_attention", "layers_value-zeroing"} <= set(by_partition)
    assert [name for name, text in by_partition.items() if "categories" not in text] == []


def test_the_page_has_it_in_its_tables(analysis):
    page = (analysis[0] / "report.html").read_text(encoding="utf-8")
    headers = re.findall(r"<thead.*?</thead>", page, flags=re.DOTALL)
    by_partition = [header for header in headers if BY_PARTITION.search(header)]
    assert len(by_partition) >= len(METHODS)
    assert all("categories" in header.lower() for header in by_partition)


def test_without_the_plugin_the_pipeline_takes_the_values_or_says_what_is_missing(model):
    referent = next(scene_referents("test"))
    pipe, item = load_pipeline(model), {"image": referent["image"], "box": referent["bbox"]}
    (result,) = pipe(item | {"categories": [1, 0, 0, 1, 0, 0]}, max_new_tokens=2)
    assert list(result["words"][0]["shares"]) == PARTITIONS
    assert result["visible"]["categories"] == 2
    with pytest.raises(InputError, match="--plugin"):
        pipe(item)
