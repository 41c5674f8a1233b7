"""Single layers in each precision, against plain float32 and against each other."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from modeling_reg.speakers.precision import floating, int8, onednn
from modeling_reg.speakers.precision.arithmetic import Arithmetic

CPU = torch.device("cpu")
LOWER = {"int8": 0.03, "bfloat16": 0.01, "float16": 0.002}  # of the result's length
seeds = st.integers(0, 2**16)
shapes = st.tuples(st.sampled_from([1, 2]), st.sampled_from([0, 1]), st.sampled_from([1, 2]))


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def linear(weight, bias, inputs):
    return int8.Int8Linear(weight, bias)(int8.quantize_tokens(inputs))


def convolution(weight, bias, inputs, shape):
    return int8.Int8Conv2d(weight, bias, onednn.ConvOptions(*shape))(int8.quantize_pictures(inputs))


def without_kernels(work, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onednn, "supports", lambda *_: False)
        return work(*arguments)


@given(seeds, st.sampled_from([33, 40, 64, 256]), st.integers(1, 9))
def test_an_int8_linear_map_is_near_float32_with_and_without_kernels(seed, width, tokens):
    torch.manual_seed(seed)
    parts = torch.randn(48, width), torch.randn(48), torch.randn(tokens, width)
    found = linear(*parts)
    assert error(found, F.linear(parts[2], *parts[:2])) < LOWER["int8"]
    assert error(found, without_kernels(linear, *parts)) < 1e-5


@given(seeds, shapes, st.sampled_from([1, 3]), st.booleans())
def test_an_int8_convolution_is_near_float32_with_and_without_kernels(seed, own, size, signed):
    torch.manual_seed(seed)
    shape = [own[0]] * 2, [own[1]] * 2, [1, 1], own[2]
    weight, bias = torch.randn(24, 16 // own[2], size, size), torch.randn(24)
    inputs = torch.randn(2, 16, 7, 9) if signed else torch.rand(2, 16, 7, 9)
    found = convolution(weight, bias, inputs, shape)
    assert error(found, F.conv2d(inputs, weight, bias, *shape)) < LOWER["int8"]
    assert error(found, without_kernels(convolution, weight, bias, inputs, shape)) < 1e-5


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_products_do_not_saturate(sign):
    weight, inputs = torch.full((16, 64, 1, 1), 1.0 * sign), torch.ones(1, 64, 2, 2)
    found = convolution(weight, None, inputs, ([1, 1], [0, 0], [1, 1], 1))
    torch.testing.assert_close(found, torch.full_like(found, 64.0 * sign))


def test_zeros_give_the_bias():
    bias = torch.arange(4.0)
    assert linear(torch.zeros(4, 32), bias, torch.zeros(2, 32)).tolist() == [bias.tolist()] * 2


def test_one_large_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    weight, inputs = torch.randn(64, 256), torch.randn(16, 256)
    weight[:, 7], inputs[:, 7] = 0, 100
    step = inputs.abs().amax(1, keepdim=True) / 127
    plain, wanted = (inputs / step).round() * step @ weight.T, inputs @ weight.T
    assert error(linear(weight, None, inputs), wanted) < 0.6 * error(plain, wanted)


@pytest.mark.parametrize("signed", [True, False])
def test_no_result_depends_on_the_rest_of_its_batch(signed):
    torch.manual_seed(0)
    weight, inputs = torch.randn(16, 16, 3, 3), torch.rand(2, 16, 5, 5) - signed / 2
    inputs[1] *= 1000
    shape = [1, 1], [1, 1], [1, 1], 1
    alone, together = (convolution(weight, None, own, shape)[0] for own in (inputs[:1], inputs))
    assert error(together, alone) < 1e-5
    alone, together = (
        linear(weight.flatten(1), None, own.flatten(1)[:, :144])[0] for own in (inputs[:1], inputs)
    )
    assert error(together, alone) < 1e-5


@pytest.mark.skipif(not onednn.is_available(CPU), reason="only x86 CPUs pack weights")
@given(seeds, shapes)
def test_packed_weights_give_what_plain_ones_do(seed, own):
    """In float32, which every x86 CPU has these kernels for."""
    torch.manual_seed(seed)
    shape = [own[0]] * 2, [own[1]] * 2, [1, 1], own[2]
    weight, bias, maps = torch.randn(8, 4, 3, 3), torch.randn(8), torch.randn(2, 4 * own[2], 7, 9)
    rows = torch.randn(2, 3, 36)
    packed = onednn.pack_conv2d(weight, bias, onednn.ConvOptions(*shape), maps[:1].shape)
    flat = onednn.pack_linear(weight.flatten(1), bias)
    wanted = F.conv2d(maps, weight, bias, *shape)
    added = torch.randn_like(wanted)
    assert error(packed(maps, False, None), wanted) < 1e-5
    assert error(packed(maps, True, None), wanted.relu()) < 1e-5
    assert error(packed(maps, False, added), wanted + added) < 1e-5
    assert error(packed(maps, True, added), (wanted + added).relu()) < 1e-5
    assert error(flat(rows), F.linear(rows, weight.flatten(1), bias)) < 1e-5


def test_gelu_by_the_sigmoid_is_as_exact_as_pytorchs():
    inputs = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e15, -1e4, 1e4, 1e15])])
    wanted = F.gelu(inputs.double(), approximate="tanh").float()
    torch.testing.assert_close(floating.tanh_gelu(inputs), wanted, atol=1e-7, rtol=3e-7)


def test_a_feed_forward_blocks_hidden_units_are_rounded_only_once():
    torch.manual_seed(0)
    up, down, inputs = nn.Linear(256, 512), nn.Linear(512, 256), torch.randn(3, 256)
    with Arithmetic("bfloat16").layers():
        hidden = up(inputs).relu()
        outputs, through_float32 = down(hidden), down(hidden.float())
    assert (hidden.dtype, outputs.dtype) == (torch.bfloat16, torch.float32)
    assert outputs.equal(through_float32)


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 3, padding=1), nn.Flatten(), nn.Linear(256, 256)
    return nn.Sequential(*layers).requires_grad_(False), torch.randn(2, 3, 4, 4)


@pytest.mark.parametrize("precision", LOWER)
def test_wide_layers_are_rounded_and_the_models_weights_stay(network, precision):
    model, inputs = network
    wanted, narrow = model(inputs), model[0](inputs)
    with Arithmetic(precision).layers():
        found, first = model(inputs), model[0](inputs)
    assert found.dtype == torch.float32
    assert 1e-5 < error(found, wanted) < LOWER[precision]
    assert first.equal(narrow)
    assert model(inputs).equal(wanted)


@pytest.mark.parametrize("precision", LOWER)
@pytest.mark.parametrize("edit", [lambda w: w.mul_(-2), lambda w: w.data.mul_(-2)])
def test_a_changed_weight_is_rounded_again(network, precision, edit):
    (model, inputs), arithmetic = network, Arithmetic(precision)
    with arithmetic.layers():
        model(inputs)
    edit(model[1].weight), edit(model[3].weight)
    arithmetic.drop_edited()
    with arithmetic.layers():
        found = model(inputs)
    assert error(found, model(inputs)) < LOWER[precision]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_input_that_was_changed_in_place_is_rounded_again(network, mode):
    layer = network[0][3]
    with mode(), Arithmetic("int8").layers():
        inputs = torch.randn(2, 256)
        layer(inputs)
        found = layer(inputs.neg_())
    assert error(found, layer(inputs)) < LOWER["int8"]
