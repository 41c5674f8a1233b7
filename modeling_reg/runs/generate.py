"""An expression for every referent of a dataset, written as a predictions file."""

from __future__ import annotations

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from dataset_scripts.images.finder import IMAGE_SUFFIXES
from dataset_scripts.records import Referent
from dataset_scripts.store.atomic import atomic_file
from dataset_scripts.store.cache import cache_folder
from dataset_scripts.store.outputs import refuse_existing, refuse_inputs
from modeling_reg.analysis.listening import JUDGES_ITSELF
from modeling_reg.attribution.result import Description
from modeling_reg.listeners.hearing import Hearing
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.errors import InputError
from modeling_reg.runs.chunks import Chunks
from modeling_reg.runs.job import Inputs, Job
from modeling_reg.runs.options import JobOptions
from modeling_reg.settings import Settings

logger = logging.getLogger(__name__)

Row = dict[str, Any]
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zip", *IMAGE_SUFFIXES)


def generate_file(
    options: JobOptions, output: Path, settings: Settings, output_format: str = "jsonl"
) -> None:
    """Write `output` whole, once every referent is described."""
    if options.listener is not None and output_format == "refer":
        raise InputError("--format refer has no place for what --listener adds. Leave one out.")
    overwrite = options.overwrite
    job = Job(
        options, output, replace(settings, methods=()), partial(_check_output, output, overwrite)
    )
    speaker, selection, judge = job.speaker, job.selection, job.listener
    judges_itself = judge is not None and judge.model_fingerprint in job.choosers
    if judges_itself:
        logger.warning(f"Warning: {JUDGES_ITSELF}")

    def work(split: str, referents: list[Referent]) -> dict[str, pa.Table]:
        rows: list[Row] = [
            {"dataset": selection.name, "split": split, **_row(referent, description)}
            | {
                "model_fingerprint": speaker.model_fingerprint,
                "speaker_fingerprint": speaker.fingerprint,
            }
            | ({"prompt_name": prompt} if (prompt := speaker.info.prompt) else {})
            | ({"rerank_fingerprint": job.reranker.model_fingerprint} if job.reranker else {})
            for referent, (description,) in zip(
                referents, job.describe(referents, job.settings), strict=True
            )
        ]
        for row, referent in zip(rows, referents, strict=True):
            row["flags"] += ["in_training"] * job.in_training(referent)
        if judge:
            hearings = judge.hear(referents, [[row["expression"]] for row in rows])
            for row, hearing in zip(rows, hearings, strict=True):
                row |= _heard(hearing)
                row["flags"] += ["own_listener"] * judges_itself
                row["flags"] += ["listener_unknown_words"] * any(hearing.unknown)
        columns = {
            "json": [json.dumps(row) for row in rows],
            "wording": pa.array(map(_wording_key, rows), pa.int64()),
        }
        return {"rows": pa.table(columns)}

    chunks = job.run(work, "Describing")
    if chunks is None:
        return
    flags: Counter[str] = Counter()
    with chunks:
        refuse_existing(output, overwrite)  # something may have been put there meanwhile
        write = _write_refer if output_format == "refer" else _write_lines
        with atomic_file(output) as path, path.open("w", encoding="utf-8", newline="\n") as file:
            write(_finished_rows(chunks, flags), file)
        chunks.discard()
    count = sum(map(len, selection.splits.values()))
    flagged = ", ".join(f"{number:,} {flag}" for flag, number in flags.most_common())
    logger.info(
        f"Wrote {count:,} expression{'s' * (count != 1)} to {output}. Flags: {flagged or 'none'}."
    )
    if unknown := flags["listener_unknown_words"]:
        logger.warning(f"Warning: {unknown:,} expressions hold words unknown to the listener.")
    if seen := flags["in_training"]:
        logger.warning(f"Warning: the model was trained on the images of {seen:,} of these rows.")


def _check_output(output: Path, overwrite: bool, inputs: Inputs) -> None:
    if not output.is_dir():
        refuse_inputs(output, inputs)
    if output.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"--output {output}: the file holds JSON. End its name in .jsonl or .json."
        )
    refuse_existing(output, overwrite)


def _row(referent: Referent, description: Description) -> Row:
    log_prob = description.log_prob
    return {
        **{column: referent[column] for column in ("ref_id", "image_id", "ann_id")},
        "image": _image_name(referent["image"]["path"]),
        "bbox": referent["bbox"],
        "expression": description.expression,
        "log_prob": log_prob,
        "confidence": math.exp(log_prob / max(1, len(description.words))),
        "flags": description.flags,
    }


def _heard(hearing: Hearing) -> Row:
    probability, correct = hearing.verdicts[0] or (None, None)
    return {
        "listener_candidates": len(hearing.boxes),
        "listener_probability": probability,
        "listener_correct": correct,
    }


def _image_name(path: str) -> str:
    """An image that a dataset embeds is unpacked into the cache, and that place means nothing."""
    return Path(path).name if Path(path).is_relative_to(cache_folder("sources")) else path


def _wording_key(row: Row) -> int:
    """Equal for two referents of one image that are called the same."""
    text = json.dumps([row["image_id"], tokenize(row["expression"])])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _finished_rows(chunks: Chunks, flags: Counter[str]) -> Iterator[Row]:
    """Neighbours can lie anywhere in the data, so a first pass holds eight bytes of each row."""
    keys = (key for table in chunks.tables("rows") for key in table["wording"].to_pylist())
    distinct, counts = np.unique(np.fromiter(keys, np.int64), return_counts=True)
    for table in chunks.tables("rows"):
        uses = counts[np.searchsorted(distinct, table["wording"].to_numpy())]
        for text, count in zip(table["json"].to_pylist(), uses, strict=True):
            row = json.loads(text)
            if count > 1:
                row["flags"].append("same_as_neighbour")
            flags.update(row["flags"])
            yield row


def _write_lines(rows: Iterable[Row], file: TextIO) -> None:
    file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _write_refer(rows: Iterable[Row], file: TextIO) -> None:
    """What the evaluation notebook of lichengunc/refer loads."""
    file.write('{"predictions": [')
    for index, row in enumerate(rows):
        item = json.dumps({"ref_id": row["ref_id"], "sent": row["expression"]})
        file.write(f"{',' if index else ''}\n{item}")
    file.write("\n]}\n")
