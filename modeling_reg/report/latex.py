"""A table as LaTeX that loses nothing, on a page of one column or two.

A long or wide table is cut into several floats under one number, since `longtable` does not work
in two columns. A float that is still too large for the page is scaled down by LaTeX itself.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from modeling_reg.report.table import Table, TableRow

PACKAGES = "booktabs,graphicx"
FLOAT_LINES = 44  # of a float's rows
FLOAT_LETTERS = 115  # across a float, with the gaps between its columns
UNCUT_LETTERS = 150  # a table that is no wider is set smaller rather than cut
CELL_LETTERS, HEADING_LETTERS = 21, 16  # to a line
CAPTION_LETTERS = 1400  # half of a small page
CAPTION_LETTERS_PER_LINE = 120  # that take the room of one line of the rows
FLOATS_HELD = 8  # LaTeX stops with an error when too many wait for a page

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\ these would be read as arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": "", "…": r"\dots{}"}
    | {"α": r"$\alpha$", "Δ": r"$\Delta$", "ρ": r"$\rho$", "±": r"$\pm$", "×": r"$\times$"}
    | {"−": "$-$", "–": "--", "—": "---", "†": r"$\dagger$", "≤": r"$\leq$"}
    | {"“": "``", "”": "''", "‘": "`", "’": "'"}
)
# What pdfLaTeX's default font has beyond ASCII.
_LETTERS = "ßæÆœŒøØłŁı¡¿"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_ACCENTED = "".join(
    letter
    for letter in map(chr, range(0xC0, 0x17F))
    if re.fullmatch(f"[A-Za-z][{_ACCENTS}]", unicodedata.normalize("NFD", letter))
)
_UNKNOWN_LETTERS = re.compile(f"[^ -~{_LETTERS}{_ACCENTED}]+")


def latex_text(text: str) -> str:
    """Other scripts stay as they are under XeLaTeX and LuaLaTeX. pdfLaTeX, which would stop at
    them, prints their code points.
    """

    def by_engine(letters: re.Match[str]) -> str:
        codes = " ".join(f"U+{ord(letter):04X}" for letter in letters[0])
        return rf"\ifdefined\Umathchar {letters[0]}\else({codes})\fi{{}}"

    text = re.sub(r"[\s\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", text))
    pieces = re.split("(?<=-)(?=-)", text)  # or the hyphens of --flag would be set as one dash
    return _UNKNOWN_LETTERS.sub(by_engine, "{}".join(p.translate(_ESCAPES) for p in pieces))


def to_latex(table: Table, notes: Sequence[str] = ()) -> str:
    """`notes` are sentences that end the caption. Those that it has no room for follow the table.

    Under each row, in small type, stand its intervals, p-values and chance.
    """
    caption, further_notes = table.caption, list(notes)
    while further_notes and len(caption) + len(further_notes[0]) < CAPTION_LETTERS:
        caption += f" {further_notes.pop(0)}"
    label = f"tab:{table.name}"
    if further_notes:
        caption += " Further notes are in the text."
    first_lines = FLOAT_LINES - len(caption) // CAPTION_LETTERS_PER_LINE
    first, *others = (
        part
        for number, columns in enumerate(_column_parts(table))
        for part in _row_parts(columns, FLOAT_LINES if number else first_lines)
    )
    title = latex_text(re.sub(r"^Table \d\. ", "", table.title))
    lines = [rf"% Needs \usepackage{{{PACKAGES}}}"]
    lines += _float(first, rf"\caption[{title}]{{{latex_text(caption)}}}\label{{{label}}}")
    for number, part in enumerate(others, 2):
        lines += [r"\clearpage"] * (number % FLOATS_HELD == 0)
        continued = f"{title}, continued ({number} of {len(others) + 1})."
        lines += _float(part, rf"\addtocounter{{table}}{{-1}}\caption{{{continued}}}")
    if further_notes:
        text = latex_text(" ".join(further_notes))
        lines.append(rf"{{\par\small\raggedright Notes on Table~\ref{{{label}}}. {text}\par}}")
    return "\n".join([*lines, ""])


def _float(table: Table, caption: str) -> list[str]:
    return [
        r"\begin{table*}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        r"\sbox8{\parbox{\linewidth}{%",
        caption + "}}",
        r"\edef\room{\the\dimexpr\textheight-\ht8-\dp8-\baselineskip}",
        r"\resizebox*{!}{\ifdim\totalheight>\room\room\else\totalheight\fi}{%",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.name_headings)}{'c' * len(table.columns)}}}",
        r"\toprule",
        *_heading_lines(table),
        r"\midrule",
        *_body_lines(table),
        r"\bottomrule",
        r"\end{tabular}}}\par\medskip",
        r"\usebox8",
        r"\end{table*}",
    ]


def _heading_lines(table: Table) -> Iterator[str]:
    start = len(table.name_headings) + 1
    if groups := table.column_groups:
        spans = [rf"\multicolumn{{{count}}}{{c}}{{{latex_text(name)}}}" for name, count in groups]
        yield " & ".join([""] * (start - 1) + spans) + r" \\"
        for name, count in groups:
            yield from [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] if name else []
            start += count
    headings = [_cell(column.heading, HEADING_LETTERS, "b", "c") for column in table.columns]
    yield " & ".join([*map(latex_text, table.name_headings), *headings]) + r" \\"


def _body_lines(table: Table) -> Iterator[str]:
    for number, (row, names) in enumerate(zip(table.rows, table.shown_names(), strict=True)):
        if number and not row.from_paper:
            yield r"\addlinespace[3pt]"
        values, *details = _texts(table, replace(row, names=names))
        lines = [_line(values, r"\itshape" if row.from_paper else "")]
        lines += [_line(texts, r"\scriptsize") for texts in details]
        yield from (line + "[-2pt]" for line in lines[:-1])
        yield lines[-1]


def _texts(table: Table, row: TableRow) -> list[list[str]]:
    """The row's names and values, and then each line that stands below them."""
    cells = list(zip(table.columns, row.cells, strict=True))
    details = (
        ("95% interval", [column.interval(cell) for column, cell in cells]),
        ("", [column.p_value(cell) for column, cell in cells]),
        (table.chance_name, [column.chance(cell) for column, cell in cells]),
    )
    return [
        [*row.names, *(cell.get("verdict") or column.value(cell) for column, cell in cells)],
        *([*[""] * (len(row.names) - 1), name, *texts] for name, texts in details if any(texts)),
    ]


