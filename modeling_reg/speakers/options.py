"""The options that say which speaker to load. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from dataset_scripts.options import Option

Model = Annotated[str | None, Option("Folder or Hub id. Default: the bundled model.")]
Device = Annotated[str | None, Option("cuda, cuda:N, mps or cpu. Default: the best found.")]
PLUGIN = Option("A Python file of yours that registers a partition.", "--plugin")


@dataclass(frozen=True)
class SpeakerOptions:
    """The arguments of `load_speaker`."""

    model: Model = None
    device: Device = None
    plugins: Annotated[tuple[Path, ...], PLUGIN] = ()
