"""Write docs/reference/{commands,python,files}.md from the commands' flags and the docstrings.

A docstring's sections, such as "Args:", become tables, and "Example:" becomes code. The pages are
committed, so that they can be read in the repository; a test fails when they are out of date.
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

import typer

import modeling_reg
from dataset_scripts import load_referents
from dataset_scripts.masks import mask_of
from dataset_scripts.readers import cards
from modeling_reg.analysis import migrations
from modeling_reg.analysis.dataframes import Analysis
from modeling_reg.checkpoints import adapters
from modeling_reg.cli.app import build_app
from modeling_reg.inference.flags import FLAGS
from modeling_reg.jobs.score import score_file
from modeling_reg.labelling.review import clicks, decisions
from modeling_reg.labelling.rows import GeneratedRow
from modeling_reg.listeners.embedding import head
from modeling_reg.listeners.loading import BoxListener
from modeling_reg.metrics import modules
from modeling_reg.metrics.naming import naming
from modeling_reg.model import configuration_reg
from modeling_reg.pipeline import RegPipeline
from modeling_reg.report.pipeline_result import Result, Results
from modeling_reg.training import folder

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- Written by `make reference` from the code. Edit the code, not this file. -->"
SHARED_FROM = 3  # commands that take a flag in the same sense
MEASUREMENTS = {  # a property of `Analysis`, and its file
    "referents": "referents",
    "words": "words",
    "encoder": "encoder",
    "objects": "objects",
    "word_interactions": "interactions",
}
FORMATS = {
    "Checkpoints": configuration_reg,
    "Adapters": adapters,
    "Listeners": head,
    "Training runs": folder,
    "Prepared datasets": cards,
    "Analysis folders": migrations,
    "Reviews": decisions,
    "Clicks": clicks,
}


def _prose(text: str) -> str:
    """One line of Markdown, in which a page that the text names is a link."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part).replace("\\<", "&lt;") for part in parts[::2]]
    return re.sub(r"\bdocs/((\S+?\.md)(#[\w-]+)?)", _link, "".join(parts))


def _link(match: re.Match[str]) -> str:
    page, anchor = FOLDER.parent / match[2], match[3]
    if anchor:
        return f"[{anchor[1:].replace('-', ' ').capitalize()}](../{match[1]})"
    title = page.read_text(encoding="utf-8").partition("# ")[2].partition("\n")[0]
    return f"[{title}](../{match[1]})"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def entries(section: str) -> list[tuple[list[str], str]]:
    """The `name, name: text` entries of a section, whose further lines are indented."""
    split = (entry.split(": ", 1) for entry in re.split(r"\n(?=\S)", dedent(section)))
    return [(names.split(", "), text) for names, text in split]


def _docstring(subject: Any) -> str:
    blocks = []
    for block in inspect.cleandoc(subject.__doc__).split("\n\n"):
        title, _, body = block.partition(":\n")
        if "\n" in title or not body.startswith("    "):
            blocks.append(_prose(block))
        elif title == "Example":
            blocks.append(f"```python\n{dedent(body).replace('>>> ', '')}\n```")
        else:
            rows = [(_code(names), _prose(text)) for names, text in entries(body)]
            blocks.append(_table([title.replace("Args", "Arguments"), "Meaning"], rows))
    return "\n\n".join(blocks)


def _signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def _name(subject: Any, *members: str, module: str | None = "modeling_reg") -> str:
    """A function or class, and some of its members. Without `module`, users do not import it."""
    name = subject.__name__
    blocks = [f"### `{name}`"]
    if module:
        call = f"\n\n{name}{_signature(subject)}" if inspect.isfunction(subject) else ""
        blocks.append(f"```python\nfrom {module} import {name}{call}\n```")
    blocks.append(_docstring(subject))
    for member in members:
        value = inspect.getattr_static(subject, member)
        call = "" if isinstance(value, property | cached_property) else _signature(value)
        blocks += [f"#### `{name}.{member}{call}`", _docstring(value)]
    return "\n\n".join(blocks)


