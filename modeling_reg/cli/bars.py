"""A description in the terminal: a stacked bar of shares for each word, and one for chance."""

import math
from collections.abc import Iterator
from itertools import cycle

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from modeling_reg.attribution.focus import WHOLE, Focus
from modeling_reg.attribution.measures import delta, shares_norm
from modeling_reg.attribution.result import Description
from modeling_reg.report.maps import partition_colours

# Each partition has a glyph of its own, so that a bar can be read without colour.
GLYPHS, PLAIN_GLYPHS = "█░▒▓▄▀", "#.=+*o"
NARROWEST_BAR, WIDEST_BAR, GAP = 10, 40, "  "


def bar_lengths(shares: np.ndarray, width: int) -> list[int]:
    """Rounding the running total keeps every bar equally long."""
    return np.diff(np.rint(np.cumsum(shares) * width), prepend=0).astype(int).tolist()


def print_description(
    console: Console, whole: Description, method: str, focus: Focus = WHOLE
) -> None:
    description = focus.of(whole, method)
    plain = console.options.ascii_only
    colours = list(partition_colours(description.layout.names).values())
    pens = list(zip(cycle(PLAIN_GLYPHS if plain else GLYPHS), colours))
    labels, shares = _rows(description, method)
    deltas = delta(shares, description.layout.names)
    shares = shares_norm(shares, description.layout.sizes) if focus.per_token else shares
    columns = _columns(description, method, shares, deltas, "delta" if plain else "Δ")
    if focus.encoder:
        columns.pop()  # it has no log-probability
    for column, (glyph, colour) in zip(columns, pens, strict=False):
        column[0] = Text.assemble((glyph, colour), " ", column[0])
    columns.insert(0, [Text(f"{method} {focus}".strip(), "dim"), *labels])
    widths = [max(cell.cell_len for cell in column) for column in columns]
    room = console.width - sum(widths) - cell_len(GAP) * len(columns)
    width = min(max(room, NARROWEST_BAR), WIDEST_BAR)
    columns.insert(1, [Text(), *(_bar(row, pens, width) for row in shares)])
    widths.insert(1, width)

    box = ",".join(f"{value:g}" for value in description.box)
    facts = f"  (box {box}, log p {whole.log_prob:.2f})"
    console.print(
        Text.assemble((f'"{description.expression}"', "bold"), (facts, "dim")), soft_wrap=True
    )
    for cells in zip(*columns, strict=True):
        for index, (cell, cell_width) in enumerate(zip(cells, widths, strict=True)):
            cell.align("left" if index < 2 else "right", cell_width)
        line = Text(GAP).join(cells)
        line.rstrip()
        console.print(line, soft_wrap=True)
    if description.attributions[method].signed is not None:
        note = "In brackets: what the partition adds to the word's log-probability."
        console.print(note, style="dim", soft_wrap=True)
    for note in _notes(description, method):
        console.print(Text(note, "dim"), soft_wrap=True)


def _notes(description: Description, method: str) -> Iterator[str]:
    readout = description.attributions[method].decoder
    if foil := description.foil:
        word = description.words[foil.position]
        yield (
            f"The row with the foil explains log p({word.label}) - log p({foil.word.label}), "
            f"which is {word.log_prob - foil.word.log_prob:+.2f}."
        )
    if description.regions:
        yield (
            "Under a region: how far the word's log-probability falls when it is repainted, and "
            "in brackets when its shape is repainted elsewhere."
        )
    if readout.outside is not None:
        yield "outside: the part of the weight that went to no partition. Shares divide the rest."
    if readout.sinks is not None:
        means = zip(description.layout.names, readout.sinks.mean(0), strict=True)
        parts = [f"{mean:.0%} of {name}" for name, mean in means if not math.isnan(mean)]
        yield f"On sinks, which draw weight whatever is asked: {', '.join(parts) or 'nothing'}."


def _rows(description: Description, method: str) -> tuple[list[Text], np.ndarray]:
    """The words, then the encoder where the method has one, then chance."""
    result = description.attributions[method]
    pairs = zip(description.labels, description.words, strict=True)
    labels = [Text(label, "dim" if word.is_end else "bold") for label, word in pairs]
    shares = [*result.decoder.shares]
    if result.encoder:
        labels.append(Text("(encoder)", "italic"))
        shares.append(result.encoder.shares[0])
    return [*labels, Text("(chance)", "italic")], np.array([*shares, description.chance])


def _columns(
    description: Description, method: str, shares: np.ndarray, deltas: np.ndarray, delta_name: str
) -> list[list[Text]]:
    """The numbers, each column under its heading. The partitions come first."""
    result, layout = description.attributions[method], description.layout
    columns = []
    for index, name in enumerate(layout.names):
        cells = [f"{share:.0%}" for share in shares[:, index]]
        for row, values in enumerate([] if result.signed is None else result.signed):
            cells[row] = f"({values[index]:+.2f}) {cells[row]:>4}"
        columns.append([name, *cells])
    if not np.isnan(deltas).all():
        columns.append([delta_name, *("" if math.isnan(d) else f"{d:+.2f}" for d in deltas)])
    if result.decoder.outside is not None:
        columns.append(["outside", *(f"{share:.0%}" for share in result.decoder.outside)])
    if result.prefix is not None:
        columns.append(["prefix", *(f"{share:.0%}" for share in result.prefix)])
    if result.faithfulness is not None:
        texts = ("" if math.isnan(own) else f"{own:+.2f}" for own in result.faithfulness)
        columns.append(["faithfulness", *texts])
    columns += [[name, *own.texts()] for name, own in (description.regions or {}).items()]
    columns.append(["log p", *(f"{word.log_prob:.2f}" for word in description.words)])
    height = len(shares) + 1
    return [[Text(cell) for cell in column + [""] * (height - len(column))] for column in columns]


def _bar(shares: np.ndarray, pens: list[tuple[str, str]], width: int) -> Text:
    lengths = bar_lengths(shares, width)
    parts = zip(pens, lengths, strict=True)
    return Text.assemble(*((glyph * length, colour) for (glyph, colour), length in parts))
