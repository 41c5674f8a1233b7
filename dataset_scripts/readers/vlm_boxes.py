"""Boxes as vision-language models write them within a text.

A part of an answer that cannot be trusted is given as an object whose box is an `InputError`,
so that it becomes a bad row beside the answer's sound boxes.
"""

import re
from collections.abc import Iterator
from typing import Any

from dataset_scripts.readers import cells
from modeling_reg.core.errors import InputError

_WrittenBoxes = dict[str, Any]  # by title, with one box or a list of them

_BOX = "bbox_xyxy_1000"
_CUT_OFF = "The answer is cut off. Let the model write more tokens, or remove the unfinished part."
_SEVERAL_BLOCKS = (
    "The answer has boxes in more than one block, and a later one may add to an earlier one or "
    "correct it. Keep the final block alone, or join them into one."
)
_POLYGON = "Its location tokens are a polygon, not boxes. Give the answer to a task such as <OD>."

_THOUGHTS = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_FENCED = re.compile(r"```[a-zA-Z]*(.*?)(?:```|\Z)", re.DOTALL)
_NUMBER = r"-?\d+(?:\.\d+)?"
_FOUR_NUMBERS = re.compile(rf"(?<![\d.]){_NUMBER}(?:[\s()\[\]]*,[\s()\[\]]*{_NUMBER}){{3}}")
_BRACKETED = re.compile(rf"\[\s*{_NUMBER}(?:\s*,\s*{_NUMBER}){{3}}\s*\]")
_HAS_BOX = re.compile(r"""box\w*["']\s*:|<loc_?\d|<\|?(?:box|det|begin_of_box)""")
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")
_PALIGEMMA = re.compile(r"((?:<loc\d{4}>){4})(?:<seg\d+>)*([^;<]*)")
_PALIGEMMA_STEPS = 1024
_FLORENCE = re.compile(r"(?:^|(?<=>))([^<>]*)((?:<loc_\d+>)+)")
_OPEN_TOKEN = re.compile(r"<(?:l(?:o(?:c_?\d*)?)?)?\s*\Z")
# Of Qwen-VL, Qwen2-VL, InternVL, DeepSeek-VL2 and GLM. A name holds for the boxes that follow it.
_TAGGED = re.compile(
    r"<(?:ref|\|ref\||\|object_ref_start\|)>(?P<name>[^<]*)"
    r"|<(?:box|\|det\||\|box_start\||\|begin_of_box\|)>(?P<boxes>[^<]*)"
    r"(?P<end><(?:/box|\|/det\||\|box_end\||\|end_of_box\|)>)?"
)


def written_boxes(text: str) -> Any:
    """Objects that each hold boxes, whatever JSON the text is, or else the text."""
    answer = _THOUGHTS.sub("", text)  # the boxes there are drafts
    if answer.lstrip().startswith("<think"):
        return [_unreadable(_CUT_OFF)]
    if answer != text and (final := re.search(r"<answer>(.*?)(?:</answer>|\Z)", answer, re.DOTALL)):
        answer = final[1]
    if blocks := [block.strip() for block in _FENCED.findall(answer)]:
        with_boxes = {re.sub(r"\s", "", b): b for b in blocks if _HAS_BOX.search(b)}
        block = next(iter(with_boxes.values()), blocks[0])
        if with_boxes and (len(with_boxes) > 1 or _boxes_in(answer) != _boxes_in(block)):
            return [_unreadable(_SEVERAL_BLOCKS)]
        answer = block
    objects = "<" in answer and (_paligemma(answer) or _florence(answer) or _tagged(answer))
    return objects or _json(answer)


def bare_boxes(text: str) -> list[list[float]]:
    """Each four numbers in square brackets."""
    return [_numbers(box) for box in _BRACKETED.findall(text)]


def _unreadable(why: str) -> _WrittenBoxes:
    return {_BOX: InputError(why)}


def _numbers(text: str) -> list[float]:
    return [float(number) for number in re.findall(_NUMBER, text)]


def _fours(text: str) -> list[list[float]]:
    numbers = _numbers(text)
    return [numbers[start : start + 4] for start in range(0, len(numbers), 4)]


def _boxes_in(text: str) -> set[tuple[float, ...]]:
    return {tuple(_numbers(box)) for box in _FOUR_NUMBERS.findall(text)}


def _json(text: str) -> Any:
    parsed = cells.nested(text)
    is_json = isinstance(parsed, str) and text.lstrip().startswith(("[", "{"))
    if not (is_json and _HAS_BOX.search(text) and cells.has_open_bracket(text)):
        return parsed
    finished = map(cells.nested, filter(_HAS_BOX.search, _FLAT_OBJECT.findall(text)))
    return [*finished, _unreadable(_CUT_OFF)]


def _paligemma(text: str) -> list[_WrittenBoxes]:
    objects = [
        {"bbox_yxyx_1000": [n * 1000 / _PALIGEMMA_STEPS for n in _numbers(box)], "label": label}
        for box, label in _PALIGEMMA.findall(text)
    ]
    is_cut = re.search(r"<loc\d", _PALIGEMMA.sub("", text)) or (
        objects and _OPEN_TOKEN.search(text)
    )
    return [*objects, _unreadable(_CUT_OFF)] if is_cut else objects


def _florence(text: str) -> list[_WrittenBoxes]:
    objects = [item for run in _FLORENCE.finditer(text) for item in _florence_run(run)]
    is_cut = objects and _OPEN_TOKEN.search(text) and not isinstance(objects[-1][_BOX], InputError)
    return [*objects, _unreadable(_CUT_OFF)] if is_cut else objects


def _florence_run(run: re.Match[str]) -> Iterator[_WrittenBoxes]:
    """The points of a polygon lead back to the left or upwards, and so make an inverted box."""
    label, fours = run[1], _fours(run[2])
    boxes = [box for box in fours if len(box) == 4]
    is_inverted = any(x2 <= x1 or y2 <= y1 for x1, y1, x2, y2 in boxes)
    is_last = not _OPEN_TOKEN.sub("", run.string[run.end() :]).strip()
    if (is_inverted and len(fours) > 1) or "<poly>" in run.string:
        yield _unreadable(_POLYGON)
    elif boxes != fours and not (is_last and label):
        yield _unreadable(f"{_POLYGON} Or it is cut off.")
    else:
        yield from ({_BOX: box, "label": label} for box in boxes)
        yield from [_unreadable(_CUT_OFF)] * (boxes != fours)


def _tagged(text: str) -> list[_WrittenBoxes]:
    objects: list[_WrittenBoxes] = []
    for match in _TAGGED.finditer(text):
        if match["name"] is not None:
            is_cut = match.end() == len(text)
            objects.append({"sentence": match["name"], _BOX: []})
        else:
            boxes = match["boxes"].rstrip()
            is_closed = boxes.endswith((")", "]")) and not cells.has_open_bracket(boxes)
            is_cut = not (match["end"] or (is_closed and len(_numbers(boxes)) % 4 == 0))
            objects = objects or [{_BOX: []}]
            objects[-1][_BOX] += _fours(boxes)
        if is_cut:  # a name may have had further boxes, but boxes without a name stand alone
            last = objects.pop()
            if "sentence" not in last and len(last[_BOX]) > 1:
                objects.append({_BOX: last[_BOX][:-1]})
            return [*objects, _unreadable(_CUT_OFF)]
    return objects
