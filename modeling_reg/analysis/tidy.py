"""Descriptions as rows of the analysis folder's tables. Per-position maps end here."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dataset_scripts.distractors import is_distractor
from dataset_scripts.schema import Referent
from modeling_reg.analysis.context_objects import context_regions
from modeling_reg.analysis.folder import INTERACTIONS
from modeling_reg.analysis.layouts import layout_columns, partition_columns
from modeling_reg.analysis.run_info import (
    BOX,
    BOX_AND_QUESTION,
    MASK,
    PAPER_KINDS,
    PARTITIONS,
    QUESTION,
)
from modeling_reg.attribution.measures import by_partition, hardly_affected, has_delta, measures
from modeling_reg.attribution.result import Description, Readout, Word
from modeling_reg.core.cache import digest
from modeling_reg.core.layout import PartitionLayout, normalise
from modeling_reg.partitions.regions import outline_of
from modeling_reg.speakers.stimuli import Stimulus
from modeling_reg.text.roles import WordTag
from modeling_reg.text.word_lists import COLOUR_WORDS, SYNONYMS

SAMPLE_TABLES = ("words", "encoder", "layers", "heads")
ColumnValues = dict[str, Any]
_RESERVED_COLUMNS = re.compile(
    "referent|split|(ref|image|ann)_id|bbox|width|height|category|distractors|sentences|expression"
    "|image_digest|log_prob|flags|in_training|grids|regions|(visible|chance|size|positions|stat|listener|column)_.*"
    "|question|partitions|item_kind|saved_views|(partitions|further)_digest|shapley_(absence|coalitions)"
    "|naming|names_(scene|absent)"
    "|other_categories|is_rearranged|scene_image_id"
)
_OF_EDITS = ("is_rearranged", "scene_image_id")
OF_REFERENTS = ("visible", "chance", "size", "positions")
_INTERACTIONS_SCHEMA = pa.schema(
    {"referent": pa.int32(), "method": pa.string()}
    | dict.fromkeys(("sentence", "position"), pa.int32())
    | dict.fromkeys(("word", "first", "second"), pa.string())
    | {"value": pa.float32(), "is_exact": pa.bool_()}
)
_REGION = pa.struct(
    {"kind": pa.string(), "category": pa.string(), "position": pa.string(), "area": pa.float64()}
)
_OBJECTS_SCHEMA = pa.schema(
    dict.fromkeys(("referent", "sentence", "position", "object"), pa.int32())
    | {"word": pa.string(), "ann_id": pa.int64(), "category": pa.string()}
    | dict.fromkeys(("is_distractor", "is_named", "names_it", "outlined", "on_target"), pa.bool_())
    | dict.fromkeys(("area", "effect", "control"), pa.float32())
)


@dataclass(frozen=True)
class DescribedReferent:
    """A referent with its generated expression, or with each of its human sentences."""

    index: int  # its row in referents.parquet
    split: str
    referent: Referent
    descriptions: Sequence[Description]
    tags: Sequence[Sequence[WordTag]]  # for each word of each description
    in_training: bool = False
    hidden: Sequence[str] = ()  # by a condition
    image_digest: str | None = None  # of its picture's pixels
    knows_objects: bool = True  # the data lists pictures' other objects
    stimulus: Stimulus | None = None  # a plain box can do without

    @property
    def kind(self) -> str:
        return kind_of(self.stimulus) if self.stimulus else BOX


def kind_of(stimulus: Stimulus) -> str:
    """Only beside a mask that is the target is the last partition, the rest, called context."""
    if stimulus.partitions is None:
        return BOX_AND_QUESTION if stimulus.question else BOX
    if stimulus.partitions.names[-1] == "context":
        return MASK
    return QUESTION if stimulus.question else PARTITIONS


def digests_of(stimulus: Stimulus) -> dict[str, str | None]:
    """With the first picture, the box and the question, these tell one item from another."""
    further, partitions = stimulus.further, stimulus.partitions
    return {
        "further_digest": digest(*(p.pixel_digest for p in further)) if further else None,
        "partitions_digest": digest(partitions.digest) if partitions else None,
    }


def tidy_tables(
    batch: Sequence[DescribedReferent],
    generated: bool = True,
    prompted: bool = False,
    itemised: bool = False,
) -> dict[str, pa.Table]:
    """`referents` and the SAMPLE_TABLES for one batch, with columns for all of its partitions.

    If `itemised`, they say what each item was, and there are errors and INTERACTIONS.
    """
    names = [*dict.fromkeys(name for item in batch for name in item.descriptions[0].layout.names)]
    blocks: dict[str, list[ColumnValues]] = {name: [] for name in SAMPLE_TABLES}
    regions = []
    for item in batch:
        listed, cover = _regions(item, prompted)
        regions.append(listed)
        for sentence, description in enumerate(item.descriptions):
            for method in description.attributions:
                _add_samples(blocks, item, sentence, method, cover)
    referents = _referents(batch, generated, itemised).append_column(
        "regions", pa.array(regions, pa.list_(_REGION))
    )
    schemas = _schemas(names, referents.schema.field("ref_id").type, prompted, itemised)
    tables = {name: _stack(blocks[name], schemas[name]) for name in SAMPLE_TABLES}
    if itemised:
        pairs = [row for item in batch for row in _interactions(item)]
        tables[INTERACTIONS] = pa.Table.from_pylist(pairs, _INTERACTIONS_SCHEMA)
    return {"referents": referents} | tables


def with_partitions(table: pa.Table, names: Sequence[str], prefixes: Sequence[str]) -> pa.Table:
    """With the columns of all these partitions in order, null for those that it does not have."""
    saved, columns = dict(zip(table.column_names, table.columns, strict=True)), {}
    for title, column in saved.items():
        prefix, _, name = title.partition("_")
        if not (name and prefix in prefixes):
            columns[title] = column
        elif title not in columns:
            missing = pa.nulls(len(table), column.type)
            columns |= {f"{prefix}_{n}": saved.get(f"{prefix}_{n}", missing) for n in names}
    return pa.table(columns)


def _referents(batch: Sequence[DescribedReferent], generated: bool, itemised: bool) -> pa.Table:
    first = [item.descriptions[0] for item in batch]
    layouts = [description.layout for description in first]
    visible = [description.layout.sums(description.visible) for description in first]
    flags = [sorted({f for text in item.descriptions for f in text.flags}) for item in batch]
    texts = pa.list_(pa.string())

    def column(name: str, kind: pa.DataType | None = None) -> pa.Array:
        return pa.array([item.referent.get(name) for item in batch], kind)

    return pa.table(
        {
            "referent": pa.array([item.index for item in batch], pa.int32()),
            "split": [item.split for item in batch],
            **{name: column(name) for name in ("ref_id", "image_id", "ann_id")},
            "image_digest": pa.array([item.image_digest for item in batch], pa.string()),
            "bbox": column("bbox", pa.list_(pa.float64())),
            **{name: column(name, pa.int32()) for name in ("width", "height")},
            "category": column("category", pa.string()),
            "distractors": pa.array(list(map(_distractors, batch)), pa.int32()),
            "other_categories": pa.array(list(map(_other_categories, batch)), texts),
            **{name: column(name) for name in _OF_EDITS if any(name in i.referent for i in batch)},
            "sentences": pa.array([item.referent.get("sentences") or [] for item in batch], texts),
            "expression": pa.array([d.expression if generated else None for d in first], "string"),
            "log_prob": [float(np.mean([d.log_prob for d in item.descriptions])) for item in batch],
            "flags": pa.array(flags, texts),
            "in_training": [item.in_training for item in batch],
            **(_item_columns(batch) if itemised else {}),
            **partition_columns("visible", layouts, visible),
            **partition_columns("chance", layouts, [description.chance for description in first]),
            **layout_columns(layouts, itemised),
        }
    )


def _item_columns(batch: Sequence[DescribedReferent]) -> dict[str, pa.Array]:
    text, rows = pa.string(), []
    for item in batch:
        first = item.descriptions[0]
        row: dict[str, Any] = {
            "item_kind": item.kind,
            "question": first.question,
            "partitions": first.layout.names,
        }
        if shapley := first.attributions.get("shapley"):
            row |= {"shapley_absence": shapley.absence, "shapley_coalitions": shapley.coalitions}
        rows.append(row | (digests_of(item.stimulus) if item.stimulus else {}))
    types = {"item_kind": text, "question": text, "partitions": pa.list_(text)}
    types |= dict.fromkeys(("partitions_digest", "further_digest", "shapley_absence"), text)
    types["shapley_coalitions"] = pa.int32()
    return {name: pa.array([row.get(name) for row in rows], kind) for name, kind in types.items()}


def _interactions(item: DescribedReferent) -> Iterator[dict[str, Any]]:
    """Every pair that was measured. A mean of each word's strongest alone would be too large."""
    for sentence, description in enumerate(item.descriptions):
        names, words = description.layout.names, description.words
        for method, result in description.attributions.items():
            if (values := result.interactions) is None:
                continue
            about = {"referent": item.index, "method": method, "sentence": sentence}
            about["is_exact"] = result.influences is None
            for position, a, b in np.argwhere(np.triu(~np.isnan(values), 1)).tolist():
                first, second = sorted((names[a], names[b]))  # as in every other item
                word = {"position": position, "word": words[position].text}
                yield (
                    about
                    | word
                    | {"first": first, "second": second, "value": values[position, a, b]}
                )


