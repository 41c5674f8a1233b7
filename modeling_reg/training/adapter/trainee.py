"""A new LoRA adapter on a model's language layers, or an earlier one trained further."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from torch import nn

from modeling_reg.checkpoints.adapters import (
    ADAPTER_WEIGHTS,
    FORMAT_VERSION,
    Adapter,
    Training,
    is_adapter,
)
from modeling_reg.checkpoints.assembly import MAX_NEW_TOKENS
from modeling_reg.checkpoints.card_data import History
from modeling_reg.checkpoints.cards import adapter_card
from modeling_reg.checkpoints.loading import saved_config
from modeling_reg.checkpoints.provenance import weights_digest, write_training_images
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli
from modeling_reg.speakers.vlm.adapters import base_digests, load_base, with_adapter
from modeling_reg.speakers.vlm.loading import load_vlm
from modeling_reg.speakers.vlm.speaker import running
from modeling_reg.training.adapter.loss import AdapterBatch, AdapterBatcher, AdapterLoss, read_batch
from modeling_reg.training.adapter.tower import CachedTower
from modeling_reg.training.corpus import Corpus
from modeling_reg.training.options import OF_ADAPTERS, TrainOptions
from modeling_reg.training.trainee import Prepared, Trainee
from modeling_reg.training.validation import Said

OF_THE_PAPERS_MODEL = (
    "preset", "model", "pretrained", "min_word_count", "plain_people", "protocol", "objective",
    "ce_weight", "backbone_learning_rate", "label_smoothing", "token_dropout", "compile",
)  # fmt: skip


def _lora_config(model: Any, rank: int) -> LoraConfig:
    """Every linear map of the language model's layers. The tower stays as it is."""
    decoder = model.get_decoder()
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    ends = {
        n.rpartition(".")[2] for n, own in decoder.named_modules() if isinstance(own, nn.Linear)
    }
    pattern = rf"{prefix}\.layers\..*\.({'|'.join(sorted(ends))})"
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=pattern)


class AdapterTrainee(Trainee):
    def __init__(self, options: TrainOptions, source: str) -> None:
        options.refuse(OF_THE_PAPERS_MODEL, "is for the paper's model, and --from is none")
        options = self.options = options.for_adapter()
        if options.colour_jitter:
            raise InputError("An adapter is trained without --colour-jitter. Leave it out.")
        if options.precision == "int8":
            raise InputError("An adapter is trained in float32 or bfloat16. Change --precision.")
        loading = options.model_dump(include={*OF_ADAPTERS} - {"lora_rank"})
        asked, device = SpeakerOptions(source, **loading), pick_device(options.device)
        saved, self.before = saved_config(source), None
        if is_adapter(saved):
            options.refuse(["lora_rank"], "is for a new adapter, and --from is one already")
            self.before = Adapter.read(source, saved)
            self.speaker = load_base(self.before, device, asked)
            self.base = self.speaker.model_fingerprint
            self.lora = with_adapter(self.speaker.model, self.before, trainable=True)
        else:
            self.speaker = load_vlm(source, saved, device, asked)
            self.base = self.speaker.model_fingerprint
            torch.manual_seed(options.seed)
            config = _lora_config(self.speaker.model, options.lora_rank)
            self.lora = get_peft_model(self.speaker.model, config, revision=self.speaker.commit)
            if Path(source).is_dir():
                config.base_model_name_or_path, config.revision = str(Path(source).resolve()), None
        self._check_tower_is_frozen()
        self.speaker.prefill.prefix_cache.is_used = False  # each step changes their keys
        earlier = self.before.training if self.before else Training()
        self.training = replace(
            earlier,
            format_version=FORMAT_VERSION,
            prompt=self.speaker.prompt.template,
            processor_options=self.speaker.processor_options,
            partition_dropout=options.partition_dropout,
            base_digests=earlier.base_digests or base_digests(self.speaker),
            saved_with=None,
        )
        self.inherited_images = self.before.training_images() if self.before else set()
        trained = {name: own for name, own in self.lora.named_parameters() if own.requires_grad}
        self.origin = {
            "starting checkpoint": [self.base, self.before and weights_digest(trained)],
            "prompt": self.training.prompt,
        }

    def _check_tower_is_frozen(self) -> None:
        language = set(self.speaker.model.get_decoder().parameters())
        if any(own.requires_grad and own not in language for own in self.lora.parameters()):
            raise InputError(
                f"{self.options.start_from} adapts more than the language model, and only that "
                "can be trained here. Start from its base model."
            )

    def prepare(self, corpus: Corpus, accelerator: Accelerator, version: int) -> Prepared:
        speaker, options = self.speaker, self.options
        before = self.before.training.smallest_box_share if self.before else None
        self.training = replace(self.training, smallest_box_share=corpus.smallest_box(before))
        self.lora.to(accelerator.device)
        if options.cache_features:
            (first,) = open_stimuli([corpus.train[0].row])
            probe = speaker.prefill.encoder(first.picture.image, first.box)
            with running(), accelerator.autocast():
                own = accelerator.mixed_precision, options.cache_dir
                speaker.prefill.tower = CachedTower(speaker, self.base, probe, *own)
        self.val = corpus.val
        return Prepared(
            AdapterLoss(speaker),
            AdapterBatcher(corpus.train, speaker, options, training=True),
            AdapterBatcher(corpus.val, speaker, options, training=False),
        )

    def assess(self, batch: AdapterBatch) -> tuple[float, Said]:
        log_prob, said = 0.0, []
        for row, (encodings, total) in zip(
            batch.rows, read_batch(self.speaker, batch), strict=True
        ):
            (sentence,) = self.speaker.generate([encodings], MAX_NEW_TOKENS)
            log_prob, index = log_prob + float(total), row.item.example
            said += [(style, index, sentence.text) for style in self.val[index].sentences]
        return log_prob, said

    def card(self, history: History) -> str:
        base = self.lora.active_peft_config.base_model_name_or_path
        return adapter_card(base, self.training, history)

    def save(self, folder: Path, card: str, images: Iterable[str]) -> None:
        self.lora.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").write_text(card, encoding="utf-8")
        shutil.copymode(folder / "README.md", folder / ADAPTER_WEIGHTS)
        self.training.write(folder)
        write_training_images(folder, images)