def _line(texts: Sequence[str], style: str) -> str:
    cells = (_cell(text, CELL_LETTERS, "t", "l") for text in texts)
    return " & ".join(f"{{{style} {cell}}}" if style and cell else cell for cell in cells) + r" \\"


def _wrapped(text: str, letters: int) -> list[str]:
    return textwrap.wrap(text, letters, break_on_hyphens=False) or [""]


def _cell(text: str, letters: int, vertical: str, horizontal: str) -> str:
    lines = [latex_text(line) for line in _wrapped(text, letters)]
    if len(lines) == 1:
        return lines[0]
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{vertical}]{{@{{}}{horizontal}@{{}}}}{body}\end{{tabular}}"


def _row_parts(table: Table, first_lines: int) -> Iterator[Table]:
    heights = [
        sum(max(len(_wrapped(t, CELL_LETTERS)) for t in texts) for texts in _texts(table, row))
        for row in table.rows
    ]
    for places in _filled(heights, first_lines, FLOAT_LINES):
        yield replace(table, rows=table.rows[places])


def _column_parts(table: Table) -> Iterator[Table]:
    """Each has all the columns of names. Those under one heading stay together if they fit."""
    named = len(table.name_headings)
    headings = [*table.name_headings, *(column.heading for column in table.columns)]
    widths = [min(len(heading), HEADING_LETTERS) + 2 for heading in headings]
    for row in table.rows:
        for number, texts in enumerate(_texts(table, row)):
            scale = 0.75 if number else 1  # small type
            needed = (round(scale * min(len(text), CELL_LETTERS)) + 2 for text in texts)
            widths = list(map(max, widths, needed))
    if sum(widths) <= UNCUT_LETTERS:
        yield table
        return
    room = max(FLOAT_LETTERS - sum(widths[:named]), FLOAT_LETTERS // 3)
    starts = []
    for group, members in groupby(enumerate(table.columns), lambda pair: pair[1].group):
        numbers = [number for number, _ in members]
        is_kept_whole = group and sum(widths[named + number] for number in numbers) <= room
        starts += numbers[:1] if is_kept_whole else numbers
    starts.append(len(table.columns))
    block_widths = [sum(widths[named + start : named + end]) for start, end in pairwise(starts)]
    for blocks in _filled(block_widths, room, room):
        places = slice(starts[blocks.start], starts[blocks.stop])
        rows = [replace(row, cells=row.cells[places]) for row in table.rows]
        yield replace(table, columns=table.columns[places], rows=rows)


def _filled(sizes: Sequence[int], first_room: int, room: int) -> Iterator[slice]:
    """Runs of neighbours, each as long as its room allows, and of at least one."""
    start, left = 0, first_room
    for place, size in enumerate(sizes):
        if size > left and place > start:
            yield slice(start, place)
            start, left = place, room
        left -= size
    yield slice(start, len(sizes))
