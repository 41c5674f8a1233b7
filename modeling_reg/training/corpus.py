"""The sources of a run, as examples to train on and to validate with."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dataset_scripts.distractors import is_distractor
from dataset_scripts.leaks import ImageInSplit, leaks
from dataset_scripts.schema import Referent
from dataset_scripts.sources import select, sound_images
from dataset_scripts.spec import DataSpec
from modeling_reg.checkpoints.provenance import image_digest, image_key
from modeling_reg.core.boxes import Box
from modeling_reg.core.errors import InputError
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.other_objects import row_of, rule_based_sentences
from modeling_reg.training.unpictured import (
    WITHOUT_ID,
    HeldOut,
    is_test,
    object_key,
    read_unpictured,
)

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1


@dataclass
class TrainingExample:
    """One box in one image, with the sentences that each source has for it."""

    dataset: Any
    index: int
    image: str  # its key, which re-compressed copies share
    digest: str  # of the image's bytes, if it has the picture
    box: tuple[float, ...]
    category: str | None
    box_share: float
    sentences: dict[str, list[str]]  # by style
    rivals: list[int] = field(default_factory=list)  # the examples that are its distractors
    other_object: dict[str, Any] | None = None  # its columns, if it is one of the row's `objects`
    is_pictured: bool = True

    def with_other_object(
        self, other: dict[str, Any], box: Box, sentences: dict[str, list[str]]
    ) -> "TrainingExample":
        """Another object of its picture."""
        share = self.box_share * box[2] * box[3] / (self.box[2] * self.box[3])
        picture = self.dataset, self.index, self.image, self.digest
        return TrainingExample(
            *picture, box, other.get("category"), share, sentences, other_object=other
        )

    def texts(self) -> list[str]:
        """Its sentences in all styles."""
        return [text for sentences in self.sentences.values() for text in sentences]

    @property
    def row(self) -> Referent:
        row = self.dataset[self.index]
        return row if self.other_object is None else row_of(self.other_object, row)


@dataclass
class Corpus:
    train: list[TrainingExample]  # the pictured ones come first
    val: list[TrainingExample]
    counts: dict[str, int]  # training referents by style
    fingerprints: list[str]
    other_objects: int = 0
    sources: dict[str, str] = field(default_factory=dict)  # what --data was, by style

    @property
    def styles(self) -> list[str]:
        return list(self.counts)

    @property
    def pictured(self) -> list[TrainingExample]:
        return [example for example in self.train if example.is_pictured]

    @property
    def unpictured(self) -> int:
        return len(self.train) - len(self.pictured)

    def images(self) -> set[str]:
        """The keys of those that are trained on, if only by their sentences."""
        return {example.image for example in self.train if not example.image.startswith(WITHOUT_ID)}

    def smallest_box(self, before: float | None = None) -> float:
        """A share of the image, under which a box gets flagged. `before` is an earlier stage's."""
        shares = [example.box_share for example in self.pictured]
        # So that the smallest itself is not flagged, in float32 too.
        return 0.999 * min(shares if before is None else [*shares, before])

    def sentences(self) -> Iterator[str]:
        for example in self.train:
            yield from example.texts()


