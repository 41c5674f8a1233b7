"""The options of `--verify` and `--use-category`, and why a box may get nothing. Needs no torch."""

from dataclasses import dataclass
from typing import Annotated

from modeling_reg.checkpoints.names import BUNDLED_LISTENER
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options, options_of
from modeling_reg.decoding.settings import Decoding

PANEL = "Expressions for training"

# In the order of the checks. A box has the reason of the candidate that came furthest.
REASONS = {
    "no_kind": "no candidate names a kind of thing in words that can be checked",
    "unsure_of_kind": "the models are unsure what kind of thing it is",
    "not_true": "the listener finds no candidate true of it",
    "ambiguous": "every true candidate also fits another object",
    "shared": "another box of the picture got the same words",
}


@dataclass(frozen=True)
class VerifyOptions:
    use_category: Annotated[
        bool, Option("Name each box by its category in the data.", "--use-category", PANEL)
    ] = False
    verify: Annotated[
        bool,
        Option("Keep only what a listener finds true of the box and no other.", "--verify", PANEL),
    ] = False
    per_box: Annotated[int, Option("Keep up to N that really differ.", "", PANEL, 1, 100)] = 1
    candidates: Annotated[int, Option("Drawn for each box.", "", PANEL, 2, 1000)] = 20
    threshold: Annotated[
        float, Option("The least sureness that is kept.", "--verify-threshold", PANEL, 0, 1)
    ] = 0.6
    listener: Annotated[
        str, Option("A folder like bundled-listener.", "--verify-listener", PANEL)
    ] = BUNDLED_LISTENER

    def __post_init__(self) -> None:
        check_options(self)
        for name, option in options_of(VerifyOptions).items():
            is_given = name != "use_category" and getattr(self, name) != getattr(
                VerifyOptions, name
            )
            if is_given and not self.verify:
                raise InputError(f"{option.flag(name)} is for --verify. Add that, or leave it out.")

    def decoding(self, asked: Decoding) -> Decoding:
        if self.verify and asked != Decoding():
            raise InputError(
                "--verify draws its candidates by beam search. Leave out --decoding and its "
                "options, and set their number with --candidates."
            )
        return Decoding("beam", self.candidates) if self.verify else asked
