"""An export's card: who wrote its expressions, and how each trainer must be set to read them."""

import json
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from dataset_scripts.exports.coco import DATA, IMAGES, INSTANCES, REFS
from dataset_scripts.schema import EXPORTED
from modeling_reg import __version__
from modeling_reg.core.private_paths import without_folders
from modeling_reg.labelling.options import ExportOptions
from modeling_reg.labelling.review.decisions import Entry
from modeling_reg.labelling.rows import GeneratedRow
from modeling_reg.text.phrases import has_side_word

MARK = "A model wrote these referring expressions"
CARD = "README.md"


@dataclass
class Credit:
    """Who wrote an export's expressions, as its card says."""

    models: dict[tuple[str, str], None] = field(default_factory=dict)  # names and fingerprints
    verifiers: dict[str | None, None] = field(default_factory=dict)
    detectors: dict[str | None, None] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, row: GeneratedRow, exported: list[Entry]) -> None:
        if exported:
            self.models[row.model, row.model_fingerprint] = None
            self.verifiers[row.verifier] = self.detectors[row.detector] = None
            self.counts.update(boxes=1, named="use_category" in row.flags)
            self.counts.update(masks=bool(row.segmentation))
        for entry in exported:
            is_edited = entry.text != entry.written
            self.counts.update(
                all=1, edited=is_edited, kept=entry.state == "kept" and not is_edited
            )
            self.counts.update(sided=has_side_word(entry.text), open=entry.state == "open")

    def text(self) -> str:
        counts = self.counts
        models = ", ".join(f"{_code(name)} (fingerprint {_code(key)})" for name, key in self.models)
        parts = [f"{MARK}: {models}, run by refexp-partitions {__version__}."]
        if detectors := " and ".join(map(_code, filter(None, self.detectors))):
            parts.append(
                f"The detector {detectors} found the boxes. Their categories are a model's too."
            )
        if counts["named"]:
            which = "The" if counts["named"] == counts["boxes"] else "Some"
            parts.append(f"{which} nouns are the boxes' categories, not the model's choice.")
        if verifiers := " and ".join(map(_code, filter(None, self.verifiers))):
            which = "some of them" if None in self.verifiers else "them"
            parts.append(f"Another model, {verifiers}, checked {which} against the pictures.")
        if counts["kept"] or counts["edited"]:
            parts.append(
                f"Of the {counts['all']:,}, a review kept {counts['kept']:,} as they were, and "
                f"{counts['edited']:,} were edited or written in it."
            )
        else:
            parts.append("Nobody has reviewed them.")
        parts.append(
            "Some are wrong or fit several objects, and words about people are guesses from their "
            "looks. Each photograph keeps its own licence."
        )
        return " ".join(parts)


def _code(name: str) -> str:
    name = without_folders(name)
    return f"`{escape(' '.join(name.replace('`', ' ').split()))}`"


def has_credit(card: Path) -> bool:
    return card.is_file() and MARK.encode() in card.read_bytes()


MIRRORING = """\
| Trainer | Setting |
|---|---|
| Open-GroundingDino | In `datasets/odvg.py`, write `T.RandomHorizontalFlip(p=0)` in all three places. It has no option for this |
| mmdetection | In `train_pipeline`, write `dict(type="RandomFlip", prob=0.0)` |
| MDETR | None. Its loader for referring expressions does not mirror |
"""  # noqa: E501


def trainers_notes(export: ExportOptions, counts: Counter[str], is_resized: bool) -> str:
    """In Markdown. `counts` are a `Credit`'s."""
    if export.format == "chat":
        return _chat_notes(export, is_resized)
    where = "Give the trainer this file's folder as the root of the pictures."
    if export.format == "mdetr":
        where += ' Evaluators report it as "refcoco", since they know no name of another dataset.'
    if export.format == "refcoco":
        where = (
            '`REFER(FOLDER, "refcoco", "unc")` reads this folder. For mmdetection it is the '
            f"`data_root`, with `{DATA}/{INSTANCES}`, `{DATA}/{REFS}` and the pictures in "
            f"`{IMAGES}`. Of the {counts['boxes']:,} described objects, {counts['masks']:,} have "
            "their source's mask. "
            "The mask of each other one is its box."
        )
    return (
        f"{where}\n\n{counts['sided']:,} of the {counts['all']:,} expressions have an English side "
        'word, such as "left". A trainer that mirrors a picture and keeps its text learns those '
        "wrongly half of the time. Turn mirroring off, or export with `--no-side-words`. Random "
        f"crops can make any word of place false.\n\n{MIRRORING}"
    )


def _chat_notes(export: ExportOptions, is_resized: bool) -> str:
    name, most = export.output.name, export.trainer.most_pixels
    columns = {"messages": "conversations", "images": "images"}
    entry = {EXPORTED: {"file_name": name, "formatting": "sharegpt", "columns": columns}}
    sizes = (
        f"\nThe boxes count in the pixels of the copies, which have at most {most:,}. The trainer "
        "must not resize them: keep `image_max_pixels` or `max_pixels` at least that large.\n"
    )
    return (
        "The pictures are named relative to this folder.\n\n"
        "For TRL, run in this folder, and give `SFTTrainer` the file as `load_dataset` reads it, "
        "with `max_length=None`. It then trains on the answers alone.\n\n"
        "For LLaMA-Factory, give this folder as `dataset_dir`, with this as its "
        f"`dataset_info.json`:\n\n    {json.dumps(entry)}\n{sizes * is_resized}"
    )
