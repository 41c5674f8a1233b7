"""What `analyze --check` found, for the report: a table, and a sentence for a method's numbers."""

from collections.abc import Sequence

from modeling_reg.analysis.comparison import NamedRun
from modeling_reg.analysis.folder import Run
from modeling_reg.checking.results import OBJECT, TASKS, Score, statement
from modeling_reg.report.table import Cell, Column, Table, TableRow


def check_table(named_runs: Sequence[NamedRun]) -> Table:
    rows = [
        TableRow((named.name, method), [_cell(tasks.get(task, {}).get(method)) for task in TASKS])
        for named in named_runs
        if (check := named.run.info.check)
        for tasks in [{OBJECT: check["methods"], **check["tasks"]}]
        for method in check["methods"]
    ]
    return Table(
        "check",
        "Known answers",
        "How often each method points the right way where the answer is known, with the layers as "
        "analysed. An absent name and shuffled weights must give chance. Intervals are Wilson's.",
        ("Run", "Method"),
        [Column(task, title, digits=0, rate="percent") for task, title in TASKS.items()],
        rows,
    )


def _cell(score: Score | None) -> Cell:
    if not score:
        return {}
    low, high = score["interval"]
    return {"value": score["accuracy"], "low": low, "high": high, "chance": score["chance"]}


def check_note(seeds: Sequence[Run], method: str) -> str:
    """Empty unless the method was checked."""
    checks = filter(None, (run.info.check for run in seeds))
    scores = [check["methods"][method] for check in checks if method in check["methods"]]
    return " ".join(f"Checked: {method} {statement(score)}." for score in scores)
