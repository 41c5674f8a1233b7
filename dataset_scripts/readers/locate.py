"""From what the user typed after --data to one recognised source.

That is a file, a folder, a dataset on the Hub, `scenes[:pairs][:N]` or `examples`.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dataset_scripts.readers import cards, refer, yolo
from dataset_scripts.readers.cells import is_picture_name
from dataset_scripts.readers.hub import HubDataset
from dataset_scripts.readers.per_image_files import SplitFiles, per_image_files
from dataset_scripts.readers.table_sources import (
    holds_boxes,
    name_and_split,
    per_image_source,
    table_source,
    tables_in,
)
from dataset_scripts.readers.text import file_stem
from dataset_scripts.readers.unread import refuse_unread_labels
from dataset_scripts.records import BoxRecord, DataSource
from dataset_scripts.schema import BENCHMARKS, dataset_name
from dataset_scripts.wanted import WantedSplits, check_source, is_built_in, is_hub_id
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored

logger = logging.getLogger(__name__)


_ALL = WantedSplits()

_COPIED = ("ref_id", "image_id", "ann_id", "width", "height", "sentences", "category", "objects")


@dataclass
class _Offer:
    """A dataset that a place seems to hold."""

    open: Callable[[str], DataSource]  # takes the name to give it
    is_named: bool = False  # by its makers, so that --name must match instead of renaming it
    is_real: Callable[[], bool] = lambda: True  # asked only to tell several apart
    has_questions: Callable[[], bool] = lambda: False  # asked only where none has boxes


def locate(
    text: str,
    name: str | None,
    split_by: str | None,
    wanted: WantedSplits = _ALL,
    has_question: bool = False,
) -> DataSource:
    """Of a dataset on the Hub, only what is `wanted` is fetched. With a question for every item, a
    folder that holds no annotations is read as its photographs.
    """
    if wanted.first and (as_stored(text).exists() or not is_hub_id(text)):
        raise InputError(f"--streaming is for a dataset on the Hub, unlike {text}. Leave it out.")
    if is_built_in(text):
        if Path(text).exists():
            logger.warning(f"{text} is built in. For the one here, write ./{text}.")
        source = _built_in_source(text)
    else:
        offers = _offers(text, split_by, wanted)
        if has_question and as_stored(text).is_dir() and not _real(offers):
            offers = _photograph_offers(as_stored(text).resolve())
        offered_name, label = _choose(offers, name, text)
        source = offers[offered_name].open(label)
    if split_by and not source.split_by:
        logger.warning(f"{text} is not in the official layout; --split-by is ignored.")
    return source


def dataset_names(text: str) -> list[str | None]:
    """What `locate` takes as a name for each dataset that a place holds."""
    if is_built_in(text):
        return [None]
    offers = _offers(text, None, _ALL)
    return list(_real(offers)) if len(offers) > 1 else [None]


def _real(offers: dict[str, _Offer]) -> list[str]:
    real = [name for name, offer in offers.items() if len(offers) == 1 or offer.is_real()]
    return real or [name for name, offer in offers.items() if offer.has_questions()]


def _choose(offers: dict[str, _Offer], name: str | None, place: str) -> tuple[str, str]:
    """The offer's own name, and the name to use."""
    wanted = name and (name if name in offers else dataset_name(name))
    if wanted and wanted in offers:
        return wanted, wanted
    real = _real(offers)
    if not real:
        raise _no_boxes(place)
    if len(real) == 1 and not (wanted and (offers[real[0]].is_named or real[0] in BENCHMARKS)):
        return real[0], wanted or real[0]
    lack = f" but no {name}" if name else ""
    raise InputError(f"{place} holds {', '.join(real)}{lack}. Choose one with --name.")


