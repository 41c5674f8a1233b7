"""Quality and shares against a condition's level. None where there is nothing to draw."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from modeling_reg.analysis.quality import BASELINE
from modeling_reg.analysis.summary import Groups
from modeling_reg.report.figures import WIDTH, add_legend, with_errors
from modeling_reg.report.maps import partition_colours
from modeling_reg.report.pivot import Record, Source

Levels = dict[str, float]  # by the condition's name
_MARKERS = "os^vDP"


def noise_figure(groups: Groups, source: Source, method: str) -> Figure | None:
    """CIDEr against the level of noise, and the decoder's share of the view that is noised."""
    curves: dict[tuple[str, str], Levels] = {}
    for label, runs in groups.items():
        for condition in (info for info in runs[0].info.conditions if info.is_noise_alone):
            ((view, level),) = condition.noise
            curves.setdefault((label, view), {BASELINE: 0.0})[condition.name] = level
    if not curves:
        return None
    figure = Figure(figsize=(WIDTH, 2.4 + 0.2 * len(curves)), layout="constrained")
    (quality, share), (score, name) = figure.subplots(1, 2), _score(source)
    quality.set(xlabel="share of pixels replaced", ylabel=name)
    share.set(xlabel="share of pixels replaced", ylabel="decoder's α of the noised view")
    for axis in (quality.xaxis, share.xaxis, share.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    colours = partition_colours(source.partitions)
    for (label, view), levels in curves.items():
        style = {
            "color": colours.get(view, "black"),
            "marker": _MARKERS[list(groups).index(label) % len(_MARKERS)],
            "label": f"noise on the {view}" + (f", {label}" if len(groups) > 1 else ""),
        }
        own = source.records("interventions", label=label, kind="value")
        _curve(quality, own, levels, {"measure": score}, style)
        wanted = {"measure": f"share_{view}", "method": method, "group": "decoder"}
        xs, drawn = _curve(share, own, levels, wanted, style)
        share.plot(xs, [r["chance"] for r in drawn], ":", color=style["color"], linewidth=1)
    chance = Line2D([], [], linestyle=":", color="0.3", linewidth=1, label="chance")
    add_legend(figure, [*quality.get_legend_handles_labels()[0], chance], columns=2)
    return figure


def sweep_figure(groups: Groups, source: Source, method: str) -> Figure | None:
    """A row for each option that a condition gives several numbers: the paired changes."""
    options: dict[str, dict[tuple[str, str], Levels]] = {}
    for label, runs in groups.items():
        for condition in runs[0].info.conditions:
            if condition.sweep and not condition.is_noise_alone:
                fixed, option, value = condition.sweep
                options.setdefault(option, {}).setdefault((label, fixed), {})[condition.name] = (
                    value
                )
    if not options:
        return None
    score, name = _score(source)
    panels: dict[str, dict[str, Any]] = {name: {"measure": score}}
    if source.records("interventions", measure="listener_accuracy"):
        panels["listener accuracy"] = {"measure": "listener_accuracy"}
    panels["decoder's Δ"] = {"measure": "delta", "method": method, "group": "decoder"}
    height = 2.4 + 0.2 * max(map(len, options.values()))
    figure = Figure(figsize=(WIDTH, height * len(options)), layout="constrained")
    rows = figure.subfigures(len(options), squeeze=False)[:, 0]
    for row, (option, curves) in zip(rows, options.items(), strict=True):
        for axes, (title, wanted) in zip(row.subplots(1, len(panels)), panels.items(), strict=True):
            axes.axhline(0, color="0.75", linewidth=0.6, zorder=0)
            axes.set(xlabel=option, ylabel=f"change in {title}")
            for (label, fixed), levels in curves.items():
                names = ", ".join(filter(None, (label * (len(groups) > 1), fixed))) or label
                own = source.records("interventions", label=label, kind="change")
                _curve(axes, own, levels, wanted, {"marker": "o", "label": names})
        add_legend(row, axes.get_legend_handles_labels()[0], columns=2)
    return figure


def _score(source: Source) -> tuple[str, str]:
    is_scored = source.records("interventions", measure="cider")
    return ("cider", "CIDEr") if is_scored else ("log_prob", "log-probability")


def _curve(
    axes: Axes, records: list[Record], levels: Levels, wanted: Record, style: Record
) -> tuple[list[float], list[Record]]:
    own = [r for r in records if r["intervention"] in levels and wanted.items() <= r.items()]
    own = [record for record in own if record["value"] is not None]
    own.sort(key=lambda record: levels[record["intervention"]])
    xs = [levels[record["intervention"]] for record in own]
    with_errors(axes, xs, own, linewidth=1, **style)
    return xs, own
