"""Redraw docs/images/demo.png, the README's picture of the demo. Needs Chromium and playwright.

python scripts/screenshot_demo.py [--model DIR] [--example astronaut] [--box X,Y,W,H] [--word 0]
"""

import io
import os
import shutil
from pathlib import Path

import typer
from PIL import Image
from playwright.sync_api import sync_playwright

from modeling_reg.demo.app import build_demo, launch
from modeling_reg.demo.photographs import FIRST_EXAMPLE
from modeling_reg.inference.models import load_speaker

PICTURE = Path(__file__).parents[1] / "docs/images/demo.png"
LARGEST = 250_000  # bytes


def screenshot(url: str, example: str, box: str | None, word: int) -> Image.Image:
    """The page from its title down to the heat maps and their note."""
    with sync_playwright() as playwright:
        found = os.environ.get("REFEXP_BROWSER") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=found)
        page = browser.new_page(viewport={"width": 1200, "height": 1100})
        page.goto(f"{url}?example={example}")
        page.locator("#said").wait_for(timeout=60_000)
        for index, value in enumerate(box.split(",") if box else ()):
            page.locator("#numbers input").nth(index).fill(value)
        page.keyboard.press("Enter")
        page.locator("#said").wait_for(timeout=60_000)
        page.locator(".word").nth(word).click()
        last = page.locator(".note").bounding_box()
        assert last is not None
        clip = {"x": 0, "y": 0, "width": 1200, "height": last["y"] + last["height"] + 6}
        return Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")


def main(
    model: str | None = None, example: str = FIRST_EXAMPLE, box: str | None = None, word: int = 0
) -> None:
    demo = build_demo(load_speaker(model))
    picture = screenshot(launch(demo, "127.0.0.1", prevent_thread_lock=True), example, box, word)
    demo.close()
    PICTURE.parent.mkdir(exist_ok=True)
    palette = picture.quantize(256, Image.Quantize.MAXCOVERAGE)
    picture.quantize(palette=palette).save(PICTURE, optimize=True)  # this pass dithers
    print(f"Wrote {PICTURE}: {PICTURE.stat().st_size:,} bytes, of at most {LARGEST:,}")
    raise typer.Exit(int(PICTURE.stat().st_size > LARGEST))


if __name__ == "__main__":
    typer.run(main)
