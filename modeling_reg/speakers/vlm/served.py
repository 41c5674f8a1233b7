"""A vision-language model behind a server, which writes expressions but cannot be read out."""

import base64
import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

from PIL import Image

from dataset_scripts.exports.lines import without_special_tokens
from modeling_reg.core.boxes import Box, location_values, pixel_corners
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.core.thumbnails import reduced
from modeling_reg.speakers.abilities import Served
from modeling_reg.speakers.base import LogitsHook, Speaker, SpeakerInfo
from modeling_reg.speakers.options import ServerOptions
from modeling_reg.speakers.vlm import locations
from modeling_reg.speakers.vlm.inputs import paint
from modeling_reg.speakers.vlm.prompts import PICTURES, QUESTION, Prompt
from modeling_reg.speakers.vlm.server import Server
from modeling_reg.text.tokenized import TokenizedText

LONGEST_SIDE = 1024  # of a picture that is sent, since servers charge by the pixel
TEMPERATURE = 0.8


class ServedSpeaker(Speaker, Served):
    max_images, precision = 16, "unknown"

    def __init__(self, name: str, options: ServerOptions, prompt: Prompt) -> None:
        if prompt.beginning or "location:model" in prompt.slots:
            raise InputError(
                "A server takes neither {answer} nor {location:model}. Change --prompt."
            )
        self.name, self.prompt, self.server = name, prompt, Server(options, name)
        self.fingerprint = digest(self.model_fingerprint, prompt.template)[:16]
        # A wrong address, key or name shows now, and before any photograph is sent.
        self.server.ask([{"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}])

    @property
    def model_fingerprint(self) -> str:
        """Of its name alone, which is all that a server tells."""
        return digest("served", self.name)[:16]

    @property
    def prompt_name(self) -> str:
        return self.prompt.name

    @property
    def info(self) -> SpeakerInfo:
        takes_requests = self.prompt.takes_question
        return replace(super().info, answers_in_sentences=True, takes_requests=takes_requests)

    def prepare(self, images: list[Image.Image], question: str | None, box: Box | None) -> Any:
        """The chat's messages."""
        prompt = self.prompt.for_item(box is not None, question is not None, len(images))
        size, pictures = images[0].size, cycle(images)
        box = box or (0, 0, *size)
        content: list[dict[str, Any]] = []
        text = prompt.texts[0]
        for slot, following in zip(prompt.slots, prompt.texts[1:], strict=True):
            if slot in PICTURES:
                picture = next(pictures)
                if slot != "image":
                    picture = paint(slot, picture, pixel_corners(box, *size), ())
                content += [_text(text), {"type": "image_url", "image_url": {"url": _url(picture)}}]
                text = ""
            elif slot == QUESTION:
                text += without_special_tokens(question or "")
            else:
                text += locations.for_any_model(slot, location_values(box, *size)[:4])
            text += following
        parts = [part for part in (*content, _text(text)) if part != _text("")]
        return [{"role": "user", "content": parts}]

    def tokenize(self, text: str, truncate: bool = False) -> TokenizedText:
        return TokenizedText(text, [], [], [], has_end=True)

    def generate(
        self, encodings: Sequence[Any], max_new_tokens: int, logits_hook: LogitsHook | None = None
    ) -> list[TokenizedText]:
        return [first for (first,) in self.draw(encodings, max_new_tokens, 1, 0)]

    def draw(
        self, encodings: Sequence[Any], max_new_tokens: int, count: int, seed: int
    ) -> list[list[TokenizedText]]:
        """A request for each answer, since many servers give no more than one."""
        ways: list[dict[str, float]] = [{"temperature": 0}]
        ways += [{"temperature": TEMPERATURE, "seed": seed * count + n} for n in range(1, count)]
        answers = self.server.ask(
            [
                {"messages": encoding.inputs, "max_tokens": max_new_tokens, **way}
                for encoding in encodings
                for way in ways
            ]
        )
        texts = [TokenizedText(text, [], [], [], is_whole) for text, is_whole in answers]
        return [texts[start : start + count] for start in range(0, len(texts), count)]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _url(picture: Image.Image) -> str:
    """Of the pixels, without any metadata."""
    picture = reduced(picture, min(LONGEST_SIDE, max(picture.size)))
    picture.info.clear()
    picture.save(content := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
