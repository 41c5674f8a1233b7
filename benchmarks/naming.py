"""Which kinds of thing a speaker of the paper's family names, as Markdown.

    python benchmarks/naming.py DATA OTHER_KINDS [--model NAME] [--decoding NAME]

DATA is refcoco-mini. OTHER_KINDS is a JSON Lines file of `image`, `bbox` and the accepted `names`.
"""

import json
import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import typer
from cached_speaker import CachedSpeaker

from dataset_scripts.builtin.examples import example_referents
from dataset_scripts.distractors import distractors_of
from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg import load_pipeline
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.text.nouns import words_for
from modeling_reg.text.word_lists import LISTENER_PLACES
from modeling_reg.training.other_objects import row_of, rule_based_sentences

RARE = 10  # a category with fewer training referents
BATCH_SIZE = 32


def holds(text, names):
    return any(re.search(rf"\b{re.escape(name)}(s|es)?\b", text) for name in names)


def read_other_kinds(file):
    rows = map(json.loads, file.read_text(encoding="utf-8").splitlines())
    return [({"image": file.parent / r["image"], "box": r["bbox"]}, r["names"]) for r in rows]


def other_kinds(pipe, file):
    items, names = zip(*read_other_kinds(file), strict=True)
    results = pipe(items)
    right = [holds(one["expression"], own) for one, own in zip(results, names, strict=True)]
    unsure = ["unsure_of_kind" in one["flags"] for one in results]
    hidden = (one["expression"] for one in pipe(items, hide="target"))
    print(f"Other kinds: {sum(right)} of {len(items)} named,", end=" ")
    print(f"and {sum(map(holds, hidden, names))} with the target hidden.")
    print(f"Flagged as unsure: {sum(np.array(unsure) & right)} right and", end=" ")
    print(f"{sum(np.array(unsure) & ~np.array(right))} wrong ones.")
    for method, found in (("attention", results), ("shapley", pipe(items, method="shapley"))):
        shares = [
            next(word["shares"] for word in one["words"] if holds(word["word"], own))
            for one, own in zip(found, names, strict=True)
            if any(holds(word["word"], own) for word in one["words"])
        ]
        if shares:
            leads = sum(max(own, key=own.get) == "target" for own in shares)
            mean = np.mean([own["target"] for own in shares])
            print(f"`{method}`: the target leads in {leads} of {len(shares)}, with {mean:.2f}.")
    print(
        "Missed:",
        [(n[0], r["expression"]) for n, r, ok in zip(names, results, right, strict=True) if not ok],
    )


def read_split(data, split):
    return select(DataSpec(str(data), "refcoco", (split,))).splits[split]


def annotated_objects(data):
    found = {}
    for row in read_split(data, "val"):
        found[row["ann_id"]] = row
        found |= {one["ann_id"]: row_of(one, row) for one, _, _ in rule_based_sentences(row)}
    return list(found.values())


def categories(model, data, decoding):
    """An expression names a category if it holds any of its words in nouns.yaml."""
    rows, speaker = annotated_objects(data), CachedSpeaker(model)
    speaker.cache(rows)
    settings = Settings((), decoding=Decoding(decoding))
    said = [
        one
        for start in range(0, len(rows), BATCH_SIZE)
        for one in Describer(speaker).describe(rows[start : start + BATCH_SIZE], settings)
    ]
    right = np.array(
        [holds(s.expression, words_for(r["category"])) for s, r in zip(said, rows, strict=True)]
    )
    counts = Counter(read_split(data, "train")["category"])
    rare = np.array([counts[row["category"]] < RARE for row in rows])
    people = np.array([row["category"] == "person" for row in rows])
    unsure = np.array(["unsure_of_kind" in one.flags for one in said])
    groups = {
        "Common categories": ~rare, "Of those, people": people, "Rare categories": rare,
        "Flagged as unsure": unsure, "Not flagged": ~unsure,
    }  # fmt: skip
    alone = np.array([not distractors_of(row, row["width"], row["height"]) for row in rows])
    groups |= {"The only one of its category": alone, "One of several": ~alone}
    placed = np.array([holds(one.expression, LISTENER_PLACES) for one in said])
    print("\n| Val objects | Count | Category named, % | With a place, % |\n|---|---|---|---|")
    for label, chosen in groups.items():
        if chosen.any():
            shares = " | ".join(f"{100 * part[chosen].mean():.0f}" for part in (right, placed))
            print(f"| {label} | {chosen.sum():,} | {shares} |")


def main(
    data: Path, others: Path, model: str | None = None, decoding: str = "greedy", val: bool = True
) -> None:
    pipe = partial(load_pipeline(model), decoding=decoding)
    other_kinds(pipe, others)
    rows = list(example_referents())
    print("\n| Example box | Expression | Flags |\n|---|---|---|")
    for row, result in zip(rows, pipe(rows), strict=True):
        print(f"| {row['category']} | {result['expression']} | {', '.join(result['flags'])} |")
    if val:
        categories(model, data, decoding)


if __name__ == "__main__":
    typer.run(main)
