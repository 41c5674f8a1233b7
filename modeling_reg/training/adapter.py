"""A LoRA adapter on a vision-language model's language layers: new, or trained further."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from modeling_reg.checkpoints.adapters import (
    ADAPTER_WEIGHTS,
    Adapter,
    AdapterTraining,
    is_adapter,
)
from modeling_reg.checkpoints.cards import TrainingSummary, adapter_card
from modeling_reg.checkpoints.loading import MAX_NEW_TOKENS, saved_config
from modeling_reg.checkpoints.provenance import weights_digest, write_training_images
from modeling_reg.core.cache import has_entry, pixel_digest, read_array, write_array
from modeling_reg.core.devices import pick_device
from modeling_reg.core.errors import InputError
from modeling_reg.speakers.base import EncodingOptions
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli
from modeling_reg.speakers.vlm.adapters import base_digests, load_base, with_adapter
from modeling_reg.speakers.vlm.encoding import VlmEncoding
from modeling_reg.speakers.vlm.inputs import PromptInputs
from modeling_reg.speakers.vlm.loading import load_vlm
from modeling_reg.speakers.vlm.speaker import VlmSpeaker, running
from modeling_reg.speakers.vlm.tower import Features, Tower
from modeling_reg.speakers.vlm.tracing import decoder_of
from modeling_reg.training.batching import (
    Batcher,
    BatchItem,
    StepCounts,
    TokenizedSentence,
    dropped_partitions,
)
from modeling_reg.training.corpus import Corpus, TrainingExample
from modeling_reg.training.defaults import ADAPTER_VALUES
from modeling_reg.training.feature_cache import ArrayCache
from modeling_reg.training.options import ADAPTER_OPTIONS, REG_OPTIONS, TrainOptions
from modeling_reg.training.task import PreparedTask, TrainingTask, ValidationTexts

CACHE_VERSION = 1


class AdapterRow(NamedTuple):
    item: BatchItem
    stimulus: Stimulus
    hide: tuple[str, ...]


@dataclass
class AdapterBatch:
    rows: list[AdapterRow]
    inputs: dict[str, Tensor] = field(default_factory=dict)  # the speaker makes and moves them

    def to(self, _: torch.device) -> "AdapterBatch":
        return self


class AdapterBatcher(Batcher):
    """The model has no styles, so it learns the sentences of all sources alike."""

    def __init__(
        self,
        examples: Sequence[TrainingExample],
        speaker: VlmSpeaker,
        options: TrainOptions,
        training: bool,
    ) -> None:
        tokenized = (
            [TokenizedSentence(0, speaker.tokenize(text).ids) for text in example.texts()]
            for example in examples
        )
        super().__init__(examples, tokenized, options, training)
        self.partitions = speaker.info.partitions

    def batch(self, items: Sequence[BatchItem], epoch: int = 0) -> AdapterBatch:
        rows, chance = [], self.options.partition_dropout * self.training
        for item in items:
            random = np.random.default_rng([self.options.seed, epoch, item.number])
            (stimulus,) = open_stimuli([self.examples[item.example].row])
            rows.append(
                AdapterRow(item, stimulus, dropped_partitions(self.partitions, chance, random))
            )
        return AdapterBatch(rows)


def score_batch(speaker: VlmSpeaker, batch: AdapterBatch) -> Iterator[tuple[VlmEncoding, Tensor]]:
    """Each referent's encoding, and the log-probability of all its sentences. Its prompt runs
    once for all of them.
    """
    for item, stimulus, hide in batch.rows:
        encoding = speaker.prefill.encode(stimulus, EncodingOptions(hide=hide))
        answers = [sentence.ids for sentence in item.sentences]
        parts = [answers] if speaker.prefill.cached else [[answer] for answer in answers]
        log_probs = [row for part in parts for row in speaker.answer_log_probs(encoding, part)]
        yield encoding, torch.cat(log_probs).sum()


class AdapterLoss(nn.Module):
    def __init__(self, speaker: VlmSpeaker) -> None:
        super().__init__()
        self.speaker, self.model = speaker, speaker.model

    def train(self, mode: bool = True) -> "AdapterLoss":
        return super().train(False)  # the tower's cached features allow no dropout

    def forward(self, batch: AdapterBatch, counts: StepCounts) -> Tensor:
        with running(learning=True):
            totals = [total for _, total in score_batch(self.speaker, batch)]
        return -torch.stack(totals).sum() / counts.tokens


class CachedTower(Tower):
    """A frozen tower whose features stay on disk, from the first epoch that needs them."""

    def __init__(
        self, speaker: VlmSpeaker, base: str, probe: PromptInputs, precision: str, root: Path | None
    ) -> None:
        """`base` is the fingerprint of the model without its adapter."""
        prompt_processor = speaker.prefill.prompt_processor
        super().__init__(speaker.model, prompt_processor.family.views_axis)
        self.like = super().features(probe)
        settings = {"version": CACHE_VERSION, "model": base, "precision": precision}
        settings["processor"] = (
            f"{prompt_processor.processor.to_json_string()}{prompt_processor.options}"
        )
        self.arrays = ArrayCache("Features", settings, 4 * self.like.rows.numel(), root)

    def features(self, encoded: PromptInputs) -> Features:
        path = self.arrays.path(repr([*map(pixel_digest, encoded.pictures)]))
        if not has_entry(path):
            self.kept.clear()  # so that the rows do not depend on what was seen before
            write_array(path, super().features(encoded).rows.float().cpu().numpy())
        return Features(torch.from_numpy(read_array(path)).to(self.like.rows), self.like.restore)


def _lora_config(model: Any, rank: int) -> LoraConfig:
    """Every linear map of the language model's layers. The tower stays as it is."""
    decoder = decoder_of(model)
    prefix = next(name for name, module in model.named_modules() if module is decoder)
    linear = (name for name, module in decoder.named_modules() if isinstance(module, nn.Linear))
    ends = {name.rpartition(".")[2] for name in linear} - {"router"}  # Llama 4's gives a pair
    pattern = rf"{prefix}\.layers\..*\.({'|'.join(sorted(ends))})"
    return LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=pattern)


