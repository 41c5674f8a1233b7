"""`refexp score --clicks`: how often people find the target, and how far a listener agrees."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from dataset_scripts.schema import UNSPLIT
from modeling_reg.analysis.bootstrap import FEWEST_IMAGES, Bootstrap, estimate, p_value
from modeling_reg.analysis.quality import PREFIX
from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError
from modeling_reg.jobs.score_inputs import ScoreInputs, System
from modeling_reg.labelling.review.clicks import Click, read_clicks
from modeling_reg.metrics.predictions import Prediction, Predictions
from modeling_reg.text.tokenizer import tokenize

WeightedStatistic = Callable[[np.ndarray], np.ndarray]  # weights [draws, clicks] -> [draws]

REFERENT = ["split", "row"]
GRID = 32  # points along a side of the target's box, for the area in which a click hits


def is_hit(points: ArrayLike, target: Box, distractors: Sequence[Box]) -> np.ndarray:
    """For points [n, 2]. A point means the box around it whose centre is nearest, and of
    concentric boxes the smaller.
    """
    boxes = np.array([target, *distractors])
    offsets = np.abs(np.asarray(points)[:, None] - boxes[:, :2] - boxes[:, 2:] / 2)  # [n, boxes, 2]
    is_inside = (offsets <= boxes[:, 2:] / 2).all(-1)
    distances = np.linalg.norm(offsets, axis=-1) + 1e-9 * boxes[:, 2:].sum(-1)
    return is_inside[:, 0] & (np.where(is_inside, distances, np.inf).argmin(1) == 0)


def _outcome(click: Click) -> dict[str, float]:
    """Percentages. An expression without words is wrong, as for a listener."""
    points = [click.point if click.point and tokenize(click.expression) else (np.nan, np.nan)]
    corner, sides = np.reshape(click.bbox, (2, 2))
    grid = corner + sides * (np.indices((GRID, GRID)).reshape(2, -1).T + 0.5) / GRID
    area = is_hit(grid, click.bbox, click.distractors).mean() * sides.prod()
    return {
        "accuracy": 100.0 * is_hit(points, click.bbox, click.distractors)[0],
        "in_box": 100.0 * is_hit(points, click.bbox, ())[0],
        "cannot_tell": 100.0 * (click.point is None),
        "chance_anywhere": 100 * area / np.prod(click.size),
        "chance": 100 / (1 + len(click.distractors)),
    }


def _click_table(path: Path, inputs: ScoreInputs) -> pd.DataFrame:
    """A row for each click on a scored referent. Those are found as for a file of predictions."""
    if not (clicks := read_clicks(path)):
        raise InputError(f"{path} holds no clicks yet. Collect some with `refexp review --blind`.")
    by_referent: dict[str, list[Click]] = {}
    for click in clicks:
        by_referent.setdefault(f"{click.split} ref_id {click.ref_id}", []).append(click)
    referents = [
        Prediction(
            f"{path.name}, {key}",
            expression=key,
            ref_id=click.ref_id,
            ann_id=click.ann_id,
            image_id=click.image_id,
            bbox=list(click.bbox),
            dataset=click.dataset,
            split=None if click.split == UNSPLIT else click.split,
        )
        for key, (click, *_) in by_referent.items()
    ]
    kept = {"participant", "system", "expression", "image_id"}
    keys = inputs.match(Predictions(path, "ref_id", referents))
    rows = [
        {
            "split": split,
            "row": referent["row"],
            **click.model_dump(include=kept),
            **_outcome(click),
        }
        for split, scored in inputs.covered.items()
        for referent in scored
        for click in by_referent.get(keys[split].get(referent["row"], ""), ())
    ]
    if not rows:
        raise InputError(f"{path} has no click on a scored referent. Check --split and --limit.")
    return pd.DataFrame(rows)


def crossed_draws(clicks: pd.DataFrame, statistic: WeightedStatistic, seed: int) -> np.ndarray:
    """Draws over pictures, stretched by the variance that participants add.

    The variances of two crossed groupings add up, less that of their cells, which both hold
    (Cameron, Gelbach & Miller 2011). The participants' part is widened as by Student's t.
    """

    def over(*columns: str) -> np.ndarray:
        groups = clicks.groupby(list(columns)).ngroup()
        with np.errstate(divide="ignore", invalid="ignore"):
            return Bootstrap(groups, seed=seed).apply(groups, lambda w: {"": statistic(w)})[""]

    draws, people = over("image_id"), clicks["participant"].nunique()
    pictures, participants, cells = (
        pd.Series(values[1:]).var()
        for values in (draws, over("participant"), over("image_id", "participant"))
    )
    if pictures > 0 and participants > 0:  # NaN where there are too few
        widening = (stats.t.ppf(0.975, people - 1) / stats.norm.ppf(0.975)) ** 2
        added = max(participants * people / (people - 1) - cells, 0) * widening
        draws = draws[0] + (draws - draws[0]) * np.sqrt(1 + added / pictures)
    return draws


def _mean(clicks: pd.DataFrame, values: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Each referent counts once, however many clicks it has."""
    shares = 1 / clicks.groupby(REFERENT)["row"].transform("size").to_numpy()
    return weights @ (shares * np.asarray(values)) / (weights @ shares)


def _estimate(draws: np.ndarray, low: float, high: float) -> dict[str, float | None]:
    return estimate(draws.clip(low, high))._asdict()


