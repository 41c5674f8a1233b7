"""`refexp check`: which attribution methods to trust for a model."""

import json
from typing import Any

from modeling_reg.cli.options import Json
from modeling_reg.jobs.options import CheckOptions


def check_command(options: CheckOptions, as_json: Json = False) -> None:
    """Test every method on cases with a known answer, made from your boxes. Says which to trust."""
    from modeling_reg.jobs.check import run_check

    result = run_check(options)
    print(json.dumps(result, indent=2, allow_nan=False) if as_json else _text(result))


def _text(result: dict[str, Any]) -> str:
    import pandas as pd

    from modeling_reg.checking.results import CHANCE, CORRECTIONS, OBJECT, TASKS, shown

    tasks = {OBJECT: result["methods"], **result["tasks"]}
    columns = {
        f"  {title}": {method: shown(score) for method, score in tasks[task].items()}
        | {"cases": str(next(iter(tasks[task].values()))["cases"])}
        for task, title in TASKS.items()
        if task in tasks
    }
    columns["  Seconds a case"] = {m: f"{s['seconds']:.2g}" for m, s in result["methods"].items()}
    lines = [pd.DataFrame(columns).fillna("").to_string(), ""]
    corrections = {
        f"  {place.replace('_', ' the ').capitalize()}": {
            f"attention {CORRECTIONS[name]}": shown(score)
            + f" in layer {score.get('layer')}" * ("layer" in score)
            for name, score in scores.items()
        }
        for place, scores in result["corrections"].items()
    }
    lines += [pd.DataFrame(corrections).to_string(), ""] if corrections else []
    pasted = 2 * sum(picture["is_pasted"] for picture in result["pictures"])
    lines.append(
        f"Per cent right, with 95% intervals. Chance is {CHANCE:.0f}, which an absent name and "
        f"shuffled weights must give. The model got a {result['ask']}, and {pasted} of the "
        f"{result['cases']} cases are pasted together."
    )
    return "\n".join([*lines, *result["notes"], "", result["advice"]])
