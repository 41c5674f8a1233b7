"""How often a name is traced to the half of the picture that shows it, under default settings.

    python benchmarks/tracing.py OTHER_KINDS [--model NAME] [--prompt NAME] [--no-tiles]

OTHER_KINDS is a JSON Lines file of `image`, `bbox` and `names`, with two photographs side by side
in each picture. They take turns as the target, and both names are read out for that box: its own
must be traced to the target, and the other's to the context. Exits with status 1 if Shapley values
do so for under 90%.
"""

from itertools import groupby
from pathlib import Path

import typer
from naming import read_other_kinds

from modeling_reg import load_pipeline
from modeling_reg.inference.settings import Settings

FLOOR = 0.9


def main(
    other_kinds: Path,
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct",
    prompt: str | None = None,
    tiles: bool = True,
) -> None:
    options = None if tiles else {"do_image_splitting": False}
    describer = load_pipeline(model, prompt=prompt, processor_options=options).describer
    right: dict[str, list[bool]] = {"signed": [], "shares": []}
    pictures = groupby(read_other_kinds(other_kinds), lambda pair: pair[0]["image"])
    for number, (image, pair) in enumerate(pictures):
        (target, own), (_, other) = list(pair)[:: -1 if number % 2 else 1]
        referent = {"image": image, "bbox": target["box"]}
        (read,) = describer.explain([referent], [[own[0], other[0]]], Settings())
        for description, side in zip(read, (1, -1), strict=True):
            words = [word for word in description.to_dict()["words"] if not word["is_end"]]
            for key, outcomes in right.items():
                lead = sum(word[key]["target"] - word[key]["context"] for word in words)
                outcomes.append(side * lead > 0)
    for name, outcomes in zip(("Shapley values", "Attention"), right.values(), strict=True):
        print(f"{name}: {sum(outcomes)} of {len(outcomes)}")
    raise typer.Exit(int(sum(right["signed"]) < FLOOR * len(right["signed"])))


if __name__ == "__main__":
    typer.run(main)
