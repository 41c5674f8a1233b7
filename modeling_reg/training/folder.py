"""A run's output folder: the best epoch as a checkpoint, and beside it what resuming needs.

A folder is checked without torch.
"""

import errno
import json
import shutil
from collections.abc import Callable, Mapping, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from modeling_reg.checkpoints.names import ADAPTER_CONFIG, RUN_RECORD
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import is_whole_zip
from modeling_reg.core.limits import load_json
from modeling_reg.core.outputs import atomic_file

FORMAT_VERSION = 2
MARKS = ("config.json", ADAPTER_CONFIG)  # by which a folder is taken for a model, so moved in last
# What a record means that lacks these settings.
UNRECORDED = {"all_objects": False, "optimiser": "adamw", "token_dropout_epochs": None}
_ANEW = "Start from its best epoch with --from and another --output, or anew with --overwrite."


@dataclass
class Progress:
    epoch: int = 0  # whole epochs done
    step_in_epoch: int = 0
    step: int = 0
    loss_sum: float = 0.0  # over this epoch's steps
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None


class RunFolder:
    """Only the main process writes. Every file is replaced whole, so a kill damages nothing."""

    def __init__(self, path: Path) -> None:
        path = path.resolve() if ".." in path.parts else path  # else it may seem not to exist
        self.path, self.record_file = path, path / RUN_RECORD
        self.work, self.logs = path / ".resume", path / "logs"
        self.state_file = self.work / "state.pt"
        self.lock = FileLock(self.work / "lock", timeout=0)

    def record(self) -> dict[str, Any] | None:
        if not self.record_file.exists():
            return None
        try:
            record = load_json(self.record_file)
            if record["format_version"] > FORMAT_VERSION:
                return record
            is_whole = {"finished", "history"} <= record.keys() and dict(record["identity"])
        except (ValueError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise InputError(
                f"{self.record_file} is damaged, or another program's. Choose another --output; "
                "--from takes the checkpoint that lies there."
            )
        return record

    def check(self, resume: bool, overwrite: bool) -> None:
        """Refuse before the long work. An unfinished run is continued without being asked."""
        if resume and overwrite:
            raise InputError("Pass --resume or --overwrite, not both.")
        record = self.record() if self.path.is_dir() else None
        if record and record["format_version"] > FORMAT_VERSION:
            raise InputError(f"A newer release wrote {self.path}. Upgrade refexp-partitions.")
        if record is None:
            empty = self.path.is_dir() and set(self.path.iterdir()) <= {self.work}
            if self.path.exists() and not empty:
                raise InputError(f"{self.path} holds other things. Choose another --output.")
        elif record["finished"] and not (resume or overwrite):
            raise InputError(
                f"{self.path} holds a finished run. Choose another --output, pass --resume with "
                "more --epochs to go on, or pass --overwrite to replace it."
            )
        elif record["history"] and not overwrite and not self.state_file.exists():
            raise InputError(f"{self.state_file} is gone, so this run cannot go on. Use --from.")
        elif not overwrite and self.state_file.exists() and not is_whole_zip(self.state_file):
            # torch would load it, since it skips the checksums.
            raise InputError(f"{self.state_file} is damaged, so this run cannot go on. {_ANEW}")

    def claim(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire()
        except Timeout:
            raise InputError(f"Another job trains into {self.path}. Wait for it.") from None

    def begun_with(self) -> Mapping[str, Any]:
        """The settings of the run that lies here, if it can go on."""
        record = self.record()
        return record["identity"] if record and self.state_file.exists() else {}

    def refuse_other_run(self, identity: Mapping[str, Any]) -> None:
        if not (begun := self.begun_with()):
            return
        begun = {**UNRECORDED, **begun}
        for name, value in {**UNRECORDED, **identity}.items():
            if (before := begun.get(name, value)) != value:
                raise InputError(
                    f"{self.path} was started with another {name} ({before}, now {value}). Restore "
                    f"it to go on. {_ANEW}"
                )

    def check_format_1(self, vocabulary: Mapping[str, int], images: Set[str]) -> None:
        """Format 1 split punctuation otherwise, and took more names for COCO's, which decides what
        is held out. Such a run goes on, in the present format, where its best epoch shows that
        neither made a difference.
        """
        from modeling_reg.checkpoints.provenance import read_training_images

        record, tokenizer = self.record(), self.path / "tokenizer.json"
        if not (record and record["format_version"] == 1 and self.state_file.exists()):
            return
        if not record["history"]:
            raise InputError(
                f"An earlier release began {self.path}, and saved no epoch. Finish it with that "
                "release, or choose another --output, or pass --overwrite."
            )
        match load_json(tokenizer) if tokenizer.exists() else None:
            case {"model": {"vocab": saved}} if saved == vocabulary:
                if read_training_images(self.path) == images:
                    return
        raise InputError(
            f"An earlier release began {self.path} with another vocabulary or other training "
            f"images, so this run cannot go on. {_ANEW}"
        )

    def is_interrupted(self, identity: Mapping[str, Any]) -> bool:
        """This very run, unfinished. It is continued even under --overwrite."""
        record = self.record()
        if record is None or record["finished"] or record["format_version"] != FORMAT_VERSION:
            return False
        return record["identity"] == identity and is_whole_zip(self.state_file)

    def clear(self) -> None:
        """Give up the earlier run. Its checkpoint stays until the new run has one."""
        self.state_file.unlink(missing_ok=True)
        for events in list(self.logs.glob("events.out.tfevents.*")):
            events.unlink()

    def write_record(self, identity: Mapping[str, Any], progress: Progress, finished: bool) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "finished": finished,
            "best": progress.best,
            "history": progress.history,
            "identity": identity,
        }
        self._write(self.record_file, json.dumps(record, indent=1).encode())

    def _write(self, target: Path, content: bytes) -> None:
        with atomic_file(self.work / target.name) as scratch:
            scratch.write_bytes(content)
        (self.work / target.name).replace(target)

    def save_state(self, progress: Progress, tensors: Mapping[str, Any]) -> None:
        import torch

        for leftover in self.work.glob(f".*.{self.state_file.name}"):
            leftover.unlink()
        with atomic_file(self.state_file) as scratch, scratch.open("wb") as file:
            try:
                torch.save({"progress": asdict(progress), **tensors}, file)
            except RuntimeError as error:  # torch hides a failed write behind an error of its own
                raise error.__context__ or error from None

    def load_state(self) -> tuple[Progress, dict[str, Any]] | None:
        import torch

        if not self.state_file.exists():
            return None
        state = torch.load(self.state_file, map_location="cpu", weights_only=True)
        return Progress(**state.pop("progress")), state

    def save_best(self, save: Callable[[Path], None]) -> None:
        from modeling_reg.checkpoints.adapters import ADAPTER_FILES
        from modeling_reg.checkpoints.saving import checkpoint_files

        scratch = self.work / "best"
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            save(scratch)
            others = {*(file.name for file in checkpoint_files(self.path)), *ADAPTER_FILES}
            # Between the epochs of a run only the weights and the card differ.
            for file in sorted(scratch.iterdir(), key=lambda file: file.name in MARKS):
                file.replace(self.path / file.name)
                others.discard(file.name)
            for name in others:  # of the other sort of model, which --overwrite has replaced
                (self.path / name).unlink(missing_ok=True)
        except SafetensorError as error:
            raise OSError(errno.ENOSPC, f"Could not write the weights ({error})") from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def save_card(self, card: str) -> None:
        self._write(self.path / "README.md", card.encode())
