"""A description in the terminal: for each method, a table with a row for each word."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from rich.console import Console
from rich.text import Text

from modeling_reg.attribution.estimators import MOST_EXACT
from modeling_reg.attribution.focus import WHOLE, Focus
from modeling_reg.attribution.measures import NEGLIGIBLE, delta, hardly_affected, shares_norm
from modeling_reg.attribution.result import Description
from modeling_reg.report import remarks
from modeling_reg.report.maps import AGAINST, FOR, partition_colours
from modeling_reg.report.remarks import LONGEST_NAME, nats, printable

# Each partition has a glyph of its own, so that a bar can be read without colour.
GLYPHS, PLAIN_GLYPHS = "█░▒▓▄▀", "#.=+*o"
NARROWEST_BAR, WIDEST_BAR, GAP = 10, 40, "  "
MOST_LISTED, CELL = 5, 7  # of a word's partitions; the characters of a grid's cell
GRID_ROWS = 2  # of grids that stand side by side
SLIGHT = "(hardly affected)"
QUOTES = str.maketrans("“”", '""')

# Each meaning is printed once, under the last table, where a table has that heading.
KEY = {
    "target": "what is inside the box",
    "location": "the box's coordinates",
    "context": "the rest of the picture",
    "nats": "what a part adds to a word's log-probability (log p), or takes away",
    "baseline": "the log p that is left without any part",
    "Δ": "target's share against context's: +1 is all target, -1 all context",
    "chance": "the shares if attention were spread evenly over the input",
    "encoder": "the shares in the layers that read the picture, before any word",
}

TextColumn = list[str]  # its heading, and then its cells from the top
Bar = np.ndarray | str  # each partition's part of the full width, or words in place of it


def bar_lengths(shares: np.ndarray, width: int) -> list[int]:
    """Rounding the running total keeps every bar equally long."""
    return np.diff(np.rint(np.cumsum(shares) * width), prepend=0).astype(int).tolist()


def print_description(console: Console, whole: Description, focus: Focus = WHOLE) -> None:
    description = focus.of(whole)
    box = f"{remarks.subject(description)}, " * bool(description.box)
    expression = f'"{printable(description.expression)}"'
    facts = f"  ({box}log p {whole.log_prob:.2f})"
    console.print(Text.assemble((expression, "bold"), (facts, "dim")), soft_wrap=True)
    if description.question:
        _print_line(console, remarks.question_line(description))
    for method, result in description.attributions.items():
        view = f", {focus}" if focus != WHOLE and result.signed is None else ""
        _print_line(console, remarks.heading(method) + view, "underline")
        _print_method(console, description, method, focus)
        if result.signed is not None:
            _print_grids(console, description, method)
    for note in _notes(description):
        _print_line(console, note, "dim")


def print_key(console: Console, description: Description) -> None:
    """For a reader who sees these tables for the first time."""
    results = description.attributions.values()
    is_signed = any(result.signed is not None for result in results)
    has_shares = any(result.signed is None for result in results)
    applies = dict.fromkeys(description.layout.names, not description.is_divided)
    applies |= {"nats": is_signed, "baseline": is_signed, "chance": has_shares}
    applies["Δ"] = has_shares and description.has_delta
    applies["encoder"] = any(result.encoder for result in results)
    console.line()
    for name in filter(applies.get, KEY):
        label = name.replace("Δ", "delta") if console.options.ascii_only else name
        _print_line(console, f"{label:10}{KEY[name]}", "dim")


def _print_line(console: Console, line: str, style: str = "") -> None:
    console.print(Text(_plain(console, line.translate(QUOTES)), style), soft_wrap=True)


def _plain(console: Console, text: str) -> str:
    return text.replace("±", "+-") if console.options.ascii_only else text


def _print_method(console: Console, description: Description, method: str, focus: Focus) -> None:
    """A user's partitions lose their bars where room is short, and then all but the strongest."""
    result, names = description.attributions[method], description.layout.names
    if result.signed is None:
        rows, bars, columns = _shares(description, method, focus, console.options.ascii_only)
    else:
        rows, bars, columns = _signed(description, method)
    if result.faithfulness is not None:
        columns.append(["faithfulness", *_numbers(result.faithfulness)])
    if method == next(iter(description.attributions)) and not focus.encoder:
        columns += [[name, *effect.texts()] for name, effect in (description.regions or {}).items()]
        columns.append(["log p", *(f"{word.log_prob:.2f}" for word in description.words)])
    pairs = zip(description.labels(method), description.words, strict=True)
    labels = [Text(printable(label), "dim" if word.is_end else "bold") for label, word in pairs]
    labels += [Text(row, "italic") for row in rows]

    def tables() -> Iterator[list[list[Text]]]:
        if not description.is_divided or len(names) <= len(GLYPHS):
            yield _with_bars(console, _table(console, labels, columns), names, bars)
        if not description.is_divided:
            return
        if result.errors is None and len(names) <= MOST_EXACT:
            yield _table(console, labels, columns)
        listed = labels if result.signed is not None else labels[:-1]  # chance is in brackets
        for count in range(min(MOST_LISTED, len(names)), 0, -1):
            ranked = _ranked(description, method, count, bars)
            others = [column[: len(listed) + 1] for column in columns[len(names) :]]
            yield _table(console, listed, ranked + others)

    for table in tables():
        if sum(_width(column) + len(GAP) for column in table) - len(GAP) <= console.width:
            break
    _print_columns(console, table)


