"""Where a run's curves go: always to TensorBoard's files, and to the trackers of --report-to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import LoggerType

from modeling_reg.core.errors import InputError

PROJECT = "refexp"


def extra_trackers(asked: Sequence[str]) -> list[str]:
    """Accelerate would pass over one that is not installed."""
    absent = set(LoggerType.list()) - {*map(str, get_available_trackers())}
    known = [*LOGGER_TYPE_TO_CLASS]
    names = [name for listed in asked for name in listed.split(",")]
    for name in names:
        if name not in (*known, "all", "none"):
            raise InputError(f"Unknown --report-to {name}. Choose from: {', '.join(known)}, all.")
        if name in absent - {"all"}:
            raise InputError(f"--report-to {name} needs that package: pip install {name}")
    chosen = [name for name in known if name in names or ("all" in names and name not in absent)]
    return [name for name in chosen if name != "tensorboard"]


class Trackers:
    """Only the main process reports."""

    def __init__(
        self, accelerator: Accelerator, logs: Path, step: int, settings: Mapping[str, Any]
    ) -> None:
        """What an interrupted run wrote after `step` is dropped from TensorBoard's curves."""
        from torch.utils.tensorboard import SummaryWriter

        self.accelerator = accelerator
        self.board = (
            SummaryWriter(logs, purge_step=step + 1) if accelerator.is_main_process else None
        )
        plain = {k: v if isinstance(v, int | float | str) else str(v) for k, v in settings.items()}
        accelerator.init_trackers(PROJECT, plain)

    def log(self, values: Mapping[str, float | None], step: int) -> None:
        if self.board:
            known = {name: value for name, value in values.items() if value is not None}
            for name, value in known.items():
                self.board.add_scalar(name, value, step)
            self.accelerator.log(known, step)

    def close(self) -> None:
        if self.board:
            self.board.close()
            for tracker in self.accelerator.trackers:
                tracker.finish()
