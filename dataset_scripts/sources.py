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

from dataset_scripts.boxes import EITHER, SizedBox, parse_format
from dataset_scripts.coco_names import coco_id, is_named_coco
from dataset_scripts.readers.in_memory import as_folder, is_from_python
from dataset_scripts.readers.locate import locate
from dataset_scripts.readers.reviews import refuse_reviewed
from dataset_scripts.records import DataSource, counted
from dataset_scripts.schema import UNSPLIT, Id
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.box_format import (
    FormatChoice,
    FormatEvidence,
    check_fit,
    refuse_ambiguity,
    refuse_unsaid_partitions,
    settle_format,
    stated_format,
)
from dataset_scripts.store.builder import BuildOptions, SplitReport, build_split
from dataset_scripts.store.images import ImageFinder, check_split
from dataset_scripts.store.overview import left_out, overview_of, refuse_bad_rows
from dataset_scripts.store.queries import ItemCheck, partition_boxes
from dataset_scripts.store.stage import Stage, StagedReferent
from dataset_scripts.store.staging import staged
from dataset_scripts.wanted import DefaultSplits, choose_splits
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
    extras_fingerprint: str = ""  # of the `columns` and `segmentations` that were read, if any
    summary: str = ""  # what was read and in which box format, as the console shows it
    warnings: Sequence[str] = ()
    has_queries: bool = False  # the rows have `question` and `partitions`

    def require_boxes(self, purpose: str) -> None:
        """For work on referring expressions, which the answers to questions are not."""
        if self.has_queries:
            raise InputError(
                f"{purpose} is for boxes and their descriptions, but {self.name} has questions or "
                "partitions. Give data without them; `refexp analyze` and `generate` take these."
            )

    def inputs(self) -> Iterator[str | Path]:
        """Every file that was read, images included."""
        yield from self.files
        for rows in self.splits.values():
            yield from {image["path"] for image in rows["image"] if image}


def select(
    spec: DataSpec,
    *,
    need_images: bool | None = True,
    default: DefaultSplits = "test",
    segmentations: bool = False,
    need_sentences: bool = True,
    check: ItemCheck | None = None,
) -> Selection:
    """Read the splits that `spec` names, or else those that `default` stands for.

    With `need_images` every image is found and decoded first. Without, none is opened unless the
    boxes are fractions of an unstated size. None is True, unless no image at all is at hand.
    With `segmentations` the referents have `segmentations`, if the source has any.
    With `need_sentences` the rows of `refexp generate` are refused once a review has changed them.
    An item with a question or partitions that fails `check` is a bad row.
    """
    with spec.reading():
        place, wanted = os.fspath(spec.source), spec.wanted(default)
        source = locate(place, spec.name, spec.split_by, wanted, spec.question is not None)
        return read_source(
            source,
            spec,
            need_images=need_images,
            default=default,
            segmentations=segmentations,
            need_boxes=need_images is not False,
            need_sentences=need_sentences,
            check=check,
        )


def select_quietly(spec: DataSpec, default: DefaultSplits = "test") -> Selection:
    """Annotations that are only looked up, so that their summary and bad rows would mislead."""
    with quietly():
        return select(replace(spec, skip_bad=True), need_images=False, default=default)


def annotations_at_hand(spec: DataSpec) -> Selection:
    """All splits, without images, as far as they need no more to be fetched than training does."""
    whole = replace(spec, splits=(), skip_bad=True, limit=spec.limit if spec.streaming else None)
    with spec.reading(), quietly():
        source = locate(os.fspath(spec.source), spec.name, spec.split_by, spec.wanted("train"))
        return read_source(source, whole, need_images=False, default="all", need_boxes=False)


def sound_images(
    spec: DataSpec, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, str, tuple[int, int]]]:
    """The split, path and size of each sound picture in the wanted splits, whatever its boxes.

    No more is fetched than for training on `spec`, and a doubtful split is passed over.
    """
    whole = replace(spec, limit=spec.limit if spec.streaming else None)
    with spec.reading(), quietly():
        source = locate(os.fspath(spec.source), spec.name, spec.split_by, spec.wanted("train"))
        with staged(source, spec.encoding) as stage:
            splits = [s for s in stage.facts.splits if is_wanted(s) and s not in source.doubtful]
            _check_images(stage, splits, whole, None)
            images = stage.sound_images()
    return (image for image in images if image[0] in splits)


