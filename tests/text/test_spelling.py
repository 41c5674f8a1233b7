"""What a model was taught comes back as it was written."""

import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from modeling_reg import RegConfig, RegProcessor, load_pipeline
from modeling_reg.checkpoints.loading import assemble, bert_tokenizer
from modeling_reg.model.image_processing_reg import RegImageProcessor
from modeling_reg.speakers.reg.decoding import tokenized_from_ids, tokenized_from_text
from modeling_reg.training.reg.task import extend
from modeling_reg.training.reg.vocabulary import SPECIAL, word_tokenizer

USUAL = {
    "Man's T-shirt": ["man's", "t-shirt"],
    "the boys' hats, left (not right).": [
        *("the", "boys", "'", "hats", ",", "left", "(", "not", "right", ")", "."),
    ],
    'the "big" one isn\'t': ["the", '"', "big", '"', "one", "isn't"],
    "the 'stop' sign's pole": ["the", "'", "stop", "'", "sign's", "pole"],
    "3.5 inch at 2 o'clock": ["3.5", "inch", "at", "2", "o'clock"],
    "black/white snowboarder": ["black/white", "snowboarder"],
    "中国人": ["中", "国", "人"],
}


def released_tokenizer(sentences):
    """As release f35214b made one: its tokens do not hold the spaces around punctuation."""
    backend = Tokenizer(models.WordLevel(unk_token=SPECIAL["unk_token"]))
    backend.normalizer = normalizers.BertNormalizer(lowercase=True, strip_accents=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordLevelTrainer(special_tokens=[*SPECIAL.values()], show_progress=False)
    backend.train_from_iterator(sentences, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def processor_of(tokenizer):
    return RegProcessor(RegImageProcessor(), tokenizer)


def said(text, processor):
    return tokenized_from_ids(processor.labels([text])[0].tolist(), processor.tokenizer)


def words(wording):
    return [wording.text[start:end] for start, end in wording.spans[:-1]]


@pytest.mark.hub
@pytest.mark.parametrize("kind", ["ours", "bert", "released"])
def test_usual_spellings_come_back_from_every_vocabulary(kind):
    makers = {
        "ours": lambda: word_tokenizer(USUAL),
        "bert": bert_tokenizer,
        "released": lambda: released_tokenizer(USUAL),
    }
    processor = processor_of(makers[kind]())
    for text, expected in USUAL.items():
        wording = said(text, processor)
        assert (wording.text, words(wording)) == (text.lower(), expected)
        assert processor.decode(wording.ids, skip_special_tokens=True) == text.lower()
        assert tokenized_from_text(text, processor).tokens == wording.tokens


@given(st.lists(st.text("abÉü1左狗のสุ'’\"-.,()[]#/&，😀", min_size=1, max_size=6), min_size=1))
def test_any_spelling_comes_back_from_our_vocabulary(parts):
    text = " ".join(parts[:8])
    processor = processor_of(word_tokenizer([text]))
    wording = said(f" {unicodedata.normalize('NFD', text)}\n", processor)
    assert wording.text == text.lower()
    assert "".join(words(wording)) == text.lower().replace(" ", "")
    assert [i for word in wording.tokens for i in wording.ids[word]] == wording.ids
    assert tokenized_from_text(text, processor).spans == wording.spans


@pytest.mark.parametrize("taught", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_a_released_vocabulary_knows_its_words_in_either_form(taught, typed):
    processor = processor_of(released_tokenizer([unicodedata.normalize(taught, "grün")]))
    wording = tokenized_from_text(unicodedata.normalize(typed, "grün"), processor)
    assert (wording.text, wording.ids[0]) == ("grün", 4)
    assert tokenized_from_ids(wording.ids, processor.tokenizer).text == "grün"


def test_fine_tuning_a_released_vocabulary_keeps_the_ids_of_its_marks():
    text, config = "man's t-shirt, left", RegConfig(partitions=["location"], decoder_layers=1)
    model, old = assemble(config, released_tokenizer([text]))
    _, new = extend(model, old, ["a - b"], [], {})
    assert new.labels([text]).tolist() == old.labels([text]).tolist()
    assert [said(own, new).text for own in (text, "a - b")] == [text, "a - b"]


def test_a_trained_model_says_and_scores_what_it_was_taught(refexp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    taught = {"red": "Man's T-shirt - rock 'n' roll (3.5)", "blue": "左边的狗，红色"}
    for colour in taught:
        (image := Image.new("RGB", (32, 32), colour)).save(f"{colour}-train.png")
        image.putpixel((31, 31), (0, 0, 0))
        image.save(f"{colour}-val.png")
    rows = [
        {"image": f"{colour}-{split}.png", "bbox": [2, 2, 20, 20], "sentence": text, "split": split}
        for colour, text in taught.items()
        for split in ("train",) * 8 + ("val",)
    ]
    Path("own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    quick = ("--epochs", 4, "--batch-size", 1, "--protocol", "original", "--lr", 5e-3)
    shape = ("--set", "max_position_embeddings=24", "--partition-dropout", 0, "--lr-drop-epoch", 9)
    refexp("train", "--data", "own.jsonl", "--preset", "tiny", *quick, *shape, "--output", "run")
    items = [{"image": f"{colour}-val.png", "box": [2, 2, 20, 20]} for colour in taught]
    results = load_pipeline("run")(items)
    assert [result["expression"] for result in results] == [t.lower() for t in taught.values()]
    assert json.loads(Path("run/training.json").read_bytes())["best"]["val_cider"] == pytest.approx(
        1000
    )
