"""The gallery's pictures: the thumbnails and per-position maps that an analysis folder keeps, and
for `refexp report --gallery` the photographs that it did not keep, from its data.
"""

import base64
import io
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from dataset_scripts.lookup import Lookup
from dataset_scripts.readers.partitions import with_mask_paths
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import Run, read_rows
from modeling_reg.analysis.layouts import saved_positions
from modeling_reg.analysis.run_info import SOURCE_PATHS
from modeling_reg.analysis.tidy import DescribedReferent, digests_of
from modeling_reg.core.errors import InputError
from modeling_reg.core.layout import PartitionLayout
from modeling_reg.core.private_paths import anonymous
from modeling_reg.core.thumbnails import SIDE, Thumbnails, partition_views
from modeling_reg.report.maps import boxed_photograph, outlined, partition_colours
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli

PICTURES, MAPS = "gallery/pictures", "gallery/maps"
VIEW_SIDE = 320  # pixels of the picture under a heat map, which a reader can enlarge
Jpegs = dict[str | None, bytes]
"""JPEGs of what each partition shows, and under None of the photograph with its box or its
partitions. Further photographs are under FURTHER and their number. Under OWNERS and a photograph's
number is a PNG, in which each pixel is its partition's place among the item's.
"""
FURTHER, OWNERS = "photograph ", "partitions "

_PICTURES = pa.schema({"referent": pa.int32(), "view": pa.string(), "jpeg": pa.binary()})
_MAPS = pa.schema(
    {"referent": pa.int32(), "method": pa.string(), "sentence": pa.int32(), "layer": pa.int32()}
    | {"maps": pa.list_(pa.list_(pa.float32()))}  # [words, positions]
)

_REMEDY = "Give the data that was analysed, with --data and its other options."


def encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnails(stimulus: Stimulus, layout: PartitionLayout, names: Sequence[str]) -> Jpegs:
    """`names` are the item's partitions, in the order that gives their bars' colours."""
    first, *further = images = [picture.image for picture in stimulus.pictures]
    owners: Jpegs = {}
    if stimulus.has_box:
        first = boxed_photograph(first, stimulus.box, SIDE if stimulus.partitions else 360)
    if stimulus.partitions:
        small = first if stimulus.has_box else None
        divided = Thumbnails.of(images[0], {}, small, further, stimulus.partitions)
        first, *further = outlined(divided, partition_colours(names))
        places = np.array([names.index(n) if n in names else 0 for n in divided.names], np.uint8)
        for number, image in enumerate(divided.owners):
            owners[f"{OWNERS}{number}"] = encoded(Image.fromarray(places[np.asarray(image)]), "PNG")
    views = [
        (None, first),
        *((f"{FURTHER}{number}", picture) for number, picture in enumerate(further, 1)),
        *partition_views(images, layout, VIEW_SIDE).items(),
    ]
    return {name: encoded(picture, "JPEG") for name, picture in views} | owners


def saved_owners(jpegs: Jpegs, names: Sequence[str]) -> Thumbnails | None:
    """As much as `value_layers` needs. None unless the item has partitions of its own."""
    saved = (content for view, content in jpegs.items() if view and view.startswith(OWNERS))
    owners = tuple(Image.open(io.BytesIO(content)) for content in saved)
    return Thumbnails(owners[0], 1, {}, owners=owners, names=tuple(names)) if owners else None


def gallery_tables(
    items: Sequence[DescribedReferent], shown: Collection[int]
) -> dict[str, pa.Table]:
    """Those that are not `shown` keep only what `refexp report --gallery` needs of the model."""
    pictures = []
    for item in (item for item in items if item.index in shown):
        layout = item.descriptions[0].layout
        jpegs = thumbnails(item.stimulus or open_stimuli([item.referent])[0], layout, layout.names)
        pictures += [{"referent": item.index, "view": k, "jpeg": v} for k, v in jpegs.items()]
    maps = [row for item in items for row in _map_rows(item, item.index in shown)]
    return {
        PICTURES: pa.Table.from_pylist(pictures, _PICTURES),
        MAPS: pa.Table.from_pylist(maps, _MAPS),
    }


