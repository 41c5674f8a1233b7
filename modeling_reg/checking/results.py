"""From each case's lead to accuracies, intervals and advice. Needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

OBJECT, PLACE, ABSENT, SHUFFLED = "object", "place", "absent", "shuffled"
CONTROLS = ABSENT, SHUFFLED
TASKS = {
    OBJECT: "Which object",
    PLACE: "Which place",
    ABSENT: "Absent name",
    SHUFFLED: "Shuffled weights",
}
PLAIN, PER_TOKEN, NO_SINKS, NEUTRAL, LAYER = "plain", "per_token", "no_sinks", "neutral", "layer "
AFTER = "after "  # before a variant: it is read at the next word, whose query has seen the name
CORRECTIONS = {
    PLAIN: "as it is",
    PER_TOKEN: "per token",
    NO_SINKS: "per token, without sinks",
    NEUTRAL: "per token, relative to a neutral request",
    "best_layer": "per token, in its best layer",
    "contrast": "against the other name's",
}
CHANCE = 50.0
RELIABLE = 80.0  # per cent, from which a method is advised for single words
TIE = 1e-9
Z = 1.959964  # of a 95% interval

Score = dict[str, Any]


class Lead(NamedTuple):
    task: str
    method: str
    variant: str  # PLAIN, a correction of attention, or one of its layers
    picture: int
    case: int  # 0 or 1
    lead: float  # of the right partitions over the wrong ones


def summarise(leads: Sequence[Lead], seconds: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """`seconds` are each method's for some cases of the first task."""
    tables = {
        key: rows.pivot(index="picture", columns="case", values="lead").to_numpy()
        for key, rows in pd.DataFrame(leads).groupby(["task", "method", "variant"], sort=False)
    }
    tasks: dict[str, dict[str, Score]] = {}
    for (task, method, variant), table in tables.items():
        if variant == PLAIN:
            tasks.setdefault(task, {})[method] = accuracy(_hits(table))
    methods = tasks.pop(OBJECT)
    for method, score in methods.items():
        score["seconds"] = float(np.median(seconds[method]))
        score["right"] = _hits(tables[OBJECT, method, PLAIN]).tolist()
    attention = {key[2]: table for key, table in tables.items() if key[:2] == (OBJECT, "attention")}
    after = {k.removeprefix(AFTER): v for k, v in attention.items() if k.startswith(AFTER)}
    corrections = {"at_name": _corrections(attention), "after_name": _corrections(after)}
    result = {"methods": methods, "tasks": tasks, "corrections": corrections if attention else {}}
    later, text = corrections["after_name"].get(PER_TOKEN), advice(methods, tasks)
    if later and later["interval"][0] > CHANCE:
        text += f" One word later, attention per token is right in {shown(later)} per cent."
    return result | {"advice": text}


def _hits(leads: np.ndarray) -> np.ndarray:
    """A tie counts half, and so does a lead that is not a number."""
    return 0.5 + 0.5 * (leads > TIE) - 0.5 * (leads < -TIE)


def accuracy(hits: np.ndarray) -> Score:
    """Of [pictures, cases], with Wilson's interval.

    A picture's cases count as between one and all, as their spread says (Kish's effective sample
    size). Unlike a bootstrap's, this interval has a width when every case is right.
    """
    share, spread = hits.mean(), hits.mean(1).var()
    count = len(hits) if share in (0, 1) else hits.size
    if spread > 0:
        count = np.clip(share * (1 - share) / spread * (len(hits) - 1), len(hits), hits.size)
    centre = share + Z**2 / (2 * count)
    reach = Z * np.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    interval = 100 * np.array([centre - reach, centre + reach]) / (1 + Z**2 / count)
    return {
        "accuracy": float(100 * share),
        "interval": interval.clip(0, 100).round(9).tolist(),
        "chance": CHANCE,
        "cases": hits.size,
    }


def _corrections(leads: Mapping[str, np.ndarray]) -> dict[str, Score]:
    """Of attention. Each half of the pictures is judged by the layer that is best on the other."""
    scores = {name: accuracy(_hits(leads[name])) for name in CORRECTIONS if name in leads}
    if layers := [name for name in leads if name.startswith(LAYER)]:
        hits = np.stack([_hits(leads[name]) for name in layers], axis=1)  # [pictures, layers, 2]
        halves = np.stack([hits[1::2].sum((0, 2)), hits[::2].sum((0, 2))])
        totals, others = halves.sum(0), halves[np.arange(len(hits)) % 2]
        are_best = others == others.max(1, keepdims=True)
        held_out = (hits * are_best[..., None]).sum(1) / are_best.sum(1, keepdims=True)
        scores["best_layer"] = accuracy(held_out) | {"layer": int(totals.argmax())}
    if PLAIN in leads:  # one decision for both names, which is right or wrong for both
        scores["contrast"] = accuracy(_hits(leads[PLAIN].sum(1, keepdims=True)).repeat(2, 1))
    return scores


def shown(score: Score) -> str:
    low, high = score["interval"]
    return f"{score['accuracy']:.0f} [{low:.0f}, {high:.0f}]"


def statement(score: Score) -> str:
    """Of a method's score in the first task. It lacks a subject."""
    low, high = score["interval"]
    return (
        f"traces a name to its object in {score['accuracy']:.0f}% [{low:.0f}, {high:.0f}] of "
        f"{score['cases']} cases with a known answer, where chance is {CHANCE:.0f}%"
    )


def advice(methods: Mapping[str, Score], tasks: Mapping[str, Mapping[str, Score]]) -> str:
    """A method must beat chance, and any control in which it beats chance without cause."""

    def is_informative(method: str, controls: Sequence[str] = CONTROLS) -> bool:
        scores = [tasks[task][method] for task in controls if task in tasks]
        floors = [score["accuracy"] for score in scores if score["interval"][0] > CHANCE]
        return methods[method]["interval"][0] > max([CHANCE, *floors])

    ranked = sorted(methods, key=lambda method: -methods[method]["accuracy"])
    informative = [*filter(is_informative, ranked)]
    lucky = [name for name in ranked if is_informative(name, ()) and name not in informative]
    doubts = [
        f"{name} beats chance, but so it does in the control “{TASKS[task].lower()}”."
        for name in lucky
        for task in CONTROLS
        if not is_informative(name, [task])
    ]
    if not informative:
        too_few = (
            f"In {methods[ranked[0]]['cases']} cases, none traces a name to its object beyond "
            "chance. The cases may be too few, or the model may not know these kinds."
        )
        return " ".join(["Trust no method for this model yet.", *(doubts or [too_few])])
    best, *others = informative
    limit = ", but only for averages over many words" * (methods[best]["accuracy"] < RELIABLE)
    sentences = [f"Trust {best} for this model{limit}: it {statement(methods[best])}."]
    if others:
        sentences.append(f"Also beyond chance: {', '.join(others)}.")
    if rest := [method for method in ranked if method not in informative + lucky]:
        sentences.append(f"Not shown to be beyond chance: {', '.join(rest)}.")
    return " ".join(sentences + doubts)
