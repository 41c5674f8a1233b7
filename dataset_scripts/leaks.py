"""Training pictures that are also held out, under whatever name, format or metadata."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from modeling_reg.core.cache import pixel_digest
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import open_image


class ImageInSplit(NamedTuple):
    path: str
    size: tuple[int, int]
    key: str  # "coco:ID", or a hash of its file
    held_out_in: str = ""  # the split, unless it is a training picture


def leaks(pictures: Iterable[ImageInSplit]) -> dict[str, list[str]]:
    """By a training picture's path, the held-out splits that have its key or its pixels too.

    COCO's are told apart by their ids, and only those that are alike otherwise are decoded.
    """
    listed = list(dict.fromkeys(pictures))
    groups = _on_both_sides(listed, [picture.key for picture in listed])
    for of_a_size in _on_both_sides(listed, [picture.size for picture in listed]):
        if all(picture.key.startswith("coco:") for picture in of_a_size):
            continue
        rough = _digests(_rough_digest, of_a_size)
        for alike in _on_both_sides(of_a_size, rough) if all(rough) else [of_a_size]:
            groups += _on_both_sides(alike, _digests(_exact_digest, alike))
    held_out = defaultdict[str, set[str]](set)
    for group in groups:
        splits = {picture.held_out_in for picture in group} - {""}
        for picture in group:
            if not picture.held_out_in:
                held_out[picture.path] |= splits
    return {path: sorted(splits) for path, splits in held_out.items()}


def _on_both_sides(
    pictures: Sequence[ImageInSplit], keys: Sequence[Hashable]
) -> list[list[ImageInSplit]]:
    """The groups of one key that have both a training picture and a held-out one."""
    groups = defaultdict(list)
    for picture, key in zip(pictures, keys, strict=True):
        groups[key].append(picture)
    return [group for group in groups.values() if len({not p.held_out_in for p in group}) > 1]


def _digests(digest_of: Callable[[str], str], pictures: Sequence[ImageInSplit]) -> list[str]:
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        digests = pool.map(digest_of, [picture.path for picture in pictures])
        return list(tqdm(digests, "Comparing images", len(pictures), delay=2, disable=None))


def _rough_digest(path: str) -> str:
    """Of a JPEG at an eighth of its size, which is quicker to decode. Empty for other formats."""
    if not (content := read_image_bytes(path)).startswith(b"\xff\xd8\xff"):
        return ""
    image = Image.open(io.BytesIO(content))
    image.draft(None, (1, 1))
    return pixel_digest(open_image(image))


def _exact_digest(path: str) -> str:
    return pixel_digest(open_image(path))
