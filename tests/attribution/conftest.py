import pytest
import torch

from dataset_scripts.builtin.scenes import SIDE, scene_referents
from modeling_reg.checkpoints.loading import assemble
from modeling_reg.inference.describer import Describer
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.speakers.reg.speaker import RegSpeaker
from modeling_reg.training.reg.presets import PRESETS

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "left", "red", "ring", "##s", "top", "bar"]
SHAPE = PRESETS["tiny"] | {
    "backbone_type": "conv",
    "image_size": 24,
    "grid_size": 3,
    "hidden_size": 12,
    "num_attention_heads": 3,
    "intermediate_size": 16,
    "encoder_layers": 3,
    "decoder_layers": 2,
}


@pytest.fixture(scope="session")
def make_describer():
    """A very small random model with sub-word tokens, and no bias or norm at its neutral start."""
    from transformers import BertTokenizer

    def make(**changes):
        torch.manual_seed(0)
        tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(TOKENS)})
        model, processor = assemble(RegConfig(**SHAPE | changes), tokenizer)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        return Describer(RegSpeaker(model, processor))

    return make


@pytest.fixture(scope="session")
def referents():
    """Boxes that leave no token of the target visible, some of each view, none of the context."""
    image = next(scene_referents("test"))["image"]
    boxes = [[4, 30, 70, 20], [50, 6, 40, 80], [0, 0, SIDE, SIDE]]
    tags = [[1, 0, 0.5], [0, 0, 0], [0, 2, 1]]
    return [{"image": image, "bbox": b, "tags": t} for b, t in zip(boxes, tags, strict=True)]


@pytest.fixture(scope="session")
def expressions():
    return [["left red rings", "bar"], ["top barss"], ["", "red ring"]]
