import csv

from modeling_reg.report.table import Column, Table, TableRow, write_csv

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
