"""Scores of a predictions file: per split and pooled, with intervals, and beside a baseline."""

import codecs
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dataset_scripts.readers.text import text_encoding
from dataset_scripts.sources import select, select_quietly
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.listening import JUDGES_ITSELF, listener_cautions
from modeling_reg.core.errors import InputError
from modeling_reg.jobs.listening import about_listener
from modeling_reg.jobs.score_listener import hear_splits, listener_result
from modeling_reg.listeners.loading import open_listener
from modeling_reg.metrics.diversity import diversity
from modeling_reg.metrics.markers import marker_note
from modeling_reg.metrics.matching import Gold, Splits, match, referent_rows
from modeling_reg.metrics.predictions import read_predictions
from modeling_reg.metrics.scoring import Scores, aggregate, fewest_sentences, pool, score
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.text.language import checked_language, language_of
from modeling_reg.text.tokenizer import tokenize

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Part:
    """The referents of one split that are scored, and what the system and the baseline say."""

    referents: list[Gold]
    expressions: list[str]
    scores: Scores
    # The system and the baseline on the referents that both cover, with those referents.
    paired: tuple[list[Gold], Scores, Scores] | None = None


def score_file(
    path: Path,
    spec: DataSpec,
    *,
    protocol: str = "default",
    baseline: Path | None = None,
    meteor: bool = True,
    listener: str | None = None,
    listening: SpeakerOptions | None = None,
    seed: int = 0,
    language: str | None = None,
) -> dict[str, Any]:
    """What `refexp score --json` prints: the pooled result, and each split's under "splits"."""
    language = checked_language(language)
    with text_encoding(spec.encoding):
        predictions = read_predictions(path)
        other = read_predictions(baseline) if baseline else None
    whole = replace(spec, limit=None)  # coverage and `original` refer to the whole split
    selection = select(whole, need_images=False)
    splits = referent_rows(selection)

    @cache
    def all_splits() -> Splits:
        if set(selection.available) <= set(splits):
            return splits
        return referent_rows(select_quietly(replace(whole, splits=()), "all"))

    ours = match(predictions, selection, all_splits, bool(spec.splits))
    theirs = match(other, selection, all_splits, bool(spec.splits)) if other else None
    if spec.encoding:
        sentences = (s for part in splits.values() for r in part for s in r["sentences"])
        _refuse_garbled(spec.source, sentences, spec.encoding)
        for file in filter(None, (predictions, other)):
            _refuse_garbled(file.path, (row.expression for row in file.rows), spec.encoding)
    notes: list[str] = []
    chosen = {}
    for split, referents in splits.items():
        wanted = referents[: spec.limit]
        covered = [r for r in wanted if r["row"] in ours[split] and r["sentences"]]
        notes += _notes(split, wanted, covered, ours[split])
        if covered:
            chosen[split] = covered
        elif spec.splits:
            raise InputError(_nothing_to_score(path, selection.name, {split: wanted}))
    if not chosen:
        raise InputError(_nothing_to_score(path, selection.name, splits))

    if seen := sum(row.in_training and row.split in (None, *chosen) for row in predictions.rows):
        notes.append(
            f"{seen:,} rows are flagged in_training: the model was trained on their images, so "
            "these are not held-out figures."
        )

    for file in filter(None, (predictions, other)):
        if named := sum(row.use_category and row.split in (None, *chosen) for row in file.rows):
            notes.append(
                f"{named:,} rows of {file.path.name} are flagged use_category: their nouns were "
                "given, so the scores are not comparable with the paper's."
            )

    heard: dict[str, pd.DataFrame] = {}
    if listener is not None:
        judge = open_listener(replace(listening or SpeakerOptions(), model=listener), selection)
        heard = hear_splits(judge, spec, chosen, ours, theirs)
        rows = [*predictions.rows, *(other.rows if other else ())]
        rerankers = {row.rerank_fingerprint for row in rows} - {None}
        facts = about_listener(judge, [*{row.model_fingerprint for row in rows}, *rerankers])

    if meteor and not language:  # from all splits, so that they agree
        language = language_of(s for part in splits.values() for r in part for s in r["sentences"])

    def scores_of(split: str, referents: list[Gold], texts: Mapping[int, str]) -> Scores:
        rows = (other if other and texts is not ours[split] else predictions).rows
        sentences = [referent["sentences"] for referent in splits[split]]
        return score(
            [texts[referent["row"]] for referent in referents],
            [referent["sentences"] for referent in referents],
            dataset=selection.name,
            split=split,
            total=sum(map(bool, sentences)),
            protocol=protocol,
            meteor=meteor,
            fewest=fewest_sentences(sentences),
            language=language,
            prompt="+".join(sorted({row.prompt_name for row in rows if row.prompt_name})) or None,
            precision="+".join(sorted({row.precision for row in rows if row.precision})) or None,
        )

    parts = {}
    for split, referents in chosen.items():
        scores, paired = scores_of(split, referents, ours[split]), None
        if theirs is not None:
            # CIDEr's word weights come from the referents scored, so both get the same ones.
            both = [referent for referent in referents if referent["row"] in theirs[split]]
            if not both:
                raise InputError(
                    f"{baseline} and {path} have no referent of {split} in common. "
                    "Choose a --split that both cover."
                )
            own = scores
            if len(both) < len(referents):
                own = scores_of(split, both, ours[split])
                notes.append(
                    f"{split}: the comparison uses the {len(both):,} of these "
                    f"{len(referents):,} referents that the baseline covers too."
                )
            compared = [theirs[split][referent["row"]] for referent in both]
            if note := marker_note(compared, "baseline's expressions"):
                notes.append(f"{split}: {note}")
            paired = both, own, scores_of(split, both, theirs[split])
        parts[split] = Part(referents, [ours[split][r["row"]] for r in referents], scores, paired)

    by_split = {split: _result([part], seed) for split, part in parts.items()}
    pooled = _result(list(parts.values()), seed) if len(parts) > 1 else by_split[next(iter(parts))]
    notes += pooled["notes"]
    if heard:
        for split, table in heard.items():
            by_split[split]["listener"] = facts | listener_result(table, seed)
        everything = pd.concat(heard.values())
        pooled["listener"] = facts | listener_result(everything, seed)
        notes += [JUDGES_ITSELF] * bool(facts["judges_itself"]) + listener_cautions(everything)
    for note in notes:
        logger.warning(note)
    return {**pooled, "notes": notes, "splits": by_split, "format_version": FORMAT_VERSION}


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
    split: str, wanted: list[Gold], covered: list[Gold], expressions: Mapping[int, str]
) -> list[str]:
    silent = sum(not referent["sentences"] for referent in wanted)
    empty = sum(not tokenize(expressions[referent["row"]]) for referent in covered)
    notes = {
        f"referents without sentences are left out ({silent:,} of {len(wanted):,})": silent,
        "the predictions cover none of this split, so it is left out": (
            not covered and silent < len(wanted)
        ),
        f"empty expressions are scored as wrong ({empty:,} of {len(covered):,})": empty,
    }
    return [f"{split}: {note}." for note, applies in notes.items() if applies]


