"""How far half precision moves a vision-language model's figures, as a Markdown table.

    python benchmarks/vlm_precision.py [--model ID] [--device cuda]

The example boxes are described in float32, and the same words are read out in each other precision.
"""

import numpy as np
import typer

from dataset_scripts.builtin.examples import referents_in
from modeling_reg.describer import Describer
from modeling_reg.settings import Settings
from modeling_reg.speakers.loading import load_speaker
from modeling_reg.speakers.options import PRECISIONS


def main(model: str = "HuggingFaceTB/SmolVLM-256M-Instruct", device: str = "cpu") -> None:
    def describer(precision: str) -> Describer:
        options = {"precision": precision, "processor_options": {"do_image_splitting": False}}
        return Describer(load_speaker(model, device, **options))

    full, referents = describer(PRECISIONS[0]), referents_in("coffee")
    settings = Settings(("all",)).fitted(full.speaker.info)
    exact = full.describe(referents, settings)
    print(f"The largest change in any of {sum(len(one.words) for one in exact)} words:\n")
    print(
        f"| | log p | {' | '.join(settings.methods)} |\n"
        + "|---" * (len(settings.methods) + 2)
        + "|"
    )
    for precision in PRECISIONS[1:]:
        read = describer(precision).explain(
            referents, [[one.expression] for one in exact], settings
        )
        pairs = [(a, b) for a, (b,) in zip(exact, read, strict=True)]
        words = [pair for a, b in pairs for pair in zip(a.words, b.words, strict=True)]
        changes = [max(abs(a.log_prob - b.log_prob) for a, b in words)]
        for method in settings.methods:
            shares = [[one.attributions[method].decoder.shares for one in pair] for pair in pairs]
            changes.append(max(np.abs(a - b).max() for a, b in shares))
        print(
            f"| `{precision}` | {' | '.join(f'{change:.3f}' for change in changes)} |", flush=True
        )


if __name__ == "__main__":
    typer.run(main)
