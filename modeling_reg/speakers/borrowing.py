"""Running a model that is the user's: with its hooks and adapters, and leaving it as it was."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from modeling_reg.core.errors import InputError
from modeling_reg.speakers.abilities import (
    DESCRIPTIONS,
    AdditiveBlocks,
    AttentionValues,
    Pretrained,
)
from modeling_reg.speakers.base import UNKNOWN, Speaker

# Hooks and layers from these belong to the architecture. Any others are the user's.
_LIBRARIES = ("torch.", "transformers.", "transformers_modules.", "timm.", "modeling_reg.")
_IN_THE_WRAPPER = ("XLORA", "POLY")  # kinds of adapter that `PeftModel.forward` steers


def unwrapped(model: Any) -> Any:
    """Without the wrappers of `torch.compile` and PEFT. An adapter's layers stay inside it."""
    if hasattr(type(model), "get_base_model"):
        _check_adapters(model)
        inner = model.get_base_model()
    elif (inner := getattr(model, "_modules", {}).get("_orig_mod")) is None:
        return model
    if _user_hooks(model).keys() - _user_hooks(inner).keys():
        raise InputError(
            f"A hook on the {type(model).__name__} around the model would not be called. Register "
            "it on the model inside, or on one of its layers."
        )
    return unwrapped(inner)


def _check_adapters(model: Any) -> None:
    for name in model.active_adapters:
        config = model.peft_config[name]
        if (
            config.is_prompt_learning
            or config.peft_type in _IN_THE_WRAPPER
            or getattr(config, "alora_invocation_tokens", None)
        ):
            raise InputError(
                f"The adapter '{name}' ({type(config).__name__}) depends on how PEFT passes the "
                "whole prompt, and would have no effect here. Use one that changes layers alone, "
                "such as plain LoRA."
            )


def modules_of(model: Any) -> list[nn.Module]:
    """Of a network, or of the networks that are a speaker's attributes."""
    roots = [model] if isinstance(model, nn.Module) else getattr(model, "__dict__", {}).values()
    return [module for root in roots if isinstance(root, nn.Module) for module in root.modules()]


@contextmanager
def borrowed(model: Any) -> Iterator[None]:
    """Meanwhile it is evaluated, uncompiled, and without TF32 convolutions."""
    modules = modules_of(model)
    with ExitStack() as stack:
        for module in modules:
            if module.training:  # not by `eval()`, in which some layers merge their weights
                _set(stack, module, "training", False)
            if "rope_deltas" in vars(module):  # what Qwen keeps of its last prompt
                _set(stack, module, "rope_deltas", None)
        if torch.cuda.is_initialized():
            _set(stack, torch.backends.cudnn, "allow_tf32", False)
        if "torch._dynamo" in sys.modules:  # compiled code misses hooks that are added later
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def bare(model: Any) -> Iterator[None]:
    """Without the user's hooks and unmerged adapters, for probing the architecture."""
    with ExitStack() as stack:
        for module in modules_of(model):
            if _has_adapter(module):
                _set(stack, module, "_disable_adapters", True)
            for hooks in (module._forward_hooks, module._forward_pre_hooks):
                for key in [key for key, hook in hooks.items() if _is_foreign(hook)]:
                    stack.callback(hooks.__setitem__, key, hooks[key])
                    hooks[key] = lambda *_: None
        yield


@contextmanager
def in_use(speaker: Speaker, model: Any = None) -> Iterator[None]:
    """For one call or job, before which anything may have changed. `model` is what the speaker
    was made of, with any wrappers.
    """
    with borrowed(speaker if model is None else model), ExitStack() as stack:
        obstacle = None
        if isinstance(speaker, Pretrained):
            unwrapped(model)
            repaints = speaker.info.only_repaints
            check_followed(speaker.model, repaints)
            speaker.clear_caches()
            if not repaints and (obstacle := _obstacle_to_values(speaker.model)):
                lacking = {*speaker.unsupported, AttentionValues, AdditiveBlocks}
                _set(stack, speaker, "unsupported", lacking)
        try:
            yield
        except InputError as error:
            if not (obstacle and DESCRIPTIONS[AttentionValues] in str(error)):
                raise
            raise InputError(
                f"{error} The cause is the adapter or hook on {obstacle}: merge or remove it."
            ) from error


