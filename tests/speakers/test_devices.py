"""Apple's GPUs have no float64, so no tensor may take that type before it has left the device."""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from dataset_scripts.builtin.scenes import WORD_SOURCES
from modeling_reg.attribution.methods import methods_of
from modeling_reg.decoding.settings import DECODINGS, Decoding
from modeling_reg.inference.describer import Describer
from modeling_reg.inference.models import load_speaker
from modeling_reg.inference.requests import Request
from modeling_reg.inference.settings import Settings
from modeling_reg.listeners.speaker import SpeakerListener
from modeling_reg.speakers.loading import speaker_of
from modeling_reg.training.reg.presets import new_model
from tests.speakers.vlm import plain, tiny

REFERENT = {
    "image": plain.photograph(60, 40),
    "bbox": [10, 12, 20, 18],
    "distractors": [[35, 5, 20, 30]],
}


class WithoutFloat64(TorchFunctionMode):
    """Stands in for such a device. A model's weights are on it, as is whatever is made from them
    or sent to a device, until `.cpu()`.
    """

    def __init__(self, model):
        super().__init__()
        for weight in model.parameters():
            weight.is_on_device = True

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is Tensor.cpu:
            return result.clone()
        if func is torch.autograd.grad:  # a gradient lies where its variable does
            args, kwargs = args[1], None
        elif func is Tensor.to and result is args[0]:  # a real move leaves the original behind
            result = result.view_as(result)
        made = args[0] if func is Tensor.__setitem__ else result
        if isinstance(made, Tensor | tuple) and any(
            isinstance(value, torch.device) or getattr(value, "is_on_device", False)
            for value in tree_leaves((args, kwargs))
        ):
            for tensor in made if isinstance(made, tuple) else [made]:
                if isinstance(tensor, Tensor):
                    if tensor.dtype == torch.float64:
                        raise TypeError(f"{func.__name__} makes float64 on the device.")
                    tensor.is_on_device = True
        return result


def test_the_stand_in_refuses_float64_until_a_tensor_has_left():
    layer = torch.nn.Linear(2, 2)
    with WithoutFloat64(layer):
        assert layer(torch.ones(2)).cpu().double().dtype == torch.float64
        with pytest.raises(TypeError, match="float64 on the device"):
            layer(torch.ones(2)).sum().double().cpu()


@pytest.fixture(scope="module", params=["reg", "vlm"])
def speaker(request):
    if request.param == "vlm":
        return load_speaker(tiny.folder("llava"), "cpu", prompt="{target}At {location:words}")
    torch.manual_seed(0)
    model, processor = new_model("tiny", WORD_SOURCES)
    model.config.listener_size = 8  # reranking then asks its own listener
    return speaker_of(type(model)(model.config), processor)


def test_decoding_and_listening_need_no_float64_on_the_device(speaker):
    with WithoutFloat64(speaker.model):
        for name in DECODINGS:
            decoding = Decoding(name, min(Decoding(name).beams, 2))
            settings = Settings((), max_new_tokens=2, decoding=decoding)
            assert Describer(speaker).describe([REFERENT], settings)[0].log_prob < 0
        (result,) = SpeakerListener(speaker).hear([REFERENT], [["red"]])
    assert 0 < result.verdicts[0].probability < 1


def test_readouts_need_no_float64_on_the_device(speaker):
    methods, regions = tuple(methods_of(speaker)), {"left": [0, 0, 20, 20]}
    settings = Settings(methods, faithfulness=True, region_controls=1)
    with WithoutFloat64(speaker.model):
        ((found,),) = Describer(speaker).run([Request(REFERENT, [""], regions=regions)], settings)
    assert (tuple(found.attributions), list(found.regions)) == (methods, ["left"])
