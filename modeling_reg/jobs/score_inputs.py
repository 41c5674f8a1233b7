"""What `refexp score` reads: the referents, and what a system and its baseline say of them."""

import codecs
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from dataset_scripts.readers.text import text_encoding
from dataset_scripts.sources import Selection, select, select_quietly
from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.metrics.blind import blind_expressions
from modeling_reg.metrics.matching import ReferenceRow, Splits, match, referent_rows
from modeling_reg.metrics.predictions import Prediction, Predictions, read_predictions
from modeling_reg.text.tokenizer import tokenize


@dataclass(frozen=True)
class System:
    name: str
    expressions: Mapping[str, Mapping[int, str]]  # by split, and by the referent's `row`
    rows: Sequence[Prediction] = ()  # of its file

    def covers(self, split: str, referents: Iterable[ReferenceRow]) -> list[ReferenceRow]:
        return [referent for referent in referents if referent["row"] in self.expressions[split]]

    def says(self, split: str, referents: Iterable[ReferenceRow]) -> list[str]:
        return [self.expressions[split][referent["row"]] for referent in referents]


@dataclass(frozen=True)
class ScoreInputs:
    dataset: str
    splits: Splits  # whole, whatever --limit is
    covered: Splits  # the referents that have an expression, and something to score it by
    system: System
    baseline: System | None
    notes: list[str]
    match: Callable[[Predictions], dict[str, dict[int, str]]]  # another file to these referents

    @property
    def chosen(self) -> Splits:
        """For all but naming: the covered referents with sentences, or all where none has any."""
        return {split: with_sentences(part) or part for split, part in self.covered.items()}


def with_sentences(referents: Iterable[ReferenceRow]) -> list[ReferenceRow]:
    return [referent for referent in referents if referent["sentences"]]


def read_inputs(path: Path, options: ScoreOptions) -> ScoreInputs:
    spec = options.data
    with text_encoding(spec.encoding):
        files = [read_predictions(file) for file in (path, options.baseline_file) if file]
    whole = replace(spec, limit=None)  # coverage and `original` refer to the whole split
    selection = select(whole, need_images=False)
    selection.require_boxes("`refexp score`")
    splits = referent_rows(selection, "category", "objects", "width", "height")

    @cache
    def all_splits() -> Splits:
        if set(selection.available) <= set(splits):
            return splits
        return referent_rows(select_quietly(replace(whole, splits=()), "all"))

    matched = partial(
        match, selection=selection, all_splits=all_splits, is_split_named=bool(spec.splits)
    )
    system, *others = (System(file.path.name, matched(file), file.rows) for file in files)
    if spec.encoding:
        sentences = (s for part in splits.values() for r in part for s in r["sentences"])
        _refuse_garbled(spec.source, sentences, spec.encoding)
        for file in files:
            _refuse_garbled(file.path, (row.expression for row in file.rows), spec.encoding)
    notes, covered = [], {}
    for split, referents in splits.items():
        wanted = referents[: spec.limit]
        scorable = wanted if options.clicks else list(filter(_can_be_scored, wanted))
        scored = system.covers(split, scorable)
        notes += _notes(split, wanted, len(scorable), system.says(split, scored))
        if scored:
            covered[split] = scored
        elif spec.splits:
            raise InputError(_nothing_to_score(path, selection.name, {split: wanted}))
    if not covered:
        raise InputError(_nothing_to_score(path, selection.name, splits))
    baseline = others[0] if others else None
    if options.baseline and not baseline:
        baseline, blind_notes = _blind_baseline(whole, selection, covered)
        notes += blind_notes
    notes += _flag_notes(system, baseline, covered)
    inputs = ScoreInputs(selection.name, splits, covered, system, baseline, notes, matched)
    for split, referents in inputs.chosen.items():
        if baseline and not baseline.covers(split, referents):
            raise InputError(
                f"{options.baseline} and {path} have no referent of {split} in common. "
                "Choose a --split that both cover."
            )
    return inputs


def _blind_baseline(
    spec: DataSpec, selection: Selection, covered: Splits
) -> tuple[System, list[str]]:
    training = []
    if "train" in selection.available:
        train = select_quietly(replace(spec, splits=("train",)))
        training = with_sentences(referent_rows(train, "category", "width", "height")["train"])
    if not training:
        lack = "has no sentences" if "train" in selection.available else "is missing"
        raise InputError(
            f"--baseline blind learns from the sentences of the split train, which {lack} in "
            f"{selection.name}. Give data that has them, or a file of predictions as --baseline."
        )
    texts, notes = blind_expressions(training, [r for part in covered.values() for r in part])
    in_order = iter(texts)
    expressions = {s: {r["row"]: next(in_order) for r in part} for s, part in covered.items()}
    return System("blind", expressions), notes


def _can_be_scored(referent: ReferenceRow) -> bool:
    return bool(referent["sentences"] or referent["category"])


def _refuse_garbled(name: str | Path, texts: Iterable[str], encoding: str) -> None:
    """--encoding holds for all files, though often only one of them is in a legacy code page."""

    def was_utf8(text: str) -> bool:
        try:
            return text.encode(encoding).decode("utf-8") != text
        except UnicodeError:
            return False

    accented = [text for text in texts if not text.isascii()]
    garbled = list(filter(was_utf8, accented))
    if len(garbled) * 2 > len(accented) and not codecs.lookup(encoding).name.startswith("utf"):
        raise InputError(
            f"--encoding {encoding} garbles {name}, as in {garbled[0]!r:.60}. Save every file as "
            "UTF-8, and leave the option out."
        )


def _notes(
    split: str, wanted: list[ReferenceRow], scorable: int, expressions: list[str]
) -> list[str]:
    bare, described = len(wanted) - scorable, len(with_sentences(wanted))
    empty = sum(not tokenize(expression) for expression in expressions)
    notes = {
        f"referents without sentences are left out ({bare:,} of {len(wanted):,})": bare,
        f"referents without sentences ({scorable - described:,} of {len(wanted):,}) count for "
        "naming alone, and for any --clicks": 0 < described < scorable,
        "no referent has sentences, so word overlap is left out": expressions and not described,
        "the predictions cover none of this split, so it is left out": scorable and not expressions,
        f"empty expressions are scored as wrong ({empty:,} of {len(expressions):,})": empty,
    }
    return [f"{split}: {note}." for note, applies in notes.items() if applies]


def _flag_notes(system: System, baseline: System | None, splits: Splits) -> list[str]:
    notes = []
    if seen := sum(row.in_training and row.split in (None, *splits) for row in system.rows):
        notes.append(
            f"{seen:,} rows are flagged in_training: the model was trained on their images, so "
            "these are not held-out figures."
        )
    for file in filter(None, (system, baseline)):
        if named := sum(row.use_category and row.split in (None, *splits) for row in file.rows):
            notes.append(
                f"{named:,} rows of {file.name} are flagged use_category: their nouns were given, "
                "so the scores are not comparable with the paper's, and naming is not the model's."
            )
    return notes


def _nothing_to_score(path: Path, name: str, splits: Splits) -> str:
    where = f"{name} {' or '.join(splits)}"
    if not any(_can_be_scored(referent) for part in splits.values() for referent in part):
        return (
            f"No referent of {where} has sentences to score against, nor a category to name. "
            "Give the data a column `sentences` or `category`."
        )
    return (
        f"{path} covers no referent of {where} that has sentences or a category. "
        "Check --split and --limit."
    )
