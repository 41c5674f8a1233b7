"""Optimisers: AdamW and Muon over any number of processes and accumulated batches, and L-BFGS."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from modeling_reg.core.errors import InputError
from modeling_reg.training.batching import Batcher, BatchItem, StepCounts
from modeling_reg.training.options import TrainOptions

LoadedStep = tuple[list[tuple[Any, float]], StepCounts]  # batches with their weights

MUON_LAYERS = ("encoder.projection.", "encoder.layers.", "decoder.layers.")


def minimised(loss: Callable[[Tensor], Tensor], start: Tensor, steps: int) -> Tensor:
    """By L-BFGS, for a small fit whose data are all in memory."""
    values = start.clone().requires_grad_()
    lbfgs = torch.optim.LBFGS([values], 1, steps, history_size=10, line_search_fn="strong_wolfe")

    def evaluated() -> Tensor:
        lbfgs.zero_grad()
        total = loss(values)
        total.backward()
        return total

    lbfgs.step(evaluated)
    return values.detach()


class WeightAverage:
    """An exponential moving average of the weights, which is what gets validated and saved.

    With a decay of 0 it holds nothing and does nothing. torch's `AveragedModel` would copy the
    frozen weights too, which for an adapter are a whole vision-language model.
    """

    def __init__(self, parameters: Sequence[Tensor], decay: float) -> None:
        self.parameters, self.decay = list(parameters) if decay else [], decay
        self.values = [parameter.detach().clone() for parameter in self.parameters]

    def update(self, step: int) -> None:
        decay = min(self.decay, step / (step + 9))  # early on, forget the initial weights quickly
        if self.values:
            get_ema_multi_avg_fn(decay)(self.values, self.parameters, step)

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for value, parameter in zip(self.values, self.parameters, strict=True):
            kept = parameter.clone()
            parameter.copy_(value)
            value.copy_(kept)


def rate_factor(epochs_done: float, options: TrainOptions) -> float:
    """A linear warm-up, and a tenth after `lr_drop_epoch`. The number of epochs plays no part,
    so a run that is given more of them ends as if it had had them from the start.
    """
    warm = min(1.0, epochs_done / options.warmup_epochs) if options.warmup_epochs else 1.0
    return warm * (0.1 if epochs_done > options.lr_drop_epoch else 1.0)


class Optimiser:
    def __init__(self, loss: Any, batcher: Batcher, accelerator: Accelerator) -> None:
        """`loss` is a module that holds the `model`, and takes a batch and the step's counts."""
        self.batcher, self.accelerator, self.options = batcher, accelerator, batcher.options
        self.trained = {n: p for n, p in loss.model.named_parameters() if p.requires_grad}
        options, rest = self.options, dict(self.trained)
        self.rates = (options.learning_rate, options.backbone_learning_rate)
        self.optimisers: dict[str, Any] = {}
        if options.optimiser == "muon":
            names = [n for n, p in rest.items() if n.startswith(MUON_LAYERS) and p.ndim == 2]
            # With this scaling (Liu et al. 2025), its steps are as large as AdamW's at one rate.
            self.optimisers["muon"] = torch.optim.Muon(
                [rest.pop(name) for name in names],
                weight_decay=options.weight_decay,
                adjust_lr_fn="match_rms_adamw",
            )
        groups = [
            {"params": [p for n, p in rest.items() if (".backbone." in n) == backbone]}
            for backbone in (False, True)
        ]
        adamw = torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)
        self.loss, self.adamw = accelerator.prepare(loss, adamw)
        self.optimisers["adamw"] = self.adamw
        self.average = WeightAverage(list(self.trained.values()), self.options.average_decay)

    def load(self, items: Sequence[BatchItem], epoch: int) -> LoadedStep:
        """This process's batches of a step. It must run as many as the others, so where the
        items run out it repeats one with a weight of zero.
        """
        processes, parts = self.accelerator.num_processes, self.options.gradient_accumulation
        parts = min(parts, math.ceil(len(items) / processes))
        local_items = items[self.accelerator.process_index :: processes]
        shares = [local_items[part::parts] for part in range(parts)]
        batches = [(self.batcher.batch(s or items[:1], epoch), float(bool(s))) for s in shares]
        return batches, self.batcher.counts(items)

    def step(self, loaded: LoadedStep, number: int, epochs_done: float) -> float:
        """Take step `number`, counted from 1, and return its loss."""
        accelerator, (batches, counts) = self.accelerator, loaded
        # Dropout then needs no saved generator to continue exactly.
        entropy = [self.options.seed, number, accelerator.process_index]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        self.loss.train()
        total = torch.zeros((), device=accelerator.device)
        for index, (batch, weight) in enumerate(batches, 1):
            with accelerator.no_sync(self.loss) if index < len(batches) else nullcontext():
                loss = weight * self.loss(batch.to(accelerator.device), counts)
                accelerator.backward(loss * accelerator.num_processes)  # gradients get averaged
            total += loss.detach()
        value = accelerator.reduce(total, "sum").item()
        norm = accelerator.clip_grad_norm_(self.trained.values(), self.options.max_grad_norm)
        # Under fp16 an infinite gradient is routine: the scaler skips that step.
        if not math.isfinite(value) or (accelerator.scaler is None and not norm.isfinite()):
            raise InputError(self._divergence(number, value, batches))
        for optimiser in self.optimisers.values():
            for group, rate in zip(optimiser.param_groups, self.rates, strict=False):
                group["lr"] = rate * rate_factor(epochs_done, self.options)
            optimiser.step()
            optimiser.zero_grad()
        self.average.update(number)
        return value

    def _divergence(self, number: int, loss: float, batches: list[tuple[Any, float]]) -> str:
        what = f"The loss is {loss}" if not math.isfinite(loss) else "The gradient is not finite"
        inputs = [value for batch, _ in batches for value in batch.inputs.values()]
        if not all(value.isfinite().all() for value in inputs):
            cause = "An input is not finite. Pass --no-cache-features, or empty the feature cache"
        else:
            cause = (
                f"The inputs are finite, so the weights diverged or overflowed. Lower "
                f"--learning-rate (now {self.rates[0]:g}), or pass --mixed-precision no"
            )
        return f"{what} at step {number}. {cause}. The last saved checkpoint is untouched."

    def state(self) -> dict[str, Any]:
        scaler = self.accelerator.scaler
        return {
            "weights": {name: value.detach() for name, value in self.trained.items()},
            **{name: optimiser.state_dict() for name, optimiser in self.optimisers.items()},
            "average": self.average.values,
            "scaler": scaler.state_dict() if scaler else None,
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Any]) -> None:
        shapes = (
            {n: p.shape for n, p in part.items()} for part in (state["weights"], self.trained)
        )
        if next(shapes) != next(shapes):
            raise InputError(
                f"An earlier release began {self.options.output}, when its preset had another "
                "shape. Start from its best epoch with --from and another --output."
            )
        for name, parameter in self.trained.items():
            parameter.copy_(state["weights"][name])
        for value, saved in zip(self.average.values, state["average"], strict=True):
            value.copy_(saved)
        for name, optimiser in self.optimisers.items():
            optimiser.load_state_dict(state[name])
        if self.accelerator.scaler and state["scaler"]:
            self.accelerator.scaler.load_state_dict(state["scaler"])
