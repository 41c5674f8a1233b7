"""Which expressions an export holds. None may mislead a trainer, or show it what is held out."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from dataset_scripts.records import counted
from dataset_scripts.schema import UNSPLIT, split_name
from modeling_reg.core.boxes import check_box
from modeling_reg.core.cache import digest
from modeling_reg.core.errors import InputError
from modeling_reg.labelling.options import ExportOptions
from modeling_reg.labelling.review.decisions import Correction, Decisions, Entry
from modeling_reg.labelling.review.pictures import FoundPicture
from modeling_reg.labelling.rows import GeneratedRow, is_held_out, is_same_box, plain_words
from modeling_reg.text.phrases import has_side_word

_LISTED = 10
_SEVERAL = None  # in place of the one box that has some words


class Exportable:
    """Reads every row and picture once when it is made. Gives them again at each `by_picture`."""

    def __init__(self, export: ExportOptions, decisions: Decisions) -> None:
        self.export, self.decisions, self.rows = export, decisions, decisions.rows
        self.splits = self._chosen_splits()
        self._held_out: set[str] = set()  # pictures
        self._boxes: dict[str, tuple[float, ...] | None] = {}  # by `_wording`
        self.faults: dict[str, str] = {}  # by the image's name
        self.left_out: Counter[str] = Counter()  # expressions, by the reason
        self.decided = 0
        for row in map(decisions.pinned, self.rows):
            self._survey(row)

    def _chosen_splits(self) -> list[str]:
        by_default = {row.split: row.default_split for row in self.rows}
        splits, asked = list(by_default), list(map(split_name, self.export.splits))
        if UNSPLIT in asked or (splits == [UNSPLIT] and asked == ["train"]):
            return splits
        choice = f"Choose from {', '.join(splits)} with --split."
        if missing := [split for split in asked if split not in splits]:
            raise InputError(f"{self.rows.path} has no split {missing[0]}. {choice}")
        if asked or self.export.is_folder or not splits:
            return asked or splits
        if training := [split for split in splits if not is_held_out(split)]:
            return training
        if len(splits) > 1 or by_default[splits[0]]:
            raise InputError(
                f"{self.rows.path} has only held-out referents, which a trainer must not see. "
                f"Generate with --split train, or export them for evaluation: {choice}"
            )
        return splits

    def _is_kept_apart(self, split: str) -> bool:
        return is_held_out(split) and (self.export.is_folder or split not in self.splits)

    def _survey(self, row: GeneratedRow) -> None:
        entries, pictures = self.decisions.entries(row), self.decisions.pictures
        correction = self.decisions.correction(row)
        self.decided += sum(not entry.is_untouched for entry in entries)
        self.decided += correction != Correction()
        content = row.pixel_digest or (pictures.has(row) and pictures.find(row).pixel_digest)
        if not content:
            return
        if self._is_kept_apart(row.split):
            self._held_out.add(content)
        for entry in () if correction.removed else entries:
            texts = {entry.written, entry.written if entry.state == "dropped" else entry.text}
            wordings = {_wording(content, text, False) for text in texts}
            if entry.state == "kept":
                wordings.add(_wording(content, entry.text, True))
            for wording in wordings:
                box = self._boxes.setdefault(wording, row.bbox)
                if box and not is_same_box(box, row.bbox):
                    self._boxes[wording] = _SEVERAL

    def by_picture(self) -> Iterator[tuple[FoundPicture, list[tuple[GeneratedRow, list[Entry]]]]]:
        """Those with an expression to export, each with all of its rows that were not removed."""
        self.left_out.clear()
        decisions = self.decisions
        rows = (
            decisions.corrected(row)
            for row in map(decisions.pinned, self.rows)
            if not decisions.correction(row).removed
        )
        for (split, _), group in groupby(rows, lambda row: (row.split, row.picture_key)):
            boxes = [(row, self._wanted(row)) for row in group]
            first, count = boxes[0][0], sum(len(entries) for _, entries in boxes)
            if not count:
                continue
            if split not in self.splits:
                self.left_out[f"of the split {split} (see --split)"] += count
                continue
            try:
                picture = self.decisions.pictures.find(first)
            except InputError as error:
                self.faults[first.image] = str(error)
                self.left_out["whose picture is missing or has changed"] += count
                continue
            is_leak = picture.pixel_digest in self._held_out or any(
                map(self._is_kept_apart, first.also_in)
            )
            if is_leak and not is_held_out(split):
                self.left_out["whose picture is also in a held-out split"] += count
                continue
            boxes = [(row, self._unshared(picture, row, entries)) for row, entries in boxes]
            if any(entries for _, entries in boxes):
                for row, _ in boxes:
                    check_box(row.bbox, *picture.size)
                yield picture, boxes

    def _wanted(self, row: GeneratedRow) -> list[Entry]:
        states = ("kept",) if self.export.reviewed_only else ("kept", "open")
        entries = self.decisions.entries(row)
        wanted = [entry for entry in entries if entry.state in states and plain_words(entry.text)]
        if self.export.trainer.side_words:
            return wanted
        unsided = [entry for entry in wanted if not has_side_word(entry.text)]
        if sided := len(wanted) - len(unsided):
            self.left_out["with a side word"] += sided
        return unsided

    def _unshared(
        self, picture: FoundPicture, row: GeneratedRow, entries: list[Entry]
    ) -> list[Entry]:
        """Words that the model gave two boxes stay in doubt until a person keeps them for one."""
        unshared = []
        for entry in entries:
            wording = _wording(picture.pixel_digest, entry.text, entry.state == "kept")
            is_flagged = entry.is_untouched and "same_as_neighbour" in row.flags
            if is_flagged or self._boxes[wording] is _SEVERAL:
                self.left_out["whose words another box of the picture has too"] += 1
            else:
                unshared.append(entry)
        return unshared

    def notes(self) -> str:
        """What a whole pass of `by_picture` left out, as sentences that each follow a space."""
        reasons = [f"{counted(count, 'expression')} {why}" for why, count in self.left_out.items()]
        notes = [f"Left out: {'; '.join(reasons)}."] * bool(reasons)
        notes += [*self.faults.values()][:1]
        if others := [*self.faults][1:]:
            more = f" and {len(others) - _LISTED:,} more" * (len(others) > _LISTED)
            notes.append(f"The others are {', '.join(others[:_LISTED])}{more}.")
        if (unused := self.decisions.count() - self.decided) > 0:
            notes.append(
                f"The review also keeps {counted(unused, 'decision')} on other pictures, boxes or "
                "words than these."
            )
        return "".join(f" {note}" for note in notes)


def _wording(picture: str, text: str, is_kept: bool) -> str:
    return digest(picture, plain_words(text), is_kept)
