"""The gallery: the only referents whose pictures and per-position maps are saved."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from modeling_reg.analysis.folder import Run, read_rows
from modeling_reg.analysis.layouts import saved_positions
from modeling_reg.analysis.tidy import Described
from modeling_reg.attribution.result import END_LABEL
from modeling_reg.model.images import open_image
from modeling_reg.model.layout import PartitionLayout
from modeling_reg.report.maps import boxed_photograph, heat_layers
from modeling_reg.speakers.views import partition_views

PICTURES, MAPS = "gallery/pictures", "gallery/maps"
_PICTURES = pa.schema({"referent": pa.int32(), "view": pa.string(), "jpeg": pa.binary()})
_MAPS = pa.schema(
    {"referent": pa.int32(), "method": pa.string(), "sentence": pa.int32(), "layer": pa.int32()}
    | {"maps": pa.list_(pa.list_(pa.float32()))}  # [words, positions]
)


def _encode(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def gallery_tables(items: Sequence[Described]) -> dict[str, pa.Table]:
    """A null `view` is the photograph; a null `layer` the mean over the run's layers."""
    pictures, maps = [], []
    for item in items:
        image, first = open_image(item.referent["image"]), item.descriptions[0]
        views = partition_views(image, first.layout, 160)
        pictures += [
            {"referent": item.index, "view": name, "jpeg": _encode(picture, "JPEG")}
            for name, picture in [(None, boxed_photograph(image, first.box, 360)), *views.items()]
        ]
        for sentence, description in enumerate(item.descriptions):
            for method, result in description.attributions.items():
                by_layer: dict[int | None, np.ndarray | None] = {None: result.maps}
                if result.decoder.layer_maps is not None:
                    by_layer.update(enumerate(result.decoder.layer_maps.swapaxes(0, 1)))
                key = {"referent": item.index, "method": method, "sentence": sentence}
                maps += [
                    key | {"layer": layer, "maps": saved_positions(first.layout, values).tolist()}
                    for layer, values in by_layer.items()
                    if values is not None
                ]
    return {
        PICTURES: pa.Table.from_pylist(pictures, _PICTURES),
        MAPS: pa.Table.from_pylist(maps, _MAPS),
    }


@dataclass(frozen=True)
class Gallery:
    """A run's gallery, ready for the page. Pictures are data URLs, by referent and view."""

    pictures: dict[int, dict[str | None, str]]
    entries: dict[str, list[dict[str, Any]]]  # by method


def read_gallery(run: Run) -> Gallery | None:
    if not run.info["gallery"]:
        return None
    pictures: dict[int, dict[str | None, str]] = {}
    for row in read_rows(run.folder / f"{PICTURES}.parquet"):
        pictures.setdefault(row["referent"], {})[row["view"]] = data_url(row["jpeg"], "jpeg")
    layouts = run.layouts(list(pictures))
    return Gallery(pictures, {m: _entries(run, m, layouts) for m in run.methods})


def _entries(run: Run, method: str, layouts: dict[int, PartitionLayout]) -> list[dict[str, Any]]:
    words = run.samples("decoder", method)
    if not words:
        return []
    words = words.where(words.rows["referent"].isin(layouts))
    layers = run.chosen_layers("decoder", method)
    maps: dict[tuple[int, int], list[Any]] = {}
    for row in read_rows(run.folder / f"{MAPS}.parquet", method=method):
        if (row["layer"] in layers) if layers else (row["layer"] is None):
            maps.setdefault((row["referent"], row["sentence"]), []).append(row["maps"])

    entries: dict[tuple[int, int], dict[str, Any]] = {}
    for word, shares, chance in zip(
        words.rows.to_dict("records"), words.shares, words.chance, strict=True
    ):
        key = word["referent"], word["sentence"]
        if key not in entries:
            referent = run.referents.loc[key[0]].to_dict()
            generated = run.info["settings"]["expressions"] == "generated"
            text = referent["expression"] if generated else referent["sentences"][key[1]]
            entries[key] = referent | {"index": key[0], "text": text, "chance": chance, "words": []}
        signed = np.array([word[f"signed_{name}"] for name in run.partitions], dtype=float)
        entries[key]["largest"] = np.nanmax([entries[key].get("largest", 1), *np.abs(signed)])
        heat = {}
        if key in maps:
            weights = np.mean([layer[word["position"]] for layer in maps[key]], axis=0)
            heat = heat_layers(layouts[key[0]], weights, not np.isnan(signed).all())
        entries[key]["words"].append(
            {
                "text": END_LABEL if word["is_end"] else word["word"],
                "role": word["role"],
                "shares": shares,
                "outside": None if np.isnan(outside := word.get("outside", np.nan)) else outside,
                "signed": None if np.isnan(signed).all() else signed,
                "heat": {view: data_url(_encode(h, "PNG"), "png") for view, h in heat.items()},
            }
        )
    return list(entries.values())
