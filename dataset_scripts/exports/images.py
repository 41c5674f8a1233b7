"""The image files that an export names.

Trainers open them with Pillow and no more. They would not turn a phone's photograph upright, and so
learn its boxes in the wrong places. A copy is made to be passed on, so it has no metadata.
"""

import io
import os
import re
from pathlib import Path

from dataset_scripts.images.metadata import without_metadata
from modeling_reg.core.cache import cache_folder, digest
from modeling_reg.core.files import ZIP_PREFIX, read_image_bytes
from modeling_reg.core.images import open_image, opens_plainly
from modeling_reg.core.outputs import atomic_file


class ImagePlaces:
    """Names each picture relative to `base`. Those that cannot be named where they are, or with
    `copy_all` every one, are first written into `copies`.
    """

    def __init__(self, base: Path, copies: Path, copy_all: bool = False) -> None:
        self.base, self.copies, self.copy_all = base.resolve(), copies.resolve(), copy_all
        self.copied: set[str] = set()

    def __call__(self, path: str) -> str:
        content, name = read_image_bytes(path), Path(path.partition("::")[0]).name
        is_plain = opens_plainly(content, path)
        is_lasting = not (
            path.startswith(ZIP_PREFIX) or Path(path).is_relative_to(cache_folder(""))
        )
        if is_plain and is_lasting and not self.copy_all:
            return self._named(Path(path).parent.resolve() / name)
        if not is_plain:
            image = open_image({"bytes": content, "path": path})
            image.info = {}
            image.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
            content, name = buffer.getvalue(), f"{Path(name).stem}.jpg"
        content = without_metadata(content)
        copy = self.copies / re.sub(r"[^\w.+ -]", "_", name)
        if copy.exists() and copy.read_bytes() != content:  # a namesake, which stays
            copy = copy.with_stem(f"{copy.stem}-{digest(content)}")
        if not copy.exists():
            with atomic_file(copy) as scratch:
                scratch.write_bytes(content)
        self.copied.add(copy.name)
        return self._named(copy)

    def _named(self, file: Path) -> str:
        is_near = file.drive == self.base.drive
        return Path(os.path.relpath(file, self.base) if is_near else file).as_posix()
