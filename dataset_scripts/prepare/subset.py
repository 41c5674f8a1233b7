"""`--image-ids`: the images that `prepare` keeps."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from dataset_scripts.readers.image_ids import read_image_ids
from dataset_scripts.records import BENCHMARKS, Id, plain_id
from dataset_scripts.store.staging import Stage
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored

logger = logging.getLogger(__name__)

MINI = "refcoco-mini"


def mini_ids(name: str) -> frozenset[int]:
    if name not in BENCHMARKS:
        raise InputError(
            f"--image-ids {MINI} has images for {', '.join(BENCHMARKS)}, but not for {name}. "
            "Say with --name which of those it is, or give a file of ids."
        )
    lists = json.loads(Path(__file__).with_name(f"{MINI}.json").read_bytes())
    return frozenset(lists[name.removesuffix("+")])


@dataclass(frozen=True)
class Subset:
    text: str  # as it was typed
    listed: frozenset[Id] | None = None  # in the user's file

    @classmethod
    def named(cls, text: str) -> "Subset":
        if text != MINI:
            return cls(text, read_image_ids(as_stored(text)))
        if Path(text).is_file():
            logger.warning(f"{text} is built in. For the file here, write ./{text}.")
        return cls(text)

    def ids(self, name: str) -> frozenset[Id]:
        return mini_ids(name) if self.listed is None else self.listed

    def compare(self, stage: Stage) -> None:
        """With the images of a stage that was cut to `ids`."""
        name, ids = stage.source.name, self.ids(stage.source.name)
        held = set(map(plain_id, stage.image_ids()))
        lacking = {own for own in ids if plain_id(own) not in held}
        if lacking == ids:
            raise InputError(
                f"{name} has none of the {len(ids):,} image id(s) of {self.text}. Give values of "
                "its `image_id`, or choose other datasets with --name."
            )
        if "image_id" in stage.facts.assigned_ids:
            logger.warning(
                f"{name} lacks image ids of its own, so {self.text} was compared with "
                "those that were counted out. Add a column `image_id` to be sure."
            )
        if lacking and self.listed is not None:
            logger.warning(
                f"{name} lacks {len(lacking):,} of the {len(ids):,} image ids of "
                f"{self.text}, such as {min(lacking, key=lambda own: (len(str(own)), str(own)))}."
            )
