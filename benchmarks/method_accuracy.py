"""How often each method names the partition that a word depends on, as Markdown tables.

refexp train --data scenes --preset tiny --output tiny
python benchmarks/method_accuracy.py tiny [--references]

The words are the model's own on the scenes' test split, or with --references the true sentences'.
The exit status is 1 if `shapley` misses its floor.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from dataset_scripts.builtin import scenes
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.attribution.methods import METHODS
from modeling_reg.attribution.result import Description
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings

BATCH_SIZE = 32
KINDS = {
    "Colour": tuple(scenes.COLOURS),
    "Shape": scenes.SHAPES,
    "Neighbour": scenes.NEIGHBOURS,
    "Place": tuple(word for places in scenes.PLACES for word in places),
}
RULES = ("Largest share", "Largest share relative to chance")
SHAPLEY_FLOORS = {"Colour": 0.9, "Shape": 0.9, "Neighbour": 0.9}


def described(describer: Describer, references: bool) -> Iterator[tuple[dict, Description]]:
    referents, settings = list(scenes.scene_referents("test")), Settings(tuple(METHODS))
    for start in range(0, len(referents), BATCH_SIZE):
        batch = referents[start : start + BATCH_SIZE]
        if references:
            groups = describer.explain(batch, [row["sentences"] for row in batch], settings)
        else:
            groups = [[description] for description in describer.describe(batch, settings)]
        for referent, group in zip(batch, groups, strict=True):
            yield from ((referent, description) for description in group)


def verdicts(referent: dict, description: Description) -> Iterator[dict]:
    """A row for each content word and method: whether each rule names the word's source."""
    for index, word in enumerate(description.words):
        if word.text not in scenes.WORD_SOURCES:
            continue
        source = description.layout.names.index(scenes.WORD_SOURCES[word.text])
        for method, result in description.attributions.items():
            chance = description.chance_of(method)
            shares = result.decoder.shares[index]
            relative = np.divide(shares, chance, out=np.zeros_like(shares), where=chance > 0)
            yield {
                "image_id": referent["image_id"],
                "kind": next(kind for kind, words in KINDS.items() if word.text in words),
                "method": method,
                "true": referent["ann_id"] in scenes.picked_out(word.text, referent),
                **{
                    rule: bool((values[source] > np.delete(values, source)).all())
                    for rule, values in zip(RULES, (shares, relative), strict=True)
                },
            }


def print_table(rows: pd.DataFrame, rule: str) -> None:
    bootstrap = Bootstrap(rows["image_id"])
    print(f"{rule}, in % with 95% intervals:\n")
    print(f"| Method | {' | '.join(KINDS)} |\n|---{'|---' * len(KINDS)}|")
    for method in METHODS:
        cells = []
        for kind in KINDS:
            words = rows[(rows["method"] == method) & (rows["kind"] == kind)]
            value, low, high = estimate(100 * bootstrap.means(words["image_id"], words[rule]))
            cells.append("–" if low is None else f"{value:.0f} ({low:.0f}–{high:.0f})")
        print(f"| `{method}` | {' | '.join(cells)} |")
    print()


def main(model: Path, references: bool = False) -> None:
    pairs = described(Describer(load_speaker(model)), references)
    rows = pd.DataFrame([row for pair in pairs for row in verdicts(*pair)])
    if rows.empty:
        sys.exit(f"{model} says none of the scenes' words. Train it on --data scenes.")
    for rule in RULES:
        print_table(rows, rule)

    by_kind = rows[rows["method"] == "shapley"].groupby("kind")
    for kind, words in by_kind:
        print(f"{kind}: {len(words)} words, {words['true'].mean():.1%} true of their referent.")
    accuracy = by_kind[RULES[0]].mean()
    if missed := [kind for kind, floor in SHAPLEY_FLOORS.items() if accuracy.get(kind, 0) < floor]:
        sys.exit(f"shapley is under its floor for: {', '.join(missed)}.")


if __name__ == "__main__":
    typer.run(main)
