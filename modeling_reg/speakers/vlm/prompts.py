"""A prompt: text with placeholders for the pictures and the location. Needs no torch."""

import difflib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from modeling_reg.core.errors import InputError
from modeling_reg.core.files import as_stored

DEFAULT = "views"
_REQUEST = "Name the object in a few words."
TEMPLATES = {
    DEFAULT: "Scene:{context}Box:{location}. Object:{target}" + _REQUEST,
    "views-reversed": "Object:{target}Box:{location}. Scene:{context}" + _REQUEST,
    "marked": "{marked}Name the object in the red box at {location} in a few words.",
}
ASKING = {  # the same, where an item's question takes the place of the request
    DEFAULT: "Scene:{context}Box:{location}. Object:{target}{question}",
    "views-reversed": "Object:{target}Box:{location}. Scene:{context}{question}",
    "marked": "{marked}Red box:{location}. {question}",
}
WITHOUT_BOX = "{image}{question}"
WHOLE = ("marked", "image")  # pictures that hold both target and context
PICTURES = ("target", "context", *WHOLE)
LOCATIONS = ("location", "location:1000", "location:model", "location:words")
QUESTION, ANSWER = "question", "answer"
PLACEHOLDERS = (*PICTURES, *LOCATIONS, QUESTION, ANSWER)
MOST_CHARACTERS = 20_000

