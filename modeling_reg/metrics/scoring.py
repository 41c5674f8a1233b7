"""All scores of a set of expressions: statistics per item first, corpus scores from their sums."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from modeling_reg import __version__
from modeling_reg.core.errors import InputError
from modeling_reg.metrics import bleu
from modeling_reg.metrics.cider import CiderScorer
from modeling_reg.metrics.meteor import STATISTICS as METEOR_STATISTICS
from modeling_reg.metrics.meteor import MeteorUnavailable, meteor_from_sums, meteor_statistics
from modeling_reg.metrics.rouge import rouge_l
from modeling_reg.metrics.special_tokens import marker_note
from modeling_reg.text.language import ENGLISH, checked_language, language_of
from modeling_reg.text.tokenizer import TOKENIZER, tokenizer_name

LABELS = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
}
PREFIX = "stat_"
STATISTICS = ("count", *bleu.STATISTICS, "cider", "rouge_l", *METEOR_STATISTICS)
_NOT_ENGLISH = (
    "METEOR is unavailable: its stems, synonyms and paraphrases are English, and the language of "
    "these sentences is '{}'. If they are English, pass --language en."
)

PROMPTED = (
    "Word overlap misjudges prompted models: they answer in sentences, and a right answer may "
    "share no word with the references. Judge them with a --listener as well."
)


UNKNOWN_TOTAL = -1  # of a split that was streamed


@dataclass(frozen=True)
class Signature:
    """What a score was computed on. Two scores are comparable where their signatures agree."""

    dataset: str
    split: str
    covered: int
    total: int
    references: str  # "all" or "first-N"
    pooled: bool = False
    tokenizer: str = TOKENIZER
    prompt: str | None = None  # its name, where a prompted model wrote the expressions
    precision: str | None = None  # in which they were written. float32 is not printed

    def __str__(self) -> str:
        total = "?" if self.total < 0 else self.total
        precision = "" if self.precision in (None, "float32") else f"|precision:{self.precision}"
        return (
            f"dataset:{self.dataset}|split:{self.split}|referents:{self.covered}/{total}"
            f"|references:{self.references}{'|idf:per-split' if self.pooled else ''}"
            f"|tokenizer:{self.tokenizer}{f'|prompt:{self.prompt}' if self.prompt else ''}"
            f"{precision}|version:{__version__}"
        )


@dataclass(frozen=True, eq=False)
class Scores:
    """`items` has a row for each expression. One without references has a `stat_count` of 0."""

    items: pd.DataFrame
    signature: Signature
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Each score ×100, or None where it is undefined, with the signature and the notes."""
        values = aggregate(self.items, np.ones((1, len(self.items))))
        return {
            **{name: None if np.isnan(v[0]) else float(v[0]) for name, v in values.items()},
            "signature": str(self.signature),
            "notes": list(self.notes),
        }