def read_corpus(options: TrainOptions, inherited: Set[str] = frozenset()) -> Corpus:
    """`inherited` are the images that the starting checkpoint was trained on."""
    corpus, held_out, sources = Corpus([], [], {}, []), set[str](), []
    pictures, unseen_pictures = (
        dict[str, ImageInSplit](),
        list[ImageInSplit](),
    )  # the first by `digest`
    kept_apart = HeldOut()
    for spec in (*options.specs, *options.unpictured_specs) if options.unpictured else ():
        kept_apart.add_source(spec)
    for spec in options.specs:
        selection = select(spec, default="train")
        selection.require_boxes("Training")
        style, splits = selection.name, dict(selection.splits)
        if held := [split for split in splits if is_test(split)]:
            raise InputError(f"{held[0]} is a test split, which is not trained on. Change --split.")
        corpus.fingerprints.append(selection.fingerprint)
        val_split = None if spec.splits else splits.pop("val", None)
        if spec.splits and "val" in selection.available and "val" not in splits:
            val_split = select(replace(spec, splits=("val",))).splits["val"]
        read = partial(_examples, style=style, from_coco=selection.from_coco, pictures=pictures)
        train = [example for part in splits.values() for example in read(part)]
        if not train:
            raise InputError(f"{style} has no training referent with a sentence. Add sentences.")
        val = read(val_split) if val_split is not None else []
        unseen = [example for example in val if example.image not in inherited]
        if seen := len({example.image for example in val} & inherited):
            logger.info(
                f"Not validating on {seen:,} images of {style} that the starting checkpoint was "
                "trained on."
            )
        if not unseen:
            train, unseen = _hold_out(train, style, inherited)
        corpus.sources[style] = spec.source
        corpus.val += unseen[: options.val_limit]
        held_out.update(key for e in (*val, *unseen) for key in (e.image, e.digest))
        kept_apart.objects.update(object_key(e.category, e.box) for e in unseen)
        unseen_pictures += (pictures[e.digest]._replace(held_out_in="val") for e in (*val, *unseen))
        if any(map(is_test, selection.available)):
            unseen_pictures += _test_pictures(spec, selection.from_coco)
        sources.append((style, train))
    leaked = leaks([*(pictures[e.digest] for _, part in sources for e in part), *unseen_pictures])
    held_out.update(digest for digest, picture in pictures.items() if picture.path in leaked)
    held_out |= kept_apart.pictures
    for style, examples in sources:
        train = _without(held_out, examples, style)
        if len(train) < len(examples):  # a run that began with them cannot be continued
            corpus.fingerprints.append(f"without {len(examples) - len(train)} of {style}")
        corpus.train += train
        corpus.counts[style] = corpus.counts.get(style, 0) + len(train)
    corpus.train, corpus.val = _merged(corpus.train), _merged(corpus.val)
    if options.other_objects:
        _add_other_objects(corpus)
    if options.unpictured:
        kept_apart.pictures |= held_out
        _add_unpictured(corpus, options, [style for style, _ in sources], kept_apart)
    _link_rivals(corpus.train)
    return corpus


def _test_pictures(spec: DataSpec, from_coco: bool) -> list[ImageInSplit]:
    """Those that are at hand, since training needs none of them."""
    try:
        test_pictures = sound_images(spec, is_test)
    except InputError as error:
        logger.info(f"The test pictures of {spec.source} are not at hand. {error}")
        return []
    return [
        ImageInSplit(path, size, image_key({"image": path}, from_coco), split)
        for split, path, size in test_pictures
    ]


def _examples(
    dataset: Any, style: str, from_coco: bool, pictures: dict[str, ImageInSplit]
) -> list[TrainingExample]:
    """Adds to `pictures`."""
    examples, before, names = [], None, ("", "")
    columns = ["image", "bbox", "width", "height", "category", "sentences"]
    for index, row in enumerate(dataset.select_columns(columns)):
        if not row["sentences"]:
            continue
        if row["image"] != before:
            before, names = row["image"], (image_key(row, from_coco), image_digest(row["image"]))
            pictures[names[1]] = ImageInSplit(
                before["path"], (row["width"], row["height"]), names[0]
            )
        box = tuple(row["bbox"])
        share = box[2] * box[3] / (row["width"] * row["height"])
        sentences = {style: list(row["sentences"])}
        examples.append(
            TrainingExample(dataset, index, *names, box, row["category"], share, sentences)
        )
    if bare := len(dataset) - len(examples):
        logger.warning(f"left out {bare:,} referents of {style} without sentences.")
    return examples


