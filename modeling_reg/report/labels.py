"""The runs that `refexp report` is given, by label."""

import glob
from collections.abc import Sequence
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored


def labelled_folders(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """`LABEL=DIR` or `DIR`, where DIR may be a pattern. Only a repeated LABEL makes seeds."""
    given: list[tuple[str | None, Path]] = []
    for argument in arguments:
        label, equals, place = argument.partition("=")
        if not equals or Path(argument).exists():  # a folder may be named lr=0.1
            label, place = "", argument
        # The shell expands neither ~ nor * after LABEL=.
        path = as_stored(place)
        matches = [] if path.exists() else sorted(glob.glob(str(path)))  # noqa: PTH207
        folders = [Path(match) for match in matches if Path(match).is_dir()] or [path]
        given += [(label.strip() or None, folder) for folder in folders]

    places = [folder.resolve() for _, folder in given]
    names = [label or folder.name for (label, _), folder in zip(given, places, strict=True)]
    labelled: dict[str, list[Path]] = {}
    for (given_label, folder), resolved in zip(given, places, strict=True):
        if places.count(resolved) > 1:
            raise InputError(f"{folder} is given twice. Give each run once.")
        labelled.setdefault(given_label or _label(resolved, places, names), []).append(folder)
    return labelled


def _label(place: Path, places: Sequence[Path], names: Sequence[str]) -> str:
    """The folder's name, with as many of the folders above it as tell it from the others."""
    if names.count(place.name) == 1:
        return place.name
    depth = 2
    while sum(other.parts[-depth:] == place.parts[-depth:] for other in places) > 1:
        depth += 1
    return str(Path(*place.parts[1:][-depth:]))
