"""What each condition does to the scores and the shares, paired on the same referents."""

from collections.abc import Iterator, Sequence

from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.contrasts import HEADS, observed_shares, paired_differences
from modeling_reg.analysis.folder import SIDES, Run
from modeling_reg.analysis.quality import listener_accuracy, naming, naming_percentages, quality
from modeling_reg.analysis.run_info import ConditionInfo
from modeling_reg.analysis.shares import shares
from modeling_reg.analysis.statistic import BASELINE, Statistics, means, prefixed


def conditions(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: condition, kind, against, method, group, measure.

    The kind is a `value`, a `change` from none, or a `contrast` with another condition.
    """
    if not run.info.conditions:
        return {}
    runs = {BASELINE: run}
    runs |= {info.name: run.under_condition(n) for n, info in enumerate(run.info.conditions)}
    runs = {name: changed for name, changed in runs.items() if len(changed.referents)}
    outcomes = {name: _outcomes(changed, run, bootstrap) for name, changed in runs.items()}

    def difference(*names: str) -> Statistics:
        shared = runs[names[0]].referents.index.intersection(runs[names[1]].referents.index)
        if shared.empty:
            return {}
        first, second = (
            outcomes[name]
            if len(shared) == len(runs[name].referents)
            else _outcomes(
                runs[name].where(runs[name].referents.index.isin(shared)), run, bootstrap
            )
            for name in names
        )
        table = {key: first[key] - second[key] for key in first if key in second}
        # An answer may lack a head noun or a name on one side alone, and then counts on neither.
        table = {key: value for key, value in table.items() if key[1] != HEADS or value.untestable}
        observed = (
            {(None, None): naming_percentages(runs[name])} | observed_shares(runs[name], [HEADS])
            for name in names
        )
        return table | paired_differences(*observed, run, run.referents.index, bootstrap)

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
