"""`refexp prepare`: any source, downloaded if need be, to a folder that stands on its own."""

import logging
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from dataset_scripts.coco_names import coco_id
from dataset_scripts.prepare import download
from dataset_scripts.prepare.parquet import prepared_files, write_prepared
from dataset_scripts.prepare.subset import MINI, ImageSubset
from dataset_scripts.readers.locate import dataset_names, locate
from dataset_scripts.records import DataSource
from dataset_scripts.schema import BENCHMARKS, Id, dataset_name
from dataset_scripts.sources import Selection, read_source
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.images import ImageFinder
from dataset_scripts.store.stage import EMBEDDED
from dataset_scripts.store.staging import staged
from dataset_scripts.wanted import choose_splits
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.outputs import output_folder, refuse_inputs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mirrors:
    """Base addresses, tried in order. Any that are given replace the default."""

    annotations: tuple[str, ...] = ()
    images: tuple[str, ...] = ()


def prepare(
    spec: DataSpec,
    output: Path,
    *,
    names: Sequence[str] = (),
    image_ids: str | None = None,
    with_images: bool = True,
    download_images: bool = False,
    mirrors: Mirrors | None = None,
    overwrite: bool = False,
) -> None:
    """Without `names` or `spec.name`, every dataset of the source becomes a config.

    `image_ids` is a file that lists the images to keep, or "refcoco-mini".
    """
    refuse_inputs(output, [spec.source, spec.images, None if image_ids == MINI else image_ids])
    # Opened first, so that an unwritable place costs no download.
    with output_folder(output, overwrite, prepared_files) as folder, spec.reading():
        subset = None if image_ids is None else ImageSubset.named(image_ids)
        mirrors = mirrors or Mirrors()
        selections = _gather(spec, names, with_images, download_images, mirrors, subset)
        for selection in selections:
            refuse_inputs(output, selection.inputs())
        write_prepared(selections, folder)
    logger.info(f"Wrote {', '.join(selection.name for selection in selections)} to {output}.")


def _sources(
    spec: DataSpec, names: Sequence[str], mirrors: Sequence[str]
) -> Iterator[tuple[DataSource, DataSpec]]:
    """Each dataset with the place that holds it, which for one that is downloaded is its zip."""
    names = names or ([spec.name] if spec.name else [])
    local = as_stored(spec.source)
    is_at_hand = local.is_file() or (local.is_dir() and any(local.iterdir()))
    if is_at_hand or dataset_name(spec.source) not in BENCHMARKS:
        for name in names or dataset_names(spec.source):
            yield locate(spec.source, name, spec.split_by, spec.wanted("all")), spec
        return
    wanted = dict.fromkeys(map(dataset_name, names or [spec.source]))
    if unknown := [name for name in wanted if name not in BENCHMARKS]:
        raise InputError(
            f"--name {unknown[0]} cannot be downloaded. Choose from {', '.join(BENCHMARKS)}."
        )
    for name in wanted:
        archive = str(download.fetch_annotations(name, mirrors))
        yield locate(archive, name, spec.split_by), replace(spec, source=archive)


def _gather(
    spec: DataSpec,
    names: Sequence[str],
    with_images: bool,
    download_images: bool,
    mirrors: Mirrors,
    subset: ImageSubset | None,
) -> list[Selection]:
    # All annotations come first, so that a mistake shows before any image is fetched.
    sources = list(_sources(spec, names, mirrors.annotations))
    if subset:
        for source, _ in sources:
            with staged(source, spec.encoding, subset.ids(source.name)) as stage:
                subset.compare(stage)
    selections = {}
    for source, source_spec in sources:
        ids = subset.ids(source.name) if subset else None
        fetches = download_images or source_spec.source != spec.source
        if with_images and fetches:
            _download_missing(source, source_spec, mirrors.images, ids)
        selections[source.name] = _read(source, source_spec, with_images, fetches, ids)
    return list(selections.values())


def _read(
    source: DataSource, spec: DataSpec, with_images: bool, downloaded: bool, ids: Set[Id] | None
) -> Selection:
    insist = True if spec.images or downloaded else None
    selection = read_source(
        source,
        spec,
        need_images=with_images and insist,
        default="all",
        segmentations=True,
        image_ids=ids,
    )
    selection.require_boxes("`refexp prepare`")
    first = next(iter(selection.splits.values()))[0]
    if with_images and first["image"] is None:
        remedy = "Pass --images with their folder or zip, --download-images, or --no-images."
        if first["width"] is None:
            raise InputError(
                f"The boxes of {source.name} cannot be checked without images. {remedy}"
            )
        logger.warning(f"{source.name} is prepared without its images. {remedy}")
    return selection


def _download_missing(
    source: DataSource, spec: DataSpec, mirrors: Sequence[str], ids: Set[Id] | None
) -> None:
    images = {}
    with staged(source, spec.encoding, ids) as stage:
        for split in choose_splits(source, stage.facts.splits, spec.splits, "all"):
            for row in stage.referents(split, spec.limit):
                image = row.image if row.folder != EMBEDDED else None
                if image and (number := coco_id(image)) is not None:
                    images[row.folder, image] = number, (row.width, row.height)
    finder = ImageFinder(spec.images, source)
    sizes = dict(needed for image, needed in images.items() if not finder.find(*image))
    download.fetch_images(sizes, mirrors, spec.skip_bad)
    source.downloads = download.images_folder()
