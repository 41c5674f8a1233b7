"""`refexp score`: anyone's predictions against a dataset's sentences."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from modeling_reg.cli.options import Json
from modeling_reg.core.files import check_file
from modeling_reg.jobs.options import ScoreOptions

NAMING = {
    "naming": "Naming",
    "names_scene": "Names another object",
    "names_absent": "Names an absent thing",
}
CLICKS = {
    "in_box": "anywhere in the box",
    "cannot_tell": "cannot tell",
    "chance": "chance among objects",
    "chance_anywhere": "chance in the picture",
}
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
    """Score predictions by naming, BLEU, CIDEr, METEOR, ROUGE-L, a listener and people's clicks."""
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
    cells = {f"  {split}": _cells(values, result, meteor) for split, values in columns}
    print(pd.DataFrame(cells).fillna("undefined").to_string())
    print("\nScores are x100; in brackets, 95% bootstrap intervals over images.")
    if "people" in result:
        print("People's intervals are over participants too, from five of them. Kappa is not x100.")
    if baseline := result.get("baseline"):
        print(f"Baseline: {baseline['name']}. Each p is two-sided, from the same paired resamples.")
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


def _cells(result: dict[str, Any], pooled: dict[str, Any], meteor: bool) -> dict[str, str]:
    """A split's column. A score that no split has referents for gets no row."""
    from modeling_reg.metrics.scoring import LABELS

    labels = {key: label for key, label in (LABELS | NAMING).items() if pooled["counts"][key]}
    if not meteor:
        labels.pop("meteor", None)
    cells = {"Referents": f"{result['referents']:,}"}
    for key, label in labels.items():
        cells[label] = _number(result[key], *(result["intervals"][key] or ()))
        if result["counts"][key] not in (0, result["referents"]):
            cells[label] += f" of {result['counts'][key]:,}"
    if "meteor" in labels and pooled["meteor"] is None and result["meteor"] is None:
        cells[labels.pop("meteor")] = "unavailable"
    for key, (label, digits) in DIVERSITY.items():
        cells[label] = _number(result[key], form=f",.{digits}f")
    if baseline := result.get("baseline"):
        cells["Referents compared"] = f"{baseline['referents']:,}"
        if "cider" in labels:
            cells["Baseline's CIDEr"] = _number(baseline["cider"])
            cells["CIDEr / baseline"] = _number(**baseline["cider_ratio"], form=".2f")
        for key, label in labels.items():
            difference = baseline["difference"][key]
            cells[f"{label} - baseline"] = _difference(difference, baseline["p_values"][key])
    cells |= _listener_cells(result["listener"]) if "listener" in result else {}
    return cells | (_people_cells(result["people"]) if result.get("people") else {})


def _listener_cells(listener: dict[str, Any]) -> dict[str, str]:
    from modeling_reg.analysis.quality import MEASURES

    undefined = {"value": None}
    cells = {"Referents with distractors": f"{listener['referents']:,}"}
    for key, label in MEASURES.items():
        name = label if key == "accuracy" else f"  {label.lower()}"
        cells[name] = _number(**listener[key] or undefined)
    if baseline := listener.get("baseline"):
        cells["Baseline's accuracy"] = _number(**baseline["accuracy"] or undefined)
        cells["Accuracy - baseline"] = _difference(baseline["difference"], baseline["p_value"])
    return cells


def _people_cells(people: dict[str, Any]) -> dict[str, str]:
    cells = {
        "Referents clicked": f"{people['referents']:,}",
        "Clicks, participants": f"{people['clicks']:,}, {people['participants']:,}",
        "People's accuracy": _number(**people["accuracy"]),
        **{f"  {label}": _number(people[key]) for key, label in CLICKS.items()},
    }
    for name, other in people["others"].items():
        cells[f"  for {name}"] = f"{_number(**other['accuracy'])} of {other['referents']:,}"
    if paired := people.get("baseline"):
        difference = _difference(paired["difference"], paired["p_value"])
        cells["People - baseline"] = f"{difference} of {paired['referents']:,}"
    for key, label in {"listener": "Listener and people", "among_people": "Two people"}.items():
        if judges := people.get(key):
            share = _number(**judges["agreement"])
            cells[f"{label} agree"] = f"{share} of {judges['referents']:,}"
            cells[f"{label}, kappa"] = _number(**judges["kappa"], form=".2f")
    return cells


def _difference(difference: dict[str, Any] | None, p: float | None) -> str:
    shown = _number(**difference or {"value": None}, form="+.1f")
    return shown if p is None else f"{shown} p={p:.3f}"


def _number(
    value: float | None, low: float | None = None, high: float | None = None, form: str = ".1f"
) -> str:
    if value is None:
        return "undefined"
    return f"{value:{form}}" + ("" if low is None else f" [{low:{form}}, {high:{form}}]")
