"""The report's figures, sized for a two-column page. None where there is nothing to draw."""

import textwrap
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from modeling_reg.analysis.folder import POOLED, Groups, Run, splits_of
from modeling_reg.analysis.shares import GROUPS, sample_groups
from modeling_reg.analysis.statistic import SummaryRecord
from modeling_reg.attribution.methods import leading_first
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.remarks import percent, printable
from modeling_reg.report.table import GREY, GROUP_NAMES, ROWS_SHOWN, SummaryTables

WIDTH = 6.3  # inches: the text width of the ACL template
LABELLED_HEADS = 12
DRAWN_PARTITIONS, NAME_LETTERS = 20, 24
TICK_LETTERS, LEGEND_LETTERS, TITLE_LETTERS = 14, 34, 70  # to a line, so that long labels fit
_FILLS = dict(zip(GROUPS, ("#B8C4D0", "#5E81A2", "#E69F00", "#F6DFAE"), strict=True))
_MEAN: Any = {"marker": "o", "color": "black", "markersize": 3.5, "linestyle": "none"}
_CHANCE: Any = {"marker": "x", "color": "#B00020", "markersize": 4.5, "linestyle": "none"}


def delta_figure(groups: Groups, method: str, by_split: bool) -> Figure | None:
    """Figure 2, or Figure 3 by split: split violins of Δ. A label's seeds are pooled."""
    if not all(run.info.has_paper_partitions for runs in groups.values() for run in runs):
        return None
    columns = {
        f"{label}\n{split}" if by_split else label: _deltas(runs, split, method)
        for label, runs in groups.items()
        for split in (splits_of(runs) if by_split else [POOLED])
    }
    columns = {name: deltas for name, deltas in columns.items() if deltas}
    if not columns:
        return None
    names = [wrapped(name, TICK_LETTERS) for name in columns]
    stacked, lines = len(columns) > 2, max(name.count("\n") for name in names)
    size = (max(WIDTH, 0.8 + 1.2 * len(columns)), (1 + stacked) * (2.4 + 0.13 * lines) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(*((2, 1) if stacked else (1, 2)), sharey=True)
    titles = ("(a) Encoder and decoder", "(b) Head and subordinate nouns")
    for axes, title, pair in zip(panels, titles, (GROUPS[:2], GROUPS[2:]), strict=True):
        axes.axhline(0, color="0.75", linewidth=0.6, zorder=0)
        for x, deltas in enumerate(columns.values()):
            for group, sign in zip(pair, (-1, 1), strict=True):
                if group in deltas:
                    _half_violin(axes, x, sign, *deltas[group], _FILLS[group])
        axes.set_xticks(range(len(columns)), names)
        axes.set(title=title, xlim=(-0.6, len(columns) - 0.4), ylim=(-1.04, 1.04))
        axes.set_yticks([-1, -0.5, 0, 0.5, 1])
        if stacked or axes is panels[0]:
            axes.set_ylabel("context  ←  Δ  →  target")
    drawn = [group for group in GROUPS if any(group in deltas for deltas in columns.values())]
    handles = [Patch(color=_FILLS[group], label=GROUP_NAMES[group]) for group in drawn]
    marks = [Line2D([], [], label=n, **s) for n, s in (("Mean", _MEAN), ("Chance", _CHANCE))]
    add_legend(figure, [*handles, *marks])
    return figure


def wrapped(text: str, letters: int) -> str:
    return "\n".join(textwrap.fill(line, letters) for line in text.split("\n"))


def add_legend(
    figure: Figure | SubFigure, handles: Sequence, columns: int = 6, handlelength: float = 1.4
) -> None:
    figure.legend(
        handles=handles,
        labels=[wrapped(handle.get_label(), LEGEND_LETTERS) for handle in handles],
        loc="outside lower center",
        ncols=columns,
        columnspacing=1.1,
        handlelength=handlelength,
        handletextpad=0.5,
    )


def _deltas(runs: list[Run], split: str, method: str) -> dict[str, tuple[np.ndarray, float]]:
    """Each group's values of Δ, and their mean under chance."""
    by_group: dict[str, list[np.ndarray]] = {}
    for run in runs:
        for name, samples in sample_groups(run.split(split), method).items():
            both = np.stack([part["delta"] for part in samples.measures(run.partitions)], axis=1)
            by_group.setdefault(name, []).append(both[~np.isnan(both).any(1)])
    joined = {name: np.concatenate(parts) for name, parts in by_group.items()}
    return {name: (both[:, 0], both[:, 1].mean()) for name, both in joined.items() if len(both)}


def _half_violin(
    axes: Axes, x: int, sign: int, values: np.ndarray, chance: float, colour: str
) -> None:
    if np.ptp(values) > 1e-6:  # a density needs some spread
        violin = axes.violinplot(
            values, [x], widths=0.9, showextrema=False, side="low" if sign < 0 else "high"
        )
        body = violin["bodies"][0]  # type: ignore[index]
        body.set(facecolor=colour, edgecolor="0.3", linewidth=0.5, alpha=1)
        quartiles = np.quantile(values, [0.25, 0.5, 0.75])
        lines = axes.hlines(quartiles, x, x + sign / 2, "0.15", linewidth=0.7)
        lines.set(linestyle=[":", "--", ":"])
        lines.set_clip_path(body.get_paths()[0], axes.transData)
    axes.plot(x + sign * 0.06, values.mean(), **_MEAN)
    axes.plot(x + sign * 0.06, chance, **_CHANCE)


def partition_figure(stats: SummaryTables, method: str) -> Figure | None:
    """The mean shares of the items' own partitions, a panel for each label."""
    panels: dict[str, list[SummaryRecord]] = {}
    for record in [] if stats.has_paper_partitions else stats.ranked_shares("shares", method):
        if len(records := panels.setdefault(record["label"], [])) < DRAWN_PARTITIONS:
            records.append(record)
    if not panels:
        return None
    heights = [0.6 + 0.17 * len(records) for records in panels.values()]
    figure = Figure(figsize=(WIDTH, sum(heights) + 0.4), layout="constrained")
    rows = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (label, records) in zip(rows, panels.items(), strict=True):
        value, low, high, chance = (
            np.array([record[key] for record in records], dtype=float)
            for key in ("value", "low", "high", "chance")
        )
        places = range(len(records))
        axes.hlines(places, low, high, color="black", linewidth=1)
        axes.plot(value, places, **_MEAN)
        axes.plot(chance, places, **_CHANCE)
        names = [f"{printable(r['partition'], NAME_LETTERS)} ({r['referents']:,})" for r in records]
        axes.set_yticks(places, names)
        axes.set(title=wrapped(label, TITLE_LETTERS), ylim=(len(records) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    rows[-1].set(xlabel="share of an average word", xlim=(0, None))
    add_legend(
        figure, [Line2D([], [], label=n, **s) for n, s in (("Mean", _MEAN), ("Chance", _CHANCE))]
    )
    return figure


def layer_figure(stats: SummaryTables, method: str) -> Figure | None:
    """Heat maps of each share and Δ: a row a layer, and a column for each head and their mean."""
    blocks: dict[tuple[str, str], list[SummaryRecord]] = {}
    for record in stats.records("layers", method=method) + stats.records("heads", method=method):
        if record["value"] is not None:
            blocks.setdefault((record["label"], record["side"]), []).append(record)
    if not blocks:
        return None
    colours = partition_colours(stats.partitions)
    if not stats.has_paper_partitions:
        colours = dict(islice(colours.items(), ROWS_SHOWN))
    scales = {f"share_{name}": ["white", colour] for name, colour in colours.items()}
    if any(record["measure"] == "delta" for block in blocks.values() for record in block):
        scales["delta"] = [colours["context"], "white", colours["target"]]
    if any(record["measure"] == "outside" for block in blocks.values() for record in block):
        scales["outside"] = ["white", GREY]
    heights = [0.17 * (1 + max(r["layer"] for r in block)) for block in blocks.values()]
    size = (max(WIDTH, 1.7 * len(scales)), sum(heights) + 0.8 * len(blocks))
    figure = Figure(figsize=size, layout="constrained")
    rows = figure.subfigures(len(blocks), squeeze=False, height_ratios=np.add(heights, 0.8))
    for row, ((label, side), block) in zip(rows[:, 0], blocks.items(), strict=True):
        title = wrapped(f"{label}, {side}", TITLE_LETTERS)
        row.suptitle(title, x=0.005, ha="left", weight="bold", size=8.5)
        panels = row.subplots(1, len(scales), sharey=True, squeeze=False)[0]
        panels[0].set_ylabel("layer")
        for axes, (measure, scale) in zip(panels, scales.items(), strict=True):
            _heat_map(axes, [record for record in block if record["measure"] == measure], scale)
    return figure


def _heat_map(axes: Axes, records: list[SummaryRecord], scale: list[str]) -> None:
    if not records:
        axes.set_axis_off()
        return
    heads = 1 + max(record.get("head", -1) for record in records)
    values = np.full((1 + max(record["layer"] for record in records), heads + 1), np.nan)
    for record in records:
        values[record["layer"], record.get("head", heads)] = record["value"]
    name = records[0]["measure"].removeprefix("share_")
    is_delta = records[0]["measure"] == "delta"
    colours = LinearSegmentedColormap.from_list(name, scale)
    axes.pcolormesh(values, cmap=colours, vmin=-is_delta, vmax=1, edgecolor="white", linewidth=0.4)
    # More numbers than these could not be read. They are in the table of heads.
    for (layer, head), value in np.ndenumerate(values) if heads <= LABELLED_HEADS else ():
        axes.text(
            head + 0.5,
            layer + 0.54,
            _short(value) if is_delta else f"{100 * value:.0f}",
            ha="center",
            va="center",
            size=3.5 if heads > 8 else 4.5 if heads > 5 else 6.5,
            color="white" if abs(value) > 0.75 else "black",
            in_layout=False,
        )
    level = records[0].get("chance")
    chance = "" if level is None else f" (chance {_short(level) if is_delta else percent(level)})"
    if "partition" in records[0]:  # a user's name needs a line of its own
        name, chance = printable(name, NAME_LETTERS), f"\n{chance.strip()}"
    axes.set_title(("Δ" if is_delta else f"{name}, %") + chance, size=7.5)
    ticks = [*map(str, range(heads)), "all"] if heads else []
    shown = slice(None) if heads <= LABELLED_HEADS else slice(heads % 4, None, 4)
    axes.set_xticks(np.arange(len(ticks))[shown] + 0.5, ticks[shown])
    axes.set_yticks(np.arange(len(values)) + 0.5, map(str, range(len(values))))
    axes.set_ylim(len(values), 0)
    axes.set_xlabel("head" if heads else "", size=6.5, labelpad=1)
    axes.tick_params(length=0, labelsize=6.5)
    axes.spines[:].set_visible(False)


def _short(delta: float) -> str:
    return f"{delta:z.2f}".replace("0.", ".").replace("1.00", "1").replace("-", "−")


def with_errors(
    axes: Axes, xs: Sequence[float], records: list[SummaryRecord], **style: Any
) -> None:
    (line,) = axes.plot(xs, [record["value"] for record in records], markersize=4, **style)
    lows, highs = (np.array([r[end] for r in records], dtype=float) for end in ("low", "high"))
    axes.vlines(xs, lows, highs, color=line.get_color(), linewidth=1)


def method_figure(stats: SummaryTables) -> Figure | None:
    """Δ of head and subordinate nouns under each method, where there are several."""
    records = stats.records("shares", split=POOLED, group=GROUPS[2:], measure="delta")
    records = [record for record in records if record["value"] is not None]
    labels = list(dict.fromkeys(record["label"] for record in records))
    methods = leading_first(record["method"] for record in records)
    if len(methods) < 2:
        return None
    figure = Figure(figsize=(WIDTH, 0.5 + 1.8 * len(labels)), layout="constrained")
    panels = figure.subplots(len(labels), sharey=True, squeeze=False)[:, 0]
    for axes, label in zip(panels, labels, strict=True):
        axes.axhline(0, color="0.75", linewidth=0.6, zorder=0)
        for group, shift, marker, colour in zip(
            GROUPS[2:], (-0.1, 0.1), "os", (_FILLS["head_nouns"], "#333333"), strict=True
        ):
            points = [r for r in records if (r["label"], r["group"]) == (label, group)]
            xs = [methods.index(record["method"]) + shift for record in points]
            name = GROUP_NAMES[group]
            with_errors(axes, xs, points, marker=marker, color=colour, linestyle="none", label=name)
            axes.plot(xs, [record["chance"] for record in points], **_CHANCE)
        axes.set_xticks(range(len(methods)), methods)
        axes.set(title=wrapped(label, TITLE_LETTERS), ylabel="Δ", xlim=(-0.5, len(methods) - 0.5))
    chance = Line2D([], [], label="Chance", **_CHANCE)
    add_legend(figure, [*panels[0].get_legend_handles_labels()[0], chance])
    return figure
