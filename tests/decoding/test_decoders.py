import math
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch

from modeling_reg.core.errors import InputError
from modeling_reg.decoding import search
from modeling_reg.decoding.consensus import agreement
from modeling_reg.decoding.pragmatic import (
    EmitterSuppressor,
    IncrementalRsa,
    informativity,
    suppression,
)
from modeling_reg.decoding.rerank import rerank_scores
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.settings import Settings
from modeling_reg.pipeline import load_pipeline
from modeling_reg.speakers.reg import decoding as reg_decoding
from tests.speakers.sharpened import candidates

WORDS_ALONE = Settings(methods=(), style="two", max_new_tokens=5)
NOTHING_SAID = torch.zeros(1, 0, dtype=torch.long)
# p(man, left, hat) under the target and two distractors
TABLE = torch.tensor([[0.5, 0.3, 0.2], [0.6, 0.1, 0.3], [0.8, 0.1, 0.1]]).log()[:, None]


def say(describer, referents, *decoding, **settings):
    settings = replace(WORDS_ALONE, decoding=Decoding(*decoding), **settings)
    return [description.expression for description in describer.describe(referents, settings)]


def test_suppression_divides_by_a_power_of_the_distractors_mean():
    scores = TABLE[0] + suppression(TABLE, lam=0.5)
    expected = [0.5 / math.sqrt(0.7), 0.3 / math.sqrt(0.1), 0.2 / math.sqrt(0.2)]
    assert scores.exp()[0].tolist() == pytest.approx(expected)


def test_the_literal_listener_starts_from_what_the_prefix_told_it():
    prefix = torch.tensor([[0.2], [0.1], [0.1]]).log()
    expected = [(0.10 / 0.24) ** 2, (0.06 / 0.08) ** 2, (0.04 / 0.08) ** 2]
    assert informativity(TABLE, prefix, 2).exp()[0].tolist() == pytest.approx(expected)


def test_reranking_mixes_fluency_per_token_with_the_listeners_belief():
    log_probs = torch.tensor([[0.25, 0.25], [0.008, 0.002]]).log()
    scores = rerank_scores(log_probs, torch.tensor([2, 3]), lam=0.25)
    assert scores.exp().tolist() == pytest.approx([0.5, 0.2**0.25 * 0.8**0.75])


@pytest.fixture
def slow_scores(next_word):
    """A step's scores, from the papers' formulas on probabilities."""

    def slow_scores(describer, referent, prefix, name, strength, plausibility=0):
        boxes = [referent["bbox"], *referent["distractors"]]
        tables = [next_word(describer, referent["image"], box, prefix, "two") for box in boxes]
        now = np.array([table[-1] for table in tables])
        own = now[0].copy()
        own[describer.speaker.model.generation_config.suppress_tokens] = 0
        if len(boxes) > 1:
            own[own < plausibility * own.max()] = 0
            if name == "es":
                own = own / now[1:].mean(0) ** (1 - strength)
            else:
                belief = np.full(len(boxes), 1 / len(boxes))
                for position, word in enumerate(prefix):
                    belief = belief * [table[position, word] for table in tables]
                    belief /= belief.sum()
                own = own * (belief[0] * now[0] / (belief @ now)) ** strength
                own /= own.sum()
        with np.errstate(divide="ignore"):
            return np.log(own)

    return slow_scores


@pytest.mark.parametrize("plausibility", [None, 0.1])
@pytest.mark.parametrize(("name", "lam", "alpha"), [("es", 0.2, None), ("rsa", None, 4)])
def test_greedy_decoding_follows_the_formula(
    describer, referents, slow_scores, name, lam, alpha, plausibility
):
    referents, end, expected = referents[:4], describer.speaker.model.config.eos_token_id, []
    for referent in referents:
        ids = []
        while len(ids) < WORDS_ALONE.max_new_tokens and end not in ids:
            scores = slow_scores(describer, referent, ids, name, lam or alpha, plausibility or 0)
            ids.append(int(scores.argmax()))
        expected.append(describer.speaker.processor.tokenizer.decode(ids, skip_special_tokens=True))
    assert say(describer, referents, name, 1, lam, alpha, plausibility) == expected
    assert expected != say(describer, referents)


