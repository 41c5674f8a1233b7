"""Yu et al.'s speaker, listener and reinforcer."""

import pytest
import torch
from safetensors.torch import load_file

from dataset_scripts import load_referents
from modeling_reg import load_pipeline
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.inference.models import load_speaker
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.batching import RegBatcher
from modeling_reg.training.reg.objectives import RegLoss, trained_reinforcer
from modeling_reg.training.run import train


@pytest.fixture(scope="module")
def joint(scenes_folder, tmp_path_factory):
    folder, values = tmp_path_factory.mktemp("joint"), {"epochs": 1, "batch_size": 32, "samples": 2}
    start = {"start_from": str(scenes_folder), "objective": "slr", "learning_rate": 2e-3}
    train(TrainOptions(data="scenes:100", output=folder, **start, **values))
    return folder


def batcher_of(folder, data, training=True, **options):
    model, processor = load_checkpoint(str(folder))
    options |= {"start_from": str(folder), "colour_jitter": False}
    given = TrainOptions(data=data, output="unused", **options)
    return model, processor, RegBatcher(read_corpus(given).train, processor, given, training)


@pytest.mark.slow
def test_the_hinges_are_those_of_pairs_scored_one_at_a_time(joint, monkeypatch):
    model, processor, batcher = batcher_of(
        joint, "scenes:3", objective="slr", ce_weight=0, margin=3
    )
    batch, speaker = batcher.batch(batcher.items), load_speaker(joint)
    seen = speaker.encode(
        open_stimuli([example.row for example in batcher.examples]), EncodingOptions()
    )
    places = batch.inputs["location"].tolist()

    def scores(box, labels):
        wording = speaker.tokenize(processor.decode(labels[labels >= 0], skip_special_tokens=True))
        spoken = speaker.log_probs([seen[box]], [wording]).mean()
        return torch.tensor([spoken, 0.1 * speaker.listen([seen[box]], [wording])[0, 0]])

    total, pairs = 0.0, 0
    rows = batch.referent_index, batch.labels, batch.rival_index, batch.rival_labels
    for own, labels, row, wrong in zip(*rows, strict=True):
        if row >= 0:
            rival, pairs = places.index(places[row]), pairs + 1
            assert rival in batcher.examples[own].rivals
            assert wrong[wrong >= 0].tolist() in [s.ids for s in batcher.items[rival].sentences]
            for false in (scores(rival, labels), scores(own, wrong)):
                total += float((torch.tensor([3, 0.1]) - scores(own, labels) + false).relu().sum())
    monkeypatch.setattr(RegLoss, "_scst", lambda *_: 0)
    loss = RegLoss(model, processor, batcher.examples, batcher.options)
    assert pairs > 5
    assert loss(batch, batcher.counts(batcher.items)).item() == pytest.approx(total / 24, rel=1e-3)


def test_the_reinforcer_rewards_an_objects_own_sentence(scenes_folder):
    model, processor, batcher = batcher_of(scenes_folder, "scenes:60", training=False)
    reinforcer = trained_reinforcer(model, batcher)
    assert not any(parameter.requires_grad for parameter in reinforcer.parameters())
    batch = batcher.batch(batcher.items)
    loss = RegLoss(model, processor, batcher.examples, batcher.options, reinforcer)
    said = [
        [item.sentences[0].ids, batcher.items[n - 1].sentences[0].ids]
        for n, item in enumerate(batcher.items)
    ]
    own, other = loss._rewards([ids for pair in said for ids in pair], batch).T
    assert (own > other).float().mean() > 0.75


@pytest.mark.slow
def test_its_own_listener_understands_and_reranks_ten_beams(joint):
    speaker, rows = load_speaker(joint), list(load_referents("scenes:300", split="test"))
    seen = speaker.encode(open_stimuli(rows), EncodingOptions())
    right = [
        speaker.listen(
            seen[n : n + 4], [speaker.tokenize(r["sentences"][0]) for r in rows[n : n + 4]]
        ).argmax(1)
        == torch.arange(4)
        for n in range(0, len(rows), 4)
    ]
    assert torch.cat(right).float().mean() > 0.6  # chance is a quarter
    item = {"image": rows[0]["image"], "boxes": [row["bbox"] for row in rows[:4]]}
    results = load_pipeline(joint)(item, decoding="rerank", lam=0)
    for n, beams in enumerate(
        speaker.beam_search(seen[:4], 20, num_beams=10, num_return_sequences=10)
    ):
        best = speaker.listen(seen[:4], beams).softmax(1)[:, n].argmax()
        assert results[n]["expression"] == beams[best].text


@pytest.mark.slow
def test_objects_that_all_look_alike_still_get_a_vector(joint):
    listener = load_checkpoint(str(joint))[0].listener
    alike = torch.ones(2, len(listener.centre))
    listener.standardise(alike)
    torch.testing.assert_close(listener.objects(alike).norm(dim=1), torch.ones(2))


@pytest.mark.slow
def test_it_resumes_to_the_same_weights_and_other_objectives_drop_the_listener(run, joint):
    options = {"start_from": str(joint), "objective": "slr", "samples": 2, "data": "scenes:3"}
    run("resumed", epochs=1, **options)
    folders = run("resumed", resume=True, **options), run("whole", **options)
    states = [torch.load(f / ".resume/state.pt", weights_only=True)["weights"] for f in folders]
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert any(name.startswith("listener.") for name in states[0])
    plain = load_file(run("plain", start_from=str(joint), epochs=1) / "model.safetensors")
    assert not any(name.startswith("listener.") for name in plain)
