"""Expressions for every referent of a dataset, written as a predictions file or for a trainer."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dataset_scripts.leaks import ImageInSplit, leaks
from dataset_scripts.schema import Referent
from dataset_scripts.sources import Selection, select, sound_images
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.quality import JUDGES_ITSELF
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored, read_image_bytes
from modeling_reg.jobs.chunks import Chunks
from modeling_reg.jobs.detected_data import DetectedData
from modeling_reg.jobs.generate_output import GenerateOutput
from modeling_reg.jobs.job import Job, select_items
from modeling_reg.jobs.options import GenerateOptions
from modeling_reg.jobs.processes import join_processes
from modeling_reg.labelling.options import REASONS
from modeling_reg.labelling.rows import GeneratedRow, ItemRow, is_held_out, plain_words
from modeling_reg.labelling.verify.labeller import BoxLabel, Labeller
from modeling_reg.labelling.verify.verifier import Verifier
from modeling_reg.listeners.base import ListenerResult, verdict_keys
from modeling_reg.listeners.embedding.listener import EmbeddingListener
from modeling_reg.listeners.loading import open_embedding_listener
from modeling_reg.partitions.regions import outline_of
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli
from modeling_reg.text.nouns import name_of

logger = logging.getLogger(__name__)

_WARNINGS = {
    "listener_unknown_words": "{:,} expressions hold words unknown to the listener.",
    "in_training": "the model was trained on the images of {:,} of these rows.",
    "no_candidates": "for {:,} boxes the model finished no answer. Raise --max-new-tokens.",
    "no_category": "{:,} boxes have no category in words, so the model chose their nouns.",
    "doubted_category": "the listener doubts the detector's class of {:,} boxes, so the model "
    "chose their nouns.",
    "no_objects_known": "for {:,} boxes the data lists no other object, so each counted as alone "
    "in its picture. With --detect, the listener also knows of objects without a box.",
}


def generate_file(options: GenerateOptions) -> None:
    """Write the output whole, once every referent is described."""
    output = GenerateOutput(options)
    generation = _Generation(options, output)
    chunks = generation.job.run(generation.work, "Describing", generation.identity)
    if chunks is None:
        return
    tally, is_verified = _Tally(), options.verifying.verify
    with chunks:
        output.write(map(tally.add, _finished_rows(chunks, is_verified)), generation.job.selection)
        chunks.discard()
    _report(tally, output.rows, is_verified)
    is_unsure = tally.reasons["unsure_of_kind"] or tally.flags["doubted_category"]
    if is_unsure and generation.about.get("detector") and not options.detecting.classes:
        logger.info("If the photographs show kinds that COCO lacks, name them with --detect-class.")
    output.conclude()


class _Generation:
    def __init__(self, options: GenerateOptions, output: GenerateOutput) -> None:
        verifying, detecting = options.verifying, options.detecting
        self.verifying, self.detected = verifying, None
        read = partial(select_items, options.data, segmentations=True, need_sentences=False)
        if output.exporter and not options.data.splits:
            read = partial(_training_split, options.data)

        @cache
        def listener() -> EmbeddingListener:
            device = join_processes(options.speaker.device).device
            place = SpeakerOptions(device=device, precision=options.speaker.precision)
            return open_embedding_listener(verifying.listener, place)

        if detecting.detect:
            self.detected = DetectedData(options.data, detecting, options.speaker.device, listener)
            if self.detected.finds_boxes:
                read = partial(self.detected.select, output.folders)
        job = self.job = Job(options, options.speaking, output.check, read=read)
        for_boxes = {
            "--verify": verifying.verify,
            "--use-category": verifying.use_category,
            "--listener": job.listener,
            f"--format {options.format}": options.format != "jsonl",
        }
        for flag in filter(for_boxes.get, for_boxes):
            job.selection.require_boxes(flag)
        self._check_categories()
        output.take(job.selection)
        job.processes.from_main(lambda: bool(output.keep_review(job.selection)))
        self.also_in = _leaks(options.data, job.selection)
        place = as_stored(options.data.source)
        self.source = str(place.absolute()) if place.exists() else options.data.source

        @cache
        def sharing_listener() -> EmbeddingListener:
            listener().share_with(job.speaker)
            return listener()

        verifier, chooser = None, job.reranker
        if verifying.verify:
            chooser = sharing_listener()
            verifier = Verifier(chooser, verifying, options.trainer.side_words)
        self.labeller = Labeller(
            job.describer, job.settings, verifying.use_category, verifier, sharing_listener
        )

        speaker, detected = job.speaker, self.detected
        self.identity = {
            "for training": asdict(verifying) | {"listener": chooser and chooser.fingerprint},
            "detector": detected and detected.detector.fingerprint,
            "side words": not verifier or verifier.side_words,
        }
        about = {
            "model": _short(speaker.name),
            "model_fingerprint": speaker.model_fingerprint,
            "speaker_fingerprint": speaker.fingerprint,
            "prompt_name": speaker.prompt_name,
            "precision": speaker.precision,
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
        """For each box, a draft: its row without an expression, and then one with each. Which
        of them is written is known only when its neighbours' expressions are.
        """
        if self.detected:
            referents = [*map(self.detected.completed, referents)]
        stimuli = open_stimuli(referents)
        labels = self.labeller.write(stimuli)
        for referent, label in zip(referents, labels, strict=True):
            read = [expression.description for expression in label.expressions]
            self.job.check_finite(referent, [*filter(None, read)])
        results: Sequence[ListenerResult | None] = [None] * len(labels)
        if self.job.listener:
            texts = [[expression.text for expression in label.expressions] for label in labels]
            results = self.job.listener.hear(referents, texts)
        file_digest = cache(lambda path: digest(read_image_bytes(path)))
        drafts = []
        for stimulus, label, result in zip(stimuli, labels, results, strict=True):
            blank = self._blank_row(
                split, stimulus, file_digest(stimulus.referent["image"]["path"])
            )
            drafts.append(
                _draft(blank, label, result, self._flags(stimulus.referent, label.is_doubted))
            )
        return {"rows": _drafts_table(drafts)}

    def _blank_row(self, split: str, stimulus: Stimulus, file_digest: str) -> GeneratedRow:
        """Of the two digests, the pixels outlast a change of metadata, the file one of decoders."""
        referent, path = stimulus.referent, stimulus.referent["image"]["path"]
        columns = "ref_id", "image_id", "ann_id", "width", "height", "bbox", "category"
        further = "detector_score", "question", "partitions"
        keys = {name: value for name, value in referent.items() if name in (*columns, *further)}
        if outline := outline_of({"ann_id": referent.get("ann_id")}, referent):
            keys["segmentation"] = json.loads(outline)
        if images := referent.get("images"):
            keys["images"] = [image["path"] for image in images]
        keys |= {"image": path, **self._about_split(split, referent), **self.about}
        if Path(path).is_relative_to(cache_folder("sources")):  # embedded in its dataset
            keys |= {"image": Path(path).name, "unpacked_image": path, "source": self.source}
        keys |= {"dataset": self.job.selection.name, "split": split}
        keys |= {"file_digest": file_digest, "pixel_digest": stimulus.picture.pixel_digest}
        keys |= dict.fromkeys(("expression", "log_prob", "confidence"))
        return ItemRow.model_validate(keys, extra="forbid")

    def _about_split(self, split: str, referent: Referent) -> dict[str, Any]:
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


def _draft(
    blank: GeneratedRow, label: BoxLabel, result: ListenerResult | None, flags: list[str]
) -> list[GeneratedRow]:
    rows = [blank.changed(flags=label.box_flags + flags, reason=label.reason)]
    for index, (text, of_words, description, sureness) in enumerate(label.expressions):
        is_unknown = bool(result and result.unknown and result.unknown[index])
        keys: dict[str, Any] = {
            "expression": text,
            "flags": [*of_words, *["listener_unknown_words"] * is_unknown, *flags],
        }
        if description:
            counted = max(1, sum(word.is_counted for word in description.words))
            keys["log_prob"] = description.log_prob
            keys["confidence"] = math.exp(description.log_prob / counted)
        if sureness is not None:
            keys["sureness"] = [sureness]
        if result:
            keys |= {
                "listener_candidates": len(result.boxes),
                **verdict_keys(result.verdicts[index]),
            }
        rows.append(blank.changed(**keys))
    return rows


def _drafts_table(drafts: Sequence[list[GeneratedRow]]) -> pa.Table:
    texts = [json.dumps([row.to_dict() for row in draft]) for draft in drafts]
    keys = [[*map(_expression_key, draft[1:])] for draft in drafts]
    return pa.table({"json": texts, "keys": pa.array(keys, pa.list_(pa.int64()))})


def _expression_key(row: GeneratedRow) -> int:
    """Equal for two referents of one image that are called the same."""
    text = json.dumps([row.image_id, plain_words(row.expression or "")])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _finished_rows(chunks: Chunks, is_verified: bool) -> Iterator[GeneratedRow]:
    """Neighbours can lie anywhere in the data, so a first pass holds eight bytes of each text."""
    lists = (keys for table in chunks.tables("rows") for keys in table["keys"].to_pylist())
    every_key = np.fromiter((key for keys in lists for key in keys), np.int64)
    distinct, counts = np.unique(every_key, return_counts=True)
    for table in chunks.tables("rows"):
        for text, keys in zip(table["json"].to_pylist(), table["keys"].to_pylist(), strict=True):
            blank, *rows = map(ItemRow.model_validate, json.loads(text))
            is_shared = counts[np.searchsorted(distinct, keys)] > 1
            if is_verified:
                pairs = zip(rows, is_shared, strict=True)
                yield _verified_row(blank, [row for row, shared in pairs if not shared])
            else:
                is_answer = rows[0].question is not None  # which need single nothing out
                rows[0].flags += ["same_as_neighbour"] * bool(is_shared[0] and not is_answer)
                yield rows[0]


def _verified_row(blank: GeneratedRow, kept: list[GeneratedRow]) -> GeneratedRow:
    return (kept[0] if kept else blank).changed(
        expressions=[row.expression for row in kept],
        sureness=[sureness for row in kept for sureness in row.sureness or ()],
        reason=None if kept else blank.reason or "shared",
    )


def _training_split(spec: DataSpec) -> Selection:
    selection = select(spec, default="train", need_sentences=False, segmentations=True)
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
        held_out = sound_images(replace(spec, splits=names), is_held_out)
    except InputError as error:
        raise InputError(
            f"{', '.join(names)} must be read too, to keep its pictures from a trainer. {error}"
        ) from None
    return leaks(
        ImageInSplit(path, size, image_key({"image": path}, selection.from_coco), split)
        for split, path, size in dict.fromkeys((*described, *held_out))
    )


def _short(name: str) -> str:
    """Cards print it, and a folder's path is its owner's business."""
    return Path(name).resolve().name if Path(name).is_dir() else name


@dataclass
class _Tally:
    boxes: int = 0
    expressions: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    def add(self, row: GeneratedRow) -> GeneratedRow:
        self.boxes += 1
        self.expressions += 1 if row.expressions is None else len(row.expressions)
        self.flags.update(row.flags)
        self.reasons.update(filter(None, [row.reason]))
        return row


def _report(tally: _Tally, path: Path, is_verified: bool) -> None:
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
