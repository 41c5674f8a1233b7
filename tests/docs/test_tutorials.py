"""A tutorial's code is run from top to bottom, and must print the `text` block that follows it."""

import re
import shlex
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parents[2] / "docs/tutorials"
BLOCK = re.compile(r"^(<!-- not run.*?-->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"[+-]?\d+(?:\.\d*)?")


def begins_alike(shown, printed):
    """But for bars, spaces, and the last digit of decimals and percentages, which CPUs move."""
    shown, printed = (re.sub(r"[█░▒\s]+", " ", line) for line in (shown, printed))
    wording, actual = (NUMBER.sub("#", line).replace(" ", "") for line in (shown, printed))
    return actual.startswith(wording) and all(
        abs(float(a[0]) - float(b[0])) <= 1.5 * last_digit(a)
        for a, b in zip(NUMBER.finditer(shown), NUMBER.finditer(printed), strict=False)
    )


def last_digit(number):
    if "." in number[0]:
        return 0.1 ** max(1, len(number[0].partition(".")[2]))
    return number.string.startswith("%", number.end())


@pytest.mark.parametrize(
    ("printed", "is_alike"),
    [
        ("left ██░ +1.21 41% of 3 and more", True),
        ("left +1.23 40% of 3", False),
        ("left -1.20 40% of 3", False),
        ("left +1.20 40% of 4", False),
        ("right +1.20 40% of 3", False),
    ],
)
def test_only_the_last_digit_may_differ(printed, is_alike):
    assert begins_alike("left  ███  +1.20  40% of 3", printed) == is_alike


@pytest.mark.hub
@pytest.mark.parametrize("page", sorted(TUTORIALS.glob("*.md")), ids=lambda page: page.stem)
def test_a_tutorial_prints_what_it_shows(
    page, refexp, capsys, caplog, shared, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("refcoco").symlink_to(shared / "data/refcoco-mini")  # in place of the download
    variables, printed, compared = {}, "", 0
    for is_skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if is_skipped:
            continue
        if language == "python":
            capsys.readouterr()
            exec(code, variables)
            printed = capsys.readouterr().out
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.replace("\\\n", "").splitlines()):
                run = refexp(*arguments)
                assert (program, run.status) == ("refexp", 0), run.said
                printed = "\n".join([run.out, *caplog.messages])
        else:
            lines = iter(printed.splitlines())
            for shown in code.splitlines():
                assert any(begins_alike(shown, line) for line in lines), f"{shown}\n\n{printed}"
                compared += 1
    assert compared
