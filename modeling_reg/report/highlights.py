"""What a few photographs can show: single words that teach how to read a result, and the names
that the model got wrong. A report opens with them where it has too few photographs for verdicts.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dataset_scripts.records import counted
from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.findings import FEWEST_IMAGES
from modeling_reg.analysis.folder import Groups, Run
from modeling_reg.attribution.measures import depended_on, looked_elsewhere
from modeling_reg.report.remarks import listed, percent, printable
from modeling_reg.report.table import DELTA
from modeling_reg.text.word_lists import GENDERED_WORDS, LOCATION_WORDS

MISNAMED_SHOWN, LONGEST_EXPRESSION = 4, 60
_DISAGREEMENT = "Looking is not depending"
# Which coordinate of the box's centre a word is about, and on which side of the middle it lies.
_SIDES = {"left": (0, -1), "right": (0, 1), "top": (1, -1), "bottom": (1, 1)}
_OFF_CENTRE = 0.05  # of the picture's side


@dataclass(frozen=True)
class Highlight:
    title: str
    text: str
    object_number: int
    word: str
    partitions: Sequence[str]
    signed: np.ndarray  # [partitions], in nats
    attention: np.ndarray | None  # [partitions], where the text speaks of it


def is_small_sample(groups: Groups) -> bool:
    """No run has enough photographs for any verdict."""
    runs = (run for seeds in groups.values() for run in seeds)
    return all(run.referents["image_id"].nunique() < FEWEST_IMAGES for run in runs)


def highlights(named_run: NamedRun, pictured: Collection[int]) -> list[Highlight]:
    """The clearest word of each kind that the run has, from different photographs if possible.

    `pictured` are the gallery's objects. A referent whose name is in doubt is never the first, and
    serves only for the rare word on which the two measures disagree.
    """
    run, names = named_run.run, named_run.run.partitions
    if not (run.info.has_paper_partitions and (words := run.samples("decoder", "shapley"))):
        return []
    rows = words.rows.reset_index(drop=True)
    signed = rows[[f"signed_{name}" for name in names]].to_numpy(float)
    attended = run.samples("decoder", "attention")
    looked_at = looked_elsewhere(signed, attended.shares) if attended else np.full(len(rows), -1)
    cause = pd.Series(depended_on(signed)).map(dict(enumerate(names)))
    spelled = rows["word"].str.lower()
    kinds = {
        "A name that came from the object": (rows["role"] == "head") & (cause == "target"),
        "A word that came from its place": spelled.isin(LOCATION_WORDS) & (cause == "location"),
        _DISAGREEMENT: pd.Series(looked_at >= 0),
    }
    drawbacks = pd.DataFrame(
        {
            "doubtful": rows["referent"].map(run.referents.apply(is_doubtful, axis=1)),
            "misplaced": rows["referent"].isin(_misplaced(run, rows["referent"], spelled)),
            "unpictured": ~rows["referent"].map(named_run.objects).isin(pictured),
            "word used": False,
            "needed for the disagreement": looked_at >= 0,
            "guessed gender": spelled.isin(GENDERED_WORDS),
            "photograph used": False,
            "unclear": np.abs(signed).sum(1) - 2 * signed.max(1),
        }
    )
    chosen: list[Highlight] = []
    for title, is_of_kind in kinds.items():
        is_usable = ~drawbacks["doubtful"] | (title == _DISAGREEMENT and bool(chosen))
        ranked = drawbacks[is_of_kind & is_usable & ~rows["is_end"]].sort_values(
            [*drawbacks], kind="stable"
        )
        for place in ranked.index[:1]:
            word = rows.loc[place]
            drawbacks.loc[place, "word used"] = True
            drawbacks["photograph used"] |= rows["image_id"] == word["image_id"]
            attention = attended.shares[place] if attended and title == _DISAGREEMENT else None
            text = _sentence(run, word, signed[place], attention)
            text += _doubt(run.referents.loc[word["referent"]]) * bool(ranked.at[place, "doubtful"])
            about = named_run.objects[word["referent"]], word["word"], names
            chosen.append(Highlight(title, text, *about, signed[place], attention))
    return chosen


def is_doubtful(referent: Mapping[str, Any]) -> bool:
    """The model was unsure of its kind, or named another kind."""
    return "unsure_of_kind" in referent["flags"] or bool(referent["naming"] == 0)


def _doubt(referent: pd.Series) -> str:
    if referent["naming"] == 0 and isinstance(referent["category"], str):
        return f" The data calls this object {_quoted(referent['category'])}."
    return " The name may be wrong."


def _misplaced(run: Run, referents: pd.Series, words: pd.Series) -> set[int]:
    """Those of which a word names a side of the picture that the box is not on."""
    misplaced: set[int] = set()
    if "width" not in run.referents:  # the first release did not save the pictures' sizes
        return misplaced
    for referent, word in zip(referents, words, strict=True):
        row = run.referents.loc[referent]
        if word in _SIDES and row["bbox"] is not None:
            (axis, sign), box = _SIDES[word], row["bbox"]
            centre = (box[axis] + box[axis + 2] / 2) / row[("width", "height")[axis]]
            misplaced |= {referent} if sign * (centre - 0.5) < _OFF_CENTRE else set()
    return misplaced


def _quoted(text: str) -> str:
    return f"“{printable(text, LONGEST_EXPRESSION)}”"


def _sentence(run: Run, word: Any, signed: np.ndarray, attention: np.ndarray | None) -> str:
    referent, names = run.referents.loc[word["referent"]], run.partitions
    text = referent["expression"] if run.is_generated else referent["sentences"][word["sentence"]]
    subject = _quoted(word["word"]) + f" in {_quoted(text)}" * (text != word["word"])
    first = signed.argmax()
    cause = f"{subject} depended most on the {names[first]} ({DELTA.format(signed[first])} nats"
    if attention is None:
        others = [f"{n} {DELTA.format(signed[i])}" for i, n in enumerate(names) if i != first]
        return f"{cause}; {', '.join(others)})." if others else f"{cause})."
    most = attention.argmax()
    return (
        f"{cause}), but the model looked most at the {names[most]} ({percent(attention[most])} "
        f"of its attention), which gave {DELTA.format(signed[most])}."
    )


def misnamed_note(run: Run) -> str:
    """Empty where every name that can be judged is right."""
    rows = run.referents[run.referents["naming"] == 0]
    if rows.empty:
        return ""
    cases = [
        _quoted(expression) + f" for {_quoted(str(category))}" * isinstance(category, str)
        for expression, category in rows[["expression", "category"]].to_numpy()[:MISNAMED_SHOWN]
    ]
    cases += [f"{len(rows) - MISNAMED_SHOWN} more"] * (len(rows) > MISNAMED_SHOWN)
    total = counted(int(run.referents["naming"].count()), "name")
    verb = "differs" if len(rows) == 1 else "differ"
    return f"{len(rows)} of the model's {total} {verb} from the data's: {listed(cases)}."
