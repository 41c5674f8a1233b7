"""`refexp analyze`: a dataset through the model, into an analysis folder with its report."""

import json
import logging
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset

from dataset_scripts.sources import Selection, quietly, source_text
from modeling_reg.analysis.breakdown import ITEM_KIND, check_view, resolve_column, resolve_pair
from modeling_reg.analysis.dataframes import Analysis, load_analysis
from modeling_reg.analysis.folder import OTHER_ORDER, POOLED, ReportView, Run, analysis_files
from modeling_reg.analysis.run_info import (
    ASKED_KINDS,
    BOX,
    PAPER_KINDS,
)
from modeling_reg.analysis.warnings import setting_warnings
from modeling_reg.attribution.methods import leading
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import as_list, build_options, values_by_path
from modeling_reg.core.outputs import output_folder
from modeling_reg.core.private_paths import anonymous
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.analyze_record import in_other_order, run_info
from modeling_reg.jobs.analyze_tables import (
    BatchWork,
    Describers,
    Scoring,
    generated_language,
    own_partitions,
    save_tables,
    saved_absences,
    saved_common_layout,
    saved_featured,
    whole_splits,
)
from modeling_reg.jobs.check import Check
from modeling_reg.jobs.conditions import Condition
from modeling_reg.jobs.edits import Editor, edit_digest
from modeling_reg.jobs.items import Survey, applies, check_edits, survey_items
from modeling_reg.jobs.job import Job, select_items, thinned
from modeling_reg.jobs.options import AnalyzeOptions
from modeling_reg.report.outcome import log_outcome, outcome_lines
from modeling_reg.report.sweeps import check_curves
from modeling_reg.report.write import write_report
from modeling_reg.speakers.abilities import Prompted
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.options import InMemory
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.roles import ensure_installed, load_parser

logger = logging.getLogger(__name__)

GALLERY_SIZE = 12


def analyze(data: Any, *, output: str | os.PathLike[str], **options: Any) -> Analysis | None:
    """Run `refexp analyze`, and return its `Analysis`.

    Example:
        >>> analysis = analyze("boxes.csv", output="runs/mine", by="category", noise={"target": 1})

    Args:
        data: Any source of `load_referents`.
        output: The folder to write.
        model, processor: As in `load_pipeline`.
        **options: The command's flags, with underscores for dashes and a list where a flag repeats.
            `--no-meteor` is `meteor=False`, and `--lambda` is `lam`. `processor_options`, `noise`,
            `blur`, `occlude`, `word_classes` and each of `conditions` may be a dict.

    Under `accelerate launch`, every process but the main one gets None.
    """
    hub, folder = HubAccess.taken_from(options), Path(output).expanduser()
    options |= {"data": data, "output": folder}
    in_memory = InMemory.taken_from(options)
    values = values_by_path(AnalyzeOptions, options, "See `refexp analyze --help`.")
    values["speaker", "in_memory"] = in_memory
    splits, limit = as_list(values.get(("data", "splits"), ())), values.get(("data", "limit"))
    limit = None if values.get(("per_image",)) else limit
    values["data", "source"] = source_text(data, splits, limit)
    with hub.applied():
        summary = run_analysis(build_options(AnalyzeOptions, values))
    return load_analysis(folder) if summary else None


def run_analysis(options: AnalyzeOptions) -> dict[str, Any] | None:
    """Write the folder whole, and give its summary (None on all but the main process)."""
    with ExitStack() as stack:
        asked = options.settings, options.check_output, options.variants
        job = Job(options, *asked, read=lambda: _selection(options), stack=stack)
        return _write_analysis(options, job)


def _selection(options: AnalyzeOptions) -> Selection:
    read = select_items(options.read_data, options.object_effects)
    return thinned(read, options.per_image, options.data.limit) if options.per_image else read


def _refuse_foils(unused_columns: list[str]) -> None:
    """Whoever writes such a column expects it to work as an item's `foil` does in the pipeline."""
    for title in unused_columns:
        if title.strip().lower() in ("foil", "foils"):
            raise InputError(
                f"The data has a column '{title}', but an analysis takes no foils. Give the "
                "pipeline items with a `foil`, and average its results. If the column means "
                f"something else, rename it or split by it: --by {title}."
            )


