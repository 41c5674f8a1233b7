"""From saved runs to summary.json, tables/, figures/ and report.html. No model is involved."""

import json
import logging
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from modeling_reg.analysis.folder import SUMMARY, leading_first
from modeling_reg.analysis.orders import with_twins
from modeling_reg.analysis.summary import Groups, summarise
from modeling_reg.report import curves, figures
from modeling_reg.report.answers import share_answers
from modeling_reg.report.cast import cast_of
from modeling_reg.report.divided_tables import divided_tables
from modeling_reg.report.facts import brief
from modeling_reg.report.finding_tables import findings_table, firmness_table, in_order
from modeling_reg.report.further_tables import common_tables, method_tables
from modeling_reg.report.gallery import Choice, read_gallery
from modeling_reg.report.indexes import referent_index, word_index
from modeling_reg.report.ownership import PAGE, file_names
from modeling_reg.report.page import Contents, Section, render_page
from modeling_reg.report.paper_tables import paper_tables, quality_table
from modeling_reg.report.pivot import Source
from modeling_reg.report.style import figure_style, save_figure
from modeling_reg.report.table import Table, to_latex, write_csv, write_rows

logger = logging.getLogger(__name__)


def write_report(
    groups: Groups, folder: Path, about: Mapping[str, Any], choice: Choice | None = None
) -> dict[str, Any]:
    """Fill `folder`. `about` joins the summary, which is returned."""
    groups = with_twins(groups)
    cast = cast_of(groups)
    gallery = read_gallery(cast, choice or Choice())  # first, since it may refuse
    summary = summarise(groups)
    summary = {"format_version": summary["format_version"], **about, **summary}

    runs = [run for seeds in groups.values() for run in seeds]
    partitions = list(dict.fromkeys(name for run in runs for name in run.partitions))
    source = Source(summary["tables"], partitions)
    files = _Files(folder, _conditions(groups))
    findings = {"findings": findings_table(summary["findings"]), "table1": quality_table(source)}
    findings["firmness"] = firmness_table(summary["tables"]["firmness"])
    with figure_style():
        common = Section(
            files.tables(findings | common_tables(source) | divided_tables(source)),
            {"methods": files.figure("methods", figures.method_figure(source))},
        )
        methods = {
            method: _method_section(files, groups, source, method)
            for method in leading_first(method for run in runs for method in run.methods)
        }
    indexes = [referent_index(cast), word_index(cast)]
    for index, method in product(indexes, methods):
        write_rows(index.rows(method), files.path("tables", f"{index.name}_{method}", ".csv"))
    page = render_page(summary, Contents(groups, cast, source, common, methods, gallery, indexes))
    (folder / PAGE).write_text(page, encoding="utf-8", newline="\n")
    summary["files"] = [SUMMARY, *file_names(folder)]
    text = json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False)
    (folder / SUMMARY).write_text(text, encoding="utf-8")
    return summary


def _method_section(files: "_Files", groups: Groups, source: Source, method: str) -> Section:
    tables = files.tables(paper_tables(source, method) | method_tables(source, method))
    pooled = files.figure(f"figure2_deltas_{method}", figures.delta_figure(groups, method, False))
    drawn = {
        "figure2": pooled,
        "layers": files.figure(f"layers_{method}", figures.layer_figure(source, method)),
        "noise": files.figure(f"noise_{method}", curves.noise_figure(groups, source, method)),
        "sweeps": files.figure(f"sweeps_{method}", curves.sweep_figure(groups, source, method)),
    }
    name = f"figure3_deltas_by_split_{method}"
    if any(len(run.splits) > 1 for runs in groups.values() for run in runs):
        drawn["figure3"] = files.figure(name, figures.delta_figure(groups, method, True))
    elif pooled:  # with one split it is Figure 2, and drawing is slow
        for suffix in (".png", ".pdf"):
            shutil.copyfile(pooled.with_suffix(suffix), files.path("figures", name, suffix))
    return Section(tables, drawn)


def _conditions(groups: Groups) -> str:
    """What a LaTeX caption must say once its table has left the report."""
    labels: dict[str, list[str]] = {}
    for label, runs in groups.items():
        labels.setdefault(brief(runs), []).append(label)
    seeds = ", and include the spread of seeds" * any(len(runs) > 1 for runs in groups.values())
    parts = [
        text if len(labels) == 1 else f"{', '.join(own)}: {text}" for text, own in labels.items()
    ]
    return f"Intervals are bootstrapped over images{seeds}. Settings: {'; '.join(parts)}."


class _Files:
    def __init__(self, folder: Path, conditions: str) -> None:
        self.folder, self.conditions = folder, conditions

    def path(self, kind: str, name: str, suffix: str) -> Path:
        (self.folder / kind).mkdir(exist_ok=True)
        return self.folder / kind / (re.sub(r"[^\w-]", "_", name) + suffix)

    def tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        """Write and return those that have rows."""
        kept = {key: table for key, table in tables.items() if table.rows}
        for key, table in kept.items():
            write_csv(table, self.path("tables", table.name, ".csv"))
            if key not in ("heads", "firmness"):  # they would not fit on a page
                latex = to_latex(replace(table, caption=f"{table.caption} {self.conditions}"))
                self.path("tables", table.name, ".tex").write_text(latex, encoding="utf-8")
        return kept

    def figure(self, name: str, figure: Figure | None) -> Path | None:
        """The PNG's path."""
        if figure is None:
            return None
        png = self.path("figures", name, ".png")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            save_figure(figure, png)
            figure.set_layout_engine("none")  # laid out once for both formats
            save_figure(figure, png.with_suffix(".pdf"))
        return png


def log_outcome(summary: Mapping[str, Any], folder: Path, said: tuple[str, ...] = ()) -> None:
    """The mean shares, the findings, the warnings not yet `said`, and where the page is."""
    answers = share_answers(Source(summary["tables"], ()))
    for answer in answers:
        lines = [f"{measure['heading']}: {measure['text']}" for measure in answer["measures"]]
        for line in filter(None, [*lines, answer["disagreement"]]):
            logger.info(f"{answer['label']}: " * (len(answers) > 1) + line)
    table = findings_table(summary["findings"])
    for row, finding in zip(table.rows, in_order(summary["findings"]), strict=True):
        column, cell = table.columns[0], row.cells[0]
        numbers = f"{column.value(cell)} {column.interval(cell)}".strip()
        chance = f", chance {column.chance(cell)}" if column.chance(cell) else ""
        verdict = finding["verdict" if "reason" in finding else "statement"]
        measured = "" if finding["value"] is None else f"; {numbers}{chance}"
        logger.info(f"{row.names[0]} ({', '.join(row.names[1:])}): {verdict}{measured}")
    for reason in dict.fromkeys(f["reason"] for f in summary["findings"] if "reason" in f):
        logger.info(f"Why a finding is not testable: {reason}")
    for warning in summary["warnings"]:
        if warning not in said:
            logger.warning(warning)
    logger.info(f"The report is {folder / PAGE}")
