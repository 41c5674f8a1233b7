"""The time of one decision in a review, with few saved and with many."""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from modeling_reg.core.cache import digest
from modeling_reg.labelling.review.boxes import Review
from modeling_reg.labelling.review.decisions import Decision, Decisions
from modeling_reg.labelling.rows import RowsFile

BOXES = 5  # of a picture


def seconds_per_decision(folder, saved):
    Image.new("RGB", (100, 100)).save(folder / "a.png")
    rows, pictures = folder / f"{saved}.jsonl", {}
    with rows.open("w") as file:
        for number in range(saved):
            picture, box = f"p{number // BOXES}", [number % BOXES * 10, 0, 9, 9]
            row = {"ref_id": number, "ann_id": number, "image_id": picture, "image": "a.png"}
            row |= {"bbox": box, "width": 100, "height": 100, "expression": f"dog {number}"}
            row |= {"pixel_digest": picture, "file_digest": digest((folder / "a.png").read_bytes())}
            print(json.dumps(row | {"model_fingerprint": "f"}), file=file)
            words = dict.fromkeys(("text", "written"), row["expression"])
            pictures.setdefault(picture, []).append({"state": "kept", "bbox": box, **words})
    Path(f"{rows}.review.json").write_text(json.dumps({"pictures": pictures}))
    review, times = Review(Decisions(RowsFile(rows)), None), []
    for index in range(100):
        seen = review.picture(index)["boxes"][0]["judgement"]
        new = seen.model_copy(update={"decisions": [Decision(state="dropped", text="dog")]})
        start = time.perf_counter()
        review.decide(index, 0, new, seen)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REFEXP_CACHE"] = scratch
        few, many = (seconds_per_decision(Path(scratch), saved) for saved in (500, 50_000))
    print(f"500 saved: {1000 * few:.1f} ms. 50,000: {1000 * many:.1f} ms. Ratio {many / few:.2f}.")
    raise SystemExit(many > 2 * few)
