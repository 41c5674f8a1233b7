"""A vision-language model's answers about a.jpg, 200 by 100, as they really come."""

import json

import pytest

from modeling_reg.core.errors import InputError

CAT = pytest.approx([10, 20, 50, 40], abs=0.2)
FINAL = json.dumps([{"box_2d": [200, 50, 600, 300], "label": "cat"}])
DRAFT = json.dumps([{"box_2d": [50, 600, 950, 950], "label": "cat"}])
TAGGED, FLORENCE = (
    "<ref>cat</ref><box>(50,200),(300,600)</box>",
    "<loc_50><loc_200><loc_300><loc_600>",
)


def fenced(text):
    return f"```json\n{text}\n```"


@pytest.fixture
def boxes(table, read):
    def of(answer, **options):
        rows = read(table([{"image": "a.jpg", "response": answer}]), **options)
        return [row["bbox"] for row in rows]

    return of


@pytest.mark.parametrize(
    "answer",
    [
        f"<think>Perhaps {fenced(DRAFT)}</think>{fenced(FINAL)}",
        f"Perhaps <box>(600,50),(950,950)</box>.</think><answer>{TAGGED}</answer>",
        f"```python\nfind('cat')\n```\n{fenced(FINAL)}",
        f"{fenced(FINAL)} Once more: {fenced(FINAL)}",
        fenced(FINAL).removesuffix("```"),
        TAGGED.removesuffix("</box>"),
    ],
)
def test_the_final_answer_alone_is_read(boxes, answer):
    assert boxes(answer) == [CAT]


@pytest.mark.parametrize("last", [fenced(FINAL), FINAL, TAGGED])
def test_boxes_in_several_blocks_are_refused(boxes, last):
    with pytest.raises(InputError, match="more than one block"):
        boxes(f"{fenced(DRAFT)} No, rather: {last}", skip_bad=True)


@pytest.mark.parametrize(
    "answer",
    [
        f"{TAGGED}<ref>dog</ref><box>(600,50),(950,95",
        f"{TAGGED}<ref>dogs</ref><box>[[600, 50, 950, 950], [1",
        f"{TAGGED}<ref>do",
        "<box>[[50, 200, 300, 600], [600, 50, 950, 95",
        f'```json\n{FINAL[:-1]}, {{"box_2d": [50, 600, 950, 9',
        f"cat{FLORENCE}dog<loc_600><loc_50><loc_950><loc_9",
        "<loc0205><loc0051><loc0614><loc0307> cat ; <loc0051><loc0614>",
    ],
)
def test_the_end_of_an_answer_that_was_cut_off_is_a_bad_row(boxes, answer):
    with pytest.raises(InputError, match="box 2: The answer is cut off"):
        boxes(answer)
    assert boxes(answer, skip_bad=True) == [CAT]


def test_a_thought_that_never_ends_gives_no_box(boxes):
    with pytest.raises(InputError, match="cut off"):
        boxes(f"<think>Perhaps {TAGGED}", skip_bad=True)


def test_a_polygon_is_not_taken_for_boxes(boxes):
    with pytest.raises(InputError, match="polygon"):
        boxes(f"<s>{FLORENCE}<loc_200><loc_700><loc_20><loc_300></s>", skip_bad=True)


def test_qwen_s_pixels_are_not_taken_for_the_original_s(table, read, photo, tmp_path):
    photo(tmp_path / "wide.jpg", size=(2000, 100))
    path = table([{"image": "wide.jpg", "bbox_2d": [1100, 20, 1300, 60]}])
    with pytest.raises(InputError, match=r"resized copy.*--box-format xyxy\."):
        read(path)
    assert read(path, box_format="xyxy")[0]["bbox"] == [1100, 20, 200, 40]
    with pytest.raises(InputError, match="resized copy"):  # a small picture is enlarged
        read(table([{"image": "a.jpg", "bbox_2d": [100, 50, 400, 300]}]))
