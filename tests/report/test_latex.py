"""The LaTeX tables, as pdflatex sets them."""

import csv
import re
import shutil
import subprocess
from collections import Counter

import pytest
from pypdf import PdfReader

from modeling_reg.report.latex import latex_text, to_latex
from modeling_reg.report.table import Column, Table, TableRow
from tests.report.test_table import table

# An article's text in points, between margins of an inch.
WIDTH, HEIGHT, MARGIN = 345, 550, 72
PREAMBLE = rf"""\documentclass[11pt,twocolumn]{{article}}
\usepackage[paperwidth={WIDTH + 2 * MARGIN}bp,paperheight={HEIGHT + 2 * MARGIN}bp,
  margin={MARGIN}bp]{{geometry}}
\pagestyle{{empty}}
"""
needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


def extreme():
    """Very long and wide, with more notes than a caption can hold. Each cell has its own number."""
    columns = [Column(f"c{n}", f"Heading number {n}", "Group", digits=0) for n in range(14)]
    rows = [
        TableRow(
            ("W" * 70, f"row {row}"),
            [{"value": 1000 * (row + 1) + n, "low": 0, "high": 1} for n in range(14)],
        )
        for row in range(70)
    ]
    notes = [f"Caution number {n} is a long sentence about this table." for n in range(90)]
    return to_latex(Table("extreme", "Extreme", "A caption.", ("Run", "Row"), columns, rows), notes)


@pytest.fixture(scope="module")
def printed(rich_report, tmp_path_factory):
    """For each .tex file, its source and each piece of its printed text with its place and size."""
    folder = tmp_path_factory.mktemp("latex")
    sources = {path.stem: path.read_text("utf-8") for path in rich_report.glob("tables/*.tex")}
    sources["extreme"] = extreme()
    (packages,) = {source.splitlines()[0].removeprefix("% Needs ") for source in sources.values()}
    body = "".join(f"NEXTFILE\\clearpage\n{source}\\clearpage\n" for source in sources.values())
    document = f"{PREAMBLE}{packages}\n\\begin{{document}}\n{body}\\end{{document}}"
    (folder / "all.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    assert [
        w for w in re.findall(r"Overfull \\.box \(([\d.]+)pt", done.stdout) if float(w) > 1
    ] == []
    pieces = []

    def note(text, page, line, _, size):
        x, y = (line[4] * page[i] + line[5] * page[i + 2] + page[i + 4] for i in (0, 1))
        if "NEXTFILE" in text:
            pieces.append([])
        elif text.strip():
            pieces[-1].append((text, x, y, size * page[0]))

    for sheet in PdfReader(folder / "all.pdf").pages:
        sheet.extract_text(visitor_text=note)
    return {name: (sources[name], texts) for name, texts in zip(sources, pieces, strict=True)}


def text_of(pieces):
    """Without spaces, hyphens and ligatures, which are TeX's choice."""
    text = "".join(text for text, *_ in pieces).replace("ﬁ", "fi").replace("ﬀ", "ff")
    return re.sub(r"[\s-]", "", text)


@needs_pdflatex
def test_every_number_is_printed_within_the_page_and_large_enough_to_read(printed):
    assert len(printed) > 30
    for name, (source, pieces) in printed.items():
        rows = "".join(re.findall(r"\\midrule(.*?)\\bottomrule", source, re.S))
        text = text_of(pieces)
        numbers = Counter(re.findall(r"\d+[.,]\d+", rows))
        assert [n for n, count in numbers.items() if text.count(n) < count] == [], name
        for piece, x, y, size in pieces:
            assert MARGIN - 1 <= x <= MARGIN + WIDTH and y >= MARGIN - 1, (name, piece)
            assert size > 3.5, (name, piece)


@needs_pdflatex
def test_a_long_or_wide_table_keeps_each_row_column_and_note_under_one_number(printed, rich_report):
    text = text_of(printed["extreme"][1])
    assert all(f"{row},{n:03}" in text for row in range(1, 71) for n in range(14))
    assert all(f"Cautionnumber{n}is" in text for n in range(90))
    assert text.count("continued") > 4 and len(set(re.findall(r"Table(\d+):", text))) == 1
    with (rich_report / "tables/by_category_findings.csv").open(encoding="utf-8") as file:
        parts = Counter(row["part"] for row in csv.DictReader(file))
    text = text_of(printed["by_category_findings"][1])
    assert text.count("kindh") >= parts["kind h"] > 1 and "(U+732B)cat" in text


@needs_pdflatex
def test_every_caption_has_the_model_the_sample_and_the_cautions(printed):
    for name in printed.keys() - {"extreme"}:
        text = text_of(printed[name][1])
        for words in ("handmade", "31referentsin31photographs", "trainedwithoutpartitiondropout"):
            assert words in text, name


def test_latex_gives_value_interval_and_chance_in_booktabs():
    lines = to_latex(table("a", "b")).splitlines()
    start = lines.index(r"\midrule")
    assert lines[start + 1 : start + 4] == [
        r"run & a & $-$0.26 $\pm$ 0.02 & -- \\[-2pt]",
        r" & {\scriptsize 95\% interval} & {\scriptsize {[}$-$0.30, +0.00{]}} &  \\[-2pt]",
        r" & {\scriptsize chance} & {\scriptsize +0.05} &  \\",
    ]
    assert {r"\cmidrule(lr){3-3}", r"\bottomrule"} <= set(lines)
    assert any(line.startswith(r"\caption[Title]{50\% \& more}") for line in lines)


def test_latex_commands_in_users_text_are_not_run_and_flags_keep_their_hyphens():
    assert latex_text(r"\input{a_b}#~") == r"\textbackslash{}input\{a\_b\}\#\textasciitilde{}"
    assert latex_text("--by é\x00") == "-{}-by é "
