"""An expression for every referent of a dataset, written as a predictions file."""

from __future__ import annotations

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa

from dataset_scripts.images.finder import IMAGE_SUFFIXES
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.atomic import atomic_file
from dataset_scripts.store.cache import cache_folder
from dataset_scripts.store.outputs import refuse_existing, refuse_inputs, with_contents
from modeling_reg import __version__
from modeling_reg.analysis.listening import JUDGES_ITSELF
from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.decoding.hearing import Hearing
from modeling_reg.describer import Describer, Settings
from modeling_reg.metrics.tokenizer import tokenize
from modeling_reg.model.errors import InputError
from modeling_reg.model.extra_partitions import load_plugins
from modeling_reg.model.files import as_stored
from modeling_reg.runs.chunks import Chunks, run_chunks
from modeling_reg.runs.listening import load_listener
from modeling_reg.runs.processes import join_processes

logger = logging.getLogger(__name__)

Row = dict[str, Any]
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".zip", *IMAGE_SUFFIXES)


def generate_file(
    spec: DataSpec,
    output: Path,
    settings: Settings,
    *,
    model: str | None = None,
    listener: str | None = None,
    device: str | None = None,
    batch_size: int = 16,
    output_format: str = "jsonl",
    plugins: Sequence[Path] = (),
    overwrite: bool = False,
) -> None:
    """Write `output` whole, once every referent is described. Until then the work is kept beside
    it, and the same call continues from there.
    """
    if listener is not None and output_format == "refer":
        raise InputError("--format refer has no place for what --listener adds. Leave one out.")
    processes = join_processes(device)
    inputs = [spec.source, spec.images, *plugins, *with_contents(model, listener)]
    processes.from_main(lambda: _check_output(output, inputs, overwrite))
    load_plugins(plugins)
    describer = Describer.load(model, processes.device)
    describer.check(settings)
    selection = select(spec)
    processes.from_main(lambda: refuse_inputs(output, selection.inputs()))
    style = describer.style_for(settings.style, selection.name)
    settings = replace(settings, methods=(), style=style)
    if len(describer.config.styles) > 1:
        logger.info(f"Style: {style} (--style chooses from {', '.join(describer.config.styles)}).")
    judge = None if listener is None else load_listener(listener, selection, processes.device)
    judges_itself = judge is not None and judge.fingerprint == describer.fingerprint
    if judges_itself:
        logger.warning(f"Warning: {JUDGES_ITSELF}")

    trained = describer.trained_images()

    def work(split: str, referents: list[Row]) -> dict[str, pa.Table]:
        descriptions = describer.describe(referents, settings)
        rows: list[dict[str, Any]] = [
            {"dataset": selection.name, "split": split, **_row(*pair)}
            | {"model_fingerprint": describer.fingerprint}
            for pair in zip(referents, descriptions, strict=True)
        ]
        for row, referent in zip(rows, referents, strict=True):
            if trained and image_key(referent, selection.from_coco) in trained:
                row["flags"].append("in_training")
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

    identity = {
        "dataset": selection.name,
        "data": selection.fingerprint,
        "model": describer.fingerprint,
        "listener": judge and judge.fingerprint,
        "plugins": [
            hashlib.sha256(as_stored(path).read_bytes()).hexdigest()[:16] for path in plugins
        ],
        "refexp version": __version__,
        **asdict(settings),
    }
    chunks = run_chunks(
        selection.splits,
        work,
        folder=output.with_name(f"{output.name}.unfinished"),
        identity=identity,
        batch_size=batch_size,
        label="Describing",
        restart=overwrite,
    )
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


def _check_output(output: Path, inputs: Sequence[str | Path | None], overwrite: bool) -> None:
    if not output.is_dir():
        refuse_inputs(output, inputs)
    if output.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"--output {output}: the file holds JSON. End its name in .jsonl or .json."
        )
    refuse_existing(output, overwrite)


def _row(referent: Row, description: Description) -> Row:
    log_prob = description.log_prob
    if not math.isfinite(log_prob):
        raise InputError(
            f"The model gives ref_id {referent['ref_id']} a log-probability of {log_prob}, so its "
            "weights are damaged or its training diverged. Choose another --model."
        )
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