class AdapterTask(TrainingTask):
    def __init__(self, options: TrainOptions, source: str) -> None:
        options.refuse_changed(REG_OPTIONS, "is for the paper's model, and --from is none")
        options = self.options = options.with_defaults(ADAPTER_VALUES)
        if options.colour_jitter:
            raise InputError("An adapter is trained without --colour-jitter. Leave it out.")
        if options.precision == "int8":
            raise InputError("An adapter is trained in float32 or bfloat16. Change --precision.")
        loading = options.model_dump(include={*ADAPTER_OPTIONS} - {"lora_rank"})
        asked, device = SpeakerOptions(source, **loading), pick_device(options.device)
        saved, self.before = saved_config(source), None
        if is_adapter(saved):
            options.refuse_changed(["lora_rank"], "is for a new adapter, and --from is one already")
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
        earlier = self.before.training if self.before else AdapterTraining()
        self.training = replace(
            earlier,
            prompt=self.speaker.prompt.template,
            processor_options=self.speaker.processor_options,
            partition_dropout=options.partition_dropout,
            base_digests=earlier.base_digests or base_digests(self.speaker),
            saved_with=None,
        )
        self.inherited_images = self.before.training_images() if self.before else set()
        trained = {
            name: parameter
            for name, parameter in self.lora.named_parameters()
            if parameter.requires_grad
        }
        self.starting_point = {
            "starting checkpoint": [self.base, self.before and weights_digest(trained)],
            "prompt": self.training.prompt,
        }

    def _check_tower_is_frozen(self) -> None:
        language = set(self.speaker.model.get_decoder().parameters())
        if any(
            weight.requires_grad and weight not in language for weight in self.lora.parameters()
        ):
            raise InputError(
                f"{self.options.start_from} adapts more than the language model, and only that "
                "can be trained here. Start from its base model."
            )

    def prepare(self, corpus: Corpus, accelerator: Accelerator) -> PreparedTask:
        speaker, options = self.speaker, self.options
        before = self.before.training.smallest_box_share if self.before else None
        self.training = replace(self.training, smallest_box_share=corpus.smallest_box(before))
        self.lora.to(accelerator.device)
        if options.cache_features:
            (first,) = open_stimuli([corpus.train[0].row])
            probe = speaker.prefill.prompt_processor(first.picture.image, first.box)
            with running(), accelerator.autocast():
                speaker.prefill.tower = CachedTower(
                    speaker, self.base, probe, accelerator.mixed_precision, options.cache_dir
                )
        self.val = corpus.val
        return PreparedTask(
            AdapterLoss(speaker),
            AdapterBatcher(corpus.train, speaker, options, training=True),
            AdapterBatcher(corpus.val, speaker, options, training=False),
        )

    def validation_step(self, batch: AdapterBatch) -> tuple[float, ValidationTexts]:
        log_prob, predictions = 0.0, []
        for row, (encoding, total) in zip(
            batch.rows, score_batch(self.speaker, batch), strict=True
        ):
            (sentence,) = self.speaker.generate([encoding], MAX_NEW_TOKENS)
            log_prob, index = log_prob + float(total), row.item.example
            predictions += [(style, index, sentence.text) for style in self.val[index].sentences]
        return log_prob, predictions

    def card(self, summary: TrainingSummary) -> str:
        base = self.lora.active_peft_config.base_model_name_or_path
        return adapter_card(base, self.training, summary)

    def save(self, folder: Path, card: str, images: Iterable[str]) -> None:
        self.lora.save_pretrained(str(folder), save_embedding_layers=False)
        (folder / "README.md").write_text(card, encoding="utf-8")
        shutil.copymode(folder / "README.md", folder / ADAPTER_WEIGHTS)
        self.training.write(folder)
        write_training_images(folder, images)