def _ranked(description: Description, method: str, count: int, bars: list[Bar]) -> list[TextColumn]:
    """Each row's strongest partitions, and what all others have together."""
    result = description.attributions[method]
    names = [printable(name, LONGEST_NAME) for name in description.layout.names]
    errors, is_signed = result.errors, result.signed is not None
    heading = "strongest" if is_signed else "most (chance)"
    rows = [[heading, *["next"] * (count - 1), "others"]]
    for row, values in enumerate(np.array(bars[:-1]) if result.signed is None else result.signed):
        places = remarks.strongest(values, count)
        others = np.delete(values, places).sum()
        if is_signed:
            texts = [nats(values[i], None if errors is None else errors[row, i]) for i in places]
        else:
            texts = [f"{values[i]:3.0%} ({float(bars[-1][i]):3.0%})" for i in places]
        cells = [f"{names[i]} {text}" for i, text in zip(places, texts, strict=True)]
        rows.append([*cells, nats(others) if is_signed else remarks.percent(others)])
    return [*map(list, zip(*rows, strict=True))][: len(names)]


def _print_grids(console: Console, description: Description, method: str) -> None:
    """Side by side, for the words that depended most on some cell."""
    signed, labels = description.attributions[method].signed, description.labels(method)
    assert signed is not None
    for picture, cells in enumerate(description.cells(signed)):
        peaks = np.nan_to_num(cells).max((1, 2)) * [word.is_counted for word in description.words]
        place = f" (image {picture})" * (len(description.grids) > 1)
        room = (console.width + 2 * len(GAP)) // (3 + cells.shape[2] * CELL + 2 * len(GAP))
        ranked = remarks.strongest(peaks.clip(0), GRID_ROWS * room)
        chosen = sorted(i for i in ranked if peaks[i] >= NEGLIGIBLE)
        blocks = [_grid(printable(labels[i]), place, cells[i]) for i in chosen]
        for start in range(0, len(blocks), max(room, 1)):
            _print_columns(console, blocks[start : start + room], 2 * GAP, left=room)


def _grid(word: str, place: str, cells: np.ndarray) -> list[Text]:
    head = "   " + "".join(f"c{column}".rjust(CELL) for column in range(cells.shape[1]))
    lines = [Text.assemble((printable(word, len(head)), "bold"), place), Text(head, "dim")]
    peak = np.nanmax(np.abs(cells))
    for row, values in enumerate(cells):
        line = Text.assemble((f"r{row}".ljust(3), "dim"))
        for value, text in zip(values, _numbers(values), strict=True):
            strong = f"bold {FOR if value > 0 else AGAINST}"
            line.append(text.rjust(CELL), strong if abs(value) >= peak / 2 else "")
        lines.append(line)
    return lines


def _signed(description: Description, method: str) -> tuple[list[str], list[Bar], list[TextColumn]]:
    """A bar has what speaks for the word. At least one nat fills it, so that noise stays small."""
    result = description.attributions[method]
    assert result.signed is not None and result.baseline is not None
    support = result.signed.clip(0) / max(result.signed.clip(0).sum(1).max(), 1)
    pairs = zip(support, hardly_affected(result.signed), strict=True)
    names = [*description.layout.names, "baseline"]
    columns = zip(names, [*result.signed.T, result.baseline], strict=True)
    bars: list[Bar] = [SLIGHT if is_slight else bar for bar, is_slight in pairs]
    return [], bars, [[name, *_numbers(values)] for name, values in columns]