def aggregate(items: pd.DataFrame, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each corpus score (×100, NaN if undefined) for each row of `weights` [resamples, items].

    CIDEr keeps the word weights of the references that `items` was scored against.
    """
    values = items[[PREFIX + name for name in STATISTICS]].to_numpy(dtype=float, na_value=np.nan)
    missing = np.isnan(values) & (values[:, :1] > 0)
    totals = weights @ np.nan_to_num(values)  # [resamples, statistics]
    if missing.any():
        totals[weights @ missing > 0] = np.nan
    sums = dict(zip(STATISTICS, totals.T, strict=True))
    count = np.where(sums["count"] > 0, sums["count"], np.nan)
    scores = {
        "bleu1": 100 * bleu.bleu_from_sums(sums, 1),
        "bleu2": 100 * bleu.bleu_from_sums(sums, 2),
        "cider": sums["cider"] / count,
        "meteor": 100 * meteor_from_sums(sums),
        "rouge_l": sums["rouge_l"] / count,
    }
    return {name: np.where(np.isnan(count), np.nan, value) for name, value in scores.items()}


def fewest_sentences(references: Iterable[Sequence[str]]) -> int:
    """The n of the `original` protocol. Referents without sentences do not count."""
    return min((len(item) for item in references if len(item)), default=0)


def score(
    expressions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    dataset: str,
    split: str,
    total: int | None = None,
    protocol: str = "default",
    meteor: bool = True,
    fewest: int | None = None,
    language: str | None = None,
    prompt: str | None = None,
    precision: str | None = None,
) -> Scores:
    """Score each expression against the sentences of its referent.

    Where these are only a part of the split, `total` is the number of its referents that have
    sentences, and `fewest` its `fewest_sentences`, which the `original` protocol needs.
    Without a `language`, it is told from the text.
    """
    if protocol not in ("default", "original"):
        raise InputError(f"Unknown protocol '{protocol}'. Choose default or original.")
    if len(expressions) != len(references) or any(isinstance(item, str) for item in references):
        raise InputError("Give one list of reference sentences for each expression.")
    first = (fewest or fewest_sentences(references)) if protocol == "original" else None
    scored = {
        position: (expression, list(item)[:first])
        for position, (expression, item) in enumerate(zip(expressions, references, strict=True))
        if len(item)
    }
    total = len(scored) if total is None else total
    predicted = [expression for expression, _ in scored.values()]
    wanted = [sentence for _, item in scored.values() for sentence in item]
    used, tokenizer = f"first-{first}" if first else "all", tokenizer_name([*predicted, *wanted])
    signature = Signature(
        dataset, split, len(scored), total, used, False, tokenizer, prompt, precision
    )
    notes = _coverage_notes(signature, left_out=len(expressions) - len(scored))
    notes += [PROMPTED] * bool(prompt)
    for checked, what in ((predicted, "expressions"), (wanted, "reference sentences")):
        if note := marker_note(checked, what):
            notes.append(f"{split}: {note}")
    language = checked_language(language)
    if meteor:
        language = language or language_of(wanted) or language_of(predicted) or ENGLISH
        meteor = language == ENGLISH
        notes += [] if meteor else [_NOT_ENGLISH.format(language)]

    items = pd.DataFrame(np.nan, index=range(len(expressions)), columns=list(STATISTICS))
    items["count"] = 0.0
    if scored:
        rows = list(scored)
        texts, sentences = zip(*scored.values(), strict=True)
        scorer = CiderScorer(sentences)
        items.loc[rows, ["count", *bleu.STATISTICS, "cider", "rouge_l"]] = [
            [1, *bleu.bleu_statistics(text, item), scorer.score(text, i), 100 * rouge_l(text, item)]
            for i, (text, item) in enumerate(scored.values())
        ]
        try:
            if meteor:
                items.loc[rows, list(METEOR_STATISTICS)] = meteor_statistics(texts, sentences)
        except MeteorUnavailable as error:
            notes.append(str(error))
    return Scores(items.add_prefix(PREFIX), signature, tuple(notes))


def _coverage_notes(signature: Signature, left_out: int) -> list[str]:
    split, covered, total = signature.split, signature.covered, signature.total
    notes = []
    if left_out:
        notes.append(f"{split}: referents without sentences are left out ({left_out:,}).")
    if covered < total or total == UNKNOWN_TOTAL:
        part = f"{covered:,} of {total:,}" if total > 0 else f"the first {covered:,}"
        notes.append(
            f"{split}: only {part} referents are covered, so these scores are "
            "not comparable with those of the whole split."
        )
    if covered == 1:
        notes.append(
            f"{split}: CIDEr is undefined for one referent, because it weighs a word by how few "
            "referents have it."
        )
    return notes


def pool(parts: Sequence[Scores]) -> Scores:
    """Several splits as one. Each keeps its own references and CIDEr word weights, so that the
    pooled CIDEr is the mean of the splits', weighted by their referents.
    """
    if len(parts) == 1:
        return parts[0]
    signatures = [part.signature for part in parts]
    references = [signature.references for signature in signatures]
    signature = replace(
        signatures[0],
        split="+".join(signature.split for signature in signatures),
        covered=sum(signature.covered for signature in signatures),
        total=sum(signature.total for signature in signatures),
        references="+".join(references) if len(set(references)) > 1 else references[0],
        pooled=True,
        tokenizer=min(signatures, key=lambda s: (s.tokenizer == TOKENIZER, s.tokenizer)).tokenizer,
    )
    notes = dict.fromkeys(note for part in parts for note in part.notes)
    return Scores(
        pd.concat([part.items for part in parts], ignore_index=True), signature, tuple(notes)
    )
