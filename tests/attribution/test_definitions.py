"""Each method against its definition, written out in loops.

The reference shares no code with the methods or with the model's attention. It takes one sentence
at a time, keeps hidden tokens in place, and works in double precision.
"""

import copy
import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from modeling_reg.attribution.methods import METHODS
from modeling_reg.inference.settings import Settings
from modeling_reg.model.layers import sinusoids
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.stimuli import open_stimuli

SHAPES = {
    "paper's partitions": {},
    "layer-wise": {"layerwise_connections": True, "decoder_layers": 3},
    "four partitions": {
        "partitions": ["context", "tags", "target", "location"],
        "extra_partitions": {"tags": 3},
        "encoder_layers": 2,
    },
    "no context": {"partitions": ["target", "location"]},
    "location only": {"partitions": ["location"]},
}


@dataclass
class Block:
    """One attention block's work. `terms[q, k]` is what key k adds to query q."""

    attention: torch.Tensor  # [queries, keys], mean over heads
    terms: torch.Tensor
    inputs: torch.Tensor
    bias: torch.Tensor
    feed_forward: torch.nn.Module

    def output(self, zeroed=()):
        kept = [key for key in range(self.terms.shape[1]) if key not in zeroed]
        return self.inputs + self.terms[:, kept].sum(1) + self.bias


def run_block(block, feed_forward, states, positions, allowed, memory=None, memory_positions=None):
    normed = block.norm(states)
    if memory is None:
        memory, memory_positions = normed, positions
    queries, keys = block.q_proj(normed + positions), block.k_proj(memory + memory_positions)
    values = block.v_proj(memory)
    size = states.shape[1] // block.heads
    attention, terms = 0, 0
    for head in range(block.heads):
        part = slice(head * size, (head + 1) * size)
        scores = queries[:, part] @ keys[:, part].T / size**0.5
        weights = scores.masked_fill(~allowed, -torch.inf).softmax(1).nan_to_num()
        attention = attention + weights / block.heads
        terms = terms + weights[:, :, None] * (values[:, part] @ block.out_proj.weight[:, part].T)
    return Block(attention, terms, states, block.out_proj.bias, feed_forward)


class Run:
    """The whole model on one referent and one sentence."""

    def __init__(self, model, embeds, visible, labels):
        self.visible, self.layout = visible, model.config.layout
        self.model, self.embeds, self.labels = model, embeds, labels
        self.encoder, self.own, self.cross = [], [], []
        states, waves, memories = embeds, sinusoids(len(embeds), embeds), []
        for layer in model.encoder.layers:
            block = run_block(layer.self_attn, layer.feed_forward, states, waves, visible)
            self.encoder.append(block)
            states = layer.feed_forward(block.output())
            memories.append(model.encoder.norm(states))

        decoder, depth = model.decoder, len(model.decoder.layers)
        layerwise = model.config.layerwise_connections
        self.reads = list(range(depth)) if layerwise else [len(memories) - 1] * depth
        ids = torch.tensor([model.config.decoder_start_token_id, *labels[:-1]])
        slots = decoder.position_embeddings.weight[: len(ids)]
        states = decoder.embedding_norm(decoder.word_embeddings(ids) + slots)
        earlier = torch.ones(len(ids), len(ids)).tril().bool()
        for layer, read in zip(decoder.layers, self.reads, strict=True):
            self.own.append(run_block(layer.self_attn, None, states, slots, earlier))
            states, memory = self.own[-1].output(), memories[read]
            self.cross.append(
                run_block(
                    layer.cross_attn, layer.feed_forward, states, slots, visible, memory, waves
                )
            )
            states = layer.feed_forward(self.cross[-1].output())
        self.log_probs = model.head(decoder.norm(states)).log_softmax(1)[range(len(ids)), labels]


def unit_rows(matrix):
    return (matrix / matrix.sum(-1, keepdim=True)).nan_to_num()