_NAME = r" *\w+(?: *[:!.-]? *\w+)? *"
_BRACED = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")
_KNOWN = "|".join(PLACEHOLDERS)
_HALF_BRACED = re.compile(rf"\{{(?:{_KNOWN})\b|\b(?:{_KNOWN})\}}")
_PICTURE = re.compile("|".join(rf"(?<!\{{)\{{{n}\}}|\{{{n}\}}(?!\}})" for n in PICTURES))
_LABEL = re.compile(r"(?:[^.!?\s][^.!?\n]*[.!?]?\s*)?\Z")
_COUNTS = re.compile(r"\b(first|second|last|former|latter|(image|picture) \d)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Prompt:
    """`slots[i]` stands between `texts[i]` and `texts[i + 1]`."""

    texts: tuple[str, ...]
    slots: tuple[str, ...]
    beginning: str = ""  # of the answer

    @classmethod
    def parse(cls, template: str) -> "Prompt":
        if len(template) > MOST_CHARACTERS:
            raise InputError(f"The prompt has over {MOST_CHARACTERS:,} characters. Shorten it.")
        if half := _HALF_BRACED.search(_BRACED.sub(" ", template)):
            raise InputError(f"The prompt's `{half[0]}` lacks a brace. Write it as in {{target}}.")
        texts, slots = [""], []
        for number, piece in enumerate(_BRACED.split(template)):  # text, escaped, name, text...
            if number % 3 < 2:
                texts[-1] += piece or ""
            elif piece is not None:
                slots.append(_known(piece))
                texts.append("")
        beginning = ""
        if slots[-1:] == [ANSWER]:
            slots.pop()
            beginning = texts.pop().strip()
        if ANSWER in slots:
            raise InputError("Only the answer's first words may follow {answer}. Put it last.")
        if not set(slots) & set(PICTURES):
            raise InputError(
                "The prompt shows no picture. Add {target}, {context}, {marked} or {image}."
            )
        return cls(tuple(texts), tuple(slots), beginning)

    @property
    def template(self) -> str:
        *texts, beginning = (
            re.sub(rf"\{{{_NAME}\}}", r"{\g<0>}", text) for text in (*self.texts, self.beginning)
        )
        pairs = zip(texts, self.slots, strict=False)
        turn = "".join(f"{text}{{{slot}}}" for text, slot in pairs) + texts[-1]
        return turn + (f"{{{ANSWER}}}{beginning}" if beginning else "")

    @property
    def name(self) -> str:
        """That of a ready-made template, or else a digest."""
        names = {template: name for name, template in TEMPLATES.items()}
        return names.get(self.template) or hashlib.sha256(self.template.encode()).hexdigest()[:8]

    @property
    def pictures(self) -> list[str]:
        return [slot for slot in self.slots if slot in PICTURES]

    @property
    def shows_whole(self) -> bool:
        return any(slot in WHOLE for slot in self.slots)

    @property
    def partitions(self) -> tuple[str, ...]:
        present = {slot.partition(":")[0] for slot in self.slots}
        present |= {"target", "context"} if self.shows_whole else set()
        return tuple(name for name in ("target", "location", "context") if name in present)

    @property
    def shows_the_box(self) -> bool:
        return set(self.slots) != {"image"}

    @property
    def needs_box(self) -> bool:
        return not set(self.slots) <= {"image", QUESTION}

    @property
    def takes_question(self) -> bool:
        return self.name in ASKING or QUESTION in self.slots

    def for_item(self, has_box: bool, has_question: bool, pictures: int) -> "Prompt":
        """A ready-made template makes room for a question. A single {image} stands for all."""
        prompt = self
        if has_question and self.name in ASKING:
            prompt = Prompt.parse(ASKING[self.name] if has_box else WITHOUT_BOX)
        if prompt.needs_box and not has_box:
            remedy = f"use a prompt such as {WITHOUT_BOX}" if has_question else "a question"
            raise InputError(
                f"The prompt is about a box, and there is none. Give one, or {remedy}."
            )
        if has_question and QUESTION not in prompt.slots:
            raise InputError("The prompt has no place for the question. Add {question} to it.")
        if QUESTION in prompt.slots and not has_question:
            raise InputError("The prompt has {question}, and there is none. Give a question.")
        if pictures in (1, len(prompt.pictures)):
            return prompt
        if len(prompt.pictures) > 1:
            raise InputError(
                f"The prompt shows {len(prompt.pictures)} pictures, and the item has {pictures}. "
                "Write {image} for each, or once for all."
            )
        at, more = prompt.slots.index("image") + 1, pictures - 1
        texts = (*prompt.texts[:at], *[""] * more, *prompt.texts[at:])
        return Prompt(
            texts, (*prompt.slots[:at], *["image"] * more, *prompt.slots[at:]), self.beginning
        )

    def reversed(self) -> "Prompt | None":
        """The pictures in the other order, each with its label: the sentence that leads to it."""
        if self.pictures == self.pictures[::-1]:
            return None
        kept, labels, rest = self._labelled()
        moved = [f"{label}{{{slot}}}" for label, slot in zip(labels, self.pictures, strict=True)]
        return Prompt.parse("".join(map(str.__add__, kept, moved[::-1])) + rest)

    @property
    def reverses_safely(self) -> bool:
        """All labels end in a colon or there are none, and nothing says "the first picture"."""
        ends = {label.strip()[-1:] for label in self._labelled()[1]}
        return ends in ({":"}, {""}) and not _COUNTS.search(self.template)

    def _labelled(self) -> tuple[list[str], list[str], str]:
        """The template's text before each label, the labels, and its text after the pictures."""
        *before, rest = _PICTURE.split(self.template)
        labels = [_LABEL.findall(text)[0] for text in before]
        return list(map(str.removesuffix, before, labels)), labels, rest


def _known(name: str) -> str:
    if name in PLACEHOLDERS:
        return name
    meant = difflib.get_close_matches(name.strip().lower(), PLACEHOLDERS, 1)
    known = ", ".join(f"{{{placeholder}}}" for placeholder in PLACEHOLDERS)
    advice = f"Did you mean {{{meant[0]}}}?" if meant else f"Choose from: {known}."
    raise InputError(
        f"The prompt has the unknown placeholder {{{name}}}. {advice} "
        f"To keep it as text, write {{{{{name}}}}}."
    )


def read_prompt(given: str | Path | None) -> Prompt:
    """From a template's name, its text, or a file that holds it."""
    if not isinstance(given, str | Path | None):
        raise InputError(f"The prompt {given!r:.60} is no text. Give a template's name or text.")
    text = DEFAULT if given is None else os.fspath(given)
    if text in TEMPLATES:
        return Prompt.parse(TEMPLATES[text])
    if "{" in text and not os.path.isfile(text):  # noqa: PTH113 (a text may be too long for Path)
        return Prompt.parse(text)
    if not os.path.isfile(os.path.expanduser(text)):  # noqa: PTH111, PTH113
        raise InputError(
            f"The prompt '{text:.60}' is no file and has no placeholder. Give a text with one, "
            f"such as {{marked}}, or choose from: {', '.join(TEMPLATES)}."
        )
    from dataset_scripts.readers.text import read_text

    saved = read_text(as_stored(text), MOST_CHARACTERS + 1)
    return Prompt.parse(re.sub(r"\r\n?", "\n", saved).rstrip())
