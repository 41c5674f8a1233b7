import csv

from modeling_reg.report.table import Column, Table, TableRow, latex_text, to_latex, write_csv

CELL = {"value": -0.256, "low": -0.3, "high": -0.001, "chance": 0.05, "sd": 0.02}


def table(*names):
    columns = [Column("delta", "Δ", "Decoder", signed=True), Column("n", "Words", digits=0)]
    rows = [TableRow(("run", name), [CELL, {}]) for name in names]
    return Table("name", "Title", "50% & more", ("Run", "Class"), columns, rows)


def test_csv_keeps_numbers_as_numbers_and_text_as_text(tmp_path):
    write_csv(table("=1+1", "-2", "@x", 'a,"b"'), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["class"] for row in rows] == ["'=1+1", "'-2", "'@x", 'a,"b"']
    assert rows[0] == {
        **{"run": "run", "class": "'=1+1", "delta": "-0.256", "delta_low": "-0.3"},
        **{"delta_high": "-0.001", "delta_sd": "0.02", "delta_chance": "0.05", "n": ""},
    }


def test_latex_gives_value_interval_and_chance_in_booktabs():
    lines = to_latex(table("a", "b")).splitlines()
    start = lines.index(r"\midrule")
    assert lines[start + 1 : start + 4] == [
        r"run & a & $-$0.26 $\pm$ 0.02 & -- \\[-2pt]",
        r" & {\scriptsize 95\% interval} & {\scriptsize {[}$-$0.30, +0.00{]}} &  \\[-2pt]",
        r" & {\scriptsize chance} & {\scriptsize +0.05} &  \\",
    ]
    assert {r"\cmidrule(lr){3-3}", r"\caption{50\% \& more}", r"\bottomrule"} <= set(lines)


def test_latex_commands_in_users_text_are_not_run():
    assert latex_text(r"\input{a_b}#~") == r"\textbackslash{}input\{a\_b\}\#\textasciitilde{}"
