"""`refexp analyze`: a dataset through the model, into an analysis folder with its report."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset

from dataset_scripts.distractors import distractors_of
from dataset_scripts.store.outputs import output_folder, refuse_existing, refuse_inputs
from modeling_reg import __version__
from modeling_reg.analysis.cautions import setting_cautions
from modeling_reg.analysis.folder import OTHER_ORDER, POOLED, Run, View
from modeling_reg.analysis.parsers import DEFAULT_MODEL, load_parser
from modeling_reg.analysis.roles import ROLES_VERSION
from modeling_reg.describer import Describer
from modeling_reg.metrics.language import language_of
from modeling_reg.model.errors import InputError
from modeling_reg.report.ownership import analysis_files
from modeling_reg.report.write import log_outcome, write_report
from modeling_reg.runs.analyze_batch import BatchWork, Intervention
from modeling_reg.runs.analyze_output import (
    Scoring,
    save_tables,
    saved_common_layout,
    spoken_language,
    whole_splits,
)
from modeling_reg.runs.job import Inputs, Job
from modeling_reg.runs.listening import about_listener
from modeling_reg.runs.options import JobOptions
from modeling_reg.settings import Settings
from modeling_reg.speakers.seam import Speaker

logger = logging.getLogger(__name__)

GALLERY_SIZE = 12


@dataclass(frozen=True)
class Analysis:
    """What to analyse, and how."""

    options: JobOptions
    output: Path
    settings: Settings = field(default_factory=Settings)
    expressions: str = "generated"  # or "references"
    interventions: tuple[Intervention, ...] = ()
    view: View = field(default_factory=View)
    gallery: tuple[str, ...] | None = None  # ref_ids; None for a spread, () for no pictures
    spacy_model: str = DEFAULT_MODEL
    language: str | None = None  # None: told from the text
    meteor: bool = True
    reversed_prompt: str | None = None
    one_order: bool = False


def analyze(analysis: Analysis) -> dict[str, Any] | None:
    """Write the folder whole, and give its summary (None on all but the main process)."""
    output, options = analysis.output, analysis.options

    def check_output(inputs: Inputs) -> None:
        refuse_existing(output, options.overwrite, analysis_files)
        refuse_inputs(output, inputs)

    variants = [one.applied_to(analysis.settings) for one in analysis.interventions]
    job = Job(options, output, analysis.settings, check_output, variants)
    work = _work(analysis, job)
    selection = job.selection
    written = (
        text for rows in selection.splits.values() for own in rows["sentences"] for text in own
    )
    info = _info(analysis, work)
    info["language"] = analysis.language or language_of(written)
    if work.generated and job.settings.decoding.uses_distractors:
        info["without_distractors"] = job.processes.from_main(
            lambda: sum(map(_without_distractors, selection.splits.values()))
        )
    said = tuple(setting_cautions(info))
    for caution in said:
        logger.warning(f"Warning: {caution}")
    scoring = None
    if work.generated and any(any(rows["sentences"]) for rows in selection.splits.values()):
        whole = whole_splits(options.data)
        scoring = Scoring(
            selection.name,
            job.settings.protocol,
            analysis.meteor,
            whole,
            info["language"],
            job.speaker.info.prompt,
        )

    identity = {key: info[key] for key in ("parser", "interventions")}
    identity |= {"expressions": analysis.expressions, "gallery": sorted(work.gallery)}
    if info["has_orders"]:
        identity["other order"] = info["other_order"] and info["other_order"]["model"]["prompt"]
    chunks = job.run(work, "Analysing", identity)
    if chunks is None:
        return None
    with chunks:
        logger.info("Scoring and drawing.")
        with output_folder(output, options.overwrite, analysis_files) as scratch:
            if work.generated and not analysis.language:  # the model's need not be the data's
                info["language"] = spoken_language(chunks) or info["language"]
            tagged = info["language"] in (None, work.parser.language)
            count = len(analysis.interventions)
            info["splits"] = save_tables(chunks, scratch, Path(), count, scoring, tagged)
            if other := info["other_order"]:
                scoring = scoring and replace(scoring, prompt=other["model"]["prompt_name"])
                other["splits"] = save_tables(
                    chunks, scratch, Path(OTHER_ORDER), count, scoring, tagged
                )
            info["layout"] = saved_common_layout(scratch, job.speaker.info.partitions)
            info["processes"] = job.processes.count
            about = {
                "end_token": analysis.view.end_token,
                "word_classes": analysis.view.word_classes,
            }
            run = Run.of_tables(scratch, info, analysis.view)
            summary = write_report({selection.name: [run]}, scratch, {"run": info, **about})
        chunks.discard()
    log_outcome(summary, output, said)
    return summary


def _without_distractors(rows: Dataset) -> int:
    needed = rows.select_columns(["bbox", "category", "objects", "width", "height"])
    return sum(not distractors_of(row, row["width"], row["height"]) for row in needed)


def _work(analysis: Analysis, job: Job) -> BatchWork:
    if job.processes.count > 1:  # so that only one of them fetches it
        job.processes.from_main(lambda: load_parser(analysis.spacy_model).name)
    parser, generated = load_parser(analysis.spacy_model), analysis.expressions == "generated"
    if POOLED in job.selection.splits:
        raise InputError(f"The report calls all splits together '{POOLED}'. Rename that split.")
    if not generated:
        job.selection = replace(job.selection, splits=_with_sentences(job.selection.splits))
    keys = [(split, id_) for split, rows in job.selection.splits.items() for id_ in rows["ref_id"]]
    numbers = {key: number for number, key in enumerate(keys)}
    gallery = _gallery(analysis.gallery, [str(ref_id) for _, ref_id in keys])
    twin = None if analysis.one_order else job.speaker.reordered(analysis.reversed_prompt)
    if twin:
        logger.info(f"The other order is run too, as it moves shares: {twin.about()['prompt']!r}")
    elif analysis.reversed_prompt:
        raise InputError("--reversed-prompt is for vision-language models. Leave it out.")
    other = Describer(twin, job.reranker) if twin else None
    return BatchWork(job, parser, generated, analysis.interventions, numbers, gallery, other)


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


def _model(speaker: Speaker, job: Job) -> dict[str, Any]:
    return {
        "name": speaker.name,
        "fingerprint": speaker.model_fingerprint,
        "speaker_fingerprint": speaker.fingerprint,
        "training_protocol": speaker.info.training_protocol,
        "partition_dropout": speaker.info.partition_dropout,
        "nouns_from_attention": speaker.info.nouns_from_attention,
        "records_training_images": bool(job.trained_images),
        **speaker.about(),
    }


def _info(analysis: Analysis, work: BatchWork) -> dict[str, Any]:
    """The `run` of summary.json, but for what is known only at the end."""
    job, speaker, settings = work.job, work.job.speaker, asdict(work.job.settings)
    for unused in ("hide", "noise", "head_maps"):
        del settings[unused]
    speakers = job.choosers if work.generated else []
    if job.reranker:
        settings["decoding"]["rerank_listener"] = job.reranker.name
    twin = work.other_order
    is_sure = analysis.reversed_prompt or speaker.about().get("reverses_safely")
    libraries = ("torch", "transformers", "datasets", "spacy", "numpy")
    return {
        "dataset": job.selection.name,
        "data": job.selection.fingerprint,
        "model": _model(speaker, job),
        "has_orders": bool(twin or speaker.reordered()),
        "other_order": twin and {"model": _model(twin.speaker, job)},
        "reversed_blindly": bool(twin and not is_sure),
        "listener": job.listener and about_listener(job.listener, speakers),
        "settings": settings | {"expressions": analysis.expressions},
        "interventions": [asdict(intervention) for intervention in analysis.interventions],
        "parser": {
            "name": work.parser.name,
            "version": work.parser.version,
            "language": work.parser.language,
            "roles": ROLES_VERSION,
        },
        "gallery": bool(work.gallery),
        "versions": {"refexp-partitions": __version__} | {n: version(n) for n in libraries},
    }