def python_page() -> list[str]:
    public = modeling_reg
    scores = [modules.Bleu, modules.Cider, modules.Meteor, modules.RougeL]
    return [
        "# Python names",
        "These names are public: a program that uses them keeps working in later releases, as do "
        "the [commands](commands.md), the [files](files.md) and the demo's route `/describe`. "
        "Every other module and name is internal. `help()` shows the same text as this page.",
        "## Describing",
        _name(public.load_pipeline),
        _name(RegPipeline, "__call__", "save_pretrained", module=None),
        _name(Result, "figure", "to_frame", "maps", "extents", module=None),
        _name(Results, "to_frame", module=None),
        _name(public.InputError),
        "## Data",
        _name(load_referents, module="dataset_scripts"),
        _name(mask_of, module=mask_of.__module__),
        "## Analysing",
        _name(public.analyze),
        _name(public.load_analysis),
        _name(Analysis, "by", "under", module=None),
        _name(public.check),
        "## Scoring",
        _name(public.load_listener),
        _name(BoxListener, "hear", module=None),
        _name(naming, module=naming.__module__),
        *(_name(score, module=modules.__name__) for score in scores),
        "## Your own model",
        _name(public.Speaker, "prepare", "logits", "text_to_ids", "ids_to_text"),
        _name(public.register_family),
        _name(public.Tile),
        "## The paper's model",
        _name(public.RegForConditionalGeneration),
        _name(public.RegProcessor, "__call__"),
        _name(public.RegConfig),
        _name(public.RegCollator),
        _name(public.register_partition),
    ]


class Flag(NamedTuple):
    panel: str
    usage: str
    help: str


def _flags(command: Any, context: typer.Context) -> list[Flag]:
    flags = []
    for parameter in command.params:
        usage, text = parameter.get_help_record(context)
        usage, _, kind = usage.removesuffix(">").partition(" <")
        text, _, notes = text.removesuffix("]").partition("  [")
        choices = f" One of {_code(kind.split('|'))}." * ("|" in kind)
        notes = "".join(
            f" {note[0].upper()}{note[1:]}."
            for note in notes.split("; ")
            if note and "x<" not in note and "x>" not in note
        )
        text = _prose(text + choices + notes)
        flags.append(Flag(parameter.rich_help_panel or "General", f"`{usage}`", text))
    return flags


def commands_page() -> list[str]:
    group: Any = typer.main.get_command(build_app())
    commands = {
        name: (command.help, _flags(command, typer.Context(command)))
        for name, command in group.commands.items()
    }
    takers = defaultdict(list)
    for name, (_, flags) in commands.items():
        for flag in flags:
            takers[flag].append(name)
    shared = [flag for flag, names in takers.items() if len(names) >= SHARED_FROM]

    blocks = [
        "# Commands",
        "`refexp COMMAND --help` prints the same options. Those that several commands take are "
        "explained once, under [Shared options](#shared-options). In a clone, `train.py` and "
        "`analyze.py` are `refexp train` and `refexp analyze`, for `accelerate launch`.",
    ]
    for name, (text, flags) in commands.items():
        blocks += [f"## refexp {name}", *map(_prose, text.split("\n\n"))]
        rows = [(flag.usage, flag.help) for flag in flags if flag not in shared]
        panels = dict.fromkeys(flag.panel for flag in flags if flag in shared)
        links = ", ".join(f"[{panel}](#{panel.lower().replace(' ', '-')})" for panel in panels)
        blocks += [_table(["Option", "Meaning"], rows), f"It has further options under {links}."]
    blocks.append("## Shared options")
    for panel in dict.fromkeys(flag.panel for flag in shared):
        listed = [(f.usage, f.help, ", ".join(takers[f])) for f in shared if f.panel == panel]
        blocks += [f"### {panel}", _table(["Option", "Meaning", "Commands"], listed)]
    return blocks


def files_page() -> list[str]:
    versions = [(name, str(module.FORMAT_VERSION)) for name, module in FORMATS.items()]
    return [
        "# Files and flags",
        "This page lists what the commands write, key by key. [Folders](folders.md) says where "
        "each file lies, and [Data formats](data-formats.md) covers what the commands read.",
        "## Flags",
        "A flag is a reason for caution about one result. It stands under `flags` in the "
        "pipeline's results, in the rows of `generate` and in an analysis.",
        _table(["Flag", "Meaning"], [(f"`{name}`", flag.message) for name, flag in FLAGS.items()]),
        "## The rows of `generate`",
        _docstring(GeneratedRow),
        "## The result of `score`",
        _docstring(score_file),
        "## The measurements of an analysis",
        "[`load_analysis`](python.md#load_analysis) opens these files as DataFrames, together "
        "with [the statistics](python.md#analysis).",
        *(
            f"### `{file}.parquet`\n\n{_docstring(getattr(Analysis, name))}"
            for name, file in MEASUREMENTS.items()
        ),
        "## Clicks",
        _docstring(clicks.Click),
        "## Format versions",
        "A file records its `format_version`. What an earlier release wrote opens in this one, "
        "and a newer format is refused. The [changelog](../../CHANGELOG.md) says which results to "
        "make again after an upgrade.",
        _table(["Kind", "Version"], versions),
    ]


def pages() -> dict[Path, str]:
    blocks = {"files": files_page, "commands": commands_page, "python": python_page}
    return {
        FOLDER / f"{name}.md": "\n\n".join([NOTICE, *page()]) + "\n"
        for name, page in blocks.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
