"""Hooks for MkDocs, which bring the files that the manual links outside docs/ into the site.

Links are written for the repository, and are pointed at the files' places in the site here.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
INTERVAL = re.compile(r"(?<=\d )(\[[+−]?[\d.]+,) ([+−]?[\d.]+\])")  # is kept on one line
OUTSIDE = {
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "LICENSE.txt",
    "recipes/paper-frozen.yaml": "paper-frozen.yaml",
    "modeling_reg/text/nouns.yaml": "nouns.yaml",
    **{
        f"modeling_reg/checkpoints/{name}/README.md": f"cards/{name}.md"
        for name in ("bundled", "bundled-small", "bundled-listener")
    },
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, place in OUTSIDE.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    places = {Path(file.abs_src_path).resolve(): file.src_uri for file in files}
    folder = Path(page.file.abs_src_path).parent

    def moved(link: re.Match[str]) -> str:
        place = places.get((folder / link[0]).resolve())
        if place is None:  # MkDocs then reports it, unless it is a web address
            return link[0]
        return Path(os.path.relpath(place, Path(page.file.src_uri).parent)).as_posix()

    markdown = INTERVAL.sub("\\1\N{NO-BREAK SPACE}\\2", markdown)
    return re.sub(r"(?<=\]\()[^)#]+", moved, markdown)