def first_rows(source: DataSource, spec: DataSpec) -> tuple[list[StagedReferent], str]:
    """Those with a box and a sound picture, whether or not they fit; and the format to assume."""
    with staged(source, spec.encoding) as stage, quietly():
        chosen = choose_splits(source, stage.facts.splits, spec.splits, "all")
        _check_images(stage, chosen, spec, True)
        rows = [row for split in chosen for row in stage.referents(split, spec.limit)]
        stated = stated_format(_evidence(stage, chosen, spec.limit), None).box_format
    sound = [row for row in rows if row.box and row.check.real_width]
    return sound, parse_format(spec.box_format) if spec.box_format else stated.split(EITHER)[0]


def count_referents(source: DataSource, spec: DataSpec) -> int:
    with staged(source, spec.encoding) as stage:
        return stage.count_referents()


@contextmanager
def quietly() -> Iterator[None]:
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def read_source(
    source: DataSource,
    spec: DataSpec,
    *,
    need_images: bool | None,
    default: DefaultSplits,
    segmentations: bool = False,
    image_ids: Collection[Id] | None = None,
    need_boxes: bool = True,
    need_sentences: bool = True,
    check: ItemCheck | None = None,
) -> Selection:
    """`select`, for a source that has been located. `image_ids` keeps those images alone.

    Without `need_boxes` nothing depends on their format, so a doubt of it is no reason to stop.
    """
    if spec.limit is not None and spec.limit < 1:
        raise InputError(f"--limit {spec.limit}: give 1 or more.")
    asked_format = parse_format(spec.box_format) if spec.box_format else None
    source.asked = spec.asked()
    with staged(source, spec.encoding, image_ids) as stage:
        facts = stage.facts
        for file in source.files if need_sentences and "model_fingerprint" in facts.columns else ():
            refuse_reviewed(file)
        if spec.columns and (facts.kind or facts.fixed_format):
            raise InputError(
                f"--column is for a table of your own, unlike {spec.source}. Leave it out."
            )
        if asked_format and facts.fixed_format:
            scope = "applies to --partition alone" if spec.partitions else "is ignored"
            logger.warning(f"{source.name} has a fixed box format; --box-format {scope}.")
            asked_format = None
        chosen = choose_splits(source, facts.splits, spec.splits, default)
        evidence = _evidence(stage, chosen, spec.limit)
        choice = stated_format(evidence, asked_format)
        if need_images is False and choice.needs_sizes(facts) and not facts.sizes_known:
            need_images = None
        image_keys = _check_images(stage, chosen, spec, need_images)
        choice = settle_format(evidence, choice)
        refuse_unsaid_partitions(evidence, choice)
        splits, reports = {}, {}
        for split, key in image_keys.items():
            options = BuildOptions(
                split, spec.limit, choice.box_format, key, segmentations, spec.all_objects, check
            )
            referents, reports[split] = build_split(stage, options)
            if referents is not None:
                splits[split] = referents
        overview, warnings = _conclude(stage, reports, evidence, choice, spec.skip_bad, need_boxes)
        kept = list(splits)
        if not kept:
            rest = f" Left out: {left_out(stage)}." if facts.left_out else ""
            bad = [
                line for split in chosen for line in stage.problems(split) + reports[split].problems
            ]
            rest += f" The first bad row is {bad[0]}" if bad else ""
            raise InputError(f"{spec.source} has no usable referent in {', '.join(chosen)}.{rest}")
        extras = [(split, reports[split].extras) for split in kept if reports[split].extras]
        return Selection(
            name=source.name,
            splits=splits,
            available=tuple(source.all_splits(facts.splits)),
            fingerprint=digest(source.name, [(split, reports[split].content) for split in kept]),
            assigned_ids=tuple(dict.fromkeys(facts.assigned_ids)),
            lone_split=source.lone_split,
            from_coco=_is_from_coco(stage, splits[kept[0]][0]["image"]),
            doubtful=_doubts(source, kept),
            files=[*source.files, *source.other_files, *stage.query_files()],
            columns=tuple(facts.columns),
            extras_fingerprint=digest(extras) if extras else "",
            summary=overview,
            warnings=warnings,
            has_queries=facts.has_queries,
        )


def _is_from_coco(stage: Stage, image: dict[str, str] | None) -> bool:
    source, facts = stage.source, stage.facts
    if source.from_coco is not None:
        return source.from_coco
    found_among_them = image is not None and coco_id(Path(image["path"]).as_posix()) is not None
    return not facts.frames and bool(
        facts.coco_names or found_among_them or is_named_coco(source.name)
    )


