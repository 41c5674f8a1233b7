import pytest

from modeling_reg.core.errors import InputError
from modeling_reg.core.hub import fetching


def test_a_failure_says_whether_the_name_is_a_folder_here(tmp_path):
    for name, is_missing in ("runs/none", True), ("x" * 300, True), (str(tmp_path), False):
        with pytest.raises(InputError, match="its cause") as caught, fetching(name):
            raise OSError("its cause")
        assert ("no such folder" in str(caught.value)) == is_missing
