"""The paper's model in training: new, or from a checkpoint."""

import logging
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch
from accelerate import Accelerator

from modeling_reg.checkpoints.assembly import MAX_NEW_TOKENS
from modeling_reg.checkpoints.card_data import History, hub_id
from modeling_reg.checkpoints.cards import model_card
from modeling_reg.checkpoints.loading import load_checkpoint
from modeling_reg.checkpoints.provenance import read_training_images, weights_digest
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.core.errors import InputError
from modeling_reg.model.comparison import VISUAL_COMPARISON
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.decoding import decode, run_generate, tokenized_from_ids
from modeling_reg.training.batching import Batcher, TrainingBatch
from modeling_reg.training.corpus import Corpus, Example
from modeling_reg.training.coverage import check_coverage
from modeling_reg.training.extension import extend
from modeling_reg.training.feature_cache import FeatureCache
from modeling_reg.training.objectives import Loss
from modeling_reg.training.open_vocabulary import fit_kinds, keep_people_plain
from modeling_reg.training.options import OF_ADAPTERS, TrainOptions
from modeling_reg.training.presets import new_model
from modeling_reg.training.reinforcer import trained_reinforcer
from modeling_reg.training.trainee import Prepared, Trainee
from modeling_reg.training.validation import Said

logger = logging.getLogger(__name__)

Pair = tuple[RegForConditionalGeneration, RegProcessor]


class RegTrainee(Trainee):
    def __init__(self, options: TrainOptions, source: str | None) -> None:
        options.refuse(OF_ADAPTERS, "is for --from a vision-language model")
        base = self.base = load_checkpoint(source) if source else None
        self.options = options.with_preset(options.preset or _preset_like(base and base[0].config))
        self.inherited_images = read_training_images(source) if source else set()
        self.origin = {"starting checkpoint": base and weights_digest(base[0].state_dict())}

    def prepare(self, corpus: Corpus, accelerator: Accelerator, version: int) -> Prepared:
        options = self.options
        if options.needs_rivals and not any(example.rivals for example in corpus.train):
            raise InputError(
                f"--objective {options.objective} needs images with two referents of one category."
            )
        with accelerator.local_main_process_first():
            model, processor = _build(options, corpus, self.base, spacing=version > 1)
        self.model, self.processor = model.to(accelerator.device), processor
        training, validation = _batchers(options, corpus, (model, processor), accelerator)
        if model.config.kinds and not self.base:
            fit_kinds(model, processor, corpus.train, accelerator, options.cache_dir)
        if options.compile:
            model.encoder.compile()
        reinforcer = None
        if options.objective == "slr":
            plain = copy(training)
            plain.training, plain.options = False, options.model_copy(update={"objective": "ce"})
            reinforcer = trained_reinforcer(model, plain)
            if not (self.base and self.base[0].config.listener_size):
                model.listener.standardise(reinforcer.objects)
        loss = Loss(model, processor, corpus.train, options, reinforcer)
        return Prepared(loss, training, validation)

    def assess(self, batch: TrainingBatch) -> tuple[float, Said]:
        model, processor = self.model.eval(), self.processor
        rows, _, styles = torch.tensor(batch.voices, device=model.device).T
        encoded = model.encoder(**batch.inputs)
        states = decode(model, encoded, batch.labels, batch.referent_index, batch.style_ids)
        longest = min(MAX_NEW_TOKENS, model.config.max_position_embeddings)
        sequences = run_generate(model, encoded.select(rows), longest, styles)
        return model.token_log_probs(states, batch.labels).sum().item(), [
            (processor.styles[style], example, tokenized_from_ids(ids, processor.tokenizer).text)
            for (_, example, style), ids in zip(batch.voices, sequences, strict=True)
        ]

    def card(self, history: History) -> str:
        config = self.model.config
        is_pretrained = self.options.pretrained and config.backbone_type != "conv"
        base = history.base_model or (hub_id(config.backbone) if is_pretrained else None)
        return model_card(self.model, replace(history, base_model=base))

    def save(self, folder: Path, card: str, images: Iterable[str]) -> None:
        save_checkpoint(folder, self.model, self.processor, card, images)


def _preset_like(config: RegConfig | None) -> str:
    if config is None or config.freeze_backbone or config.kinds:
        return "small"
    return "tiny" if config.backbone_type == "conv" else "paper"


def _build(options: TrainOptions, corpus: Corpus, base: Pair | None, spacing: bool) -> Pair:
    torch.manual_seed(options.seed)
    if base:
        model, processor = extend(
            *base,
            corpus.sentences(),
            corpus.styles,
            options.model,
            options.min_word_count,
            spacing,
            options.objective == "slr",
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
    model.config.smallest_box_share = corpus.smallest_box(
        base and base[0].config.smallest_box_share
    )
    return model, processor


def _neighbours(example: Example, processor: RegProcessor) -> list[Example]:
    row = example.row
    boxes = processor.image_processor.neighbours(
        tuple(row["bbox"]), row["width"], row["height"], row
    )
    return [example.beside({"bbox": box}, box, {}) for box in boxes]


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
            logger.warning("cached features get no colour jitter; see --no-cache-features.")
        for view in model.encoder.views:
            cache = FeatureCache(model, view, accelerator.mixed_precision, options.cache_dir)
            for batcher in batchers:
                files = cache.fill(batcher.examples, model, processor, accelerator)
                batcher.feature_files.append(files)
                if view == "target" and VISUAL_COMPARISON in model.config.comparisons:
                    groups = [_neighbours(example, processor) for example in batcher.examples]
                    found = iter(cache.fill([*chain(*groups)], model, processor, accelerator))
                    batcher.neighbour_files = [[next(found) for _ in own] for own in groups]
    return batchers
