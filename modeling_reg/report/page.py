"""report.html: one file, which asks for nothing from outside and runs no script but its own."""

import base64
import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dataset_scripts.records import counted
from modeling_reg import __version__
from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.folder import leading
from modeling_reg.analysis.summary import Groups
from modeling_reg.attribution.methods import METHODS
from modeling_reg.report.answers import finding_answers, measure_name, share_answers
from modeling_reg.report.cast import Member
from modeling_reg.report.changes import condition_notes
from modeling_reg.report.facts import brief, facts_of
from modeling_reg.report.gallery import Gallery
from modeling_reg.report.indexes import Index
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.pictures import data_url
from modeling_reg.report.pivot import DELTA, Source
from modeling_reg.report.prose import listed, percent
from modeling_reg.report.remarks import HARDLY_AFFECTED
from modeling_reg.report.table import Cell, Column, Table


@dataclass(frozen=True)
class Section:
    tables: dict[str, Table]
    figures: dict[str, Path | None]


@dataclass(frozen=True)
class Contents:
    groups: Groups
    cast: list[Member]
    source: Source
    common: Section
    methods: dict[str, Section]
    gallery: Gallery
    indexes: list[Index]


def _embedded(png: Path) -> dict[str, Any]:
    """At 120 pixels to the inch, a figure's labels are about as large as the page's small text."""
    with Image.open(png) as image:
        width = round(120 * image.width / image.info["dpi"][0])
    return {"url": data_url(png.read_bytes(), "png"), "width": width}


def _bar(column: Column, cell: Cell) -> dict[str, float] | None:
    """Where a cell's bar starts and ends, and its chance mark stands, in per cent of the track."""
    if not column.colour or cell.get("value") is None:
        return None

    def place(value: float) -> float:
        return round(min(100.0, max(0.0, 50 + 50 * value if column.signed else 100 * value)), 1)

    start, end = sorted((place(0), place(cell["value"])))
    chance = {} if cell.get("chance") is None else {"chance": place(cell["chance"])}
    return {"left": start, "width": round(end - start, 1), **chance}


@functools.cache  # it keeps the compiled templates
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("modeling_reg.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {"counted": counted, "listed": listed, "percent": percent}
    environment.filters |= {"measure_name": measure_name, "nats": DELTA.format}
    environment.globals |= {
        "bar": _bar,
        "brief": brief,
        "colours": partition_colours,
        "facts_of": facts_of,
        "embedded": _embedded,
        "known_methods": METHODS,
        "hardly_affected": HARDLY_AFFECTED,
    }
    return environment


def render_page(summary: Mapping[str, Any], contents: Contents) -> str:
    environment = _environment()
    script = environment.get_template("report.js").render()
    groups, source, gallery = contents.groups, contents.source, contents.gallery
    return environment.get_template("report.html.jinja").render(
        vars(contents),
        summary=summary,
        leading=leading(contents.methods),
        shares=share_answers(source),
        findings=finding_answers(groups, source, summary["findings"]),
        conditions=condition_notes(contents.cast, source, gallery.objects),
        object_count=max(member.objects.max() for member in contents.cast),
        has_sentences=any(own.run.referents["sentences"].map(len).any() for own in contents.cast),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        fewest_images=FEWEST_IMAGES,
        version=__version__,
    )
