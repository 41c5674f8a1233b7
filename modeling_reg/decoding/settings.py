"""How the words are chosen. Needs no torch."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from modeling_reg.model.errors import InputError

MAX_BEAMS = 1000

DEFAULTS: dict[str, dict[str, Any]] = {
    "greedy": {},
    "beam": {"num_beams": 3},
    "sample": {},
    "es": {"num_beams": 1, "lam": 0.7, "plausibility": 0.0},
    "rsa": {"num_beams": 1, "rationality": 5.0, "plausibility": 0.0},
    "rerank": {"num_beams": 10, "lam": 0.1},
}
"""The options that each decoding takes. benchmarks/pragmatics.py chooses the last three's."""

DECODING_NAMES = tuple(DEFAULTS)
FLAGS = {
    "num_beams": "--num-beams",
    "lam": "--lambda",
    "rationality": "--rationality",
    "plausibility": "--plausibility",
}


@dataclass(frozen=True)
class Decoding:
    """An option that is left out takes the decoding's default; one that does not apply is None."""

    name: str = "greedy"
    num_beams: int | None = None
    lam: float | None = None
    rationality: float | None = None
    plausibility: float | None = None

    def __post_init__(self) -> None:
        if self.name not in DECODING_NAMES:
            raise InputError(
                f"Unknown decoding '{self.name}'. Choose from: {', '.join(DECODING_NAMES)}."
            )
        defaults = DEFAULTS[self.name]
        for option, flag in FLAGS.items():
            value = getattr(self, option)
            if option in defaults:
                value = defaults[option] if value is None else self._checked(option, value)
            elif value is None or (option, value) == ("num_beams", 1):
                value = None
            else:
                takers = " or ".join(name for name, own in DEFAULTS.items() if option in own)
                raise InputError(
                    f"{flag} ({option}) does not apply to {self.name} decoding. "
                    f"Leave it out, or choose --decoding {takers}."
                )
            object.__setattr__(self, option, value)

    @property
    def uses_distractors(self) -> bool:
        return self.lam not in (None, 1) or bool(self.rationality)

    def _checked(self, option: str, value: Any) -> float:
        fewest = 2 if self.name == "rerank" else 1
        kind, low, high, wanted = {
            "num_beams": (int, fewest, MAX_BEAMS, f"a whole number from {fewest} to {MAX_BEAMS}"),
            "lam": (float, 0, 1, "a number from 0 to 1"),
            "rationality": (float, 0, 1000, "a number from 0 to 1000"),
            "plausibility": (float, 0, 1, "a number from 0 to 1"),
        }[option]
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        number: Any = value if is_number else math.nan
        if not (low <= number <= high and kind(number) == number):
            raise InputError(f"{FLAGS[option]} ({option}) is {value!r}. Give {wanted}.")
        return kind(number)