def _no_boxes(place: str) -> InputError:
    folder = as_stored(place)
    refuse_unread_labels(folder)
    files = (file for pattern in ("*", "*/*") for file in folder.glob(pattern))
    if any(is_picture_name(file.name) for file in files):
        return InputError(
            f"{place} holds photographs, but no boxes in a known form. To find boxes in them, run "
            f"`refexp generate --detect --data {place}`. If a file has their boxes, give that as "
            "--data, and this folder as --images. To ask about each photograph, give --question."
        )
    return InputError(
        f"{place} holds no boxes in a known form. Give the official RefCOCO folder or zip, COCO "
        "JSON, YOLO labels, a tool's export or a table; for a file here, name the file itself."
    )


def _offers(text: str, split_by: str | None, wanted: WantedSplits) -> dict[str, _Offer]:
    path = as_stored(text)
    if text and path.is_dir():
        return _folder_offers(path.resolve(), split_by)
    if text and path.exists():
        # The file itself may be a link whose target has a meaningless name.
        return _file_offers(path.absolute().parent.resolve() / path.name, split_by)
    check_source(text)
    return _hub_offers(text, split_by, wanted)


def _file_offers(path: Path, split_by: str | None) -> dict[str, _Offer]:
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    if refs := refer.REFS.fullmatch(path.name):
        return _folder_offers(path.parent, split_by or refs[1])
    if path.suffix.lower() in (".yaml", ".yml"):
        layout = yolo.named_layout(path)
        return {dataset_name(layout.root.name): _Offer(partial(yolo.yolo_source, layout))}
    if refer.is_pickle(path):
        refer.load_refs(path)  # says so if it names code
        raise InputError(f"{path} is a pickle. Name it refs(unc).p, beside instances.json.")
    if refer.is_zip(path) and (zipped := _zip_offers(path, split_by)):
        return zipped

    def open_table(name: str) -> DataSource:
        source = table_source(name, [(None, path)], path.parent)
        source.lone_split = name_and_split(file_stem(path))[1]
        return source

    return {dataset_name(file_stem(path)): _Offer(open_table)}


def _zip_offers(path: Path, split_by: str | None) -> dict[str, _Offer]:
    return {
        refer.zipped_name(path, inner): _Offer(
            partial(refer.official_zip, path, inner, split_by=split_by)
        )
        for inner in refer.zipped_datasets(path)
    }


def _card_offers(
    configs: Collection[str], unnamed: str, open_config: Callable[[str, str], DataSource]
) -> dict[str, _Offer]:
    return {
        unnamed if config == "default" else dataset_name(config): _Offer(
            partial(open_config, config), is_named=config != "default"
        )
        for config in configs
    }


def _folder_offers(folder: Path, split_by: str | None, default_name: str = "") -> dict[str, _Offer]:
    default_name = dataset_name(default_name or folder.name)
    is_prepared = cards.read_manifest(folder)
    if configs := cards.card_configs(folder):
        return _card_offers(configs, default_name, partial(cards.card_source, folder))
    if is_prepared:
        raise InputError(f"{folder} lacks its card, {cards.CARD}. Run `refexp prepare` again.")

    def official_offer(place: Path) -> _Offer:
        return _Offer(partial(refer.official_folder, place, split_by=split_by))

    if refer.holds_refs(folder):
        return {refer.name_of(folder, default_name): official_offer(folder)}
    per_image = {suffix: per_image_files(folder, suffix) for suffix in ("xml", "json")}
    taken = {file for files in per_image.values() for _, file in files}
    offers = {
        name: _Offer(
            partial(table_source, files=files, root=folder),
            is_real=partial(_any_holds_boxes, [file for _, file in files]),
            has_questions=partial(holds_boxes, files[0][1], or_questions=True),
        )
        for name, files in tables_in(folder, default_name, taken).items()
    }
    for archive in sorted(folder.glob("[Rr]ef*.zip")):
        offers |= _zip_offers(archive, split_by)
    for pattern in ("data/*/instances.json", "*/instances.json"):
        places = [file.parent for file in sorted(folder.glob(pattern))]
        offers |= {
            refer.name_of(p, p.name): official_offer(p) for p in places if refer.holds_refs(p)
        }
    if not set(offers) & set(BENCHMARKS) and (labels := yolo.label_files(folder)):
        name = dataset_name(folder.parent.name) if default_name == "labels" else default_name
        offers[name] = _Offer(
            lambda name: yolo.yolo_source(yolo.found_layout(folder, labels), name)
        )
    for inner in () if offers or taken else sorted(folder.glob("VOC*/Annotations")):
        offers |= _folder_offers(inner.parent, split_by)
    if taken and not any(offer.is_real() for offer in offers.values()):
        return _per_image_offers(folder, default_name, per_image) or offers
    return offers


