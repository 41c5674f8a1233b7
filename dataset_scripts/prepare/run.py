"""`refexp prepare`: any source, downloaded if need be, to a folder that stands on its own."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dataset_scripts.coco_names import coco_id
from dataset_scripts.images.finder import ImageFinder
from dataset_scripts.prepare import download
from dataset_scripts.prepare.export import prepared_files, write_prepared
from dataset_scripts.readers.locate import dataset_names, locate
from dataset_scripts.readers.text import text_encoding
from dataset_scripts.records import BENCHMARKS, Source, dataset_name
from dataset_scripts.sources import Selection, choose_splits, read_source
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.outputs import output_folder, refuse_inputs
from dataset_scripts.store.staging import EMBEDDED, first_rows, staged
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import as_stored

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
    with_images: bool = True,
    download_images: bool = False,
    mirrors: Mirrors | None = None,
    overwrite: bool = False,
) -> None:
    """Without `names` or `spec.name`, every dataset of the source becomes a config."""
    refuse_inputs(output, [spec.source, spec.images])
    # Opened first, so that an unwritable place costs no download.
    with output_folder(output, overwrite, prepared_files) as folder, text_encoding(spec.encoding):
        selections = _gather(spec, names, with_images, download_images, mirrors or Mirrors())
        for selection in selections:
            refuse_inputs(output, selection.inputs())
        write_prepared(selections, folder)
    logger.info(f"Wrote {', '.join(selection.name for selection in selections)} to {output}.")


def _gather(
    spec: DataSpec, names: Sequence[str], with_images: bool, download_images: bool, mirrors: Mirrors
) -> list[Selection]:
    local = as_stored(spec.source)
    is_at_hand = local.is_file() or (local.is_dir() and any(local.iterdir()))
    if dataset_name(spec.source) in BENCHMARKS and not is_at_hand:
        archive = download.fetch_annotations(dataset_name(spec.source), mirrors.annotations)
        spec, download_images = replace(spec, source=str(archive)), True
    selections = {}
    for name in names or ([spec.name] if spec.name else dataset_names(spec.source)):
        source = locate(spec.source, name, spec.split_by)
        if with_images and download_images:
            _download_missing(source, spec, mirrors.images)
        selections[source.name] = _read(source, spec, with_images, download_images)
    return list(selections.values())


def _read(source: Source, spec: DataSpec, with_images: bool, downloaded: bool) -> Selection:
    insist = True if spec.images or downloaded else None
    selection = read_source(source, spec, need_images=with_images and insist, default="all")
    first = next(iter(selection.splits.values()))[0]
    if with_images and first["image"] is None:
        remedy = "Pass --images with their folder or zip, --download-images, or --no-images."
        if first["width"] is None:
            raise InputError(
                f"The boxes of {source.name} cannot be checked without images. {remedy}"
            )
        logger.warning(f"Warning: {source.name} is prepared without its images. {remedy}")
    return selection


def _download_missing(source: Source, spec: DataSpec, mirrors: Sequence[str]) -> None:
    finder, sizes = ImageFinder(spec.images, source), {}
    with staged(source, spec.encoding) as stage:
        for split in choose_splits(stage, spec.splits, "all"):
            query = f"SELECT DISTINCT folder, image, width, height FROM ({first_rows(spec.limit)})"
            for folder, image, width, height in stage.database.execute(query, (split,)):
                number = coco_id(image) if image and folder != EMBEDDED else None
                if number is not None and not finder.find(folder, image):
                    sizes[number] = width, height
    download.fetch_images(sizes, mirrors, spec.skip_bad)
    source.downloads = download.images_folder()