def accuracy(clicks: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Of one system's clicks."""
    draws = crossed_draws(clicks, partial(_mean, clicks, clicks["accuracy"]), seed)
    others = ["in_box", "cannot_tell", "chance", "chance_anywhere"]
    return {
        "referents": clicks.groupby(REFERENT).ngroups,
        "clicks": len(clicks),
        "participants": clicks["participant"].nunique(),
        "accuracy": _estimate(draws, 0, 100),
        **clicks.groupby(REFERENT)[others].mean().mean().to_dict(),
    }


def comparison(system: pd.DataFrame, baseline: pd.DataFrame, seed: int) -> dict[str, Any] | None:
    """On the referents that have a click under each."""
    common = system[REFERENT].merge(baseline[REFERENT]).drop_duplicates()
    if common.empty:
        return None
    system, baseline = system.merge(common), baseline.merge(common)

    def statistic(weights: np.ndarray) -> np.ndarray:
        first, second = np.hsplit(weights, [len(system)])
        return _mean(system, system["accuracy"], first) - _mean(
            baseline, baseline["accuracy"], second
        )

    draws = crossed_draws(pd.concat([system, baseline]), statistic, seed)
    return {
        "referents": len(common),
        "difference": _estimate(draws, -100, 100),
        "p_value": p_value(draws),
    }


def agreement(clicks: pd.DataFrame, other: pd.Series, seed: int) -> dict[str, Any] | None:
    """Of each click with another judge, who finds the target with the probability `other`, or NaN.

    Kappa is Cohen's where that is a listener, and Fleiss's where it is the other participants.
    """
    clicks, other = clicks[other.notna()], other.dropna().astype(float)
    if clicks.empty:
        return None
    hit = clicks["accuracy"] / 100

    def alike(first: Any, second: Any) -> Any:
        return first * second + (1 - first) * (1 - second)

    observed = partial(_mean, clicks, alike(hit, other))

    def kappa(weights: np.ndarray) -> np.ndarray:
        expected = alike(_mean(clicks, hit, weights), _mean(clicks, other, weights))
        return (observed(weights) - expected) / np.where(expected < 1 - 1e-9, 1 - expected, np.nan)

    return {
        "referents": clicks.groupby(REFERENT).ngroups,
        "agreement": _estimate(100 * crossed_draws(clicks, observed, seed), 0, 100),
        "kappa": _estimate(crossed_draws(clicks, kappa, seed), -1, 1),
    }


def among_people(clicks: pd.DataFrame, seed: int) -> dict[str, Any] | None:
    hit = clicks["accuracy"] / 100
    of_referent = hit.groupby([clicks[column] for column in REFERENT])
    others = (of_referent.transform("sum") - hit) / (of_referent.transform("size") - 1)
    return agreement(clicks, others, seed)


class People:
    """The clicks of a study, and which of its systems are the scored one and its baseline."""

    def __init__(self, path: Path, inputs: ScoreInputs) -> None:
        self.clicks = _click_table(path, inputs)
        self.notes: list[str] = []
        shown = ", ".join(sorted(set(self.clicks["system"])))
        self.system, self.baseline = self._identify(inputs.system), None
        if not self.system:
            raise InputError(
                f"The clicks in {path} are for the expressions of {shown}, and not for those of "
                f"{inputs.system.name}. Score a file that people were shown."
            )
        if inputs.baseline:
            self.baseline = self._identify(inputs.baseline, but=self.system)
            if not self.baseline:
                self.notes.append("No clicks are for the baseline, so people do not compare it.")
        people = self.clicks.loc[self.clicks["system"] == self.system, "participant"].nunique()
        if people < FEWEST_IMAGES:
            self.notes.append(
                f"With fewer than {FEWEST_IMAGES} participants, people's intervals are over "
                "pictures alone: they hold for these participants, and not for others."
            )

    def _identify(self, system: System, but: str | None = None) -> str | None:
        """By its expressions, whatever its file is called by now. Clicks for others are dropped.

        Another system's click on the same words is not borrowed, since that would favour the
        referents for which systems agree.
        """
        clicks = self.clicks
        scored = [system.expressions[split].get(row) for split, row in clicks[REFERENT].to_numpy()]
        is_same = clicks["expression"] == pd.Series(scored, clicks.index)
        is_eligible = pd.notna(scored) & (clicks["system"] != but)
        shares = is_same[is_eligible].groupby(clicks["system"]).mean().to_dict()
        name = max(shares, key=lambda name: (shares[name], name == system.name), default=None)
        if name is None or shares[name] < 0.5:
            return None
        self.clicks = clicks[is_same | (clicks["system"] != name)]
        if dropped := len(clicks) - len(self.clicks):
            self.notes.append(
                f"{dropped:,} clicks for {name} are left out, since {system.name} does not have "
                "the expression that was shown. The rest need not be a fair sample of it."
            )
        return name

    def result(
        self, splits: Sequence[str], verdicts: Mapping[str, pd.DataFrame], seed: int
    ) -> dict[str, Any] | None:
        """`verdicts` are a listener's, if there is one. None for splits without a click."""
        by_system = dict(iter(self.clicks[self.clicks["split"].isin(splits)].groupby("system")))
        if (clicks := by_system.pop(self.system, None)) is None:
            return None
        result = {
            "system": self.system,
            **accuracy(clicks, seed),
            "among_people": among_people(clicks, seed),
            "others": {name: accuracy(other, seed) for name, other in by_system.items()},
        }
        if self.baseline:
            result["baseline"] = comparison(clicks, by_system.get(self.baseline, clicks[:0]), seed)
        if verdicts:
            correct = pd.concat(
                {split: verdicts[split].set_index("row")[f"{PREFIX}accuracy"] for split in splits}
            )
            heard = clicks.join(correct, on=REFERENT)[correct.name]
            result["listener"] = agreement(clicks, heard, seed)
        return result
