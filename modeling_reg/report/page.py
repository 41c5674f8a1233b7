"""report.html: one file with no script, which asks for nothing from outside."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from modeling_reg import __version__
from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.summary import Groups
from modeling_reg.attribution.methods import METHODS
from modeling_reg.report.finding_tables import finding_cards
from modeling_reg.report.gallery import data_url, read_gallery
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.table import Cell, Column, Table


@dataclass(frozen=True)
class Section:
    tables: dict[str, Table]
    figures: dict[str, Path | None]


def _bar(column: Column, cell: Cell) -> dict[str, float] | None:
    """Where a cell's bar starts and ends, and its chance mark stands, in per cent of the track."""
    if not column.colour or cell.get("value") is None:
        return None

    def place(value: float) -> float:
        return round(min(100.0, max(0.0, 50 + 50 * value if column.signed else 100 * value)), 1)

    start, end = sorted((place(0), place(cell["value"])))
    chance = {} if cell.get("chance") is None else {"chance": place(cell["chance"])}
    return {"left": start, "width": round(end - start, 1), **chance}


def conditions(seeds: list[Run]) -> str:
    """In a few words, what a label's figures rest on."""
    run, settings = seeds[0], seeds[0].info["settings"]
    parts = [
        "human expressions"
        if settings["expressions"] == "references"
        else f"{settings['decoding']['name']} decoding",
        (run.info.get("listener") or {}).get("judges_itself") and "the speaker as its own listener",
        f"{settings['protocol']} protocol",
        settings["style"] not in (None, run.info["dataset"]) and f"style {settings['style']}",
        run.prompt and f"prompt {run.prompt}",
        settings.get("relative_maps") and "relative maps",
        run.layers and f"layers {'+'.join(map(str, run.layers))}",
        not run.view.end_token and "without the end token",
        len(seeds) > 1 and f"mean ± SD of {len(seeds)} seeds",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _listener(about: Mapping[str, Any] | None) -> str:
    if not about:
        return "none"
    parts = [
        about["fingerprint"] != about["name"] and about["fingerprint"],
        about["style"] and f"style {about['style']}",
        about.get("prompt_name") and f"prompt {about['prompt_name']}",
        about["judges_itself"] and "the speaker itself",
    ]
    return ", ".join(part for part in (about["name"], *parts) if part)


def _prompted(model: Mapping[str, Any]) -> dict[str, str]:
    if "prompt" not in model:
        return {}
    options = [f"{name}={value}" for name, value in model["processor_options"].items()]
    return {
        "Prompt": f"{model['prompt_name']}: {model['prompt']}",
        "Revision": model["revision"] or "unknown",
        "Precision": model["precision"],
        "Processor options": ", ".join(options) or "none",
    }


def _facts(run: Run) -> dict[str, str]:
    info, settings = run.info, run.info["settings"]
    decoding = [f"{key} {v}" for key, v in settings["decoding"].items() if v is not None]
    seen = run.referents.loc[run.referents["in_training"], "image_id"].nunique()
    overlap = f"{seen:,} of {run.referents['image_id'].nunique():,} images"
    return {
        "Model": f"{info['model']['name']} ({info['model']['fingerprint']})",
        **_prompted(info["model"]),
        "Data": f"{info['dataset']}: "
        + ", ".join(f"{name} ({own['referents']:,})" for name, own in info["splits"].items()),
        "Seen in training": overlap
        if info["model"]["records_training_images"]
        else "unknown: the checkpoint does not list its training images",
        "Expressions": "the dataset's sentences"
        if settings["expressions"] == "references"
        else ", ".join(decoding).removeprefix("name "),
        "Listener": _listener(info.get("listener")),
        "Style": settings["style"] or "none",
        "Protocol": settings["protocol"],
        "Partitions": ", ".join(f"{name} ({size})" for name, size in run.size_ranges().items()),
        "Layers": ", ".join(map(str, run.layers or ())) or "all",
        "End token": "counted" if run.view.end_token else "left out",
        "Parser": "{name} {version}".format(**info["parser"]),
        "Signatures": " ".join(s["signature"] or "" for s in info["splits"].values()).strip()
        or "not scored",
    }


def render_page(
    groups: Groups, summary: Mapping[str, Any], common: Section, methods: Mapping[str, Section]
) -> str:
    environment = Environment(
        loader=PackageLoader("modeling_reg.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "bar": _bar,
        "conditions": conditions,
        "colours": partition_colours,
        "png": lambda path: data_url(path.read_bytes(), "png"),
    }
    galleries = [(label, runs[0], read_gallery(runs[0])) for label, runs in groups.items()]
    return environment.get_template("report.html.jinja").render(
        groups=groups,
        summary=summary,
        cards=finding_cards(summary),
        common=common,
        methods=methods,
        method_notes={name: method.note for name, method in METHODS.items()},
        galleries=[entry for entry in galleries if entry[2]],
        facts=[(label, _facts(run)) for label, runs in groups.items() for run in runs],
        signed_names={name: method.signed for name, method in METHODS.items()},
        fewest_images=FEWEST_IMAGES,
        version=__version__,
    )
