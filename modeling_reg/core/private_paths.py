"""What is passed on names no folder of its author's machine: those say who and where one is."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath
from typing import Any, TypeVar, cast

from modeling_reg.core.cache import digest

ReferentT = TypeVar("ReferentT", bound=Mapping[str, Any])

# A slash alone makes no path: /m/01g317 is a class of Open Images, and /animal/dog may be a label.
_LOCAL_PATH = re.compile(
    r"(?:file://|zip://|~[\\/]|[A-Za-z]:[\\/]|\\\\\w"
    r"|/(?:home|Users|Volumes|root|mnt|media|data|scratch|work|content|tmp|usr|var|srv|opt)/).*"
    r"|/[^/\s].*/.*\.[A-Za-z]\w{1,10}"
)
_WORD = r"""(?:[^\s/\\:"`()]|\([^\n/\\()]*\))+"""
# Within a text, a folder's name may have spaces, but a path ends at what looks like a file's name.
_FOLDER = rf"(?:(?![^\s/\\]*\.\w{{2,7}}[^\w\s/\\]* ){_WORD} )*{_WORD}[/\\]+"
_IN_TEXT = re.compile(
    r"(?<![\w/.<~\\-])(?:(?:file|zip):///?|~?/(?!/)|[A-Za-z]:[\\/]+|\\\\)"
    rf"(?:{_FOLDER})*(?:[\w.+-]*\w)?"
)
_NOT_NAMES = ("image", "sentences", "segmentation")


def is_local_path(text: str) -> bool:
    """Whether it is an absolute path of this machine, or looks like one of another."""
    top = re.match(r"/[^/]{2,}(?=/.)", text)
    return bool(_LOCAL_PATH.fullmatch(text) or (top and os.path.isdir(top[0])))  # noqa: PTH112


def short_name(name: str) -> str:
    """The last part of a path that leaves the working folder. Any other name stays."""
    path = PureWindowsPath(name)  # which knows both separators
    return path.name if path.anchor or name.startswith("~") or ".." in path.parts else name


def text_without_folders(text: str) -> str:
    """Of each absolute path in a message or a page, the last name alone."""
    return _in_text(text, _last_name)


def without_folders(value: Any) -> Any:
    """The same of each text in plain values, which may be one path as a whole."""
    return _in_values(value, _last_name)


def anonymous(value: Any) -> Any:
    """As `without_folders`, but with a hash for the folders, so values that differed still do."""
    return _in_values(value, _hashed)


def anonymous_referent(referent: ReferentT) -> ReferentT:
    """Its ids, categories and further columns, and its objects', with no path in them."""
    row = _in_values({**referent, "columns": None}, _hashed, _NOT_NAMES)
    cells = json.loads(referent.get("columns") or "{}")
    is_same = (cleaned := anonymous(cells)) == cells
    row["columns"] = referent.get("columns") if is_same else json.dumps(cleaned, ensure_ascii=False)
    return cast(ReferentT, {name: row[name] for name in referent})


def _last_name(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def _hashed(path: str) -> str:
    name = _last_name(path)
    return f"{digest(path.removesuffix(name))[:12]}/{name}"


def _in_text(text: str, rename: Callable[[str], str]) -> str:
    return _IN_TEXT.sub(lambda path: rename(path[0]) if is_local_path(path[0]) else path[0], text)


def _in_values(value: Any, rename: Callable[[str], str], kept: tuple[str, ...] = ()) -> Any:
    if isinstance(value, Mapping):
        return {k: v if k in kept else _in_values(v, rename, kept) for k, v in value.items()}
    if isinstance(value, list):
        return [_in_values(item, rename, kept) for item in value]
    if isinstance(value, str):
        return rename(value) if is_local_path(value) else _in_text(value, rename)
    return value
