"""PyTorch's private operators: float32 on them, and what happens in a release that changes them."""

import pytest
import torch

from modeling_reg.model.backbone import TimmBackbone
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.speakers.precision import onednn
from modeling_reg.speakers.precision.arithmetic import Arithmetic

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not onednn.is_available(CPU), reason="only x86 CPUs pack weights")


@pytest.fixture(autouse=True)
def checked_afresh():
    onednn._passes_check.cache_clear()
    yield
    onednn._passes_check.cache_clear()


def new_resnet():
    torch.manual_seed(0)
    config = RegConfig(backbone="timm/resnet26", backbone_type="timm", image_size=64, grid_size=4)
    return TimmBackbone(config).eval()


@pytest.fixture
def resnet():
    return new_resnet()


@pytest.fixture
def pixels():
    return torch.linspace(-2, 2, 3 * 3 * 64 * 64).mul(999).sin().view(3, 3, 64, 64)


@torch.no_grad()
def features(resnet, pixels, arithmetic):
    with arithmetic.backbone(CPU):
        return resnet(pixels)


def error(found, wanted):
    return float((found - wanted.detach()).norm() / wanted.detach().norm())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_the_installed_pytorch_passes_the_check_which_draws_no_random_number(dtype, caplog):
    state = torch.get_rng_state()
    assert onednn.supports(dtype, CPU) or dtype is torch.bfloat16  # which needs AVX-512
    assert not caplog.messages
    assert torch.get_rng_state().equal(state)


def test_float32_packs_once_and_gives_the_plain_features(resnet, pixels, monkeypatch):
    assert onednn.supports(torch.float32, CPU)
    packed, pack, arithmetic = [], onednn.pack_conv2d, Arithmetic()
    monkeypatch.setattr(onednn, "pack_conv2d", lambda *args: packed.append(1) or pack(*args))
    for _ in range(2):
        assert error(features(resnet, pixels, arithmetic), resnet(pixels)) < 1e-5
    assert len(packed) == 28  # all but the one that reads pixels


def test_features_do_not_depend_on_what_ran_before(resnet, pixels):
    used = Arithmetic()
    features(resnet, pixels[:1, :, :32, :32], used)
    assert features(resnet, pixels, used).equal(features(resnet, pixels, Arithmetic()))


@pytest.mark.parametrize(
    "edit",
    [
        lambda block: block.conv2.weight.data[5].zero_(),
        lambda block: block.conv2.weight.data[:, 5].zero_(),
        lambda block: block.conv2.weight.detach()[5, 5].add_(1),
        lambda block: block.conv2.weight.data[5, 5, 1, 1].add_(9),
        lambda block: block.bn3.running_mean.data[5].sub_(9),
    ],
)
def test_an_edited_layer_is_packed_again(resnet, pixels, edit):
    arithmetic = Arithmetic()
    before = features(resnet, pixels, arithmetic)
    edit(resnet.body.layer4[1])
    arithmetic.drop_edited()
    after = features(resnet, pixels, arithmetic)
    assert error(after, resnet(pixels)) < 1e-5 < error(after, before)


def test_float32_keeps_gradients(resnet, pixels):
    with Arithmetic().backbone(CPU):
        resnet(pixels).sum().backward()
    assert resnet.body.layer2[0].conv1.weight.grad.any()


def test_a_model_that_was_made_in_inference_mode_runs(resnet, pixels):
    with torch.inference_mode():
        found = features(new_resnet(), pixels, Arithmetic())
    assert error(found, resnet(pixels)) < 1e-5


def changed_signature(*_):
    raise RuntimeError("expected at most 3 arguments")


@pytest.mark.parametrize("broken", [changed_signature, lambda *_: torch.zeros(2, 16, 3, 3)])
@pytest.mark.parametrize(
    ("precision", "namespace", "operator", "most"),
    [
        ("float32", "mkldnn", "_convolution_pointwise", 1e-5),
        ("int8", "onednn", "qconv2d_pointwise", 0.08),
    ],
)
def test_a_changed_operator_is_named_once_and_left_unused(
    resnet, pixels, monkeypatch, caplog, broken, precision, namespace, operator, most
):
    monkeypatch.setattr(getattr(torch.ops, namespace), operator, broken)
    assert error(features(resnet, pixels, Arithmetic(precision)), resnet(pixels)) < most
    (message,) = caplog.messages
    assert f"do not work with PyTorch {torch.__version__}" in message
