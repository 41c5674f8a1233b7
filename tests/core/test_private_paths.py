"""What counts as a path, in a cell and within a text."""

import pytest

from modeling_reg.core.private_paths import anonymous, text_without_folders


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("see /home/alice/x.txt and/or y", "see x.txt and/or y"),
        ("as /nas/O'Neil, Ann/photos (1)/a.jpg: 3/4 fit.", "as a.jpg: 3/4 fit."),
        (r"from 'C:\\Users\\ann b\\a.jpg' or \\nas\ann\b.jpg.", "from 'a.jpg' or b.jpg."),
        ("in zip://day/a.jpg::/home/j.doe/all.zip", "in a.jpg::all.zip"),
        ("path:/home/ann/a.txt or ~/ann/b", "path:a.txt or b"),
        ("in /home/ann/run, as https://x.org/home/a.jpg", "in run, as https://x.org/home/a.jpg"),
        *[(same, same) for same in ("/m/01g317", "a / b", "data/ann/a.jpg", "s3://data/a/b.jpg")],
    ],
)
def test_a_text_loses_its_folders_and_nothing_else(text, left):
    assert text_without_folders(text) == left


def test_values_that_differed_still_do_and_are_not_changed_twice():
    cells = ["/home/ann/a", "/home/ann/a/", "/home/bo/a", "at /home/ann/a", "at /home/bo/a", "a", 1]
    cleaned = anonymous(cells)
    assert len(set(cleaned)) == len(cells)
    assert "home" not in str(cleaned) and cleaned[0].endswith("/a") and cleaned[-2:] == ["a", 1]
    assert anonymous(cleaned) == cleaned
