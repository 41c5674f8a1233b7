"""The two forms of JSON Lines: ODVG for Grounding DINO, and chat for vision-language models."""

import json
import re
from typing import Any, TextIO

from dataset_scripts.exports.annotations import AnnotatedImages, ChatStyle

_BETWEEN = " . "  # Grounding DINO lets no word attend past a full stop
CAPTION_CHARACTERS = 600  # well within its 256 tokens; a fuller picture takes several lines
# As <image>, <|im_end|> and [INST] begin. No tokeniser takes them for its own with a space there.
_TOKEN_START = re.compile(r"<(?=\S)|\[(?=/?[A-Za-z_])")


def without_special_tokens(text: str) -> str:
    """For a prompt whose tokeniser is not known."""
    return _TOKEN_START.sub(r"\g<0> ", text)


def _has_room(grounding: dict[str, Any], sentence: str) -> bool:
    """Open-GroundingDino searches the caption for each phrase, and would find "helmet" within
    "black helmet".
    """
    phrase, others = sentence.lower(), [region["phrase"].lower() for region in grounding["regions"]]
    return len(grounding["caption"] + sentence) <= CAPTION_CHARACTERS and not any(
        phrase in other or other in phrase for other in others
    )


def write_odvg(pictures: AnnotatedImages, file: TextIO) -> None:
    for picture in pictures():
        groundings: list[dict[str, Any]] = []
        for box, sentence in picture.sentences():
            if not (groundings and _has_room(groundings[-1], sentence)):
                groundings.append({"caption": "", "regions": []})
            last = groundings[-1]
            span = [len(last["caption"]), len(last["caption"]) + len(sentence)]
            region = {"bbox": box.corners, "phrase": sentence, "tokens_positive": [span]}
            last["regions"].append(region | ({"category": box.category} if box.category else {}))
            last["caption"] += sentence + _BETWEEN
        for grounding in groundings:
            line = {"filename": picture.path, "height": picture.height, "width": picture.width}
            grounding["caption"] = grounding["caption"].removesuffix(" ")
            file.write(json.dumps(line | {"grounding": grounding}) + "\n")


def write_chat(pictures: AnnotatedImages, file: TextIO, style: ChatStyle) -> None:
    """`prompt` and `completion` are TRL's, which then trains on the answer alone. `conversations`
    is LLaMA-Factory's and Qwen's. The other keys say the same as plain columns.
    """
    for picture in pictures():
        for box, sentence in picture.sentences():
            phrase = without_special_tokens(sentence)
            request = style.request.format(phrase=phrase)
            written = style.box(box.bbox, (picture.width, picture.height))
            answer = style.answer.format(phrase=phrase, box=written)
            line = {
                "images": [picture.path],
                "prompt": [{"role": "user", "content": request}],
                "completion": [{"role": "assistant", "content": answer}],
                "conversations": [
                    {"from": "human", "value": f"<image>{request}"},
                    {"from": "gpt", "value": answer},
                ],
                "image": picture.path,
                "width": picture.width,
                "height": picture.height,
                "bbox": box.bbox,
                "box_format": "xywh",
                "expression": sentence,
                "category": box.category,
            }
            file.write(json.dumps(line) + "\n")
