"""A change in one file of a copy of the package reaches all that depends on it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

USE_THE_OPTION = """
import json, sys
from typer.main import get_command
from typer.testing import CliRunner
from modeling_reg import InputError, load_pipeline
from modeling_reg.cli.app import build_app
from modeling_reg.demo.controls import controls
from dataset_scripts.builtin.examples import referents_in

model, app, found = sys.argv[1], build_app(), {}
found["flags"] = {
    name: [flag.help, flag.min, flag.max]
    for name, command in get_command(app).commands.items()
    for flag in command.params
    if "--min-new-tokens" in flag.opts
}
arguments = ["describe", "examples:coffee", "--model", model, "--json", "--min-new-tokens", "9"]
found["command"] = json.loads(CliRunner().invoke(app, arguments).stdout)[0]["expression"]
pipe, row = load_pipeline(model), referents_in("coffee")[0]
found["pipeline"] = [pipe(row, min_new_tokens=n)[0]["expression"] for n in (None, 9)]
try:
    pipe(row, min_new_tokens=13)
except InputError as error:
    found["refusal"] = str(error)
found["field"] = [controls()["labels"]["min_new_tokens"], controls()["tuning"]["greedy"]]
print(json.dumps(found))
"""


@pytest.fixture
def in_a_copy(tmp_path):
    for package in ("modeling_reg", "dataset_scripts"):
        shutil.copytree(
            ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("bundled*")
        )

    def run(program, *arguments):
        command = [sys.executable, "-c", program, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.processes
def test_a_new_decoding_option_is_added_in_one_file(in_a_copy, tmp_path, frozen):
    file = tmp_path / "modeling_reg/decoding/settings.py"
    field = 'min_new_tokens: Annotated[int | None, Option("Shortest.", low=0, high=12)] = None'
    text = file.read_text(encoding="utf-8").replace(
        '"Greedy", {}', '"Greedy", {"min_new_tokens": 0}'
    )
    file.write_text(
        text.replace("    def __post_init__", f"    {field}\n    def __post_init__"), "utf-8"
    )

    found = json.loads(in_a_copy(USE_THE_OPTION, frozen / "checkpoint"))
    assert found["flags"] == {
        name: ["Shortest.", 0, 12] for name in ("describe", "generate", "analyze")
    }
    plain, longer = found["pipeline"]
    assert len(plain.split()) < 9 <= len(longer.split())
    assert found["command"] == longer
    assert "a whole number from 0 to 12" in found["refusal"]
    label, numbers = found["field"]
    assert [label, *map(numbers["min_new_tokens"].get, ("min", "max"))] == ["Shortest.", 0, 12]


def test_a_mended_reader_in_any_folder_is_not_answered_from_the_cache(in_a_copy, tmp_path):
    program = "from modeling_reg.core.cache import code_digest; print(code_digest())"
    keys = [in_a_copy(program), in_a_copy(program)]
    for name in ("dataset_scripts/readers/coco.py", "modeling_reg/core/boxes.py"):
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write("# mended\n")
        keys.append(in_a_copy(program))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
