"""How long reports take to open and to search in Chromium, as multiples of the first one's time.

python benchmarks/report.py outputs/examples LARGE_RUN
"""

import os
import shutil
import statistics
import time
from pathlib import Path

import typer
from playwright.sync_api import Page, sync_playwright


def seconds(page: Page, report: Path) -> tuple[float, float]:
    """Until the index has its rows, and until a search has narrowed them."""
    start = time.perf_counter()
    page.goto(report.absolute().as_uri())
    page.locator("#referents td").first.wait_for()
    opened = time.perf_counter()
    page.get_by_label("Search the referents").fill("word:left")
    page.get_by_text(" match").first.wait_for()
    return opened - start, time.perf_counter() - opened


def main(folders: list[Path], rounds: int = 5) -> None:
    reports = [folder / "report.html" for folder in folders]
    with sync_playwright() as playwright:
        found = os.environ.get("REFEXP_BROWSER") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=found).new_page()
        taken = [[seconds(page, report) for report in reports] for _ in range(rounds)]
    medians = [
        [statistics.median(part) for part in zip(*own, strict=True)]
        for own in zip(*taken, strict=True)
    ]
    print("| Report | MB | Opening (s) | Ratio | Searching (s) |\n|---|---|---|---|---|")
    for report, (opening, search) in zip(reports, medians, strict=True):
        size, ratio = report.stat().st_size / 1e6, opening / medians[0][0]
        print(f"| {report.parent} | {size:.1f} | {opening:.2f} | {ratio:.2f} | {search:.2f} |")


if __name__ == "__main__":
    typer.run(main)
