"""Outputs appear whole or not at all. A command replaces only its own earlier output, when asked,
and never what it reads.
"""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import ZIP_PREFIX, as_stored

WrittenFiles = Callable[[Path], Iterable[Path]]
"""Gives the files of a folder that an earlier run of the same command wrote."""

# File managers and Python leave these unasked, and make them again.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", "__pycache__")


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` if the block succeeds.

    Without `durable`, a power cut soon afterwards may leave it damaged.
    """
    scratch = _sibling(path)
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty scratch folder, which becomes `path` if the block succeeds.

    Whatever was there is deleted, so for a folder of the user's take `outputs.output_folder`.
    """
    path = path.resolve()
    scratch, old = _sibling(path), _sibling(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists() and path.samefile(os.curdir):
            # A shell that stands in a folder would not see another that takes its name.
            old.mkdir()
            moves = [(entry, old / entry.name) for entry in path.iterdir()]
            moves += [(entry, path / entry.name) for entry in scratch.iterdir()]
        else:
            moves = [(path, old)] * path.exists() + [(scratch, path)]
        with ExitStack() as undoing:
            for source, target in moves:
                source.rename(target)
                undoing.callback(target.rename, source)
            undoing.pop_all()
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def beside(output: Path, suffix: str) -> Path:
    """OUTPUT.rows.jsonl and the like. `.` and `..` lend the name of the folder that they mean."""
    named = output.resolve() if output.name in ("", "..") else output
    if not named.name:
        raise InputError(f"{output} is the top of a disk. Choose a file or folder within it.")
    return named.with_name(named.name + suffix)


def refuse_existing(path: Path, overwrite: bool, written: WrittenFiles | None = None) -> None:
    """Call before the long work. `written` is for an output that is a folder."""
    real = path.resolve()  # missing/../photo.jpg does not exist until `missing` is made
    if not real.exists():
        if file := next((parent for parent in real.parents if parent.is_file()), None):
            raise InputError(f"{file} is a file, so {path} cannot be in it. Choose another output.")
        return
    if real.is_dir() and not written:
        raise InputError(
            f"{path} is a folder, but a file is written. Add the file's name: {path / 'NAME'}."
        )
    if written and not real.is_dir():
        raise InputError(f"{path} is a file, but a folder is written. Choose another output.")
    if written:
        if all(entry.name in _LITTER for entry in real.iterdir()):
            return
        ours = set(written(real))
        above = {parent for file in ours for parent in file.parents}
        if other := next(_others(real, ours, above), None):
            raise InputError(
                f"{path} holds other things, such as {other.relative_to(real)}, which this command "
                "did not write and will not delete. Move those, or choose another output, such as "
                f"a new folder in it: {path / 'NAME'}."
            )
        if real in Path.cwd().parents:
            raise InputError(f"Replacing {path} would delete the working folder. Leave it first.")
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another output, or pass --overwrite.")


def _others(folder: Path, ours: set[Path], above: set[Path]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.is_dir():
            is_ours = not entry.is_symlink() and (entry in above or entry in ours)
        else:
            is_ours = entry in ours
        if not is_ours and entry.name not in _LITTER:
            yield entry
        elif is_ours and entry.is_dir():
            yield from _others(entry, ours, above)


@contextmanager
def output_folder(path: Path, overwrite: bool, written: WrittenFiles) -> Iterator[Path]:
    """`atomic_folder`, for a place that the user chose."""
    refuse_existing(path, overwrite, written)
    with atomic_folder(path) as scratch:
        yield scratch
        refuse_existing(path, overwrite, written)  # something may have been put there meanwhile


def refuse_inputs(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is, or holds, an input. Names that are no local path are passed over.

    Files are told apart by device and inode, which links and other spellings of a path share.
    """
    real = output.resolve()
    if not real.exists():
        return
    doomed = {_identity(real)}
    if real.is_dir():
        doomed |= {_identity(entry) for entry in real.rglob("*") if not entry.is_symlink()}
    for given in map(str, filter(None, inputs)):
        path = as_stored(given.partition("::")[2] if given.startswith(ZIP_PREFIX) else given)
        if os.path.exists(path) and _identity(path) in doomed:  # noqa: PTH110
            raise InputError(
                f"Writing {output} would replace {given}, which is an input of this command and "
                "would be lost. Choose another output."
            )


def with_contents(*names: str | Path | None) -> Iterator[Path]:
    """Each path, and what lies directly in it: a checkpoint's folder is read as a whole."""
    for path in map(as_stored, filter(None, names)):
        yield path
        yield from path.iterdir() if os.path.isdir(path) else ()  # noqa: PTH112


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
