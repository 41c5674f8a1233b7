import pytest

from modeling_reg.core.errors import InputError
from modeling_reg.text.word_lists import read_word_classes


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.yaml", "odd: [On, no, 15, null, café]", "utf-8"),
        ("a.yaml", "odd:\r\n- on\r\n- no\r\n- 15\r\n- null\r\n- café\r\n", "utf-8-sig"),
        ("a.yaml", "odd: [on, no, 15, null, café]", "utf-16"),
        ("a.json", '{\n\t"odd": ["on", "no", 15, "null", "café"]}', "utf-8-sig"),
    ],
)
def test_every_word_stays_text(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_word_classes(tmp_path / name) == {"odd": ["15", "café", "no", "null", "on"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no word classes"),
        (b"size: big", "'size' is not a list"),
        (b"size: [big small]", "'big small' .* not a single word"),
        (b"size: [big", "not YAML"),
        (b"size: [caf\xe9]", "UTF-8"),
        (None, "no file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "classes.yaml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_word_classes(tmp_path / "classes.yaml")
