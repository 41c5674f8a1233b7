import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataset_scripts.readers import json_stream
from modeling_reg import InputError

values = st.recursive(
    st.none() | st.integers() | st.floats() | st.text('[]{},:"\\/#é\n', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=6,
)
layouts = st.sampled_from([None, 1])


def streamed(folder, text, block, key=None):
    (path := folder / "file.json").write_text(text, encoding="utf-8", newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "BLOCK", block)
        return list(json_stream.json_items(path, key))


@given(st.lists(values, max_size=4), values, layouts, st.integers(1, 9))
def test_items_are_those_of_json_wherever_blocks_end(tmp_path_factory, items, other, indent, block):
    folder, content = tmp_path_factory.getbasetemp(), {"a": other, "rows": items, "z": other}
    for whole, key in ((items, None), (content, "rows")):
        read = streamed(folder, json.dumps(whole, indent=indent), block, key)
        assert json.dumps(read) == json.dumps(items)  # as text, since NaN is not NaN


@given(st.lists(values, max_size=4), layouts, st.integers(1, 9), st.data())
def test_a_cut_file_is_refused_in_the_words_of_json(tmp_path_factory, items, indent, block, data):
    text = json.dumps({"rows": items, "z": 1}, indent=indent)
    text = text[: data.draw(st.integers(1, len(text) - 1))]
    with pytest.raises(ValueError) as expected:
        json.loads(text)
    with pytest.raises(InputError) as refusal:
        streamed(tmp_path_factory.getbasetemp(), text, block, "rows")
    assert f"is not valid JSON: {expected.value}. Mend" in str(refusal.value)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_comment_lines_and_fences_are_passed_over(tmp_path, end):
    lines = ["```json", "[{", "  // why", '"a": "// #"', "}]", "# more", "[2]", "```", "\x1a"]
    for block in range(9, 30):
        assert streamed(tmp_path, end.join(lines), block) == [{"a": "// #"}, 2]


def test_objects_in_a_row_with_an_id_are_not_taken_for_coco(table, read):
    rows = [{"id": n, "image": "a.jpg", "x": n, "y": 2, "w": 9, "h": 9} for n in (1, 2)]
    path = table("\n".join(json.dumps(row, indent=1) for row in rows), "rows.json")
    assert [row["ref_id"] for row in read(path)] == [1, 2]
