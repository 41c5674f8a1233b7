"""A whole training run: data, model, cache, loop."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from dataset_scripts.store.outputs import refuse_inputs, with_contents
from modeling_reg.checkpoints.cards import trained_card
from modeling_reg.checkpoints.finding import locate
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import read_training_images, weights_digest
from modeling_reg.checkpoints.saving import checkpoint_files
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.errors import InputError
from modeling_reg.model.extra_partitions import load_plugins
from modeling_reg.model.files import as_stored
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.training.batching import Batcher
from modeling_reg.training.corpus import Corpus, read_corpus
from modeling_reg.training.coverage import check_coverage
from modeling_reg.training.extension import extend
from modeling_reg.training.feature_cache import FeatureCache
from modeling_reg.training.folder import Progress, RunFolder
from modeling_reg.training.hardware import loading_threads, start_accelerator
from modeling_reg.training.loop import Loop
from modeling_reg.training.objectives import Loss
from modeling_reg.training.open_vocabulary import fit_kinds, keep_people_plain
from modeling_reg.training.optimiser import Optimiser
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.presets import checked_changes, new_model
from modeling_reg.training.validation import validate

logger = logging.getLogger(__name__)

Pair = tuple[RegForConditionalGeneration, RegProcessor]


def train(options: TrainOptions) -> Progress:
    folder = RunFolder(options.output)
    folder.check(options.resume, options.overwrite)
    options = options.model_copy(update={"model": checked_changes(options.model)})
    _refuse_own_inputs(options, folder)
    load_plugins(options.plugin)
    base = _load_base(options)
    options = options.with_preset(options.preset or _preset_like(base and base[0].config))
    accelerator = start_accelerator(options)
    try:
        return _run(options, base, folder, accelerator)
    finally:
        folder.lock.release(force=True)


def _refuse_own_inputs(options: TrainOptions, folder: RunFolder) -> None:
    start = options.start_from and as_stored(options.start_from)
    if start and start.exists() and folder.path.exists() and start.samefile(folder.path):
        raise InputError("--from and --output are the same folder. Choose another --output.")
    inputs = [*map(Path, options.data), *options.plugin, *with_contents(options.start_from)]
    for file in checkpoint_files(folder.path):
        refuse_inputs(file, inputs)


def _load_base(options: TrainOptions) -> Pair | None:
    return load_checkpoint(locate(options.start_from)) if options.start_from else None


def _preset_like(config: RegConfig | None) -> str:
    if config is None or config.freeze_backbone or config.kinds:
        return "small"
    return "tiny" if config.backbone_type == "conv" else "paper"


def _build(options: TrainOptions, corpus: Corpus, base: Pair | None, spacing: bool) -> Pair:
    torch.manual_seed(options.seed)
    smallest = min(example.box_share for example in corpus.train)
    if base:
        smallest = min(smallest, base[0].config.smallest_box_share)
        model, processor = extend(
            *base, corpus.sentences(), corpus.styles, options.model, options.min_word_count, spacing
        )
    else:
        model, processor = new_model(
            options.preset or "",
            corpus.sentences(),
            styles=corpus.styles,
            changes=options.model,
            pretrained=options.pretrained,
            min_word_count=options.min_word_count,
            spacing=spacing,
        )
    if options.plain_people:
        keep_people_plain(model, processor.tokenizer)
    elif base and base[0].generation_config.bad_words_ids:  # it learns the user's own words
        keep_people_plain(model, processor.tokenizer, " ".join(corpus.sentences()).lower().split())
    check_coverage(corpus, processor, options.min_word_count)
    model.config.training_protocol = options.protocol
    model.config.partition_dropout = options.partition_dropout
    model.config.smallest_box_share = smallest * 0.999  # itself not flagged, in float32 too
    return model, processor


def _batchers(
    options: TrainOptions, corpus: Corpus, pair: Pair, accelerator: Accelerator
) -> list[Batcher]:
    model, processor = pair
    batchers = [
        Batcher(corpus.train, processor, options),
        Batcher(corpus.val, processor, options, training=False),
    ]
    if options.cache_features and model.config.freeze_backbone and model.encoder.views:
        if options.colour_jitter:
            logger.warning(
                "Warning: cached features get no colour jitter; see --no-cache-features."
            )
        for view in model.encoder.views:
            cache = FeatureCache(model, view, accelerator.mixed_precision, options.cache_dir)
            for batcher in batchers:
                files = cache.fill(batcher.examples, model, processor, accelerator)
                batcher.feature_files.append(files)
    return batchers


def _run(
    options: TrainOptions, base: Pair | None, folder: RunFolder, accelerator: Accelerator
) -> Progress:
    inherited = read_training_images(base[0].name_or_path) if base else set()
    with accelerator.local_main_process_first():
        corpus = read_corpus(options, inherited, any_coco=folder.version == 1)
    if options.objective == "mmi" and not any(example.rivals for example in corpus.train):
        raise InputError("--objective mmi needs images with two referents of one category.")
    with accelerator.local_main_process_first():
        model, processor = _build(options, corpus, base, spacing=folder.version > 1)
    identity: dict[str, Any] = {
        "data": corpus.fingerprints,
        **options.settings(),
        "starting checkpoint": base and weights_digest(base[0].state_dict()),
    }
    images = inherited | {example.image for example in corpus.train}
    if not options.overwrite:
        folder.refuse_other(identity)

    model.to(accelerator.device)
    training, validation = _batchers(options, corpus, (model, processor), accelerator)
    if model.config.kinds and not base:
        fit_kinds(model, processor, corpus.train, accelerator, options.cache_dir)
    saved = _open(folder, identity, options.overwrite, accelerator)  # nothing can refuse after it
    if options.compile:
        model.encoder.compile()
    optimiser = Optimiser(Loss(model, processor, corpus.train, options), training, accelerator)
    progress = saved[0] if saved else Progress()
    if saved:
        optimiser.restore(saved[1])
        logger.info(f"Continuing after step {progress.step}.")

    def card(progress: Progress) -> str:
        best = progress.best["epoch"] if progress.best else 0
        return trained_card(model, corpus.counts, progress.history, best, options.settings())

    workers = loading_threads(options, accelerator.device)
    Loop(
        optimiser,
        folder,
        identity,
        progress,
        validate=partial(validate, model, processor, validation, accelerator, workers),
        save_best=lambda progress: folder.save_best(model, processor, card(progress), images),
        workers=workers,
    ).run()
    if accelerator.is_main_process:
        folder.save_card(card(progress))
        folder.write_record(identity, progress, finished=True)
    accelerator.wait_for_everyone()
    return progress


def _open(
    folder: RunFolder, identity: dict[str, Any], overwrite: bool, accelerator: Accelerator
) -> tuple[Progress, dict[str, Any]] | None:
    """Claim the folder, and give the state to continue from, if there is one."""
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        folder.claim()
        if not overwrite:
            folder.refuse_other(identity)  # another job may have come and gone meanwhile
        if not folder.state_file.exists() or (overwrite and not folder.is_interrupted(identity)):
            folder.clear()
            folder.write_record(identity, Progress(), finished=False)
    accelerator.wait_for_everyone()
    saved = folder.load_state()
    if len(set(gather_object([saved is None]))) > 1:
        raise InputError(f"Not every machine sees {folder.path}. Resume on a shared file system.")
    return saved