def _other_categories(item: DescribedReferent) -> list[str | None] | None:
    others = item.referent.get("objects") or ()
    return [other.get("category") for other in others] if item.knows_objects else None


def _distractors(item: DescribedReferent) -> int | None:
    others, category = _other_categories(item), item.referent.get("category")
    return None if others is None else sum(is_distractor(other, category) for other in others)


def saved_name(title: str) -> str:
    """Of a user's column in referents.parquet: its title, unless that could be one of ours."""
    return f"column_{title}" if _RESERVED_COLUMNS.fullmatch(title) else title


def users_columns(batch: Sequence[DescribedReferent], titles: Sequence[str]) -> dict[str, pa.Array]:
    values = [json.loads(item.referent.get("columns") or "{}") for item in batch]
    return {
        saved_name(t): pa.array([cells.get(t) for cells in values], pa.string()) for t in titles
    }


def _regions(
    item: DescribedReferent, prompted: bool
) -> tuple[list[dict[str, Any]] | None, np.ndarray | None]:
    """The context's regions with their areas, and [positions, regions] to sum a map over them."""
    referent, description = item.referent, item.descriptions[0]
    layout = description.layout
    if not (description.box and "context" in layout.names and layout["context"].grids):
        return None, None
    scene = description.box, referent.get("category"), referent.get("objects") or []
    size = referent["width"], referent["height"]
    (regions, *_), cells = zip(
        *(context_regions(*scene, size, grid, prompted) for grid in layout["context"].grids),
        strict=True,
    )
    cover = np.zeros((layout.length, len(regions)))
    context, shown = layout["context"], np.concatenate(cells)
    parts = context.of(np.ones(layout.length))[: len(shown), None]
    cover[[*context.positions[: len(shown)]]] = shown * parts
    areas = normalise(description.visible @ cover)
    return [asdict(r) | {"area": area} for r, area in zip(regions, areas, strict=True)], cover


