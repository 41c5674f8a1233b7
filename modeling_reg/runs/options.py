"""The options that `generate` and `analyze` share. Needs no torch."""

from dataclasses import dataclass, field
from typing import Annotated

from dataset_scripts.options import Option
from dataset_scripts.spec import DataSpec
from modeling_reg.speakers.options import SpeakerOptions

Listener = Annotated[
    str | None,
    Option("A checkpoint that picks the object which an expression means; 'exact' for scenes."),
]
Overwrite = Annotated[bool, Option("Replace an earlier output.")]


@dataclass(frozen=True)
class JobOptions:
    data: DataSpec
    speaker: SpeakerOptions = field(default_factory=SpeakerOptions)
    listener: Listener = None
    batch_size: Annotated[int, Option("Referents at a time.", low=1)] = 16
    overwrite: Overwrite = False
