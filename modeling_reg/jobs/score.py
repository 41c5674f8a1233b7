"""Scores of a predictions file: per split and pooled, with intervals, and beside a baseline."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from modeling_reg.analysis.bootstrap import Bootstrap, estimate, p_value
from modeling_reg.analysis.quality import JUDGES_ITSELF, listener_warnings
from modeling_reg.inference.models import load_models
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score_inputs import ScoreInputs, System, read_inputs, with_sentences
from modeling_reg.jobs.score_listener import listen, listener_result
from modeling_reg.jobs.score_people import People
from modeling_reg.metrics.diversity import diversity
from modeling_reg.metrics.matching import ReferenceRow
from modeling_reg.metrics.naming import naming
from modeling_reg.metrics.scoring import LABELS, Scores, aggregate, fewest_sentences, pool, score
from modeling_reg.metrics.special_tokens import marker_note
from modeling_reg.text.language import language_of

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ScoredSplit:
    """One system's statistics on referents of one split."""

    referents: list[ReferenceRow]
    expressions: list[str]
    overlap: Scores  # a row for each of those referents that has sentences
    names: pd.DataFrame  # a row for each referent that naming is asked of, indexed by its image


def score_file(path: Path, options: ScoreOptions) -> dict[str, Any]:
    """`refexp score --json` prints the result of all splits together, and each split's under
    `splits`. Scores are multiplied by 100, and are null where undefined. See
    docs/concepts/scores.md.

    Keys:
        bleu1, bleu2, cider, meteor, rouge_l: The word-overlap scores.
        naming, names_scene, names_absent: The percentages of expressions that name the target,
            another object of the image, or something that is not there.
        intervals, counts: For each score, its 95% interval and the number of referents that it
            rests on.
        vocabulary_size, mean_length: The number of distinct words, and of words in an expression.
        same_as_neighbour: Of the referents that share their image with another, the percentage that
            share their expression too.
        referents, signature, notes: How many were scored, on what, and any cautions.
        listener: With `--listener`, its `accuracy`. Its `baseline` has that of `--baseline`, with
            the `difference` and a `p_value`.
        baseline, people: See below.

    Keys of baseline:
        name, counts, signature, referents: The baseline's own, beside its scores on the referents
            that both systems cover.
        difference, p_values: For each score, yours less the baseline's as `value`, `low` and
            `high`, and its two-sided p-value.
        cider_ratio: Your CIDEr divided by the baseline's, in the same form.

    Keys of people:
        accuracy, in_box, cannot_tell: With `--clicks`, the percentages of hits, of clicks anywhere
            in the target's box, and of "I cannot tell", which is a miss. Each referent counts once.
        chance, chance_anywhere: The accuracy of a random choice among the target and its
            distractors, and of a random click.
        system, referents, clicks, participants: The study's name for the scored file, and what its
            figures rest on.
        others, baseline: The same for the study's other systems, and the `difference` from
            `--baseline` with its `p_value`.
        listener, among_people: The `agreement` and `kappa` of a listener with people (Cohen's), and
            of people with each other (Fleiss's).
    """
    inputs, seed = read_inputs(path, options), options.seed
    people = People(options.clicks, inputs) if options.clicks else None
    listener = load_models(options.models).listener
    listener_info, verdicts = listen(listener, options.data, inputs) if listener else ({}, {})
    notes, language = [*inputs.notes, *(people.notes if people else ())], options.language
    if options.meteor and not language:  # from all splits, so that they agree
        referents = [referent for part in inputs.splits.values() for referent in part]
        language = language_of(s for referent in referents for s in referent["sentences"])

    scored = partial(_scored, inputs, options, language)
    parts, pairs = {}, {}
    for split, referents in inputs.covered.items():
        part = parts[split] = scored(inputs.system, split, referents)
        has_category = [bool(referent["category"]) for referent in referents]
        if untold := part.names["naming"].isna()[has_category].sum():
            notes.append(
                f"{split}: naming leaves out {untold:,} of {len(referents):,} referents, whose "
                "category is no word or whose expression is not English. See --language."
            )
        if inputs.baseline:
            # CIDEr's word weights come from the referents scored, so both get the same ones.
            both = inputs.baseline.covers(split, referents)
            ours = scored(inputs.system, split, both) if len(both) < len(referents) else part
            pairs[split] = ours, scored(inputs.baseline, split, both)
            notes += _comparison_notes(split, part, pairs[split][1])

    def result_of(*splits: str) -> dict[str, Any]:
        result = _result([parts[split] for split in splits], seed)
        if inputs.baseline:
            comparison = _comparison([pairs[split] for split in splits], seed)
            result["baseline"] = {"name": inputs.baseline.name, **comparison}
        if verdicts:
            table = pd.concat([verdicts[split] for split in splits])
            result["listener"] = listener_info | listener_result(table, seed)
        if people:
            result["people"] = people.result(splits, verdicts, seed)
        return result

    by_split = {split: result_of(split) for split in parts}
    pooled = result_of(*parts) if len(parts) > 1 else by_split[next(iter(parts))]
    notes += pooled["notes"]
    if verdicts:
        notes += [JUDGES_ITSELF] * bool(listener_info["judges_itself"])
        notes += listener_warnings(pd.concat(verdicts.values()))
    for note in notes:
        logger.warning(note)
    return {**pooled, "notes": notes, "splits": by_split, "format_version": FORMAT_VERSION}


