"""A user's program, written against the public surface alone.

`python program.py FOLDER` writes a release's files into a new folder, and beside them the values
that this program reads from them. Run it once, with the release that is to be frozen.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

ANALYZE = (
    *("analyze", "--data", "dataset", "--model", "checkpoint", "--limit", "6", "--no-meteor"),
    *("--method", "attention,shapley", "--hide", "context", "--listener", "exact"),
)
TRAIN = (
    *("train", "--data", "scenes:150", "--preset", "tiny", "--batch-size", "16"),
    *("--set", "hidden_size=32", "--set", "intermediate_size=32", "--output", "checkpoint"),
)
CALLS = {
    **{name: {"method": name} for name in ("attention", "norm", "rollout", "alti", "shapley")},
    "value-zeroing": {"method": "value-zeroing", "layers": [1]},
    **{name: {"decoding": name} for name in ("beam", "es", "rsa", "rerank")},
    "hide": {"hide": "context"},
    "noise": {"noise": {"target": 0.5}, "seed": 3},
}


def values():
    """Reads `checkpoint` and `dataset` in the working directory."""
    import torch

    from dataset_scripts import load_referents
    from modeling_reg import RegConfig, RegForConditionalGeneration, RegProcessor, load_pipeline
    from modeling_reg.metrics.modules import Bleu, Cider, RougeL

    referents = load_referents("dataset", split="test")
    rows, pipe = list(referents), load_pipeline("checkpoint", device="cpu")
    found = {"rows": referents.remove_columns("image").to_list()}
    found["pipeline"] = {name: pipe(rows[:1], **options) for name, options in CALLS.items()}
    boxes = [row["bbox"] for row in rows[:2]]
    found["given"] = pipe({"image": rows[0]["image"], "boxes": boxes, "expression": "Red circle"})

    model = RegForConditionalGeneration.from_pretrained("checkpoint")
    processor = RegProcessor.from_pretrained("checkpoint", trust_remote_code=False)
    images = [rows[0]["image"]] * 2
    inputs = processor(images=images, boxes=boxes, return_tensors="pt")
    found["decoded"] = processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    texts = [row["sentences"] for row in rows[:2]]
    with torch.no_grad():
        out = model(**processor(images, boxes, texts, return_tensors="pt"), output_attentions=True)
    layout = RegConfig.from_pretrained("checkpoint").layout
    found["loss"], found["layout"] = out.loss.item(), [layout.names, layout.sizes]
    found["shares"] = layout.shares(out.cross_attentions[-1]).mean((1, 2)).tolist()

    said = [result["expression"] for result in pipe(referents)]
    references = [row["sentences"] for row in rows]
    found["scores"] = [
        metric().compute(predictions=said, references=references)
        for metric in (Bleu, Cider, RougeL)
    ]
    return json.loads(json.dumps(found))


def flags():
    """Each command's options and arguments, with what a script that uses them relies on."""
    from typer.main import get_command

    from modeling_reg.cli.app import build_app

    app = build_app()
    hints = {command.name: get_type_hints(command.callback) for command in app.registered_commands}
    return {
        name: {
            flag if flag.startswith("-") else f"argument {place}": {
                "default": parameter.default,
                "required": parameter.required,
                "repeatable": parameter.multiple or parameter.nargs == -1,
                "is_switch": getattr(parameter, "is_flag", False),
                "choices": re.findall(r"'(\w+)'", str(hints[name][parameter.name])),
            }
            for place, parameter in enumerate(command.params)
            for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        for name, command in get_command(app).commands.items()
    }


def freeze(folder):
    def refexp(*arguments):
        command = [sys.executable, "-m", "modeling_reg", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    folder.mkdir()
    os.chdir(folder)
    refexp(*TRAIN, "--epochs", "3")
    shutil.rmtree("checkpoint/logs")  # TensorBoard's file names hold the machine's name
    refexp("prepare", "scenes:4", "--output", "dataset")
    refexp(*ANALYZE, "--output", "analysis")
    refexp("generate", "--data", "dataset", "--model", "checkpoint", "--output", "generated.jsonl")
    scores = refexp("score", "generated.jsonl", "--data", "dataset", "--no-meteor", "--json")
    Path("scores.json").write_bytes(scores)
    Path("values.json").write_text(json.dumps(values()) + "\n")
    Path("flags.json").write_text(json.dumps(flags(), indent=1) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
