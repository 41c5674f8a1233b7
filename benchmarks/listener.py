"""How well a listener understands people, tells names that fit, and agrees with OFA.

    python benchmarks/listener.py DATA OTHER_KINDS VERDICTS [--listener NAME]

DATA and OTHER_KINDS are as in naming.py. VERDICTS is a JSON Lines file of `dataset`, `ref_id`,
`expression` and `found`, for test referents, from the outputs of IREG (superhero-7/IREG).
"""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from naming import read_other_kinds

from dataset_scripts import load_referents
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.quality import MEASURES, accuracies, listener_columns
from modeling_reg.listeners.loading import BoxListener, open_listener
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli

DATASETS = ("refcoco", "refcoco+")


def people(listener, data):
    for name in DATASETS:
        rows = list(load_referents(str(data), name=name, split="val"))
        listener.style = listener.style and name
        results = [listener.hear([row], [row["sentences"]])[0] for row in rows]
        heard = pd.DataFrame(listener_columns(results, has_expression=False))
        heard["image_id"] = [row["image_id"] for row in rows]
        for measure, found in accuracies(heard, Bootstrap(heard["image_id"])).items():
            print(name, MEASURES[measure], "{:.1f} [{:.1f}, {:.1f}]".format(*estimate(found.draws)))
        fits = [
            own
            for row in rows
            for (own,) in listener.score_boxes(open_stimuli([row]), row["sentences"]).fits
        ]
        if None not in fits:
            print(name, f"Sentences that fit their own box {100 * np.mean(fits):.0f}")


def names(listener, others):
    """A wrong name is that of any other box which shares none of this one's."""
    rows, hear = read_other_kinds(others), BoxListener(listener).hear
    right, wrong = [], []
    for item, own in rows:
        for _, theirs in rows:
            (fits,) = hear(item["image"], [item["box"]], theirs[0])["fits"]
            if theirs is own or not set(theirs) & set(own):
                (right if theirs is own else wrong).append(bool(fits))
    print(f"Right names that fit: {sum(right)} of {len(right)}.")
    print(f"Wrong names that are refused: {len(wrong) - sum(wrong):,} of {len(wrong):,}.")


def agreement(listener, data, verdicts):
    given = defaultdict(list)
    for line in map(json.loads, verdicts.read_text(encoding="utf-8").splitlines()):
        given[line["dataset"], line["ref_id"]].append(line)
    for name in DATASETS:
        listener.style, pairs = listener.style and name, []
        for split in ("testA", "testB"):
            for row in load_referents(str(data), name=name, split=split):
                own = given[name, row["ref_id"]]
                (result,) = listener.hear([row], [[line["expression"] for line in own]])
                pairs += [
                    (v.correct, x["found"]) for v, x in zip(result.verdicts, own, strict=True) if v
                ]
        ours, theirs = np.array(pairs).T
        alike = np.mean(ours == theirs)
        chance = ours.mean() * theirs.mean() + (1 - ours.mean()) * (1 - theirs.mean())
        print(
            f"{name}: {len(pairs)} expressions; found by us {ours.mean():.1%}, by OFA "
            f"{theirs.mean():.1%}; alike {alike:.1%}, by chance {chance:.1%}; "
            f"kappa {(alike - chance) / (1 - chance):.2f}"
        )


def main(data: Path, others: Path, verdicts: Path, listener: str = "bundled-listener") -> None:
    loaded = open_listener(SpeakerOptions(listener))
    people(loaded, data)
    if loaded.style is None:  # a speaker turned round cannot tell what fits
        names(loaded, others)
    agreement(loaded, data, verdicts)


if __name__ == "__main__":
    typer.run(main)
