"""All that the training loop knows of a family of models."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from accelerate import Accelerator
from torch import nn

from modeling_reg.checkpoints.card_data import History
from modeling_reg.training.corpus import Corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.schedule import Schedule
from modeling_reg.training.validation import Said


class Prepared(NamedTuple):
    loss: nn.Module  # see `Optimiser`
    training: Schedule
    validation: Schedule


class Trainee(ABC):
    options: TrainOptions  # with the family's defaults
    origin: dict[str, Any]  # what it starts from, which must be the same for a run to go on
    inherited_images: set[str]

    @abstractmethod
    def prepare(self, corpus: Corpus, accelerator: Accelerator, version: int) -> Prepared:
        """`version` is that of the run's folder."""

    @abstractmethod
    def assess(self, batch: Any) -> tuple[float, Said]:
        """For `validate`."""

    @abstractmethod
    def card(self, history: History) -> str: ...

    @abstractmethod
    def save(self, folder: Path, card: str, images: Iterable[str]) -> None: ...
