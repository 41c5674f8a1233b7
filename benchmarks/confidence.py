"""Quality against the share of `refexp generate`'s rows that is kept, as a Markdown table.

python benchmarks/confidence.py expressions.jsonl --data SOURCE [--name refcoco] [--split val]
"""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from dataset_scripts.sources import select
from dataset_scripts.spec import DataSpec
from modeling_reg.metrics.matching import match, referent_rows
from modeling_reg.metrics.predictions import read_predictions
from modeling_reg.metrics.scoring import aggregate, pool, score

SHARES = (1.0, 0.75, 0.5, 0.25, 0.1)


def selections(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Which rows each way of filtering keeps."""
    kept = {"All": np.ones(len(rows), dtype=bool)}
    for column in ("confidence", "log_prob"):
        ranks = rows[column].rank(ascending=False, method="first").to_numpy()
        for share in SHARES[1:]:
            best = ranks <= math.ceil(share * len(rows))
            kept[f"Top {share:.0%} by `{column}` (from {rows[column][best].min():.2f})"] = best
    kept["No flag"] = rows["flags"].map(len).to_numpy() == 0
    return kept


def main(
    generated: Path,
    data: Annotated[str, typer.Option()],
    name: str | None = None,
    split: list[str] | None = None,
    split_by: str | None = None,
    box_format: str | None = None,
) -> None:
    spec = DataSpec(data, name, tuple(split or ()), split_by=split_by, box_format=box_format)
    selection = select(spec, need_images=False)
    splits = referent_rows(selection)
    matched = match(read_predictions(generated), selection, lambda: splits)
    ids, parts = [], []
    for split_name, expressions in matched.items():
        referents = [r for r in splits[split_name] if r["row"] in expressions and r["sentences"]]
        ids += [referent["ref_id"] for referent in referents]
        texts = [expressions[referent["row"]] for referent in referents]
        sentences = [referent["sentences"] for referent in referents]
        parts.append(
            score(texts, sentences, dataset=selection.name, split=split_name, meteor=False)
        )
    scores = pool(parts)
    kept = selections(pd.read_json(generated, lines=True).set_index("ref_id").loc[ids])
    # Scored once, so that CIDEr's word weights are the same in every line of the table.
    values = aggregate(scores.items, np.array(list(kept.values()), dtype=float))

    print("| Rows kept | Share | Referents | CIDEr | BLEU-1 |\n|---|---|---|---|---|")
    for (label, mask), cider, bleu in zip(
        kept.items(), values["cider"], values["bleu1"], strict=True
    ):
        print(f"| {label} | {mask.mean():.0%} | {mask.sum():,} | {cider:.1f} | {bleu:.1f} |")
    print(f"\n{scores.signature}")


if __name__ == "__main__":
    typer.run(main)