def _shares(
    description: Description, method: str, focus: Focus, plain: bool
) -> tuple[list[str], list[Bar], list[TextColumn]]:
    """Below the words stand the encoder, where the method has one, and chance."""
    result, layout = description.attributions[method], description.layout
    below = {"(encoder)": result.encoder.shares[0]} if result.encoder else {}
    below["(chance)"] = description.chance
    shares = np.array([*result.decoder.shares, *below.values()])
    deltas = delta(shares, layout.names)
    shares = shares_norm(shares, layout.sizes) if focus.per_token else shares
    columns = [
        [name, *_percents(column)] for name, column in zip(layout.names, shares.T, strict=True)
    ]
    if description.has_delta:
        columns.append(["delta" if plain else "Δ", *_numbers(deltas)])
    for name, values in (("outside", result.decoder.outside), ("prefix", result.prefix)):
        if values is not None:
            columns.append([name, *_percents(values)])
    return [*below], [*shares], columns


def _numbers(values: np.ndarray) -> list[str]:
    return ["" if math.isnan(value) else nats(value) for value in values]


def _percents(shares: np.ndarray) -> list[str]:
    return [f"{share:.0%}" for share in shares]


def _table(console: Console, labels: list[Text], numbers: list[TextColumn]) -> list[list[Text]]:
    columns = [[Text(), *labels]]
    for heading, *cells in numbers:
        cells = [printable(heading, LONGEST_NAME), *cells, *[""] * (len(labels) - len(cells))]
        columns.append([Text(_plain(console, cell)) for cell in cells])
    return columns


def _with_bars(
    console: Console, table: list[list[Text]], partitions: Sequence[str], bars: list[Bar]
) -> list[list[Text]]:
    """The partitions' columns come first after the words."""
    glyphs = PLAIN_GLYPHS if console.options.ascii_only else GLYPHS
    pens = list(zip(cycle(glyphs), partition_colours(partitions).values()))
    for column, pen in zip(table[1:], pens, strict=False):
        column[0] = Text.assemble(pen, " ", column[0])
    room = console.width - sum(_width(column) + len(GAP) for column in table)
    narrowest = max([NARROWEST_BAR, *(len(bar) for bar in bars if isinstance(bar, str))])
    width = min(max(room, narrowest), WIDEST_BAR)
    drawn = [Text(), *(_bar(bar, pens, width) for bar in bars)]
    for cell in drawn:
        cell.align("left", width)
    return [table[0], drawn, *table[1:]]


def _width(column: list[Text]) -> int:
    return max(cell.cell_len for cell in column)


def _print_columns(
    console: Console, columns: list[list[Text]], gap: str = GAP, left: int = 1
) -> None:
    """The first `left` are flush left, and the others flush right."""
    widths = [*map(_width, columns)]
    for cells in zip(*columns, strict=True):
        for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            cell.align("left" if index < left else "right", width)
        line = Text(gap).join(cells)
        line.rstrip()
        console.print(line, soft_wrap=True)


def _bar(bar: Bar, pens: list[tuple[str, str]], width: int) -> Text:
    if isinstance(bar, str):
        return Text(bar, "dim")
    parts = zip(pens, bar_lengths(bar, width), strict=True)
    return Text.assemble(*((glyph * length, colour) for (glyph, colour), length in parts))


def _notes(description: Description) -> Iterator[str]:
    if not description.is_divided and (sources := remarks.in_short(description)):
        yield sources
    yield from remarks.notes_on(description)
    readout = description.attributions[description.shares_method].decoder
    if description.regions:
        yield remarks.REGIONS
    if readout.outside is not None:
        yield remarks.OUTSIDE
    if readout.sinks is not None:
        means = zip(description.layout.names, readout.sinks.mean(0), strict=True)
        known = {name: mean for name, mean in means if not math.isnan(mean)}
        most = sorted(known, key=lambda name: -known[name])[:MOST_LISTED]
        parts = [f"{mean:.0%} of {printable(n)}" for n, mean in known.items() if n in most]
        yield f"On sinks, which draw weight whatever is asked: {', '.join(parts) or 'nothing'}."
