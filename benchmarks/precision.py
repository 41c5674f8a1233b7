"""What each precision gains on this machine, and what it costs on val, as Markdown tables.

    python benchmarks/precision.py speed DATA [--model ID] [--precision int8] [--device cuda]
    python benchmarks/precision.py cost DATA OUTPUT [--model ID] [--limit N] [--method NAME]

`speed` lets the precisions take turns on the same referents, with nothing kept between turns.
`cost` analyses RefCOCO's val split in each, keeps the analyses in OUTPUT, and compares them.
Where bfloat16 is slow, it multiplies those numbers with float32's kernels, and rounds each result.
A model is a speaker, or `bundled-listener`, which hears people's sentences.
"""

import statistics
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
import typer
from torch.utils._python_dispatch import TorchDispatchMode

from dataset_scripts import load_referents
from dataset_scripts.spec import DataSpec
from modeling_reg import analyze, load_analysis, load_pipeline
from modeling_reg.analysis.bootstrap import Bootstrap, estimate
from modeling_reg.analysis.findings import KEY
from modeling_reg.checkpoints.names import BUNDLED, BUNDLED_LISTENER
from modeling_reg.jobs.options import ScoreOptions
from modeling_reg.jobs.score import score_file
from modeling_reg.listeners.loading import open_listener
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.precision.speed import SLOWER, gain

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
MODELS, LOWER, FULL = [BUNDLED, BUNDLED_LISTENER, SMOLVLM], ["bfloat16", "int8"], "float32"
METHODS = ["attention", "shapley"]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def loading(model, precision, device):
    tiles = {"processor_options": {"do_image_splitting": False}} if model == SMOLVLM else {}
    return {"model": model, "precision": precision, "device": device, **tiles}


def val(data, limit):
    return list(load_referents(str(data), name="refcoco", split="val", limit=limit))


def worker(model, precision, device):
    if model != BUNDLED_LISTENER:
        return load_pipeline(**loading(model, precision, device))
    listener = open_listener(SpeakerOptions(**loading(model, precision, device)))

    def hear(rows):
        listener.crops.clear(), listener.texts.clear()
        return listener.hear(rows, [row["sentences"] for row in rows])

    return hear


@app.command()
def speed(
    data: Path,
    model: list[str] = MODELS,
    precision: list[str] = LOWER,
    device: str = "cpu",
    rounds: int = 5,
):
    rows = val(data, None)
    print("| Model | Precision | Seconds a referent | Times float32 | Lowest and highest round |")
    print("|---" * 5 + "|")
    for name in model:
        sides = {own: worker(name, own, device) for own in (FULL, *precision)}
        size, times = 1 if name == SMOLVLM else 8, {own: [] for own in sides}
        for turn in range(rounds + 1):
            batch = rows[turn * 16 : turn * 16 + size]
            for own, work in sides.items():
                start = time.perf_counter()
                work(batch)
                times[own] += [(time.perf_counter() - start) / size] * (turn > 0)
        for own, seconds in times.items():
            ratios = np.divide(times[FULL], seconds)
            print(
                f"| `{name}` | {own} | {statistics.median(seconds):.2f} | {np.median(ratios):.2f} "
                f"| {ratios.min():.2f}, {ratios.max():.2f} |",
                flush=True,
            )


class Widened(TorchDispatchMode):
    """Products of bfloat16 are exact in float32, where its kernels sum them too."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_product = func.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm)
        if is_product and args[0].dtype is torch.bfloat16:
            return func(*(own.float() for own in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


def kernels(precision, device):
    is_slow = precision == "bfloat16" and gain(precision, torch.device(device)) < SLOWER
    return Widened() if is_slow else nullcontext()


def analysed(data, output, limit, **options):
    folder = output / f"{Path(options['model']).name}-{options['precision']}"
    if not folder.exists():
        own = {"name": "refcoco", "split": "val", "limit": limit}
        with kernels(options["precision"], options["device"]):
            analyze(data, output=folder, meteor=False, **own, **options)
    return load_analysis(folder)


def share_changes(full, lower, method):
    """Of every share of the words that both say, up to the first in which they differ."""
    key = ["referent", "position"]
    one, other = (own.words[own.words["method"] == method] for own in (full, lower))
    both = one.merge(other, on=key, suffixes=("", "_lower")).sort_values(key)
    both = both[(both["word"] == both["word_lower"]).groupby(both["referent"]).cummin()]
    shares = [name for name in one.columns if name.startswith("share_")]
    return np.abs(both[shares].to_numpy() - both[[f"{name}_lower" for name in shares]].to_numpy())


def speaker_cost(data, limit, methods, full, lower):
    spec = DataSpec(str(data), "refcoco", ("val",), limit=limit)
    files = [own.folder / "referents.parquet" for own in (lower, full)]
    ratio = score_file(files[0], ScoreOptions(spec, baseline=files[1], meteor=False))["baseline"][
        "cider_ratio"
    ]
    same = (full.referents["expression"] == lower.referents["expression"]).mean()
    changes = [share_changes(full, lower, method) for method in methods]
    verdicts = full.findings.merge(lower.findings, on=list(KEY), how="outer")
    return [
        f"{same:.0%} of {len(full.referents)}",
        "{:+.1f}% [{:+.1f}, {:+.1f}]".format(*(100 * (own - 1) for own in ratio.values())),
        *(f"{np.nanmean(own):.3f}, {np.nanmax(own):.2f}" for own in changes),
        f"{(verdicts['verdict_x'] != verdicts['verdict_y']).sum()} of {len(verdicts)}",
    ]


def heard(data, output, limit, precision, device):
    file = output / f"{BUNDLED_LISTENER}-{precision}.parquet"
    if not file.exists():
        rows = val(data, limit)
        with kernels(precision, device):
            pairs = zip(rows, worker(BUNDLED_LISTENER, precision, device)(rows), strict=True)
        found = [(row["image_id"], *v) for row, own in pairs for v in own.verdicts if v]
        pd.DataFrame(found, columns=["image", "probability", "correct"]).to_parquet(file)
    return pd.read_parquet(file)


def listener_cost(full, lower):
    gained = 100 * (lower["correct"].astype(float) - full["correct"])
    moved = (lower["probability"] - full["probability"]).abs()
    draws = Bootstrap(full["image"]).means(full["image"], gained)
    return [
        f"{(gained == 0).mean():.0%} of {len(full)}",
        "{:+.1f} points [{:+.1f}, {:+.1f}]".format(*estimate(draws)),
        f"{moved.mean():.3f}, {moved.max():.2f}",
    ]


@app.command()
def cost(
    data: Path,
    output: Path,
    model: list[str] = MODELS,
    precision: list[str] = LOWER,
    device: str = "cpu",
    limit: int | None = None,
    method: list[str] = METHODS,
):
    output.mkdir(parents=True, exist_ok=True)
    shares = " | ".join(f"`{own}`: mean, worst" for own in method)
    print(f"| Model | Precision | The same | CIDEr | {shares} | Verdicts changed |")
    print("|---" * (5 + len(method)) + "|")
    for name in model:
        for own in precision:
            if name == BUNDLED_LISTENER:
                cells = listener_cost(*(heard(data, output, limit, p, device) for p in (FULL, own)))
            else:
                more = {"method": method, **({"one_order": True} if name == SMOLVLM else {})}
                sides = [loading(name, p, device) | more for p in (FULL, own)]
                runs = [analysed(data, output, limit, **options) for options in sides]
                cells = speaker_cost(data, limit, method, *runs)
            print(f"| `{name}` | {own} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    app()
