"""The thumbnails and per-position maps that an analysis folder keeps for its gallery."""

import base64
import io
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from modeling_reg.analysis.folder import Run, read_rows
from modeling_reg.analysis.layouts import saved_positions
from modeling_reg.analysis.tidy import Described
from modeling_reg.core.boxes import Box
from modeling_reg.core.images import open_image
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.core.thumbnails import partition_views
from modeling_reg.report.maps import boxed_photograph

PICTURES, MAPS = "gallery/pictures", "gallery/maps"
Thumbnails = dict[str | None, bytes]
"""JPEGs of what each partition shows, and under None of the photograph with its box."""

_PICTURES = pa.schema({"referent": pa.int32(), "view": pa.string(), "jpeg": pa.binary()})
_MAPS = pa.schema(
    {"referent": pa.int32(), "method": pa.string(), "sentence": pa.int32(), "layer": pa.int32()}
    | {"maps": pa.list_(pa.list_(pa.float32()))}  # [words, positions]
)


def encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(image: Image.Image, box: Box, layout: PartitionLayout) -> Thumbnails:
    views = [
        (None, boxed_photograph(image, box, 360)),
        *partition_views(image, layout, 160).items(),
    ]
    return {name: encoded(picture, "JPEG") for name, picture in views}


def gallery_tables(items: Sequence[Described], shown: Collection[int]) -> dict[str, pa.Table]:
    """Those that are not `shown` keep only what `refexp report --gallery` needs of the model."""
    pictures = []
    for item in (item for item in items if item.index in shown):
        first = item.descriptions[0]
        own = thumbnails(open_image(item.referent["image"]), first.box, first.layout)
        pictures += [{"referent": item.index, "view": k, "jpeg": v} for k, v in own.items()]
    maps = [row for item in items for row in _map_rows(item, item.index in shown)]
    return {
        PICTURES: pa.Table.from_pylist(pictures, _PICTURES),
        MAPS: pa.Table.from_pylist(maps, _MAPS),
    }


def _map_rows(item: Described, is_shown: bool) -> Iterator[dict[str, Any]]:
    """A null `layer` is the mean over the run's layers."""
    for sentence, description in enumerate(item.descriptions):
        for method, result in description.attributions.items():
            if result.maps is None:
                continue
            # Half precision is finer than a picture's colours, and packs into a third of the space.
            mean = result.maps if is_shown else result.maps.astype(np.float16).astype(np.float32)
            by_layer: dict[int | None, np.ndarray] = {None: mean}
            if is_shown and result.decoder.layer_maps is not None:
                by_layer.update(enumerate(result.decoder.layer_maps.swapaxes(0, 1)))
            key = {"referent": item.index, "method": method, "sentence": sentence}
            for layer, values in by_layer.items():
                maps = saved_positions(description.layout, values).tolist()
                yield key | {"layer": layer, "maps": maps}


def saved_thumbnails(run: Run) -> dict[int, Thumbnails]:
    found: dict[int, Thumbnails] = {}
    for row in read_rows(run.folder / f"{PICTURES}.parquet") if run.info.gallery else ():
        found.setdefault(row["referent"], {})[row["view"]] = row["jpeg"]
    return found


def saved_maps(run: Run, method: str, referents: list[int]) -> dict[tuple[int, int], np.ndarray]:
    """[words, positions] over the layers in view, by referent and sentence, as far as saved."""
    if not run.info.gallery:
        return {}
    layers = run.chosen_layers("decoder", method)
    maps: dict[tuple[int, int], list[Any]] = {}
    for row in read_rows(run.folder / f"{MAPS}.parquet", method=method, referent=referents):
        if (row["layer"] in layers) if layers else (row["layer"] is None):
            maps.setdefault((row["referent"], row["sentence"]), []).append(row["maps"])
    return {key: np.mean(own, axis=0) for key, own in maps.items()}
