"""The decodings and their options. Needs no torch.

A new option is a field of `Decoding` and a default in the decodings that take it. Commands,
pipeline and demo then have it, and unless `OWN_OPTIONS` names it, it goes to `beam_search`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option, check_options, options_of
from modeling_reg.speakers.abilities import BeamSearch, Stepwise
from modeling_reg.speakers.base import Ability

PANEL = "Decoding"


class Strategy(NamedTuple):
    label: str
    defaults: Mapping[str, Any]  # of the options that it takes
    needs: tuple[Ability, ...] = ()
    fewest_beams: int = 1


# benchmarks/pragmatics.py compares the last three's defaults with other settings.
DECODINGS = {
    "greedy": Strategy("Greedy", {}),
    "beam": Strategy("Beam search", {"num_beams": 3}, (BeamSearch,)),
    "sample": Strategy("Sampling", {}),
    "consensus": Strategy("Consensus of many beams", {"num_beams": 32}, (BeamSearch,), 2),
    "es": Strategy(
        "Emitter-suppressor (uses distractors)",
        {"num_beams": 1, "lam": 0.5, "plausibility": 0.0},
        (Stepwise,),
    ),
    "rsa": Strategy(
        "Incremental RSA (uses distractors)",
        {"num_beams": 1, "rationality": 5.0, "plausibility": 0.0},
        (Stepwise,),
    ),
    "rerank": Strategy(
        "Reranking (uses distractors)", {"num_beams": 10, "lam": 0.1}, (BeamSearch,), 2
    ),
}
OWN_OPTIONS = ("name", "lam", "rationality", "plausibility")


@dataclass(frozen=True)
class Decoding:
    """An option that is left out takes the decoding's default; one that does not apply is None."""

    name: Annotated[
        str,
        Option(
            "consensus aims at people's words. es, rsa and rerank avoid distractors.",
            "--decoding",
            PANEL,
            choices=(*DECODINGS,),
        ),
    ] = "greedy"
    num_beams: Annotated[
        int | None,
        Option(
            "The number of beams, or of candidates to choose from.",
            "",
            PANEL,
            1,
            1000,
            label="Beams",
            slider=(10, 1),
        ),
    ] = None
    lam: Annotated[
        float | None,
        Option(
            "es and rerank: 1 ignores distractors.",
            "--lambda",
            PANEL,
            0,
            1,
            label="λ (1 ignores distractors)",
        ),
    ] = None
    rationality: Annotated[
        float | None,
        Option(
            "rsa: 0 ignores distractors.",
            "",
            PANEL,
            0,
            1000,
            label="Rationality (0 ignores distractors)",
            slider=(10, 0.25),
        ),
    ] = None
    plausibility: Annotated[
        float | None,
        Option(
            "es and rsa: rule out words below this fraction of the likeliest one's probability.",
            panel=PANEL,
            low=0,
            high=1,
            label="Plausibility (rules out unlikely words)",
        ),
    ] = None

    def __post_init__(self) -> None:
        check_options(self)
        strategy = DECODINGS[self.name]
        for name, option in tuning_options().items():
            value = getattr(self, name)
            if name in strategy.defaults:
                value = strategy.defaults[name] if value is None else value
            elif value is None or (name, value) == ("num_beams", 1):
                value = None
            else:
                takers = " or ".join(
                    key for key, other in DECODINGS.items() if name in other.defaults
                )
                raise InputError(
                    f"{option.flag(name)} ({name}) does not apply to {self.name} decoding. "
                    f"Leave it out, or choose --decoding {takers}."
                )
            object.__setattr__(self, name, value)
        if self.beams < strategy.fewest_beams:
            raise InputError(
                f"--num-beams (num_beams) is {self.beams}. For {self.name}, give a whole number "
                f"from {strategy.fewest_beams}."
            )

    @property
    def beams(self) -> int:
        return self.num_beams or 1

    @property
    def is_greedy(self) -> bool:
        """The search itself, whatever steers it: `Speaker.generate` takes no options."""
        return self.for_generate in ({}, {"num_beams": 1})

    @property
    def needs(self) -> tuple[Ability, ...]:
        return (*DECODINGS[self.name].needs, *[BeamSearch] * (not self.is_greedy))

    @property
    def uses_distractors(self) -> bool:
        return self.lam not in (None, 1) or bool(self.rationality)

    @property
    def for_generate(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in OWN_OPTIONS and v is not None}


def tuning_options() -> dict[str, Option]:
    return {name: option for name, option in options_of(Decoding).items() if name != "name"}