@pytest.mark.parametrize("floor", [0, 0.1])
@pytest.mark.parametrize(
    ("name", "kind", "strength"), [("es", EmitterSuppressor, 0.2), ("rsa", IncrementalRsa, 4)]
)
def test_scores_stay_right_while_beams_are_reordered(
    build, referents, slow_scores, name, kind, strength, floor
):
    describer, referents = build(layerwise_connections=True, encoder_layers=2), referents[1:4]
    groups = candidates(describer, referents, WORDS_ALONE)
    processor, calls = kind(describer.speaker, groups, strength, floor), []

    def watched(input_ids, scores):
        calls.append((input_ids.clone(), processor(input_ids, scores)))
        return calls[-1][1]

    for _ in range(2):  # one processor serves one generation after another
        calls.clear()
        describer.speaker.beam_search([g[0] for g in groups], 4, watched, num_beams=3, min_length=5)
    before, ids = calls[-2][0], calls[-1][0]
    assert (ids[:6, :-1] != before[:6]).any(), "no beam changed its place"
    end = describer.speaker.model.config.eos_token_id
    describer.speaker.model.generation_config.suppress_tokens += [end]  # as `min_length` does
    for row, (prefix, scores) in enumerate(zip(*calls[-1], strict=True)):
        words = prefix.tolist()
        expected = slow_scores(describer, referents[row // 3], words, name, strength, floor)
        np.testing.assert_allclose(scores, expected, atol=1e-3)


@pytest.mark.parametrize("lam", [0, 0.2])
def test_reranking_every_sentence_finds_the_best_one(build, referents, next_word, lam):
    """Two words and two tokens make seven sentences, so ten beams hold them all, and fillers."""
    describer, referents = build(["left", "ring"]), referents[:3]
    tokenizer, end = (
        describer.speaker.processor.tokenizer,
        describer.speaker.model.config.eos_token_id,
    )
    words = tokenizer.convert_tokens_to_ids(["left", "ring"])
    sentences = [(end,), *product(words, [*words, end])]
    expected = []
    for referent in referents:
        table = cache(
            lambda box, first, r=referent: next_word(describer, r["image"], box, first, "two")
        )

        def score(ids, referent=referent, table=table):
            boxes = map(tuple, [referent["bbox"], *referent["distractors"]])
            p = [table(box, ids[:-1])[range(len(ids)), ids].prod() for box in boxes]
            return p[0] ** (lam / len(ids)) * (p[0] / sum(p)) ** (1 - lam)

        expected.append(tokenizer.decode(max(sentences, key=score), skip_special_tokens=True))
    assert say(describer, referents, "rerank", 10, lam, max_new_tokens=2) == expected
    assert expected != say(describer, referents, "beam", 10, max_new_tokens=2)


def test_agreement_is_the_expected_overlap_under_the_roots_of_the_probabilities():
    texts, log_probs = ["cup", "left man", "Left guy."], torch.tensor([0.36, 0.25, 0.16]).log()
    cup, man, guy = 6 / 15, 5 / 15, 4 / 15
    # Of four orders, one word has one and two words have two. "left" is half of the first.
    expected = [cup / 4, man / 2 + guy / 8, man / 8 + guy / 2]
    assert agreement(texts, log_probs).tolist() == pytest.approx(expected)


def test_consensus_chooses_among_the_beams_by_agreement(describer, referents, next_word):
    speaker, expected = describer.speaker, []
    for row, (target, *_) in zip(
        referents[:3], candidates(describer, referents[:3], WORDS_ALONE), strict=True
    ):
        (beams,) = speaker.beam_search([target], 5, num_beams=6, num_return_sequences=6)
        tables = (next_word(describer, row["image"], row["bbox"], w.ids[:-1], "two") for w in beams)
        p = [own[range(len(w.ids)), w.ids].prod() for own, w in zip(tables, beams, strict=True)]
        texts = [w.text for w in beams]
        expected.append(texts[agreement(texts, torch.tensor(p).log()).argmax()])
    assert say(describer, referents[:3], "consensus", 6) == expected
    assert expected != say(describer, referents[:3], "beam", 6)


@pytest.mark.parametrize(
    ("neutral", "plain"),
    [
        (("es", None, 1), ("greedy",)),
        (("rsa", None, None, 0), ("greedy",)),
        (("es", 3, 1), ("beam", 3)),
        (("rsa", 3, None, 0), ("beam", 3)),
        (("rerank", 3, 1), ("beam", 3)),
    ],
)
def test_lambda_one_and_rationality_zero_are_plain_decoding(describer, referents, neutral, plain):
    ours, theirs = (
        [d.to_dict() for d in describer.describe(referents[:3], Settings(decoding=own))]
        for own in (Decoding(*neutral), Decoding(*plain))
    )
    assert ours == theirs


@pytest.mark.parametrize(("kind", "strength"), [(EmitterSuppressor, 1), (IncrementalRsa, 0)])
def test_a_neutral_processor_changes_no_score(describer, referents, kind, strength):
    processor = kind(describer.speaker, candidates(describer, referents[:1], WORDS_ALONE), strength)
    scores = torch.linspace(-20, 0, describer.speaker.model.config.vocab_size).log_softmax(0)[None]
    torch.testing.assert_close(processor(NOTHING_SAID, scores.clone()), scores)


@pytest.mark.parametrize(
    "decoding",
    [("es", 1, 0), ("es", 3, 0), ("rsa", 1, None, 9), ("rsa", 3, None, 9), ("rerank", 3, 0)],
)
def test_a_box_without_distractors_is_decoded_plainly_beside_others(describer, referents, decoding):
    steered, plain = (
        say(describer, referents, *decoding),
        say(describer, referents, "beam", decoding[1]),
    )
    assert steered[3::4] == plain[3::4] == say(describer, referents[3::4], *decoding)
    assert steered != plain


@pytest.mark.parametrize(
    "decoding", [("es", 2, 0.2), ("rsa", 2, None, 4), ("rerank", 3, 0.1), ("consensus", 3)]
)
def test_the_words_do_not_depend_on_how_the_work_is_divided(
    describer, referents, decoding, monkeypatch
):
    together = say(describer, referents[:4], *decoding)
    monkeypatch.setattr(search, "DECODER_ROWS", 7)
    monkeypatch.setattr(reg_decoding, "LINES_PER_PASS", 5)
    monkeypatch.setattr(reg_decoding, "TOKENS_PER_LINE", 7)
    assert say(describer, referents[:4], *decoding) == together


def test_the_guard_rules_out_what_the_target_makes_implausible(describer, referents):
    groups, ids = candidates(describer, referents[:1], WORDS_ALONE), NOTHING_SAID
    even = torch.zeros(1, describer.speaker.model.config.vocab_size)
    unguarded = EmitterSuppressor(describer.speaker, groups, 0)
    rarest = unguarded(ids, even).argmax()  # among the distractors
    scores = even.index_fill(1, rarest, math.log(0.09))
    assert unguarded(ids, scores)[0, rarest].isfinite()
    guarded = EmitterSuppressor(describer.speaker, groups, 0, plausibility=0.1)(ids, scores)
    assert guarded.isinf().nonzero()[:, 1].tolist() == [rarest]


def test_the_pipelines_boxes_distract_from_each_other(describer, referents, tmp_path):
    describer.speaker.model.save_pretrained(tmp_path)
    describer.speaker.processor.save_pretrained(tmp_path)
    item = {"image": referents[0]["image"], "boxes": [row["bbox"] for row in referents[:4]]}
    results = load_pipeline(tmp_path)(item, decoding="es", lam=0.2, style="two", max_new_tokens=5)
    assert results[0]["expression"] == say(describer, referents[:1], "es", 1, 0.2)[0]
    assert results[0]["expression"] != say(describer, referents[:1])[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("greedy", 3), "--num-beams .* does not apply to greedy.* beam or consensus or es"),
        (("sample", None, 0.5), "--lambda .* does not apply to sample.* es or rerank"),
        (("beam", None, None, 1), "--rationality .* does not apply to beam"),
        (("rsa", None, 0.5), "--lambda .* does not apply to rsa"),
        (("es", None, None, 0), "--rationality .* does not apply to es"),
        (("rerank", None, None, None, 0.1), "--plausibility .* does not apply to rerank"),
        (("es", None, None, None, 2), "--plausibility .* from 0 to 1"),
        (("es", None, 1.1), "from 0 to 1"),
        (("es", None, math.nan), "from 0 to 1"),
        (("es", None, "0.5"), "from 0 to 1"),
        (("rsa", None, None, -1), "from 0 to 1000"),
        (("rsa", None, None, math.inf), "from 0 to 1000"),
        (("beam", 0), "whole number from 1"),
        (("beam", 10**400), "whole number from 1"),
        (("beam", 2.5), "whole number from 1"),
        (("rerank", 1), "whole number from 2"),
        (("nucleus",), "Unknown decoding"),
    ],
)
def test_an_option_that_does_not_apply_or_is_out_of_range_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Decoding(*arguments)


def test_defaults_are_written_out_so_that_a_run_records_them():
    assert Decoding("beam") == Decoding("beam", 3)
    assert Decoding("greedy", 1) == Decoding()
    assert all(Decoding(name).uses_distractors for name in ("es", "rsa", "rerank"))
