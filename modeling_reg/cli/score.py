"""`refexp score`: anyone's predictions against a dataset's sentences."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from dataset_scripts.spec import DataSpec
from modeling_reg.cli.checks import check_data, check_speaker
from modeling_reg.cli.options import Flags, Json
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.inference.settings import Protocol, Seed
from modeling_reg.jobs.options import Language, Listener
from modeling_reg.speakers.options import SpeakerOptions

DIVERSITY = {
    "vocabulary_size": ("Vocabulary", 0),
    "mean_length": ("Mean length", 2),
    "same_as_neighbour": ("Same as a neighbour, %", 1),
}


def command(
    predictions: Annotated[
        Path, typer.Argument(help="JSON Lines, JSON, CSV or Parquet with ref_id and expression.")
    ],
    data: Annotated[DataSpec, Flags(DataSpec, without=("streaming",))],
    judge: Annotated[SpeakerOptions, Flags(SpeakerOptions, without=("model", "plugins"))],
    protocol: Protocol = "default",
    baseline: Annotated[
        Path | None,
        typer.Option("--baseline", help="Other predictions, compared on the same referents."),
    ] = None,
    meteor: Annotated[
        bool, typer.Option("--meteor/--no-meteor", help="METEOR needs Java, which starts slowly.")
    ] = True,
    listener: Listener = None,
    seed: Seed = 0,
    as_json: Json = False,
    language: Language = None,
) -> None:
    """Score predictions with BLEU, CIDEr, METEOR, ROUGE-L and a listener."""
    if listener is None and replace(judge, device=None) != SpeakerOptions():
        raise InputError("The options that load a model need a --listener here. Add one.")
    check_speaker(replace(judge, model=listener))
    check_data(data)
    for file in filter(None, (predictions, baseline)):
        if not as_stored(file).exists():
            raise InputError(f"There is no file {file}. Check the path.")

    from modeling_reg.jobs.score import score_file

    result = score_file(
        predictions,
        data,
        protocol=protocol,
        baseline=baseline,
        meteor=meteor,
        listener=listener,
        listening=judge,
        seed=seed,
        language=language,
    )
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        _show(result, meteor)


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
        style += f", in {listener['precision']}" if listener.get("precision") else ""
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
    from modeling_reg.analysis.listening import MEASURES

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
