"""Files and folders that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


def _sibling(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` if the block succeeds."""
    scratch = _sibling(path)
    try:
        yield scratch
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
