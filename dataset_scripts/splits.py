"""Which splits to read."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from dataset_scripts.records import UNSPLIT, Source, split_name, usual_split
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

DefaultSplits = Literal["test", "train", "all"]


@dataclass(frozen=True)
class Wanted:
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
    tests = [split for split in splits if split.lower().startswith("test")]
    return tests or [split for split in splits if split == "val"]


def _no_split(name: str, split: str, available: Sequence[str]) -> InputError:
    listing = ", ".join(available)
    return InputError(f"{name} has no split {split}. Choose from {listing} with --split.")


def choose_splits(
    source: Source, read: Sequence[str], asked: Sequence[str], default: DefaultSplits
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
