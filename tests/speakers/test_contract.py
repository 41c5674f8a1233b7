"""What a speaker promises, and what is built on it, for every family. Add a new one to SPEAKERS."""

import importlib
import math
import pkgutil
from itertools import combinations, product

import numpy as np
import pytest
import torch
from PIL import Image

from modeling_reg import speakers
from modeling_reg.attribution.methods import METHODS, methods_of
from modeling_reg.core.errors import InputError
from modeling_reg.decoding.settings import DECODINGS, Decoding
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.speaker import SpeakerListener
from modeling_reg.speakers.absence import encode
from modeling_reg.speakers.base import EncodingOptions, Speaker
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.speakers.vlm.served import ServedSpeaker
from tests.speakers import toy  # noqa: F401 (it registers itself)
from tests.speakers.vlm import test_repainting, tiny

SPEAKERS = {
    "reg": None,
    "reg, open": None,
    "toy": "toy",
    "toy, bare": "toy-bare",
    "vlm": "qwen3_vl",
    "vlm, repainted": "blip-2, opt",
}
ABLE = pytest.mark.parametrize(
    "name", ["reg", "reg, open", "toy", "vlm"], indirect=True
)  # with steps, values and tokens to hide
TEXTS = ["left red ring", "green", "Right  top green ring"]


def picture(width, height):
    cells = np.random.default_rng(width).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((width, height))


REFERENTS = [
    {"image": picture(*size), "bbox": box, "distractors": others}
    for size, box, others in (
        ((160, 80), [10, 20, 50, 30], [[90, 5, 25, 70], [120, 40, 30, 30]]),
        ((60, 100), [30, 50, 18, 45], [[2, 2, 40, 25]]),
        ((96, 96), [40, 8, 45, 45], []),
    )
]


FOLDERS = {"vlm": tiny.folder, "vlm, repainted": test_repainting.folder}


def source(key, untrained_folder):
    return FOLDERS.get(key, str)(SPEAKERS[key]) if SPEAKERS[key] else untrained_folder


@pytest.fixture(scope="module", params=SPEAKERS)
def name(request, untrained_folder):
    if request.param == "reg, open":
        return request.getfixturevalue("open_folder")
    return source(request.param, untrained_folder)


@pytest.fixture(scope="module")
def speaker(name):
    return load_speaker(name, "cpu")


def see(speaker, referents=REFERENTS, **conditions):
    return encode(speaker, open_stimuli(referents), EncodingOptions(**conditions))


def read(speaker, seen, hide=(), observer=None):
    sentences = [speaker.tokenize(text) for text in TEXTS[: len(seen)]]
    if observer:
        return speaker.trace_values(seen, sentences, observer)
    if hide:
        return speaker.log_probs_hiding(seen, sentences, [e.layout.positions(hide) for e in seen])
    return speaker.log_probs(seen, sentences)


def test_every_family_is_held_to_the_contract(untrained_folder):
    for module in pkgutil.walk_packages(speakers.__path__, f"{speakers.__name__}."):
        importlib.import_module(module.name)
    shipped = {
        kind for kind in Speaker.__subclasses__() if kind.__module__.startswith("modeling_reg")
    }
    names = (source(key, untrained_folder) for key in SPEAKERS)
    shipped -= {ServedSpeaker}  # it has no probabilities to hold: see test_server.py
    assert shipped
    assert shipped <= {type(load_speaker(name, "cpu")) for name in names}


def test_the_same_model_has_the_same_fingerprints(name, speaker):
    again = load_speaker(name, "cpu")
    assert again.fingerprint == speaker.fingerprint
    assert again.model_fingerprint == speaker.model_fingerprint


def test_layouts_have_the_speakers_partitions_and_grids_that_cover_them(speaker):
    for referent, seen in zip(REFERENTS, see(speaker), strict=True):
        assert seen.layout.names == speaker.info.partitions
        assert (seen.visible.shape, seen.visible.dtype) == ((seen.layout.length,), bool)
        (x, y, w, h), size = referent["bbox"], referent["image"].size
        for name, expected in (("target", [x, y, x + w, y + h]), ("context", [0, 0, *size])):
            shown = np.array([grid.shown(*size) for grid in seen.layout[name].grids])
            assert [*shown[:, :2].min(0), *shown[:, 2:].max(0)] == expected


