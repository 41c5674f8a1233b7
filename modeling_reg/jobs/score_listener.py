"""`refexp score --listener`: a listener's verdict on each referent, and its accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.bootstrap import Bootstrap, estimate, p_value
from modeling_reg.analysis.quality import MEASURES, PREFIX, accuracies
from modeling_reg.jobs.listening import about_listener, judge
from modeling_reg.jobs.score_inputs import ScoreInputs
from modeling_reg.listeners.base import Listener
from modeling_reg.listeners.exact import EXACT
from modeling_reg.metrics.matching import ReferenceRow

BATCH_SIZE = 16
BASELINE = "baseline_"


def listen(
    listener: Listener, spec: DataSpec, inputs: ScoreInputs
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """What is recorded of the listener, and by split a row for each chosen referent, less those
    whose image --skip-bad left out.
    """
    # Scoring reads the data without its images.
    spec = replace(spec, splits=tuple(inputs.covered))
    selection = select(spec, need_images=listener.name != EXACT)
    data, listener = selection.splits, listener.for_data(selection.name, selection.from_coco)
    system, baseline, verdicts = inputs.system, inputs.baseline, {}
    for split, referents in inputs.chosen.items():
        places = {ref_id: place for place, ref_id in enumerate(data[split]["ref_id"])}
        wanted = [referent for referent in referents if referent["ref_id"] in places]
        starts, tables = range(0, len(wanted), BATCH_SIZE), []
        for start in tqdm(starts, desc=f"Listening to {split}", disable=None, leave=False):
            batch = wanted[start : start + BATCH_SIZE]
            full = [data[split][places[referent["ref_id"]]] for referent in batch]
            table = pd.DataFrame(judge(listener, full, system.says(split, batch)))
            if baseline:
                texts = baseline.expressions[split]
                table = table.join(_listen_to_baseline(listener, batch, full, texts))
            tables.append(table.join(pd.DataFrame(batch, columns=["row", "image_id"])))
        columns = ["row", "image_id", *(f"{PREFIX}{name}" for name in (*MEASURES, "in_training"))]
        verdicts[split] = pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)
    rows = [*system.rows, *(baseline.rows if baseline else ())]
    rerankers = {row.rerank_fingerprint for row in rows} - {None}
    speakers = [*{row.model_fingerprint for row in rows}, *rerankers]
    return about_listener(listener, speakers), verdicts


def _listen_to_baseline(
    listener: Listener, batch: Sequence[ReferenceRow], full: Sequence[Any], texts: Mapping[int, str]
) -> pd.DataFrame:
    expressions = [texts.get(referent["row"], "") for referent in batch]
    verdicts = pd.DataFrame(judge(listener, full, expressions, humans=False))
    names = {"accuracy": f"{BASELINE}accuracy", "unknown": f"{PREFIX}{BASELINE}unknown"}
    covered = verdicts[[referent["row"] in texts for referent in batch]]
    return pd.DataFrame({new: covered[f"{PREFIX}{name}"] for name, new in names.items()})


def listener_result(verdicts: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Percentages as `value`, `low` and `high`, over the `referents` that have distractors."""
    judged = verdicts[verdicts[f"{PREFIX}chance"].notna()]
    bootstrap = Bootstrap(verdicts["image_id"], seed=seed)
    statistics = accuracies(verdicts, bootstrap) if len(judged) else {}
    result: dict[str, Any] = {
        "referents": len(judged),
        **{
            name: estimate(statistics[name].draws)._asdict() if statistics else None
            for name in MEASURES
        },
    }
    if f"{BASELINE}accuracy" in judged:
        both = judged[judged[f"{BASELINE}accuracy"].notna()]
        result["baseline"] = {"referents": len(both)}
        result["baseline"] |= dict.fromkeys(("accuracy", "difference", "p_value"))
        if len(both):
            correct = 100 * both[[f"{PREFIX}accuracy", f"{BASELINE}accuracy"]].to_numpy(float)
            system, other = bootstrap.means(both["image_id"], correct).T
            result["baseline"]["accuracy"] = estimate(other)._asdict()
            result["baseline"]["difference"] = estimate(system - other)._asdict()
            result["baseline"]["p_value"] = p_value(system - other)
    return result
