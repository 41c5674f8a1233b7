import json
import pickle
import runpy

import numpy as np
import pytest
import torch

from modeling_reg import InputError
from modeling_reg.checkpoints.convert import convert, read_weights, rename
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings


@pytest.fixture(scope="module")
def converted(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    script = runpy.run_path(shared / "golden/original_model/make_checkpoint.py")
    script["main"](str(folder / "authors.pth"))
    convert(folder / "authors.pth", folder / "model")
    (folder / "authors.pth").unlink()
    return load_speaker(folder / "model", "cpu")


@pytest.fixture(scope="module")
def cases(shared):
    cases = json.loads((shared / "golden/original_model/expected.json").read_text())
    images = shared / "data/refcoco-mini/images/train2014"
    return [case | {"image": images / case["image"], "bbox": case["box"]} for case in cases]


def close(actual, expected, tolerance):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance, rtol=0)


@pytest.mark.hub
def test_the_paper_model_has_the_published_size(converted):
    assert sum(p.numel() for p in converted.model.parameters()) == 84_182_778


@pytest.mark.hub
@torch.no_grad()
def test_inputs_logits_and_attentions_match_the_authors_code(converted, cases):
    layout = converted.model.config.layout
    for case in cases:
        inputs = converted.processor([case["image"]], [case["box"]], return_tensors="pt")
        close(inputs.location[0], case["location"], 1e-5)
        close(inputs.pixel_values[0].mean((1, 2)), case["target_channel_means"], 5e-5)
        close(inputs.context_pixel_values[0].mean((1, 2)), case["context_channel_means"], 5e-5)
        for name in ("target", "context"):
            (grid,) = layout[name].cells(inputs.visible[0].numpy())
            assert ["".join(".#"[int(v)] for v in row) for row in grid] == case[f"{name}_visible"]

        ids = torch.tensor([case["decoder_input_ids"]])
        out = converted.model(**inputs, decoder_input_ids=ids, output_attentions=True)
        encoder = layout.shares(torch.cat(out.encoder_attentions)).mean(1)
        close(encoder[:, inputs.visible[0]].mean(1), case["encoder"]["exact_by_layer"], 1e-3)
        cross = layout.shares(torch.cat(out.cross_attentions)).mean(1)
        for index, step in enumerate(case["steps"]):
            top = out.logits[0, index].topk(5)
            assert top.indices.tolist() == step["top_ids"]
            close(top.values, step["top_logits"], 5e-3)
            close(cross[:, index], step["exact_by_layer"], 1e-3)


@pytest.mark.hub
@pytest.mark.parametrize("protocol", ["default", "original"])
def test_readouts_match_the_authors_code(converted, cases, protocol):
    decode = converted.processor.tokenizer.decode
    texts = [[decode(case["decoder_input_ids"][1:])] for case in cases]
    results = Describer(converted).explain(cases, texts, Settings(protocol=protocol))
    for case, (description,) in zip(cases, results, strict=True):
        result = description.attributions["attention"]
        if protocol == "original":
            close(result.encoder.shares[0], case["encoder"]["original"], 1e-3)
            close(result.decoder.shares, [step["original"] for step in case["steps"]], 1e-3)
        else:
            close(result.encoder.layer_shares[0], case["encoder"]["exact_by_layer"], 1e-3)
            close(result.decoder.layer_shares, [s["exact_by_layer"] for s in case["steps"]], 1e-3)


def test_joined_projections_are_split_into_query_key_and_value():
    name = "transformer.decoder.layers.3.tgt_src_cross_attn.sublayer.in_proj_bias"
    renamed = rename({name: torch.arange(3.0)})
    assert {key: value.item() for key, value in renamed.items()} == {
        f"decoder.layers.3.cross_attn.{part}_proj.bias": index for index, part in enumerate("qkv")
    }


def test_a_numpy_scalar_beside_the_weights_is_allowed(tmp_path):
    content = {"model_state_dict": {"module.a": torch.ones(1)}, "cider_score": np.float64(1)}
    torch.save(content, tmp_path / "a.pth")
    assert list(read_weights(tmp_path / "a.pth")) == ["a"]


def test_a_file_that_would_run_code_is_refused_unexecuted(tmp_path):
    marker = tmp_path / "ran"

    class Payload:
        def __reduce__(self):
            return marker.touch, ()

    (tmp_path / "a.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(InputError, match="was not loaded"):
        read_weights(tmp_path / "a.pth")
    assert not marker.exists()


@pytest.mark.hub
def test_another_architecture_is_refused_and_leaves_nothing(tmp_path):
    torch.save({"model_state_dict": {"loc_proj.bias": torch.ones(3)}}, tmp_path / "a.pth")
    with pytest.raises(InputError, match="not the paper's model"):
        convert(tmp_path / "a.pth", tmp_path / "out")
    assert not (tmp_path / "out").exists()
