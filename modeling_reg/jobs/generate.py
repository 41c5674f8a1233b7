"""Expressions for every referent of a dataset, written as a predictions file or for a trainer."""

import logging
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from dataset_scripts.images.leaks import Picture, leaks
from dataset_scripts.records import Referent
from dataset_scripts.sources import Selection, pictures_of, select
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.listening import JUDGES_ITSELF
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.detected_data import DetectedData
from modeling_reg.jobs.generate_output import Output
from modeling_reg.jobs.generated_rows import (
    Draft,
    Row,
    Tally,
    about_box,
    about_words,
    add_hearing,
    drafts_table,
    finished_rows,
)
from modeling_reg.jobs.job import Job
from modeling_reg.jobs.options import JobOptions
from modeling_reg.labelling.detect.options import DetectOptions
from modeling_reg.labelling.review.pictures import digests_of
from modeling_reg.labelling.review.rows import is_held_out
from modeling_reg.labelling.verify.categories import name_of
from modeling_reg.labelling.verify.options import REASONS, VerifyOptions
from modeling_reg.labelling.verify.verifier import Verifier
from modeling_reg.labelling.verify.writer import Writer
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.listeners.loading import open_embedding_listener

logger = logging.getLogger(__name__)

_WARNINGS = {
    "listener_unknown_words": "{:,} expressions hold words unknown to the listener.",
    "in_training": "the model was trained on the images of {:,} of these rows.",
    "no_category": "{:,} boxes have no category in words, so the model chose their nouns.",
    "doubted_category": "the listener doubts the detector's class of {:,} boxes, so the model "
    "chose their nouns.",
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
    target = Output(output, output_format, coordinates, options)
    verifying = verifying or VerifyOptions()
    generation = _Generation(options, target, settings, verifying, detecting or DetectOptions())
    chunks = generation.job.run(generation.work, "Describing", generation.identity)
    if chunks is None:
        return
    tally = Tally()
    with chunks:
        target.write(finished_rows(chunks, verifying.verify, tally), generation.job.selection)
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
        self.verifying, self.detected = verifying, None
        settings = replace(settings, methods=(), decoding=verifying.decoding(settings.decoding))
        if verifying.verify:
            options = replace(options, data=replace(options.data, all_objects=True))
        read = partial(select, options.data, need_sentences=False)
        if output.exporter and not options.data.splits:
            read = partial(_training_split, options.data)
        if detecting.detect:
            self.detected = DetectedData(options.data, detecting, options.speaker.device)
            if self.detected.finds_boxes:
                read = partial(self.detected.select, output.folders)
        job = self.job = Job(options, output.path, settings, output.check, read=read)
        self._check_categories()
        output.take(job.selection)
        job.processes.from_main(lambda: bool(output.keep_review(job.selection)))
        self.also_in = _leaks(options.data, job.selection)
        place = as_stored(options.data.source)
        self.source = str(place.absolute()) if place.exists() else options.data.source

        @cache
        def listener() -> EmbeddingListener:
            opened = open_embedding_listener(verifying.listener, job.placed)
            opened.share_with(job.speaker)
            return opened

        verifier, chooser = None, job.reranker
        if verifying.verify:
            verifier, chooser = Verifier(listener(), verifying), listener()
        self.writer = Writer(
            job.describer, job.settings, verifying.use_category, verifier, listener
        )

        speaker, detected = job.speaker, self.detected
        self.identity = {
            "for training": asdict(verifying) | {"listener": chooser and chooser.fingerprint},
            "detector": detected and detected.detector.fingerprint,
        }
        about = {
            "model": _short(speaker.name),
            "model_fingerprint": speaker.model_fingerprint,
            "speaker_fingerprint": speaker.fingerprint,
            "prompt_name": speaker.about().get("prompt_name"),
            "precision": speaker.precision != "float32" and speaker.precision,
            "rerank_fingerprint": chooser and chooser.model_fingerprint,
            "verifier": verifier and _short(verifying.listener),
            "detector": detected and detected.finds_boxes and detected.detector.name,
        }
        self.about = {name: value for name, value in about.items() if value}
        choosers = [*job.choosers, about["rerank_fingerprint"]]
        self.judges_itself = bool(job.listener and job.listener.model_fingerprint in choosers)
        if self.judges_itself:
            logger.warning(JUDGES_ITSELF)

    def _check_categories(self) -> None:
        selection, spec = self.job.selection, self.job.options.data
        names = (name for rows in selection.splits.values() for name in rows["category"])
        if self.verifying.use_category and not any(map(name_of, names)):
            raise InputError(
                f"--use-category needs the names of classes, and {spec.source} has none, or only "
                "numbers. Give it a `category` column or a list of names, or leave the option out."
            )

    def work(self, split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        job, drafts, digests = self.job, [], cache(digests_of)
        if self.detected:
            referents = [*map(self.detected.completed, referents)]
        for referent, written in zip(referents, self.writer.write(referents), strict=True):
            job.check_finite(referent, [said.description for said in written.said])
            unsaid: Row = dict.fromkeys(("expression", "log_prob", "confidence"))
            unsaid |= {"flags": written.box_flags, "reason": written.reason}
            box = {
                "dataset": job.selection.name,
                "split": split,
                **about_box(referent, self.source),
            }
            box |= digests(referent["image"]["path"]) | self._about_split(split, referent)
            words = [*map(about_words, written.said)]
            flags = self._flags(referent, written.is_doubted)
            drafts.append(Draft(box, words, unsaid, self.about, flags))
        if job.listener:
            texts = [[own["expression"] for own in draft.words] for draft in drafts]
            for draft, hearing in zip(drafts, job.listener.hear(referents, texts), strict=True):
                add_hearing(draft.words, hearing)
        return {"rows": drafts_table(drafts)}

    def _about_split(self, split: str, referent: Referent) -> Row:
        """What an export must know to keep held-out referents from a trainer."""
        if is_held_out(split):
            return {} if self.job.options.data.splits else {"default_split": True}
        splits = self.also_in.get(referent["image"]["path"])
        return {"also_in": splits} if splits else {}

    def _flags(self, referent: Referent, is_doubted: bool) -> list[str]:
        asked, has_name = self.verifying, name_of(referent["category"]) is not None
        flags = {
            "in_training": self.job.in_training(referent),
            "own_listener": self.judges_itself,
            "use_category": asked.use_category and has_name and not is_doubted,
            "doubted_category": is_doubted,
            "no_category": asked.use_category and not has_name,
            "no_objects_known": asked.verify and not (self.detected or referent["objects"]),
        }
        return [name for name, applies in flags.items() if applies]


def _training_split(spec: DataSpec) -> Selection:
    selection = select(spec, default="train", need_sentences=False)
    splits = {name: rows for name, rows in selection.splits.items() if not is_held_out(name)}
    if not splits:
        raise InputError(
            f"{selection.name} has no train split, and a trainer must not see held-out referents. "
            f"Choose from {', '.join(selection.available)} with --split."
        )
    if others := [name for name in selection.available if name not in splits]:
        logger.info(f"Describing train alone. --split chooses {', '.join(others)}.")
    return replace(selection, splits=splits)


def _leaks(spec: DataSpec, selection: Selection) -> dict[str, list[str]]:
    """By the path of a training picture that is described, the held-out splits that have it too."""
    names = tuple(filter(is_held_out, selection.available))
    described = [
        ("", row["image"]["path"], (row["width"], row["height"]))
        for split, rows in selection.splits.items()
        if names and not is_held_out(split)
        for row in rows.select_columns(["image", "width", "height"])
    ]
    if not described:
        return {}
    try:
        held_out = pictures_of(replace(spec, splits=names), is_held_out)
    except InputError as error:
        raise InputError(
            f"{', '.join(names)} must be read too, to keep its pictures from a trainer. {error}"
        ) from None
    return leaks(
        Picture(path, size, image_key({"image": path}, selection.from_coco), split)
        for split, path, size in dict.fromkeys((*described, *held_out))
    )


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
            logger.warning(warning.format(flags[flag]))
