"""Outputs that appear whole or not at all, and never replace someone's results unasked."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from modeling_reg.model.inputs import InputError


def refuse_existing(path: Path, overwrite: bool, marker: str | None = None) -> None:
    """Call before the long work. Even with `overwrite`, a folder is given up only if it holds
    the file `marker`, which shows that it is an output of the same kind.
    """
    if not path.exists() or (marker and path.is_dir() and not any(path.iterdir())):
        return
    if path.is_dir() and not (marker and (path / marker).exists()):
        raise InputError(f"{path} is a folder that holds other things. Choose another output.")
    if marker and not path.is_dir():
        raise InputError(f"{path} is a file, but a folder is written. Choose another output.")
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another output, or pass --overwrite.")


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
    """Yield an empty scratch folder, which becomes `path` if the block succeeds."""
    path = path.resolve()
    scratch, old = _sibling(path), _sibling(path)
    scratch.mkdir()
    try:
        yield scratch
        if path.exists():
            path.rename(old)
        try:
            scratch.rename(path)
        except OSError:
            if old.exists():
                old.rename(path)
            raise
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
