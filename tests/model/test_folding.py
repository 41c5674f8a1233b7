"""ResNets with folded norms and blocks, against timm's own."""

from copy import deepcopy

import pytest
import timm
import torch
from timm.layers import freeze_batch_norm_2d

from modeling_reg.model.folding import FoldingBottleneck, fold_frozen_norms
from modeling_reg.speakers.precision.arithmetic import Arithmetic


def pair(name):
    torch.manual_seed(0)
    plain = timm.create_model(name, num_classes=0, output_stride=16, zero_init_last=False)
    pixels = torch.randn(2, 3, 64, 64)
    with torch.no_grad():
        plain(pixels)  # so that the norms have statistics
    plain = freeze_batch_norm_2d(plain.eval())
    folded = deepcopy(plain)
    fold_frozen_norms(folded)
    return plain, folded, pixels


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("resnet26", 8), ("resnet26d", 8), ("seresnext26d_32x4d", 0), ("resnet10t", 0)],
)
def test_features_gradients_and_saved_names_stay(name, blocks):
    plain, folded, pixels = pair(name)
    assert sum(isinstance(own, FoldingBottleneck) for own in folded.modules()) == blocks
    assert folded.state_dict().keys() == plain.state_dict().keys()
    found, wanted = (own.forward_features(pixels) for own in (folded, plain))
    assert error(found.detach(), wanted.detach()) < 1e-5
    (found.sum() + wanted.sum()).backward()
    assert error(*(own.layer2[0].conv1.weight.grad for own in (folded, plain))) < 1e-2


@pytest.mark.parametrize(("precision", "most"), [("bfloat16", 0.02), ("int8", 0.08)])
def test_a_lower_precision_keeps_the_residuals_and_rectifiers(precision, most):
    """Block by block, since untrained ones multiply each other's errors."""
    plain, folded, _ = pair("resnet26")
    for block, channels in ("layer2.0", 256), ("layer4.1", 2048):
        maps = torch.rand(2, channels, 6, 6)
        with Arithmetic(precision).backbone(maps.device):
            found = folded.get_submodule(block)(maps).float()
        assert 1e-4 < error(found, plain.get_submodule(block)(maps).detach()) < most
