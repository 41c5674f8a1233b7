"""`refexp check`: which methods find a known answer with this model, within a time."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from datasets import Dataset
from tqdm import tqdm

from dataset_scripts.sources import select, source_text
from modeling_reg.attribution.methods import METHODS
from modeling_reg.checking.pairs import Pair, make_pairs
from modeling_reg.checking.results import ABSENT, OBJECT, PLACE, SHUFFLED, TASKS, summarise
from modeling_reg.checking.tasks import Examiner, default_ask
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import as_list, build_options, values_by_path
from modeling_reg.core.private_paths import anonymous, short_name
from modeling_reg.inference.models import ModelOptions, load_models
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.job import borrow_models
from modeling_reg.jobs.options import CASES, CheckOptions
from modeling_reg.speakers.abilities import InputTraces, PromptTraces
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.borrowing import shuffled_weights
from modeling_reg.speakers.options import InMemory

SECONDS = {OBJECT: 360, PLACE: 60, SHUFFLED: 60}  # after which each stops, if it may
FURTHER_PICTURES = 20  # at most, for each task but the first
FURTHER_SHARE = 0.4  # of the pictures under --limit, which those tasks run however long it takes


def check(data: Any, **options: Any) -> dict[str, Any]:
    """Run `refexp check`, which tests the attribution methods on cases with a known answer.

    Args:
        data: Any source of `load_referents` that has boxes of two categories or more.
        model, processor: As in `load_pipeline`.
        **options: The command's flags, with underscores for dashes.

    Keys of the result:
        methods: For each method, its score in the task "which object".
        tasks: The same for `place`, `absent` and `shuffled`, where they could be run.
        corrections: The scores of attention under each correction, `at_name` and `after_name`.
        advice, notes: Which methods to trust, and any cautions, in words.
        model, dataset, ask, seed, cases, pictures: What was run, with each image's names and boxes.

    Keys of a score:
        accuracy, chance: In per cent.
        interval: Wilson's 95% interval. An image's two cases count as between one and two, as far
            as they agree (Kish's effective sample size).
        cases: How many it rests on.
        seconds, right: In the first task, the median cost of a case, and 1, 0 or 0.5 for each case.
    """
    hub, in_memory = HubAccess.taken_from(options), InMemory.taken_from(options)
    values = values_by_path(CheckOptions, options, "See `refexp check --help`.")
    splits = as_list(values.get(("data", "splits"), ()))
    values |= {("speaker", "in_memory"): in_memory}
    values["data", "source"] = source_text(data, splits, None)
    with hub.applied():
        return run_check(build_options(CheckOptions, values))


def run_check(options: CheckOptions) -> dict[str, Any]:
    selection, models = select(options.data, default="val"), ModelOptions([options.speaker])
    with ExitStack() as stack:
        speaker = (
            borrow_models(models, stack) if options.speaker.in_memory else load_models(models)
        ).speaker
        settings = options.settings.fitted(speaker, selection.name)
        optional: list[str] = []
        if not options.method and speaker.supports(PromptTraces):
            # These pass over the whole prompt, at a cost that grows with its square.
            optional = [name for name in settings.methods if InputTraces in METHODS[name].needs]
        splits = selection.splits.values()
        planned = Check(speaker, settings, splits, options.limit, options.ask, optional)
        about = {"model": short_name(speaker.name), "dataset": selection.name}
        return about | planned.run()


class Check:
    def __init__(
        self,
        speaker: Speaker,
        settings: Settings,
        splits: Iterable[Dataset],
        limit: int | None = None,
        ask: str | None = None,
        optional: Sequence[str] = (),
    ) -> None:
        """Refuses data that gives no cases. Without a `limit` of cases, it stops in time.

        The `optional` methods are left out if the prompt is long.
        """
        self.limit, self.notes = limit, list[str]()
        wanted = math.ceil((limit or CASES) / 2)
        self.pairs = make_pairs(
            splits, wanted, settings.seed, lambda name: not speaker.tokenize(name).has_unknown
        )
        if len(self.pairs) < wanted:
            self.notes.append(f"The data gives only {2 * len(self.pairs)} cases.")
        settings = replace(settings, faithfulness=False, head_maps=False)
        ask = ask or default_ask(speaker, self.pairs[0], settings)
        self.examiner = Examiner(speaker, settings, ask, not limit, optional)

    def run(self) -> dict[str, Any]:
        examiner = self.examiner
        pairs = self._in_time(
            OBJECT, self.pairs, lambda n, pair: examiner.objects(n, pair, n < FURTHER_PICTURES)
        )
        if len(pairs) < len(self.pairs):
            self.notes.append(
                f"It stopped for time after {2 * len(pairs)} cases. --limit {2 * len(self.pairs)} "
                "runs that many, however long they take."
            )
        if left_out := [m for m in examiner.optional if m not in examiner.settings.methods]:
            self.notes.append(
                f"Left out, as slow on so long a prompt: {', '.join(left_out)}. --method runs them."
            )
        if examiner.is_slow:
            self.notes.append("The model is slow, so only --limit runs the other tasks.")
        else:
            self._further_tasks(pairs[:FURTHER_PICTURES])
        about = {"ask": examiner.ask, "cases": 2 * len(pairs), "seed": examiner.settings.seed}
        result = summarise(examiner.leads, examiner.seconds)
        return about | result | {"notes": self.notes, "pictures": [*map(_record, pairs)]}

    def _further_tasks(self, pairs: Sequence[Pair]) -> None:
        examiner, speaker = self.examiner, self.examiner.speaker
        if {"target", "location", "context"} <= {*speaker.info.partitions}:
            self._in_time(PLACE, pairs, examiner.place)
        if not any(pair.absent for pair in pairs):
            self.notes.append(f"{TASKS[ABSENT]}: not run, as the data has too few categories.")
        try:
            with shuffled_weights(speaker, examiner.settings.seed):
                self._in_time(SHUFFLED, pairs, examiner.shuffled)
        except InputError as error:  # the real model's figures stand without it
            examiner.leads = [lead for lead in examiner.leads if lead.task != SHUFFLED]
            self.notes.append(f"{TASKS[SHUFFLED]}: not run. {str(error).partition('. ')[0]}.")

    def _in_time(
        self, task: str, pairs: Sequence[Pair], examine: Callable[[int, Pair], None]
    ) -> Sequence[Pair]:
        """Gives those that were run. It stops where one more as slow as the last would be late."""
        assured = len(self.pairs) * (1 if task == OBJECT else FURTHER_SHARE) if self.limit else 1
        started = time.perf_counter()
        for number, pair in enumerate(tqdm(pairs, TASKS[task], unit=" pictures", delay=5)):
            before = time.perf_counter()
            examine(number, pair)
            seconds = sum(SECONDS.values()) if self.examiner.is_slow else SECONDS[task]
            if number + 1 >= assured and 2 * time.perf_counter() - before - started > seconds:
                return pairs[: number + 1]
        return pairs


def _record(pair: Pair) -> dict[str, Any]:
    return {
        "image_id": anonymous(pair.referent.get("image_id")),
        "is_pasted": pair.is_pasted,
        "names": [thing.name for thing in pair.things],
        "boxes": [[*thing.box] for thing in pair.things],
    }
