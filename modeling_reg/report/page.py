"""report.html: one file, which asks for nothing from outside and runs no script but its own."""

import base64
import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from dataset_scripts.records import counted
from modeling_reg import __version__
from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.folder import Groups, Run
from modeling_reg.analysis.run_info import ListenerInfo, ModelInfo
from modeling_reg.analysis.warnings import tally
from modeling_reg.attribution.methods import METHODS, leading
from modeling_reg.report.breakdowns import breakdown_sentences
from modeling_reg.report.checks import check_note
from modeling_reg.report.finding_tables import with_verdicts
from modeling_reg.report.gallery import Gallery
from modeling_reg.report.gallery_command import gallery_command
from modeling_reg.report.highlights import highlights, is_small_sample, misnamed_note
from modeling_reg.report.indexes import Index
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.narrative import (
    PARTITION_MEANINGS,
    condition_notes,
    measure_name,
    share_summaries,
)
from modeling_reg.report.pictures import data_url
from modeling_reg.report.remarks import HARDLY_AFFECTED, listed, percent
from modeling_reg.report.table import DELTA, Cell, Column, SummaryTables, Table
from modeling_reg.report.verdicts import finding_summaries


def settings_summary(seeds: list[Run]) -> str:
    """In a few words, what a label's figures rest on."""
    run, settings = seeds[0], seeds[0].info.settings
    parts = [
        f"{settings.decoding_name} decoding" if run.is_generated else "human expressions",
        run.info.is_own_listener and "the speaker as its own listener",
        f"{settings.protocol} protocol",
        settings.style not in (None, run.info.dataset) and f"style {settings.style}",
        run.prompt and f"prompt {run.prompt}" + " adapted to questions" * _is_adapted(run),
        run.info.absences and f"absence by {' and '.join(run.info.absences)}",
        settings.coalitions and f"{settings.coalitions} coalitions where sampled",
        run.info.model.precision != "float32" and run.info.model.precision,
        settings.relative_maps and "relative maps",
        run.layers and f"layers {'+'.join(map(str, run.layers))}",
        not run.counts_end and f"without the {'closing' if run.prompt else 'end token'}",
        len(seeds) > 1 and f"mean ± SD of {len(seeds)} seeds",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def sample_summary(seeds: list[Run]) -> str:
    run = seeds[0]
    models = listed(dict.fromkeys(f"“{seed.info.model.name}”" for seed in seeds))
    referents = counted(len(run.referents), "referent" if run.info.has_paper_partitions else "item")
    photographs = counted(run.referents["image_id"].nunique(), "photograph")
    return (
        f"{models} on {referents} in {photographs} of “{run.info.dataset}” ({listed(run.splits)})"
    )


def _is_adapted(run: Run) -> bool:
    return run.info.item_prompts not in ([], [run.info.model.prompt])


def _item_details(run: Run) -> dict[str, str]:
    """Empty for a run of plain boxes."""
    info, counts = run.info, run.item_column("shapley_coalitions").dropna()
    coalitions = " to ".join(f"{n:,.0f}" for n in sorted({*counts.agg(["min", "max"]).dropna()}))
    details = {
        "Items": tally(info.kinds),
        "Prompts as used": " | ".join(info.item_prompts)
        * (_is_adapted(run) and not info.is_other_order),
        "Absence": tally(info.absences) or info.settings.absence,
        "Coalitions": coalitions and f"{coalitions} for an item",
    }
    return {name: text for name, text in details.items() if text}


def _listener_details(listener: ListenerInfo | None) -> str:
    if not listener:
        return "none"
    parts = [
        listener.fingerprint != listener.name and listener.fingerprint,
        listener.style and f"style {listener.style}",
        listener.prompt_name and f"prompt {listener.prompt_name}",
        listener.precision != "float32" and listener.precision,
        listener.judges_itself and "the speaker itself",
    ]
    return ", ".join(part for part in (listener.name, *parts) if isinstance(part, str) and part)


def _prompt_details(model: ModelInfo) -> dict[str, str]:
    if model.prompt is None:
        return {}
    options = [f"{name}={value}" for name, value in model.processor_options.items()]
    return {
        "Prompt": f"{model.prompt_name}: {model.prompt}",
        "Revision": model.revision or "unknown",
        "Processor options": ", ".join(options) or "none",
    }


def run_details(run: Run) -> dict[str, str]:
    info, settings = run.info, run.info.settings
    decoding = [f"{key} {v}" for key, v in settings.decoding_values.items()]
    seen = run.referents.loc[run.referents["in_training"], "image_id"].nunique()
    more = len(run.partitions) - len(run.featured)
    overlap = f"{seen:,} of {run.referents['image_id'].nunique():,} images"
    return {
        "Model": f"{info.model.name} ({info.model.fingerprint})",
        **_prompt_details(info.model),
        "Precision": info.model.precision,
        "Data": f"{info.dataset}: "
        + ", ".join(f"{name} ({split.referents:,})" for name, split in info.splits.items()),
        "Seen in training": overlap
        if info.model.records_training_images
        else "unknown: the checkpoint does not list its training images",
        "Expressions": ", ".join(decoding).removeprefix("name ")
        if run.is_generated
        else "the dataset's sentences",
        "Listener": _listener_details(info.listener),
        "Style": settings.style or "none",
        "Protocol": settings.protocol,
        **_item_details(run),
        "Partitions": ", ".join(f"{name} ({size})" for name, size in run.size_ranges().items())
        + f", and {more:,} more" * bool(more),
        "Layers": ", ".join(map(str, run.layers or ())) or "all",
        "End token": "counted"
        if run.counts_end
        else "left out" + ", as is final punctuation" * bool(run.prompt),
        "Parser": info.parser.label,
        "Signatures": " ".join(split.signature or "" for split in info.splits.values()).strip()
        or "not scored",
    }


@dataclass(frozen=True)
class Section:
    tables: dict[str, Table]
    figures: dict[str, Path | None]


@dataclass(frozen=True)
class Contents:
    folder: Path
    groups: Groups
    named_runs: list[NamedRun]
    stats: SummaryTables
    common: Section
    methods: dict[str, Section]
    breakdowns: dict[str, dict[str, Table]]  # by the name that `--by` gave
    gallery: Gallery
    indexes: list[Index]


def file_name(kind: str, name: str, suffix: str) -> str:
    """Of a table or a figure, within the report's folder."""
    return f"{kind}/" + re.sub(r"[^\w-]", "_", name) + suffix


def _downloads(folder: Path, table: str, figure: str = "") -> dict[str, str]:
    """By format, the files that were written of a table, and of the figure that draws it."""
    files = {f: file_name("figures", figure, f".{f.lower()}") for f in ("PDF", "SVG", "PNG")}
    files |= {
        "CSV": file_name("tables", table, ".csv"),
        "LaTeX": file_name("tables", table, ".tex"),
    }
    return {label: file for label, file in files.items() if (folder / file).exists()}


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
        "check_note": check_note,
        "settings_summary": settings_summary,
        "colours": partition_colours,
        "run_details": run_details,
        "embedded": _embedded,
        "breakdown_sentences": breakdown_sentences,
        "with_verdicts": with_verdicts,
        "meanings": PARTITION_MEANINGS,
        "known_methods": METHODS,
    }
    return environment


