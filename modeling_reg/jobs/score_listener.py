"""`refexp score --listener`: how often a listener finds the target of each system's expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.listening import MEASURES, PREFIX, accuracies
from modeling_reg.jobs.listening import judge
from modeling_reg.listeners.base import Listener
from modeling_reg.listeners.exact import EXACT
from modeling_reg.metrics.matching import Gold, Splits

BATCH_SIZE = 16
BASELINE = "baseline_"


def hear_splits(
    listener: Listener,
    spec: DataSpec,
    chosen: Splits,
    ours: Mapping[str, Mapping[int, str]],
    theirs: Mapping[str, Mapping[int, str]] | None,
) -> dict[str, pd.DataFrame]:
    """A row for each chosen referent, less those whose image --skip-bad left out."""
    # Scoring reads the data without its images.
    selection = select(replace(spec, splits=tuple(chosen)), need_images=listener.name != EXACT)
    data, listener.from_coco = selection.splits, selection.from_coco
    heard = {}
    for split, referents in chosen.items():
        places = {ref_id: place for place, ref_id in enumerate(data[split]["ref_id"])}
        wanted = [referent for referent in referents if referent["ref_id"] in places]
        starts, tables = range(0, len(wanted), BATCH_SIZE), []
        for start in tqdm(starts, desc=f"Listening to {split}", disable=None, leave=False):
            batch = wanted[start : start + BATCH_SIZE]
            full = [data[split][places[referent["ref_id"]]] for referent in batch]
            table = pd.DataFrame(judge(listener, full, [ours[split][r["row"]] for r in batch]))
            if theirs is not None:
                table = table.join(_baseline(listener, batch, full, theirs[split]))
            tables.append(table.assign(image_id=[referent["image_id"] for referent in batch]))
        columns = ["image_id", *(f"{PREFIX}{name}" for name in (*MEASURES, "in_training"))]
        heard[split] = pd.concat(tables or [pd.DataFrame(columns=columns)], ignore_index=True)
    return heard


def _baseline(
    listener: Listener, batch: Sequence[Gold], full: Sequence[Any], texts: Mapping[int, str]
) -> pd.DataFrame:
    said = [texts.get(referent["row"], "") for referent in batch]
    heard = pd.DataFrame(judge(listener, full, said, humans=False))
    names = {"accuracy": f"{BASELINE}accuracy", "unknown": f"{PREFIX}{BASELINE}unknown"}
    covered = heard[[referent["row"] in texts for referent in batch]]
    return pd.DataFrame({new: covered[f"{PREFIX}{name}"] for name, new in names.items()})


def listener_result(heard: pd.DataFrame, seed: int) -> dict[str, Any]:
    """Percentages as `value`, `low` and `high`, over the `referents` that have distractors."""
    judged = heard[heard[f"{PREFIX}chance"].notna()]
    bootstrap = Bootstrap(heard["image_id"], seed=seed)
    found = accuracies(heard, bootstrap) if len(judged) else {}
    result: dict[str, Any] = {
        "referents": len(judged),
        **{name: estimate(found[name].draws)._asdict() if found else None for name in MEASURES},
    }
    if f"{BASELINE}accuracy" in judged:
        both = judged[judged[f"{BASELINE}accuracy"].notna()]
        result["baseline"] = {"referents": len(both), "accuracy": None, "difference": None}
        if len(both):
            correct = 100 * both[[f"{PREFIX}accuracy", f"{BASELINE}accuracy"]].to_numpy(float)
            own, other = bootstrap.means(both["image_id"], correct).T
            result["baseline"]["accuracy"] = estimate(other)._asdict()
            result["baseline"]["difference"] = estimate(own - other)._asdict()
    return result
