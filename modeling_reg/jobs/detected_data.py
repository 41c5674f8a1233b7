"""A job's data under `--detect`: photographs get their boxes, and given boxes their neighbours."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from PIL import Image

from dataset_scripts.schema import Referent
from dataset_scripts.sources import Selection, select
from dataset_scripts.spec import DataSpec
from modeling_reg.analysis.folder import report_files
from modeling_reg.core.boxes import overlap
from modeling_reg.core.cache import cache_folder
from modeling_reg.jobs.processes import join_processes
from modeling_reg.labelling.detect.detector import Detector, detections_in
from modeling_reg.labelling.detect.photographs import PhotographFolder, is_photographs
from modeling_reg.labelling.detect.referents import with_detected
from modeling_reg.labelling.options import DetectOptions
from modeling_reg.labelling.review.cards import has_credit
from modeling_reg.listeners.embedding.listener import EmbeddingListener

FIGURE_DPI = 200  # of `describe --figure` and the demo's download


class DetectedData:
    def __init__(
        self,
        spec: DataSpec,
        options: DetectOptions,
        device: str | None,
        listener: Callable[[], EmbeddingListener] | None = None,
    ) -> None:
        self.spec, self.options, self.processes = spec, options, join_processes(device)
        self.finds_boxes, self.listener = is_photographs(spec.source), listener

    @cached_property
    def detector(self) -> Detector:
        return Detector(self.options, self.processes.device, self.listener)

    def select(self, ignored: Sequence[Path] = ()) -> Selection:
        """`ignored` are the folders that the command writes."""
        if not self.finds_boxes:
            selection = select(self.spec)
            selection.require_boxes("--detect")
            return selection
        photographs, processes = (
            PhotographFolder(self.spec, ignored, _earlier_outputs),
            self.processes,
        )
        photographs.detect(self.detector, slice(processes.index, None, processes.count))
        processes.wait()
        return photographs.select(self.detector)

    def completed(self, referent: Referent) -> Referent:
        """With its `detector_score`, or else with all that was detected among its `objects`."""
        detections = detections_in(referent["image"]["path"], self.detector)
        if not self.finds_boxes:
            return with_detected(referent, detections)
        same = max(detections, key=lambda detection: overlap(detection.bbox, referent["bbox"]))
        return {**referent, "detector_score": same.score}


def _earlier_outputs(folder: Path) -> Iterator[Path]:
    """The files and folders in it that hold our own copies of photographs, or our figures."""
    yield from report_files(folder)
    if has_credit(folder / "README.md"):
        yield folder / "images"
    for entry in folder.iterdir():
        if entry.is_dir():
            export = entry.with_suffix("")  # OUTPUT, if this is OUTPUT.images
            is_copies = entry.suffix == ".images" and (
                export.suffix in (".json", ".jsonl") or export.is_file()
            )
            if is_copies or entry.suffix == ".unfinished" or entry == cache_folder(""):
                yield entry
        elif entry.suffix.lower() in (".png", ".jpg", ".jpeg") and _is_figure(entry):
            yield entry


def _is_figure(file: Path) -> bool:
    """Matplotlib also saves people's own pictures, but at another resolution."""
    with (
        suppress(OSError, ValueError, Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore"),
        Image.open(file) as image,
    ):
        maker = f"{image.info.get('Software')} {image.info.get('comment')}"
        return "Matplotlib" in maker and round(image.info.get("dpi", [0])[0]) == FIGURE_DPI
    return False  # a damaged picture is reported when all are checked