def test_what_the_grids_do_not_show_changes_nothing(speaker):
    first = REFERENTS[0]
    (painted := first["image"].copy()).paste((255, 0, 255), (12, 22, 58, 48))  # within the box
    pair = see(speaker, [first, first | {"image": painted}])
    wordings = [speaker.tokenize(TEXTS[0])] * 2
    assert not torch.allclose(*speaker.log_probs(pair, wordings), atol=1e-4)
    pair = see(speaker, [first, first | {"image": painted}], hide=("target",))
    torch.testing.assert_close(*speaker.log_probs(pair, wordings))


def test_a_wording_gives_every_token_to_one_word(speaker):
    wording = speaker.tokenize(TEXTS[2])
    assert [wording.text[slice(*span)] for span in wording.spans] == [*TEXTS[2].split(), ""]
    assert [token for word in wording.tokens for token in wording.ids[word]] == wording.ids
    assert wording.has_end
    assert len(speaker.tokenize("").tokens) == 1


def test_a_typed_end_token_stays_text(speaker):
    wording = speaker.tokenize("red [SEP] <stop> <turn> <|im_end|> ring")
    end = wording.ids[wording.tokens[-1]]
    assert set(end).isdisjoint(wording.ids[: -len(end)])


def test_too_long_a_text_is_refused_or_shortened(speaker):
    text = "red " * speaker.info.max_tokens
    with pytest.raises(InputError, match="Shorten"):
        speaker.tokenize(text)
    wording = speaker.tokenize(text + "ring", truncate=True)
    assert (len(wording.ids), wording.has_end) == (speaker.info.max_tokens, False)
    assert speaker.log_probs(see(speaker)[:1], [wording]).isfinite().all()


def test_rows_are_read_as_if_alone_whatever_they_share(speaker):
    seen, wordings = see(speaker), [speaker.tokenize(text) for text in TEXTS]
    pairs = [(row, text) for row in (2, 0, 1, 0) for text in range(3)]
    together = speaker.log_probs(
        [seen[row] for row, _ in pairs], [wordings[text] for _, text in pairs]
    )
    for found, (row, text) in zip(together, pairs, strict=True):
        (alone,) = speaker.log_probs(see(speaker, [REFERENTS[row]]), [wordings[text]])
        assert len(alone) == len(wordings[text].ids)
        torch.testing.assert_close(found[: len(alone)], alone, atol=1e-4, rtol=0)
        assert (alone < 0).all()
        assert not found[len(alone) :].any()


@ABLE
def test_hiding_in_reading_equals_hiding_in_seeing(speaker):
    seen, whole = see(speaker), read(speaker, see(speaker))
    for hide in (own for size in (1, 2, 3) for own in combinations(speaker.info.partitions, size)):
        hidden = see(speaker, hide=hide)
        assert not any(one.visible[one.layout.positions(hide)].any() for one in hidden)
        torch.testing.assert_close(
            read(speaker, seen, hide=hide), read(speaker, hidden), atol=1e-4, rtol=0
        )
        assert not torch.allclose(read(speaker, hidden), whole, atol=1e-4)
    torch.testing.assert_close(read(speaker, seen), whole)  # and leaves no mark


def test_steering_sees_only_the_answer_and_decides_it(speaker):
    wanted, prefixes = speaker.tokenize("red green ring"), []

    def logits_hook(ids, scores):
        prefixes.append(ids[0].tolist())
        token = wanted.ids[min(ids.shape[1], len(wanted.ids) - 1)]
        return torch.full_like(scores, -1e4).index_fill(1, torch.tensor(token), 0)

    for said in speaker.generate(see(speaker), 10, logits_hook):
        assert (said.text, said.spans, said.has_end) == (wanted.text, wanted.spans, True)
    assert prefixes[:3] == [[], wanted.ids[:1], wanted.ids[:2]]
    (cut,) = speaker.generate(see(speaker)[:1], 1, logits_hook)
    assert (cut.text, cut.has_end) == ("red", False)


@ABLE
def test_steps_give_what_reading_gives_also_when_reordered(speaker):
    seen = [see(speaker)[0]] * 2
    wordings = [speaker.tokenize(text) for text in ("left red ring", "top ring red")]
    ids, steps, found = torch.tensor([w.ids for w in wordings]), speaker.start_decoding(seen), []
    for place in range(ids.shape[1]):
        rows = [0, 1] if place % 2 == 0 else [1, 0]  # where each sentence is now
        found.append(steps.log_probs[rows, ids[:, place]])
        steps.advance(ids[rows[::-1], place], torch.tensor([1, 0]))
    torch.testing.assert_close(
        torch.stack(found, 1), speaker.log_probs(seen, wordings), atol=1e-4, rtol=0
    )


