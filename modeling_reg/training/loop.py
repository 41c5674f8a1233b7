"""Epochs: train, validate, keep the best, and stop early or on request."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch
from tqdm.auto import tqdm

from modeling_reg.core.errors import InputError
from modeling_reg.training.batching import prefetched
from modeling_reg.training.folder import Progress, RunFolder
from modeling_reg.training.optimiser import Optimiser
from modeling_reg.training.trackers import Trackers

logger = logging.getLogger(__name__)


class Interruption:
    """SIGTERM and Ctrl-C as a request to save and stop after the step in hand.

    `signal` is the number received, or 0. A second Ctrl-C stops at once.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Interruption":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number


def validation_score(row: Mapping[str, Any]) -> tuple[float, float]:
    """CIDEr decides; the loss breaks ties, and stands in where CIDEr is undefined."""
    return row["val_cider"] or 0.0, -row["val_loss"]


def has_stalled(history: Sequence[Mapping[str, Any]], patience: int) -> bool:
    """The authors' rule: the last epoch is worse than each of the `patience` before it."""
    before = history[-1 - patience : -1]
    return 0 < patience == len(before) and validation_score(history[-1]) < min(
        map(validation_score, before)
    )


@dataclass
class TrainingLoop:
    optimiser: Optimiser
    folder: RunFolder
    identity: Mapping[str, Any]
    progress: Progress
    validate: Callable[[Callable[[], bool]], dict[str, Any] | None]
    save_best: Callable[[Progress], None]
    workers: int

    def __post_init__(self) -> None:
        self.options, self.accelerator = self.optimiser.options, self.optimiser.accelerator
        self.is_main = self.accelerator.is_main_process
        self.saved_at = time.monotonic()

    def run(self) -> None:
        settings = self.options.settings()
        self.trackers = Trackers(self.accelerator, self.folder.logs, self.progress.step, settings)
        try:
            with Interruption() as interruption:
                while not self._is_done():
                    self._train_epoch(interruption)
                    self._save_state()  # validating may outlast the time between TERM and KILL
                    self._close_epoch(interruption)
                    self._save_if_due(interruption)
        finally:
            self.trackers.close()

    def _is_done(self) -> bool:
        progress, options = self.progress, self.options
        if has_stalled(progress.history, options.patience):
            logger.info(f"Stopping early: worse than each of the {options.patience} epochs before.")
            return True
        validated = progress.history[-1]["step"] if progress.history else 0
        return progress.epoch >= options.epochs or validated >= (options.max_steps or float("inf"))

    def _train_epoch(self, interruption: Interruption) -> None:
        progress, limit = self.progress, self.options.max_steps
        steps = self.optimiser.batcher.steps(progress.epoch)
        self.steps_in_epoch = len(steps)
        remaining = steps[progress.step_in_epoch :][: limit and max(limit - progress.step, 0)]
        load = partial(self.optimiser.load, epoch=progress.epoch)
        with tqdm(
            desc=f"Epoch {progress.epoch + 1}/{self.options.epochs}",
            initial=progress.step_in_epoch,
            total=progress.step_in_epoch + len(remaining),
            disable=not self.is_main,
            mininterval=1,
        ) as bar:
            for loaded in prefetched(load, remaining, self.workers):
                epochs_done = progress.epoch + (progress.step_in_epoch + 1) / len(steps)
                loss = self.optimiser.step(loaded, progress.step + 1, epochs_done)
                progress.step += 1
                progress.step_in_epoch += 1
                progress.loss_sum += loss
                self._log(
                    {"train/loss": loss, "train/lr": self.optimiser.adamw.param_groups[0]["lr"]}
                )
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                bar.update()
                self._save_if_due(interruption)

    def _save_if_due(self, interruption: Interruption) -> None:
        # A signal may reach one process only, and all must stop at the same step.
        signals = torch.tensor([interruption.signal], device=self.accelerator.device)
        signal = int(self.accelerator.gather(signals).max())
        if signal or time.monotonic() - self.saved_at >= self.options.save_every:
            self._save_state()
        if signal:
            self.accelerator.wait_for_everyone()
            logger.info(f"\nSaved at step {self.progress.step}. The same command continues it.")
            raise SystemExit(128 + signal)

    def _close_epoch(self, interruption: Interruption) -> None:
        """An interrupted validation changes nothing, and is done again on continuing."""
        progress = self.progress
        row: dict[str, Any] = {"epoch": progress.epoch + 1, "step": progress.step}
        row["train_loss"] = progress.loss_sum / progress.step_in_epoch
        with self.optimiser.average.applied():
            if (figures := self.validate(lambda: bool(interruption.signal))) is None:
                return
            row |= figures
            if not math.isfinite(row["val_loss"]):
                raise InputError(
                    f"The validation loss is {row['val_loss']} at step {progress.step}. The model "
                    "diverged. Lower --learning-rate. The last saved checkpoint is untouched."
                )
            # An epoch that --max-steps cut short may have been validated before.
            progress.history = [*progress.history[: progress.epoch], row]
            if progress.best is None or validation_score(row) > validation_score(progress.best):
                progress.best = row
                if self.is_main:
                    self.save_best(progress)
        if progress.step_in_epoch == self.steps_in_epoch:
            progress.epoch, progress.step_in_epoch, progress.loss_sum = progress.epoch + 1, 0, 0.0
        self._save_state()
        self._log({"val/loss": row["val_loss"], "val/cider": row["val_cider"]})
        scores = ", ".join(
            f"{'undefined' if score is None else format(score, '.1f')} on {source}"
            for source, score in row["val_cider_by_source"].items()
        )
        logger.info(
            f"Epoch {row['epoch']}: training loss {row['train_loss']:.3f}, validation loss "
            f"{row['val_loss']:.3f}, CIDEr {scores}{' (best)' * (progress.best is row)}"
        )

    def _save_state(self) -> None:
        if self.is_main:
            self.folder.save_state(self.progress, self.optimiser.state())
            self.folder.write_record(self.identity, self.progress, finished=False)
        self.saved_at = time.monotonic()

    def _log(self, values: Mapping[str, float | None]) -> None:
        self.trackers.log(values, self.progress.step)
