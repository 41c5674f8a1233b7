"""The one real model, against stock transformers' numbers."""

import json

import pytest

from modeling_reg import load_pipeline
from modeling_reg.pipeline import RegPipeline


@pytest.mark.hub
def test_smolvlm_gives_the_golden_records(shared):
    records = json.loads((shared / "golden/vlm/expected.json").read_bytes())
    options = {"processor_options": {"do_image_splitting": False}}
    first = load_pipeline("HuggingFaceTB/SmolVLM-256M-Instruct", "cpu", prompt="views", **options)
    assert first.describer.speaker.prompt.template == records[0]["prompt"]
    assert first.describer.speaker.reordered().prompt.template == records[1]["prompt"]
    # The records' pictures were resized by torchvision, which has that filter from 0.27 on.
    near = 0.01 if first.processor.image_processor.backend == "torchvision" else 0.05
    for record in records:
        pipe = RegPipeline(
            first.model, processor=first.processor, prompt=record["prompt"], **options
        )
        item = {"image": shared / record["image"], "box": record["box"]}
        item["expression"] = record["expression"]
        (result,) = pipe([item], method="attention", hide=record["hide"])
        assert result["visible"] == record["visible"] | dict.fromkeys(record["hide"], 0)
        assert result["encoder"] is None
        for word, token in zip(result["words"], record["tokens"], strict=True):
            assert word["log_prob"] == pytest.approx(token["log_prob"], abs=near)
            assert word["shares"] == pytest.approx(token["shares"], abs=0.002)
            assert word["outside"] == pytest.approx(token["outside"], abs=0.002)
