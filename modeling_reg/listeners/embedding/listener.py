"""SigLIP compares each crop with the words, and the head adds what it learned from people."""

import hashlib
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import torch
from cachetools import LRUCache
from safetensors import safe_open
from torch import Tensor

from dataset_scripts.schema import Referent
from modeling_reg.checkpoints.backbones import SIGLIP, TextTower, describe_backbone, load_siglip
from modeling_reg.checkpoints.bundle import SHIPPED, TRAINED
from modeling_reg.checkpoints.provenance import read_training_images, weights_digest
from modeling_reg.core.errors import InputError
from modeling_reg.listeners.base import BoxScores, Listener, ListenerResult
from modeling_reg.listeners.embedding.head import load_head, looks_of, places_of
from modeling_reg.model.backbone import SiglipBackbone
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.model.image_processing_reg import RegImageProcessor
from modeling_reg.speakers.abilities import ViewCaching
from modeling_reg.speakers.base import Speaker
from modeling_reg.speakers.precision.arithmetic import Arithmetic
from modeling_reg.speakers.stimuli import Stimulus, open_stimuli
from modeling_reg.speakers.view_cache import ViewCache
from modeling_reg.text.nouns import kinds
from modeling_reg.text.tokenizer import tokenize
from modeling_reg.text.word_lists import LISTENER_LINKS, LISTENER_PLACES

KEPT = 8192  # crops, and as many texts: 30 MB each
CROPS_PER_PASS = 8


