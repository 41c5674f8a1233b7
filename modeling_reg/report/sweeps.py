"""A figure for each option that conditions sweep: a panel for each curve, and a line for each run
and each choice of what stays.
"""

import math
import re
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from modeling_reg.analysis.contrasts import HEADS
from modeling_reg.analysis.folder import Groups
from modeling_reg.analysis.quality import NAMING
from modeling_reg.analysis.robustness import other_order_label
from modeling_reg.analysis.run_info import RunInfo
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.attribution.methods import METHODS, leading
from modeling_reg.core.errors import InputError
from modeling_reg.metrics.scoring import LABELS
from modeling_reg.report.figures import LEGEND_LETTERS, NAME_LETTERS, WIDTH, add_legend, wrapped
from modeling_reg.report.remarks import printable
from modeling_reg.report.table import SummaryTables

_PERCENTAGES = NAMING | {"listener_accuracy": "Listener accuracy"}
_SCORES = _PERCENTAGES | LABELS | {"log_prob": "Log-probability"}
_SCORES["same_expression"] = "Same expression"
_GROUPS = {"decoder": "All words", HEADS: "Head nouns", "encoder": "Encoder"}
_OF_PARTITIONS = {"share": "{} share (%)", "norm": "{} α-norm (%)", "signed": "{} value (nats)"}
_COLOURS = ("#0072B2", "#E69F00", "#000000", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_MARKERS = "os^DvPX"
_DASHES: Any = ("-", (0, (4, 2)), (0, (5, 1.5, 1, 1.5)), (0, (2, 1)), (0, (8, 2)), (0, (3, 4)))
_CHANCE: Any = {"linestyle": (0, (1, 2)), "linewidth": 0.8, "zorder": 1}
_FIELDS = ["method", "group", "measure", "value", "low", "high", "chance", "samples"]


class Curve(NamedTuple):
    """What a panel shows. A score has no method and no group."""

    method: str | None
    group: str | None
    measure: str

    @property
    def axis_label(self) -> str:
        if self.method is None:
            return "Expressions (%)" if self.is_percentage else _SCORES[self.measure]
        kind, _, partition = self.measure.partition("_")
        text = _OF_PARTITIONS.get(kind, "Δ").format(printable(partition, NAME_LETTERS))
        return text[0].upper() + text[1:]

    @property
    def title(self) -> str:
        if self.method is None or self.group is None:
            return _SCORES[self.measure]
        return f"{_GROUPS[self.group]}, {self.method.replace('shapley', 'Shapley')}"

    @property
    def is_percentage(self) -> bool:
        return self.scale > 1 or self.measure in _PERCENTAGES

    @property
    def scale(self) -> int:
        return 100 if self.measure.startswith(("share_", "norm_", "same_")) else 1


def parse_curves(text: str, methods: Sequence[str], partitions: Sequence[str]) -> list[Curve]:
    """A score, or [METHOD:][GROUP:]MEASURE, which without a method is one for each leading one.

    With no `partitions`, as before the model has run on items' own, any name passes.
    """
    if text in _SCORES:
        return [Curve(None, None, text)]
    method = next((name for name in METHODS if text.startswith(f"{name}:")), None)
    rest = text.removeprefix(f"{method}:")
    group = next((name for name in _GROUPS if rest.startswith(f"{name}:")), "decoder")
    measure = rest.removeprefix(f"{group}:")
    kind, _, partition = measure.partition("_")
    is_partition = partition in partitions if partitions else bool(partition)
    if not (measure == "delta" or (kind in _OF_PARTITIONS and is_partition)):
        raise InputError(
            f"--curve {text}: give a score ({', '.join(_SCORES)}), or delta, share_P, norm_P or "
            f"signed_P for a partition P{': ' * bool(partitions)}{', '.join(partitions[:8])}. "
            f"A method and one of {', '.join(_GROUPS)} may lead, as in shapley:{HEADS}:delta."
        )
    able = [name for name in methods if kind != "signed" or METHODS[name].signed]
    if not (chosen := [name for name in able if name == method] if method else leading(able)):
        raise InputError(
            f"--curve {text}: that is not measured by the methods {', '.join(methods)}. Choose "
            "another curve, or analyse with another --method."
        )
    return [Curve(name, group, measure) for name in chosen]


def check_curves(texts: Sequence[str], infos: Sequence[RunInfo], partitions: Sequence[str]) -> None:
    methods = [*dict.fromkeys(method for info in infos for method in info.settings.methods)]
    for text in texts:
        parse_curves(text, methods, partitions)
    if texts and not any(condition.sweep for info in infos for condition in info.conditions):
        raise InputError(
            "--curve chooses what a sweep's figure shows, and no condition gives an option several "
            "numbers. Analyse with one, such as --noise target=0.5,1, or leave --curve out."
        )


def sweep_points(groups: Groups, stats: SummaryTables) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """For each swept option a row for each point of its figure; and warnings of absent curves."""
    runs = [run for seeds in groups.values() for run in seeds]
    methods = [*dict.fromkeys(method for run in runs for method in run.methods)]
    texts = dict.fromkeys(text for run in runs for text in run.view.curves)
    asked = {text: parse_curves(text, methods, ()) for text in texts}
    options: dict[str, dict[tuple[str, str, float], dict[Curve, SummaryRecord]]] = {}
    for record in (record for record in stats.tables["sweeps"] if record["value"] is not None):
        place = record["label"], record["stays"], record["level"]
        curve = Curve(*(record[field] for field in Curve._fields))
        options.setdefault(record["option"], {}).setdefault(place, {})[curve] = record
    tables, drawn = {}, set()
    for option, points in options.items():
        if len({level for *_, level in points}) < 2:
            continue
        measured = {curve for of_point in points.values() for curve in of_point}
        wanted = [curve for curves in asked.values() for curve in curves]
        wanted = wanted or _default_curves(option, measured, methods, stats)
        curves = [curve for curve in dict.fromkeys(wanted) if curve in measured]
        drawn |= {*curves}
        if rows := [
            (*place, *map(of_point[curve].get, _FIELDS))
            for curve in curves
            for place, of_point in points.items()
            if curve in of_point
        ]:
            tables[option] = pd.DataFrame(rows, None, ["run", "stays", "level", *_FIELDS], object)
    return tables, [
        f"--curve {text} is not drawn, since it was not measured along any sweep."
        for text, curves in asked.items()
        if drawn.isdisjoint(curves)
    ]


def _default_curves(
    option: str, measured: set[Curve], methods: Sequence[str], stats: SummaryTables
) -> list[Curve]:
    """How good the expressions are, and how far they rest on the context, under each measure."""
    scores = [Curve(None, None, name) for name in ("naming", "cider", "log_prob")]
    curves = [next(filter(measured.__contains__, scores)), Curve(None, None, "listener_accuracy")]
    partition = "context"
    if not (stats.has_paper_partitions and partition in stats.partitions):
        partition = option.removesuffix(" (after resizing)").rpartition(" ")[0]  # the degraded one
        if not any(curve.measure == f"share_{partition}" for curve in measured):
            partition = stats.partitions[0]
    for method in leading(methods):
        # A signed method's share is as large where the scene speaks against the word.
        kind = "signed" if METHODS[method].signed else "share"
        of_heads = Curve(method, HEADS, f"{kind}_{partition}")
        curves.append(of_heads if of_heads in measured else of_heads._replace(group="decoder"))
    return curves


def sweep_figure(option: str, points: pd.DataFrame) -> Figure:
    """Colour and marker tell the run, an open marker its other order, and dashes what stays."""
    labels, stays = points["run"].unique().tolist(), points["stays"].unique().tolist()
    systems = [label for label in labels if label not in map(other_order_label, labels)]
    marks: dict[str, dict[str, Any]] = {}
    for system, colour, marker in zip(systems, cycle(_COLOURS), cycle(_MARKERS)):
        marks[system] = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2}
        marks[other_order_label(system)] = marks[system] | {"mfc": "white", "linewidth": 0.6}
    dashes = dict(zip(stays, cycle(_DASHES)))
    levels = np.unique(points["level"].to_numpy(float))
    lines = [*dict.fromkeys(zip(points["run"], points["stays"], strict=True))]
    step = min(0.025 * np.ptp(levels), 0.5 * np.diff(levels).min() / len(lines))  # bars stand apart
    shifts = {line: step * (n - (len(lines) - 1) / 2) for n, line in enumerate(lines)}

    keys = [Curve(*key) for key in points[[*Curve._fields]].to_numpy()]
    curves = [*dict.fromkeys(keys)]
    columns = 2 if len(curves) == 4 else min(len(curves), 3)
    rows = math.ceil(len(curves) / columns)
    figure = Figure(layout=ConstrainedLayoutEngine(wspace=0.05))
    scales: dict[str, tuple[Curve, Axes]] = {}  # one measure has one scale under all methods
    for number, curve in enumerate(curves):
        alike = scales[curve.measure][1] if curve.measure in scales else None
        axes = figure.add_subplot(rows, columns, number + 1, sharey=alike)
        scales[curve.measure] = curve, axes
        of_curve = points[[key == curve for key in keys]].sort_values("level", kind="stable")
        for (label, kept), line in of_curve.groupby(["run", "stays"], sort=False):
            style = marks[label] | {"linestyle": dashes[kept]}
            _draw_line(axes, line, curve.scale, shifts[label, kept], style)
        for system in systems:
            chance = of_curve[of_curve["run"] == system].groupby("level")["chance"].first()
            heights = curve.scale * chance.to_numpy(float)
            axes.plot(chance.index, heights, color=marks[system]["color"], **_CHANCE)
        letter = f"({chr(ord('a') + number % 26)}) " * (len(curves) > 1)
        axes.set_title(letter + curve.title, loc="left", size=8)
        axes.set(xlabel=wrapped(_in_words(option[0].upper() + option[1:]), 30))
        axes.set(ylabel=wrapped(curve.axis_label, 30))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.grid(axis="y", color="0.92", linewidth=0.5)
        axes.set_axisbelow(True)
        if len(levels) <= 6 and np.diff(levels).min() >= 0.15 * np.ptp(levels):
            axes.set_xticks(levels, [f"{level:g}" for level in levels])

    for axes in (axes for curve, axes in scales.values() if curve.is_percentage):
        top = min(100, max(5, axes.get_ylim()[1]))
        axes.set_ylim(-0.03 * top, 1.03 * top)

    runs = [Line2D([], [], label=name, linestyle="none", **marks[name]) for name in labels]
    styles = [
        Line2D([], [], label=_in_words(kept) or "no other change", color="0.2", ls=dashes[kept])
        for kept in stays
        if any(stays)
    ]
    if points["chance"].notna().any():
        styles.append(Line2D([], [], label="chance", color="0.4", **_CHANCE))
    width = WIDTH if columns > 1 else WIDTH / 2
    legend = _legend_rows(runs, styles, width)
    figure.set_size_inches(width, 1.95 * rows + 0.1 + 0.19 * len(legend))
    by_column = [handle for column in zip(*legend, strict=True) for handle in column]
    add_legend(figure, by_column, len(legend[0]), handlelength=2.2)
    return figure