def _without(
    held_out: Set[str], examples: list[TrainingExample], style: str
) -> list[TrainingExample]:
    """One source's validation and test images can be in another's training split, or in its own."""
    kept = [example for example in examples if held_out.isdisjoint((example.image, example.digest))]
    if not kept:
        raise InputError(
            f"Every training image of {style} is also a validation image or a test image. Give "
            "each split images of its own."
        )
    if leaked := len(examples) - len(kept):
        logger.info(f"Not training on {leaked:,} referents of {style} in held-out images.")
    return kept


def _hold_out(
    examples: list[TrainingExample], style: str, inherited: Set[str]
) -> tuple[list[TrainingExample], list[TrainingExample]]:
    """By image, and the same images whatever the seed, so that runs can be compared."""
    images = sorted({item.image for item in examples}, key=lambda key: zlib.crc32(key.encode()))
    if len(images) < 2:
        raise InputError(
            f"{style} has one image with sentences and no val split, so none can be held out for "
            "validation. Add images."
        )
    unseen = [image for image in images if image not in inherited]
    if not unseen:
        raise InputError(
            f"The checkpoint of --from was trained on every image of {style}, so none can be held "
            "out for validation. Add images that it has not seen."
        )
    held = set(unseen[: max(1, round(HELD_OUT_SHARE * len(images)))])
    logger.info(f"Holding out {len(held):,} of {len(images):,} images of {style} for validation.")
    return [e for e in examples if e.image not in held], [e for e in examples if e.image in held]


def _merged(examples: Sequence[TrainingExample]) -> list[TrainingExample]:
    """RefCOCO and RefCOCO+ describe the same objects, which then need encoding only once."""
    merged: dict[tuple[str, tuple[float, ...]], TrainingExample] = {}
    for example in examples:
        first = merged.setdefault((example.digest, example.box), example)
        if first is not example:
            for style, sentences in example.sentences.items():
                first.sentences.setdefault(style, []).extend(sentences)
    return list(merged.values())


def _add_other_objects(corpus: Corpus) -> None:
    """Those of the first source's images that have no sentence get one, in that source's style."""
    style, described = corpus.styles[0], {(e.digest, e.box) for e in corpus.train}
    hosts = {example.digest: example for example in corpus.train if style in example.sentences}
    before = len(corpus.train)
    for host in hosts.values():
        for other, box, sentence in rule_based_sentences(host.row):
            if (host.digest, box) not in described:
                described.add((host.digest, box))
                corpus.train.append(host.with_other_object(other, box, {style: [sentence]}))
    corpus.other_objects = len(corpus.train) - before
    if not corpus.other_objects:
        raise InputError(
            f"--other-objects: {style} lists no further `objects` with a category. Leave it out."
        )
    logger.info(f"Made sentences for {corpus.other_objects:,} further objects of {style}.")


def _add_unpictured(
    corpus: Corpus, options: TrainOptions, styles: Sequence[str], held_out: HeldOut
) -> None:
    examples = []
    for style, spec in zip(styles, options.unpictured_specs, strict=False):
        described = (e for e in corpus.train if style in e.sentences and e.other_object is None)
        pictured = {object_key(example.category, example.box) for example in described}
        rows, fingerprint = read_unpictured(spec, held_out, pictured)
        corpus.fingerprints.append(fingerprint)
        for dataset, index, picture, row in rows:
            box = tuple(row["bbox"])
            share = box[2] * box[3] / (row["width"] * row["height"])
            facts = picture, picture, box, row["category"], share, {style: row["sentences"]}
            examples.append(TrainingExample(dataset, index, *facts, is_pictured=False))
    corpus.train += _merged(examples)


def _link_rivals(examples: Sequence[TrainingExample]) -> None:
    groups = defaultdict(list)
    for index, example in enumerate(examples):
        groups[example.digest].append(index)
    for group in groups.values():
        for index in group:
            examples[index].rivals = [
                other
                for other in group
                if other != index
                and is_distractor(examples[other].category, examples[index].category)
            ]
