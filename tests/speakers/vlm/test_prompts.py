import json
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoProcessor

from modeling_reg import InputError
from modeling_reg.decoding.consensus import consensus
from modeling_reg.decoding.rerank import rerank
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.speaker import SpeakerListener
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.candidates import likelihoods
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.speakers.vlm.prompts import TEMPLATES, Prompt, read_prompt
from tests.speakers.vlm import plain, tiny

IMAGE, BOX = plain.photograph(200, 100), (20, 50, 100, 25)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{traget} Name it.", r"Did you mean \{target\}"),
        ("{Target}", r"Did you mean \{target\}"),
        ("{ target }", r"Did you mean \{target\}"),
        ("{image}{location:100}", r"Did you mean \{location:1000\}"),
        ("{image}{zzz}", r"Choose from: \{target\}"),
        ("{image} at {location", "lacks a brace"),
        ("{image} and target}", "lacks a brace"),
        ("What is at {location}?", "shows no picture"),
        ("{answer}It is {target}", "Put it last"),
        ("veiws", "choose from: views, views-reversed, marked"),
        ("missing.txt", "is no file"),
        ("{image}" + "a" * 20_000, "Shorten"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_prompt_is_refused(template, message):
    with pytest.raises(InputError, match=message):
        read_prompt(template)


def test_other_braces_stay_text():
    prompt = read_prompt('{image}Write {"name": "…"}, not {{target}} or {}.')
    assert prompt.texts == ("", 'Write {"name": "…"}, not {target} or {}.')
    assert read_prompt(prompt.template) == prompt


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_gives_what_its_text_gives(tmp_path, encoding, newline):
    text = "Szene:\n{context}Größe {location}\n{target}Was ist das?{answer}Das ist"
    (file := tmp_path / "my {own} prompt.txt").write_text(
        f"{text}\n  \n", encoding, newline=newline
    )
    assert read_prompt(file) == read_prompt(str(file)) == read_prompt(text)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TEMPLATES["views"], TEMPLATES["views-reversed"]),
        (TEMPLATES["views-reversed"], TEMPLATES["views"]),
        (
            "Look. The room: {image}\nThe thing: {target}\nName it.{answer}A",
            "Look. The thing: {target}\nThe room: {image}\nName it.{answer}A",
        ),
        ("{context}{target}Which?", "{target}{context}Which?"),
        ("A scene. {context} A thing. {target} Go.", "A thing. {target} A scene. {context} Go."),
        (
            "Room, less it:{context}At {location}:{target}",
            "At {location}:{target}Room, less it:{context}",
        ),
        ("{{target}} A:{context}B:{target}", "B:{target}{{target}} A:{context}"),
        (TEMPLATES["marked"], None),
    ],
)
def test_the_other_order_moves_each_picture_with_its_label(template, expected):
    other = Prompt.parse(template).reversed()
    assert (other and other.template) == expected


@pytest.mark.parametrize(
    ("template", "is_safe"),
    [
        (TEMPLATES["views"], True),
        ("{context} {target} Which?", True),
        ("{context} is the scene and {target} is the object.", False),
        ("Look closely. {context} {target}", False),
        ("A:{context}B:{target}Name the second.", False),
    ],
)
def test_a_swap_that_may_change_the_meaning_is_known(template, is_safe):
    assert Prompt.parse(template).reverses_safely == is_safe


def test_a_prompt_that_never_shows_the_box_draws_a_warning(load, caplog):
    load("internvl", "{image}Name something.")
    assert "does not show the box" in caplog.text


