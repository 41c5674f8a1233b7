"""`refexp analyze`: a dataset through the model, into an analysis folder with its report."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset

from dataset_scripts.distractors import distractors_of
from dataset_scripts.sources import Selection, select
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.outputs import output_folder, refuse_existing, refuse_inputs
from modeling_reg import __version__
from modeling_reg.analysis.cautions import setting_cautions
from modeling_reg.analysis.folder import POOLED, Run, View
from modeling_reg.analysis.parsers import DEFAULT_MODEL, load_parser
from modeling_reg.analysis.roles import ROLES_VERSION
from modeling_reg.describer import Describer, Settings
from modeling_reg.metrics.language import language_of
from modeling_reg.model.errors import InputError
from modeling_reg.model.extra_partitions import load_plugins
from modeling_reg.model.files import as_stored
from modeling_reg.report.ownership import analysis_files
from modeling_reg.report.write import log_outcome, write_report
from modeling_reg.runs.analyze_batch import BatchWork, Intervention
from modeling_reg.runs.analyze_output import Scoring, save_tables, spoken_language, whole_splits
from modeling_reg.runs.chunks import run_chunks
from modeling_reg.runs.listening import about_listener, load_listener
from modeling_reg.runs.processes import Processes, join_processes

logger = logging.getLogger(__name__)

GALLERY_SIZE = 12


@dataclass(frozen=True)
class Analysis:
    """What to analyse, and how."""

    data: DataSpec
    output: Path
    settings: Settings = field(default_factory=Settings)
    model: str | None = None
    listener: str | None = None
    expressions: str = "generated"  # or "references"
    interventions: tuple[Intervention, ...] = ()
    view: View = field(default_factory=View)
    gallery: tuple[str, ...] | None = None  # ref_ids; None for a spread, () for no pictures
    spacy_model: str = DEFAULT_MODEL
    language: str | None = None  # None: told from the text
    meteor: bool = True
    plugins: Sequence[Path] = ()
    device: str | None = None
    batch_size: int = 16
    overwrite: bool = False


def analyze(job: Analysis) -> dict[str, Any] | None:
    """Write the folder whole, and give its summary (None on all but the main process).

    Until then the work is kept beside it, and the same call continues from there.
    """
    processes = join_processes(job.device)
    processes.from_main(lambda: _check_output(job))
    selection, work = _prepare(job, processes)
    processes.from_main(lambda: refuse_inputs(job.output, selection.inputs()))
    written = (
        text for rows in selection.splits.values() for own in rows["sentences"] for text in own
    )
    info = _info(job, selection, work)
    info["language"] = job.language or language_of(written)
    if work.generated and job.settings.decoding.uses_distractors:
        info["without_distractors"] = sum(map(_without_distractors, selection.splits.values()))
    said = tuple(setting_cautions(info))
    for caution in said:
        logger.warning(f"Warning: {caution}")
    scoring = None
    if work.generated and any(any(rows["sentences"]) for rows in selection.splits.values()):
        whole = whole_splits(job.data)
        scoring = Scoring(
            selection.name, job.settings.protocol, job.meteor, whole, info["language"]
        )

    identity = {key: info[key] for key in ("dataset", "data", "parser", "interventions")} | {
        "model": work.describer.fingerprint,
        "plugins": [
            hashlib.sha256(as_stored(path).read_bytes()).hexdigest()[:16] for path in job.plugins
        ],
        "listener": work.listener and work.listener.fingerprint,
        "gallery": sorted(work.gallery),
        "refexp version": __version__,
        **info["settings"],
    }
    output = job.output.resolve()
    chunks = run_chunks(
        selection.splits,
        work,
        folder=output.with_name(f"{output.name}.unfinished"),
        identity=identity,
        batch_size=job.batch_size,
        label="Analysing",
        restart=job.overwrite,
    )
    if chunks is None:
        return None
    with chunks:
        logger.info("Scoring and drawing.")
        with output_folder(job.output, job.overwrite, analysis_files) as scratch:
            if work.generated and not job.language:  # the model's need not be the data's
                info["language"] = spoken_language(chunks) or info["language"]
            tagged = info["language"] in (None, work.parser.language)
            info["splits"] = save_tables(chunks, scratch, len(job.interventions), scoring, tagged)
            info["processes"] = processes.count
            about = {"end_token": job.view.end_token, "word_classes": job.view.word_classes}
            run = Run.of_tables(scratch, info, job.view)
            summary = write_report({selection.name: [run]}, scratch, {"run": info, **about})
        chunks.discard()
    log_outcome(summary, job.output, said)
    return summary


def _without_distractors(rows: Dataset) -> int:
    needed = rows.select_columns(["bbox", "category", "objects", "width", "height"])
    return sum(not distractors_of(row, row["width"], row["height"]) for row in needed)


def _check_output(job: Analysis) -> None:
    refuse_existing(job.output, job.overwrite, analysis_files)
    refuse_inputs(job.output, [job.data.source, job.data.images, job.model, job.listener])


def _prepare(job: Analysis, processes: Processes) -> tuple[Selection, BatchWork]:
    """Everything that can refuse does so here, before the long work."""
    load_plugins(job.plugins)
    describer = Describer.load(job.model, processes.device)
    describer.check(job.settings)
    for intervention in job.interventions:
        describer.check(intervention.applied_to(job.settings))
    if processes.count > 1:  # so that only one of them fetches it
        processes.from_main(lambda: load_parser(job.spacy_model).name)
    parser = load_parser(job.spacy_model)

    selection, generated = select(job.data), job.expressions == "generated"
    if POOLED in selection.splits:
        raise InputError(f"The report calls all splits together '{POOLED}'. Rename that split.")
    if not generated:
        selection = replace(selection, splits=_with_sentences(selection.splits))
    keys = [(split, id_) for split, rows in selection.splits.items() for id_ in rows["ref_id"]]
    style = describer.style_for(job.settings.style, selection.name)
    if len(describer.config.styles) > 1:
        logger.info(f"Style: {style} (--style chooses from {', '.join(describer.config.styles)}).")
    listener = None
    if job.listener is not None:
        listener = load_listener(job.listener, selection, processes.device)
    return selection, BatchWork(
        describer,
        parser,
        replace(job.settings, style=style),
        generated,
        job.interventions,
        numbers={key: number for number, key in enumerate(keys)},
        gallery=_gallery(job.gallery, [str(ref_id) for _, ref_id in keys]),
        trained_images=describer.trained_images(),
        from_coco=selection.from_coco,
        listener=listener,
    )


def _with_sentences(splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
    kept = {}
    for name, rows in splits.items():
        numbers = [number for number, sentences in enumerate(rows["sentences"]) if sentences]
        if left_out := len(rows) - len(numbers):
            logger.warning(f"Warning: {name}: {left_out:,} without sentences are left out.")
        if numbers:
            kept[name] = rows.select(numbers)
    if not kept:
        raise InputError("The data has no sentences. Leave out --expressions references.")
    return kept


def _gallery(asked: tuple[str, ...] | None, ref_ids: list[str]) -> set[int]:
    if asked is None:
        return set(np.linspace(0, len(ref_ids) - 1, GALLERY_SIZE).round().astype(int).tolist())
    if missing := sorted(set(asked) - set(ref_ids)):
        raise InputError(
            f"--gallery: no referent that is analysed has the ref_id {missing[0]}. "
            f"Some that do: {', '.join(ref_ids[:5])}."
        )
    return {number for number, ref_id in enumerate(ref_ids) if ref_id in asked}


def _info(job: Analysis, selection: Selection, work: BatchWork) -> dict[str, Any]:
    """The `run` of summary.json, but for what is known only at the end."""
    describer, settings = work.describer, asdict(work.settings)
    for unused in ("hide", "noise", "head_maps"):
        del settings[unused]
    speakers = [describer.fingerprint] if work.generated else []
    libraries = ("torch", "transformers", "datasets", "spacy", "numpy")
    return {
        "dataset": selection.name,
        "data": selection.fingerprint,
        "model": {
            "name": describer.name,
            "fingerprint": describer.fingerprint,
            "training_protocol": describer.config.training_protocol,
            "partition_dropout": describer.config.partition_dropout,
            "records_training_images": bool(work.trained_images),
        },
        "listener": work.listener and about_listener(work.listener, speakers),
        "layout": describer.layout.to_list(),
        "settings": settings | {"expressions": job.expressions},
        "interventions": [asdict(intervention) for intervention in job.interventions],
        "parser": {
            "name": work.parser.name,
            "version": work.parser.version,
            "language": work.parser.language,
            "roles": ROLES_VERSION,
        },
        "gallery": bool(work.gallery),
        "versions": {"refexp-partitions": __version__} | {n: version(n) for n in libraries},
    }
