"""The set-up of a dataset's run through a speaker. All that can refuse does so before the work."""

import logging
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dataset_scripts.records import Referent
from dataset_scripts.sources import Selection, select
from modeling_reg import __version__
from modeling_reg.attribution.result import Description
from modeling_reg.checkpoints.provenance import image_key
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.outputs import refuse_inputs
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.jobs.chunks import Chunks, Work, run_chunks, unfinished_folder
from modeling_reg.jobs.options import Inputs, JobOptions, check_reranking
from modeling_reg.jobs.processes import join_processes
from modeling_reg.listeners.base import Listener
from modeling_reg.listeners.loading import open_listener
from modeling_reg.speakers.abilities import Pretrained, Prompted
from modeling_reg.speakers.loading import load_speaker
from modeling_reg.speakers.precision.speed import advice

logger = logging.getLogger(__name__)


class Job:
    def __init__(
        self,
        options: JobOptions,
        output: Path,
        settings: Settings,
        check_output: Callable[[Inputs], None],
        variants: Sequence[Settings] = (),
        outlines: bool = False,
        read: Callable[[], Selection] | None = None,
    ) -> None:
        """`check_output` gets the files that are read. `variants` are further settings to check.
        `read` gives the data, if not as `select` does.
        """
        self.options, self.output, data, own = options, output, options.data, options.speaker
        check_reranking(options.rerank_listener, *(s.decoding.name for s in (settings, *variants)))
        self.processes = join_processes(own.device)
        self.processes.from_main(lambda: check_output(options.inputs()))
        if own.device_map and self.processes.count > 1:
            raise InputError("--device-map spreads one model over all GPUs. Start one process.")
        self.placed = replace(own, device=self.processes.device)
        names = [name for name in (options.listener, options.rerank_listener) if name is not None]
        self.speaker = load_speaker(**vars(self.placed), shared=bool(names))
        info = self.speaker.info
        for asked in (settings, *variants):
            asked.fitted(self.speaker)

        self.selection = read() if read else select(data, outlines=outlines)
        self.processes.from_main(lambda: refuse_inputs(output, self.selection.inputs()))
        self.settings = settings.fitted(self.speaker, self.selection.name)
        if len(info.styles) > 1:
            logger.info(
                f"Style: {self.settings.style} (--style chooses from {', '.join(info.styles)})."
            )
        listeners: dict[str | None, Listener] = {
            name: open_listener(
                options.for_listener(name, self.processes.device), self.selection, shared=True
            )
            for name in dict.fromkeys(names)
        }
        self.listener, self.reranker = map(
            listeners.get, (options.listener, options.rerank_listener)
        )
        self.describer = Describer(self.speaker, self.reranker)
        for listener in listeners.values():
            listener.share_with(self.speaker)
        if not any("prompt" in listener.about for listener in listeners.values()):
            if options.listener_prompt or options.listener_processor_options:
                raise InputError(
                    "--listener-prompt and --listener-processor-option are for a --listener that "
                    "is a vision-language model. Leave them out."
                )
            if not isinstance(self.speaker, Prompted):
                own.refuse_unfollowed(self.speaker.name)
        self.trained_images = self.speaker.trained_images()

    @property
    def choosers(self) -> list[str]:
        """The fingerprints of the models that choose the words."""
        return [one.model_fingerprint for one in (self.speaker, self.reranker) if one]

    def in_training(self, referent: Referent) -> bool:
        images = self.trained_images
        return bool(images) and image_key(referent, self.selection.from_coco) in images

    def describe(
        self,
        requests: Sequence[Request],
        settings: Settings,
        describer: Describer | None = None,
    ) -> list[list[Description]]:
        groups = (describer or self.describer).run(requests, settings)
        for request, group in zip(requests, groups, strict=True):
            self.check_finite(request.referent, group)
        return groups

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
            folder=unfinished_folder(self.output),
            identity=shared | dict(identity or {}),
            batch_size=min(
                self.options.batch_size, self.speaker.info.max_batch_size or sys.maxsize
            ),
            label=label,
            restart=self.options.overwrite,
            foresee=self._advise,
        )

    def _advise(self, seconds_left: float) -> None:
        speaker = self.speaker
        if not (isinstance(speaker, Pretrained) and speaker.precision == "float32"):
            return
        if text := advice(seconds_left, speaker.model.device):
            logger.info(f"\n{text}")  # below the progress bar