def _doubts(source: DataSource, splits: Iterable[str]) -> dict[str, str]:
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
    question: str | None = None,
    partitions: Any = None,
    columns: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: Any = None,
) -> datasets.Dataset:
    """Read any source that `--data` takes as a `datasets.Dataset`, with a row for each referent.

    Example:
        >>> load_referents("refer/data", name="refcoco+", split="testA", images="train2014.zip")

    Args:
        source: A file, a folder, a zip or a Hub id. It may also be a `Dataset` or an
            `IterableDataset` with the columns of a table, or a dictionary of them by split.
        name: Which of the source's datasets to read.
        split: By default all, with a further column `split` if there are several.
        images: A folder or zip in which to look for the images first.
        split_by, box_format, skip_bad, limit, encoding, all_objects, streaming: As the commands'
            flags.
        question, partitions: For every row, as in an item of the pipeline.
        columns: Your table's names for its columns, as in `{"box": "2d_box"}`.
        revision, token, cache_dir: For a dataset on the Hub.

    Columns:
        ref_id, image_id, ann_id: The ids of the referent, its image and its object. Those that the
            source lacks are numbered in its order, and so do not match the official ones.
        image, width, height: A PIL image, or None where there are only annotations, and its size.
        bbox: x, y, width and height, in pixels of the upright image.
        sentences: What people called the object. The list may be empty.
        category: The object's class.
        objects: The `ann_id`, `bbox` and `category` of the image's other objects.
        question, partitions, images: Only where the source has any of them. `bbox` may then be
            None, and `partitions` is JSON text.
        columns: Only where a table has further columns: their titles and values, as JSON text.
        segmentations: Only where the source has outlines: the `ann_id` and `segmentation` of the
            object and of the others. `mask_of` turns one into a mask.
    """
    splits = (str(split),) if split else ()
    folder = Path(images) if images else None
    text = at_revision(source_text(source, splits, limit), revision)
    reading = split_by, box_format, skip_bad or False, limit, encoding, all_objects or False
    asking = question, partitions, columns or ()
    spec = DataSpec(text, name, splits, folder, *reading, streaming or False, *asking)
    need_images = True if images else None
    with HubAccess(token, cache_dir).applied():  # type: ignore[arg-type]
        parts = select(spec, need_images=need_images, default="all", segmentations=True).splits
    if len(parts) > 1:
        parts = {key: part.add_column("split", [key] * len(part)) for key, part in parts.items()}
        dataset = datasets.concatenate_datasets(list(parts.values()))
    else:
        (dataset,) = parts.values()
    if "images" in dataset.features:
        dataset = dataset.cast_column("images", datasets.List(datasets.Image()))
    return dataset.cast_column("image", datasets.Image())


def _check_images(
    stage: Stage, splits: list[str], spec: DataSpec, need_images: bool | None
) -> dict[str, str | None]:
    if need_images is False:
        return dict.fromkeys(splits)
    if stage.facts.has_queries and any(map(is_from_python, stage.source.files[:1])):
        stage.source.image_roots = [Path.cwd()]  # of further pictures and masks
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
        unnamed = ", since it names none. --column image=NAME gives the column that does."
        lack += unnamed if example is None else f"; one is {example}."
        if need_images:
            raise InputError(f"{lack} Pass --images with the folder or zip that holds them.")
        logger.warning(f"{lack} Only the annotations are read.")
        return dict.fromkeys(splits)
    return keys


def _evidence(stage: Stage, splits: list[str], limit: int | None) -> FormatEvidence:
    def sized_boxes() -> Iterator[SizedBox]:
        for split in splits:
            for row in stage.referents(split, limit):
                yield from [row.sized_box] if row.box and not row.is_derived else []
                yield from partition_boxes(stage, row)

    sample = partial(stage.distinct_boxes, _SAMPLED_BOXES)
    name = stage.source.files[0].name if len(stage.source.files) == 1 else stage.source.name
    from_python = any(map(is_from_python, stage.source.files[:1]))
    return FormatEvidence(name, stage.facts, sized_boxes, sample, from_python)


def _conclude(
    stage: Stage,
    reports: dict[str, SplitReport],
    evidence: FormatEvidence,
    choice: FormatChoice,
    skip_bad: bool,
    need_boxes: bool,
) -> tuple[str, list[str]]:
    """Refuse what was read, or else log and return its overview and its warnings."""
    bad = sum(part.bad_boxes for part in reports.values())
    example = next((part.bad_box for part in reports.values() if part.bad_box), "")
    warnings = list(check_fit(evidence, choice, bad, example))
    warnings += refuse_bad_rows(stage, reports, skip_bad)
    if need_boxes:
        refuse_ambiguity(evidence, choice)
    overview, noted = overview_of(stage, reports, choice)
    warnings += [*noted, *_doubts(stage.source, reports).values()]
    logger.info(overview)
    for note in stage.facts.notes:
        logger.info(note)
    for warning in warnings:
        logger.warning(warning)
    return overview, warnings
