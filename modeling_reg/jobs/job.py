"""The set-up of a dataset's run through a speaker. All that can refuse does so before the work."""

import logging
import math
import shutil
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch

from dataset_scripts.schema import Referent
from dataset_scripts.sources import Selection, quietly, select
from dataset_scripts.spec import DataSpec
from modeling_reg import __version__
from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.outputs import refuse_inputs
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import ModelOptions, Models, load_models
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.chunks import Chunks, Work, run_chunks, unfinished_folder
from modeling_reg.jobs.options import JobOptions
from modeling_reg.jobs.processes import join_processes
from modeling_reg.partitions.owners import check_partitions
from modeling_reg.speakers.abilities import Pretrained
from modeling_reg.speakers.borrowing import borrowed, has_interventions, in_use
from modeling_reg.speakers.precision.speed import advice

logger = logging.getLogger(__name__)


def select_items(
    spec: DataSpec, segmentations: bool = False, need_sentences: bool = True
) -> Selection:
    """An object that is a partition needs its outline. Only reading tells if a table has any."""
    segmentations = segmentations or bool(spec.partitions)
    read = partial(select, spec, need_sentences=need_sentences, check=check_partitions)
    selection = read(segmentations=segmentations)
    if segmentations or not selection.has_queries:
        return selection
    with quietly():
        return read(segmentations=True)


def thinned(selection: Selection, per_image: int, limit: int | None) -> Selection:
    """Referents of one picture are alike, so as many from more pictures tell more."""
    splits = {}
    for name, rows in selection.splits.items():
        counts, numbers = Counter[Any](), []
        for number, image_id in enumerate(rows["image_id"]):
            counts[image_id] += 1
            numbers += [number] * (counts[image_id] <= per_image)
        splits[name] = rows.select(numbers[:limit])
        logger.info(f"{name}: {len(splits[name]):,} of {len(rows):,} referents are taken.")
    fingerprint = digest(selection.fingerprint, per_image, limit)[: len(selection.fingerprint)]
    return replace(selection, splits=splits, fingerprint=fingerprint)


def borrow_models(options: ModelOptions, stack: ExitStack) -> Models:
    """The speaker's model is in memory, and is as it was once `stack` closes."""
    in_memory = options.speakers[0].in_memory
    assert in_memory
    with borrowed(in_memory.model), torch.random.fork_rng(devices=[]):  # building layers draws
        models = load_models(options)
    stack.enter_context(in_use(models.speaker, in_memory.model))
    return models


class Job:
    def __init__(
        self,
        options: JobOptions,
        settings: Settings,
        check_output: Callable[[], None],
        variants: Sequence[Settings] = (),
        read: Callable[[], Selection] | None = None,
        stack: ExitStack | None = None,
    ) -> None:
        """`variants` are other settings that the speaker must fit. `read` gives the data, if not
        as `select` does. A model in memory needs a `stack`, and is as it was once that closes.
        """
        self.options = options
        self.processes = join_processes(options.speaker.device)
        self.processes.from_main(check_output)
        if options.speaker.device_map and self.processes.count > 1:
            raise InputError("--device-map spreads one model over all GPUs. Start one process.")
        self.model_options = options.models(self.processes.device)
        self._folder, self._salt = unfinished_folder(options.output), ""
        if options.speaker.in_memory:
            assert stack
            models = self._borrow(stack)
        else:
            models = load_models(self.model_options)
        self.speaker, styles = models.speaker, models.speaker.info.styles
        for asked in (settings, *variants):
            asked.fitted(self.speaker)

        selection = self.selection = read() if read else select_items(options.data)
        self.processes.from_main(lambda: refuse_inputs(options.output, selection.inputs()))
        self.settings = settings.fitted(self.speaker, selection.name)
        if len(styles) > 1:
            logger.info(f"Style: {self.settings.style} (--style chooses from {', '.join(styles)}).")
        data = selection.name, selection.from_coco
        self.listener = models.listener and models.listener.for_data(*data)
        self.reranker = models.reranker and models.reranker.for_data(*data)
        self.describer = Describer(self.speaker, self.reranker)
        try:
            self.trained_images = self.speaker.trained_images()
        except OSError:
            if not options.speaker.in_memory:  # which may have outlived its files
                raise
            self.trained_images = set()

    def _borrow(self, stack: ExitStack) -> Models:
        """Nothing shows what a hook does, so no other job or process may share this one's work."""
        if self.processes.count > 1:
            raise InputError(
                "A model in memory runs in one process. Start one, or save the model and give its "
                "folder."
            )
        models = borrow_models(self.model_options, stack)
        token = uuid.uuid4().hex[:8]
        self._folder = self._folder.with_suffix(f".{token}")
        self._salt = token if has_interventions(models.speaker) else ""
        stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        return models

    def recorded(self, fingerprint: str) -> str:
        """A speaker with hooks or adapters must not pass for the same model in another run."""
        return digest(fingerprint, self._salt)[:16] if self._salt else fingerprint

    @property
    def choosers(self) -> list[str]:
        """The fingerprints of the models that choose the words."""
        return [model.model_fingerprint for model in (self.speaker, self.reranker) if model]

    def in_training(self, referent: Referent) -> bool:
        images = self.trained_images
        return bool(images) and image_key(referent, self.selection.from_coco) in images

    def check_finite(self, referent: Referent, descriptions: Sequence[Description]) -> None:
        if not all(math.isfinite(description.log_prob) for description in descriptions):
            raise InputError(
                f"{self.speaker.name} gives ref_id {referent['ref_id']} a log-probability that "
                "is not finite, so its weights are damaged or its training diverged. Choose "
                f"another --model{' or --precision' * (self.speaker.precision != 'float32')}."
            )

    def run(
        self, work: Work, label: str, identity: Mapping[str, Any] | None = None
    ) -> Chunks | None:
        """The work is kept beside the output, and the same call continues from there.

        `identity` is whatever shapes the results besides the job. Only the main process gets them.
        """
        plugins = self.options.speaker.plugins
        shared = {
            "dataset": self.selection.name,
            "data": self.selection.fingerprint,
            "model": self.speaker.fingerprint,
            "listener": self.listener and self.listener.fingerprint,
            **({"rerank listener": self.reranker.fingerprint} if self.reranker else {}),
            "plugins": [digest(as_stored(path).read_bytes()) for path in plugins],
            "refexp version": __version__,
            **asdict(self.settings),
            **{name: value for name, value in self.speaker.about().items() if name != "revision"},
        }
        return run_chunks(
            self.selection.splits,
            work,
            folder=self._folder,
            identity=shared | dict(identity or {}),
            batch_size=min(
                self.options.batch_size, self.speaker.info.max_batch_size or sys.maxsize
            ),
            label=label,
            restart=self.options.overwrite,
            resumable=not self.options.speaker.in_memory,
            foresee=None if self.options.speaker.in_memory else self._advise,
        )

    def _advise(self, seconds_left: float) -> None:
        speaker = self.speaker
        if not (isinstance(speaker, Pretrained) and speaker.precision == "float32"):
            return
        if text := advice(seconds_left, speaker.model.device):
            logger.info(f"\n{text}")  # below the progress bar
