"""What only some families have: recurrent layers, shared keys, gates, inputs to each layer."""

import copy
import inspect
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image

from modeling_reg import InputError, load_pipeline
from modeling_reg.attribution.focus import Focus
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.speakers.vlm import speaker as vlm_speaker
from modeling_reg.speakers.vlm.export_boxes import chat_style
from modeling_reg.speakers.vlm.prompts import read_prompt
from tests.speakers.vlm import plain, tiny

IMAGE, BOX, ANSWER = plain.photograph(60, 40), [10, 12, 20, 18], "left ring"
REFERENT = {"image": IMAGE, "bbox": BOX}
NEWER = ["qwen3_5", "lfm2_vl", "llama4", "gemma3n", "gemma4", "gemma4, experts"]


def explained(speaker, method="attention", **settings):
    return Describer(speaker).explain([REFERENT], [[ANSWER]], Settings((method,), **settings))[0][0]


def by_word(speaker, values):
    return [values[tokens].mean(0) for tokens in speaker.tokenize(ANSWER).tokens]


def with_attention_replaced(family, hide, number, replacement):
    """One layer's attention and its whole output in a stock pass, for the answer's queries.

    `replacement` gives what the heads pass on, from their weights and values at the positions run.
    """
    model = plain.stock(tiny.folder(family))[0]
    layer, outputs = plain.layers_of(model)[number], []
    source = inspect.getmodule(layer.self_attn)
    eager = source.eager_attention_forward

    def replaced(block, queries, keys, values, *args, **kwargs):
        mixed, weights = eager(block, queries, keys, values, *args, **kwargs)
        if block is layer.self_attn:
            values = values.repeat_interleave(weights.shape[1] // values.shape[1], 1)
            mixed = replacement(weights, values).transpose(1, 2).contiguous()
        return mixed, weights

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(source, "eager_attention_forward", replaced)
        for part in (layer.self_attn, layer):
            stack.enter_context(part.register_forward_hook(lambda *io: outputs.append(io[2])))
        whole = plain.whole_pass(tiny.folder(family), IMAGE, BOX, ANSWER, hide)
    count, (added, _), states = len(whole.log_probs), *outputs
    streams = states.reshape(-1, *states.shape[-2:])  # Gemma 3n has several
    return added[0, -count - 1 : -1], torch.cat([*streams[:, -count - 1 : -1]], dim=-1).double()


@pytest.mark.parametrize("family", NEWER)
def test_value_zeroing_is_the_turn_of_the_last_layers_output(load, family):
    speaker, hide = load(family), ("location",)
    whole = plain.whole_pass(tiny.folder(family), IMAGE, BOX, ANSWER, hide)
    layer, inside = whole.layers[-1], np.concatenate([*whole.groups.values()])
    groups = [*whole.groups.values(), np.setdiff1d(whole.run, inside)]

    def output(zeroed):
        kept = torch.from_numpy(~np.isin(whole.run, zeroed))[:, None]
        return with_attention_replaced(family, hide, layer, lambda w, v: w @ (v * kept))[1]

    intact = output([])
    turns = np.stack([1 - torch.cosine_similarity(output(keys), intact) for keys in groups], -1)
    columns = {name: [column] for column, name in enumerate(plain.PARTITIONS)}
    shares, outside = plain.shares_of(turns[None], columns)
    result = explained(speaker, "value-zeroing", hide=hide, layers=(layer,))
    readout = result.attributions["value-zeroing"].decoder
    np.testing.assert_allclose(readout.shares, by_word(speaker, shares), atol=2e-4)
    np.testing.assert_allclose(readout.outside, by_word(speaker, outside), atol=2e-4)


@pytest.mark.parametrize("family", NEWER)
def test_norm_is_the_length_of_what_a_key_adds_in_the_last_layer(load, family):
    speaker, whole = load(family), plain.whole_pass(tiny.folder(family), IMAGE, BOX, ANSWER)
    number, groups = whole.layers[-1], whole.groups
    layer = plain.layers_of(plain.stock(tiny.folder(family))[0])[number]
    gain = layer.post_attention_layernorm.weight.detach() if family.startswith("gemma") else 1

    def length(key):
        def alone(weights, values):
            return weights[..., [key]] @ values[:, :, [key]]

        return (with_attention_replaced(family, (), number, alone)[0] * gain).norm(dim=-1).numpy()

    keys = [groups["target"][-1], groups["location"][2], groups["context"][3]]
    theirs = np.stack([length(key) for key in keys], axis=-1)[-1]  # for the end token
    ours = explained(speaker, "norm").attributions["norm"].decoder.layer_maps[-1, number, keys]
    np.testing.assert_allclose(ours / ours.sum(), theirs / theirs.sum(), rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("family", ["qwen3_5", "lfm2_vl"])
def test_a_layer_keeps_its_number_where_others_have_no_attention(load, family):
    speaker, whole = load(family), plain.whole_pass(tiny.folder(family), IMAGE, BOX, ANSWER)
    assert (speaker.info.depth, whole.layers) == ({"decoder": 4}, [1, 3])
    everything = explained(speaker)
    for layer, weights in zip(whole.layers, whole.weights.mean(1), strict=True):
        shares = by_word(speaker, plain.shares_of(weights[None, whole.queries], whole.groups)[0])
        for result in (explained(speaker, layers=(layer,)), Focus(layer=layer).of(everything)):
            np.testing.assert_allclose(
                result.attributions["attention"].decoder.shares, shares, atol=1e-5
            )
    with pytest.raises(InputError, match=r"layer 2 has no attention\. Choose --layers from 1,3\."):
        Settings(layers=(1, 2)).fitted(speaker)
    with pytest.raises(InputError, match="layer 0 has no attention"):
        Focus(layer=0, head=1).of(everything)


@pytest.mark.parametrize("family", ["lfm2_vl", "gemma4"])
@pytest.mark.parametrize("method", ["rollout", "alti"])
def test_a_chain_of_layers_is_refused_past_a_recurrent_layer_or_shared_keys(load, family, method):
    with pytest.raises(InputError, match=f"{method} needs attention that can be followed back"):
        Settings((method,)).fitted(load(family))


@pytest.mark.parametrize("family", ["gemma3n", "gemma4"])
def test_the_gradients_baseline_keeps_nothing_of_the_location_in_any_layers_input(load, family):
    speaker, folder = load(family), tiny.folder(family)
    (encoding,) = speaker.encode(open_stimuli([REFERENT]), EncodingOptions())
    inputs, start, groups = plain.views_inputs(folder, IMAGE, BOX, ANSWER)
    amounts, ids = torch.ones(1, encoding.layout.length), inputs["input_ids"]
    amounts[0, groups["location"]] = 0
    ours = speaker.from_baseline(encoding, speaker.tokenize(ANSWER))(amounts)[0]
    ids[0, groups["location"]] = speaker.processor.tokenizer.encode("?")[-1]
    log_probs = plain.stock(folder)[0](**inputs).logits[0, start - 1 : -1].log_softmax(-1)
    torch.testing.assert_close(
        ours, log_probs.gather(1, ids[0, start:, None])[:, 0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("family", "packs"), [("gemma3n", True), ("gemma4", True), ("gemma4, experts", False)]
)
def test_hiding_in_a_prompt_that_fits_gemmas_window_equals_a_stock_pass(family, packs, monkeypatch):
    model, processor = copy.deepcopy(plain.stock(tiny.folder(family)))
    model.config.text_config.sliding_window = 512
    monkeypatch.setattr(plain, "stock", lambda _: (model, processor))
    packed, pack = [], vlm_speaker.packed_log_probs
    monkeypatch.setattr(
        vlm_speaker, "packed_log_probs", lambda *given: packed.append(1) or pack(*given)
    )
    speaker = vlm_speaker.VlmSpeaker(model, processor, read_prompt(None), {}, SpeakerOptions())
    (encoding,) = speaker.encode(open_stimuli([REFERENT]), EncodingOptions())
    coalitions = [("target",), ("context", "location"), ()]
    hidden = [encoding.layout.positions(names) for names in coalitions]
    ours = speaker.log_probs_hiding([encoding] * 3, [speaker.tokenize(ANSWER)] * 3, hidden)
    theirs = [plain.whole_pass(None, IMAGE, BOX, ANSWER, names).log_probs for names in coalitions]
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert bool(packed) == packs


@pytest.mark.parametrize("fills", [False, True])
@pytest.mark.parametrize("size", [(20, 12), (40, 20), (33, 70), (31, 50), (300, 110), (90, 400)])
def test_llamas_tiles_are_padding_exactly_where_they_pass_the_picture(load, size, fills):
    process = load("llama4", "{image}Which?", resize_to_max_canvas=fills).prefill.prompt_processor
    processed = process(Image.new("RGB", size, "white"), (0, 0, 2, 2))
    (picture,) = processed.placed
    for grid, pixels in zip(picture.grids, processed.inputs["pixel_values"], strict=True):
        corner, far = np.reshape(grid.extent, (2, 2))
        centres = corner + (far - corner) * (np.arange(32)[:, None] + 0.5) / 32
        across, down = (centres < size).T
        np.testing.assert_array_equal(pixels[0].float() > 0, np.outer(down, across))


@pytest.mark.parametrize(
    "options", [{"use_thumbnail": False}, {"max_image_tokens": 64}, {"min_tiles": 1}]
)
def test_lfms_grids_have_the_shapes_that_its_tower_is_given(load, options):
    process = load("lfm2_vl", "{image}Which?", **options).prefill.prompt_processor
    for size in ((300, 110), (70, 70), (20, 50)):
        processed = process(Image.new("RGB", size), (0, 0, 2, 2))
        shapes = [[grid.rows, grid.columns] for grid in processed.placed[0].grids]
        assert shapes == (processed.inputs["spatial_shapes"] // 2).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update({"vision_config": None}), "without its vision tower"),
        (
            lambda config: config.text_config.update({"use_bidirectional_attention": "all"}),
            "cannot write an answer word by word",
        ),
    ],
)
def test_a_gemma_that_cannot_see_or_write_is_refused(change, message):
    model, processor = copy.deepcopy(plain.stock(tiny.folder("gemma4")))
    change(model.config)
    with pytest.raises(InputError, match=message):
        load_pipeline(model, processor=processor)


def test_a_template_that_moves_only_a_lone_picture_is_warned_of_only_then():
    model, processor = copy.deepcopy(plain.stock(tiny.folder("mistral3")))
    moved = "(turn.content|sort(attribute='type') if turn.content|length == 2 else turn.content)"
    processor.chat_template = processor.chat_template.replace("turn.content", moved)
    for prompt, moves in (("views", False), ("At {location} in:{image}", True)):
        speaker = load_pipeline(model, processor=processor, prompt=prompt).describer.speaker
        assert speaker.prefill.prompt_processor.chat.moves_pictures == moves


def test_boxes_are_written_as_the_families_document_them():
    for name, written in (("glm4v_moe", "[100,100,400,300]"), ("qwen3_5", "[100, 100, 400, 300]")):
        assert chat_style(name, (1, 1)).box((10, 20, 30, 40), (100, 200)) == written
    with pytest.raises(InputError, match="not known how llama4 models write boxes"):
        load_pipeline(tiny.folder("llama4"), prompt="{image}What is at {location:model}?")
