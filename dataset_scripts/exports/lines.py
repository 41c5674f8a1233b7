"""The two forms of JSON Lines: ODVG for Grounding DINO, and chat for vision-language models."""

import json
import re
from typing import Any, TextIO

from dataset_scripts.exports.annotations import AnnotatedImages, BoxText

REQUEST = "Give the bounding box of: {}"
_BETWEEN = " . "  # Grounding DINO lets no word attend past a full stop
CAPTION_CHARACTERS = 600  # well within its 256 tokens; a fuller picture takes several lines
# As <image>, <|im_end|> and [INST] begin. No tokeniser takes them for its own with a space there.
_TOKEN_START = re.compile(r"<(?=\S)|\[(?=/?[A-Za-z_])")


def write_odvg(pictures: AnnotatedImages, file: TextIO) -> None:
    for picture in pictures():
        groundings: list[dict[str, Any]] = []
        for box, sentence in picture.sentences():
            if not groundings or len(groundings[-1]["caption"] + sentence) > CAPTION_CHARACTERS:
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


def write_chat(pictures: AnnotatedImages, file: TextIO, box_text: BoxText) -> None:
    """`images` and `messages` are TRL's. The other keys say the same as plain columns."""
    for picture in pictures():
        for box, sentence in picture.sentences():
            request = REQUEST.format(_TOKEN_START.sub(r"\g<0> ", sentence))
            question = [{"type": "image"}, {"type": "text", "text": request}]
            answer = [{"type": "text", "text": box_text(box.bbox, (picture.width, picture.height))}]
            line = {
                "images": [picture.path],
                "messages": [
                    {"role": "user", "content": question},
                    {"role": "assistant", "content": answer},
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
