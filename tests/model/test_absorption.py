"""Cross-attention with its keys' and values' weights absorbed, against the textbook's."""

import pytest
import torch
from torch import nn

from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.decoder import RegDecoder
from modeling_reg.model.encoder import RegEncoderOutput
from modeling_reg.model.layers import Attention

WIDTH, POSITIONS, LAYERS = 64, 9, 2


def decoder_and_inputs(layerwise=False):
    torch.manual_seed(0)
    sizes = {"encoder_layers": LAYERS, "decoder_layers": LAYERS, "num_attention_heads": 4}
    decoder = RegDecoder(RegConfig(hidden_size=WIDTH, vocab_size=20, **sizes)).eval()
    for name, weight in decoder.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(weight)
    states, visible = torch.randn(3, LAYERS, POSITIONS, WIDTH), torch.rand(3, POSITIONS) < 0.7
    visible[1] = False
    encoded = RegEncoderOutput(states[:, -1], visible, states if layerwise else None)
    return decoder, torch.randint(20, (4, 3)), encoded, torch.tensor([2, 0, 1, 2])


def run(decoder, ids, encoded, rows):
    traces = []
    states = decoder(ids, encoded, referent_index=rows, observer=traces.append)[-1]
    return states, [(trace.weights, trace.values, trace.outputs) for trace in traces]


@pytest.fixture
def absorptions(monkeypatch):
    calls, attend = [], Attention._attend_absorbed
    monkeypatch.setattr(
        Attention, "_attend_absorbed", lambda *args: calls.append(1) or attend(*args)
    )
    return calls


@pytest.mark.parametrize("layerwise", [False, True])
def test_states_weights_and_values_are_those_of_projected_keys(layerwise, absorptions):
    parts = decoder_and_inputs(layerwise)
    projected = run(*parts)  # as gradients are on
    assert not absorptions
    with torch.no_grad():
        torch.testing.assert_close(run(*parts), projected, atol=5e-6, rtol=0)
    assert len(absorptions) == LAYERS


@torch.no_grad()
def test_many_tokens_share_projected_keys(absorptions):
    decoder, ids, *rest = decoder_and_inputs()
    run(decoder, ids.repeat(1, 3), *rest)
    assert not absorptions


@torch.no_grad()
def test_a_wrapped_projection_is_called(absorptions):
    decoder, *rest = decoder_and_inputs()
    block = decoder.layers[0].cross_attn
    block.v_proj = nn.Sequential(block.v_proj, nn.Tanh())
    run(decoder, *rest)
    assert len(absorptions) == LAYERS - 1


@torch.no_grad()
def test_a_hook_on_a_projection_takes_effect():
    decoder, *rest = decoder_and_inputs()
    plain, _ = run(decoder, *rest)
    decoder.layers[0].cross_attn.v_proj.register_forward_hook(lambda _, __, values: 0 * values)
    assert not torch.allclose(run(decoder, *rest)[0], plain, atol=1e-3)
