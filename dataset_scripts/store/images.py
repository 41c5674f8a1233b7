"""From the name that a source gives an image to the file that the user holds.

Each is decoded before the long work, and the cache remembers those that were sound.
"""

import os
import re
import time
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path

import PIL
from tqdm import tqdm

from dataset_scripts.coco_names import coco_file_name, coco_id
from dataset_scripts.readers.cells import IMAGE_SUFFIXES
from dataset_scripts.records import DataSource
from dataset_scripts.spec import existing_images_path
from dataset_scripts.store.stage import EMBEDDED, ImageCheck, Stage
from modeling_reg.core import images as core_images
from modeling_reg.core.cache import CachedValues, cache_folder, digest, file_status
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import ZIP_PREFIX, as_stored, open_archive, read_image_bytes
from modeling_reg.core.images import verified_header

_PARENTS = ("", "images", "coco", "coco/images", "images/mscoco/images", "VG_100K", "VG_100K_2")
_UPLOAD = re.compile(r"[0-9a-f]{8}(?:-|__)(?=.)")  # what Label Studio puts before a file's name
_UPLOADS = re.compile(r"(?:\w+://[^/]+)?/data/upload/")
_ABSOLUTE = re.compile(r"[/~]|\w+:")
_ON_DISK = re.compile(r"/|~/|[A-Za-z]:/|file:")  # no address: downloads often share one folder
_PLAIN_FOLDERS = (
    "",
    "..",
    "data",
    "images",
    "image",
    "imgs",
    "img",
    "jpegimages",
    "photos",
    "pictures",
)
_COCO_PARTS = ("", "train2014", "train2017", "val2014", "val2017")

_AT_ONCE = 256  # images that the threads share out
SETTLED_NS = 2 * 10**9  # a younger file could change again within one tick of its clock


def _composed(name: str) -> str:
    """macOS splits accents from their letters."""
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    """Windows and macOS ignore case."""
    return _composed(name).lower()


def _as_uploaded(name: str) -> str:
    """Label Studio, like all of Django, makes `my_photo_1.png` of `my photo (1).png`."""
    return re.sub(r"[^-\w.]", "", _composed(name).strip().replace(" ", "_"))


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

    def _listing(self, folder: str, exactly: bool) -> dict[str, str]:
        fold = _composed if exactly else _folded
        if (folder, exactly) not in self._listings:
            try:
                entries = os.listdir(folder)  # noqa: PTH208
            except OSError:  # no folder, or not ours to list
                entries = []
            self._listings[folder, exactly] = {fold(entry): entry for entry in entries}
        return self._listings[folder, exactly]

    def _child(self, folder: str, name: str, exactly: bool) -> str | None:
        entry = self._listing(folder, exactly).get(_composed(name) if exactly else _folded(name))
        return entry and f"{folder}{os.sep}{entry}"

    def find(self, name: str, exactly: bool) -> str | None:
        if exactly:
            path = _existing(os.path.join(self.root, name))  # noqa: PTH118
            if path or name.isascii():
                return path
            if os.path.isabs(name):  # noqa: PTH117
                return _existing(str(as_stored(name)))
        reached: str | None = self.root
        for part in name.split("/"):
            reached = reached and (
                f"{reached}/.." if part == ".." else self._child(reached, part, exactly)
            )
        return reached and _existing(reached)

    def names(self) -> Iterable[str]:
        return self._listing(self.root, exactly=True)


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

    def names(self) -> Iterable[str]:
        return (member for alike in self._by_name.values() for member in alike)


def _by_uploaded_name(place: _Folder | _Archive) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in place.names():
        names[_as_uploaded(name.rpartition("/")[2])].append(name)
    return names


