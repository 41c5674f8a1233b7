"""The files of other tools in the shared inputs, each against its stated result."""

import json

import pytest

from dataset_scripts import load_referents
from modeling_reg.core.errors import InputError


# The further cases of more-boxes are formats that are not read, and may be refused for any cause.
@pytest.mark.parametrize("kind", ["boxes", "more-boxes"])
def test_every_shared_case_is_read_rightly_or_refused_with_the_remedy(shared, kind):
    folder = shared / "inputs"
    for line in (folder / kind / "expected.jsonl").read_bytes().splitlines():
        case = json.loads(line)
        try:
            data = folder / kind / case["data"]
            rows = load_referents(data, images=folder / "images", **case.get("options", {}))
        except InputError as error:
            cause = str(error).replace(str(data), "")
            assert case.get("or_refusal_naming", "\0") in cause, case["data"]
            continue
        assert rows["bbox"][:] == [pytest.approx(box, abs=1.5) for box in case["boxes"]], case
        found = {
            "sentences": rows["sentences"][:],
            "categories": rows["category"][:],
            "objects": [len(objects) for objects in rows["objects"]],
        }
        assert {key: case.get(key, value) for key, value in found.items()} == found, case
