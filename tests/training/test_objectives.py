import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from modeling_reg import RegConfig
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.decoding.settings import Decoding
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.settings import Settings
from modeling_reg.metrics.cider import CiderScorer
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg import objectives
from modeling_reg.training.reg.batching import RegBatcher, dropped_positions
from modeling_reg.training.reg.objectives import RegLoss


class Case:
    """One step's loss, beside the same sentences scored one at a time."""

    def __init__(self, folder, **options):
        self.model, self.processor = load_checkpoint(str(folder))
        options |= {"start_from": str(folder), "colour_jitter": False}
        given = TrainOptions(data="scenes:3", output="unused", **options)
        self.examples = read_corpus(given).train
        self.examples[0].sentences["scenes"].append("red")  # uneven counts and lengths
        batcher = RegBatcher(self.examples, self.processor, given)
        self.batch, self.counts = batcher.batch(batcher.items), batcher.counts(batcher.items)
        self.loss = RegLoss(self.model, self.processor, self.examples, given)

    def value(self):
        return self.loss(self.batch, self.counts).item()

    def log_prob(self, example, text):
        describer = Describer(RegSpeaker(self.model, self.processor))
        return describer.explain([example.row], [[text]], Settings(()))[0][0].log_prob

    def pairs(self):
        return [(item, text) for item in self.examples for text in item.sentences["scenes"]]


def test_cross_entropy_is_the_mean_over_words_of_sentences_alone(untrained_folder):
    case = Case(untrained_folder)
    words = sum(len(text.split()) + 1 for _, text in case.pairs())
    assert len(case.batch.inputs["visible"]) == 12  # one encoding for each referent
    total = -sum(case.log_prob(*pair) for pair in case.pairs())
    assert case.value() == pytest.approx(total / words, rel=1e-4)


def test_the_original_protocol_encodes_each_sentence_and_scores_padding(untrained_folder):
    case = Case(untrained_folder, protocol="original")
    labels = case.batch.labels
    assert labels.shape == (25, 128) and len(case.batch.inputs["visible"]) == 25
    ids = torch.cat([torch.full((25, 1), 2), labels[:, :-1]], dim=1)
    out = case.model(**case.batch.inputs, decoder_input_ids=ids, decoder_attention_mask=ids != 0)
    expected = -out.logits.log_softmax(-1).gather(2, labels[..., None]).mean()
    assert case.value() == pytest.approx(expected.item(), rel=1e-4)


def test_mmi_is_a_hinge_against_a_distractor_of_the_same_category(scenes_folder):
    case = Case(scenes_folder, objective="mmi", ce_weight=0, margin=6.0)
    total, locations = 0.0, case.batch.inputs["location"]
    for (example, text), row in zip(case.pairs(), case.batch.rival_index, strict=True):
        alike = [
            other
            for other in case.examples
            if other is not example
            and (other.image, other.category) == (example.image, example.category)
        ]
        assert (row >= 0) == bool(alike)
        if alike:
            corner = locations[row, :2].numpy() * example.row["width"]
            (rival,) = (other for other in alike if np.allclose(other.box[:2], corner))
            total += max(0, 6 - case.log_prob(example, text) + case.log_prob(rival, text))
    assert total > 0
    assert case.value() == pytest.approx(total / case.counts.tokens, rel=1e-3)


@pytest.mark.parametrize("baseline", ["greedy", "samples"])
def test_scst_weighs_samples_by_their_cider_over_a_baseline(
    untrained_folder, monkeypatch, baseline
):
    case = Case(untrained_folder, objective="scst", ce_weight=0, samples=2, scst_baseline=baseline)
    references = [example.sentences["scenes"] for example in case.examples]
    samples = [(sentences[0], "blue ring") for sentences in references]

    def canned(model, encoded, longest, styles, do_sample=False, **_):
        texts = itertools.chain(*samples) if do_sample else ["left red circle"] * len(styles)
        return [case.processor.labels([text])[0].tolist() for text in texts]

    monkeypatch.setattr(objectives, "run_generate", canned)
    loss = case.value()
    # Sampling never draws these, so the loss must be that of a model that cannot say them.
    case.model.head[-1].bias.data[case.model.generation_config.suppress_tokens] = -1e4
    reward, terms = CiderScorer(references).score, []
    for index, example in enumerate(case.examples):
        for text, other in itertools.permutations(samples[index]):
            rival = "left red circle" if baseline == "greedy" else other
            advantage = (reward(text, index) - reward(rival, index)) / 100
            terms.append(-advantage * case.log_prob(example, text))
    assert loss == pytest.approx(np.mean(terms), rel=1e-3)


def test_distillation_learns_what_consensus_decoding_said_at_the_start(scenes_folder):
    case = Case(scenes_folder, objective="consensus", ce_weight=0, samples=6)
    settings = Settings((), decoding=Decoding("consensus", 6))
    describer = Describer(RegSpeaker(case.model, case.processor))
    taught = describer.describe([example.row for example in case.examples], settings)
    case.model.head[-1].weight.data *= -1  # the teacher is not the model as it is now
    log_probs = map(case.log_prob, case.examples, (result.expression for result in taught))
    assert case.value() == pytest.approx(-np.mean([*log_probs]), rel=1e-3)


@pytest.mark.parametrize("objective", ["mmi", "scst", "consensus"])
def test_an_objective_refines_a_trained_checkpoint(run, scenes_folder, objective):
    tuned = run(start_from=str(scenes_folder), objective=objective, epochs=1)
    before, after = (load_checkpoint(str(f))[0].head[0].weight for f in (scenes_folder, tuned))
    assert 0 < (after - before).abs().max() < 0.05


def test_partition_dropout_draws_every_coalition():
    layout, random = RegConfig().layout, np.random.default_rng(0)
    drawn = Counter(
        tuple(layout.sums(dropped_positions(layout, 0.7, 0, random))) for _ in range(2000)
    )
    assert set(drawn) == set(itertools.product((0, 196), (0, 5), (0, 196)))
    assert drawn.pop((0, 0, 0)) == pytest.approx(600, abs=70)
    assert list(drawn.values()) == pytest.approx([200] * 7, abs=50)
