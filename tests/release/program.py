"""A user's program, written against the public surface alone.

`python program.py FOLDER` writes a release's files into a new folder, and beside them the values
that this program reads from them. Run it once, with the release that is to be frozen, and with a
FOLDER such as /frozen, since some files record it. `values` reads what every release has written,
and `later_values` what the releases since bac094a have.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints
from urllib.request import Request, urlopen

ANALYZE = (
    *("analyze", "--data", "dataset", "--model", "checkpoint", "--limit", "6", "--no-meteor"),
    *("--method", "attention,shapley", "--hide", "context", "--listener", "exact"),
)
TRAIN = (
    *("train", "--data", "scenes:150", "--preset", "tiny", "--batch-size", "16"),
    *("--set", "hidden_size=32", "--set", "intermediate_size=32", "--output", "checkpoint"),
)
CONDITIONS = (
    *("analyze", "--data", "outlined", "--model", "checkpoint", "--no-meteor", "--no-images"),
    *("--method", "attention,shapley", "--hide", "location", "--noise", "target=0.5,1"),
    *("--condition", "decoding=beam", "--by", "Row", "--object-effects"),
)
PROMPTED = (
    *("analyze", "--data", "outlined", "--model", "adapter", "--no-meteor", "--no-images"),
    *("--method", "attention", "--expressions", "references"),
)
GENERATE = ("generate", "--data", "boxes.jsonl", "--model", "checkpoint", "--split", "train")
EXPORT = ("export", "rows.jsonl", "--format", "odvg")
# A picture and a box, as the review's page orders them, with a state and the words.
DECISIONS = [(0, 0, "dropped", None), (0, 1, "kept", "my own words"), (1, 0, "kept", "the other")]
CALLS = {
    **{name: {"method": name} for name in ("attention", "norm", "rollout", "alti", "shapley")},
    "value-zeroing": {"method": "value-zeroing", "layers": [1]},
    **{name: {"decoding": name} for name in ("beam", "rsa", "rerank")},
    "es": {"decoding": "es", "lam": 0.7},  # its default then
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


def later_values():
    """Reads `outlined`, `checkpoint`, `listening`, `adapter` and `conditions`."""
    from dataset_scripts import load_referents
    from modeling_reg import load_analysis, load_listener, load_pipeline

    referents = load_referents("outlined", split="test")
    found = {"rows": referents.remove_columns("image").to_list()}
    item = referents[0] | {"expression": "red circle"}
    pipe = load_pipeline("checkpoint", device="cpu")
    for method in ("shapley", "gradient"):
        found[f"foil, {method}"] = pipe([item | {"foil": "red square"}], method=method)
    found["region"] = pipe([item | {"regions": {"other": item["objects"][0]}}], method="attention")
    for model in ("listening", "adapter"):
        pipe = load_pipeline(model, device="cpu")
        found[model] = {name: pipe([item], method=name) for name in ("attention", "shapley")}
        found[model]["said"] = pipe([referents[0]], max_new_tokens=4)[0]["expression"]
    boxes = [item["bbox"], item["objects"][0]["bbox"]]
    found["heard"] = load_listener("listening").hear(item["image"], boxes, "red circle")
    analysis = load_analysis("conditions")
    condition = analysis.summary["run"]["interventions"][-1]["name"]
    tables = {"words": analysis.words, "objects": analysis.objects}
    tables[condition] = analysis.under(condition, "words")
    found["tables"] = {name: json.loads(table.to_json()) for name, table in tables.items()}
    return json.loads(json.dumps(found))


def write_table():
    """Scenes as a user's own pictures, with outlines and a further column, and without ids."""
    from dataset_scripts import load_referents

    Path("photos").mkdir()
    rows = []
    for split in ("train", "val", "test"):
        referents = load_referents("scenes:4", split=split)
        for number, row in enumerate(
            r for r in referents if r["image_id"] in referents["image_id"][:5]
        ):
            row["image"].save(image := f"photos/{split}-{row['image_id']}.png")
            x, y, w, h = row["bbox"]
            rows.append(
                {name: row[name] for name in ("bbox", "sentences", "category")}
                | {"image": image, "split": split, "Row": "odd" if number % 2 else "even"}
                | {
                    "objects": [
                        {"bbox": o["bbox"], "category": o["category"]} for o in row["objects"]
                    ]
                }
                | {"segmentation": [[x, y, x + w, y, x + w, y + h]]}
            )
    Path("boxes.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def review():
    command = [sys.executable, "-m", "modeling_reg", "review", "rows.jsonl"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        url = next(found[0] for line in server.stderr if (found := re.search(r"http\S+", line)))
        pictures = json.load(urlopen(f"{url}page"))["pictures"]
        for picture, box, state, text in DECISIONS:
            shown = pictures[picture]["boxes"][box]["entries"][0]["text"]
            body = json.dumps({"state": state, "text": text or shown}).encode()
            headers = {"Content-Type": "application/json"}
            urlopen(Request(f"{url}decisions/{picture}/{box}/0", body, headers)).close()
        server.send_signal(signal.SIGINT)


def flags():
    """Each command's options and arguments, with what a script that uses them relies on."""
    from typer.main import get_command

    from modeling_reg.cli.app import build_app

    app = build_app()
    hints = {command.name: get_type_hints(command.callback) for command in app.registered_commands}
    return {
        name: {
            flag if flag.startswith("-") else f"argument {place}": {
                "default": json.loads(json.dumps(parameter.default, default=str)),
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
    from tests.speakers.vlm import tiny

    def refexp(*arguments):
        command = [sys.executable, "-m", "modeling_reg", *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    folder.mkdir()
    os.chdir(folder)
    refexp(*TRAIN, "--epochs", "3")
    refexp("prepare", "scenes:4", "--output", "dataset")
    refexp("generate", "--data", "dataset", "--model", "checkpoint", "--output", "generated.jsonl")
    scores = refexp("score", "generated.jsonl", "--data", "dataset", "--no-meteor", "--json")
    Path("scores.json").write_bytes(scores)

    write_table()
    refexp("prepare", "boxes.jsonl", "--output", "outlined")
    refexp(*GENERATE, "--output", "rows.jsonl")
    review()
    refexp(*EXPORT, "--output", "exported.jsonl")
    shutil.copytree(tiny.folder("smolvlm"), "base")
    tuning = ("train", "--data", "outlined", "--epochs", "1")
    refexp(*tuning, "--from", "checkpoint", "--objective", "slr", "--output", "listening")
    options = ("--prompt", "views-reversed", "--processor-option", "do_image_splitting=false")
    refexp(*tuning, "--from", "base", *options, "--batch-size", "1", "--output", "adapter")
    refexp(*ANALYZE, "--output", "analysis")
    refexp(*CONDITIONS, "--output", "conditions")
    refexp(*PROMPTED, "--output", "prompted")
    for unwanted in (*Path().glob("*/logs"), Path("listening/.resume")):
        shutil.rmtree(unwanted)  # TensorBoard's file names hold the machine's name
    for name, read in {"values": values, "later_values": later_values}.items():
        Path(f"{name}.json").write_text(json.dumps(read()) + "\n")
    Path("flags.json").write_text(json.dumps(flags(), indent=1) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
