"""What a vision-language model's readouts cost beside stock `generate`, as a Markdown table.

    pip install captum
    python benchmarks/vlm.py [--model ID] [--turns 9] [--tiled-turns 2]

Each way has a process of its own, and they take turns at an example box, from the photograph to
the result. A ratio is the median over those turns. Memory is a process's peak during its turn, so
this needs Linux. Exits with status 1 if a limit is missed, the words differ, or a tile is seen
twice.
"""

import functools
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
import typer
from PIL import Image

from dataset_scripts.builtin.examples import referents_in
from modeling_reg.core.boxes import location_values, pixel_corners
from modeling_reg.core.images import open_image

TOKENS = 20
STOCK = "Stock `generate`"
ATTENTION, BOTH = "Ours, `attention`", "Ours, both measures"
# Of time, memory and tiles seen.
LIMITS = {ATTENTION: (1.15, 1.2, 1), "Ours, `shapley`": (2, float("inf"), 1)}
MOST_FOR_BOTH = 1.7  # times the time of attention alone
Describe = Callable[[Image.Image, Any], str]


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    tiles: int  # that went through the tower
    words: str


def ours(name: str, tiles: bool, method: str) -> tuple[Any, Describe]:
    from modeling_reg import load_pipeline

    pipe = load_pipeline(name, "cpu", processor_options={"do_image_splitting": tiles})

    def describe(image: Image.Image, box: Any) -> str:
        (result,) = pipe([{"image": image, "box": box}], method=method, max_new_tokens=TOKENS)
        return result["expression"]

    return pipe.model, describe


def stock(name: str, tiles: bool, more: str = "") -> tuple[Any, Describe]:
    from transformers import AutoModelForImageTextToText, AutoProcessor

    kind = "eager" if more == "attentions" else "sdpa"
    model = AutoModelForImageTextToText.from_pretrained(
        name, dtype=torch.float32, attn_implementation={"text_config": kind}
    )
    processor = AutoProcessor.from_pretrained(name, do_image_splitting=tiles)

    @torch.no_grad()
    def describe(image: Image.Image, box: Any) -> str:
        corners, scene = pixel_corners(box, *image.size), image.copy()
        scene.paste(0, corners)
        place = ", ".join(f"{value:.2f}" for value in location_values(box, *image.size)[:4])
        texts = ("Scene:", f"Box:[{place}]. Object:", "Name the object in a few words.")
        content = [part for t in texts for part in ({"type": "text", "text": t}, {"type": "image"})]
        turn = [{"role": "user", "content": content[:-1]}]
        text = processor.apply_chat_template(turn, add_generation_prompt=True)
        inputs = processor(text=[text], images=[[scene, image.crop(corners)]], return_tensors="pt")
        shown = {"output_attentions": more == "attentions", "return_dict_in_generate": True}
        ids = model.generate(**inputs, max_new_tokens=TOKENS, **shown).sequences
        if more == "captum":
            ablate(model, processor, inputs, ids)
        start = inputs["input_ids"].shape[1]
        return processor.decode(ids[0, start:], skip_special_tokens=True).strip()

    return model, describe


def ablate(model: Any, processor: Any, inputs: Any, ids: torch.Tensor) -> None:
    """Each token's log-probability less that with a group masked, around the stock forward pass."""
    from captum.attr import FeatureAblation

    start, tokens = inputs["input_ids"].shape[1], processor.tokenizer.convert_ids_to_tokens(ids[0])
    opens, closes = (next(n for n, own in enumerate(tokens) if sign in own) for sign in "[]")
    places, is_image = torch.arange(ids.shape[1]), ids[0] == model.config.image_token_id
    location = (opens <= places) & (places <= closes)
    groups = torch.stack([is_image & (places > closes), location, is_image & (places < opens)])

    def log_probs(present: torch.Tensor) -> torch.Tensor:
        mask = ~groups[present[0] == 0].any(0, keepdim=True)
        whole = {"input_ids": ids, "attention_mask": mask, "position_ids": places[None]}
        logits = model(**{**inputs, **whole}, logits_to_keep=places[start - 1 : -1]).logits
        return logits.log_softmax(-1).gather(2, ids[:, start:, None])[..., 0]

    FeatureAblation(log_probs).attribute(torch.ones(1, 3))


WAYS: dict[str, tuple[Any, ...]] = {
    STOCK: (stock, ""),
    ATTENTION: (ours, "attention"),
    "Ours, `shapley`": (ours, "shapley"),
    BOTH: (ours, "both"),
    "Stock, `output_attentions=True`": (stock, "attentions"),
    "Stock, then Captum's `FeatureAblation`": (stock, "captum"),
}


@functools.cache
def loaded(way: str, name: str, tiles: bool) -> tuple[Any, Describe]:
    build, option = WAYS[way]
    model, describe = build(name, tiles, option)
    with torch.no_grad():  # the first pass of a process is slower
        model(input_ids=torch.arange(64)[None])
    return model, describe


def measure(way: str, name: str, tiles: bool, turn: int) -> Cost:
    (model, describe), rows, seen = loaded(way, name, tiles), referents_in("coffee"), []
    row, tower = rows[turn % len(rows)], model.base_model.vision_model
    image = open_image(row["image"])
    Path("/proc/self/clear_refs").write_text("5")
    with tower.register_forward_hook(lambda *io: seen.append(len(io[2].last_hidden_state))):
        start = time.perf_counter()
        words = describe(image, row["bbox"])
        seconds = time.perf_counter() - start
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return Cost(seconds, int(peak) * 1024 / 1e9, sum(seen), words)


def main(
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct", turns: int = 9, tiled_turns: int = 2
) -> None:
    print("| Tiles | Way | Seconds a box | Ratio | Peak GB | Ratio | Times through the tower |")
    print("|---" * 7 + "|")
    faults, notes = [], []
    for tiles, count in (("off", turns), ("on", tiled_turns)):
        costs: dict[str, list[Cost]] = {way: [] for way in WAYS if count}
        with ExitStack() as stack:
            context = multiprocessing.get_context("spawn")
            pools = {way: stack.enter_context(context.Pool(1)) for way in costs}
            for turn, way in product(range(count), WAYS):
                costs[way].append(pools[way].apply(measure, (way, model, tiles == "on", turn)))
        for way, own in costs.items():
            pairs = list(zip(own, costs[STOCK], strict=True))
            seconds, peak = (statistics.median(cost[n] for cost in own) for n in (0, 1))
            ratios = [statistics.median(a[n] / b[n] for a, b in pairs) for n in (0, 1, 2)]
            print(
                f"| {tiles} | {way} | {seconds:.1f} | {ratios[0]:.2f} | {peak:.1f} | "
                f"{ratios[1]:.2f} | {ratios[2]:g} |",
                flush=True,
            )
            if any(a > b for a, b in zip(ratios, LIMITS.get(way, ratios), strict=True)):
                faults.append(f"{way} misses a limit, with tiles {tiles}.")
            faults += [f"{way}: {a.words}, not {b.words}" for a, b in pairs if a.words != b.words]
        if costs:
            sides = zip(costs[BOTH], costs[ATTENTION], strict=True)
            ratio = statistics.median(both.seconds / alone.seconds for both, alone in sides)
            notes.append(
                f"With tiles {tiles}, both measures take {ratio:.2f} times attention's time."
            )
            faults += notes[-1:] * (ratio > MOST_FOR_BOTH)
    print("", *notes, sep="\n")
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    typer.run(main)
