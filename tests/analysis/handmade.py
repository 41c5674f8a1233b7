"""Descriptions built by hand, so that every number of their analysis is known."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from modeling_reg.analysis.folder import condition_folder, open_run
from modeling_reg.analysis.migrations import FORMAT_VERSION
from modeling_reg.analysis.tidy import DescribedReferent, tidy_tables
from modeling_reg.attribution.result import Attribution, Description, Readout, Word
from modeling_reg.core.layout import PartitionLayout, normalise
from modeling_reg.jobs.analyze_tables import saved_common_layout
from modeling_reg.metrics.scoring import score
from modeling_reg.model.image_processing_reg import view_grids
from modeling_reg.report.pictures import gallery_tables
from modeling_reg.text.roles import ROLES_VERSION, WordTag

BOX = [10.0, 10.0, 20.0, 20.0]
SIZES = {"target": 4, "location": 2, "context": 4}


def layout_of(box, sizes=SIZES):
    grids = view_grids(box, 100, 100, grid=2)
    return PartitionLayout.contiguous(sizes, {name: [grid] for name, grid in grids.items()})


@dataclass
class Said:
    """A word. `shares` is [partitions], or [layers, heads, partitions]; no text is the end.

    With `signed` [partitions], in nats, it has Shapley values too.
    """

    text: str
    shares: list
    role: str = "other"
    signed: list | None = None


PHRASE = (
    Said("left", [0.2, 0.6, 0.2]),
    Said("dog", [0.9, 0.0, 0.1], "head"),
    Said("sofa", [0.2, 0.0, 0.8], "subordinate"),
    Said("", [0.7, 0.2, 0.1]),
)


def readout(layout, samples, visible):
    """Each share is spread evenly over its partition's visible positions."""
    heads = np.array(samples, dtype=float)
    heads = heads if heads.ndim == 4 else heads[:, None, None]
    each = heads.mean(2) / np.maximum(layout.sums(visible), 1)
    maps = np.repeat(each, layout.sizes, axis=-1) * visible
    return Readout(heads.mean((1, 2)), maps.mean(1), heads.mean(2), heads, maps)


def described(index, words=PHRASE, encoder=(0.5, 0.2, 0.3), sizes=SIZES, hidden=(), **changes):
    """Referent `index`, alone in its image. `hidden` lists positions."""
    layout = layout_of(changes.get("bbox", BOX), sizes)
    visible = ~np.isin(np.arange(layout.length), hidden)
    text, spans = "", []
    for word in words:
        text = f"{text} {word.text}".strip()
        spans.append(Word(word.text, len(text) - len(word.text), len(text), -1.0, not word.text))
    attribution = Attribution(
        readout(layout, [word.shares for word in words], visible),
        readout(layout, [encoder], visible),
    )
    referent = {
        **dict.fromkeys(("ref_id", "image_id", "ann_id"), index),
        "image": Image.new("RGB", (100, 100), "teal"),
        "width": 100,
        "height": 100,
        "bbox": BOX,
        "category": "dog",
        "sentences": [f"left dog {index}", "dog on sofa"],
        "objects": [],
    } | changes
    description = Description(
        tuple(referent["bbox"]), text, spans, layout, visible, {"attention": attribution}
    )
    if words[0].signed is not None:
        signed = np.array([word.signed for word in words], dtype=float)
        shapley = Attribution(Readout(normalise(np.abs(signed))), None, signed)
        shapley.hidden_log_probs, shapley.baseline = -signed, -1 - signed.sum(1)
        description.attributions["shapley"] = shapley
    tags = [
        WordTag("NOUN" if w.role != "other" else "ADJ" if w.text else "END", w.role) for w in words
    ]
    return DescribedReferent(index, referent.get("split", "val"), referent, [description], [tags])


def _save_tables(folder, items):
    tables = tidy_tables(items)
    expressions = [item.descriptions[0].expression for item in items]
    sentences = [item.referent["sentences"] for item in items]
    scores = score(expressions, sentences, dataset="", split="", meteor=False)
    for name, column in scores.items.items():
        tables["referents"] = tables["referents"].append_column(name, [column.to_numpy()])
    for name, table in (tables | gallery_tables(items, [items[0].index])).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / f"{name}.parquet")


def save_run(folder, items, dataset="mine", model=None, conditions=(), **settings):
    """An analysis folder without its report. `conditions` pairs each one's record and items."""
    _save_tables(folder, items)
    for number, (_, changed) in enumerate(conditions):
        _save_tables(condition_folder(folder, number), changed)
    first, splits = items[0].descriptions[0], [item.split for item in items]
    info = {
        "dataset": dataset,
        "data": "handmade",
        "source": {"source": None, "splits": []},
        **dict.fromkeys(("has_orders", "reversed_blindly", "object_effects"), False),
        **dict.fromkeys(("other_order", "listener", "language")),
        "columns": {},
        "versions": {},
        "processes": 1,
        "model": {
            "name": "handmade",
            "fingerprint": folder.name,
            "speaker_fingerprint": None,
            "nouns_from_attention": False,
            "precision": "float32",
            "training_protocol": "default",
            "partition_dropout": 0.1,
            "records_training_images": True,
        }
        | (model or {}),
        "layout": [part.to_json() for part in saved_common_layout(folder, first.layout.names)],
        "settings": {
            "methods": list(first.attributions),
            "style": None,
            "protocol": "default",
            "decoding": {"name": "greedy"},
            "layers": None,
            "max_new_tokens": 20,
            "relative_maps": False,
            "faithfulness": False,
            "region_controls": 3,
            "seed": 0,
            "expressions": "generated",
        }
        | settings,
        "interventions": [
            {"hide": [], "noise": [], "changes": {}, "sweep": None} | fields
            for fields, _ in conditions
        ],
        "parser": {"name": "hand", "version": "1", "language": "en", "roles": ROLES_VERSION},
        "gallery": True,
        "splits": {s: {"referents": splits.count(s), "signature": "", "notes": []} for s in splits},
    }
    summary = {
        "format_version": FORMAT_VERSION,
        "run": info,
        "end_token": True,
        "word_classes": {},
        "by": [],
    }
    (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    return open_run(folder)


def as_format_4(folder):
    """Marks an analysis as one of release bac094a, and opens it."""
    summary = json.loads((folder / "summary.json").read_bytes()) | {"format_version": 4}
    (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")
    return open_run(folder)


def matching(records, **fields):
    return [record for record in records if fields.items() <= record.items()]


def one(summary, table, split="pooled", **fields):
    (record,) = matching(summary["tables"][table], split=split, **fields)
    return record
