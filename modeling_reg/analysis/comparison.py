"""Differences between two labels' runs, paired on the objects that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from operator import sub

import numpy as np
import pandas as pd

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.statistic import Statistic, Statistics, seed_mean

Measure = Callable[[Run, Bootstrap], Statistics]
_SAME_BOX = 1  # pixels. Unrelated tables without ids are numbered alike, so boxes must agree too


def bootstrap_over(runs: Sequence[Run]) -> Bootstrap:
    images = pd.concat([run.referents["image_id"] for run in runs])
    return Bootstrap(images, seed=runs[0].info["settings"]["seed"])


def by_seed(
    runs: Sequence[Run], measure: Measure, bootstrap: Bootstrap
) -> dict[tuple, list[Statistic]]:
    """Each statistic from every run that has it."""
    found: dict[tuple, list[Statistic]] = {}
    for run in runs:
        for key, statistic in measure(run, bootstrap).items():
            found.setdefault(key, []).append(statistic)
    return found


def _objects(run: Run) -> pd.DataFrame:
    """RefCOCO and RefCOCO+ give one `ref_id` to different objects, so `ann_id` names the object."""
    ids = run.referents[["image_id", "ann_id"]].astype(str)
    boxes = pd.DataFrame(np.stack(run.referents["bbox"]), index=ids.index, columns=list("xywh"))
    return boxes.set_index(pd.MultiIndex.from_frame(ids))


def shared_objects(runs: Sequence[Run]) -> list[Run]:
    """The runs, each cut down to the objects that all of them have."""
    objects = [_objects(run) for run in runs]
    distinct = [boxes[~boxes.index.duplicated()] for boxes in objects]
    shared = reduce(pd.Index.intersection, (boxes.index for boxes in distinct))
    spread = np.ptp([boxes.loc[shared].to_numpy() for boxes in distinct], axis=0)
    shared = shared[(spread <= _SAME_BOX).all(1)]
    return [run.where(boxes.index.isin(shared)) for run, boxes in zip(runs, objects, strict=True)]


def object_numbers(runs: Sequence[Run]) -> list[pd.Series]:
    """For each run's referents a number from 1, which is one object's in all the runs."""
    known: dict[tuple[str, str], list[tuple[list[float], int]]] = {}
    fresh, found = count(1), []
    for run in runs:
        boxes, numbers = _objects(run), []
        for key, box in zip(boxes.index, boxes.to_numpy().tolist(), strict=True):
            alike = known.setdefault(key, [])
            same = (n for own, n in alike if max(map(abs, map(sub, own, box))) <= _SAME_BOX)
            if not (number := next(same, 0)):
                alike.append((box, number := next(fresh)))
            numbers.append(number)
        found.append(pd.Series(numbers, index=run.referents.index))
    return found


@dataclass(frozen=True)
class Pair:
    """Two labels' runs on their shared objects or, where they share none, on their own."""

    first: list[Run]
    second: list[Run]
    paired: bool
    complete: bool  # no referent had to be left out
    bootstrap: Bootstrap

    @classmethod
    def of(cls, first: Sequence[Run], second: Sequence[Run]) -> "Pair":
        runs = [*first, *second]
        shared = shared_objects(runs)
        paired = not shared[0].referents.empty
        complete = [len(run.referents) for run in shared] == [len(run.referents) for run in runs]
        used = shared if paired else runs
        return cls(used[: len(first)], used[len(first) :], paired, complete, bootstrap_over(used))

    @property
    def scored_alike(self) -> bool:
        """Scores depend on the references and, through CIDEr's word weights, on the referents."""
        runs = [*self.first, *self.second]
        kinds = {(run.info["dataset"], run.info["settings"]["protocol"]) for run in runs}
        return self.complete and len(kinds) == 1

    @property
    def heard_alike(self) -> bool:
        """Accuracy depends on the listener and the style in which it hears."""
        listeners = [run.info.get("listener") or {} for run in (*self.first, *self.second)]
        kinds = {
            (own.get("fingerprint"), own.get("style"), own.get("speaker_fingerprint"))
            for own in listeners
        }
        return self.paired and len(kinds) == 1

    def models(self) -> list[list[str]]:
        return [
            [run.info["model"]["fingerprint"] for run in own] for own in (self.first, self.second)
        ]

    def differences(self, measure: Measure) -> Statistics:
        first, second = (by_seed(r, measure, self.bootstrap) for r in (self.first, self.second))
        return {key: self.less(first[key], second[key]) for key in first if key in second}

    def less(self, first: Sequence[Statistic], second: Sequence[Statistic]) -> Statistic:
        """The first's mean over seeds less the second's. The same models are paired too."""
        ours, theirs = self.models()
        is_whole = len(first) == len(second) == len(ours) == len(set(ours))
        if is_whole and sorted(ours) == sorted(theirs):
            pairs = zip(first, ours, strict=True)
            return seed_mean([own - second[theirs.index(model)] for own, model in pairs])
        return seed_mean(first) - seed_mean(second, stream=1)
