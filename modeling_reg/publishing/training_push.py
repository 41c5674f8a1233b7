"""`refexp train --push-to-hub`: each best epoch, as soon as it is saved."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from modeling_reg.checkpoints.adapters import ADAPTER_FILES, Adapter, adapter_config
from modeling_reg.checkpoints.saving import checkpoint_files
from modeling_reg.core.errors import InputError
from modeling_reg.publishing.hub import Repository, check_repository_name
from modeling_reg.publishing.private_details import CONFIG, remove_paths
from modeling_reg.publishing.publish import CARD, complete_card
from modeling_reg.training.folder import RunFolder
from modeling_reg.training.options import TrainOptions

logger = logging.getLogger(__name__)


class Pusher:
    """Refuses at once what would fail, or replace something, hours later."""

    def __init__(self, options: TrainOptions) -> None:
        self.name, self.private = str(options.hub_model_id), options.hub_private_repo or None
        check_repository_name(self.name, "--hub-model-id")
        self.folder, self.repository = RunFolder(options.output), Repository(self.name, "model")
        self.mark = self.folder.work / "pushed"  # lets the same run go on there
        was_pushed_to = self.mark.is_file() and self.mark.read_text(encoding="utf-8") == self.name
        self.repository.check(self.private, options.overwrite or was_pushed_to, "--hub-model-id")

    def __call__(self, finished: bool) -> None:
        """A failure stops no training."""
        try:
            logger.info(f"Pushed to {self._push()}")
        except InputError as error:
            if finished:
                raise InputError(
                    f"{error}\nThe model is safe in {self.folder.path}: `refexp publish model` "
                    "uploads it."
                ) from error
            logger.warning(f"{error}\nTraining goes on, and will push again.")

    def _push(self) -> str:
        path = self.folder.path
        names = [file.name for file in checkpoint_files(path)]
        if saved := adapter_config(str(path)):
            Adapter.read(str(path), saved).check_publishable()
            names = [*ADAPTER_FILES]
        files = {name: path / name for name in names if (path / name).is_file()}
        self.mark.write_text(self.name, encoding="utf-8")
        with TemporaryDirectory() as scratch:
            for name in {CARD, CONFIG} & {*files}:
                files[name] = Path(shutil.copy(files[name], scratch))
            remove_paths(Path(scratch))
            complete_card(files[CARD], self.name, None)
            return self.repository.upload(files, self.private, None)
