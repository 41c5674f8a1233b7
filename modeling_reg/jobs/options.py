"""The options that `generate` and `analyze` share. Needs no torch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from dataset_scripts.spec import DataSpec
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option
from modeling_reg.core.outputs import with_contents
from modeling_reg.speakers.options import PANEL, SpeakerOptions, processor_option

Inputs = Sequence[str | Path | None]
Listener = Annotated[
    str | None,
    Option("Picks the object that is meant: 'bundled-listener', any model, or 'exact' for scenes."),
]
RerankListener = Annotated[
    str | None,
    Option(
        "rerank: the listener that chooses. Default: the speaker turned round.", panel="Decoding"
    ),
]
Language = Annotated[str | None, Option("Of the sentences, e.g. de. Default: told from the text.")]
Overwrite = Annotated[bool, Option("Replace an earlier output.")]


@dataclass(frozen=True)
class JobOptions:
    data: DataSpec
    speaker: SpeakerOptions = field(default_factory=SpeakerOptions)
    listener: Listener = None
    batch_size: Annotated[int, Option("Referents at a time.", low=1)] = 16
    overwrite: Overwrite = False
    listener_prompt: Annotated[str | None, Option("Default: --prompt.", panel=PANEL)] = None
    listener_processor_options: Annotated[
        Mapping[str, Any] | None,
        processor_option("Default: --processor-option.", "--listener-processor-option"),
    ] = None
    rerank_listener: RerankListener = None

    def inputs(self) -> Inputs:
        """What the options name, and an output must therefore not replace."""
        data, own = self.data, self.speaker
        return [
            data.source,
            data.images,
            *own.plugins,
            *filter(os.path.isfile, filter(None, (own.prompt, self.listener_prompt))),
            *with_contents(own.model, self.listener, self.rerank_listener),
        ]

    def for_listener(self, name: str, device: str | None) -> SpeakerOptions:
        """The speaker's, but for what is said of the listener."""
        own = self.speaker
        return replace(
            own,
            model=name,
            device=device,
            plugins=(),
            prompt=self.listener_prompt or own.prompt,
            processor_options=self.listener_processor_options or own.processor_options,
            revision=own.revision if own.model == name else None,
        )


def check_reranking(rerank_listener: str | None, *decodings: str) -> None:
    if rerank_listener is not None and "rerank" not in decodings:
        raise InputError("--rerank-listener is for --decoding rerank. Add that, or leave it out.")