def products(matrices):
    """The product up to each layer."""
    result = [matrices[0]]
    for matrix in matrices[1:]:
        result.append(matrix @ result[-1])
    return result


def each_layer(run, measure, field):
    return {
        f"decoder.{field}": torch.stack([measure(block) for block in run.cross], dim=1),
        f"encoder.{field}": torch.stack([measure(b)[run.visible].mean(0) for b in run.encoder]),
    }


def slow_attention(run):
    return each_layer(run, lambda block: block.attention, "layer_maps")


def slow_norm(run):
    return each_layer(run, lambda block: unit_rows(block.terms.norm(dim=2)), "layer_maps")


def slow_value_zeroing(run):
    def measure(block):
        whole, distances = block.feed_forward(block.output()), []
        for partition in run.layout.partitions:
            changed = block.feed_forward(block.output(zeroed=partition.positions))
            distances.append(1 - torch.cosine_similarity(whole, changed, dim=1))
        return unit_rows(torch.stack(distances, dim=1))

    return each_layer(run, measure, "layer_shares")


def slow_rollout(run):
    identity = torch.eye(len(run.visible))
    rolled = products([0.5 * block.attention + 0.5 * identity for block in run.encoder])
    layers = [unit_rows(b.attention @ rolled[i]) for b, i in zip(run.cross, run.reads, strict=True)]
    return {
        "decoder.layer_maps": torch.stack(layers, dim=1),
        "encoder.maps": rolled[-1][run.visible].mean(0),
    }


def alti_matrix(block, is_cross=False):
    rows = []
    for query, output in enumerate(block.output()):
        terms = list(block.terms[query])
        if is_cross:
            terms.append(block.inputs[query])
        else:
            terms[query] = terms[query] + block.inputs[query]
        distances = (output - torch.stack(terms)).abs().sum(1)
        rows.append((output.abs().sum() - distances).clamp(min=0))
    return unit_rows(torch.stack(rows))


def slow_alti(run):
    mixed = products([alti_matrix(block) for block in run.encoder])
    tokens = len(run.log_probs)
    source, prefix = torch.zeros(tokens, len(run.visible)).double(), torch.eye(tokens).double()
    for own, cross, read in zip(run.own, run.cross, run.reads, strict=True):
        matrix = alti_matrix(cross, is_cross=True)
        carried = torch.diag(matrix[:, -1]) @ alti_matrix(own)
        source = matrix[:, :-1] @ mixed[read] + carried @ source
        prefix = carried @ prefix
    return {
        "decoder.maps": unit_rows(source),
        "encoder.maps": unit_rows(mixed[-1][run.visible].mean(0)),
        "prefix": prefix.sum(1),
    }


SLOW = {
    "attention": slow_attention,
    "norm": slow_norm,
    "rollout": slow_rollout,
    "alti": slow_alti,
    "value-zeroing": slow_value_zeroing,
}


@dataclass
class Case:
    description: object
    words: list  # each word's token indices
    runs: dict  # by the set of partitions that is kept

    @property
    def whole(self):
        return self.runs[frozenset(self.description.layout.names)]

    def word_log_probs(self, kept):
        log_probs = self.runs[frozenset(kept)].log_probs
        return np.array([log_probs[word].sum() for word in self.words])