def _map_rows(item: DescribedReferent, is_shown: bool) -> Iterator[dict[str, Any]]:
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


def saved_thumbnails(run: Run) -> dict[int, Jpegs]:
    by_referent: dict[int, Jpegs] = {}
    for row in read_rows(run.folder / f"{PICTURES}.parquet") if run.info.gallery else ():
        by_referent.setdefault(row["referent"], {})[row["view"]] = row["jpeg"]
    return by_referent


def saved_maps(run: Run, method: str, referents: list[int]) -> dict[tuple[int, int], np.ndarray]:
    """[words, positions] over the layers in view, by referent and sentence, as far as saved."""
    if not run.info.gallery:
        return {}
    layers = run.chosen_layers("decoder", method)
    maps: dict[tuple[int, int], list[Any]] = {}
    for row in read_rows(run.folder / f"{MAPS}.parquet", method=method, referent=referents):
        if (row["layer"] in layers) if layers else (row["layer"] is None):
            maps.setdefault((row["referent"], row["sentence"]), []).append(row["maps"])
    return {key: np.mean(by_layer, axis=0) for key, by_layer in maps.items()}


def _spec(run: Run, given: Mapping[str, Any]) -> DataSpec:
    def restored(path: str) -> str:
        return os.path.normpath(run.folder.resolve() / path) if path.startswith("..") else path

    options = dict(run.info.source)
    options |= {key: restored(options[key]) for key in SOURCE_PATHS if options.get(key)}
    options["partitions"] = with_mask_paths(options.get("partitions", ()), restored)
    options |= dict(given) | {"splits": tuple(options["splits"])}
    if not options.get("source"):
        raise InputError(f"--gallery: {run.folder} does not say where its data is. {_REMEDY}")
    options["images"] = options.get("images") and Path(options["images"])
    return DataSpec(**options)


def read_items(run: Run, referents: Sequence[int], given: Mapping[str, Any]) -> dict[int, Stimulus]:
    """`given` are data options, which replace those that the run recorded."""
    from dataset_scripts.sources import quietly, select

    spec, stimuli = _spec(run, given), {}
    try:
        with quietly():
            outlines = bool(run.info.kinds)  # of objects that are partitions
            lookup = Lookup(select(spec, segmentations=outlines, need_sentences=False).splits)
    except InputError as error:
        raise InputError(f"--gallery needs the photographs. {error} {_REMEDY}") from None
    numbers = {(at.split, anonymous(str(at.ref_id))): n for n, at in enumerate(lookup.positions)}
    for referent in referents:
        saved = run.referents.loc[referent]
        number = numbers.get((saved["split"], str(saved["ref_id"])))
        row = None if number is None else lookup[number]
        stimulus = row and open_stimuli([row])[0]
        if not (stimulus and _is_same(stimulus, run, referent)):
            raise InputError(
                f"--gallery: in {spec.source}, ref_id {saved['ref_id']} of {saved['split']} is "
                f"not the object that {run.folder} analysed. {_REMEDY}"
            )
        stimuli[referent] = stimulus
    return stimuli


def _is_same(stimulus: Stimulus, run: Run, referent: int) -> bool:
    """Ids may be no more than row numbers, so the pixels count too."""
    row, saved = stimulus.referent, run.referents.loc[referent]
    asked = digests_of(stimulus) | {"question": stimulus.question}
    return (
        anonymous(str(row["image_id"])) == str(saved["image_id"])
        and not (run.info.records_pixels and stimulus.picture.pixel_digest != saved["image_digest"])
        and all(run.item_column(name)[referent] == value for name, value in asked.items())
        and stimulus.has_box == (saved["bbox"] is not None)
        and (not stimulus.has_box or np.allclose(row.get("bbox") or stimulus.box, saved["bbox"]))
    )
