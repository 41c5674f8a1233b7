"""Where a model runs."""

import os

import torch

from modeling_reg.model.inputs import InputError


def pick_device(name: str | int | torch.device | None = None) -> torch.device:
    """CUDA, else MPS, else the CPU. Under a launcher each process takes its own GPU."""
    if name is None:
        wants_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
        found = [kind for kind in ("cuda", "mps") if _count(kind) and not wants_cpu]
        name = found[0] if found else "cpu"
    elif isinstance(name, int):  # as transformers' pipelines count them
        name = f"cuda:{name}" if name >= 0 else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in ("cuda", "mps", "cpu") or (number and not number.isdecimal()):
        raise InputError(f"Unknown device '{name}'. Use cuda, cuda:N, mps or cpu.")
    if int(number or 0) >= _count(kind):
        raise InputError(f"PyTorch finds no device '{name}' here. Use --device cpu.")
    if kind == "cuda" and not number:
        return torch.device(kind, max(int(os.environ.get("LOCAL_RANK", 0)), 0) % _count(kind))
    return torch.device(name)


def _count(kind: str) -> int:
    if kind == "cuda":
        return torch.cuda.device_count()
    return int(kind == "cpu" or torch.backends.mps.is_available())
