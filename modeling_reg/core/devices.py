"""Where a model runs."""

import logging
import os
from datetime import timedelta

import torch

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import check_device

logger = logging.getLogger(__name__)

# The others wait this long while one process checks the images, downloads or validates.
PROCESS_TIMEOUT = timedelta(hours=24)


def pick_device(name: str | int | torch.device | None = None) -> torch.device:
    """CUDA, else MPS, else the CPU. Under a launcher each process takes its own GPU."""
    if name is None:
        wants_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
        available = [kind for kind in ("cuda", "mps") if _count(kind) and not wants_cpu]
        name = available[0] if available else "cpu"
        if name == "cuda" and (fault := _cuda_fault(_own_gpu())):
            logger.warning(f"{fault} Running on the CPU.")
            name = "cpu"
    elif isinstance(name, int):  # as transformers' pipelines count them
        name = f"cuda:{name}" if name >= 0 else "cpu"
    check_device(str(name))
    kind, _, number = str(name).partition(":")
    if int(number or 0) >= _count(kind):
        raise InputError(f"PyTorch finds no device '{name}' here. Use --device cpu.")
    device = _own_gpu() if kind == "cuda" and not number else torch.device(name)
    if kind == "cuda" and (fault := _cuda_fault(device)):
        raise InputError(f"{fault} Or use --device cpu.")
    return device


def _own_gpu() -> torch.device:
    return torch.device("cuda", max(int(os.environ.get("LOCAL_RANK", 0)), 0) % _count("cuda"))


def _cuda_fault(device: torch.device) -> str | None:
    """GPUs are counted without starting CUDA, so the count says nothing of driver or kernels."""
    try:
        _try_out(device)
    except torch.OutOfMemoryError:
        return None  # it works, and is busy
    except (RuntimeError, AssertionError) as error:
        reason = str(error).strip().partition("\n")[0]
        return (
            f"There is a GPU, but PyTorch {torch.__version__} cannot use it ({reason}). Update the "
            "NVIDIA driver, or install a build of torch for the CUDA version that `nvidia-smi` "
            "shows: https://pytorch.org/get-started/locally/."
        )
    return None


def _try_out(device: torch.device) -> None:
    torch.ones(1, device=device).add_(1).item()


def _count(kind: str) -> int:
    if kind == "cuda":
        return torch.cuda.device_count()
    return int(kind == "cpu" or torch.backends.mps.is_available())
