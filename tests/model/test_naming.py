"""The open vocabulary's slot, and that nothing reaches it but through the attention."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, SiglipModel

from dataset_scripts.builtin.examples import referents_in
from modeling_reg import InputError, load_pipeline
from modeling_reg.attribution.norm import lengths, projected_values
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.inference.models import load_speaker
from modeling_reg.model.image_processing_reg import normalise_pixels
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.training.reg.open_vocabulary import kind_words
from modeling_reg.training.reg.presets import new_model

REFERENT = referents_in("coffee")[1]


@pytest.fixture(scope="module")
def pair(open_folder):
    return load_checkpoint(str(open_folder))


def inputs_of(processor, text="left sea lion"):
    return processor([REFERENT["image"]], [REFERENT["bbox"]], [text], return_tensors="pt")


@torch.no_grad()
def test_a_views_embedding_is_siglips_own(pair, siglip_shape):
    rgb = np.random.default_rng(0).integers(0, 256, (32, 32, 3))
    backbone = pair[0].encoder.backbone
    ours = backbone.embeddings(backbone(torch.from_numpy(normalise_pixels(rgb))[None]))
    tower = SiglipModel.from_pretrained(siglip_shape["backbone"]).vision_model
    theirs = tower(torch.tensor(rgb / 127.5 - 1).float().permute(2, 0, 1)[None]).pooler_output
    torch.testing.assert_close(ours[0], (theirs / theirs.norm()).expand(16, -1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("free_nouns", [True, False])
@torch.no_grad()
def test_the_probabilities_follow_from_the_states_and_the_attention_that_is_shown(
    pair, monkeypatch, free_nouns
):
    model, processor = pair
    monkeypatch.setattr(model.config, "free_nouns", free_nouns)
    inputs, head, layout = inputs_of(processor), model.head, model.config.layout
    outputs = model(**inputs, output_attentions=True, output_hidden_states=True)
    features = model.encoder.extract(inputs.pixel_values, inputs.context_pixel_values)
    views = dict(zip(("target", "context"), features[0, :, 0, 16:32] / 4, strict=True))
    vocabulary = processor.tokenizer.get_vocab()
    held, gains = torch.zeros(layout.length, 16), torch.full((4,), 1 / 4)
    for name, view in views.items():
        held[layout.positions([name])] = view
    if free_nouns:
        by_head = zip(model.encoder.view_gains[0], outputs.encoder_attentions[0][0], strict=True)
        held = held + sum(gain * weights @ held for gain, weights in by_head)
        gains = model.decoder.view_gains
    for step, logits in enumerate(outputs.logits[0]):
        state = outputs.decoder_hidden_states[-1][0, step, : model.config.hidden_size]
        mixture = gains @ outputs.cross_attentions[-1][0, :, step] @ held
        *expected, slot = torch.cat([head.words(state), head.slot(state)]).softmax(0).tolist()
        scores = list(head.namings(state))
        for words, share in zip(
            kind_words(), (head.kind_vectors @ mixture).softmax(0), strict=True
        ):
            own = torch.stack([scores.pop(0) for _ in words]).softmax(0)
            for word, part in zip(words, own, strict=True):
                expected[vocabulary[word]] += float(slot * share * part)
        np.testing.assert_allclose(logits.exp(), expected, rtol=1e-4, atol=1e-9)
        assert sum(expected) == pytest.approx(1)


@pytest.mark.parametrize(("hidden", "changed"), [("target", "target"), ("context", "context")])
def test_a_hidden_view_reaches_no_word(open_folder, hidden, changed):
    pipe, item = load_pipeline(open_folder), REFERENT | {"expression": "sea lion"}

    def log_probs(**options):
        return [word["log_prob"] for word in pipe(item, **options)[0]["words"]]

    assert log_probs(noise={changed: 1.0}) != log_probs()
    assert log_probs(noise={changed: 1.0}, hide=[hidden]) == log_probs(hide=[hidden])


def test_methods_that_read_values_see_the_embeddings_too(open_folder):
    speaker, traces = load_speaker(open_folder), []
    seen = speaker.encode(open_stimuli([REFERENT]), EncodingOptions())
    speaker.trace_values(seen, [speaker.tokenize("left tent")], traces.append)
    first, last = (trace for trace in traces if trace.kind == "cross")
    assert (first.outputs.shape[-1], last.outputs.shape[-1]) == (32, 32 + 16)
    terms = torch.einsum("hqk,khw->qkw", last.weights[0], projected_values(last, slice(1))[0])
    bias = speaker.model.decoder.layers[-1].cross_attn.out_proj.bias
    expected = last.inputs[0] + terms.sum(1) + torch.nn.functional.pad(bias, (0, 16))
    torch.testing.assert_close(last.outputs[0], expected, atol=1e-5, rtol=0)
    encoder_traces = []
    list(speaker.trace_encoder(seen, lambda trace, *_: encoder_traces.append(trace)))
    (block,), shares = encoder_traces, seen[0].view_shares[seen[0].attention_mask]
    held = shares @ seen[0].view_embeddings * 32**0.5
    torch.testing.assert_close(block.outputs[0, :, 32:], held, atol=1e-5, rtol=0)
    carried = torch.einsum("hqk,khw->qw", block.weights[0], projected_values(block, slice(1))[0])
    torch.testing.assert_close((block.inputs[0] + carried)[:, 32:], held, atol=1e-5, rtol=0)
    assert (lengths(last)[0] > terms[..., :32].norm(dim=-1))[:, seen[0].visible][:, 0].all()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Left SEA  lion, sea lions", ["left", "sea lion", "[UNK]", "[UNK]", "[UNK]"]),
        ("hot air balloon", ["hot air balloon"]),
        ("hot dog dog", ["hot dog", "dog"]),
        ("undersea lion", ["[UNK]", "lion"]),
    ],
)
def test_a_noun_of_several_words_is_one_token(pair, text, tokens):
    ids = pair[1].tokenize([text]).input_ids[0]
    assert pair[1].tokenizer.convert_ids_to_tokens(ids) == tokens


def test_such_a_noun_is_read_out_as_one_word(open_folder):
    (result,) = load_pipeline(open_folder)(REFERENT | {"expression": "left sea lion"})
    assert [word["word"] for word in result["words"]][:2] == ["left", "sea lion"]
    assert "unknown_words" not in result["flags"]


def test_the_flag_follows_the_likeliest_kind(open_folder):
    pipe = load_pipeline(open_folder)
    (seen,) = pipe.describer.speaker.encode(open_stimuli([REFERENT]), EncodingOptions())
    likeliest = float(
        (pipe.model.head.kind_vectors @ seen.view_embeddings[0]).softmax(0)[:-1].max()
    )
    for factor, hide, is_raised in ((1.01, [], True), (0.99, [], False), (0.99, ["target"], True)):
        pipe.model.config.unsure_below = likeliest * factor
        assert ("unsure_of_kind" in pipe(REFERENT, hide=hide)[0]["flags"]) == is_raised


def test_the_saved_code_says_what_the_pipeline_says(open_folder, pair):
    model = AutoModelForImageTextToText.from_pretrained(open_folder, trust_remote_code=True)
    picture = Image.new("RGB", (90, 60), "red")
    ids = model.generate(**pair[1]([picture], [[5, 5, 30, 30]], return_tensors="pt"), num_beams=2)
    (result,) = load_pipeline(open_folder)({"image": picture, "box": [5, 5, 30, 30]}, num_beams=2)
    assert pair[1].decode(ids[0], skip_special_tokens=True) == result["expression"]
    assert model.config.format_version == 3


@pytest.mark.parametrize("changes", [{"backbone": "conv"}, {"partitions": "location,context"}])
def test_an_open_vocabulary_needs_siglip_and_a_target(siglip_shape, changes):
    with pytest.raises(InputError, match="needs a SigLIP backbone and the partition `target`"):
        new_model("open", changes=siglip_shape | changes)