def _write_analysis(options: AnalyzeOptions, job: Job) -> dict[str, Any] | None:
    output = options.output
    by = dict.fromkeys(resolve_column(name, job.selection.columns) for name in options.by)
    pair = resolve_pair(options.pair, job.selection.columns)
    _refuse_foils([title for title in job.selection.columns if title not in (*by, pair)])
    work, survey = _work(options, job)
    by |= dict.fromkeys([ITEM_KIND] * (len(survey.kinds) > 1))
    view = ReportView(None, options.end_token, options.user_classes, (*by,), pair, options.curve)
    selection = job.selection
    info = run_info(options, work, survey)
    check_view(view, info, partial(_users_column, selection.splits))
    check_curves(view.curves, [info], job.speaker.info.partitions * info.has_paper_partitions)
    warnings = tuple(setting_warnings(info.with_short_names()))
    for warning in warnings:
        logger.warning(warning)
    check = _check(options, job, survey) if options.check else None
    scoring = None
    has_sentences = any(any(rows["sentences"]) for rows in selection.splits.values())
    if work.generated and has_sentences and not info.has_questions:
        whole = whole_splits(options.data, selection.splits, bool(options.per_image))
        scoring = Scoring(
            selection.name,
            job.settings.protocol,
            options.meteor,
            whole,
            info.language,
            job.speaker.prompt_name,
            job.speaker.precision,
        )

    recorded = info.to_json()
    identity = {key: recorded[key] for key in ("parser", "interventions")}
    identity |= {"expressions": options.expressions, "gallery": sorted(work.gallery)}
    identity |= {
        "object effects": options.object_effects,
        "further data": selection.extras_fingerprint,
    }
    if options.user_edits:  # work is not continued under a function that may have changed
        unknown = job.processes.from_main(lambda: uuid.uuid4().hex)
        identity["edits"] = [edit_digest(edit) or unknown for edit in options.user_edits]
    if work.itemised:
        identity["items"] = survey.digest
    if info.has_orders:
        identity["other order"] = info.other_order and info.other_order.model.prompt
    chunks = job.run(work, "Analysing", identity)
    if chunks is None:
        return None
    with chunks:
        if check:
            info.check = check.run()
            logger.info(" ".join([*info.check["notes"], info.check["advice"]]))
        logger.info("Scoring and drawing.")
        with output_folder(output, options.overwrite, analysis_files) as scratch:
            if work.generated and not options.language:  # the model's need not be the data's
                info.language = generated_language(chunks) or info.language
            tagged, count = info.has_roles, len(options.all_conditions)
            is_common = info.has_paper_partitions
            names = job.speaker.info.partitions if is_common else own_partitions(chunks)
            info.splits = save_tables(chunks, scratch, names, Path(), count, scoring, tagged)
            if other := info.other_order:
                scoring = scoring and replace(scoring, prompt=other.model.prompt_name)
                other.splits = save_tables(
                    chunks, scratch, names, Path(OTHER_ORDER), count, scoring, tagged
                )
            info.layout = saved_common_layout(scratch, names)
            if work.itemised:
                info.absences = saved_absences(scratch)
            if not is_common:
                info.featured = saved_featured(scratch, names, leading(info.settings.methods)[0])
            info = info.with_short_names()
            about = {"end_token": view.end_token, "word_classes": view.word_classes, "by": view.by}
            about |= {"pair": view.pair, "curves": view.curves}
            groups = {selection.name: [Run.of_tables(scratch, info, view)]}
            summary = write_report(groups, scratch, {"run": info.to_json(), **about})
            lines = outcome_lines(groups, summary)
        chunks.discard()
    log_outcome(lines, [w for w in summary["warnings"] if w not in warnings], output)
    return summary


def _users_column(splits: Mapping[str, Dataset], title: str) -> pd.Series:
    cells = (text for rows in splits.values() for text in rows["columns"])
    return pd.Series([json.loads(text or "{}").get(title) for text in cells])


def _work(options: AnalyzeOptions, job: Job) -> tuple[BatchWork, Survey]:
    has_parser = job.processes.from_main(lambda: ensure_installed(options.spacy_model))
    parser = load_parser(options.spacy_model) if has_parser else None
    generated = options.expressions == "generated"
    if POOLED in job.selection.splits:
        raise InputError(f"The report calls all splits together '{POOLED}'. Rename that split.")
    if not generated:
        job.selection = replace(job.selection, splits=_with_sentences(job.selection.splits))
    keys = [(split, id_) for split, rows in job.selection.splits.items() for id_ in rows["ref_id"]]
    numbers = {key: number for number, key in enumerate(keys)}
    gallery = (
        set() if options.no_images else _gallery(options.gallery, [str(id_) for _, id_ in keys])
    )
    prompted = _prompted(job.speaker, options.all_conditions)
    speakers = job.speaker, *prompted.values()
    survey = job.processes.from_main(
        lambda: survey_items(job.selection.splits, speakers, options.variants)
    )
    _refuse_misfits(options, survey, job.speaker, prompted)
    has_scenes = any("scene" in condition.edits for condition in options.all_conditions)
    scenes = _whole(options, job.selection) if has_scenes else job.selection
    editors = {
        name: Editor(scenes.splits[name], job.settings.seed) for name in job.selection.splits
    }
    job.processes.from_main(lambda: _check_edits(options, job, editors))
    reordered = None
    if survey.all_have_boxes and not options.one_order:
        reordered = in_other_order(job.speaker, options.reversed_prompt)
    if reordered:
        logger.info(
            f"The other order is run too, as it moves shares: {reordered.about()['prompt']!r}"
        )
    elif options.reversed_prompt:
        raise InputError("--reversed-prompt is for vision-language models. Leave it out.")
    knows_objects = any(any(rows["objects"]) for rows in job.selection.splits.values())
    if options.object_effects and not knows_objects:
        raise InputError(
            "--object-effects needs the pictures' other objects, and the data lists none. Give "
            "COCO JSON, the official layout, YOLO, or a table with a column `objects`."
        )
    describers: Describers = {None: job.describer} | {
        p: Describer(s, job.reranker) for p, s in prompted.items()
    }
    other: Describers | None = None
    if reordered:
        reordered_speakers = {None: reordered} | {
            prompt: in_other_order(s) or s for prompt, s in prompted.items()
        }
        other = {
            prompt: Describer(speaker, job.reranker)
            for prompt, speaker in reordered_speakers.items()
        }
    asked = options.all_conditions, numbers, gallery
    itemised = survey.kinds.keys() != {BOX} or options.settings.absence is not None
    about = options.object_effects, knows_objects, itemised
    return BatchWork(job, parser, generated, *asked, describers, editors, other, *about), survey