class ImageFinder:
    """Tries a path as written, then COCO's other names for it, and its endings within --images."""

    def __init__(self, images: Path | None, source: DataSource) -> None:
        images = existing_images_path(images)
        self._images = images and images.resolve()
        self._source, self._uploads = source, cache(_by_uploaded_name)
        self._places: dict[str, list[_Folder | _Archive]] = {}
        self._parents: dict[str, str] = {}  # a file -> the folder that the source gives it
        self.moved: dict[str, str] = {}  # a file -> the missing path that it stands in for

    def _places_for(self, folder: str) -> list[_Folder | _Archive]:
        if folder not in self._places:
            named = [Path(folder)] if folder and Path(folder).is_dir() else []
            paths = [*([self._images] if self._images else []), *named]
            for root in [self._images] if self._images else [*named, *self._source.image_roots]:
                nearby = [root / parent / part for parent in _PARENTS for part in _COCO_PARTS]
                zips = [path.with_name(f"{path.name}.zip") for path in nearby[1:]]
                paths += [root, *filter(Path.is_dir, nearby), *filter(Path.is_file, zips)]
            paths += [self._source.downloads] if self._source.downloads else []
            self._places[folder] = [
                _Folder(path) if path.is_dir() else _Archive(path) for path in dict.fromkeys(paths)
            ]
        return self._places[folder]

    def _candidates(self, folder: str, name: str) -> Iterator[tuple[str | None, bool]]:
        """Each with whether a part of the name was dropped to find it."""
        places = self._places_for(folder)
        if not places and os.path.isabs(name):  # noqa: PTH117
            yield _existing(name), False
        for place in places:
            yield place.find(name, exactly=True), False
        *folders, base = [part for part in name.split("/") if part not in ("", ".")] or [""]
        is_frame = coco_id(name) is None and coco_id(base) is not None
        # COCO's names and those of uploads say all. Others leave their folders only for --images.
        is_whole = coco_id(name) is not None or _UPLOADS.match(name)
        given = [p for p in places if self._images and Path(p.root).is_relative_to(self._images)]
        for start in range(len(folders) + 1):
            for spelling in _spellings(base, is_frame):
                ending = "/".join([*folders[start:], spelling])
                for exactly in (True, False) if folders or spelling != name else (False,):
                    for place in places if is_whole or not start else given:
                        path = place.find(ending, exactly)
                        if path and (is_whole or not start or _may_have_moved(name, path)):
                            yield path, start > 0
        if mark := _UPLOAD.match(base):
            yield from ((path, True) for path, _ in self._candidates(folder, base[mark.end() :]))
        uploaded = base[mark.end() :] if mark else base
        for place in places if mark or _UPLOADS.match(name) else ():
            originals = self._uploads(place).get(uploaded, ())
            if len(originals) == 1:
                yield place.find(originals[0], True), True

    def find(self, folder: str, name: str) -> str | None:
        if name.startswith(ZIP_PREFIX) and self._images is None:
            return name
        matches = (pair for pair in self._candidates(folder, name.partition("::")[0]) if pair[0])
        path, shortened = next(matches, (None, False))
        if path and coco_id(name) is None:
            # a/1.jpg and b/1.jpg cannot both be the one 1.jpg that is at hand.
            parent, _, base = name.rpartition("/")
            if (mark := _UPLOAD.match(base)) and not _folded(path).endswith(_folded(base)):
                parent += f"/{mark[0]}…"
            if shortened:
                self.moved.setdefault(path, name)
            first = self._parents.setdefault(path, parent)
            if first != parent and path in self.moved:
                raise InputError(
                    f"{self.moved[path]} was not found, and {path} could be the file of that name "
                    f"in {first or '.'} or in {parent or '.'}. Pass --images with the folder above "
                    "those."
                )
        return path

    def refuse_namesakes(self, images: Iterable[tuple[str, str]]) -> None:
        """An image that --split or --limit leaves out may have as good a claim to a moved file,
        and so may its folder to the one that was given.
        """

        def file_name(name: str) -> str:
            return _UPLOAD.sub("", _folded(name.rpartition("/")[2]))

        taken = set(map(file_name, self.moved.values()))
        folders = set()
        for folder, name in images:
            if file_name(name) in taken:
                self.find(folder, name)
            if _names_a_folder(name):
                folders.add(name.rpartition("/")[0])
        by_ending = defaultdict(list)
        for folder in sorted(folders):
            names = _folded(folder).split("/")
            for start in range(len(names) + 1):
                by_ending[tuple(names[start:])].append(folder)
        for path, name in self.moved.items():
            if _names_a_folder(name) and (doubt := _doubt(name, path, by_ending)):
                raise InputError(
                    f"{name} was not found, and {path} may be another picture of that name, since "
                    f"{doubt}. Pass --images with the folder above the source's folders, or "
                    "correct its paths."
                )


def _names_a_folder(name: str) -> bool:
    """An absolute path whose last name does not say all, as COCO's and an upload's do."""
    return bool(_ON_DISK.match(name)) and coco_id(name) is None and not _UPLOADS.match(name)


