"""Which files of a report's or an analysis's folder we wrote, so that no other is replaced."""

from collections.abc import Iterator
from pathlib import Path

from modeling_reg.analysis import migrations
from modeling_reg.analysis.folder import REFERENTS, SUMMARY
from modeling_reg.core.errors import InputError
from modeling_reg.core.limits import load_json

PAGE = "report.html"


def file_names(folder: Path) -> list[str]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def report_files(folder: Path) -> Iterator[Path]:
    """Nothing, unless the summary or the page is ours: both names are common ones."""
    try:
        summary = load_json(folder / SUMMARY)
    except (InputError, OSError):  # ours, if damaged, or none
        summary, page = {}, folder / PAGE
        is_ours = page.is_file() and b"<footer>Written by refexp-partitions" in page.read_bytes()
    else:
        is_ours = isinstance(summary, dict) and {"format_version", "findings"} <= summary.keys()
    if is_ours:
        names = migrations.written_files(summary, lambda: file_names(folder))
        yield from (folder / name for name in names)


def analysis_files(folder: Path) -> Iterator[Path]:
    """A joined report is another command's result."""
    return report_files(folder) if (folder / REFERENTS).exists() else iter(())
