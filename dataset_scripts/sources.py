"""One way in for every source: find it, read it, check it, and say what was read."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import datasets

from dataset_scripts import conventions
from dataset_scripts.boxes import SizedBox, parse_format
from dataset_scripts.coco_names import coco_id, is_named_coco
from dataset_scripts.images.check import check_split
from dataset_scripts.images.finder import ImageFinder
from dataset_scripts.readers.arrow import as_folder, is_from_python
from dataset_scripts.readers.locate import locate
from dataset_scripts.readers.text import text_encoding
from dataset_scripts.records import UNSPLIT, Id, Source, counted
from dataset_scripts.spec import DataSpec
from dataset_scripts.splits import Default, choose_splits
from dataset_scripts.store.builder import BuildOptions, Notes, build_split
from dataset_scripts.store.reviews import refuse_reviewed
from dataset_scripts.store.staging import Stage, staged
from dataset_scripts.summary import left_out, refuse_bad_rows, summary
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import HubAccess, at_revision

logger = logging.getLogger(__name__)

_SAMPLED_BOXES = 1000


@dataclass
class Selection:
    name: str
    splits: dict[str, datasets.Dataset]  # `image` is not decoded: {"path", "bytes"}, or None
    available: tuple[str, ...]
    fingerprint: str  # of the chosen rows and their images, wherever those lie
    assigned_ids: tuple[str, ...] = ()  # id columns that the source lacks, so others' ids differ
    lone_split: str | None = None  # what the file's name calls the split `all`
    from_coco: bool = False  # so 000000000001.jpg is COCO's image 1, wherever it lies
    doubtful: dict[str, str] = field(default_factory=dict)  # by split: why it is not held out
    files: Sequence[Path] = ()
    columns: tuple[str, ...] = ()  # the titles within `columns`, in the source's order
    further: str = ""  # of the `columns` and `segmentations` that were read, if any
    summary: str = ""  # what was read and in which box format, as the console shows it
    warnings: Sequence[str] = ()

    def inputs(self) -> Iterator[str | Path]:
        """Every file that was read, images included."""
        yield from self.files
        for rows in self.splits.values():
            yield from {image["path"] for image in rows["image"] if image}


def select(
    spec: DataSpec,
    *,
    need_images: bool | None = True,
    default: Default = "test",
    outlines: bool = False,
    need_sentences: bool = True,
) -> Selection:
    """Read the splits that `spec` names, or else those that `default` stands for.

    With `need_images` every image is found and decoded first. Without, none is opened unless the
    boxes are fractions of an unstated size. None is True, unless no image at all is at hand.
    With `outlines` the referents have `segmentations`, if the source has any.
    With `need_sentences` the rows of `refexp generate` are refused once a review has changed them.
    """
    with text_encoding(spec.encoding):
        source = locate(os.fspath(spec.source), spec.name, spec.split_by, spec.wanted(default))
        return read_source(
            source,
            spec,
            need_images=need_images,
            default=default,
            outlines=outlines,
            need_boxes=need_images is not False,
            need_sentences=need_sentences,
        )


def select_quietly(spec: DataSpec, default: Default = "test") -> Selection:
    """Annotations that are only looked up, so that their summary and bad rows would mislead."""
    with quietly():
        return select(replace(spec, skip_bad=True), need_images=False, default=default)


def pictures_of(
    spec: DataSpec, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """The split, path and size of each sound picture in the wanted splits, whatever its boxes.

    No more is fetched than for training on `spec`, and a doubtful split is passed over.
    """
    whole = replace(spec, limit=spec.limit if spec.streaming else None)
    with text_encoding(spec.encoding), quietly():
        source = locate(os.fspath(spec.source), spec.name, spec.split_by, spec.wanted("train"))
        with staged(source, spec.encoding) as stage:
            splits = [s for s in stage.facts.splits if is_wanted(s) and s not in source.doubtful]
            _check_images(stage, splits, whole, None)
            images = stage.sound_images()
    return (image for image in images if image[0] in splits)


@contextmanager
def quietly() -> Iterator[None]:
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def read_source(
    source: Source,
    spec: DataSpec,
    *,
    need_images: bool | None,
    default: Default,
    outlines: bool = False,
    image_ids: Collection[Id] | None = None,
    need_boxes: bool = True,
    need_sentences: bool = True,
) -> Selection:
    """`select`, for a source that has been located. `image_ids` keeps those images alone.

    Without `need_boxes` nothing depends on their format, so a doubt of it is no reason to stop.
    """
    if spec.limit is not None and spec.limit < 1:
        raise InputError(f"--limit {spec.limit}: give 1 or more.")
    asked_format = parse_format(spec.box_format) if spec.box_format else None
    with staged(source, spec.encoding, image_ids) as stage:
        facts = stage.facts
        for file in source.files if need_sentences and "model_fingerprint" in facts.columns else ():
            refuse_reviewed(file)
        if asked_format and facts.fixed_format:
            logger.warning(f"{source.name} has a fixed box format; --box-format is ignored.")
            asked_format = None
        chosen = choose_splits(source, facts.splits, spec.splits, default)
        evidence = _evidence(stage, chosen, spec.limit)
        convention = conventions.stated_convention(evidence, asked_format)
        if need_images is False and convention.needs_sizes(facts) and not facts.sizes_known:
            need_images = None
        image_keys = _check_images(stage, chosen, spec, need_images)
        convention = conventions.settled(evidence, convention)
        splits, notes = {}, {}
        for split, key in image_keys.items():
            options = BuildOptions(
                split, spec.limit, convention.box_format, key, outlines, spec.all_objects
            )
            referents, notes[split] = build_split(stage, options)
            if referents is not None:
                splits[split] = referents
        overview, warnings = _report(stage, notes, evidence, convention, spec.skip_bad, need_boxes)
        kept = list(splits)
        if not kept:
            rest = f" Left out: {left_out(stage)}." if facts.left_out else ""
            bad = [
                line for split in chosen for line in stage.problems(split) + notes[split].problems
            ]
            rest += f" The first bad row is {bad[0]}" if bad else ""
            raise InputError(f"{spec.source} has no usable referent in {', '.join(chosen)}.{rest}")
        further = [(split, notes[split].further) for split in kept if notes[split].further]
        return Selection(
            name=source.name,
            splits=splits,
            available=tuple(source.all_splits(facts.splits)),
            fingerprint=digest(source.name, [(split, notes[split].content) for split in kept]),
            assigned_ids=tuple(dict.fromkeys(facts.assigned_ids)),
            lone_split=source.lone_split,
            from_coco=_is_from_coco(stage, splits[kept[0]][0]["image"]),
            doubtful=_doubts(source, kept),
            files=[*source.files, *source.other_files],
            columns=tuple(facts.columns),
            further=digest(further) if further else "",
            summary=overview,
            warnings=warnings,
        )


def _is_from_coco(stage: Stage, image: dict[str, str] | None) -> bool:
    source, facts = stage.source, stage.facts
    if source.from_coco is not None:
        return source.from_coco
    found_among_them = image is not None and coco_id(Path(image["path"]).as_posix()) is not None
    return not facts.frames and bool(
        facts.coco_names or found_among_them or is_named_coco(source.name)
    )


def _doubts(source: Source, splits: Iterable[str]) -> dict[str, str]:
    names = {split: source.lone_split if split == UNSPLIT else split for split in splits}
    known = {split: source.doubtful.get(name or split) for split, name in names.items()}
    return {split: doubt for split, doubt in known.items() if doubt}


def source_text(given: Any, splits: Sequence[str], limit: int | None) -> str:
    """What --data would be for a source that was given in Python."""
    if isinstance(given, os.PathLike):
        return str(Path(given).expanduser().absolute())
    return given if isinstance(given, str) else str(as_folder(given, splits, limit))


def load_referents(
    source: Any,
    name: str | None = None,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    *,
    split_by: str | None = None,
    box_format: str | None = None,
    skip_bad: bool = False,
    limit: int | None = None,
    encoding: str | None = None,
    all_objects: bool = False,
    streaming: bool = False,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: Any = None,
) -> datasets.Dataset:
    """A row for each referent; the arguments are the commands' data options.

    `source` may also be a `Dataset` or an `IterableDataset`, or a dictionary of them by split.
    Without `split`, a source of several gives all their rows, with a further column `split`.
    `image` is a PIL image, or None where the annotations come without their images.
    `columns` and `segmentations` are there if the source has further columns or segmentations.
    """
    splits = (str(split),) if split else ()
    folder = Path(images) if images else None
    text = at_revision(source_text(source, splits, limit), revision)
    reading = split_by, box_format, skip_bad, limit, encoding, all_objects, streaming
    spec, need_images = DataSpec(text, name, splits, folder, *reading), True if images else None
    with HubAccess(token, cache_dir).applied():  # type: ignore[arg-type]
        parts = select(spec, need_images=need_images, default="all", outlines=True).splits
    if len(parts) > 1:
        parts = {key: part.add_column("split", [key] * len(part)) for key, part in parts.items()}
        dataset = datasets.concatenate_datasets(list(parts.values()))
    else:
        (dataset,) = parts.values()
    return dataset.cast_column("image", datasets.Image())


def _check_images(
    stage: Stage, splits: list[str], spec: DataSpec, need_images: bool | None
) -> dict[str, str | None]:
    if need_images is False:
        return dict.fromkeys(splits)
    finder = ImageFinder(spec.images, stage.source)
    keys, counts = dict[str, str | None](), []
    for split in splits:
        keys[split], count = check_split(stage, split, spec.limit, finder)
        counts.append(count)
    if finder.moved:
        finder.refuse_namesakes(stage.all_images())
        path, written = next(iter(finder.moved.items()))
        moved = counted(len(finder.moved), "image")
        logger.info(f"{moved} found in another folder than written, such as {path} for {written}.")
    if not any(counts) and any(map(stage.count_sound_records, splits)):
        example = stage.any_checked_image()
        place = f"in {spec.images}" if spec.images else "beside it"
        lack = f"No image of {spec.source} was found {place}"
        lack += f"; one is {example}." if example is not None else ", since it names none."
        if need_images:
            raise InputError(f"{lack} Pass --images with the folder or zip that holds them.")
        logger.warning(f"{lack} Only the annotations are read.")
        return dict.fromkeys(splits)
    return keys


def _evidence(stage: Stage, splits: list[str], limit: int | None) -> conventions.Evidence:
    def sized_boxes() -> Iterator[SizedBox]:
        for split in splits:
            yield from (
                row.sized_box for row in stage.referents(split, limit) if not row.is_derived
            )

    sample = partial(stage.distinct_boxes, _SAMPLED_BOXES)
    name = stage.source.files[0].name if len(stage.source.files) == 1 else stage.source.name
    from_python = any(map(is_from_python, stage.source.files[:1]))
    return conventions.Evidence(name, stage.facts, sized_boxes, sample, from_python)


def _report(
    stage: Stage,
    notes: dict[str, Notes],
    evidence: conventions.Evidence,
    convention: conventions.Convention,
    skip_bad: bool,
    need_boxes: bool,
) -> tuple[str, list[str]]:
    """Refuse what was read, or else log and return its overview and its warnings."""
    bad = sum(part.bad_boxes for part in notes.values())
    example = next((part.bad_box for part in notes.values() if part.bad_box), "")
    warnings = list(conventions.question(evidence, convention, bad, example))
    warnings += refuse_bad_rows(stage, notes, skip_bad)
    if need_boxes:
        conventions.refuse_ambiguity(evidence, convention)
    overview, noted = summary(stage, notes, convention)
    warnings += [*noted, *_doubts(stage.source, notes).values()]
    logger.info(overview)
    for warning in warnings:
        logger.warning(warning)
    return overview, warnings