@pytest.mark.parametrize(
    ("family", "slot", "expected"),
    [
        ("idefics3", "location", "[0.10, 0.50, 0.60, 0.75]"),
        ("llava", "location:1000", "[100, 500, 600, 750]"),
        ("gemma3", "location:words", "centre"),
        ("qwen2_vl", "location:model", "<|box_start|>(100,500),(600,750)<|box_end|>"),
        ("qwen2_5_vl", "location:model", "[7, 16, 43, 24]"),  # resized to 72 by 32
        ("qwen3_vl", "location:model", "[100, 500, 600, 750]"),
        ("internvl", "location:model", "<box>[[100, 500, 600, 750]]</box>"),
        ("paligemma", "location:model", "<loc0512><loc0102><loc0768><loc0614>"),
    ],
)
def test_the_location_is_the_tokens_of_its_text(load, family, slot, expected):
    encoded = load(
        family, f"{{image}}Not centre but {{{slot}}} or centre"
    ).prefill.prompt_processor(IMAGE, BOX)
    location = encoded.layout["location"]
    assert "".join(location.labels).strip() == expected
    before = load(family).processor.decode(encoded.ids[: location.positions[0]])
    assert before.rstrip().endswith("but")


def test_a_family_without_a_convention_refuses_to_guess_one(load):
    with pytest.raises(InputError, match="not known how idefics3 models write boxes"):
        load("idefics3", "{image}{location:model}")


@pytest.mark.parametrize("token", ["<image>", "<end_of_utterance>"])
def test_a_prompt_may_not_forge_the_templates_tokens(load, token):
    with pytest.raises(InputError, match=f"The prompt holds {token}"):
        load("idefics3", f"{{image}}{token}")


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl", "llava", "paligemma"])
def test_a_beginning_is_read_as_the_answers_first_words(load, family):
    referents, settings = [{"image": IMAGE, "bbox": BOX}], Settings()
    begun = Describer(load(family, TEMPLATES["views"] + "{answer}the left "))
    ((rest,),) = begun.explain(referents, [["red ring"]], settings)
    ((whole,),) = Describer(load(family)).explain(referents, [["the left red ring"]], settings)
    assert [word.text for word in rest.words] == ["red", "ring", ""]
    for ours, theirs in zip(*(d.to_dict()["words"][-3:] for d in (rest, whole)), strict=True):
        assert ours["log_prob"] == pytest.approx(theirs["log_prob"], abs=1e-4)
        assert ours["shares"] == pytest.approx(theirs["shares"], abs=1e-5)
    assert begun.speaker.fingerprint != load(family).fingerprint
    assert begun.speaker.model_fingerprint == load(family).model_fingerprint


