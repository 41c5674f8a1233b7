"""Whether the paper's findings hold. Each is a difference that the paper found above zero."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from dataset_scripts.schema import BENCHMARKS
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.comparison import RunPair, bootstrap_over
from modeling_reg.analysis.folder import SIDES, Groups, RowFilter, Run, Samples
from modeling_reg.analysis.statistic import (
    NOT_TESTABLE,
    ONE_SIDED,
    Statistic,
    SummaryRecord,
    means,
    record,
)
from modeling_reg.attribution.measures import has_delta
from modeling_reg.attribution.methods import METHODS

RunFilter = Callable[[Run], RowFilter]

FEWEST_IMAGES = 20  # on fewer, intervals are so narrow that noise would often hold
TOO_FEW = "too few data"
KEY = ("finding", "label", "against", "method", "side")
BUILT_IN = "This model is built to take its nouns from the target, so the data could not say no."
NO_ROLES = "Word roles are unavailable, so no noun is known."
NO_REFERENCE = "An answer to a question need not name the target, so it has no head noun."
SAME_WORDS = "One model in one style says the same of an object, whichever dataset lists it."
_NUMBERS = ("value", "low", "high", "sd", "chance", "excess", "excess_low", "excess_high")


def side_of(low: float, high: float) -> int:
    """1 for an interval above zero, −1 for one below, and 0 for one that includes it."""
    # Rounding error must not decide the matter where a difference is exactly at its level.
    return int(low > 1e-6) - int(high < -1e-6)


def direction(record: Mapping[str, Any]) -> str:
    """A finding holds where the intervals put the difference above zero and above chance."""
    if record["low"] is None or record["excess_low"] is None:
        return TOO_FEW
    of_zero = side_of(record["low"], record["high"])
    of_chance = side_of(record["excess_low"], record["excess_high"])
    if of_zero > 0:
        return "holds" if of_chance > 0 else "not beyond chance"
    return "reversed" if of_zero == of_chance == -1 else "not shown"


def judged(seeds: Sequence[Statistic]) -> SummaryRecord:
    estimates = record(seeds) if seeds else {}
    numbers: SummaryRecord = {key: estimates.get(key) for key in _NUMBERS}
    numbers |= {key: estimates.get(key, 0) for key in ("samples", "images")}
    return numbers | {
        "verdict": direction(numbers) if numbers["images"] >= FEWEST_IMAGES else TOO_FEW
    }


@dataclass(frozen=True)
class Claim:
    """One finding, as it is tested on a label's runs or on a `pair` of labels."""

    finding: str
    label: str
    against: str | None
    method: str
    side: str
    runs: Sequence[Run]
    bootstrap: Bootstrap
    pair: RunPair | None = None

    @property
    def names(self) -> SummaryRecord:
        return {name: getattr(self, name) for name in KEY}

    @property
    def untestable(self) -> str:
        """Why the data cannot decide this finding; empty if it can."""
        if self.pair:
            return SAME_WORDS * self.pair.has_one_speaker
        if any(run.info.model.nouns_from_attention for run in self.runs):
            return BUILT_IN
        if self.finding == "head_nouns" and not any(run.info.has_roles for run in self.runs):
            return NO_ROLES
        if self.finding == "head_nouns" and all(run.info.has_only_questions for run in self.runs):
            return NO_REFERENCE
        sampled = ((run, run.samples(self.side, self.method)) for run in self.runs)
        return ONE_SIDED * any(
            samples and samples.is_one_sided(run.partitions) for run, samples in sampled
        )

    def judged(self, seeds: Sequence[Statistic]) -> SummaryRecord:
        judgement = judged(seeds)
        reason = self.untestable
        return judgement | {"verdict": NOT_TESTABLE, "reason": reason} if reason else judgement

    def seeds(self, keep: RunFilter | None = None) -> list[Statistic]:
        """The difference in each run that has it, on all samples or those kept."""
        if not self.pair:
            return self._of(self.runs, keep)
        first, second = self._of(self.pair.first, keep), self._of(self.pair.second, keep)
        return [self.pair.difference(first, second)] if first and second else []

    def _of(self, runs: Sequence[Run], keep: RunFilter | None) -> list[Statistic]:
        statistics = []
        for run in runs:
            if not (samples := run.samples(self.side, self.method)):
                continue
            samples = samples.where(keep(run)(samples.rows)) if keep else samples
            if self.finding != "head_nouns":
                statistics.append(self._mean(run, samples))
                continue
            roles = (samples.rows["role"] == role for role in ("head", "subordinate"))
            head, other = (self._mean(run, samples.where(has_role)) for has_role in roles)
            statistics.append(head - other if head and other else None)
        return [statistic for statistic in statistics if statistic]

    def _mean(self, run: Run, samples: Samples) -> Statistic | None:
        # A partition's signed value does not grow with its number of tokens, as attention does.
        location = "share_location" if METHODS[self.method].signed else "norm_location"
        name = location if self.pair else "delta"
        values, chance = ({name: columns[name]} for columns in samples.measures(run.partitions))
        return means(self.bootstrap, samples.rows["image_id"], values, chance).get(name)


def claims(groups: Groups) -> Iterator[Claim]:
    """All that these runs can test."""
    for label, runs in groups.items():
        runs = [run for run in runs if run.info.has_paper_partitions and has_delta(run.partitions)]
        bootstrap = bootstrap_over(groups[label])
        for method in runs[0].methods if runs else ():
            for side in SIDES:
                if any(run.samples(side, method) for run in runs):
                    yield Claim("target_bias", label, None, method, side, runs, bootstrap)
            yield Claim("head_nouns", label, None, method, "decoder", runs, bootstrap)
    for labels in location_pairs(groups):
        pair = RunPair.of(groups[labels[0]], groups[labels[1]])
        runs, (first_models, second_models) = [*pair.first, *pair.second], map(set, pair.models())
        # One model has one encoder, whichever style it writes.
        sides = ("decoder",) if first_models == second_models else SIDES
        if all("location" in run.partitions for run in runs):
            for method, side in product(runs[0].methods, sides):
                claim = Claim("location", *labels, method, side, runs, pair.bootstrap, pair)
                yield from [claim] if claim.seeds() else []


def analysed_style(run: Run) -> str:
    """Whose language was analysed: the style that the model wrote in, else the dataset's."""
    settings = run.info.settings
    if run.is_generated and settings.style in BENCHMARKS:
        return str(settings.style)
    return run.info.dataset.lower()


def location_pairs(groups: Groups) -> list[tuple[str, str]]:
    """RefCOCO labels with RefCOCO+ labels: in order where there are as many of each.

    A prompted model is paired with itself under the same prompt, and on people's sentences alone:
    its own answer is the same whichever dataset a box is from.
    """
    kinds: dict[str | None, dict[str, list[Run]]] = {}
    for label, runs in groups.items():
        info, is_prompted = runs[0].info, runs[0].prompt
        if info.has_questions or not info.has_paper_partitions:
            continue
        if not is_prompted or not info.is_generated:
            kind = info.model.speaker_fingerprint if is_prompted else None
            kinds.setdefault(kind, {})[label] = runs
    return [pair for of_kind in kinds.values() for pair in _location_pairs(of_kind)]


def _location_pairs(groups: Groups) -> list[tuple[str, str]]:
    plain, plus = (
        [label for label, runs in groups.items() if {analysed_style(run) for run in runs} == {name}]
        for name in ("refcoco", "refcoco+")
    )
    return list(zip(plain, plus, strict=True) if len(plain) == len(plus) else product(plain, plus))