def _whole(options: AnalyzeOptions, selection: Selection) -> Selection:
    """For other scenes and a check's cases, which should not depend on how many items are run."""
    if options.data.streaming or not (options.data.limit or options.per_image):
        return selection
    with quietly():
        return select_items(replace(options.data, limit=None, skip_bad=True))


def _check_edits(options: AnalyzeOptions, job: Job, editors: Mapping[str, Editor]) -> None:
    def fits(settings: Settings, stimulus: Stimulus) -> bool:
        has_words = options.expressions == "generated" or bool(stimulus.referent["sentences"])
        return has_words and applies(settings, job.speaker, stimulus)

    splits = job.selection.splits
    for condition, settings in zip(options.all_conditions, options.variants, strict=True):
        items = ((editors[name], row) for name, rows in splits.items() for row in rows)
        check_edits(condition, items, partial(fits, settings))


def _check(options: AnalyzeOptions, job: Job, survey: Survey) -> Check:
    """The speaker is asked as the run asks it."""
    ask = "box" if survey.kinds.keys() <= {*PAPER_KINDS} else None
    return Check(job.speaker, job.settings, _whole(options, job.selection).splits.values(), ask=ask)


def _refuse_misfits(
    options: AnalyzeOptions, survey: Survey, speaker: Speaker, prompted: Mapping[str, Speaker]
) -> None:
    """Options that mean nothing for these items."""
    if options.listener and not (
        survey.all_have_boxes and survey.kinds.keys().isdisjoint(ASKED_KINDS)
    ):
        raise InputError(
            "A listener picks the box that an expression describes, and some items have a "
            "question or no box. Leave out --listener."
        )
    if options.object_effects and not survey.kinds.keys() <= {*PAPER_KINDS}:
        raise InputError(
            "--object-effects is about the context of a target, and some items have other "
            "partitions. Leave it out: --partition objects gives each object's values."
        )
    if options.reversed_prompt and not survey.all_have_boxes:
        raise InputError(
            "--reversed-prompt reorders the views of a box, and some items have none. Leave it out."
        )
    for prompt, other in prompted.items() if survey.some_have_boxes else ():
        if other.info.partitions != speaker.info.partitions:
            raise InputError(
                f"The prompt {prompt:.60} has the partitions {', '.join(other.info.partitions)}, "
                "unlike the run's, so their shares cannot be paired. Analyse it with --prompt, and "
                "join the two with `refexp report`."
            )


def _prompted(speaker: Speaker, conditions: Sequence[Condition]) -> dict[str, Speaker]:
    speakers = {}
    for prompt in filter(None, (condition.changes.get("prompt") for condition in conditions)):
        if not isinstance(speaker, Prompted):
            raise InputError(
                f"A condition has a prompt, and {speaker.name} takes none. Leave it out."
            )
        speakers[prompt] = speaker.with_prompt(prompt)
    return speakers


def _with_sentences(splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
    kept = {}
    for name, rows in splits.items():
        numbers = [number for number, sentences in enumerate(rows["sentences"]) if sentences]
        if left_out := len(rows) - len(numbers):
            logger.warning(f"{name}: {left_out:,} without sentences are left out.")
        if numbers:
            kept[name] = rows.select(numbers)
    if not kept:
        raise InputError("The data has no sentences. Leave out --expressions references.")
    return kept


def _gallery(asked: tuple[str, ...], ref_ids: list[str]) -> set[int]:
    if not asked:
        return set(np.linspace(0, len(ref_ids) - 1, GALLERY_SIZE).round().astype(int).tolist())
    wanted, ref_ids = set(map(anonymous, asked)), anonymous(ref_ids)  # as a report shows them
    if missing := [ref_id for ref_id in asked if anonymous(ref_id) not in ref_ids]:
        raise InputError(
            f"--gallery: no referent that is analysed has the ref_id {missing[0]}. "
            f"Some that do: {', '.join(ref_ids[:5])}."
        )
    return {number for number, ref_id in enumerate(ref_ids) if ref_id in wanted}