@ABLE
def test_traces_show_the_pass_that_gave_the_probabilities(speaker):
    seen, traces = see(speaker, hide=("location",)), []
    torch.testing.assert_close(
        read(speaker, seen, observer=traces.append), read(speaker, seen), atol=1e-4, rtol=0
    )
    traces = [trace for trace in traces if trace.kind == "cross"]
    assert [trace.layer for trace in traces] == list(range(speaker.info.depth["decoder"]))
    for trace in traces:
        added = (trace.weights @ trace.values).transpose(1, 2).flatten(2) @ trace.projection.T
        bias = (trace.outputs - trace.inputs - added)[:, :2].flatten(0, 1)
        torch.testing.assert_close(bias, bias[0].expand_as(bias), atol=1e-4, rtol=0)
        for weights, one in zip(trace.weights[:, :, :2], seen, strict=True):
            np.testing.assert_allclose(weights.sum(-1), 1, atol=1e-5)
            assert not weights[..., : one.layout.length][..., ~one.visible].any()


@pytest.mark.parametrize("method", METHODS)
def test_a_method_gives_shares_that_sum_to_one_or_is_refused_by_name(speaker, method):
    describer, settings = Describer(speaker), Settings((method,))
    if method not in methods_of(speaker):
        with pytest.raises(InputError, match=f"The method {method} needs .* It has: .*shapley"):
            describer.describe(REFERENTS, settings)
        return
    together = describer.explain(REFERENTS, [TEXTS[:2], [], TEXTS[2:]], settings)
    near = 3e-3 if method == "gradient" else 1e-3  # rounding can move a point across a ReLU's kink
    pairs = zip([0, 0, 2], TEXTS, (d for own in together for d in own), strict=True)
    for row, text, description in pairs:
        ((alone,),) = describer.explain([REFERENTS[row]], [[text]], settings)
        result, expected = description.attributions[method], alone.attributions[method]
        np.testing.assert_allclose(result.decoder.shares.sum(1), 1, atol=1e-5)
        np.testing.assert_allclose(result.decoder.shares, expected.decoder.shares, atol=near)
        assert (result.encoder is None) == (
            bool(METHODS[method].signed) or "encoder" not in speaker.info.depth
        )
        if (maps := result.decoder.maps) is not None and result.signed is None:
            np.testing.assert_allclose(
                description.layout.sums(maps), result.decoder.shares, atol=1e-5
            )


def test_shapley_values_sum_to_everything_less_nothing(speaker):
    explain, given = Describer(speaker).explain, (REFERENTS[:1], [TEXTS[:1]])
    ((whole,),) = explain(*given, Settings(("shapley",)))
    ((blind,),) = explain(*given, Settings((), hide=speaker.info.partitions))
    gains = [a.log_prob - b.log_prob for a, b in zip(whole.words, blind.words, strict=True)]
    np.testing.assert_allclose(whole.attributions["shapley"].signed.sum(1), gains, atol=1e-4)


@pytest.mark.parametrize("decoding", DECODINGS)
def test_a_decoding_says_the_same_in_any_batch_or_is_refused_by_name(speaker, decoding):
    describer, narrow = Describer(speaker), Decoding(decoding, min(Decoding(decoding).beams, 3))
    settings = Settings((), max_new_tokens=4, decoding=narrow)
    if not all(map(speaker.supports, settings.decoding.needs)):
        with pytest.raises(InputError, match=f"The decoding {decoding} needs"):
            describer.describe(REFERENTS, settings)
        return
    alone = [describer.describe([referent], settings)[0] for referent in REFERENTS]
    together = describer.describe(REFERENTS, settings)
    assert [d.expression for d in together] == [d.expression for d in alone]
    assert [d.log_prob for d in together] == pytest.approx([d.log_prob for d in alone], abs=1e-4)


def test_turned_round_it_listens_by_bayes_rule(speaker):
    referent = REFERENTS[0]
    boxes = [{**referent, "bbox": box} for box in (referent["bbox"], *referent["distractors"])]
    said = Describer(speaker).explain(boxes, [TEXTS[:1]] * 3, Settings(()))
    likelihoods = [math.exp(description.log_prob) for (description,) in said]
    (hearing,) = SpeakerListener(speaker).hear([referent], [TEXTS[:1]])
    assert hearing.verdicts[0].probability == pytest.approx(
        likelihoods[0] / sum(likelihoods), abs=1e-4
    )


