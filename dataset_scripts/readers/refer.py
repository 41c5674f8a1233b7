"""The `refer` layout: `refs(unc).p` beside `instances.json`, unpacked or in its zip.

gRefCOCO's is alike, with a list of `ann_id`s for each referent.
"""

import pickle
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from dataset_scripts.distractors import MOST_OBJECTS, Neighbours, ObjectEntry
from dataset_scripts.readers import cells
from dataset_scripts.readers.coco import read_instances
from dataset_scripts.readers.json_stream import json_items
from dataset_scripts.records import NO_TARGET, SEVERAL_TARGETS, BoxRecord, DataSource
from dataset_scripts.schema import EXPORTED, dataset_name, split_name
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import MAX_DEPTH, check_expansion

REFS = re.compile(r"g?refs ?\((\w+)\)\.(?:p|pkl|json)")
MODEL_WRITTEN = "model-written.md"  # beside the pickle of an export, which is not RefCOCO itself
_PREFERRED = ("unc", "umd", "google")  # what papers report on
_MOST_VALUES = 10_000  # in one referent; a pickle can repeat a list within itself at no cost


class _PlainUnpickler(pickle.Unpickler):
    """Lists, dicts, text and numbers need no names, and only through a name can code run."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(f"names {module}.{name}, which could run code, so it was not loaded")


def _decoded(ref: Any, file: Path) -> Any:
    """Python 2 pickled `str` as bytes in no stated encoding."""
    values = count()

    def decode(value: Any, depth: int) -> Any:
        if next(values) > _MOST_VALUES or depth > MAX_DEPTH:
            raise OverflowError(
                f"A referent of {file} passes the limit of {_MOST_VALUES:,} values or "
                f"{MAX_DEPTH} levels. Use the official file."
            )
        if isinstance(value, bytes):
            try:
                return value.decode("utf-8")
            except UnicodeDecodeError:
                return value.decode("latin-1")
        if isinstance(value, dict):
            kept = (item for item in value.items() if item[0] not in ("tokens", b"tokens"))
            return {decode(k, depth + 1): decode(v, depth + 1) for k, v in kept}
        if isinstance(value, list | tuple):
            return [decode(item, depth + 1) for item in value]
        return value

    return decode(ref, 0)


def load_refs(path: Path) -> list[Any]:
    if path.suffix == ".json":
        return list(json_items(path))
    try:
        with path.open("rb") as file:
            refs = _PlainUnpickler(file, encoding="bytes").load()
    except InputError as error:
        raise InputError(f"{path} {error}. Use the official file, which names none.") from None
    except Exception as error:  # a damaged pickle raises nearly anything
        raise InputError(f"{path} is truncated or no pickle ({error}). Get it again.") from None
    if not isinstance(refs, list):
        raise InputError(f"{path} does not hold a list of referents. Use the official file.")
    return refs


def _starts_with(path: Path, *starts: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith(starts)


def is_zip(path: Path) -> bool:
    return _starts_with(path, b"PK\x03\x04")


def is_pickle(path: Path) -> bool:
    return path.suffix in (".p", ".pkl", ".pickle") or _starts_with(path, b"\x80", b"(lp")


def holds_refs(folder: Path) -> bool:
    return any(REFS.fullmatch(file.name) for file in folder.glob("*refs*"))


def name_of(folder: Path, default: str) -> str:
    return EXPORTED if (folder / MODEL_WRITTEN).exists() else dataset_name(default)


def zipped_name(archive: Path, inner: str) -> str:
    with zipfile.ZipFile(archive) as opened:
        is_export = str(PurePosixPath(inner, MODEL_WRITTEN)) in opened.namelist()
    return EXPORTED if is_export else dataset_name(Path(inner).name or archive.stem)


def _choose(names: list[str], split_by: str | None, place: Path) -> tuple[str, str]:
    """The scheme of splits, and its pickle."""
    schemes = {match[1]: name for name in sorted(names) if (match := REFS.fullmatch(name))}
    scheme = split_by or next(name for name in (*_PREFERRED, *schemes) if name in schemes)
    if scheme.lower() not in schemes:
        raise InputError(f"--split-by {split_by}: {place} has only {', '.join(schemes)}.")
    return scheme.lower(), schemes[scheme.lower()]


def official_folder(folder: Path, name: str, split_by: str | None) -> DataSource:
    scheme, pickle_name = _choose([file.name for file in folder.iterdir()], split_by, folder)
    refs, instances = folder / pickle_name, folder / "instances.json"
    if not instances.is_file():
        raise InputError(f"{folder} lacks instances.json. Unpack the whole official zip.")
    return DataSource(
        name,
        [refs, instances],
        lambda: _records(refs, instances),
        [folder, *folder.parents[:2]],
        split_by=scheme,
        fixed_format=True,
    )


def zipped_datasets(archive: Path) -> dict[str, list[str]]:
    """The names of the pickles in each folder of a zip."""
    try:
        with zipfile.ZipFile(archive) as opened:
            members = sorted(PurePosixPath(name) for name in opened.namelist())
    except zipfile.BadZipFile:
        raise InputError(f"{archive} is not a whole zip. Download it again.") from None
    by_folder = defaultdict(list)
    for member in members:
        if REFS.fullmatch(member.name) and member.with_name("instances.json") in members:
            by_folder[str(member.parent)].append(member.name)
    return dict(by_folder)


def official_zip(archive: Path, inner: str, name: str, split_by: str | None) -> DataSource:
    scheme, refs = _choose(zipped_datasets(archive)[inner], split_by, archive)

    def read() -> Iterator[BoxRecord]:
        with TemporaryDirectory() as scratch, zipfile.ZipFile(archive) as opened:
            try:
                for file in (refs, "instances.json"):
                    member = str(PurePosixPath(inner, file))
                    sizes = opened.getinfo(member)
                    check_expansion(f"{file} in {archive}", sizes.compress_size, sizes.file_size)
                    with opened.open(member) as packed, Path(scratch, file).open("wb") as out:
                        shutil.copyfileobj(packed, out)
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise InputError(f"{archive} is damaged ({error}). Download it again.") from None
            try:
                yield from _records(Path(scratch, refs), Path(scratch, "instances.json"))
            except InputError as error:
                raise InputError(str(error).replace(scratch, str(archive))) from None

    roots = [archive.parent, archive]
    return DataSource(
        name, [archive], read, roots, f"{inner}/{refs}", split_by=scheme, fixed_format=True
    )


def _object(instance: BoxRecord) -> ObjectEntry:
    entry = {"ann_id": instance.ann_id, "bbox": instance.box, "category": instance.category}
    return entry | {"segmentation": instance.segmentation} if instance.segmentation else entry


def _records(refs_file: Path, instances_file: Path) -> Iterator[BoxRecord]:
    refs = load_refs(refs_file)
    boxes, by_image = {}, defaultdict(list)
    for instance in read_instances(instances_file):
        boxes[instance.ann_id] = instance
        if not (instance.crowd or instance.problem):
            by_image[instance.image_id].append(_object(instance))
    neighbours = {image: Neighbours(objects) for image, objects in by_image.items()}
    for number, raw in enumerate(refs, 1):
        record = BoxRecord(f"{refs_file.name}, entry {number}")
        try:
            ref = _decoded(raw, refs_file)
            split, ref_id = split_name(ref["split"]), cells.identifier(ref["ref_id"])
            record = BoxRecord(f"{refs_file.name}, ref_id {ref_id}", split)
            listed = ref["ann_id"] if isinstance(ref["ann_id"], list) else [ref["ann_id"]]
            targets = list(
                dict.fromkeys(cells.identifier(ann_id) for ann_id in listed if ann_id != -1)
            )
            if len(targets) != 1 or ref.get("no_target"):
                record.sentences = cells.sentences(ref["sentences"])
                record.left_out = SEVERAL_TARGETS if len(targets) > 1 else NO_TARGET
                yield record
                continue
            box = boxes.get(targets[0])
            if box is None or box.image_id != cells.image_identifier(ref["image_id"]):
                raise InputError(
                    f"instances.json has no annotation {ref['ann_id']} in image "
                    f"{ref['image_id']}. Use the one from the same zip."
                )
            record = BoxRecord(
                record.where, split, box.problem, box.box, "xywh", box.image,
                width=box.width, height=box.height, sentences=cells.sentences(ref["sentences"]),
                category=box.category, ref_id=ref_id, image_id=box.image_id, ann_id=box.ann_id,
                crowd=box.crowd, segmentation=box.segmentation,
            )  # fmt: skip
            if not (box.problem or box.crowd):
                target = _object(box)
                record.objects = neighbours[box.image_id].around(
                    box.box, box.category, target.__eq__
                )
                record.objects_cut = len(by_image[box.image_id]) > MOST_OBJECTS + 1
        except OverflowError as error:
            raise InputError(str(error)) from None
        except InputError as error:
            record.problem = str(error)
        except (KeyError, TypeError, ValueError) as error:
            record.problem = f"It is not in the official form ({error!r}). Use the official file."
        yield record
