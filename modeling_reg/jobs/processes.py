"""The processes of one job, as `accelerate launch` or `torchrun` started them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from modeling_reg.core.errors import InputError

T = TypeVar("T")
_SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


@dataclass(frozen=True)
class Processes:
    """This process's place among them. `device` is its own, or None where it runs alone."""

    index: int = 0
    count: int = 1
    device: str | None = None

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def wait(self) -> None:
        if self.count > 1:
            from accelerate import PartialState

            PartialState().wait_for_everyone()

    def from_main(self, action: Callable[[], T]) -> T:
        """Run `action` on the main process alone. All get its result, or its InputError."""
        if self.count == 1:
            return action()
        from accelerate.utils import broadcast_object_list

        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = action()
            except InputError as error:
                outcome[1] = str(error)
        result, refusal = broadcast_object_list(outcome)
        if refusal is not None:
            raise InputError(refusal)
        return result


def join_processes(device: str | None = None) -> Processes:
    """Call before loading a model. `device` is what the user asked for, if anything."""
    if all(os.environ.get(name, "1") == "1" for name in _SIZE_VARIABLES):
        return Processes(device=device)
    import torch
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    from modeling_reg.core.devices import PROCESS_TIMEOUT, pick_device

    # Unless it is told of the CPU, Accelerate lets each process believe that it is alone.
    no_gpu = pick_device(device).type != "cuda" and (device or not torch.xpu.is_available())
    cpu = bool(no_gpu) or parse_flag_from_env("ACCELERATE_USE_CPU")
    state = PartialState(cpu=cpu, timeout=PROCESS_TIMEOUT)
    process_device = str(state.device) if device in (None, "cuda") else device
    return Processes(state.process_index, state.num_processes, process_device)
