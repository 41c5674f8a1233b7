import json
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from modeling_reg import InputError, RegConfig, RegForConditionalGeneration, RegProcessor
from modeling_reg.checkpoints.loading import assemble, load_checkpoint
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.training.reg.presets import new_model
from modeling_reg.training.reg.vocabulary import word_tokenizer

WORDS = ["left red circle next to a cross top blue ring"]
BOXES = [[5, 8, 30, 12], [20.4, 3.5, 11, 40], [0, 0, 80, 50]]
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 80, 3), dtype=np.uint8))
SHAPES = {
    "tiny": {},
    "no context": {"partitions": ["target", "location"]},
    "location only": {"partitions": ["location"]},
    "layer-wise": {"encoder_layers": 2, "layerwise_connections": True},
    "resnet": {"backbone": "timm/resnet10t", "grid_size": 3, "learned_positions": False},
    "timm vit": {"backbone": "timm/test_vit", "backbone_options": {"img_size": 48}, "grid_size": 3},
}


def build(**changes):
    torch.manual_seed(0)
    model, processor = new_model(
        "tiny", WORDS, styles=["a", "b"], changes=changes, pretrained=False
    )
    return model.eval(), processor


@pytest.fixture(params=SHAPES)
def pair(request):
    return build(**SHAPES[request.param])


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def inputs_for(processor, boxes=BOXES, **more):
    return processor(images=[IMAGE] * len(boxes), boxes=boxes, return_tensors="pt", **more)


def assert_saving_keeps_logits(model, processor, folder):
    save_checkpoint(folder, model, processor, card="")
    loaded = AutoModelForImageTextToText.from_pretrained(folder)
    reloaded = AutoProcessor.from_pretrained(folder)
    assert (type(loaded), type(reloaded)) == (RegForConditionalGeneration, RegProcessor)
    more = {"text": ["red ring"] * 3, "style": "b"}
    before = model(**inputs_for(processor, **more)).logits
    assert torch.equal(loaded(**inputs_for(reloaded, **more)).logits, before)


def test_save_and_load_give_identical_logits(pair, tmp_path):
    assert_saving_keeps_logits(*pair, tmp_path)


def test_a_dinov2_model_survives_saving(tmp_path):
    network = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = RegConfig(
        backbone_type="dinov2", backbone_options=network, image_size=56, grid_size=2, colour_bins=2,
        hidden_size=16, intermediate_size=16, styles=["a", "b"],
    )  # fmt: skip
    model, processor = assemble(config, word_tokenizer(WORDS))
    assert_saving_keeps_logits(model.eval(), processor, tmp_path)


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_generation_equals_uncached(pair, beams):
    model, processor = pair
    options = {"num_beams": beams, "max_length": 7, "min_length": 7, "output_logits": True}
    cached, uncached = (
        model.generate(
            **inputs_for(processor, style="b"),
            use_cache=use,
            return_dict_in_generate=True,
            **options,
        )
        for use in (True, False)
    )
    assert torch.equal(cached.sequences, uncached.sequences)
    torch.testing.assert_close(cached.logits, uncached.logits, atol=1e-4, rtol=0)


def test_a_batch_equals_its_items_alone(pair):
    model, processor = pair
    texts = ["red ring", "left blue circle next to a cross", "top"]
    together = model(**inputs_for(processor, text=texts)).logits
    for row, box, text in zip(together, BOXES, texts, strict=True):
        alone = model(**inputs_for(processor, [box], text=[text])).logits[0]
        torch.testing.assert_close(row[: len(alone)], alone, atol=1e-4, rtol=0)


def test_one_encoding_for_all_sentences_equals_one_each():
    model, processor = build()
    grouped = inputs_for(processor, BOXES[:2], text=[["red", "top ring"], "blue"], style=["a", "b"])
    repeated = inputs_for(
        processor, [BOXES[0], *BOXES[:2]], text=["red", "top ring", "blue"], style=["a", "a", "b"]
    )
    assert len(grouped.pixel_values) == 2
    torch.testing.assert_close(model(**grouped).loss, model(**repeated).loss)


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_hidden_tokens_get_exactly_zero(untrained_folder, implementation):
    model = RegForConditionalGeneration.from_pretrained(
        untrained_folder, attn_implementation=implementation
    )
    inputs = inputs_for(RegProcessor.from_pretrained(untrained_folder), text=["red"] * 3)
    out = model(**inputs, output_attentions=True)
    assert (len(out.encoder_attentions), len(out.cross_attentions)) == (1, 2)
    assert not inputs.visible.all()
    for weights in (*out.encoder_attentions, *out.cross_attentions):
        assert not (weights * ~inputs.visible[:, None, None]).any()
        torch.testing.assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
    torch.testing.assert_close(out.logits, model(**inputs).logits, atol=1e-5, rtol=0)