@pytest.fixture(scope="module", params=SHAPES)
@torch.no_grad()
def cases(request, make_describer, referents, expressions):
    describer = make_describer(**SHAPES[request.param])
    described = describer.explain(referents, expressions, Settings(methods=tuple(METHODS)))
    model, processor = copy.deepcopy(describer.speaker.model).double(), describer.speaker.processor
    names, result = describer.speaker.model.config.layout.names, []
    for referent, descriptions in zip(referents, described, strict=True):
        inputs = describer.speaker.inputs(open_stimuli([referent]), EncodingOptions())
        visible = inputs.pop("visible")[0]
        embeds = model.encoder.embed(**inputs)[0]
        for description in descriptions:
            labels = processor.labels([description.expression])[0].tolist()
            words = []
            for index, token in enumerate(processor.tokenizer.convert_ids_to_tokens(labels)):
                words.append([*words.pop(), index] if token.startswith("##") else [index])
            runs = {
                frozenset(kept): Run(
                    model,
                    embeds,
                    visible & torch.tensor(describer.speaker.model.config.layout.positions(kept)),
                    labels,
                )
                for size in range(len(names) + 1)
                for kept in itertools.combinations(names, size)
            }
            result.append(Case(description, words, runs))
    assert any(len(word) > 1 for case in result for word in case.words)
    return result


@pytest.mark.parametrize("method", SLOW)
@torch.no_grad()
def test_method_equals_its_definition(cases, method):
    for case in cases:
        for path, expected in SLOW[method](case.whole).items():
            found = case.description.attributions[method]
            for name in path.split("."):
                found = getattr(found, name)
            if path.startswith("encoder"):
                expected = expected[None]
            else:
                expected = torch.stack([expected[word].mean(0) for word in case.words])
            np.testing.assert_allclose(found, expected, atol=2e-5, err_msg=path)


def test_shapley_is_the_mean_gain_over_every_order_of_the_partitions(cases):
    for case in cases:
        names = case.description.layout.names
        gains = {name: [] for name in names}
        for order in itertools.permutations(names):
            for place, name in enumerate(order):
                before, after = order[:place], order[: place + 1]
                gains[name].append(case.word_log_probs(after) - case.word_log_probs(before))
        expected = np.stack([np.mean(gains[name], axis=0) for name in names], axis=1)
        found = case.description.attributions["shapley"]
        np.testing.assert_allclose(found.signed, expected, atol=2e-5)
        shares = abs(expected) / abs(expected).sum(1, keepdims=True)
        np.testing.assert_allclose(found.decoder.shares, shares, atol=1e-3)


def test_shapley_values_sum_to_the_full_minus_the_empty_log_probability(cases):
    for case in cases:
        full = np.array([word.log_prob for word in case.description.words])
        total = case.description.attributions["shapley"].signed.sum(1)
        np.testing.assert_allclose(total, full - case.word_log_probs([]), atol=2e-5)


def test_hidden_log_probs_leave_out_one_partition_each(cases):
    for case in cases:
        names = case.description.layout.names
        expected = np.stack([case.word_log_probs(set(names) - {name}) for name in names], axis=1)
        found = case.description.attributions["shapley"].hidden_log_probs
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_gradient_is_the_way_from_a_blank_input_times_the_mean_gradient_on_it(cases):
    case, (points, weights) = cases[0], np.polynomial.legendre.leggauss(24)
    run, grey = case.whole, torch.zeros(1, 3, 24, 24).double()
    middle, tags = torch.tensor([[0.25, 0.25, 0.75, 0.75, 0.25]]), torch.zeros(1, 3)
    blank = run.model.encoder.embed(grey, grey, middle, tags)[0].detach()
    expected, way = 0, run.embeds - blank
    for point, weight in zip((points + 1) / 2, weights / 2, strict=True):
        embeds = (blank + point * way).requires_grad_()
        tokens = Run(run.model, embeds, run.visible, run.labels).log_probs
        slopes = [
            torch.autograd.grad(tokens[w].sum(), embeds, retain_graph=True) for w in case.words
        ]
        expected = expected + weight * torch.stack([(own * way).sum(1) for (own,) in slopes])
    found = case.description.attributions["gradient"]
    np.testing.assert_allclose(found.signed_maps, expected, atol=0.05 * abs(expected).max().item())
    start = Run(run.model, blank, run.visible, run.labels).log_probs.detach()
    rise = [(run.log_probs - start)[word].sum() for word in case.words]
    np.testing.assert_allclose(found.from_baseline, rise, atol=2e-5)
