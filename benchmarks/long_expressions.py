"""How many of people's long expressions `--verify` keeps, for their own box and for a wrong one.

    python benchmarks/long_expressions.py TABLE [--split val] [--limit N]

TABLE is RefCOCOg, whose expressions have eight words on average. The default detector finds the
other objects. An expression is also tried on the largest other box of its class, and on the next
row's object of that class, which is in another photograph and may happen to fit.
"""

import math
from collections import Counter, defaultdict

import torch
import typer

from dataset_scripts import load_referents
from modeling_reg.core.boxes import overlap
from modeling_reg.labelling.detect.detector import Detector, detections_in
from modeling_reg.labelling.options import REASONS, DetectOptions, VerifyOptions
from modeling_reg.labelling.verify.verifier import Candidate, Verifier
from modeling_reg.listeners.loading import open_embedding_listener
from modeling_reg.speakers.options import SpeakerOptions
from modeling_reg.speakers.stimuli import open_stimuli


def cases(row, detector):
    """The row with its own box and with a wrong one. None if the detector misses its object."""
    found = [d._asdict() for d in detections_in(row["image"]["path"], detector)]
    same = [other for other in found if overlap(other["bbox"], row["bbox"]) >= 0.5]
    if not same:
        return {}
    target = {"bbox": row["bbox"], "category": same[0]["category"]}
    objects = [target, *(other for other in found if other not in same)]
    kin = [other for other in objects[1:] if other["category"] == target["category"]]
    chosen = {"Their own box": target}
    if kin:
        chosen["Another box of the class"] = max(
            kin, key=lambda other: math.prod(other["bbox"][2:])
        )
    return {
        name: {"image": row["image"], **box, "objects": [o for o in objects if o is not box]}
        for name, box in chosen.items()
    }


@torch.no_grad()
def main(table: str, split: str = "val", limit: int | None = None) -> None:
    options, detector = VerifyOptions(verify=True), Detector(DetectOptions(True))
    verifier = Verifier(open_embedding_listener(options.listener, SpeakerOptions()), options)
    counts, earlier = defaultdict(Counter), {}
    rows = load_referents(table, split=split, limit=limit)
    for row in rows.cast_column("image", type(rows.features["image"])(decode=False)):
        trials = [(*case, row["sentences"]) for case in cases(row, detector).items()]
        if trials:
            target = trials[0][1]
            image, texts = earlier.get(target["category"], (row["image"], []))
            trials.append(("Another photograph's box", target, texts * (image != row["image"])))
            earlier[target["category"]] = row["image"], row["sentences"]
        for name, referent, texts in trials:
            (stimulus,) = open_stimuli([referent])
            for text in texts:
                counts[name][verifier.choose(stimulus, [Candidate(text, 0)], False).reason] += 1
    reasons = [None, *list(REASONS)[:-1]]
    print(f"| | Expressions | Kept, % | {' | '.join(reasons[1:])} |\n{'|---' * 7}|")
    for name, count in counts.items():
        cells = (f"{100 * count[reason] / count.total():.0f}" for reason in reasons)
        print(f"| {name} | {count.total()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