def test_a_box_over_the_whole_image_leaves_the_context_empty():
    model, processor = build()
    inputs = inputs_for(processor, BOXES[2:], text=["red"])
    out = model(**inputs, output_attentions=True)
    assert out.logits.isfinite().all()
    assert not model.config.layout.shares(out.cross_attentions[-1])[..., 2].any()


@pytest.mark.parametrize("attentions", [False, True])
def test_with_nothing_visible_the_image_has_no_effect(attentions):
    model, processor = build()
    inputs = inputs_for(processor, text=["red"] * 3)
    inputs["visible"][:] = False
    logits = model(**inputs, output_attentions=attentions).logits
    torch.testing.assert_close(logits[0], logits[1])


def test_sampling_follows_the_seed_and_avoids_special_tokens():
    model, processor = build()

    def draw(seed):
        torch.manual_seed(seed)
        return model.generate(**inputs_for(processor), do_sample=True, min_length=21)

    assert torch.equal(draw(0), draw(0))
    assert not torch.equal(draw(0), draw(1))
    assert not set(draw(0)[:, 1:].flatten().tolist()) & set(processor.tokenizer.all_special_ids)


def test_decoder_layer_i_reads_encoder_layer_i():
    model, processor = build(**SHAPES["layer-wise"])
    inputs = inputs_for(processor, text=["red"] * 3)
    before = model(**inputs, output_attentions=True).cross_attentions
    model.encoder.layers[1].feed_forward.fc2.weight.mul_(3)
    after = model(**inputs, output_attentions=True).cross_attentions
    assert torch.equal(before[0], after[0])
    assert not torch.allclose(before[1], after[1])


@pytest.mark.hub
def test_a_pretrained_resnet_with_folded_norms_equals_timms():
    import timm

    model, _ = new_model("tiny", WORDS, changes={"backbone": "timm/resnet18.a1_in1k"})
    plain = timm.create_model("resnet18.a1_in1k", pretrained=True, output_stride=16).eval()
    pixels = torch.randn(2, 3, 48, 48)
    ours = model.train().encoder.backbone.feature_map(pixels)
    torch.testing.assert_close(ours, plain.forward_features(pixels), atol=1e-3, rtol=1e-3)


def test_a_frozen_backbone_is_frozen_after_loading(tmp_path):
    save_checkpoint(tmp_path, *build(freeze_backbone=True), card="")
    model = RegForConditionalGeneration.from_pretrained(tmp_path)
    assert all(p.requires_grad != (".backbone." in name) for name, p in model.named_parameters())


def test_generate_ignores_the_sentences_that_the_processor_was_given():
    model, processor = build()
    with_text = inputs_for(processor, text=[["red", "blue"], "top", "ring"])
    assert torch.equal(model.generate(**with_text), model.generate(**inputs_for(processor)))


def test_typed_special_tokens_stay_text():
    _, processor = build()
    assert processor.labels(["red [SEP] ring"])[0].tolist().count(3) == 1


def test_a_newer_format_is_refused(untrained_folder, tmp_path):
    folder = shutil.copytree(untrained_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    assert config["format_version"] == 3
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 4}))
    with pytest.raises(InputError, match="Upgrade"):
        load_checkpoint(str(folder))


WITHOUT_THE_PACKAGE = """
import importlib.util, json, os, sys
sys.path += sys.argv[2:]
os.environ["HF_MODULES_CACHE"] = os.path.abspath("modules")
assert importlib.util.find_spec("modeling_reg") is None
from transformers import AutoModelForImageTextToText, AutoProcessor
model = AutoModelForImageTextToText.from_pretrained(sys.argv[1], trust_remote_code=True)
processor = AutoProcessor.from_pretrained(sys.argv[1], trust_remote_code=True)
inputs = processor(images=["image.png"], boxes=[[5, 8, 30, 12]], return_tensors="pt")
print(json.dumps(model.generate(**inputs, num_beams=2).tolist()))
"""


@pytest.mark.processes
def test_a_checkpoint_loads_where_the_package_is_absent(untrained_folder, tmp_path):
    IMAGE.save(tmp_path / "image.png")
    libraries = [sysconfig.get_path(name) for name in ("purelib", "platlib")]
    # -S leaves .pth files unread, and with them the editable install.
    command = [sys.executable, "-I", "-S", "-c", WITHOUT_THE_PACKAGE, untrained_folder, *libraries]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model, processor = load_checkpoint(str(untrained_folder))
    expected = model.generate(**inputs_for(processor, BOXES[:1]), num_beams=2)
    assert json.loads(done.stdout) == expected.tolist()
