"""A review in progress, apart from any page: its boxes in order, and what a decision changes."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_SENTENCE_CHARACTERS
from modeling_reg.inference.flags import FLAGS
from modeling_reg.labelling.options import REASONS, ROW_FLAGS
from modeling_reg.labelling.review.decisions import Correction, Decision, Decisions
from modeling_reg.labelling.review.export import Exporter
from modeling_reg.labelling.review.pictures import FoundPicture
from modeling_reg.labelling.rows import GeneratedRow, is_same_box, plain_words
from modeling_reg.text.nouns import name_of

_MEANINGS = {name: flag.message for name, flag in FLAGS.items()} | ROW_FLAGS
_ROUTINE = {"use_category"}  # says nothing against a row


class Judgement(Correction):
    """All that a person can decide of one box."""

    decisions: list[Decision]


class Search(BaseModel):
    picture: str = ""
    category: str = ""
    words: str = ""
    state: Literal["", "open", "kept", "dropped", "empty", "removed", "flagged"] = ""


class Conflict(InputError):
    """The page that asks has not seen the latest judgement."""

    def __init__(self, latest: Judgement) -> None:
        super().__init__("Not saved: another tab changed this box as shown. Decide again.")
        self.latest = latest


def _least_sure(row: GeneratedRow) -> float:
    """A box without an expression is in no export, so it can do no harm and comes last."""
    least = min((sureness for _, sureness in row.rated_expressions), default=math.inf)
    return least * (row.detector_score or 1)


def _states(judgement: Judgement) -> list[str]:
    if judgement.removed:
        return ["removed"]
    return [decision.state for decision in judgement.decisions if decision.text] or ["empty"]


def _has_terms(text: str, terms: str) -> bool:
    return all(term in text.casefold() for term in terms.casefold().split())


class Review:
    def __init__(self, decisions: Decisions, exporter: Exporter | None) -> None:
        self.rows, self.exporter, self.decisions = decisions.rows, exporter, decisions
        together: dict[tuple[str, str], list[GeneratedRow]] = {}  # also in a file that was sorted
        for row in self.rows:
            together.setdefault((row.split, row.picture_key), []).append(row)
        groups = (sorted(group, key=_least_sure) for group in together.values())
        self.pictures = sorted(groups, key=lambda group: _least_sure(group[0]))
        if not self.pictures:
            raise InputError(
                f"{self.rows.path} has no rows. Give a file that refexp generate wrote."
            )
        if not any(decisions.pictures.has(decisions.pinned(group[0])) for group in self.pictures):
            self.found(0)
        decisions.save()
        self._counts: Counter[str] = Counter()
        self._counted: object = None  # the version of the decisions that `_counts` are of
        self._exported: object = None  # likewise; that of an earlier export is not known

    @property
    def is_exported(self) -> bool:
        self.decisions.refresh()
        return self._exported == self.decisions.version

    def found(self, index: int) -> FoundPicture:
        return self.decisions.pictures.find(self.decisions.pinned(self.pictures[index][0]))

    def _judgement(self, row: GeneratedRow) -> Judgement:
        decided = [Decision(state=e.state, text=e.text) for e in self.decisions.entries(row)]
        return Judgement(**vars(self.decisions.correction(row)), decisions=decided)

    def _counts_in(self, rows: list[GeneratedRow]) -> Counter[str]:
        return Counter(state for row in rows for state in _states(self._judgement(row)))

    def status(self) -> dict[str, Any]:
        if self._counted != self.decisions.version:
            self._counts = self._counts_in([row for group in self.pictures for row in group])
            self._counted = self.decisions.version
        return {
            "name": self.rows.path.name,
            "output": self.exporter and str(self.exporter.output),
            "counts": {name: self._counts[name] for name in ("open", "kept", "dropped", "removed")},
        }

    def search(self, asked: Search) -> dict[str, Any]:
        """Each box that matches: its picture, its number there, and whether it is open."""
        self.decisions.refresh()
        boxes, categories = [], set()
        for index, rows in enumerate(self.pictures):
            for number, row in enumerate(rows):
                judgement = self._judgement(row)
                category, states = judgement.category or row.category or "", _states(judgement)
                categories.add(category)
                if (
                    asked.state in ("", *states, "flagged" * bool({*row.flags} - _ROUTINE))
                    and asked.category in ("", category)
                    and _has_terms(row.image, asked.picture)
                    and _has_terms(" ".join(d.text for d in judgement.decisions), asked.words)
                ):
                    boxes.append((index, number, "open" in states))
        return {"boxes": boxes, "categories": sorted(categories - {""}), "status": self.status()}

    def picture(self, index: int) -> dict[str, Any]:
        self.decisions.refresh()
        size, fault = None, None
        try:
            size = self.found(index).size
        except InputError as error:
            fault = str(error)
        boxes = [
            {
                "bbox": row.bbox,
                "category": row.category,
                "noun": name_of(row.category),
                "detected": row.detector_score,
                "reason": REASONS.get(row.reason or "", row.reason),
                "flags": [_MEANINGS.get(flag, flag) for flag in row.flags],
                "written": row.texts,
                "judgement": self._judgement(row),
            }
            for row in self.pictures[index]
        ]
        about = {"index": index, "name": self.pictures[index][0].image, "size": size}
        return about | {"fault": fault, "boxes": boxes, "status": self.status()}

    def decide(self, index: int, box: int, new: Judgement, seen: Judgement) -> dict[str, Any]:
        """`seen` is how the box stood on the page that decides."""
        rows = self.pictures[index]
        new = _tidied(new, rows[box])
        with self.decisions.locked():
            standing = self._judgement(rows[box])
            if standing not in (seen, new):
                raise Conflict(standing)
            for place, decision in enumerate(new.decisions):
                if decision.state == "kept" and decision != standing.decisions[place]:
                    self._refuse_repeat(rows, rows[box], new, place)
            self.status()
            before = self._counts_in(rows)
            correction = Correction(category=new.category, removed=new.removed)
            self.decisions.decide(rows[box], new.decisions, correction)
            self._counts.update(self._counts_in(rows))
            self._counts.subtract(before)
            self._counted = self.decisions.version
        return {"judgement": self._judgement(rows[box]), "status": self.status()}

    def _refuse_repeat(
        self, rows: list[GeneratedRow], decided: GeneratedRow, new: Judgement, place: int
    ) -> None:
        words = plain_words(new.decisions[place].text)
        for number, row in enumerate(rows):
            judgement = new if row is decided else self._judgement(row)
            for other, decision in enumerate(() if judgement.removed else judgement.decisions):
                is_same = decision.state != "dropped" and plain_words(decision.text) == words
                if is_same and not (other == place and is_same_box(row.bbox, decided.bbox)):
                    raise InputError(f"Box {number + 1} has these words too. Change or drop one.")

    def export(self, reviewed_only: bool | None = None) -> str:
        """Without a choice, it goes by the last one."""
        assert self.exporter
        if reviewed_only is not None:
            self.exporter.export = replace(self.exporter.export, reviewed_only=reviewed_only)
        message = self.exporter.write(self.decisions)
        self._exported = self.decisions.version
        return message


def _tidied(judgement: Judgement, row: GeneratedRow) -> Judgement:
    if len(judgement.decisions) != len(row.texts):
        raise InputError("This page shows other rows than the server has. Load it again.")
    category, *texts = (
        " ".join(text.split())
        for text in (judgement.category or "", *(d.text for d in judgement.decisions))
    )
    if max(map(len, (category, *texts))) > MAX_SENTENCE_CHARACTERS:
        raise InputError(f"Give at most {MAX_SENTENCE_CHARACTERS:,} characters.")
    decisions = []
    for decision, text, (written, _) in zip(judgement.decisions, texts, row.texts, strict=True):
        if decision.state == "kept" and not plain_words(text):
            raise InputError("Write an expression, or drop it.")
        decisions.append(Decision(state=decision.state, text=text or written))
    return Judgement(category=category or None, removed=judgement.removed, decisions=decisions)