def _photograph_offers(folder: Path) -> dict[str, _Offer]:
    """Not those of inner folders, where an earlier report may have put its own."""
    files = [
        file
        for file in sorted(folder.iterdir())
        if is_picture_name(file.name) and file.is_file() and not file.name.startswith(".")
    ]

    def records() -> Iterator[BoxRecord]:
        return (BoxRecord(file.name, image=file.name, folder=str(folder)) for file in files)

    offer = _Offer(lambda name: DataSource(name, files, records))
    return {dataset_name(folder.name): offer} if files else {}


def _per_image_offers(
    folder: Path, default_name: str, per_image: dict[str, SplitFiles]
) -> dict[str, _Offer]:
    """Cameras and photo services also put JSON beside each picture."""
    kinds = {
        suffix: files
        for suffix, files in per_image.items()
        if files and (suffix == "xml" or _any_holds_boxes([file for _, file in files]))
    }
    return {
        default_name if len(kinds) == 1 else suffix: _Offer(
            partial(per_image_source, files=files, root=folder)
        )
        for suffix, files in kinds.items()
    }


def _any_holds_boxes(files: list[Path]) -> bool:
    return any(map(holds_boxes, files))


def _hub_offers(text: str, split_by: str | None, wanted: WantedSplits) -> dict[str, _Offer]:
    dataset = HubDataset(text)
    default_name, configs = dataset.repository.partition("/")[2], dataset.configs()
    if not configs and wanted.first:
        raise dataset.cannot_stream()
    if not configs:
        return _folder_offers(dataset.fetch(None), split_by, default_name)

    def open_config(config: str, name: str) -> DataSource:
        return dataset.source(config, name, configs[config], wanted)

    return _card_offers(configs, dataset_name(default_name), open_config)


def _built_in_source(text: str) -> DataSource:
    return _examples_source() if text == "examples" else _scenes_source(text)


def _built_in_record(name: str, split: str | None, row: Mapping[str, Any]) -> BoxRecord:
    return BoxRecord(
        f"{name}, ref_id {row['ref_id']}",
        split,
        box=[float(value) for value in row["bbox"]],
        box_format="xywh",
        image_bytes=row["image"]["bytes"],
        **{column: row[column] for column in _COPIED},
    )


def _scenes_source(text: str) -> DataSource:
    from dataset_scripts.builtin import scenes

    variant = text.partition(":")[2]
    of_pairs = variant.partition(":")[0] == "pairs"
    _, is_sized, size = (variant if of_pairs else text).partition(":")
    if is_sized and not (size.isdecimal() and int(size) > 0):
        raise InputError(
            f"--data {text}: give the number of training pictures, as in scenes:500 or "
            "scenes:pairs:500."
        )
    name, referents = (
        ("pairs", scenes.pair_referents) if of_pairs else ("scenes", scenes.scene_referents)
    )

    def read() -> Iterator[BoxRecord]:
        for split in scenes.SPLITS:
            for row in referents(split, int(size) if size else None):
                yield _built_in_record(name, split, row)

    files = [Path(scenes.__file__)]
    return DataSource(name, files, read, variant=variant, fixed_format=True)


def _examples_source() -> DataSource:
    from dataset_scripts.builtin.examples import EXAMPLES, example_referents

    def read() -> Iterator[BoxRecord]:
        return (_built_in_record("examples", None, row) for row in example_referents())

    files = [example.path for example in EXAMPLES.values()]
    return DataSource("examples", files, read, fixed_format=True)
