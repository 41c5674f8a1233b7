"""Who wrote an export's expressions, as its card says."""

from collections import Counter
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from modeling_reg import __version__
from modeling_reg.core.private_paths import without_folders
from modeling_reg.labelling.review.decisions import Entry
from modeling_reg.labelling.review.rows import Row

MARK = "A model wrote these referring expressions"


@dataclass
class Credit:
    models: dict[tuple[str, str], None] = field(default_factory=dict)  # names and fingerprints
    verifiers: dict[str | None, None] = field(default_factory=dict)
    detectors: dict[str | None, None] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, row: Row, exported: list[Entry]) -> None:
        if exported:
            self.models[row.model, row.model_fingerprint] = None
            self.verifiers[row.verifier] = self.detectors[row.detector] = None
            self.counts.update(boxes=1, named="use_category" in row.flags)
        for entry in exported:
            is_edited = entry.text != entry.written
            self.counts.update(
                all=1, edited=is_edited, kept=entry.state == "kept" and not is_edited
            )

    def text(self) -> str:
        counts = self.counts
        models = ", ".join(f"{_code(name)} (fingerprint {_code(key)})" for name, key in self.models)
        parts = [f"{MARK}: {models}, run by refexp-partitions {__version__}."]
        if detectors := " and ".join(map(_code, filter(None, self.detectors))):
            parts.append(f"The detector {detectors} found the boxes and their categories.")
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
