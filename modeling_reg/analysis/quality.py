"""The expressions' scores, naming, variety and listener accuracy. A listener's verdicts are a row
of `listener_` columns for each referent.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.statistic import Statistic, Statistics, means, prefixed
from modeling_reg.listeners.base import ListenerResult
from modeling_reg.metrics import scoring
from modeling_reg.metrics.diversity import diversity

PREFIX = "listener_"
MEASURES = {
    "accuracy": "Listener accuracy",
    "human": "Human sentences",
    "largest": "Largest box",
    "chance": "Chance",
}
_UNKNOWN_WORDS = {  # columns that say whether the listener lacked a word of these
    "unknown": "the expressions",
    "human_unknown": "the human sentences",
}
JUDGES_ITSELF = (
    "A speaker is its own listener, or the listener chose the words that it judges, which "
    "overstates how well they are understood. Give --listener a model that was trained separately."
)
NAMING = {
    "naming": "Right name",
    "names_scene": "Names another object",
    "names_absent": "Names an absent thing",
}


def listener_columns(
    results: Sequence[ListenerResult], has_expression: bool = True
) -> dict[str, np.ndarray]:
    """A result's verdicts are on the system's expression, if it has one, and then the human ones.

    Values run from 0 to 1, and are NaN for a referent without distractors.
    """
    names = ("probability", *MEASURES, *_UNKNOWN_WORDS)
    columns = {name: np.full(len(results), np.nan) for name in names}
    for row, result in enumerate(results):
        if len(result.boxes) == 1:
            continue
        verdicts = [verdict for verdict in result.verdicts if verdict is not None]
        unknown = list(result.unknown or [False] * len(verdicts))
        if has_expression:
            columns["unknown"][row] = unknown.pop(0)
            columns["probability"][row], columns["accuracy"][row] = verdicts.pop(0)
        if verdicts:
            columns["human"][row] = np.mean([verdict.correct for verdict in verdicts])
            columns["human_unknown"][row] = any(unknown)
        columns["largest"][row] = result.target_is_largest
        columns["chance"][row] = 1 / len(result.boxes)
    return {f"{PREFIX}{name}": values for name, values in columns.items()}


def accuracies(referents: pd.DataFrame, bootstrap: Bootstrap) -> dict[str, Statistic]:
    """Percentages over the referents that have distractors. What is undefined is left out."""
    columns = {
        name: 100 * referents[f"{PREFIX}{name}"].to_numpy(float)
        for name in MEASURES
        if f"{PREFIX}{name}" in referents
    }
    return means(bootstrap, referents["image_id"], columns)


def listener_warnings(referents: pd.DataFrame) -> list[str]:
    seen = referents.loc[referents[f"{PREFIX}chance"].notna(), f"{PREFIX}in_training"]
    judged, in_training = len(seen), int(seen.sum())
    warnings = {
        "No referent has a distractor, so listener accuracy is undefined. It needs data with "
        "categories and the images' other objects.": not judged,
        f"The listener was trained on the images of {in_training:,} of the {judged:,} referents "
        "that it judged, so its accuracy there is not a held-out figure.": in_training,
    }
    for name, what in {**_UNKNOWN_WORDS, "baseline_unknown": "the baseline's expressions"}.items():
        count = int(np.nansum(referents.get(f"{PREFIX}{name}", 0)))
        warning = (
            f"The listener meets unknown words in {what} of {count:,} of the {judged:,} referents "
            "that it judged. It cannot tell such words apart, so those may count as misunderstood."
        )
        warnings[warning] = count
    return [warning for warning, applies in warnings.items() if applies]


def quality(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. Empty where nothing was scored."""
    items = run.referents.filter(regex=f"^{scoring.PREFIX}")
    if items.empty:
        return {}
    scored = int(items[f"{scoring.PREFIX}count"].sum())
    draws = bootstrap.apply(
        run.referents["image_id"], lambda weights: scoring.aggregate(items, weights)
    )
    return {(name,): Statistic(d, None, scored) for name, d in draws.items() if np.isfinite(d[0])}


def variety(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. No intervals: a resample's repeated images would distort two of the three."""
    if not run.is_generated:
        return {}
    rows = run.referents
    measures = diversity(rows["expression"].tolist(), rows["image_id"].tolist())
    known = {name: value for name, value in measures.items() if value is not None}
    return {(name,): Statistic(np.array([value]), None, len(rows)) for name, value in known.items()}


def listener(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. Empty without a listener."""
    return prefixed((), accuracies(run.referents, bootstrap))


def listener_accuracy(run: Run, bootstrap: Bootstrap) -> Statistics:
    """The system's accuracy alone, under a key that can stand beside the scores'."""
    statistics = accuracies(run.referents, bootstrap)
    return {("listener_accuracy",): statistics["accuracy"]} if "accuracy" in statistics else {}


def naming_percentages(run: Run) -> pd.DataFrame:
    """For each referent 0, 100, or NaN where that cannot be told."""
    return 100 * run.referents[list(NAMING)]


def naming(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: measure. Percentages of the expressions of which it can be told."""
    columns = {name: column.to_numpy() for name, column in naming_percentages(run).items()}
    return prefixed((), means(bootstrap, run.referents["image_id"], columns))


def referent_scores(run: Run) -> pd.DataFrame:
    """Those that are means over referents, as BLEU and METEOR are not."""
    cider, count = f"{scoring.PREFIX}cider", f"{scoring.PREFIX}count"
    rows = run.referents.reindex(columns=[cider, count, f"{PREFIX}accuracy"]).astype(float)
    return naming_percentages(run).assign(
        cider=rows[cider].where(rows[count] > 0), listener_accuracy=100 * rows[f"{PREFIX}accuracy"]
    )
