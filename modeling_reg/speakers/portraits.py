"""All that a figure needs of a photograph, small enough to keep with each result."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image

from modeling_reg.model.layout import PartitionLayout
from modeling_reg.speakers.views import partition_views

SIDE = 480  # the longer one, of the photograph


@dataclass(frozen=True)
class Portrait:
    photograph: Image.Image
    scale: float  # from the image's pixels to these
    views: Mapping[str, Image.Image]

    @classmethod
    def of(
        cls,
        image: Image.Image,
        layout: PartitionLayout,
        changed: Mapping[str, Image.Image],
        small: Image.Image | None = None,
    ) -> "Portrait":
        """`changed` are the views that the model got with noise, or repainted. `small` is the
        `photograph` of another box's portrait.
        """
        views = {
            name: changed.get(name, own) for name, own in partition_views(image, layout).items()
        }
        return cls(small or reduced(image, SIDE), SIDE / max(image.size), views)

    def packed(self) -> "PackedPortrait":
        views = {name: _jpeg(view) for name, view in self.views.items()}
        return PackedPortrait(_jpeg(self.photograph), self.scale, views)


@dataclass(frozen=True)
class PackedPortrait:
    photograph: bytes
    scale: float
    views: dict[str, bytes]

    def unpacked(self) -> Portrait:
        views = {name: Image.open(io.BytesIO(own)) for name, own in self.views.items()}
        return Portrait(Image.open(io.BytesIO(self.photograph)), self.scale, views)


def reduced(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()