def _held_in(path: str) -> list[str]:
    """The folders of a file that was found, from the top. A zip counts as one."""
    member, _, archive = path.removeprefix(ZIP_PREFIX).partition("::")
    above = Path(archive).with_suffix("") if archive else Path()
    return [*map(_folded, (above / member).parent.parts)]


def _doubt(name: str, path: str, by_ending: Mapping[tuple[str, ...], list[str]]) -> str | None:
    """What speaks against a folder's having been moved or renamed, from `name` to `path`."""
    folder, held = name.rpartition("/")[0], _held_in(path)
    above = _folded(folder).split("/")
    agreed: list[str] = []  # the last folders, which both paths have
    while above and held and above[-1] == held.pop():
        agreed.insert(0, above.pop())
    for other in by_ending.get(tuple(agreed), ()):
        if _folded(other).split("/")[: len(above)] != above:
            return f"the source also has pictures in {other}"
    # Every machine has folders such as /tmp and /data.
    if set(agreed) <= set(_PLAIN_FOLDERS) and folder.count("/") > 1 and os.path.isdir(folder):  # noqa: PTH112
        return f"{folder} is here and lacks it"
    return None


def _may_have_moved(name: str, path: str) -> bool:
    """An absolute path may be another machine's, but day1/a.jpg is not day2/a.jpg."""
    written = _folded(Path(name).parent.name)
    return bool(_ABSOLUTE.match(name)) or written in (_held_in(path)[-1], *_PLAIN_FOLDERS)


def check_split(
    stage: Stage, split: str, limit: int | None, finder: ImageFinder
) -> tuple[str, int]:
    """Tell the stage what a split's images are. Gives a key that changes with any one's place or
    content, and the number that were found.
    """
    images, total = stage.images(split, limit), stage.count_images(split, limit)
    key, count = "", 0
    with (
        _checker() as check_files,
        tqdm(total=total, desc=f"Checking images ({split})", delay=2, disable=None) as progress,
    ):
        while batch := list(islice(images, _AT_ONCE)):
            paths = [
                str(stage.folder / name) if folder == EMBEDDED else finder.find(folder, name)
                for folder, name in batch
            ]
            by_path = check_files({path for path in paths if path})
            checks = [by_path[path] if path else ImageCheck() for path in paths]
            stage.add_checks(batch, checks)
            key, count = digest(key, checks), count + len(by_path)
            progress.update(len(batch))
    return key, count


def check_image_files(paths: Sequence[str]) -> Iterator[ImageCheck]:
    """For files that no source names."""
    with _checker() as check_files:
        for start in tqdm(range(0, len(paths), _AT_ONCE), "Checking images", delay=2, disable=None):
            by_path = check_files(set(batch := paths[start : start + _AT_ONCE]))
            yield from (by_path[path] for path in batch)


@contextmanager
def _checker() -> Iterator[Callable[[set[str]], dict[str, ImageCheck]]]:
    """Decodes on several threads, but no file that an earlier run found sound."""
    version = digest(Path(core_images.__file__).read_bytes(), PIL.__version__, ImageCheck._fields)

    def check_files(paths: set[str]) -> dict[str, ImageCheck]:
        keys = {path: _status_key(path) for path in paths}
        checks = {
            path: ImageCheck(path, *stored)
            for path, key in keys.items()
            if key and (stored := sound.get(key))
        }
        unknown = sorted(paths - checks.keys())
        for path, check in zip(unknown, pool.map(_decode, unknown), strict=True):
            checks[path] = check
            if (key := keys[path]) and not check.fault:
                sound.put(key, check[1:])
        return checks

    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        CachedValues(cache_folder("sound-images") / version) as sound,
    ):
        yield check_files


def _decode(path: str) -> ImageCheck:
    try:
        data = read_image_bytes(path)
        return ImageCheck(path, *verified_header(data, path), digest(data))
    except InputError as error:
        return ImageCheck(path, fault=str(error))


def _status_key(path: str) -> str | None:
    """None where its check must not be remembered."""
    try:
        status = file_status(path.partition("::")[2] if path.startswith(ZIP_PREFIX) else path)
    except OSError:
        return None
    return digest(path, status) if time.time_ns() - status[2] > SETTLED_NS else None