def _add_samples(
    blocks: dict[str, list[ColumnValues]],
    item: DescribedReferent,
    sentence: int,
    method: str,
    cover: np.ndarray | None,
) -> None:
    description = item.descriptions[sentence]
    layout, words, result = description.layout, description.words, description.attributions[method]
    key = {"referent": item.index, "method": method}
    ids = {"split": item.split, "ref_id": item.referent["ref_id"]}

    # A partition that was hidden by repainting keeps its tokens, which a signed method ignores.
    hidden = [*description.hidden, *(item.hidden if result.signed is not None else ())]
    is_defined = has_delta(layout.names, [name not in hidden for name in layout.names])
    is_defined &= item.kind in PAPER_KINDS

    def measured(readout: Readout) -> ColumnValues:
        columns = measures(readout.shares, layout.names, layout.sizes)
        return columns if is_defined else columns | {"delta": None}

    blocks["words"].append(
        {
            **key,
            **ids,
            "sentence": sentence,
            "position": np.arange(len(words)),
            "word": [word.text for word in words],
            "is_end": [word.is_end for word in words],
            "is_counted": [word.is_counted for word in words],
            "log_prob": [word.log_prob for word in words],
            "pos": [tag.pos for tag in item.tags[sentence]],
            "role": [tag.role for tag in item.tags[sentence]],
            **measured(result.decoder),
            **by_partition("signed", layout.names, result.signed),
            **by_partition("error", layout.names, result.errors),
            "baseline": result.baseline,
            "hardly_affected": None if result.signed is None else hardly_affected(result.signed),
            **by_partition("hidden", layout.names, result.hidden_log_probs),
            "prefix": result.prefix,
            "from_baseline": result.from_baseline,
            "sums_up": result.sums_up,
            "faithfulness": result.faithfulness,
            "outside": result.decoder.outside,
            **by_partition("sinks", layout.names, result.decoder.sinks),
            "regions": _region_shares(result.decoder.maps, cover),
        }
    )
    decoder = key | {"side": "decoder", "sentence": sentence}
    _add_layers(blocks, decoder, layout, result.decoder, cover)
    if result.encoder is not None and sentence == 0:  # the encoder does not see the words
        blocks["encoder"].append(key | ids | measured(result.encoder))
        _add_layers(blocks, key | {"side": "encoder"}, layout, result.encoder, None)


def _add_layers(
    blocks: dict[str, list[ColumnValues]],
    key: ColumnValues,
    layout: PartitionLayout,
    readout: Readout,
    cover: np.ndarray | None,
) -> None:
    for table, shares, outside in (
        ("layers", readout.layer_shares, readout.layer_outside),
        ("heads", readout.head_shares, readout.head_outside),
    ):
        if shares is None:
            continue
        indices = np.indices(shares.shape[:-1]).reshape(shares.ndim - 1, -1)
        block = key | dict(zip(("position", "layer", "head"), indices, strict=False))
        block |= by_partition("share", layout.names, shares.reshape(-1, shares.shape[-1]))
        block["outside"] = None if outside is None else outside.ravel()
        if table == "layers":
            block["regions"] = _region_shares(readout.layer_maps, cover)
        if key["side"] == "encoder":
            block["position"] = None
        blocks[table].append(block)


