import json

from dataset_scripts.spec import DataSpec
from modeling_reg.jobs.generate import generate_file
from modeling_reg.jobs.options import GenerateOptions, ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.speakers.options import SpeakerOptions


def test_scores_on_training_images_are_not_passed_off_as_held_out(scenes_folder, tmp_path):
    spec, output = DataSpec("scenes:2", splits=("train", "val")), tmp_path / "said.jsonl"
    generate_file(GenerateOptions(output=output, data=spec, speaker=SpeakerOptions(scenes_folder)))
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert all(("in_training" in row["flags"]) == (row["split"] == "train") for row in rows)
    for split, warned in (("train", True), ("val", False)):
        notes = score_file(
            output, ScoreOptions(DataSpec("scenes:2", splits=(split,)), meteor=False)
        )["notes"]
        assert any("not held-out" in note for note in notes) == warned
