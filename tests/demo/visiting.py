"""What a visitor does on the page, and the library's own answer to hold it against."""

from playwright.sync_api import expect

from dataset_scripts.builtin.examples import EXAMPLES
from modeling_reg.inference.settings import Settings

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
COFFEE = EXAMPLES["coffee"].path  # 600 x 400
ON_COFFEE = "?example=coffee"


def drag(page, start, end, touch=False):
    """Between two places on the photograph, given as fractions of its sides."""
    page.locator("#stage").scroll_into_view_if_needed()
    frame = page.locator("#stage").bounding_box()
    first, last = (
        {"x": frame["x"] + x * frame["width"], "y": frame["y"] + y * frame["height"]}
        for x, y in (start, end)
    )
    if touch:
        fingers = page.context.new_cdp_session(page)
        for kind, points in (("touchStart", [first]), ("touchMove", [last]), ("touchEnd", [])):
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    else:
        page.mouse.move(**first)
        page.mouse.down()
        page.mouse.move(**last, steps=3)
        page.mouse.up()


def described_box(page):
    """The box in the number fields, once the answer for that very box has come."""
    expect(page.locator("#said")).to_be_visible()
    return [float(field.input_value()) for field in page.locator("#numbers input").all()]


def overflowing(page):
    """What reaches past the window's right edge."""
    return page.locator("#columns *").evaluate_all(
        """(nodes, width) => nodes.filter((node) => node.getBoundingClientRect().right > width)
            .map((node) => node.outerHTML.slice(0, 80))""",
        page.viewport_size["width"],
    )


def heat(page):
    return [picture.get_attribute("src") for picture in page.locator(".heat").all()]


def expect_shares(page, shares):
    expect(page.locator(".shares b")).to_have_text([f"{share:.0%}" for share in shares])


def expect_values(page, result, word):
    values = (*result.signed[word], result.baseline[word])
    texts = [f"{value:+z.2f}".replace("-", "−") for value in values]
    expect(page.locator(".values b")).to_have_text(texts)


def answer(describer, image, box, method="attention", **settings):
    row = {"image": image, "bbox": box}
    description = describer.describe([row], Settings((method,), **settings))[0]
    return description, description.attributions[method]


def choose(page, label, option):
    page.get_by_label(label, exact=True).select_option(option)


def upload(page, name, content):
    with page.expect_file_chooser() as chooser:
        page.locator("#choose-file").click()
    chooser.value.set_files({"name": name, "mimeType": "image/jpeg", "buffer": content})


def enter(field, text):
    field.fill(str(text))
    field.press("Enter")


def number(page, name):
    return page.locator(f"#numbers [name={name}]")


def add_by_keys(page, button, box):
    page.get_by_role("button", name=button).press("Enter")
    for value, key in zip(box, ("Tab", "Tab", "Tab", "Enter"), strict=True):
        page.keyboard.type(str(value))
        page.keyboard.press(key)


def numbers_in(value):
    if isinstance(value, dict | list):
        return [
            n
            for part in (value.values() if isinstance(value, dict) else value)
            for n in numbers_in(part)
        ]
    return [value]


def downloaded(page, kind, panel=0):
    with page.expect_download() as download:
        page.locator(f".download[value={kind}]").nth(panel).click()
    return download.value.path().read_bytes()
