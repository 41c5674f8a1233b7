import re

import pytest

from modeling_reg.checkpoints.loading import load_checkpoint


@pytest.mark.parametrize("part", ["model", "config", "processor", "image_processor"])
def test_each_part_saves_all_the_code_that_it_imports(untrained_folder, tmp_path, part):
    model, processor = load_checkpoint(str(untrained_folder))
    parts = {"model": model, "config": model.config, "processor": processor}
    (parts | {"image_processor": processor.image_processor})[part].save_pretrained(tmp_path)
    code = "".join(file.read_text(encoding="utf-8") for file in tmp_path.glob("*.py"))
    siblings = set(re.findall(r"^from \.(\w+) import", code, re.MULTILINE))
    assert {"errors", "boxes"} <= siblings <= {file.stem for file in tmp_path.iterdir()}
    assert not re.search(r"^\s*(from|import) modeling_reg\b", code, re.MULTILINE)


def test_a_json_file_alone_leaves_the_users_code_as_it_is(untrained_folder, tmp_path):
    code = "from modeling_reg.core.errors import InputError\n"
    (tmp_path / "encoder.py").write_text(code)
    load_checkpoint(str(untrained_folder))[0].config.to_json_file(tmp_path / "mine.json")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["encoder.py", "mine.json"]
    assert (tmp_path / "encoder.py").read_text() == code