def _region_shares(maps: np.ndarray | None, cover: np.ndarray | None) -> list[np.ndarray] | None:
    if maps is None or cover is None:
        return None
    return list((maps.reshape(-1, len(cover)) @ cover).astype(np.float32))


def _schemas(
    names: Sequence[str], id_type: pa.DataType, prompted: bool, itemised: bool
) -> dict[str, pa.Schema]:
    text, whole, real = pa.string(), pa.int32(), pa.float32()

    def each(*prefixes: str) -> ColumnValues:
        return {f"{prefix}_{name}": real for prefix in prefixes for name in names}

    named = {"referent": whole, "split": text, "ref_id": id_type, "method": text}
    place = {"sentence": whole, "position": whole}
    word = {"word": text, "is_end": pa.bool_(), "is_counted": pa.bool_()}
    word |= {"log_prob": real, "pos": text, "role": text}
    measured = each("share", "norm") | {"delta": real}
    layer = {"referent": whole, "method": text, "side": text, **place, "layer": whole}
    regions = {"regions": pa.list_(real)}
    optional = each("signed", "hidden", *["error"] * itemised) | {"prefix": real} | regions
    optional |= {"baseline": real, "hardly_affected": pa.bool_()}
    optional |= {"from_baseline": real, "sums_up": pa.bool_(), "faithfulness": real}
    outside = {"outside": real} if prompted else {}
    optional |= outside | each("sinks") if prompted else {}
    return {
        "words": pa.schema(named | place | word | measured | optional),
        "encoder": pa.schema(named | measured),
        "layers": pa.schema(layer | each("share") | regions | outside),
        "heads": pa.schema(layer | {"head": whole} | each("share") | outside),
    }


def _stack(blocks: list[ColumnValues], schema: pa.Schema) -> pa.Table:
    """Blocks of rows as one table. A scalar fills its block's column; what is absent is null."""
    lengths = [next(len(v) for k, v in b.items() if k.startswith("share_")) for b in blocks]
    columns = []
    for field in schema:
        values: list[Any] = []
        for block, length in zip(blocks, lengths, strict=True):
            value = block.get(field.name)
            if isinstance(value, np.ndarray):
                value = value.tolist()
            values += value if isinstance(value, list) else [value] * length
        columns.append(pa.array(values, field.type, from_pandas=True))
    return pa.Table.from_arrays(columns, schema=schema)


def naming_words(
    category: str | None, is_rival: bool, words: Sequence[Word], tags: Sequence[WordTag]
) -> list[int]:
    """The words for an object's category, but for those that name the target itself."""
    category = (category or "").lower()
    names = {*category.split()[-1:], *SYNONYMS.get(category, "").split()}
    names |= {name + ending for name in names for ending in ("s", "es", "'s")}
    places = [index for index, word in enumerate(words) if word.text.lower() in names]
    return [
        index
        for index in places[is_rival:]
        if tags[index].role != "head"
        and (words[index].text.lower() not in COLOUR_WORDS or tags[index].role == "subordinate")
    ]


def objects_table(batch: Sequence[DescribedReferent]) -> pa.Table:
    """A row for each word and each of its picture's other objects."""
    rows = []
    for item in batch:
        for sentence, (description, tags) in enumerate(
            zip(item.descriptions, item.tags, strict=True)
        ):
            pairs = zip(item.referent["objects"], (description.regions or {}).values(), strict=True)
            for number, (other, effects) in enumerate(pairs):
                is_rival = is_distractor(other["category"], item.referent["category"])
                naming = naming_words(other["category"], is_rival, description.words, tags)
                about = {"referent": item.index, "sentence": sentence, "object": number, **other}
                about |= {"is_distractor": is_rival, "is_named": bool(naming), "area": effects.area}
                about["outlined"] = bool(outline_of(other, item.referent))
                about["on_target"] = effects.on_target
                rows += [
                    about
                    | {"position": i, "word": word.text, "names_it": i in naming}
                    | {"effect": effects.effect[i]}
                    | {"control": None if effects.control is None else effects.control[i]}
                    for i, word in enumerate(description.words)
                ]
    ann_id = pa.field("ann_id", pa.scalar(batch[0].referent["ann_id"]).type)
    return pa.Table.from_pylist(
        rows, _OBJECTS_SCHEMA.set(_OBJECTS_SCHEMA.get_field_index("ann_id"), ann_id)
    )
