import json

import pytest

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.run import train


@pytest.fixture
def run(tmp_path):
    """Trains `tiny` for a few steps, and gives its folder."""

    def run(output="run", **options):
        values = {"data": "scenes:6", "preset": "tiny", "epochs": 2, "batch_size": 10} | options
        train(TrainOptions(output=tmp_path / output, **values))
        return tmp_path / output

    return run


@pytest.fixture
def table(tmp_path):
    """Writes scenes as a user's own table, which names no splits."""

    def table(name="own", pictures=5, reword=lambda sentences: sentences):
        lines = []
        for row in scene_referents("train", pictures):
            image = f"{row['image_id']}.png"
            (tmp_path / image).write_bytes(row["image"]["bytes"])
            line = {"image": image, "bbox": row["bbox"], "sentences": reword(row["sentences"])}
            lines.append(json.dumps(line))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
        return str(tmp_path / f"{name}.jsonl")

    return table
