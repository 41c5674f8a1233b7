"""The paper's model in training: new, or from a checkpoint."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from modeling_reg.checkpoints.cards import TrainingSummary, hub_id, model_card
from modeling_reg.checkpoints.loading import MAX_NEW_TOKENS, assemble, load_checkpoint
from modeling_reg.checkpoints.provenance import read_training_images, weights_digest
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.core.errors import InputError
from modeling_reg.model.comparison import VISUAL_COMPARISON
from modeling_reg.model.configuration_reg import FORMAT_VERSION, RegConfig
from modeling_reg.model.modeling_reg import RegForConditionalGeneration
from modeling_reg.model.processing_reg import RegProcessor
from modeling_reg.speakers.reg.decoding import decode, run_generate, tokenized_from_ids
from modeling_reg.training.corpus import Corpus, TrainingExample
from modeling_reg.training.feature_cache import FeatureCache
from modeling_reg.training.hardware import frozen_precision
from modeling_reg.training.options import ADAPTER_OPTIONS, TrainOptions
from modeling_reg.training.reg.batching import RegBatch, RegBatcher
from modeling_reg.training.reg.objectives import RegLoss, trained_reinforcer
from modeling_reg.training.reg.open_vocabulary import fit_kinds, keep_people_plain
from modeling_reg.training.reg.presets import checked_changes, new_model
from modeling_reg.training.reg.stand_ins import stand_ins
from modeling_reg.training.reg.vocabulary import check_coverage, has_whole_words, word_tokenizer
from modeling_reg.training.task import PreparedTask, TrainingTask, ValidationTexts

logger = logging.getLogger(__name__)


ModelAndProcessor = tuple[RegForConditionalGeneration, RegProcessor]

CHANGEABLE = (
    "dropout", "attention_dropout", "feature_dropout", "freeze_backbone", "naming_sharpness",
    "unsure_below",
)  # fmt: skip
LISTENER = "listener."
STYLE_TABLE = "decoder.style_embeddings.weight"


class RegTask(TrainingTask):
    def __init__(self, options: TrainOptions, source: str | None) -> None:
        options.refuse_changed(ADAPTER_OPTIONS, "is for --from a vision-language model")
        base = self.base = load_checkpoint(source) if source else None
        self.options = options.with_preset(options.preset or _preset_like(base and base[0].config))
        self.inherited_images = read_training_images(source) if source else set()
        self.starting_point = {"starting checkpoint": base and weights_digest(base[0].state_dict())}

    def prepare(self, corpus: Corpus, accelerator: Accelerator) -> PreparedTask:
        options = self.options
        if options.needs_rivals and not any(example.rivals for example in corpus.train):
            raise InputError(
                f"--objective {options.objective} needs images with two referents of one category."
            )
        with accelerator.local_main_process_first():
            model, processor = _build(options, corpus, self.base)
        self.model, self.processor = model.to(accelerator.device), processor
        training, validation = _batchers(options, corpus, (model, processor), accelerator)
        if model.config.kinds and not self.base:
            fit_kinds(model, processor, corpus.pictured, accelerator, options)
        if options.compile:
            model.encoder.compile()
        reinforcer = None
        if options.objective == "slr":
            plain = copy(training)
            plain.training, plain.options = False, options.model_copy(update={"objective": "ce"})
            reinforcer = trained_reinforcer(model, plain)
            if not (self.base and self.base[0].config.listener_size):
                model.listener.standardise(reinforcer.objects)
        loss = RegLoss(model, processor, corpus.train, options, reinforcer)
        return PreparedTask(loss, training, validation)

    def validation_step(self, batch: RegBatch) -> tuple[float, ValidationTexts]:
        model, processor = self.model.eval(), self.processor
        rows, _, styles = torch.tensor(batch.reference_groups, device=model.device).T
        encoded = model.encoder(**batch.inputs)
        states = decode(model, encoded, batch.labels, batch.referent_index, batch.style_ids)
        longest = min(MAX_NEW_TOKENS, model.config.max_position_embeddings)
        sequences = run_generate(model, encoded.select(rows), longest, styles)
        return model.token_log_probs(states, batch.labels).sum().item(), [
            (processor.styles[style], example, tokenized_from_ids(ids, processor.tokenizer).text)
            for (_, example, style), ids in zip(batch.reference_groups, sequences, strict=True)
        ]

    def card(self, summary: TrainingSummary) -> str:
        config = self.model.config
        is_pretrained = self.options.pretrained and config.backbone_type != "conv"
        base = summary.base_model or (hub_id(config.backbone) if is_pretrained else None)
        return model_card(self.model, replace(summary, base_model=base))

    def save(self, folder: Path, card: str, images: Iterable[str]) -> None:
        save_checkpoint(folder, self.model, self.processor, card, images)


def _preset_like(config: RegConfig | None) -> str:
    if config is None or config.freeze_backbone or config.kinds:
        return "small"
    return "tiny" if config.backbone_type == "conv" else "paper"


def _build(
    options: TrainOptions, corpus: Corpus, base: ModelAndProcessor | None
) -> ModelAndProcessor:
    torch.manual_seed(options.seed)
    if base:
        model, processor = extend(
            *base,
            corpus.sentences(),
            corpus.styles,
            options.model,
            options.min_word_count,
            with_listener=options.objective == "slr",
        )
    else:
        model, processor = new_model(
            options.preset or "",
            corpus.sentences(),
            styles=corpus.styles,
            changes=options.model,
            pretrained=options.pretrained,
            min_word_count=options.min_word_count,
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


def _neighbours(example: TrainingExample, processor: RegProcessor) -> list[TrainingExample]:
    row = example.row
    boxes = processor.image_processor.neighbours(
        tuple(row["bbox"]), row["width"], row["height"], row
    )
    return [example.with_other_object({"bbox": box}, box, {}) for box in boxes]


def _batchers(
    options: TrainOptions, corpus: Corpus, pair: ModelAndProcessor, accelerator: Accelerator
) -> list[RegBatcher]:
    model, processor = pair
    batchers = [
        RegBatcher(corpus.train, processor, options),
        RegBatcher(corpus.val, processor, options, training=False),
    ]

    @cache  # making one hashes the backbone's weights
    def features_of(view: str) -> FeatureCache:
        return FeatureCache(model, view, frozen_precision(options, accelerator), options.cache_dir)

    if options.cache_features and model.config.freeze_backbone and model.encoder.views:
        if options.colour_jitter:
            logger.warning("cached features get no colour jitter; see --no-cache-features.")
        for view in model.encoder.views:
            fill = features_of(view).fill
            for batcher, examples in zip(batchers, (corpus.pictured, corpus.val), strict=True):
                batcher.feature_files.append(fill(examples, processor, accelerator))
                if view == "target" and VISUAL_COMPARISON in model.config.comparisons:
                    groups = [_neighbours(example, processor) for example in examples]
                    remaining = iter(fill([*chain(*groups)], processor, accelerator))
                    batcher.neighbour_files = [[next(remaining) for _ in group] for group in groups]
    else:
        options.refuse_changed(("precision",), "is for cached features. Use --mixed-precision")
    if corpus.unpictured and "target" in model.encoder.views:
        batchers[0].stand_ins = stand_ins(batchers[0], features_of("target"), processor)
    return batchers


def extend(
    model: RegForConditionalGeneration,
    processor: RegProcessor,
    sentences: Iterable[str],
    styles: Sequence[str],
    changes: Mapping[str, Any],
    min_word_count: int = 1,
    with_listener: bool = False,
) -> ModelAndProcessor:
    """A trained model with room for new words and styles, for fine-tuning.

    Old words and styles keep their weights; new ones start at the mean of the old. `styles` come
    first, which makes the first of them the model's default.
    """
    config, old_styles = deepcopy(model.config), processor.styles
    for name, value in checked_changes(changes).items():
        if name not in CHANGEABLE and getattr(config, name) != value:
            raise InputError(
                f"--from keeps the checkpoint's {name}. Only these can change: "
                f"{', '.join(CHANGEABLE)}."
            )
        setattr(config, name, value)
    config.format_version = FORMAT_VERSION
    config.styles = list(dict.fromkeys([*styles, *old_styles]))
    # A listener that is not trained on would fall out of step with the encoder that it reads.
    config.listener_size = config.hidden_size * with_listener
    tokenizer = processor.tokenizer
    if has_whole_words(tokenizer):
        tokenizer = word_tokenizer(sentences, min_word_count, tokenizer)
    extended, new_processor = assemble(config, tokenizer)

    fresh = extended.state_dict()
    weights = {name: value for name, value in fresh.items() if name.startswith(LISTENER)}
    weights |= {name: value for name, value in model.state_dict().items() if name in fresh}
    if len(config.styles) > 1:
        table = weights.get(STYLE_TABLE, torch.zeros(1, config.hidden_size))
        rows = dict(zip(old_styles, table, strict=False))
        weights[STYLE_TABLE] = torch.stack([rows.get(s, table.mean(0)) for s in config.styles])
    for name, wanted in fresh.items():
        if wanted.shape != weights[name].shape:  # a row per word
            added = weights[name].mean(0, keepdim=True).expand_as(wanted[len(weights[name]) :])
            weights[name] = torch.cat([weights[name], added * (name != "decoder.is_noun")])
    extended.load_state_dict(weights)
    return extended, new_processor
