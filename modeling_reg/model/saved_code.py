"""The code that is saved with a checkpoint, so that it loads under `trust_remote_code`.

transformers copies the files of this folder that import each other. What they import from the rest
of the package is copied here, and those imports are turned into imports of siblings.
"""

import os
import re
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent
_PACKAGE_IMPORT = re.compile(r"^from modeling_reg\.(\w+)\.(\w+) import", re.MULTILINE)


def _imported_files(file: Path) -> set[Path]:
    """The modules outside this folder that a file needs, directly or through each other."""
    imports = _PACKAGE_IMPORT.findall(file.read_text(encoding="utf-8"))
    direct = {_FOLDER.parent / package / f"{module}.py" for package, module in imports}
    return direct.union(*map(_imported_files, direct))


def code_files() -> list[Path]:
    """The source of every Python file that a checkpoint may hold."""
    files = set(_FOLDER.glob("[!_]*.py"))
    return sorted(files.union(*map(_imported_files, files)))


def _flatten_code(folder: Path) -> None:
    for file in _FOLDER.glob("[!_]*.py"):
        copy = folder / file.name
        is_fresh_copy = copy.is_file() and copy.read_bytes() == file.read_bytes()
        if is_fresh_copy and not copy.samefile(file) and (imported := _imported_files(file)):
            for source in (file, *imported):
                code = _PACKAGE_IMPORT.sub(r"from .\2 import", source.read_text(encoding="utf-8"))
                (folder / source.name).write_text(code, encoding="utf-8")


class SelfContained:
    """For a configuration or processor. Every `save_pretrained`, the model's too, calls its
    `to_json_file` after copying the code and before any upload.
    """

    def to_json_file(
        self, json_file_path: str | os.PathLike[str], *args: Any, **kwargs: Any
    ) -> None:
        super().to_json_file(json_file_path, *args, **kwargs)  # type: ignore[misc]
        _flatten_code(Path(json_file_path).parent)
