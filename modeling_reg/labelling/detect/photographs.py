"""A folder of photographs as a source of referents."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from dataset_scripts.readers.cells import IMAGE_SUFFIXES
from dataset_scripts.records import BoxRecord, DataSource, counted
from dataset_scripts.sources import Selection, read_source
from dataset_scripts.spec import DataSpec
from dataset_scripts.store.images import check_image_files
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.outputs import WrittenFiles
from modeling_reg.labelling.detect.detector import Detector, detections_in
from modeling_reg.labelling.detect.referents import detected_referents

logger = logging.getLogger(__name__)

_LISTED = 10


def is_photographs(source: str) -> bool:
    """Under --detect any folder is one of photographs, whatever else lies in it."""
    return as_stored(source).is_dir() or source.lower().endswith(IMAGE_SUFFIXES)


class PhotographFolder:
    """Each is decoded here, so that a bad one is found before any model is loaded."""

    def __init__(self, spec: DataSpec, ignored: Sequence[Path], written: WrittenFiles) -> None:
        """`ignored` are the folders that the command writes, and `written` gives what earlier
        commands left in a folder.
        """
        spec = replace(spec, all_objects=False)  # detections are each other's objects anyway
        applicable = DataSpec(spec.source, spec.name, skip_bad=spec.skip_bad, limit=spec.limit)
        if unused := [
            name for name, value in vars(spec).items() if value != getattr(applicable, name)
        ]:
            flag = unused[0].removesuffix("s" * (unused[0] == "splits")).replace("_", "-")
            raise InputError(f"--{flag} does not apply to a folder of photographs. Leave it out.")
        self.spec, self.place = spec, as_stored(spec.source).absolute()
        self.paths, self.content, faults = [], "", []
        for check in check_image_files(
            _listed(self.place, {p.resolve() for p in ignored}, written)
        ):
            if check.fault:
                faults.append(check.fault)
            else:
                self.paths.append(str(check.path))
                self.content = digest(self.content, check)
        listing = "".join(f"\n  {fault}" for fault in faults[:_LISTED])
        listing += f"\n  ... and {len(faults) - _LISTED:,} more" * (len(faults) > _LISTED)
        count = f"{len(faults):,} bad photograph{'s' * (len(faults) != 1)}"
        if faults and not (spec.skip_bad and self.paths):
            remedy = ", or pass --skip-bad to go on without" * bool(self.paths)
            raise InputError(f"{spec.source} has {count}:{listing}\nMend{remedy}.")
        if not self.paths:
            raise InputError(f"{spec.source} holds no photograph. Give a folder of JPEG or PNG.")
        if faults:
            logger.warning(f"skipped {count} of {spec.source}:{listing}")

    def detect(self, detector: Detector, share: slice) -> None:
        """One process's part of the long work, which `select` then finds done."""
        paths, boxes = self.paths[share], 0
        for path in tqdm(paths, "Detecting", unit=" photographs", delay=2, disable=None):
            boxes += sum(detection.is_wanted for detection in detections_in(path, detector))
            if self.spec.limit and boxes >= self.spec.limit:
                break

    def select(self, detector: Detector) -> Selection:
        def records() -> Iterator[BoxRecord]:
            count = bare = 0
            for path in self.paths:
                detections, where = detections_in(path, detector), Path(path)
                bare += not any(detection.is_wanted for detection in detections)
                for target in detected_referents(detections, count):
                    yield BoxRecord(
                        path, box=target["bbox"], box_format="xywh", image=where.name,
                        folder=str(where.parent), category=target["category"],
                        ref_id=target["ann_id"], ann_id=target["ann_id"], objects=target["objects"],
                    )  # fmt: skip
                count += len(detections)
            if bare == len(self.paths):
                raise detector.found_nothing(self.spec.source)
            if bare:
                source.warn(
                    f"nothing to describe was detected in {bare:,} of {len(self.paths):,} "
                    "photographs. --detect-class finds other kinds of thing."
                )

        source = DataSource(
            self.spec.name or self.place.resolve().stem,
            files=[],
            read=lambda: islice(records(), self.spec.limit),
            variant=digest(self.content, detector.fingerprint, self.spec.limit),
            fixed_format=True,
        )
        return read_source(source, replace(self.spec, name=None), need_images=True, default="all")


def _listed(place: Path, ignored: set[Path], written: WrittenFiles) -> list[str]:
    """In the order of their names, without hidden files and the shadows that macOS leaves."""
    if not place.is_dir():
        return [str(place)]
    photographs, passed_over, outputs = list[str](), list[str](), set[Path]()
    for top, within, names in os.walk(place, followlinks=True):
        folder = Path(top)
        ignored.add(folder.resolve())  # so that a link to it is no second visit
        outputs.update(written(folder))
        within[:] = sorted(
            name
            for name in within
            if not name.startswith((".", "__MACOSX")) and (folder / name).resolve() not in ignored
        )
        for file in (folder / name for name in sorted(names)):
            if file.name.lower().endswith(IMAGE_SUFFIXES) and not file.name.startswith("."):
                is_output = not outputs.isdisjoint([file, *file.parents])
                (passed_over if is_output else photographs).append(str(file))
    if passed_over:
        logger.info(
            f"Passed over {counted(len(passed_over), 'picture')} that refexp itself wrote, such as "
            f"{passed_over[0]}."
        )
    return photographs
