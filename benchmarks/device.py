"""Does this device give what the CPU gives, and how much sooner? Needs no network and no data.

    python benchmarks/device.py [--device cuda] [--small]

Training, each method, each decoder and each precision, with random weights on synthetic scenes:
for the `paper` preset, the `open` one that `bundled` has, and a vision-language model. Only the
first has its real size, so only its speeds say much; --small shrinks it too.
Exits with status 1 if any row differs by more than its limit, or fails.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import transformers
import typer

from dataset_scripts.builtin.scenes import WORD_SOURCES, scene_referents
from modeling_reg import load_pipeline
from modeling_reg.attribution.methods import methods_of
from modeling_reg.checkpoints.backbones import describe_backbone
from modeling_reg.checkpoints.loading import assemble
from modeling_reg.checkpoints.saving import save_checkpoint
from modeling_reg.core.devices import pick_device
from modeling_reg.decoding.settings import DECODINGS
from modeling_reg.model.configuration_reg import RegConfig
from modeling_reg.speakers.abilities import Prompted
from modeling_reg.speakers.precision import arithmetic
from modeling_reg.training.options import TrainOptions
from modeling_reg.training.recipes import DROPOUTS
from modeling_reg.training.reg.presets import new_model
from modeling_reg.training.reg.vocabulary import word_tokenizer
from modeling_reg.training.run import train

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import siglip
from tests.speakers.vlm import tiny

WORDS = [*WORD_SOURCES, "next to a"]
TEXT = "left red circle"
EXACT, ROUNDED = (
    2e-3,
    0.1,
)  # of a share, a log-probability or a loss; the last two in a lower precision
ROUNDED_SHARES = 0.03
ROUNDED_VLM = 0.3  # on a CPU too, rounding moves that random model's log-probabilities by 0.1
NO_DROPOUT = dict.fromkeys(DROPOUTS, 0.0)  # devices draw other random numbers
SMALL = {"backbone": "timm/resnet10t", "image_size": 64, "grid_size": 4, "hidden_size": 64}
SMALL |= {"intermediate_size": 64, "encoder_layers": 1, "decoder_layers": 1}

Work = Callable[[], np.ndarray]


def save_models(folder: Path, small: bool) -> dict[str, Path]:
    """`paper` gets the scenes' words in place of BERT's, which are on the Hub."""
    torch.manual_seed(0)
    shape = {"backbone": RegConfig.backbone, "image_size": RegConfig.image_size, **NO_DROPOUT}
    shape |= SMALL if small else {}
    config = RegConfig(**shape, **describe_backbone(shape["backbone"], shape["image_size"]))
    narrow = siglip.SHAPE | NO_DROPOUT | {"backbone": str(siglip.save_siglip(folder / "siglip"))}
    models = {
        "paper": assemble(config, word_tokenizer(WORDS, 1)),
        "open": new_model("open", WORDS, changes=narrow),
    }
    for name, (model, processor) in models.items():
        save_checkpoint(folder / name, model, processor, "Random weights.")
    return {name: folder / name for name in models} | {"vision-language": tiny.folder("smolvlm")}


def readout(pipe, rows, method: str, keys=("shares", "log_prob")) -> np.ndarray:
    results = pipe([row | {"expression": TEXT} for row in rows], method=method)
    values = [word[key] for result in results for word in result["words"] for key in keys]
    return np.hstack([[*v.values()] if isinstance(v, dict) else v for v in values]).astype(float)


def log_probs(pipe, rows, decoding: str) -> np.ndarray:
    """Of what it says. Other words that are as likely are a tie, and no fault."""
    results = pipe(rows, method="attention", decoding=decoding, max_new_tokens=4)
    return np.array([result["log_prob"] for result in results])


def losses(model: Path, device: str, mixed: str) -> np.ndarray:
    still = {"token_dropout": 0, "partition_dropout": 0, "colour_jitter": False, "val_limit": 4}
    short = {"data": "scenes:2", "epochs": 1, "max_steps": 2, "batch_size": 4}
    with TemporaryDirectory() as output:
        place = {"output": output, "device": device, "mixed_precision": mixed}
        own = {"start_from": str(model), "cache_features": False}
        best = train(TrainOptions(**still, **short, **place, **own)).best
    return np.log([best["train_loss"], best["val_loss"]])


def checks(model: Path, device: str, count: int) -> Iterator[tuple[str, float, Work, Work]]:
    """Each one's name and limit, and its work on the CPU and on the device."""
    rows = list(islice(scene_referents("val", count), count))
    for row in rows:
        row["distractors"] = [one["bbox"] for one in row["objects"][:2]]
    cpu, other = (load_pipeline(model, place) for place in ("cpu", device))
    for pipe in (cpu, other):
        pipe(rows, method="attention", max_new_tokens=2)  # kernels are chosen on first use
    for name in methods_of(cpu.describer.speaker):
        yield f"method {name}", EXACT, *(partial(readout, p, rows, name) for p in (cpu, other))
    for name in DECODINGS:
        yield f"decoding {name}", EXACT, *(partial(log_probs, p, rows, name) for p in (cpu, other))
    limit = ROUNDED_VLM if cpu.describer.speaker.supports(Prompted) else ROUNDED
    for name in ("bfloat16", "int8"):
        lower = load_pipeline(model, device, precision=name)
        for key, most in (("shares", ROUNDED_SHARES), ("log_prob", limit)):
            sides = (partial(readout, p, rows, "attention", [key]) for p in (cpu, lower))
            yield f"{name}, {key}", most, *sides
    exact = partial(losses, model, "cpu", "no")
    yield "training", EXACT, exact, partial(losses, model, device, "no")
    if not device.startswith("cpu"):
        yield "training, mixed", ROUNDED, exact, partial(losses, model, device, "auto")


def timed(work: Work) -> tuple[np.ndarray, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def compared(limit: float, on_cpu: Work, on_device: Work) -> tuple[bool, str]:
    try:
        (wanted, slow), (found, fast) = timed(on_cpu), timed(on_device)
    except Exception as error:  # the other rows are still worth having
        return False, f"{error!r:.200} | | |"
    is_defined = ~np.isnan(wanted)
    gap = np.abs(found - wanted)[is_defined].max() if is_defined.any() else np.nan
    return bool(gap <= limit), f"{gap:.0e} | {slow:.2f} | {fast:.2f} | {slow / fast:.1f}"


def main(device: str | None = None, small: bool = False) -> None:
    arithmetic.NARROWEST_LINEAR = 16  # or the small models would have no layer to round
    place, failures = str(pick_device(device)), 0
    name = torch.cuda.get_device_name(place) if place.startswith("cuda") else place
    print(f"PyTorch {torch.__version__}: {name} against {torch.get_num_threads()} CPU threads.\n")
    if place == "cpu":
        print("No GPU is in use. The CPU is compared with itself, which checks only the script.\n")
    print("| Model | Check | Agrees | Largest difference | CPU, s | Device, s | Times as fast |")
    print("|---" * 7 + "|")
    with TemporaryDirectory() as folder:
        for label, model in save_models(Path(folder), small).items():
            for check, *sides in checks(model, place, 1 if small else 4):
                agrees, cells = compared(*sides)
                failures += not agrees
                print(f"| {label} | {check} | {'yes' if agrees else 'NO'} | {cells} |", flush=True)
    raise typer.Exit(int(failures > 0))


if __name__ == "__main__":
    logging.getLogger("modeling_reg").setLevel(logging.ERROR)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    typer.run(main)
