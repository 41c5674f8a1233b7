"""The rows of `refexp generate`: as a batch leaves them, and finished once all are known."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pyarrow as pa

from dataset_scripts.records import Referent
from modeling_reg.core.cache import cache_folder
from modeling_reg.jobs.chunks import Chunks
from modeling_reg.labelling.review.rows import plain_words
from modeling_reg.listeners.base import ListenerResult

if TYPE_CHECKING:  # an output is checked without torch
    from modeling_reg.labelling.verify.writer import Said

Row = dict[str, Any]


def about_box(referent: Referent, source: str) -> Row:
    """An image that a dataset embeds is unpacked into the cache, and that place is not its name."""
    path = referent["image"]["path"]
    is_unpacked = Path(path).is_relative_to(cache_folder("sources"))
    return {
        **{column: referent[column] for column in ("ref_id", "image_id", "ann_id")},
        "image": Path(path).name if is_unpacked else path,
        **({"unpacked_image": path, "source": source} if is_unpacked else {}),
        **{column: referent[column] for column in ("width", "height", "bbox", "category")},
        **({"detector_score": referent["detector_score"]} if "detector_score" in referent else {}),
    }


def about_words(said: "Said") -> Row:
    log_prob = said.description.log_prob
    counted = sum(word.is_counted for word in said.description.words)
    return {
        "expression": said.text,
        "log_prob": log_prob,
        "confidence": math.exp(log_prob / max(1, counted)),
        "flags": list(said.description.flags),
    } | ({} if said.sureness is None else {"sureness": said.sureness})


def add_hearing(words: Sequence[Row], hearing: ListenerResult) -> None:
    for own, verdict, unknown in zip_longest(words, hearing.verdicts, hearing.unknown):
        own["listener_candidates"] = len(hearing.boxes)
        own["listener_probability"], own["listener_correct"] = verdict or (None, None)
        own["flags"] += ["listener_unknown_words"] * bool(unknown)


@dataclass
class Draft:
    """Which expression leads a row is known only when its neighbours' are."""

    box: Row
    words: list[Row]
    unsaid: Row  # in place of the words, if none are left
    run: Row
    flags: list[str]  # besides those of the words


def drafts_table(drafts: Sequence[Draft]) -> pa.Table:
    keys = [[_wording_key(one.box, own["expression"]) for own in one.words] for one in drafts]
    texts = [json.dumps(vars(one)) for one in drafts]
    return pa.table({"json": texts, "wordings": pa.array(keys, pa.list_(pa.int64()))})


def _wording_key(box: Row, expression: str) -> int:
    """Equal for two referents of one image that are called the same."""
    text = json.dumps([box["image_id"], plain_words(expression)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


@dataclass
class Tally:
    boxes: int = 0
    expressions: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    def add(self, row: Row) -> None:
        self.boxes += 1
        self.expressions += len(row.get("expressions", [row["expression"]]))
        self.flags.update(row["flags"])
        self.reasons.update(filter(None, [row.get("reason")]))


def finished_rows(chunks: Chunks, is_verified: bool, tally: Tally) -> Iterator[Row]:
    """Neighbours can lie anywhere in the data, so a first pass holds eight bytes of each text."""
    lists = (own for table in chunks.tables("rows") for own in table["wordings"].to_pylist())
    keys = np.fromiter((key for own in lists for key in own), np.int64)
    distinct, counts = np.unique(keys, return_counts=True)
    for table in chunks.tables("rows"):
        for text, own in zip(table["json"].to_pylist(), table["wordings"].to_pylist(), strict=True):
            draft, shared = Draft(**json.loads(text)), counts[np.searchsorted(distinct, own)] > 1
            row = _verified(draft, shared) if is_verified else _unverified(draft, shared)
            tally.add(row)
            yield row


def _joined(draft: Draft, words: Row) -> Row:
    return draft.box | words | {"flags": words["flags"] + draft.flags} | draft.run


def _unverified(draft: Draft, shared: np.ndarray) -> Row:
    row = _joined(draft, draft.words[0])
    row["flags"] += ["same_as_neighbour"] * bool(shared[0])
    return row


def _verified(draft: Draft, shared: np.ndarray) -> Row:
    kept = [own for own, is_shared in zip(draft.words, shared, strict=True) if not is_shared]
    lists = {
        "expressions": [own["expression"] for own in kept],
        "sureness": [own["sureness"] for own in kept],
        "reason": None if kept else draft.unsaid["reason"] or "shared",
    }
    return _joined(draft, (kept[0] if kept else draft.unsaid) | lists)


def write_lines(rows: Iterable[Row], file: TextIO) -> None:
    file.writelines(f"{json.dumps(row)}\n" for row in rows)


def write_refer(rows: Iterable[Row], file: TextIO) -> None:
    """What the evaluation notebook of lichengunc/refer loads."""
    file.write('{"predictions": [')
    for index, row in enumerate(rows):
        item = json.dumps({"ref_id": row["ref_id"], "sent": row["expression"] or ""})
        file.write(f"{',' if index else ''}\n{item}")
    file.write("\n]}\n")
