"""Runs side by side: which of their pictures and objects are the same, and the differences between
two labels' runs, paired on the objects that they share.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from operator import sub

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from dataset_scripts.schema import BENCHMARKS
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.folder import Groups, ReportView, Run, Samples
from modeling_reg.analysis.statistic import Statistic, Statistics, seed_mean

Measure = Callable[[Run, Bootstrap], Statistics]
_SAME_BOX = 1  # pixels
_BENCHMARK_IMAGES = 25_799  # RefCOCOg's, the most: a larger id was not counted out, but is COCO's


def bootstrap_over(runs: Sequence[Run]) -> Bootstrap:
    images = pd.concat([run.referents["image_id"] for run in runs])
    return Bootstrap(images, seed=runs[0].info.settings.seed, clusters=_clusters(runs))


def _clusters(runs: Sequence[Run]) -> dict[Hashable, Hashable] | None:
    """For each image, the first of those that values of the column of `--pair` tie to it."""
    if not any(run.view.pair for run in runs):
        return None
    tied = DisjointSet(image for run in runs for image in run.referents["image_id"])
    first_images: dict[str, Hashable] = {}
    for run in runs:
        for referent, pair in () if run.pairs is None else run.pairs.dropna().items():
            image = run.referents.at[referent, "image_id"]
            tied.merge(image, first_images.setdefault(pair, image))
    named = ((images, min(images, key=str)) for images in tied.subsets())
    return {image: first for images, first in named for image in images}


def by_seed(
    runs: Sequence[Run], measure: Measure, bootstrap: Bootstrap
) -> dict[tuple, list[Statistic]]:
    """Each statistic from every run that has it."""
    seeds: dict[tuple, list[Statistic]] = {}
    for run in runs:
        for key, statistic in measure(run, bootstrap).items():
            seeds.setdefault(key, []).append(statistic)
    return seeds


def knows_pictures(run: Run) -> bool:
    """Whether they can be recognised in other data than the run's own."""
    return run.info.records_pixels or _has_coco_ids(run)


def _has_coco_ids(run: Run) -> bool:
    ids = pd.to_numeric(run.referents["image_id"], errors="coerce")
    return run.info.dataset.lower() in BENCHMARKS and bool(ids.max() > _BENCHMARK_IMAGES)


def _pictures(runs: Sequence[Run]) -> list[list[Hashable]]:
    """For each run's referents a key, which is one picture's in all the runs.

    An id may be no more than a row number, so it names a picture only within the very same data.
    Beyond that a picture is known by its content, or by COCO's id, whose copies are re-compressed.
    """
    same, keys = DisjointSet(), []
    for run in runs:
        ids = run.referents["image_id"].astype(str).tolist()
        keys.append([("data", run.info.data, image_id) for image_id in ids])
        aliases = {"coco": ids} if _has_coco_ids(run) else {}
        if run.info.records_pixels:
            aliases["content"] = run.referents["image_digest"].tolist()
        for key in keys[-1]:
            same.add(key)
        for kind, names in aliases.items():
            for key, name in zip(keys[-1], names, strict=True):
                if isinstance(name, str):
                    same.add((kind, name))
                    same.merge(key, (kind, name))
    return [[same[key] for key in of_run] for of_run in keys]


def with_common_ids(runs: Sequence[Run]) -> list[Run]:
    """The runs with one `image_id` for each picture, so that they can be resampled together."""
    if len({run.info.data for run in runs}) == 1:
        return list(runs)
    ids: dict[Hashable, Hashable] = {}
    taken, renamed = set(), []
    for number, (run, pictures) in enumerate(zip(runs, _pictures(runs), strict=True)):
        for picture, image_id in zip(pictures, run.referents["image_id"], strict=True):
            if picture not in ids:
                ids[picture] = f"{image_id} of run {number}" if image_id in taken else image_id
                taken.add(image_id)
        referents = run.referents.assign(image_id=[ids[picture] for picture in pictures])
        renamed.append(replace(run, referents=referents))
    return renamed


def shared_objects(runs: Sequence[Run]) -> list[Run]:
    """The runs, each cut down to the objects that all of them have."""
    objects = object_numbers(runs)
    shared = set.intersection(*map(set, objects))
    return [run.where(numbers.isin(shared)) for run, numbers in zip(runs, objects, strict=True)]


def object_numbers(runs: Sequence[Run]) -> list[pd.Series]:
    """For each run's referents a number from 1, which is one item's in all runs: the same pictures,
    box and question, however they are divided.
    """
    known: dict[Hashable, list[tuple[list[float], int]]] = {}
    fresh, by_run = count(1), []
    for run, pictures in zip(runs, _pictures(runs), strict=True):
        numbers = []
        asked = map(run.item_column, ("question", "further_digest"))
        for bbox, *shown in zip(run.referents["bbox"], pictures, *asked, strict=True):
            box = [0.0] * 4 if bbox is None else list(bbox)
            alike = known.setdefault((*shown, bbox is None), [])
            same = (n for other, n in alike if max(map(abs, map(sub, other, box))) <= _SAME_BOX)
            if not (number := next(same, 0)):
                alike.append((box, number := next(fresh)))
            numbers.append(number)
        by_run.append(pd.Series(numbers, index=run.referents.index, dtype=int))
    return by_run