def _legend_rows(runs: list[Line2D], styles: list[Line2D], width: float) -> list[list[Line2D]]:
    """One row if that fits, and else the runs above the styles."""
    letters = [min(len(str(line.get_label())), LEGEND_LETTERS) + 8 for line in runs + styles]
    room = int(17 * width)  # letters
    if sum(letters) <= room:
        return [runs + styles]
    across = min(max(1, room // max(letters)), max(len(runs), len(styles)))
    blanks = [Line2D([], [], label=" ", linestyle="none")] * across
    return [
        (lines[start:] + blanks)[:across]
        for lines in (runs, styles)
        for start in range(0, len(lines), across)
    ]


def _in_words(name: str) -> str:
    name = re.sub(r"\bscene (own|foreign|similar)\b", r"\1 scene", printable(name))
    return re.sub(r"(?<= )occlude\b", "occlusion", name)


def _draw_line(
    axes: Axes, line: pd.DataFrame, scale: int, shift: float, style: dict[str, Any]
) -> None:
    levels = line["level"].to_numpy(float)
    value, low, high = scale * line[["value", "low", "high"]].to_numpy(float).T
    axes.vlines(levels + shift, low, high, style["color"], linewidth=0.7, alpha=0.7)
    axes.plot(levels + shift, value, markeredgewidth=0.8, **style)
