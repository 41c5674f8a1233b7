"""The device and the precision of a run."""

import logging
import os

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState

from modeling_reg.core.devices import PROCESS_TIMEOUT, pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.trackers import extra_trackers

logger = logging.getLogger(__name__)


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):  # older releases have only the private name
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()


def pick_precision(asked: str, device: torch.device) -> str:
    """Mixed precision on CUDA unless refused; elsewhere only if asked for and fast."""
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    asked = launched if asked == "auto" and launched != "no" else asked
    if asked == "no":
        return asked
    if device.type == "cuda":
        return "bf16" if asked != "fp16" and has_fast_bf16(device) else "fp16"
    return "bf16" if asked == "bf16" and has_fast_bf16(device) else "no"


def frozen_precision(options: TrainOptions, accelerator: Accelerator) -> str:
    """Of a tower whose outputs are cached: --precision if it is given, or that of the rest."""
    if "precision" in options.model_fields_set:
        return options.precision
    return {"no": "float32", "bf16": "bfloat16", "fp16": "float16"}[accelerator.mixed_precision]


def start_accelerator(options: TrainOptions) -> Accelerator:
    device = pick_device(options.device)
    if options.device and ":" in options.device:
        os.environ["ACCELERATE_TORCH_DEVICE"] = options.device
    precision = pick_precision(options.mixed_precision, device)
    if precision == "fp16" and options.optimiser == "muon":  # two optimisers cannot share a scaler
        raise InputError("--optimiser muon cannot run in fp16. Pass --mixed-precision no.")
    if options.optimiser == "muon" and not hasattr(torch.optim, "Muon"):
        raise InputError("--optimiser muon needs PyTorch 2.9. Upgrade it, or leave that out.")
    # Accelerate would hold this run to the device and precision of an earlier one in the process.
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    AcceleratorState._reset_state(reset_partial_state=not joined)
    # Pretrained backbones carry parameters that features never pass through, such as mask tokens.
    parallel = DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True)
    accelerator = Accelerator(
        cpu=device.type == "cpu",
        mixed_precision=precision,
        gradient_accumulation_steps=1,  # the losses are already means over the whole step
        log_with=extra_trackers(options.report_to) or None,
        project_dir=str(options.output / "logs"),
        kwargs_handlers=[parallel, InitProcessGroupKwargs(timeout=PROCESS_TIMEOUT)],
    )
    if accelerator.device.type == "cuda":
        torch.cuda.set_device(accelerator.device.index or 0)
    logger.info(
        f"Training on {accelerator.device}; processes: {accelerator.num_processes}; "
        f"mixed precision: {accelerator.mixed_precision}."
    )
    return accelerator


def loading_threads(options: TrainOptions, device: torch.device) -> int:
    """On the CPU, loading beside the model would only take cores from it."""
    if options.workers is not None:
        return options.workers
    return 0 if device.type == "cpu" else min(8, os.cpu_count() or 1)
