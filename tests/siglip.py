"""A very small random SigLIP, and data with categories that the list of nouns has."""

import io
import json
import string

import torch
from PIL import Image
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

from dataset_scripts.builtin.scenes import scene_referents

SHAPE = {"image_size": 32, "context_image_size": 24, "grid_size": 4}
CATEGORIES = {
    "circle": "sports ball", "square": "box", "triangle": "tent",
    "ring": "donut", "cross": "cross", "bar": "gizmo",
}  # fmt: skip
NOUNS = {"circle": "ball", "square": "box", "triangle": "tent"}


def save_siglip(folder):
    torch.manual_seed(0)
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    tower["num_hidden_layers"] = 1
    letters = ["<pad>", "<unk>", " ", *string.ascii_lowercase]
    text = {"vocab_size": len(letters), "max_position_embeddings": 40}
    text |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    vision = {"image_size": 32, "patch_size": 8}
    model = SiglipModel(SiglipConfig(text_config=tower | text, vision_config=tower | vision))
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder)
    backend = Tokenizer(models.BPE({s: n for n, s in enumerate(letters)}, [], unk_token="<unk>"))
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(folder)
    return folder


def write_things(folder, pictures):
    """Scenes at twice their size. Of a picture's eight objects, four have sentences."""

    def scaled(one):
        return {"bbox": [2 * v for v in one["bbox"]], "category": CATEGORIES[one["category"]]}

    lines = []
    for split, count in (("train", pictures), ("val", 480)):
        for row in scene_referents(split, count):
            name, noun = f"{row['image_id']}.png", NOUNS[row["category"]]
            Image.open(io.BytesIO(row["image"]["bytes"])).resize((192, 192)).save(folder / name)
            line = {"image": name, "split": split, **scaled(row)}
            line["objects"] = [scaled(one) for one in row["objects"]]
            line["sentences"] = [" ".join([*s.split()[:2], noun]) for s in row["sentences"]]
            lines.append(json.dumps(line))
    (folder / "things.jsonl").write_text("\n".join(lines))
    return str(folder / "things.jsonl")
