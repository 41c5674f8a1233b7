"""How the words are chosen. Needs no torch."""

from dataclasses import dataclass

from modeling_reg.model.inputs import InputError

DECODING_NAMES = ("greedy", "beam", "sample", "es", "rsa", "rerank")


@dataclass(frozen=True)
class Decoding:
    """None stands for the method's own default."""

    name: str = "greedy"
    num_beams: int | None = None
    lam: float | None = None
    rationality: float | None = None

    def __post_init__(self) -> None:
        if self.name not in DECODING_NAMES:
            raise InputError(
                f"Unknown decoding '{self.name}'. Choose from: {', '.join(DECODING_NAMES)}."
            )