@contextmanager
def shuffled_weights(speaker: Speaker, seed: int) -> Iterator[None]:
    """Meanwhile each weight matrix has its rows and its columns in a random order.

    The orders are undone afterwards, which gives back every bit and needs no copy of the model.
    """
    modules = modules_of(speaker)
    weights = {id(w): w for module in modules for w in module.parameters(False) if w.ndim > 1}
    is_plain = (type(w) is nn.Parameter and not w.is_meta for w in weights.values())
    if not (weights and all(is_plain)):
        raise InputError(f"The weights of {speaker.name} are quantised, offloaded or not in sight")
    clear = speaker.clear_caches if isinstance(speaker, Pretrained) else lambda: None

    @torch.no_grad()
    def reorder(weight: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> None:
        weight.copy_(weight[rows.to(weight.device)][:, columns.to(weight.device)])

    random = torch.Generator().manual_seed(seed)
    with ExitStack() as stack:
        stack.callback(clear)
        for weight in weights.values():
            orders = [torch.randperm(size, generator=random) for size in weight.shape[:2]]
            reorder(weight, *orders)
            stack.callback(reorder, weight, *(order.argsort() for order in orders))
        clear()
        yield


def has_interventions(speaker: Speaker) -> bool:
    """Whether it does something that its fingerprint does not show."""
    if isinstance(speaker, Pretrained):
        return any(_is_altered(module) or _is_peft(module) for module in modules_of(speaker))
    is_hooked = any(_user_hooks(module) or _is_peft(module) for module in modules_of(speaker))
    return is_hooked or speaker.fingerprint.startswith(UNKNOWN)


def has_adapter_layers(model: Any) -> bool:
    return any(map(_is_peft, modules_of(model)))


def check_followed(model: Any, repaints: bool) -> None:
    """Refuses a state in which its figures would be wrong. One that `repaints` is not traced."""
    layers = filter(_is_peft, model.modules())
    if any(layer.disable_adapters and getattr(layer, "merged", False) for layer in layers):
        raise InputError(  # PEFT would edit the weights in the middle of a pass
            "The model's adapter is both merged and disabled. Call unmerge_adapter() first."
        )
    if repaints or model.config.is_encoder_decoder:
        if _user_hooks(model):
            raise InputError(
                "The model's parts are called one by one, so a hook on the whole model would be "
                "missed. Register it on one of those, or on a layer."
            )
    elif (kind := model.config.get_text_config()._attn_implementation) not in ("sdpa", "eager"):
        raise InputError(
            f"The model's attention is {kind}, under which tokens cannot be hidden or traced. "
            'Call model.set_attn_implementation("sdpa") first.'
        )


def _obstacle_to_values(model: Any) -> str | None:
    """The methods that read values take the way from them to the residual stream for one weight
    matrix. Gives the name of a module on that way that is more.
    """
    is_reg = model.config.is_encoder_decoder
    parts: list[nn.Module] = []
    for stack in (model.encoder, model.decoder) if is_reg else (model.get_decoder(),):
        for layer in getattr(stack, "layers", ()):
            parts.append(layer)
            for name, child in layer.named_children():
                if name.endswith("attn") or name.startswith("post_"):
                    projection = getattr(child, "out_proj" if is_reg else "o_proj", None)
                    parts += [child, *modules_of(projection)]
    altered = next(filter(_is_altered, parts), None)
    if altered is None:
        return None
    return next(name for name, module in model.named_modules() if module is altered)


def _is_altered(module: nn.Module) -> bool:
    is_replaced = _has_adapter(module) if _is_peft(module) else _is_foreign(module.forward)
    return is_replaced or bool(_user_hooks(module))


def _is_peft(module: nn.Module) -> bool:
    return hasattr(type(module), "adapter_layer_names")


def _has_adapter(module: Any) -> bool:
    """One that is active in this layer, and is not in its base weights."""
    if not _is_peft(module) or module.disable_adapters or getattr(module, "merged", False):
        return False
    tables = [getattr(module, name, ()) for name in module.adapter_layer_names]
    return any(name in table for name in module.active_adapters for table in tables)


def _user_hooks(module: nn.Module) -> dict[int, Any]:
    hooks = {**module._forward_hooks, **module._forward_pre_hooks}
    return {key: hook for key, hook in hooks.items() if _is_foreign(hook)}


def _is_foreign(function: Any) -> bool:
    return not str(getattr(function, "__module__", "")).startswith(_LIBRARIES)


def _set(stack: ExitStack, owner: Any, name: str, value: Any) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