class EmbeddingListener(Listener):
    def __init__(
        self,
        name: str,
        source: str,
        saved: dict[str, Any],
        device: torch.device,
        precision: str = "float32",
    ) -> None:
        self.name, self.device, self.head = name, device, load_head(source, saved).to(device)
        config = self.config = self.head.config
        whole = load_siglip(config.backbone)
        if weights_digest(whole.state_dict()) != config.backbone_digest:
            raise InputError(
                f"The weights of {config.backbone} are not those that {name} was trained on. "
                "Delete that model from the Hugging Face cache and try again."
            )
        shape = config.model_dump(include={"image_size", "grid_size", "colour_bins"})
        with torch.device("meta"):
            self.backbone = SiglipBackbone(
                RegConfig(**shape, **describe_backbone(config.backbone, config.image_size))
            )
        self.backbone.body = whole.vision_model.to(device)
        self.tower = TextTower(config.backbone, device, whole)
        self.pictures = RegImageProcessor(
            config.image_size, config.grid_size, ["target"], stretch_views=config.stretch_views
        )
        later = {"stretch_views", "suits_above"} if config.format_version == 1 else None
        content = f"{config.model_dump_json(exclude=later)}{weights_digest(self.head.state_dict())}"
        self.arithmetic = Arithmetic(precision)
        self.about = {"precision": precision}
        self.model_fingerprint = hashlib.sha256(content.encode()).hexdigest()[:16]
        self.fingerprint = self.arithmetic.marked(self.model_fingerprint)
        self.views: ViewCache | None = None
        self.trained_images = frozenset(read_training_images(source))
        self.crops: LRUCache[Hashable, Tensor] = LRUCache(KEPT)
        self.texts: LRUCache[str, Tensor] = LRUCache(KEPT)

    def share_with(self, speaker: Speaker) -> None:
        self.views = None
        if isinstance(speaker, ViewCaching) and speaker.precision == self.arithmetic.precision:
            self.views = speaker.crop_cache(self.backbone)

    def _hear(
        self, referents: Sequence[Referent], expressions: Sequence[Sequence[str]]
    ) -> list[ListenerResult]:
        hearings = []
        for stimulus, texts in zip(open_stimuli(referents), expressions, strict=True):
            group = stimulus.with_distractors()
            scores = self.score_boxes(group, texts).scores if len(group) > 1 and texts else []
            boxes, unknown = [candidate.box for candidate in group], [False] * len(texts)
            hearings.append(ListenerResult.of_scores(boxes, texts, scores, unknown, self.name))
        return hearings

    @torch.no_grad()
    def score_boxes(self, group: Sequence[Stimulus], texts: Sequence[str]) -> BoxScores:
        config, looks, captions = self.config, self._looks(group), [*map(caption_of, texts)]
        places = places_of([candidate.box for candidate in group], *group[0].picture.size).to(
            self.device
        )
        meanings, seen = (
            self.head.read(self.head.token_ids(texts).to(self.device)),
            self.head.see(looks),
        )
        scores = self.head(meanings, seen[None], places[None])
        vectors = self._vectors([caption for caption in captions if caption])
        fits = []
        for row, meaning, text, caption in zip(scores, meanings, texts, captions, strict=True):
            if caption is None:  # a place alone, which no crop can contradict
                fits.append([bool(tokenize(text))] * len(group))
                continue
            cosines = looks[:, : config.embedding_size] @ vectors[caption]
            logits = self.tower.scale * cosines + self.tower.bias
            row += config.siglip_weight * logits
            does_fit = logits > config.fits_above
            if config.suits_above is not None:
                learned = self.head.fits(meaning[None], seen)[0]
                does_fit |= learned + config.siglip_weight * logits > config.suits_above
            fits.append(does_fit.tolist())
        return BoxScores(scores.tolist(), fits)

    @torch.no_grad()
    def logits(self, group: Sequence[Stimulus], things: Sequence[str]) -> Tensor:
        """SigLIP's [things, boxes], for each crop being a photograph of that thing."""
        captions = [*map(photo_of, things)]
        vectors, looks = self._vectors(captions), self._looks(group)
        text_vectors = torch.stack([vectors[caption] for caption in captions])
        cosines = text_vectors @ looks[:, : self.config.embedding_size].T
        return (self.tower.scale * cosines + self.tower.bias).cpu()

    @torch.no_grad()
    def kind_logits(self, stimulus: Stimulus, captions: Sequence[str]) -> Tensor:
        """[kinds], for the crop being each kind of the list of nouns, which `captions` describe."""
        if self.config.backbone == SIGLIP:
            vectors = self._fitted_kinds
        else:
            by_caption = self._vectors(captions)
            vectors = self.tower.scale * torch.stack([by_caption[caption] for caption in captions])
        return (vectors @ self._looks([stimulus])[0, : self.config.embedding_size]).cpu()

    @cached_property
    def _fitted_kinds(self) -> Tensor:
        """The bundled speaker's vectors of the captions. COCO's kinds were refitted to their boxes,
        without which SigLIP takes a person for whatever they wear or hold.
        """
        with safe_open(SHIPPED / TRAINED, "pt") as file:
            return file.get_tensor("head.kind_vectors")[: len(kinds())].to(
                self.device, torch.float32
            )

    def _looks(self, group: Sequence[Stimulus]) -> Tensor:
        keys = [(candidate.picture.digest, candidate.box) for candidate in group]
        looks = {key: self.crops[key] for key in keys if key in self.crops}
        missing = [key for key in dict.fromkeys(keys) if key not in looks]
        for start in range(0, len(missing), CROPS_PER_PASS):
            part = missing[start : start + CROPS_PER_PASS]
            boxes = [box for _, box in part]
            inputs = self.pictures(group[0].picture.image, boxes, return_tensors="pt")
            if self.views:
                features = self.views.features("target", inputs.pixel_values, self._features)
            else:
                features = self._features(inputs.pixel_values)
            for key, cells, visible in zip(part, features, inputs.visible, strict=True):
                looks[key] = self.crops[key] = looks_of(self.backbone, cells, visible)
        return torch.stack([looks[key] for key in keys])

    def _features(self, pixels: Tensor) -> Tensor:
        with self.arithmetic.backbone(self.device):
            return self.backbone(pixels.to(self.device)).float()

    def _vectors(self, captions: Sequence[str]) -> dict[str, Tensor]:
        vectors = {caption: self.texts[caption] for caption in captions if caption in self.texts}
        if missing := [caption for caption in dict.fromkeys(captions) if caption not in vectors]:
            with self.arithmetic.backbone(self.device):
                vectors |= zip(missing, self.tower(missing), strict=True)
        self.texts.update(vectors)
        return vectors


def caption_of(text: str) -> str | None:
    """The text without its places, and the small words that led to them. None if none is left."""
    kept: list[str] = []
    for word in tokenize(text):
        if word in LISTENER_PLACES:
            while kept and kept[-1] in LISTENER_LINKS:
                kept.pop()
        elif kept or word not in LISTENER_LINKS:
            kept.append(word)
    while kept and kept[-1] in LISTENER_LINKS:
        kept.pop()
    return photo_of(" ".join(kept)) if kept else None


def photo_of(thing: str) -> str:
    return f"a photo of {'an' if thing[0] in 'aeiou' else 'a'} {thing}"
