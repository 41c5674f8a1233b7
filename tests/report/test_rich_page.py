"""A report with every kind of table and figure, in a real browser."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import expect

from tests.report.test_page import DESK, PHONE

UNFOLD = "for (const fold of document.querySelectorAll('details')) fold.open = true"


def test_every_figure_fits_a_phone_and_opens_at_full_size(visit, rich_report):
    page = visit((rich_report / "report.html").as_uri(), **PHONE)
    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    figures = page.locator("main .figure")
    edges = figures.evaluate_all("all => all.map((i) => [i.alt, i.getBoundingClientRect().right])")
    assert {title[:8] for title, _ in edges} >= {"Figure 2", "Each lay", "Sweep of"}
    assert [title for title, right in edges if not 200 < right <= 390] == []
    figures.last.click()
    assert page.locator("#enlarged .figure").bounding_box()["width"] > 700
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#enlarged")).to_be_hidden()


def test_every_table_and_figure_links_to_its_files(visit, rich_report):
    page = visit((rich_report / "report.html").as_uri(), **DESK)
    parts = page.locator("main table, main .figure").evaluate_all(
        """(all) => all.map((part) => ({
          kind: part.closest(".index") ? "index" : part.tagName,
          links: [...(part.closest(".index") ?? part.parentElement.nextElementSibling)
            .querySelectorAll(".files a")].map((link) => link.href),
        }))"""
    )
    needed = {"index": {".csv"}, "TABLE": {".csv", ".tex"}, "IMG": {".pdf", ".png"}}
    assert {part["kind"] for part in parts} == needed.keys()
    linked = set()
    for part in parts:
        files = {Path(unquote(urlsplit(link).path)) for link in part["links"]}
        assert {file.suffix for file in files} >= needed[part["kind"]], part
        assert len({file.stem for file in files}) <= 2
        linked |= files
    assert linked <= set(rich_report.glob("*/*"))
    assert linked >= set(rich_report.glob("tables/*"))
    table_2 = page.locator("h3:has-text('Table 2') + div").get_by_role("link", name="CSV")
    expect(table_2).to_have_attribute("href", "tables/table2_shares_attention.csv")


def test_by_is_summed_up_in_sentences_without_the_rows_that_say_nothing(visit, rich_report):
    page = visit((rich_report / "report.html").as_uri(), **DESK)
    parts = page.locator("#parts")
    for text in (
        "RefCOCO: Split by category, the data has 12 parts. Only “dog” has the 20 photographs",
        "% for “dog” (20 photographs)",
        "Does the target get more than the context? For “dog”: yes.",
    ):
        expect(parts).to_contain_text(text)
    expect(parts.locator(".badge:visible").first).to_have_text("holds")
    assert "too few data" not in parts.text_content()
    assert "too few data" in (rich_report / "tables/by_category_findings.csv").read_text("utf-8")


def test_a_heat_map_can_be_enlarged(visit, rich_report):
    for device in (DESK, PHONE):
        page = visit((rich_report / "report.html").as_uri(), **device)
        heat_map = page.locator("#gallery .maps img").first
        assert heat_map.bounding_box()["width"] > 110
        heat_map.click()
        enlarged = page.locator("#enlarged .maps img")
        expect(enlarged.first).to_have_attribute("src", heat_map.get_attribute("src"))
        for box in (image.bounding_box() for image in enlarged.all()):
            assert 340 < box["width"] <= device["viewport"]["width"] - box["x"]