def _nothing_to_score(path: Path, name: str, splits: Splits) -> str:
    where = f"{name} {' or '.join(splits)}"
    if not any(referent["sentences"] for referents in splits.values() for referent in referents):
        return f"No referent of {where} has sentences to score against. Give data that has them."
    return f"{path} covers no referent of {where} that has sentences. Check --split and --limit."


def _result(parts: Sequence[Part], seed: int) -> dict[str, Any]:
    scores = pool([part.scores for part in parts])
    images = [referent["image_id"] for part in parts for referent in part.referents]
    draws = _draws(Bootstrap(images, seed=seed), images, scores)
    result = {
        **scores.to_dict(),
        "referents": scores.signature.covered,
        "intervals": {name: _interval(values) for name, values in draws.items()},
        **diversity([text for part in parts for text in part.expressions], images),
    }
    if pairs := [part.paired for part in parts if part.paired]:
        result["baseline"] = _comparison(pairs, seed)
    return result


def _comparison(pairs: list[tuple[list[Gold], Scores, Scores]], seed: int) -> dict[str, Any]:
    referents, own, other = zip(*pairs, strict=True)
    images = [referent["image_id"] for part in referents for referent in part]
    bootstrap, baseline = Bootstrap(images, seed=seed), pool(other)
    ours, theirs = _draws(bootstrap, images, pool(own)), _draws(bootstrap, images, baseline)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = ours["cider"] / theirs["cider"]
    return {
        **baseline.to_dict(),
        "referents": len(images),
        "difference": {name: estimate(ours[name] - theirs[name])._asdict() for name in ours},
        "cider_ratio": estimate(ratio)._asdict(),
    }


def _draws(bootstrap: Bootstrap, images: list[int], scores: Scores) -> dict[str, np.ndarray]:
    return bootstrap.apply(images, partial(aggregate, scores.items))


def _interval(draws: np.ndarray) -> list[float | None] | None:
    _, low, high = estimate(draws)
    return None if low is None else [low, high]
