"""What each condition does to the scores and the shares, paired on the same referents."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pandas as pd

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.contrasts import HEADS, Observations, observed_shares, paired_differences
from modeling_reg.analysis.folder import BASELINE, SIDES, Run
from modeling_reg.analysis.quality import listener_accuracy, naming, naming_percentages, quality
from modeling_reg.analysis.run_info import ConditionInfo
from modeling_reg.analysis.shares import shares
from modeling_reg.analysis.statistic import Statistics, means, prefixed


def conditions(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: condition, kind, against, method, group, measure.

    The kind is a `value`, a `change` from none, or a `contrast` with another condition.
    """
    if not run.info.conditions:
        return {}
    runs = run.under_each_condition()
    outcomes = {name: _outcomes(changed, run, bootstrap) for name, changed in runs.items()}

    def difference(*names: str) -> Statistics:
        shared = runs[names[0]].referents.index.intersection(runs[names[1]].referents.index)
        if shared.empty:
            return {}
        first, second = (
            outcomes[name]
            if len(shared) == len(runs[name].referents)
            else _outcomes(_on(shared, runs[name]), run, bootstrap)
            for name in names
        )
        table = {key: first[key] - second[key] for key in first if key in second}
        # An answer may lack a head noun or a name on one side alone, and then counts on neither.
        table = {key: value for key, value in table.items() if key[1] != HEADS or value.untestable}
        observed = [_of_referents(runs[name]) for name in names]
        pairs = run.referents.index
        return table | paired_differences(observed[0], observed[1], run, pairs, bootstrap)

    table: Statistics = {}
    against = dict(_counterparts(run.info.conditions))
    for name in runs:
        kinds: dict[tuple[str, str | None], Statistics] = {("value", None): outcomes[name]}
        for kind, other in (("change", BASELINE), ("contrast", against.get(name))):
            if other in runs and other != name:
                kinds[kind, other] = difference(name, other)
        for key in outcomes[name]:
            table |= {
                (name, *kind, *key): known[key] for kind, known in kinds.items() if key in known
            }
    return table


def sweeps(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: option, what stays, level, method, group, measure.

    An option's points are all of the referents that each of its conditions has, so that its lines
    differ by the conditions alone. The run itself is level 0 of a degradation where nothing stays.
    """
    runs = run.under_each_condition() if any(info.sweep for info in run.info.conditions) else {}
    options: dict[str, dict[tuple[str, float], Run]] = {}
    for info in run.info.conditions:
        if info.sweep and info.name in runs:
            stays, option, level = info.sweep
            points = options.setdefault(option, {})
            if not (stays or info.changes):
                points.setdefault((stays, 0), run)
            points[stays, level] = runs[info.name]
    table: Statistics = {}
    for option, points in options.items():
        shared = reduce(pd.Index.intersection, (shown.referents.index for shown in points.values()))
        for point, shown in points.items() if len(shared) else ():
            outcomes = _outcomes(_on(shared, shown), run, bootstrap)
            table |= {(option, *point, *key): value for key, value in outcomes.items()}
    return table


def _of_referents(run: Run) -> Observations:
    scores: Observations = {(None, None): naming_percentages(run)}
    return scores | observed_shares(run, [HEADS])


def _on(referents: pd.Index, run: Run) -> Run:
    return run.where(run.referents.index.isin(referents))


def _counterparts(infos: Sequence[ConditionInfo]) -> Iterator[tuple[str, str]]:
    """Each point of a sweep, with the first condition that has its option at its level."""
    first: dict[tuple, str] = {}
    for info in infos:
        if info.sweep:
            yield info.name, first.setdefault(info.sweep[1:], info.name)


def _outcomes(run: Run, baseline: Run, bootstrap: Bootstrap) -> Statistics:
    rows = run.referents
    columns = {"log_prob": rows["log_prob"].to_numpy()}
    if run.is_generated:
        same = rows["expression"] == baseline.referents["expression"][rows.index]
        columns["same_expression"] = same.to_numpy(float)
    outcomes = prefixed((None, None), means(bootstrap, rows["image_id"], columns))
    scores = quality(run, bootstrap) | listener_accuracy(run, bootstrap) | naming(run, bootstrap)
    outcomes |= {(None, None, *key): value for key, value in scores.items()}
    return outcomes | {
        key: value for key, value in shares(run, bootstrap).items() if key[1] in (*SIDES, HEADS)
    }
