import json

import numpy as np
import pytest
import torch
import transformers

from dataset_scripts.builtin.scenes import scene_referents
from modeling_reg import InputError, load_pipeline
from modeling_reg.checkpoints.loading import bert_tokenizer
from modeling_reg.pipeline import RegPipeline
from modeling_reg.speakers.reg.decoding import tokenized_from_ids, tokenized_from_text
from modeling_reg.training.reg.presets import new_model

ITEMS = [{"image": row["image"], "box": row["bbox"]} for row in scene_referents("val", 1)][:5]


@pytest.fixture(scope="module")
def pipe(untrained_folder):
    return load_pipeline(untrained_folder, max_new_tokens=4)


def shares(result):
    return np.array([list(word["shares"].values()) for word in result["words"]])


def test_results_have_the_documented_form(pipe):
    (result,) = json.loads(json.dumps(pipe(ITEMS[0]), allow_nan=False))
    assert isinstance(pipe, transformers.Pipeline)
    assert result["box"] == ITEMS[0]["box"]
    assert result["expression"].split() == [w["word"] for w in result["words"] if not w["is_end"]]
    assert result["log_prob"] == pytest.approx(sum(word["log_prob"] for word in result["words"]))
    visible = result["visible"]
    assert result["chance"]["shares"]["location"] == pytest.approx(5 / sum(visible.values()))
    assert shares(result).sum(1) == pytest.approx(1)
    assert set(result["encoder"]) == {"shares", "shares_norm", "delta"}


def test_batch_size_changes_nothing(pipe):
    noise = {"target": 0.5}
    for alone, together in zip(
        pipe(ITEMS, batch_size=1, noise=noise), pipe(ITEMS, batch_size=4, noise=noise), strict=True
    ):
        assert alone["expression"] == together["expression"]
        assert shares(alone) == pytest.approx(shares(together), abs=1e-5)
    assert pipe(ITEMS[0], noise=noise)[0]["log_prob"] != pipe(ITEMS[0])[0]["log_prob"]


@torch.no_grad()
def test_beam_readouts_belong_to_the_returned_words(pipe):
    results = pipe(ITEMS, num_beams=4)
    assert [r["expression"] for r in results] != [r["expression"] for r in pipe(ITEMS)]
    for item, result in zip(ITEMS, results, strict=True):
        inputs = pipe.processor(
            [item["image"]], [item["box"]], text=[result["expression"]], return_tensors="pt"
        )
        out, count = pipe.model(**inputs, output_attentions=True), len(result["words"])
        weights = torch.cat(out.cross_attentions).mean((0, 1))[:count]
        assert shares(result) == pytest.approx(pipe.model.config.layout.shares(weights), abs=1e-5)
        log_probs = out.logits[0].log_softmax(-1).gather(1, inputs.labels.T)[:count]
        assert result["log_prob"] == pytest.approx(log_probs.sum().item(), abs=1e-4)


def test_a_given_expression_is_read_out_as_typed(pipe):
    typed, generated = pipe([ITEMS[0] | {"expression": "Red  zebra"}, ITEMS[1]])
    assert [word["word"] for word in typed["words"]] == ["Red", "zebra", ""]
    assert typed["flags"] == ["no_partition_dropout", "unknown_words"]
    assert generated == pipe(ITEMS[1])[0]


def test_a_hidden_partition_gets_nothing_and_is_flagged(pipe):
    (result,) = pipe(ITEMS[0], hide="context")
    assert not shares(result)[:, 2].any()
    assert "no_partition_dropout" in result["flags"]


def test_the_task_is_registered_and_a_saved_pipeline_is_whole(pipe, tmp_path):
    pipe.save_pretrained(tmp_path)
    again = transformers.pipeline("referring-expression-generation", model=str(tmp_path))
    assert again(ITEMS, max_new_tokens=4) == pipe(ITEMS)


def test_the_task_alone_gives_the_default_model(pipe, untrained_folder, monkeypatch):
    monkeypatch.setattr("modeling_reg.pipeline.locate", {None: str(untrained_folder)}.get)
    default = transformers.pipeline("referring-expression-generation")
    assert default(ITEMS, max_new_tokens=4) == pipe(ITEMS)


def test_generate_takes_max_new_tokens_without_a_warning(pipe, monkeypatch, recwarn):
    warned, logger = [], transformers.generation.utils.logger
    for name in ("warning", "warning_once"):
        monkeypatch.setattr(logger, name, warned.append)
    inputs = pipe.processor(images=[ITEMS[0]["image"]], boxes=[[1, 1, 9, 9]], return_tensors="pt")
    for own in ({"max_new_tokens": 3, "min_new_tokens": 3}, {}):
        ids = pipe.model.generate(**inputs, **own)
        assert ids.shape[1] == 4 if own else ids.shape[1] <= 21
    assert not [text for text in [*warned, *map(str, recwarn)] if "max_length" in text]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lime"}, "Choose from: both, attention"),
        ({"style": "poetry"}, "Choose from: scenes"),
        ({"layers": [2]}, "0 to 1"),
        ({"hide": "sky"}, "no partition 'sky'"),
        ({"noise": {"target": 2}}, "from 0 to 1"),
        ({"max_new_tokens": 500}, "between 1 and 128"),
        ({"max_new_tokens": "5"}, "a whole number from 1"),
        ({"max_new_tokens": 0}, "a whole number from 1"),
        ({"layers": "last"}, r"as in layers=\[0, 1\]"),
        ({"noise": {"target": "much"}}, "as in noise="),
        ({"hide": [None]}, "as in hide="),
        ({"method": "all"}, "Unknown method"),
        ({"colour": 1}, "Unknown option"),
    ],
)
def test_bad_options_name_the_remedy(pipe, options, message):
    with pytest.raises(InputError, match=message):
        pipe(ITEMS, **options)


def test_options_may_be_numpys_and_a_seed_negative(pipe):
    given = {
        "layers": np.array([1]),
        "max_new_tokens": np.int64(3),
        "noise": {"target": np.float32(0.5)},
    }
    plain = {"layers": 1, "max_new_tokens": 3, "noise": {"target": 0.5}}
    assert pipe(ITEMS[0], seed=-1, **given) == pipe(ITEMS[0], seed=-1, **plain)


@pytest.mark.hub
def test_sub_word_tokens_form_one_word():
    _, processor = new_model("tiny")
    processor.tokenizer = bert_tokenizer()
    given = tokenized_from_text("left giraffe", processor)
    assert given.tokens == [slice(0, 1), slice(1, 4), slice(4, 5)]
    assert tokenized_from_ids(given.ids, processor.tokenizer) == given


def test_a_model_left_in_training_mode_is_described_without_dropout():
    model, processor = new_model("tiny", ["red ring"], changes={"dropout": 0.5})
    pipe = RegPipeline(model, processor=processor, max_new_tokens=3)
    before = pipe(ITEMS[0])
    model.train()
    assert pipe(ITEMS[0]) == before
    assert model.training


def test_layers_that_the_encoder_lacks_are_flagged(pipe):
    flags = [pipe(ITEMS[0], layers=layer)[0]["flags"] for layer in (0, 1)]
    assert ["layers_not_applied" in own for own in flags] == [False, True]


@pytest.mark.parametrize("device", [-1, torch.device("cpu")])
def test_devices_are_named_as_in_transformers(untrained_folder, device):
    assert load_pipeline(untrained_folder, device=device).device.type == "cpu"
