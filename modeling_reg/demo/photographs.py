"""What a visitor can look at: the examples, a dataset's referents, and their own uploads.

The page holds only a key, so a waiting or idle visitor costs the server no picture in memory.
"""

import io
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from PIL import Image

from dataset_scripts.builtin import examples
from dataset_scripts.distractors import distractors_of
from dataset_scripts.lookup import ANOTHER, Lookup
from dataset_scripts.records import Referent
from modeling_reg.core.boxes import check_box
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import read_image_bytes
from modeling_reg.core.images import open_image
from modeling_reg.report import pictures

MAX_UPLOAD_MEGABYTES = 40
MAX_SIDE = 10_000  # pixels
UPLOAD_MINUTES = 30
PREVIEW_SIDE = 1024
UPLOAD, DATA = "upload:", "data:"
LIMITS = (
    f"JPEG, PNG, WebP{', HEIC' * ('HEIF' in Image.OPEN)} or TIFF, up to {MAX_UPLOAD_MEGABYTES} MB "
    f"and {MAX_SIDE:,} pixels a side. Uploads are deleted after {UPLOAD_MINUTES} minutes."
)


def data_url(image: Image.Image, kind: str = "jpeg") -> str:
    image.save(file := io.BytesIO(), kind, quality=85)
    return pictures.data_url(file.getvalue(), kind)


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """A copy without metadata whose longer side is at most `side`."""
    scale = min(1, side / max(image.size))
    width, height = (max(1, round(length * scale)) for length in image.size)
    copy = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1.5)
    copy.info = {}
    return copy


def uploaded_referent(content: bytes, name: str) -> dict[str, Any]:
    """The size is read from the header, so that too large a picture is never decoded."""
    size = (0, 0)
    with suppress(Exception):  # `open_image` has the better message for an unreadable file
        size = Image.open(io.BytesIO(content)).size
    if max(size) > MAX_SIDE:
        raise InputError(
            f"The image {name} is {size[0]}x{size[1]} pixels; the limit is {MAX_SIDE:,} a side. "
            "Scale it down."
        )
    return _opened({"image": {"bytes": content, "path": name}})


def _opened(row: Mapping[str, Any]) -> dict[str, Any]:
    image = open_image(row["image"])
    bare: dict[str, Any] = {"bbox": None, "sentences": [], "category": None, "objects": []}
    return bare | dict(row) | {"image": image, "width": image.width, "height": image.height}


class Photographs:
    """`splits` are those of a `Selection`. A key names their referents by number, from 1."""

    def __init__(self, splits: Mapping[str, Any] | None = None) -> None:
        self.data = Lookup(splits or {})
        self.count = len(self.data.places)
        self._uploads: dict[str, Path] = {}

    @property
    def first_key(self) -> str:
        return f"{DATA}1" if self.count else examples.PREFIX + next(iter(examples.EXAMPLES))

    def key_of(self, ref_id: str, split: str | None = None) -> str:
        if not self.count:
            raise InputError("This demo was started without --data, and so has no ref_ids.")
        return f"{DATA}{self.data.number_of(ref_id, split) + 1}"

    def add_upload(self, path: Path) -> str:
        """A key that no other visitor can guess."""
        self._uploads = {key: file for key, file in self._uploads.items() if file.exists()}
        key = UPLOAD + secrets.token_urlsafe(16)
        self._uploads[key] = path
        return key

    def referent(self, key: str) -> dict[str, Any]:
        """With its image opened, a `name` and a `caption`. An upload's `bbox` is None."""
        if key.startswith(examples.PREFIX):
            name = key.removeprefix(examples.PREFIX)
            referent = _opened(examples.referents_in(name)[0])
            caption = f"Photograph: {examples.EXAMPLES[name].credit}"
            return {**referent, "ref_id": None, "name": key, "caption": caption}
        if key.startswith(DATA):
            referent = _opened(self.data[self._number(key)])
            name = f"Image {referent['image_id']}"
            return {**referent, "name": name, "caption": name}
        path = self._uploads.get(key)
        if path is None or not path.exists():
            raise InputError(
                f"Uploads are deleted after {UPLOAD_MINUTES} minutes or when the server stops, and "
                "this one is gone. Upload the photograph again, and its boxes return."
            )
        referent = uploaded_referent(read_image_bytes(path), path.name)
        return {**referent, "name": path.name, "caption": path.name}

    def _number(self, key: str) -> int:
        text = key.removeprefix(DATA)
        if not (text.isdecimal() and 1 <= int(text) <= self.count):
            raise InputError(f"There is no referent {text:.20}. Give 1 to {self.count:,}.")
        return int(text) - 1

    def _known(self, key: str) -> dict[int, dict[str, Any]]:
        """The dataset's referents in that photograph, by number."""
        numbers = self.data.in_image(self._number(key)) if key.startswith(DATA) else []
        return {number: {**self.data[number], "image": None} for number in numbers}

    def boxed(self, key: str, box: Sequence[float]) -> Referent:
        """The referent with that very box, or else one without ids, category and sentences.

        Of a dataset's, `opened` is the split and ref_id by which its photograph can be had.
        """
        referent, known = self.referent(key), list(self._known(key).values())
        checked = check_box(box, *referent["image"].size)
        own = next((row for row in [*known, referent] if row["bbox"] == list(box)), None)
        if known:
            referent["opened"] = (own or referent)["split"], (own or referent)["ref_id"]
        boxed = {**referent, **(own or ANOTHER), "image": referent["image"], "bbox": checked}
        return cast(Referent, boxed)

    def scene(self, key: str) -> dict[str, Any]:
        """What the page's box picker shows. `known` are the dataset's referents in it."""
        referent = self.referent(key)
        alike = (
            distractors_of(cast(Referent, referent), *referent["image"].size)
            if referent["bbox"]
            else []
        )
        return {
            "key": key,
            "picture": data_url(shrunk(referent["image"], PREVIEW_SIDE)),
            "width": referent["width"],
            "height": referent["height"],
            "caption": referent["caption"],
            "box": referent["bbox"],
            "distractors": [other["bbox"] for other in alike],
            "known": [
                {"number": number + 1, "ref_id": str(row["ref_id"])}
                | {name: row[name] for name in ("split", "bbox", "category", "sentences")}
                for number, row in self._known(key).items()
            ],
        }


def example_thumbnails() -> dict[str, str]:
    return {
        examples.PREFIX + name: data_url(shrunk(open_image(example.path), 144))
        for name, example in examples.EXAMPLES.items()
    }
