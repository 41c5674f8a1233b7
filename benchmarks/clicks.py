"""The rule of a hit and the intervals of `score --clicks`, on simulated clicks. No person clicks.

python benchmarks/clicks.py ../shared/data/refcoco-mini
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from dataset_scripts import load_referents
from dataset_scripts.distractors import distractors_of
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.jobs.score_people import accuracy, is_hit

STUDIES, REFERENTS, PICTURES = 300, 200, 80


def rules(source: str, random: np.random.Generator) -> pd.DataFrame:
    """Clicks scatter around a box's centre, with a deviation of a sixth of each side."""
    rows = []
    for referent in load_referents(source, "refcoco", "val"):
        target, size = referent["bbox"], (referent["width"], referent["height"])
        others = [other["bbox"] for other in distractors_of(referent, *size)]
        for aim, boxes in (
            {"the target": [target], "a distractor": others}.items() if others else ()
        ):
            aimed = np.array(boxes)[random.integers(len(boxes), size=200)]
            points = aimed[:, :2] + aimed[:, 2:] * random.normal(0.5, 1 / 6, (200, 2)).clip(0, 1)
            in_box = is_hit(points, target, ())
            in_other = np.any([is_hit(points, other, ()) for other in others], axis=0)
            rows.append(
                {
                    "aimed at": aim,
                    "in the box": in_box.mean(),
                    "and in no other": (in_box & ~in_other).mean(),
                    "nearest centre": is_hit(points, target, others).mean(),
                }
            )
    return 100 * pd.DataFrame(rows).groupby("aimed at").mean()


def coverage(people: int, spread: float, random: np.random.Generator) -> dict[str, float]:
    """Two clicks a referent. Pictures and people add to the log-odds, whose mean is 0."""
    row = np.arange(2 * REFERENTS) // 2
    clicks = pd.DataFrame({"split": "val", "row": row, "image_id": row % PICTURES})
    clicks[["in_box", "cannot_tell", "chance", "chance_anywhere"]] = 0
    bootstrap, covered = Bootstrap(clicks["image_id"]), []
    for _ in range(STUDIES):
        clicks["participant"] = (
            random.integers(people, size=REFERENTS)[row] + clicks.index
        ) % people
        odds = random.normal(0, 1, PICTURES)[clicks["image_id"]]
        odds += random.normal(0, spread, people)[clicks["participant"]]
        clicks["accuracy"] = 100.0 * (random.random(len(row)) < expit(odds))
        draws = bootstrap.means(clicks["image_id"], clicks["accuracy"])
        low, high = np.quantile(draws[1:], (0.025, 0.975))
        crossed = accuracy(clicks, seed=0)["accuracy"]
        covered.append((low <= 50 <= high, crossed["low"] <= 50 <= crossed["high"]))
    alone, both = 100 * np.mean(covered, axis=0)
    return {"people": people, "spread": spread, "pictures alone": alone, "with people": both}


if __name__ == "__main__":
    random = np.random.default_rng(0)
    print(rules(sys.argv[1], random).round(1))
    cases = [coverage(people, spread, random) for people in (6, 20) for spread in (0, 0.7)]
    print(pd.DataFrame(cases).round(1))