REAL = pytest.mark.parametrize("name", ["reg", "reg, open", "vlm"], indirect=True)


@REAL
def test_hiding_all_of_a_partitions_tokens_is_hiding_the_partition(speaker):
    (seen,) = see(speaker, REFERENTS[:1])
    masked = speaker.hide_tokens(seen, seen.layout.positions(["target"]))
    torch.testing.assert_close(read(speaker, [masked]), read(speaker, [seen], hide=["target"]))
    assert not torch.allclose(read(speaker, [masked]), read(speaker, [seen]), atol=1e-4)


@REAL
def test_the_way_from_the_baseline_starts_blind_and_ends_at_the_input(speaker):
    first, wording, ends = REFERENTS[0], speaker.tokenize(TEXTS[0]), []
    for seen in see(speaker, [first, first | {"image": first["image"].rotate(180)}]):
        amounts = torch.tensor([[0.0], [1.0]]).repeat(1, seen.layout.length)
        ends.append(speaker.from_baseline(seen, wording)(amounts).detach())
        torch.testing.assert_close(ends[-1][1:], read(speaker, [seen]), atol=1e-4, rtol=0)
    torch.testing.assert_close(ends[0][0], ends[1][0])
    assert not torch.allclose(ends[0][1], ends[1][1], atol=1e-4)


@REAL
@pytest.mark.parametrize("beams", [1, 2])
def test_scores_that_are_not_finite_are_refused_in_generating_and_reading(name, beams):
    damaged = load_speaker(name, "cpu")
    for weight in damaged.model.get_decoder().layers[-1].parameters():
        weight.data.fill_(math.nan)
    seen = see(damaged, REFERENTS[:1])
    for call in (
        lambda: damaged.beam_search(seen, 2, num_beams=beams),
        lambda: read(damaged, seen, observer=[].append if beams == 1 else None),
    ):
        with pytest.raises(InputError, match=r"not finite\. Its weights are damaged"):
            call()


@pytest.mark.parametrize(
    ("name", "method"),
    [*product(SPEAKERS, ["shapley"]), *product(["reg", "reg, open", "vlm"], ["gradient"])],
    indirect=["name"],
)
def test_a_foils_values_are_the_difference_of_the_two_expressions_own(speaker, method):
    explain, settings, referent = Describer(speaker).explain, Settings((method,)), REFERENTS[0]
    (own,) = explain([referent], [["left red ring", "left top"]], settings)
    ((foiled,),) = Describer(speaker).run(
        [Request(referent, ["left red ring"], "left top")], settings
    )
    said, foil, found = (one.attributions[method] for one in (*own, foiled))
    expected = said.signed.copy()
    expected[1] -= foil.signed[1]
    np.testing.assert_allclose(found.signed, expected, atol=1e-4)
    np.testing.assert_allclose(
        found.decoder.shares[1], abs(expected[1]) / abs(expected[1]).sum(), atol=1e-2
    )
    about = foiled.to_dict()["foil"]
    assert (about["position"], about["word"]) == (1, "top")
    gap = own[0].words[1].log_prob - own[1].words[1].log_prob
    assert about["difference"] == pytest.approx(gap, abs=1e-4)


def test_a_regions_effect_is_what_a_repainted_picture_loses(speaker):
    referent = REFERENTS[0]
    plain = Image.new("RGB", (160, 80), "teal")
    plain.paste("yellow", (10, 20, 60, 50))  # the target
    (marked := plain.copy()).paste("red", (45, 40, 120, 75))
    marked.paste("yellow", (10, 20, 60, 50))
    for image in (plain, marked):
        image.paste("blue", (24, 29, 40, 41))
    regions = {"mark": [45, 40, 75, 35], "within": [24, 29, 16, 12], "wall": [130, 5, 10, 10]}
    asked = [
        Request(referent | {"image": marked}, TEXTS[:1], regions=regions),
        Request(referent | {"image": plain}, TEXTS[:1]),
    ]
    (found,), (bare,) = Describer(speaker).run(asked, Settings((), region_controls=1))
    loss = [a.log_prob - b.log_prob for a, b in zip(found.words, bare.words, strict=True)]
    assert np.abs(loss).max() > 1e-4
    np.testing.assert_allclose(found.regions["mark"].effect, loss, atol=2e-5)
    np.testing.assert_allclose(found.regions["wall"].effect, 0, atol=2e-5)
    assert found.regions["wall"].control is not None
    assert np.abs(found.regions["within"].effect).max() > 1e-4
