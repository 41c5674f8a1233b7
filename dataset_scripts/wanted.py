"""What kind of thing --data names, and which of its splits to read. Reads no file."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dataset_scripts.records import DataSource
from dataset_scripts.schema import BENCHMARKS, UNSPLIT, dataset_name, split_name, usual_split
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.hub import split_revision

logger = logging.getLogger(__name__)


DefaultSplits = Literal["test", "val", "train", "all"]


@dataclass(frozen=True)
class WantedSplits:
    """What will be read of a source, as far as that is known before it is fetched."""

    splits: Sequence[str] = ()
    default: DefaultSplits = "all"
    first: int | None = None  # stream, and stop after so many referents of each split

    def among(self, listed: Sequence[str | None], place: str) -> set[str | None]:
        """Of a card's splits. All in case of doubt, since rows may name their own."""
        known = [split for split in dict.fromkeys(listed) if split]
        asked = {*map(split_name, self.splits)} or {*_usual(known, self.default)}
        if "testA" in asked and "testA" not in known:
            asked = asked - {"testA"} | {"test"}  # as jxu124's copies call it
        unknown = sorted(asked - {*known, UNSPLIT})
        if len(known) > 1 and unknown and not usual_split(unknown[0]):
            raise _no_split(place, unknown[0], known)
        return set(asked) if asked and asked <= {*known} and all(listed) else set(listed)


def _usual(splits: Collection[str], default: DefaultSplits) -> list[str]:
    if default == "all":
        return list(splits)
    if default == "train":
        return [split for split in splits if split in ("train", "val")]
    if default == "val" and "val" in splits:
        return ["val"]
    tests = [split for split in splits if split.lower().startswith("test")]
    return tests or [split for split in splits if split == "val"]


def _no_split(name: str, split: str, available: Sequence[str]) -> InputError:
    listing = ", ".join(available)
    return InputError(f"{name} has no split {split}. Choose from {listing} with --split.")


def choose_splits(
    source: DataSource, read: Sequence[str], asked: Sequence[str], default: DefaultSplits
) -> list[str]:
    """`read` are the splits that the source's rows turned out to have."""
    name, asked = source.name, list(dict.fromkeys(map(split_name, asked)))
    if list(read) == [UNSPLIT]:
        if set(asked) - {UNSPLIT, source.lone_split or "train"}:
            raise InputError(f"{name} names no splits. Leave out --split {asked[0]}.")
        return [UNSPLIT]
    if UNSPLIT in asked or (not asked and default == "all"):
        return list(read)
    available = source.all_splits(read)
    if missing := [split for split in asked if split not in read]:
        raise _no_split(name, missing[0], available)
    sound = [split for split in read if split not in source.doubtful]
    usual = _usual(sound, default)
    if default == "test" and not asked and "test" in source.doubtful:
        logger.info(f"{source.doubtful['test']} It is left out.")
    if not asked and not usual:
        kind = "train" if default == "train" else "test"
        raise InputError(
            f"{name} has no {'sound ' * (sound != read)}{kind} or val split. "
            f"Choose from {', '.join(available)} with --split."
        )
    return asked or usual


def is_hub_id(text: str) -> bool:
    """Whether a name that is no local path could be one. A mistyped path should not go online."""
    name = split_revision(text)[0]
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
    is_file = re.search(r"\.(csv|tsv|json|jsonl|gz|parquet|zip|txt|p|ya?ml)$", name, re.I)
    return bool(match and not is_file and not Path(match[1]).exists())


def check_source(text: str) -> None:
    if is_built_in(text) or (text and as_stored(text).exists()) or is_hub_id(text):
        return
    if dataset_name(text) in BENCHMARKS:
        raise InputError(
            f"There is no file or folder {text}. To download the dataset, run "
            f"`refexp prepare {dataset_name(text)} --output DIR`, then pass --data DIR."
        )
    raise InputError(f"There is no file or folder {text}. Give a path, a Hub id or 'scenes'.")


def is_built_in(text: str) -> bool:
    return text in ("scenes", "examples") or text.startswith("scenes:")
