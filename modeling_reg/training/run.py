"""A whole training run: data, model, cache, loop."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from modeling_reg.checkpoints.bundle import locate
from modeling_reg.checkpoints.cards import TrainingSummary, dataset_id, hub_id, training_notes
from modeling_reg.checkpoints.loading import is_reg_config, saved_config
from modeling_reg.checkpoints.saving import checkpoint_files
from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored
from modeling_reg.core.hub import at_revision
from modeling_reg.core.outputs import refuse_inputs, with_contents
from modeling_reg.speakers.options import load_plugins
from modeling_reg.training.corpus import read_corpus
from modeling_reg.training.folder import Progress, RunFolder
from modeling_reg.training.hardware import loading_threads, start_accelerator
from modeling_reg.training.loop import TrainingLoop
from modeling_reg.training.optimiser import Optimiser
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.reg.presets import checked_changes
from modeling_reg.training.reg.task import RegTask
from modeling_reg.training.task import TrainingTask, validate
from modeling_reg.training.trackers import extra_trackers

logger = logging.getLogger(__name__)


def train(options: TrainOptions, push: Callable[[bool], None] | None = None) -> Progress:
    """`push` is called for each best epoch, and with True once all is written."""
    extra_trackers(options.report_to)
    options.check_output()
    folder = RunFolder(options.output)
    options = options.model_copy(update={"model": checked_changes(options.model)})
    begun = {} if options.overwrite else folder.begun_with()
    if "partition_dropout" in begun:  # a preset's may have changed since
        options = options.with_defaults({"partition_dropout": begun["partition_dropout"]})
    _refuse_own_inputs(options, folder)
    load_plugins(options.plugin)
    task = _task_for(options)
    accelerator = start_accelerator(task.options)
    try:
        return _run(task, folder, accelerator, push or (lambda _: None))
    finally:
        folder.lock.release(force=True)


def _refuse_own_inputs(options: TrainOptions, folder: RunFolder) -> None:
    start = options.start_from and as_stored(options.start_from)
    if start and start.exists() and folder.path.exists() and start.samefile(folder.path):
        raise InputError("--from and --output are the same folder. Choose another --output.")
    inputs = [
        *map(Path, (*options.data, *options.unpictured)),
        *options.plugin,
        *with_contents(options.start_from),
    ]
    for file in checkpoint_files(folder.path):
        refuse_inputs(file, inputs)


def _task_for(options: TrainOptions) -> TrainingTask:
    source = (
        at_revision(locate(options.start_from), options.revision) if options.start_from else None
    )
    if source is None or is_reg_config(saved_config(source)):
        return RegTask(options, source)
    from modeling_reg.training.adapter import AdapterTask

    return AdapterTask(options, source)


def _run(
    task: TrainingTask, folder: RunFolder, accelerator: Accelerator, push: Callable[[bool], None]
) -> Progress:
    options, inherited = task.options, task.inherited_images
    with accelerator.local_main_process_first():
        corpus = read_corpus(options, inherited)
    identity: dict[str, Any] = {
        "data": corpus.fingerprints,
        **options.settings(),
        **task.starting_point,
    }
    images = inherited | corpus.images()
    if not options.overwrite:
        folder.refuse_other_run(identity)

    loss, training, validation = task.prepare(corpus, accelerator)
    if isinstance(task, RegTask) and not options.overwrite:
        folder.check_format_1(task.processor.tokenizer.get_vocab(), images)
    saved = _open(folder, identity, options.overwrite, accelerator)  # nothing can refuse after it
    optimiser = Optimiser(loss, training, accelerator)
    progress = saved[0] if saved else Progress()
    if saved:
        optimiser.restore(saved[1])
        logger.info(f"Continuing after step {progress.step}.")

    def card(progress: Progress) -> str:
        best = progress.best["epoch"] if progress.best else 0
        data = corpus.counts, corpus.other_objects, corpus.unpictured
        summary = TrainingSummary(
            training_notes(*data, progress.history, best, options.settings()),
            options.hub_model_id or folder.path.resolve().name,
            hub_id(options.start_from),
            {style: dataset_id(style, source) for style, source in corpus.sources.items()},
            (progress.best or {}).get("val_cider_by_source", {}),
        )
        return task.card(summary)

    def save_best(progress: Progress) -> None:
        folder.save_best(lambda scratch: task.save(scratch, card(progress), images))
        push(False)

    workers = loading_threads(options, accelerator.device)
    validate_epoch = partial(validate, task, validation, accelerator, workers)
    TrainingLoop(optimiser, folder, identity, progress, validate_epoch, save_best, workers).run()
    if accelerator.is_main_process:
        folder.save_card(card(progress))
        folder.write_record(identity, progress, finished=True)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        push(True)
    return progress


def _open(
    folder: RunFolder, identity: dict[str, Any], overwrite: bool, accelerator: Accelerator
) -> tuple[Progress, dict[str, Any]] | None:
    """Claim the folder, and give the state to continue from, if there is one."""
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        folder.claim()
        if not overwrite:
            folder.refuse_other_run(identity)  # another job may have come and gone meanwhile
        if not folder.state_file.exists() or (overwrite and not folder.is_interrupted(identity)):
            folder.clear()
            folder.write_record(identity, Progress(), finished=False)
    accelerator.wait_for_everyone()
    saved = folder.load_state()
    if len(set(gather_object([saved is None]))) > 1:
        raise InputError(f"Not every machine sees {folder.path}. Resume on a shared file system.")
    return saved