def _scored(
    inputs: ScoreInputs,
    options: ScoreOptions,
    language: str | None,
    system: System,
    split: str,
    referents: list[ReferenceRow],
) -> ScoredSplit:
    described, whole = with_sentences(referents), inputs.splits[split]
    sentences = [referent["sentences"] for referent in whole]
    overlap = score(
        system.says(split, described),
        [referent["sentences"] for referent in described],
        dataset=inputs.dataset,
        split=split,
        total=sum(map(bool, sentences)),
        protocol=options.protocol,
        meteor=options.meteor and bool(described),
        fewest=fewest_sentences(sentences),
        language=language,
        prompt="+".join(sorted({r.prompt_name for r in system.rows if r.prompt_name})) or None,
        precision="+".join(sorted({r.precision for r in system.rows if r.precision})) or None,
    )
    # A source that does not list the pictures' objects leaves every referent's empty.
    lists_objects = any(referent["objects"] for referent in whole)
    names = naming(
        system.says(split, referents),
        [referent["category"] for referent in referents],
        [referent["sentences"] for referent in referents],
        [[o["category"] for o in r["objects"]] if lists_objects else None for r in referents],
        options.language,
    )
    chosen = described or referents
    return ScoredSplit(
        chosen, system.says(split, chosen), overlap, names.set_axis(_images(referents))
    )


def _comparison_notes(split: str, system: ScoredSplit, baseline: ScoredSplit) -> list[str]:
    notes = [marker_note(baseline.expressions, "baseline's expressions")]
    if len(baseline.names) < len(system.names):
        notes.append(
            f"the comparison uses the {len(baseline.names):,} of these {len(system.names):,} "
            "referents that the baseline covers too."
        )
    return [f"{split}: {note}" for note in notes if note]


def _result(parts: Sequence[ScoredSplit], seed: int) -> dict[str, Any]:
    names = pd.concat([part.names for part in parts])
    draws = _draws(parts, names, seed)
    images = [image for part in parts for image in _images(part.referents)]
    return {
        **_values(parts, names, draws),
        "intervals": {name: _interval(values) for name, values in draws.items()},
        **diversity([text for part in parts for text in part.expressions], images),
    }


def _comparison(pairs: Sequence[tuple[ScoredSplit, ScoredSplit]], seed: int) -> dict[str, Any]:
    system, baseline = zip(*pairs, strict=True)
    system_names, names = (pd.concat([part.names for part in side]) for side in (system, baseline))
    is_untold = system_names.isna().to_numpy() | names.isna().to_numpy()
    system_names, names = system_names.mask(is_untold), names.mask(is_untold)
    system_draws, draws = _draws(system, system_names, seed), _draws(baseline, names, seed)
    differences = {name: system_draws[name] - draws[name] for name in draws}
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = system_draws["cider"] / draws["cider"]
    return {
        **_values(baseline, names, draws),
        "difference": {name: estimate(values)._asdict() for name, values in differences.items()},
        "p_values": {name: p_value(values) for name, values in differences.items()},
        "cider_ratio": estimate(ratio)._asdict(),
    }


def _values(
    parts: Sequence[ScoredSplit], names: pd.DataFrame, draws: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    overlap = pool([part.overlap for part in parts])
    return {
        **{name: estimate(values).value for name, values in draws.items()},
        **overlap.to_dict(),
        "referents": sum(len(part.referents) for part in parts),
        "counts": dict.fromkeys(LABELS, overlap.signature.covered) | names.count().to_dict(),
    }


def _draws(parts: Sequence[ScoredSplit], names: pd.DataFrame, seed: int) -> dict[str, np.ndarray]:
    """Two systems on the same referents get the same resamples, so their draws are paired."""
    images = [image for part in parts for image in _images(with_sentences(part.referents))]
    items = pool([part.overlap for part in parts]).items
    overlap = Bootstrap(images, seed=seed).apply(images, partial(aggregate, items))
    percentages = 100 * Bootstrap(names.index, seed=seed).means(names.index, names)
    return overlap | dict(zip(names.columns, percentages.T, strict=True))


def _images(referents: Sequence[ReferenceRow]) -> list[int | str]:
    return [referent["image_id"] for referent in referents]


def _interval(draws: np.ndarray) -> list[float | None] | None:
    _, low, high = estimate(draws)
    return None if low is None else [low, high]
