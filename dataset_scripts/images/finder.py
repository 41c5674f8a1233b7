"""From the name that a source gives an image to the file that the user holds."""

import os
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dataset_scripts.coco_names import coco_file_name, coco_id
from dataset_scripts.readers.cells import IMAGE_SUFFIXES
from dataset_scripts.records import Source
from modeling_reg.model.errors import InputError
from modeling_reg.model.files import ZIP_PREFIX, as_stored, open_archive

_PARENTS = ("", "images", "coco", "coco/images", "images/mscoco/images", "VG_100K", "VG_100K_2")
_UPLOAD = re.compile(r"[0-9a-f]{8}(?:-|__)(?=.)")  # what Label Studio puts before a file's name
_COCO_PARTS = ("", "train2014", "train2017", "val2014", "val2017")


def _composed(name: str) -> str:
    """macOS splits accents from their letters."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    """Windows and macOS ignore case."""
    return _composed(name).lower()


def _meant(member: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and `zipfile` then takes them for CP437."""
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            return _composed(member.filename.encode("cp437").decode())
    return _composed(member.filename)


def _spellings(name: str, is_frame: bool) -> list[str]:
    number = None if is_frame else int(name) if name.isdecimal() else coco_id(name)
    names = [name]
    if not name.lower().endswith(IMAGE_SUFFIXES):
        names += [name + suffix for suffix in IMAGE_SUFFIXES]
    if number is not None:
        in_2014 = coco_file_name(number)
        names += [in_2014, f"{number:012d}.jpg", in_2014.replace("train", "val")]
    return list(dict.fromkeys(names))


def _existing(path: str) -> str | None:
    """On strings rather than `Path`s, which cost ten times as much."""
    return os.path.abspath(path) if os.path.isfile(path) else None  # noqa: PTH100, PTH113


class _Folder:
    def __init__(self, root: Path) -> None:
        self.root = str(root)
        self._listings: dict[tuple[str, bool], dict[str, str]] = {}

    def _child(self, folder: str, name: str, exactly: bool) -> str | None:
        fold = _composed if exactly else _folded
        if (folder, exactly) not in self._listings:
            try:
                entries = os.listdir(folder)  # noqa: PTH208
            except OSError:  # no folder, or not ours to list
                entries = []
            self._listings[folder, exactly] = {fold(entry): entry for entry in entries}
        entry = self._listings[folder, exactly].get(fold(name))
        return entry and f"{folder}{os.sep}{entry}"

    def find(self, name: str, exactly: bool) -> str | None:
        if exactly:
            path = _existing(os.path.join(self.root, name))  # noqa: PTH118
            if path or name.isascii():
                return path
            if os.path.isabs(name):  # noqa: PTH117
                return _existing(str(as_stored(name)))
        found: str | None = self.root
        for part in name.split("/"):
            found = found and (f"{found}/.." if part == ".." else self._child(found, part, exactly))
        return found and _existing(found)


class _Archive:
    def __init__(self, path: Path) -> None:
        self.root = str(path)
        try:
            members = open_archive(path).infolist()
        except zipfile.BadZipFile:
            raise InputError(
                f"{path} is neither a folder nor a whole zip. Check the path, or download it again."
            ) from None
        self._by_name: dict[str, dict[str, str]] = {}  # a member as meant, and as listed
        for member in members:
            meant = _meant(member)
            self._by_name.setdefault(_folded(meant.rpartition("/")[2]), {})[meant] = member.filename

    def find(self, name: str, exactly: bool) -> str | None:
        alike = self._by_name.get(_folded(name.rpartition("/")[2]), {})
        if exactly:
            members = [member for member in alike if member == _composed(name)]
        else:
            members = [m for m in alike if _folded(f"/{m}").endswith(_folded(f"/{name}"))]
        return f"{ZIP_PREFIX}{alike[members[0]]}::{self.root}" if len(members) == 1 else None


def check_images_place(images: Path | None) -> Path | None:
    images = as_stored(images) if images else None
    if images is not None and not images.exists():
        raise InputError(f"--images {images}: there is no such folder or zip. Check the path.")
    return images


class ImageFinder:
    """Tries a path as written, then its shorter endings and COCO's other names for the file."""

    def __init__(self, images: Path | None, source: Source) -> None:
        images = check_images_place(images)
        self._images = images and images.resolve()
        self._source = source
        self._places: dict[str, list[_Folder | _Archive]] = {}
        self.guessed: dict[str, str] = {}  # a file -> the missing folder that it stands in for

    def _places_for(self, folder: str) -> list[_Folder | _Archive]:
        if folder not in self._places:
            own = [Path(folder)] if folder and Path(folder).is_dir() else []
            found = [*([self._images] if self._images else []), *own]
            for root in [self._images] if self._images else [*own, *self._source.image_roots]:
                nearby = [root / parent / part for parent in _PARENTS for part in _COCO_PARTS]
                zips = [path.with_name(f"{path.name}.zip") for path in nearby[1:]]
                found += [root, *filter(Path.is_dir, nearby), *filter(Path.is_file, zips)]
            found += [self._source.downloads] if self._source.downloads else []
            self._places[folder] = [
                _Folder(path) if path.is_dir() else _Archive(path) for path in dict.fromkeys(found)
            ]
        return self._places[folder]

    def _candidates(self, folder: str, name: str) -> Iterator[tuple[str | None, bool]]:
        """Each with whether folders of the name were dropped to find it."""
        places = self._places_for(folder)
        if not places and os.path.isabs(name):  # noqa: PTH117
            yield _existing(name), False
        for place in places:
            yield place.find(name, exactly=True), False
        *folders, base = [part for part in name.split("/") if part not in ("", ".")] or [""]
        is_frame = coco_id(name) is None and coco_id(base) is not None
        for start in range(len(folders) + 1):
            for spelling in _spellings(base, is_frame):
                ending = "/".join([*folders[start:], spelling])
                for exactly in (True, False) if folders or spelling != name else (False,):
                    for place in places:
                        yield place.find(ending, exactly), start > 0
        if mark := _UPLOAD.match(base):
            yield from ((path, True) for path, _ in self._candidates(folder, base[mark.end() :]))

    def find(self, folder: str, name: str) -> str | None:
        if name.startswith(ZIP_PREFIX) and self._images is None:
            return name
        for path, shortened in self._candidates(folder, name.partition("::")[0]):
            if path and shortened and coco_id(name) is None:
                # a/1.jpg and b/1.jpg cannot both be the one 1.jpg that is at hand.
                parent, _, base = name.rpartition("/")
                if (mark := _UPLOAD.match(base)) and not _folded(path).endswith(_folded(base)):
                    parent += f"/{mark[0]}…"
                if self.guessed.setdefault(path, parent) != parent:
                    raise InputError(
                        f"{name} was not found, and {path} could be it or the file of that name "
                        f"in {self.guessed[path]}. Pass --images with the folder above those."
                    )
            if path:
                return path
        return None