def render_page(summary: Mapping[str, Any], contents: Contents) -> str:
    environment = _environment()
    script = environment.get_template("report.js").render()
    groups, stats, gallery = contents.groups, contents.stats, contents.gallery
    is_small, first = is_small_sample(groups), contents.named_runs[0]
    return environment.get_template("report.html.jinja").render(
        vars(contents),
        is_small=is_small,
        highlights=highlights(first, gallery.objects) if is_small else [],
        misnamed=misnamed_note(first.run) if is_small else "",
        downloads=functools.partial(_downloads, contents.folder),
        gallery_command=gallery_command(contents.named_runs, contents.folder, gallery.objects),
        summary=summary,
        leading=leading(contents.methods),
        shares=share_summaries(stats),
        findings=finding_summaries(groups, stats, summary["findings"]),
        conditions=condition_notes(contents.named_runs, stats, gallery.objects),
        object_count=max(named_run.objects.max() for named_run in contents.named_runs),
        has_sentences=any(
            named_run.run.referents["sentences"].map(len).any() for named_run in contents.named_runs
        ),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        fewest_images=FEWEST_IMAGES,
        version=__version__,
        is_paper=stats.has_paper_partitions,
        is_itemised=any(named_run.run.info.kinds for named_run in contents.named_runs),
        has_questions=any(named_run.run.info.has_questions for named_run in contents.named_runs),
        hardly_affected=HARDLY_AFFECTED
        if stats.has_paper_partitions
        else "no partition affects it much",
    )
