"""Reports are passed on, so what they record of files says nothing of the machine's folders."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modeling_reg.core.private_paths import short_name, text_without_folders


def way_from(folder: Path, path: Path) -> str | None:
    """A relative path, unless it would spell out the whole path or the home directory."""
    folder, path, home = folder.resolve(), path.resolve(), Path.home().resolve()
    meeting = next((above for above in folder.parents if path.is_relative_to(above)), None)
    if meeting is None or meeting == meeting.parent:
        return None
    if meeting in home.parents and path.is_relative_to(home):
        return None
    return Path(os.path.relpath(path, folder)).as_posix()


def with_short_names(info: Mapping[str, Any]) -> dict[str, Any]:
    """A summary's `run` with no path in any name or note. Its `source` is left as it is."""
    short = copy.deepcopy(dict(info))
    for order in filter(None, (short, short.get("other_order"))):
        order["model"]["name"] = short_name(order["model"]["name"])
        for split in order.get("splits", {}).values():
            split["notes"] = [*map(text_without_folders, split["notes"])]
    named = (short["parser"], "name"), (short.get("listener") or {}, "name")
    for record, key in (*named, (short["settings"]["decoding"], "rerank_listener")):
        if record.get(key):
            record[key] = short_name(record[key])
    _shorten_prompts(short["interventions"])
    return short


def _shorten_prompts(conditions: list[dict[str, Any]]) -> None:
    """Files of one name in different folders are numbered, so that their conditions stay apart."""
    given = [(condition.get("changes") or {}).get("prompt") or "" for condition in conditions]
    names = {prompt: prompt if "{" in prompt else short_name(prompt) for prompt in given}
    for condition, prompt in zip(conditions, given, strict=True):
        if (name := names[prompt]) == prompt:
            continue
        alike = [other for other in names if names[other] == name]
        name += f" ({1 + alike.index(prompt)})" * (len(alike) > 1)
        condition["changes"]["prompt"] = name
        condition["name"] = condition["name"].replace(prompt, name)
        if sweep := condition.get("sweep"):
            condition["sweep"] = [sweep[0].replace(prompt, name), *sweep[1:]]
