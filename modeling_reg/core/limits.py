"""JSON, YAML and packed files, refused before they can take more than their size suggests."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from modeling_reg.core.errors import InputError

MAX_SENTENCE_CHARACTERS = 2_000
MAX_DEPTH = 100  # lists and objects within each other
MAX_YAML_CHARACTERS = 1 << 20  # with every alias written out
MAX_EXPANSION, ANY_EXPANSION_BYTES = 100, 32 << 20  # tables pack to a thirtieth at best

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def too_deep(name: object) -> InputError:
    return InputError(
        f"{name} is nested more than {MAX_DEPTH} levels deep, which is the limit. "
        "Check that it is the right file, or flatten it."
    )


def check_expansion(name: object, packed: int, unpacked: int) -> None:
    if unpacked > ANY_EXPANSION_BYTES + MAX_EXPANSION * packed:
        raise InputError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit "
            f"beyond {ANY_EXPANSION_BYTES >> 20} MiB. If you trust it, unpack it yourself."
        )


def check_depth(name: object, blocks: Iterable[bytes]) -> None:
    """For the pieces of a JSON text in UTF-8. Streaming parsers have no limit of their own."""
    depth, in_string, open_escape = 0, 0, b""
    for block in blocks:
        plain = _ESCAPE.sub(b"", open_escape + block)
        open_escape = b"\\" * plain.endswith(b"\\")
        parts = plain.split(b'"')
        brackets = b"".join(parts[in_string::2]).translate(None, _NOT_BRACKETS)
        in_string = (in_string + len(parts) - 1) % 2
        opens = np.isin(np.frombuffer(brackets, np.uint8), list(b"[{"))
        depths = depth + np.cumsum(np.where(opens, 1, -1))
        if depths.max(initial=0) > MAX_DEPTH:
            raise too_deep(name)
        depth = depths[-1] if len(depths) else depth


def load_json(path: Path, **options: Any) -> Any:
    """A small file, whole. `options` are those of `json.loads`."""
    content = path.read_bytes()
    check_depth(path, [content])
    try:
        return json.loads(content, **options)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        raise InputError(
            f"{path} is damaged or not JSON ({error}). Mend it, or copy it again."
        ) from None


def load_yaml(content: str | bytes, name: object, as_text: bool = False) -> Any:
    """`as_text` keeps `on` and `15` as they were written."""
    try:
        _check_yaml(content, name)
        return yaml.load(content, yaml.BaseLoader if as_text else yaml.SafeLoader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{name} is not YAML in UTF-8 ({reason}). Mend it.") from None


def card_header(card: Path) -> Any:
    """The YAML at the top of a card, found as the Hub finds it. Its own reader has no limits."""
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    if not card.is_file():
        return {}
    with card.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(2 * MAX_YAML_CHARACTERS)
        is_cut = bool(file.read(1))
    header = REGEX_YAML_BLOCK.search(text + "\n---" * is_cut)  # so that an endless one is refused
    return load_yaml(header[1] + header[2], card) if header else {}


def _check_yaml(content: str | bytes, name: object) -> None:
    """Adds up the events, so that nothing is built. An alias counts as all that it stands for."""
    too_large = InputError(
        f"{name} has more than {MAX_YAML_CHARACTERS:,} characters with its aliases written out, "
        "which is the limit for YAML. Check that it is the right file, or shorten it."
    )
    if len(content) > MAX_YAML_CHARACTERS:
        raise too_large
    total, sizes = 0, dict[str | None, int]()
    begun: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, yaml.BaseLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value)
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_CHARACTERS  # within itself it would never end
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = begun.pop()
            sizes[anchor] = total - before
        if len(begun) > MAX_DEPTH:
            raise too_deep(name)
        if total > MAX_YAML_CHARACTERS:
            raise too_large
