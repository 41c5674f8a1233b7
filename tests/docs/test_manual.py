"""The manual and the code agree. `make docs` checks the links between its pages."""

import inspect
import re
from pathlib import Path

import pytest
import typer
from markdown.extensions.toc import slugify

import modeling_reg
from modeling_reg.analysis import summary
from modeling_reg.analysis.dataframes import Analysis
from modeling_reg.cli.app import build_app
from modeling_reg.labelling.review.clicks import Click
from modeling_reg.labelling.rows import GeneratedRow
from scripts import write_reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read(path):
    return path.read_text(encoding="utf-8")


def documented(subject):
    sections = re.findall(r":\n((?:    .*\n?)+)", inspect.cleandoc(subject.__doc__))
    entries = (entry for section in sections for entry in write_reference.entries(section))
    return {name for names, _ in entries for name in names}


def test_the_reference_is_what_the_code_gives():
    for path, text in write_reference.pages().items():
        assert read(path) == text, "Run `make reference`."


def test_every_public_name_has_an_entry():
    page = read(ROOT / "docs/reference/python.md")
    assert {*modeling_reg.__all__} <= {*re.findall(r"^### `(\w+)`", page, re.MULTILINE)}


def test_every_stored_field_and_table_is_explained():
    assert {*GeneratedRow.model_fields} <= documented(GeneratedRow)
    assert {*Click.model_fields} <= documented(Click)
    assert {*summary.TABLES} <= documented(Analysis)
    assert {*inspect.get_annotations(modeling_reg.RegConfig)} <= documented(modeling_reg.RegConfig)


def test_every_key_of_a_result_and_column_of_an_analysis_is_explained(untrained_folder, tmp_path):
    from dataset_scripts import load_referents

    (result,) = modeling_reg.load_pipeline(untrained_folder)(load_referents("examples")[0])
    assert {*result, *result["words"][0]} <= documented(type(result))
    analysis = modeling_reg.analyze(
        "scenes", model=untrained_folder, limit=2, meteor=False, output=tmp_path / "run"
    )
    for table in ("referents", "words", "encoder"):
        columns = (
            re.sub(r"^stat_.*", "stat_*", re.sub(r"_(target|location|context)$", "_P", column))
            for column in getattr(analysis, table)
        )
        assert {*columns} <= documented(getattr(Analysis, table))


def test_the_pages_use_only_flags_that_exist():
    commands = typer.main.get_command(build_app()).commands
    flags = {
        name: {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        for name, command in commands.items()
    }
    text = "\n".join(map(read, PAGES)).replace("\\\n", "")
    calls = re.findall(r"(?:refexp|-m modeling_reg) ([a-z]+) ([^`\n]*)", text)
    calls += re.findall(r" (train|analyze)\.py ([^`\n]*)", text)
    assert len(calls) > 50
    for name, arguments in calls:
        assert {*re.findall(r"(?<!\S)--[\w-]+", arguments)} <= flags[name], (name, arguments)


@pytest.mark.parametrize(
    "pattern", ["README.md", "Makefile", "recipes/*", "benchmarks/*.py", "modeling_reg/**/*.py"]
)
def test_a_page_that_is_named_outside_the_manual_exists(pattern):
    text = "\n".join(map(read, ROOT.glob(pattern)))
    named = {*re.findall(r"\b(docs/[\w/-]+\.(?:md|png))(?:#([\w-]+))?", text)}
    assert named
    for page, anchor in named:
        assert (ROOT / page).is_file(), page
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(ROOT / page), re.MULTILINE)
            assert anchor in [slugify(heading, "-") for heading in headings], (page, anchor)
