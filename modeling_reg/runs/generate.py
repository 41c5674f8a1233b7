"""Expressions for every referent of a dataset, written as a predictions file or for a trainer."""

import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from dataset_scripts.records import Referent
from modeling_reg.analysis.listening import JUDGES_ITSELF
from modeling_reg.detection.options import DetectOptions
from modeling_reg.listeners.loading import open_embedding_listener
from modeling_reg.model.errors import InputError
from modeling_reg.runs.detected_data import DetectedData
from modeling_reg.runs.generate_output import Output
from modeling_reg.runs.generated_rows import (
    Draft,
    Row,
    Tally,
    about_box,
    about_words,
    add_hearing,
    drafts_table,
    finished_rows,
)
from modeling_reg.runs.job import Job
from modeling_reg.runs.options import JobOptions
from modeling_reg.settings import Settings
from modeling_reg.verifying.categories import name_of
from modeling_reg.verifying.options import REASONS, VerifyOptions
from modeling_reg.verifying.verifier import Verifier
from modeling_reg.verifying.writer import Writer

logger = logging.getLogger(__name__)

_WARNINGS = {
    "listener_unknown_words": "{:,} expressions hold words unknown to the listener.",
    "in_training": "the model was trained on the images of {:,} of these rows.",
    "no_category": "{:,} boxes have no category in words, so the model chose their nouns.",
    "no_objects_known": "for {:,} boxes the data lists no other object, so each counted as alone "
    "in its picture. With --detect, the listener also knows of objects without a box.",
}


def generate_file(
    options: JobOptions,
    output: Path,
    settings: Settings,
    output_format: str = "jsonl",
    coordinates: str | None = None,
    verifying: VerifyOptions | None = None,
    detecting: DetectOptions | None = None,
) -> None:
    """Write `output` whole, once every referent is described."""
    if options.listener is not None and output_format == "refer":
        raise InputError("--format refer has no place for what --listener adds. Leave one out.")
    target = Output(output, output_format, coordinates, options.overwrite)
    verifying = verifying or VerifyOptions()
    generation = _Generation(options, target, settings, verifying, detecting or DetectOptions())
    chunks = generation.job.run(generation.work, "Describing", generation.identity)
    if chunks is None:
        return
    tally = Tally()
    with chunks:
        target.write(finished_rows(chunks, verifying.verify, tally))
        chunks.discard()
    _report(tally, target.rows, verifying.verify)
    target.conclude()


class _Generation:
    def __init__(
        self,
        options: JobOptions,
        output: Output,
        settings: Settings,
        verifying: VerifyOptions,
        detecting: DetectOptions,
    ) -> None:
        self.verifying, self.detected, read = verifying, None, None
        settings = replace(settings, methods=(), decoding=verifying.decoding(settings.decoding))
        if verifying.verify:
            options = replace(options, data=replace(options.data, all_objects=True))
        if detecting.detect:
            self.detected = DetectedData(options.data, detecting, options.speaker.device)
            read = partial(self.detected.select, output.folders)
        job = self.job = Job(options, output.path, settings, output.check, read=read)
        self._check_data(output)
        verifier, chooser = None, job.reranker
        if verifying.verify:
            chooser = open_embedding_listener(verifying.listener, job.placed)
            chooser.share_with(job.speaker)
            verifier = Verifier(chooser, verifying)
        self.writer = Writer(job.describer, job.settings, verifying.use_category, verifier)

        speaker, detected = job.speaker, self.detected
        self.identity = {
            "for training": asdict(verifying) | {"listener": chooser and chooser.fingerprint},
            "detector": detected and detected.detector.fingerprint,
        }
        about = {
            "model": _short(speaker.name),
            "model_fingerprint": speaker.model_fingerprint,
            "speaker_fingerprint": speaker.fingerprint,
            "prompt_name": speaker.info.prompt,
            "precision": speaker.precision != "float32" and speaker.precision,
            "rerank_fingerprint": chooser and chooser.model_fingerprint,
            "verifier": verifier and _short(verifying.listener),
            "detector": detected and detected.finds_boxes and detected.detector.name,
        }
        self.about = {name: value for name, value in about.items() if value}
        choosers = [*job.choosers, about["rerank_fingerprint"]]
        self.judges_itself = bool(job.listener and job.listener.model_fingerprint in choosers)
        if self.judges_itself:
            logger.warning(f"Warning: {JUDGES_ITSELF}")

    def _check_data(self, output: Output) -> None:
        selection, spec = self.job.selection, self.job.options.data
        names = (name for rows in selection.splits.values() for name in rows["category"])
        if self.verifying.use_category and not any(map(name_of, names)):
            raise InputError(
                f"--use-category needs the names of classes, and {spec.source} has none, or only "
                "numbers. Give it a `category` column or a list of names, or leave the option out."
            )
        others = [split for split in selection.available if split not in selection.splits]
        if output.exporter and others and not spec.splits:
            logger.warning(
                f"Warning: this describes {', '.join(selection.splits)} and not "
                f"{', '.join(others)}. Choose what to train on with --split."
            )

    def work(self, split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        job, drafts = self.job, []
        if self.detected:
            referents = [*map(self.detected.completed, referents)]
        for referent, written in zip(referents, self.writer.write(referents), strict=True):
            job.check_finite(referent, [said.description for said in written.said])
            unsaid: Row = dict.fromkeys(("expression", "log_prob", "confidence"))
            unsaid |= {"flags": written.box_flags, "reason": written.reason}
            box = {"dataset": job.selection.name, "split": split, **about_box(referent)}
            words = [*map(about_words, written.said)]
            drafts.append(Draft(box, words, unsaid, self.about, self._flags(referent)))
        if job.listener:
            texts = [[own["expression"] for own in draft.words] for draft in drafts]
            for draft, hearing in zip(drafts, job.listener.hear(referents, texts), strict=True):
                add_hearing(draft.words, hearing)
        return {"rows": drafts_table(drafts)}

    def _flags(self, referent: Referent) -> list[str]:
        asked, has_name = self.verifying, name_of(referent["category"]) is not None
        flags = {
            "in_training": self.job.in_training(referent),
            "own_listener": self.judges_itself,
            "use_category": asked.use_category and has_name,
            "no_category": asked.use_category and not has_name,
            "no_objects_known": asked.verify and not (self.detected or referent["objects"]),
        }
        return [name for name, applies in flags.items() if applies]


def _short(name: str) -> str:
    """Cards print it, and a folder's path is its owner's business."""
    return Path(name).resolve().name if Path(name).is_dir() else name


def _report(tally: Tally, path: Path, is_verified: bool) -> None:
    count, flags = tally.expressions, tally.flags
    flagged = ", ".join(f"{number:,} {flag}" for flag, number in flags.most_common())
    logger.info(
        f"Wrote {count:,} expression{'s' * (count != 1)} to {path}. Flags: {flagged or 'none'}."
    )
    if is_verified:
        kept, boxes = tally.boxes - tally.reasons.total(), tally.boxes
        why = "".join(f"\n  {n:,} {key}: {REASONS[key]}" for key, n in tally.reasons.most_common())
        rest = f" Left without:{why}" if why else ""
        logger.info(f"Boxes with an expression: {kept:,} of {boxes:,} ({kept / boxes:.0%}).{rest}")
    for flag, warning in _WARNINGS.items():
        if flags[flag]:
            logger.warning(f"Warning: {warning.format(flags[flag])}")