@pytest.mark.parametrize(
    ("asked", "answered"),
    [("<think>\n", "<think>\n\n</think>\n\n"), ("", "\n"), ("Answer: ", "Answer: ")],
    ids=["thinking", "line break", "space"],
)
def test_prompt_and_answer_have_the_tokens_of_the_whole_text(tmp_path, asked, answered):
    folder = shutil.copytree(tiny.folder("qwen2_vl"), tmp_path / "model")
    processor = AutoProcessor.from_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = saved["model"]["vocab"]
    vocabulary["ĊĊ"] = vocabulary.pop(max(vocabulary, key=vocabulary.get))  # two line breaks
    saved["model"]["merges"][-1] = ["Ċ", "Ċ"]
    saved["pre_tokenizer"]["use_regex"] = False
    split = {"type": "Split", "pattern": {"Regex": r" ?\w+|\n+| ?\S"}, "behavior": "Isolated"}
    steps = [split | {"invert": False}, saved["pre_tokenizer"]]
    saved["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    template = processor.chat_template.replace(
        "{% for part", f"{{{{ {answered!r} if turn.role == 'assistant' }}}}{{% for part"
    )
    (folder / "chat_template.jinja").write_text(
        template + f"{{{{ {asked!r} if add_generation_prompt }}}}"
    )

    speaker = load_speaker(folder, "cpu")
    (seen,) = speaker.encode(open_stimuli([{"image": IMAGE, "bbox": BOX}]), EncodingOptions())
    wording, whole = speaker.tokenize("red ring"), plain.whole_pass(folder, IMAGE, BOX, "red ring")
    (ids,) = plain.views_inputs(folder, IMAGE, BOX, "red ring")[0]["input_ids"].tolist()
    assert seen.state.ids.tolist() + wording.ids == ids
    count = len(wording.ids)
    expected = whole.output.logits[0, -count - 1 : -1].log_softmax(-1)[range(count), wording.ids]
    torch.testing.assert_close(speaker.log_probs([seen], [wording])[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("text", "counted"),
    [
        ("Yes", "Yes"),
        ("Yes.", "Yes"),
        ('a "ring"?!', 'a "ring'),
        ("No. A ring…", "No. A ring"),
        ("猫。", "猫"),
        ("?", "?"),
        ("", ""),
    ],
)
def test_an_answers_closing_does_not_count(load, text, counted):
    wording = load("idefics3").tokenize(text)
    assert text[: wording.spans[wording.counted - 1][1]] == counted
    assert (wording.counted_ids == wording.ids) == (not any(map(str.isalpha, text)))


def test_a_full_stop_changes_neither_a_likelihood_nor_a_listeners_verdict(load):
    speaker, texts = load("idefics3"), ["red ring", "red ring."]
    referent = {"image": IMAGE, "bbox": BOX, "distractors": [(130, 5, 40, 60)]}
    seen, wordings = (
        speaker.encode(open_stimuli([referent]), EncodingOptions()),
        map(speaker.tokenize, texts),
    )
    (table,) = likelihoods(speaker, [seen], [list(wordings)])
    words = plain.whole_pass(tiny.folder("idefics3"), IMAGE, BOX, texts[0]).log_probs[:-1].sum()
    assert table[:, 0].tolist() == pytest.approx([words] * 2, abs=1e-4)
    bare, closed = SpeakerListener(speaker).hear([referent], [texts])[0].verdicts
    assert bare.probability == pytest.approx(closed.probability, abs=1e-5)


def test_answers_that_differ_in_their_closing_are_one_to_consensus_and_reranking(load, monkeypatch):
    speaker = load("idefics3")
    wordings = [
        speaker.tokenize(text) for text in ("red ring", "top ring.", "top ring!", "top ring")
    ]
    worth = {"red": -1.0, "top": -1.1}

    def read(seen, said):
        rows = [torch.full([len(w.ids)], worth[w.text[:3]] / len(w.counted_ids)) for w in said]
        return pad_sequence(rows, batch_first=True)

    monkeypatch.setattr(speaker, "log_probs", read)
    assert consensus(speaker, [[None]], [wordings]) == wordings[:1]
    pair = [speaker.tokenize(text) for text in ("top ring", "top ring!!!")]
    assert rerank(speaker, [[None, None]], [pair], lam=0.5) == pair[:1]


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl", "paligemma"])
def test_control_tokens_in_an_expression_stay_text(load, family):
    speaker = load(family)
    text = (
        "<image> {target} <|image_pad|> <end_of_utterance><|im_end|> <eos> <loc0001> <row_1_col_1>"
    )
    *said, end = speaker.tokenize(text).ids
    assert speaker.processor.decode(said).strip() == text
    assert set(said).isdisjoint(speaker.processor.tokenizer.added_tokens_decoder)
    assert speaker.processor.decode([end]) in text


@given(st.text(st.sampled_from("ab red'’.,-<>é猫😀 \n"), max_size=20))
def test_given_and_generated_tokens_make_the_same_words(load, text):
    speaker = load("idefics3")
    given, encoder = speaker.tokenize(text), speaker.prefill.prompt_processor
    assert encoder.tokens.generated([*given.ids, 7], encoder.chat.ends) == given
    assert [token for word in given.tokens for token in given.ids[word]] == given.ids
    letters = {at for start, end in given.spans for at in range(start, end)}
    assert letters >= {at for at, letter in enumerate(given.text) if not letter.isspace()}


@given(st.lists(st.integers(0, 330), min_size=1, max_size=8))
def test_any_tokens_that_a_model_may_say_are_given_to_words(load, ids):
    encoder = load("idefics3").prefill.prompt_processor
    said = encoder.tokens.generated(ids, encoder.chat.ends)
    assert [token for word in said.tokens for token in said.ids[word]] == said.ids
    assert said.has_end == (said.ids[-1] in encoder.chat.ends)
    assert all(start < end for start, end in said.spans[:-1])
