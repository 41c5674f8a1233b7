"""`refexp score`: anyone's predictions against a dataset's sentences."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from modeling_reg.cli.options import Json
from modeling_reg.core.files import check_file
from modeling_reg.jobs.options import ScoreOptions

DIVERSITY = {
    "vocabulary_size": ("Vocabulary", 0),
    "mean_length": ("Mean length", 2),
    "same_as_neighbour": ("Same as a neighbour, %", 1),
}


def score_command(
    predictions: Annotated[
        Path, typer.Argument(help="JSON Lines, JSON, CSV or Parquet with ref_id and expression.")
    ],
    options: ScoreOptions,
    as_json: Json = False,
) -> None:
    """Score predictions with BLEU, CIDEr, METEOR, ROUGE-L and a listener."""
    check_file(predictions)

    from modeling_reg.jobs.score import score_file

    result = score_file(predictions, options)
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        _show(result, options.meteor)


def _show(result: dict[str, Any], meteor: bool) -> None:
    import pandas as pd

    columns = [*result["splits"].items()]
    if len(columns) > 1:
        columns.append(("Pooled", result))
    cells = {f"  {split}": _cells(values, meteor) for split, values in columns}
    print(pd.DataFrame(cells).fillna("undefined").to_string())
    print("\nScores are x100; in brackets, 95% bootstrap intervals over images.")
    for _, values in columns:
        print(values["signature"])
    if listener := result.get("listener"):
        style = f", style {listener['style']}" if listener["style"] else ""
        if (precision := listener.get("precision", "float32")) != "float32":
            style += f", in {precision}"
        caution = {
            True: " It is the speaker itself.",
            None: " The predictions do not say whether it is also the speaker.",
        }.get(listener["judges_itself"], "")
        print(f"Listener: {listener['name']}{style}.{caution}")


def _cells(result: dict[str, Any], meteor: bool) -> dict[str, str]:
    from modeling_reg.metrics.scoring import LABELS

    labels = {key: label for key, label in LABELS.items() if meteor or key != "meteor"}
    cells = {"Referents": f"{result['referents']:,}"}
    for key, label in labels.items():
        cells[label] = _number(result[key], *(result["intervals"][key] or ()))
    if meteor and result["meteor"] is None:
        cells[labels.pop("meteor")] = "unavailable"
    for key, (label, digits) in DIVERSITY.items():
        cells[label] = _number(result[key], form=f",.{digits}f")
    if baseline := result.get("baseline"):
        cells["Referents compared"] = f"{baseline['referents']:,}"
        cells["Baseline's CIDEr"] = _number(baseline["cider"])
        cells["CIDEr / baseline"] = _number(**baseline["cider_ratio"], form=".2f")
        for key, label in labels.items():
            cells[f"{label} - baseline"] = _number(**baseline["difference"][key], form="+.1f")
    return cells | (_listener_cells(result["listener"]) if "listener" in result else {})


def _listener_cells(listener: dict[str, Any]) -> dict[str, str]:
    from modeling_reg.analysis.quality import MEASURES

    undefined = {"value": None}
    cells = {"Referents with distractors": f"{listener['referents']:,}"}
    for key, label in MEASURES.items():
        name = label if key == "accuracy" else f"  {label.lower()}"
        cells[name] = _number(**listener[key] or undefined)
    if baseline := listener.get("baseline"):
        cells["Baseline's accuracy"] = _number(**baseline["accuracy"] or undefined)
        cells["Accuracy - baseline"] = _number(**baseline["difference"] or undefined, form="+.1f")
    return cells


def _number(
    value: float | None, low: float | None = None, high: float | None = None, form: str = ".1f"
) -> str:
    if value is None:
        return "undefined"
    return f"{value:{form}}" + ("" if low is None else f" [{low:{form}}, {high:{form}}]")
