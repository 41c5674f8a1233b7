"""What each of a picture's other objects does for the expression, beside its control."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dataset_scripts.distractors import is_distractor
from modeling_reg.analysis.bootstrap import Bootstrap
from modeling_reg.analysis.context_objects import CATEGORIES
from modeling_reg.analysis.folder import Run
from modeling_reg.analysis.roles import WordTag
from modeling_reg.analysis.statistic import Statistics, commonest_first, means, under
from modeling_reg.analysis.tidy import Described
from modeling_reg.analysis.word_classes import COLOUR_WORDS, SYNONYMS
from modeling_reg.attribution.region_masks import outline_of
from modeling_reg.attribution.result import Word

_WORD = ["referent", "sentence", "position"]
_SCHEMA = pa.schema(
    dict.fromkeys([*_WORD, "object"], pa.int32())
    | {"word": pa.string(), "ann_id": pa.int64(), "category": pa.string()}
    | dict.fromkeys(("is_distractor", "is_named", "names_it", "outlined", "on_target"), pa.bool_())
    | dict.fromkeys(("area", "effect", "control"), pa.float32())
)


def naming_words(
    category: str | None, is_rival: bool, words: Sequence[Word], tags: Sequence[WordTag]
) -> list[int]:
    """The words for an object's category, but for those that name the target itself."""
    category = (category or "").lower()
    names = {*category.split()[-1:], *SYNONYMS.get(category, "").split()}
    names |= {name + ending for name in names for ending in ("s", "es", "'s")}
    found = [index for index, word in enumerate(words) if word.text.lower() in names]
    return [
        index
        for index in found[is_rival:]
        if tags[index].role != "head"
        and (words[index].text.lower() not in COLOUR_WORDS or tags[index].role == "subordinate")
    ]


def objects_table(batch: Sequence[Described]) -> pa.Table:
    """A row for each word and each of its picture's other objects."""
    rows = []
    for item in batch:
        for sentence, (said, tags) in enumerate(zip(item.descriptions, item.tags, strict=True)):
            pairs = zip(item.referent["objects"], (said.regions or {}).values(), strict=True)
            for number, (other, own) in enumerate(pairs):
                is_rival = is_distractor(other["category"], item.referent["category"])
                naming = naming_words(other["category"], is_rival, said.words, tags)
                about = {"referent": item.index, "sentence": sentence, "object": number, **other}
                about |= {"is_distractor": is_rival, "is_named": bool(naming), "area": own.area}
                about["outlined"] = bool(outline_of(other, item.referent))
                about["on_target"] = own.on_target
                rows += [
                    about
                    | {"position": i, "word": word.text, "names_it": i in naming}
                    | {"effect": own.effect[i]}
                    | {"control": None if own.control is None else own.control[i]}
                    for i, word in enumerate(said.words)
                ]
    ann_id = pa.field("ann_id", pa.scalar(batch[0].referent["ann_id"]).type)
    return pa.Table.from_pylist(rows, _SCHEMA.set(_SCHEMA.get_field_index("ann_id"), ann_id))


def object_effects(run: Run, bootstrap: Bootstrap) -> Statistics:
    """Keys: group (all, kind, named, category or apart), objects, measure.

    A sample is an object with a sentence, summed over its words. The chance level is the control.
    Repainting an object that lies on the target changes the target, so those stand apart.
    """
    saved, words = run.object_effects(), run.samples("decoder", run.methods[0])
    if saved.empty or not words:
        return {}
    measured = saved[saved["effect"].notna()].merge(words.rows[[*_WORD, "image_id"]], on=_WORD)
    rows = measured[~measured["on_target"]]
    commonest = commonest_first(rows.drop_duplicates(["referent", "object"])["category"])
    groups = {
        ("all", "all"): rows,
        ("kind", "distractor"): rows[rows["is_distractor"]],
        ("kind", "other"): rows[~rows["is_distractor"]],
        ("named", "named"): rows[rows["is_named"]],
        ("named", "named, on its word alone"): rows[rows["names_it"]],
        ("named", "not named"): rows[~rows["is_named"]],
    } | {("category", name): rows[rows["category"] == name] for name in commonest[:CATEGORIES]}
    groups["apart", "on the target"] = measured[measured["on_target"]]
    found: Statistics = {}
    for key, own in groups.items():
        if key[0] != "named" or run.info.has_roles:
            found |= under(key, _means(own, bootstrap))
    return found


def _means(rows: pd.DataFrame, bootstrap: Bootstrap) -> dict[str, Any]:
    samples = rows.groupby(["image_id", "referent", "sentence", "object"], as_index=False)
    sums = samples[["effect", "control"]].sum(min_count=1)
    images, (effect, control) = sums["image_id"], sums[["effect", "control"]].to_numpy(float).T
    controlled = {"controlled": np.where(np.isnan(control), np.nan, effect)}
    found = means(bootstrap, images, {"effect": effect, "beyond_control": effect - control})
    return found | means(bootstrap, images, controlled, {"controlled": control})
