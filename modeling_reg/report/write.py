"""From saved runs to summary.json, tables/, figures/ and report.html. No model is involved."""

import json
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from modeling_reg.analysis.comparison import name_runs
from modeling_reg.analysis.folder import PAGE, SUMMARY, Groups, file_names
from modeling_reg.analysis.robustness import with_other_orders
from modeling_reg.analysis.summary import summarise
from modeling_reg.attribution.methods import leading_first
from modeling_reg.report import figures
from modeling_reg.report.checks import check_table
from modeling_reg.report.finding_tables import findings_table, robustness_table
from modeling_reg.report.gallery import GalleryChoice, read_gallery
from modeling_reg.report.indexes import referent_index, word_index
from modeling_reg.report.latex import to_latex
from modeling_reg.report.page import (
    Contents,
    Section,
    file_name,
    render_page,
    sample_summary,
    settings_summary,
)
from modeling_reg.report.paper_tables import paper_tables, quality_table
from modeling_reg.report.style import figure_style, save_figure
from modeling_reg.report.supplementary_tables import (
    breakdown_tables,
    common_tables,
    method_tables,
    partition_tables,
)
from modeling_reg.report.sweeps import sweep_figure, sweep_points
from modeling_reg.report.table import SummaryTables, Table, write_csv, write_rows


def write_report(
    groups: Groups, folder: Path, about: Mapping[str, Any], choice: GalleryChoice | None = None
) -> dict[str, Any]:
    """Fill `folder`. `about` joins the summary, which is returned."""
    groups = with_other_orders(groups)
    named_runs = name_runs(groups)
    gallery = read_gallery(named_runs, choice or GalleryChoice())  # first, since it may refuse
    summary = summarise(groups)
    summary = {"format_version": summary["format_version"], **about, **summary}

    runs = [run for seeds in groups.values() for run in seeds]
    stats = SummaryTables.of(summary, groups)
    files = _Files(folder, _caption_notes(groups, summary["warnings"]))
    findings = {"findings": findings_table(summary["findings"]), "table1": quality_table(stats)}
    findings["firmness"] = robustness_table(summary["tables"]["firmness"])
    findings["check"] = check_table(named_runs)
    sweeps, undrawn = sweep_points(groups, stats)
    summary["warnings"] += undrawn
    with figure_style():
        common = Section(
            files.tables(findings | common_tables(stats)),
            {"methods": files.figure("methods", figures.method_figure(stats))}
            | files.sweeps(sweeps),
        )
        methods = {
            method: _method_section(files, groups, stats, method)
            for method in leading_first(method for run in runs for method in run.methods)
        }
    breakdowns = {by: files.tables(tables) for by, tables in breakdown_tables(stats).items()}
    indexes = [referent_index(named_runs), word_index(named_runs)]
    for index, method in product(indexes, methods):
        write_rows(index.rows(method), files.path("tables", f"{index.name}_{method}", ".csv"))
    sections = common, methods, breakdowns
    page = render_page(
        summary, Contents(folder, groups, named_runs, stats, *sections, gallery, indexes)
    )
    (folder / PAGE).write_text(page, encoding="utf-8", newline="\n")
    summary["files"] = [SUMMARY, *file_names(folder)]
    text = json.dumps(summary, indent=1, ensure_ascii=False, allow_nan=False)
    (folder / SUMMARY).write_text(text, encoding="utf-8")
    return summary


def _method_section(files: "_Files", groups: Groups, stats: SummaryTables, method: str) -> Section:
    leading_tables = paper_tables if stats.has_paper_partitions else partition_tables
    tables = files.tables(leading_tables(stats, method) | method_tables(stats, method))
    pooled = files.figure(f"figure2_deltas_{method}", figures.delta_figure(groups, method, False))
    drawn = {
        "figure2": pooled,
        "partitions": files.figure(f"partitions_{method}", figures.partition_figure(stats, method)),
        "layers": files.figure(f"layers_{method}", figures.layer_figure(stats, method)),
    }
    name = f"figure3_deltas_by_split_{method}"
    if any(len(run.splits) > 1 for runs in groups.values() for run in runs):
        drawn["figure3"] = files.figure(name, figures.delta_figure(groups, method, True))
    elif pooled:  # with one split it is Figure 2, and drawing is slow
        for suffix in (".png", ".pdf"):
            shutil.copyfile(pooled.with_suffix(suffix), files.path("figures", name, suffix))
    return Section(tables, drawn)


def _caption_notes(groups: Groups, cautions: Sequence[str]) -> list[str]:
    """What a LaTeX caption must say once its table has left the report."""
    samples: dict[str, list[str]] = {}
    settings: dict[str, list[str]] = {}
    for label, runs in groups.items():
        samples.setdefault(sample_summary(runs), []).append(label)
        settings.setdefault(settings_summary(runs), []).append(label)

    def sentence(heading: str, labels_by_text: Mapping[str, list[str]]) -> str:
        texts = (
            text if len(labels_by_text) == 1 else f"{', '.join(labels)}: {text}"
            for text, labels in labels_by_text.items()
        )
        return f"{heading}: {'; '.join(texts)}."

    seeds = ", and include the spread of seeds" * any(len(runs) > 1 for runs in groups.values())
    pairs = [*dict.fromkeys(runs[0].view.pair for runs in groups.values() if runs[0].view.pair)]
    together = f", those of one {' or '.join(pairs)} together" * bool(pairs)
    return [
        sentence("Model and sample", samples),
        sentence("Settings", settings),
        f"Intervals are bootstrapped over images{together}{seeds}.",
        *("Cautions: " * (number == 0) + caution for number, caution in enumerate(cautions)),
    ]


class _Files:
    def __init__(self, folder: Path, caption_notes: Sequence[str]) -> None:
        self.folder, self.caption_notes = folder, caption_notes

    def path(self, kind: str, name: str, suffix: str) -> Path:
        (self.folder / kind).mkdir(exist_ok=True)
        return self.folder / file_name(kind, name, suffix)

    def tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        """Write those that have rows, and return them as they are shown."""
        kept = {key: table.abridged() for key, table in tables.items() if table.rows}
        for key, table in kept.items():
            write_csv(tables[key], self.path("tables", table.name, ".csv"))
            latex = to_latex(table, self.caption_notes)
            self.path("tables", table.name, ".tex").write_text(latex, encoding="utf-8")
        return kept

    def sweeps(self, points: Mapping[str, pd.DataFrame]) -> dict[str, Path | None]:
        """Each option's figure under its title, and its numbers as CSV."""
        drawn, names = {}, set()
        for number, (option, rows) in enumerate(points.items()):
            name = "sweep_" + "_".join(re.findall("[a-z0-9]+", option.lower()))[:60]
            name += f"_{number}" * (name in names)
            names.add(name)
            write_rows([[*rows], *rows.to_numpy()], self.path("tables", name, ".csv"))
            figure = sweep_figure(option, rows)
            drawn[f"Sweep of {option}"] = self.figure(name, figure, (".pdf", ".svg"))
        return drawn

    def figure(
        self, name: str, figure: Figure | None, vector_suffixes: tuple[str, ...] = (".pdf",)
    ) -> Path | None:
        """The PNG's path."""
        if figure is None:
            return None
        png = self.path("figures", name, ".png")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            save_figure(figure, png)
            figure.set_layout_engine("none")  # laid out once for all formats
            for suffix in vector_suffixes:
                save_figure(figure, png.with_suffix(suffix))
        return png
