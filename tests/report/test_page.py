"""report.html in a real browser: on a desk, on a phone and on paper. Every number is handmade."""

import csv
import io
import re
from itertools import combinations

import pytest
from matplotlib.text import Text
from playwright.sync_api import expect
from pypdf import PdfReader

from modeling_reg.attribution.result import Attribution
from modeling_reg.cli.analyze import labelled_folders
from modeling_reg.report import figures, style
from modeling_reg.report.join import join_runs
from tests.analysis.handmade import PHRASE, Said, described, readout, save_run

DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
LONG = "refcocoplus_with_a_very_long_label_lr0.0001_seed0"
GIRAFFE = [Said("baby-giraffe", [0.5, 0.1, 0.4], "head"), Said("", [0.7, 0.2, 0.1])]
MAN = [Said("man", [0.8, 0.1, 0.1], "head"), Said("</script>", [0.1, 0.1, 0.8]), PHRASE[-1]]


def items(location, first_id, changed=()):
    """Forty objects. Four are giraffes, and `norm` gives every word to the context."""
    phrase = [Said("left", [0.8 - location, location, 0.2]), *PHRASE[1:]]
    found = []
    for i in range(40):
        words = PHRASE[1:] if i in changed else GIRAFFE if i % 10 == 7 else phrase if i else MAN
        split = "testA" if i < 20 else "testB"
        found.append(item := described(i, words, split=split, ref_id=first_id + i))
        (own,) = item.descriptions
        context = readout(own.layout, [[0.1, 0.1, 0.8]] * len(words), own.visible)
        own.attributions["norm"] = Attribution(context)
    found[0].descriptions[0].flags.append("unsure_of_kind")
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One model on two datasets, which give one object different ref_ids."""
    root, model = tmp_path_factory.mktemp("page"), {"fingerprint": "one"}
    hidden = ({"name": "hide context", "hide": ["context"]}, items(0.6, 100, changed=(0, 3)))
    save_run(root / "plain", items(0.6, 100), "refcoco", model, [hidden])
    save_run(root / "plus", items(0.1, 500), "refcoco+", model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("modeling_reg.report.write.save_figure", style.save_figure)
        join_runs(
            labelled_folders([f"RefCOCO={root / 'plain'}", f"{LONG}={root / 'plus'}"]), root / "out"
        )
    return root / "out"


@pytest.fixture
def page(visit, folder):
    return visit((folder / "report.html").as_uri(), **DESK)


def squeezed(text):
    return re.sub(r"\s", "", text)


def column(page, index, heading):
    return page.locator(f"[data-index={index}] td[data-label='{heading}']")


def test_the_first_screen_of_a_small_run_has_the_answer_and_the_caution(visit, tmp_path):
    save_run(tmp_path / "run", [described(i, image_id=i // 2) for i in range(10)])
    join_runs(labelled_folders([str(tmp_path / "run")]), tmp_path / "out")
    page = visit((tmp_path / "out/report.html").as_uri(), **DESK)
    for part, text in {
        "#example": "left dog sofa",
        "#mean-shares": re.compile(r"50% on the target, 20% .* 30% .* 40%, 20% and 40%", re.S),
        "#cautions": "All of this rests on 5 photographs",
        "#contents": "Every referent",
    }.items():
        expect(page.locator(part)).to_contain_text(text)
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert (
        page.locator("#example .photo").evaluate("own => getComputedStyle(own).backgroundImage")[
            :20
        ]
        == 'url("data:image/jpeg'
    )


def test_attention_stands_beside_shapley_values_without_a_switch(visit, tmp_path):
    words = [Said("dog", [0.1, 0.1, 0.8], "head", [3, 0, 1])]
    save_run(tmp_path / "run", [described(0, words)])
    join_runs(labelled_folders([str(tmp_path / "run")]), tmp_path / "out")
    page = visit((tmp_path / "out/report.html").as_uri(), **DESK)
    headings = page.locator("#mean-shares h2")
    expect(headings).to_have_text([re.compile("depended on"), re.compile("looked")])
    expect(headings.last).to_be_in_viewport(ratio=1)
    expect(page.locator("#gallery .word:visible").first).to_contain_text("baseline−5.00")
    expect(page.locator("#gallery .maps img").first).to_be_visible()
    table_2 = page.locator("#shares td[data-label='Share α: target'] b:visible")
    expect(table_2).to_have_text(["75%", "75%", "50%", "10%", "75%"])  # Table 2 is the last three
    expect(page.get_by_text("does not give this").locator("visible=true")).to_have_count(0)


def test_one_encoder_is_one_result_and_methods_that_differ_are_named(page):
    results = page.locator("#verdicts ul").first.locator("li")
    expect(results).to_have_count(3)
    expect(results.last).to_contain_text(f"RefCOCO and {LONG} (one encoder)")
    expect(results.first).to_contain_text(
        re.compile(r": yes\..*Under norm: no, the opposite", re.S)
    )
    expect(page.locator("#verdicts .badge").first).to_contain_text("depends on the method")


def test_terms_are_defined_before_the_tables_and_links_lead_somewhere(page):
    first_uses = page.evaluate(
        """() => [...document.querySelectorAll("dfn")].map((term) => {
          const before = new Range();
          before.setStart(document.body, 0), before.setEndBefore(term);
          const tables = [...document.querySelectorAll("table")];
          const earlier = tables.filter((table) => before.intersectsNode(table));
          return [term.textContent, earlier.map((own) => own.innerText).join(" ").toLowerCase()];
        })"""
    )
    terms = {term.lower() for term, _ in first_uses}
    assert terms >= {
        "referents",
        "shares",
        "chance",
        "δ",
        "α-norm",
        "head noun",
        "cider",
        "encoder",
    }
    assert [term for term, tables in first_uses if term.lower() in tables.split()] == []
    targets = {link.get_attribute("href") for link in page.locator("a[href^='#']").all()} - {"#"}
    assert len(targets) > 10 and all(page.locator(own).count() == 1 for own in targets)
    expect(page.locator("#shares")).to_contain_text("numbered as in the paper")


def test_rates_are_in_per_cent_on_the_page_and_stay_fractions_in_the_files(page, folder):
    same = page.locator("#conditions td[data-label='Same expression'] b")
    expect(same).to_have_text(["100%", "95%"])
    expect(page.locator("#shares td[data-label='Share α: target'] b").first).to_have_text("50%")
    with (folder / "tables/interventions.csv").open(encoding="utf-8") as file:
        assert [row["same_expression"] for row in csv.DictReader(file)] == ["1.0", "0.95"]


def test_every_word_and_referent_can_be_found_and_followed_across_runs(page):
    expect(page.locator("#gallery")).to_contain_text("A sample of 1 of the 40 objects")
    expect(page.locator("#referents")).to_contain_text("unfiltered")
    page.get_by_label("Search the words").fill("GIR")
    expect(column(page, "words", "Count")).to_have_text(["4", "4"])
    expect(column(page, "words", "context")).to_have_text(["40%", "40%"])
    page.get_by_role("link", name="baby-giraffe").first.click()
    expect(column(page, "referents", "Expression")).to_have_text(["baby-giraffe"] * 8)
    expect(column(page, "referents", "Expression").first).to_be_in_viewport()
    expect(column(page, "referents", "target")).to_have_text(["50%"] * 8)
    column(page, "referents", "Object").nth(1).get_by_role("link").click()
    expect(column(page, "referents", "ref_id")).to_have_text(["117", "517"])
    expect(column(page, "referents", "target")).to_have_text(["60%", "60%"])

    page.get_by_label("Search the referents").fill("")
    expect(page.locator("#referents [role=status]")).to_have_text("80 in all, 15 shown")
    page.locator("#referents").get_by_role("link", name="context").click()
    expect(column(page, "referents", "Expression").first).to_have_text("man </script>")
    page.keyboard.press("Enter")
    expect(column(page, "referents", "context").first).to_have_text("25%")
    page.locator("#referents").get_by_role("button", name="Show more").click()
    expect(column(page, "referents", "ref_id")).to_have_count(80)
    page.get_by_role("link", name="500", exact=True).click()
    shown = page.locator("#object-1")
    expect(shown).to_be_in_viewport()
    for text in ("Category: dog", "confidence 37%", "unsure what kind", "“man” is a guess", LONG):
        expect(shown).to_contain_text(text)


def test_a_ref_id_is_found_exactly(page):
    search, ref_ids = page.get_by_label("Search the referents"), column(page, "referents", "ref_id")
    for query, expected in {"ref_id:10": [], "ref_id:510": ["510"], "REF_ID: 103": ["103"]}.items():
        search.fill(query)
        expect(ref_ids).to_have_text(expected)


def test_a_words_rows_have_that_words_shares(visit, tmp_path):
    def item(number, target):
        bear = Said("teddy bear", [target, 0, 1 - target])
        return described(number, [PHRASE[0], bear], ref_id=[12, 2, 21][number])

    save_run(tmp_path / "run", [item(0, 0.9), described(1, ref_id=2), item(2, 0.6)])
    join_runs({"run": [tmp_path / "run"]}, tmp_path / "out")
    page = visit((tmp_path / "out/report.html").as_uri(), **DESK)
    targets = column(page, "referents", "target")
    expect(targets).to_have_text(["55%", "50%", "40%"])
    page.locator("#words").get_by_role("link", name="teddy bear").click()
    expect(targets).to_have_text(["90%", "60%"])
    expect(page.locator("#referents")).to_contain_text("those of the word “teddy bear” alone")
    page.get_by_label("Sort the referents").select_option("share_target:ascending")
    expect(column(page, "referents", "ref_id")).to_have_text(["21", "12"])
    page.get_by_label("Sort the referents").select_option("")
    page.get_by_label("Search the referents").fill("2")
    expect(column(page, "referents", "ref_id")).to_have_text(["2", "12", "21"])


def test_the_indexes_are_csv_too(folder):
    def rows(name):
        with (folder / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    (giraffe, _), referents = (
        (r for r in rows("words_attention") if r["word"] == "baby-giraffe"),
        rows("referents_norm"),
    )
    assert (giraffe["count"], giraffe["images"], float(giraffe["share_target"])) == ("4", "4", 0.5)
    assert len(referents) == 80 and {float(row["share_context"]) for row in referents} == {0.8}
    assert [row["ref_id"] for row in referents if row["object"] == "4"] == ["103", "503"]


def test_a_condition_has_its_sentence_examples_and_tables_in_one_section(page):
    section = page.locator("#conditions")
    expect(section).to_contain_text("With the context hidden from the model, 2 of 40 expressions")
    expect(section.locator("q")).to_have_text(
        ["man </script>", "dog sofa", "left dog sofa", "dog sofa"]
    )
    assert page.get_by_text("hide context").count() == section.get_by_text("hide context").count()


def test_changing_the_method_keeps_the_place_and_what_is_unfolded(page):
    page.get_by_text("Table 5. Shares").click()
    mark = page.get_by_role("heading", name="Word classes")
    mark.evaluate("own => own.scrollIntoView()")
    before, height = mark.bounding_box()["y"], mark.evaluate("own => own.offsetTop")
    page.get_by_label("Shares by the method").select_option("norm")
    assert abs(mark.evaluate("own => own.offsetTop") - height) > 100
    assert mark.bounding_box()["y"] == pytest.approx(before, abs=2)
    expect(page.locator("#shares details[open] [data-method=norm] table")).to_be_visible()
    expect(column(page, "words", "context").first).to_have_text("80%")


def test_on_a4_every_column_of_the_papers_tables_is_printed(page):
    tables = {
        title.text_content(): title.locator("xpath=following::table[1]")
        for title in page.locator("h3, summary").filter(has_text=re.compile(r"^Table \d")).all()
    }
    assert sorted(title[6] for title in tables) == list("12345")
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    printed = squeezed("".join(sheet.extract_text() for sheet in sheets))
    for title, table in tables.items():
        rest = printed.partition(squeezed(title))[2]
        lines = [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]
        for line in (table.locator("thead tr:last-child th").all_text_contents(), *lines):
            _, found, rest = rest.partition(squeezed("".join(line)))
            assert found, (title, line)
    (sheet,) = (own for own in sheets if "Figure 3. Dist" in own.extract_text())
    assert any(picture.image.width > 1000 for picture in sheet.images)
    # Chromium shrinks what is too wide, to a limit, and so nothing may be.
    page.set_viewport_size({"width": 703, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 703


def test_on_a_phone_each_value_is_whole_and_on_one_screen_with_its_rows_names(visit, folder):
    page = visit((folder / "report.html").as_uri(), **PHONE)
    page.evaluate("for (const own of document.querySelectorAll('details')) own.open = true")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    rows = page.locator("tbody tr:visible").evaluate_all(
        """(rows) => rows.map((row) => {
          const all = (selector, test) => [...row.querySelectorAll(selector)].every(test);
          return {
            text: row.textContent,
            height: row.offsetHeight,
            whole: all("th, td", (own) => own.scrollWidth <= own.clientWidth + 1
              && own.getBoundingClientRect().right <= innerWidth),
            named: all("th span", (own) => getComputedStyle(own).visibility === "visible"),
            labelled: all("td", (own) => getComputedStyle(own, "::before").content.includes('"')),
          };
        })"""
    )
    assert len(rows) > 100
    assert [r["text"] for r in rows if not (r["whole"] and r["named"] and r["labelled"])] == []
    assert max(row["height"] for row in rows) < 700
    # A figure is drawn at 200 dots to the inch, with labels of 8 points.
    page.locator(".figure:visible").first.click()
    scale = page.locator("#enlarged .figure").evaluate("image => image.width / image.naturalWidth")
    assert scale * 200 * 8 / 72 >= 12


def test_neighbouring_words_numbers_stand_apart(page):
    first, second = (own.bounding_box() for own in page.locator("#object-1 .word").all()[:2])
    values = page.locator("#object-1 .word").first.locator(".value")
    expect(values).to_have_text(["target80%", "location10%", "context10%"])
    assert second["x"] - first["x"] - first["width"] >= 6


@pytest.mark.parametrize("count", [2, 3, 7])
def test_long_labels_do_not_overprint_in_a_figure(tmp_path, count):
    run = save_run(tmp_path, [described(0)])
    groups = {f"{number}{LONG.upper()}": [run] for number in range(count)}
    with style.figure_style():
        figure = figures.delta_figure(groups, "attention", by_split=True)
        figure.draw_without_rendering()
    texts = [own for own in figure.findobj(Text) if "REFCOCO" in own.get_text()]
    boxes = {
        tuple(own.get_window_extent().bounds): own.get_window_extent()
        for own in texts
        if own.get_visible()
    }
    assert len(boxes) == 2 * count
    assert not any(one.overlaps(other) for one, other in combinations(boxes.values(), 2))