def are_divided_alike(runs: Sequence[Run]) -> bool:
    """Each item that several runs have has the same partitions in all of them."""
    if all(run.info.has_paper_partitions for run in runs):
        return True
    known: dict[int, set[str | None]] = {}
    for run, numbers in zip(runs, object_numbers(runs), strict=True):
        for number, digests in run.item_column("partitions_digest").groupby(numbers):
            if known.setdefault(number, set(digests)) != set(digests):
                return False
    return True


@dataclass(frozen=True)
class RunPair:
    """Two labels' runs on their shared objects or, where they share none, on their own."""

    first: list[Run]
    second: list[Run]
    paired: bool
    complete: bool  # no referent had to be left out
    bootstrap: Bootstrap

    @classmethod
    def of(cls, first: Sequence[Run], second: Sequence[Run]) -> "RunPair":
        runs = [*first, *second]
        shared = shared_objects(runs)
        paired = not shared[0].referents.empty
        complete = [len(run.referents) for run in shared] == [len(run.referents) for run in runs]
        used = with_common_ids(shared if paired else runs)
        return cls(used[: len(first)], used[len(first) :], paired, complete, bootstrap_over(used))

    @property
    def has_same_partitions(self) -> bool:
        """Else one name may stand for other pixels or words in each, as r0c0 does in two grids."""
        return not self.paired or are_divided_alike([*self.first, *self.second])

    @property
    def has_same_references(self) -> bool:
        """Scores depend on the references and, through CIDEr's word weights, on the referents."""
        runs = [*self.first, *self.second]
        kinds = {(run.info.dataset, run.info.settings.protocol) for run in runs}
        return self.complete and len(kinds) == 1

    @property
    def has_one_listener(self) -> bool:
        """Accuracy depends on the listener and the style in which it hears."""
        listeners = [run.info.listener for run in (*self.first, *self.second)]
        kinds = {info and (info.fingerprint, info.style, info.precision) for info in listeners}
        setups = {info.speaker_fingerprint for info in listeners if info} - {None}  # where known
        return self.paired and len(kinds) == 1 and len(setups) <= 1

    @property
    def has_one_speaker(self) -> bool:
        """Both labels generated their words with the same speakers, in the same style."""
        first, second = (
            {(r.info.model.speaker_fingerprint, r.info.settings.style) for r in runs}
            for runs in (self.first, self.second)
        )
        is_generated = all(run.is_generated for run in (*self.first, *self.second))
        return is_generated and first == second and all(speaker for speaker, _ in first)

    def models(self) -> list[list[str]]:
        return [[run.info.model.fingerprint for run in runs] for runs in (self.first, self.second)]

    def differences(self, measure: Measure) -> Statistics:
        first, second = (by_seed(r, measure, self.bootstrap) for r in (self.first, self.second))
        return {key: self.difference(first[key], second[key]) for key in first if key in second}

    def difference(self, first: Sequence[Statistic], second: Sequence[Statistic]) -> Statistic:
        """The first's mean over seeds less the second's. The same models are paired too."""
        first_models, second_models = self.models()
        is_whole = len(first) == len(second) == len(first_models) == len(set(first_models))
        if is_whole and sorted(first_models) == sorted(second_models):
            pairs = zip(first, first_models, strict=True)
            return seed_mean(
                [statistic - second[second_models.index(model)] for statistic, model in pairs]
            )
        return seed_mean(first) - seed_mean(second, stream=1)


@dataclass(frozen=True)
class NamedRun:
    """One of a report's runs, with its objects numbered as in the others."""

    label: str
    name: str  # its label, and its number if that has several seeds
    run: Run
    is_first_seed: bool
    objects: pd.Series  # each referent's object, by a number that all runs give it

    @property
    def words(self) -> Samples:
        """Under its first method; they are the same under all."""
        words = self.run.samples("decoder", self.run.methods[0])
        assert words
        return words

    @cached_property
    def confidence(self) -> pd.Series:
        """Each referent's, as `refexp generate` defines it: always with the end token."""
        words = replace(self, run=replace(self.run, view=ReportView())).words
        return np.exp(words.rows.groupby("referent")["log_prob"].mean().astype(float))


def name_runs(groups: Groups) -> list[NamedRun]:
    named = [
        (label, label + f" #{number}" * (len(runs) > 1), run, number == 1)
        for label, runs in groups.items()
        for number, run in enumerate(runs, 1)
    ]
    numbers = object_numbers([run for *_, run, _ in named])
    return [NamedRun(*fields, objects) for fields, objects in zip(named, numbers, strict=True)]
