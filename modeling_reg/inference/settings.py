"""What to say and to read out, as commands, pipeline and demo all ask for it. Needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import SkipValidation

from modeling_reg.attribution.methods import (
    ALL,
    BOTH,
    MEASURES,
    METHODS,
    leading,
    leading_first,
    method_named,
    methods_of,
)
from modeling_reg.core.errors import InputError
from modeling_reg.core.options import (
    Option,
    build_options,
    check_options,
    options_of,
    values_by_path,
)
from modeling_reg.decoding.settings import Decoding, tuning_options
from modeling_reg.partitions.painting import DEGRADATIONS, Degradation
from modeling_reg.speakers.abilities import (
    DESCRIPTIONS,
    NeutralRequest,
    OriginalProtocol,
    TokenMasking,
)
from modeling_reg.speakers.base import (
    HIDE,
    REPAINT,
    Ability,
    EncodingOptions,
    Speaker,
    SpeakerInfo,
)

READOUT = "Readout"
Levels = tuple[tuple[str, float], ...]  # a view or region, and how far it is degraded
CAPTIONS = {
    "blur": "the {name} blurred to level {level:g}",
    "occlude": "{level:.0%} of the {name} occluded",
    "noise": "noise on {level:.0%} of the {name}'s pixels",
}


def parse_layers(text: str) -> tuple[int, ...]:
    try:
        return tuple(sorted({int(part) for part in text.split(",")}))
    except ValueError:
        raise InputError(f"--layers {text}: give whole numbers and commas, e.g. 0,1.") from None


def parse_names(texts: Iterable[str]) -> tuple[str, ...]:
    """A flag may be repeated, or hold several names with commas."""
    return tuple(dict.fromkeys(name.strip() for text in texts for name in text.split(",")))


def parse_levels(kind: str, texts: Iterable[str]) -> Levels:
    parsed: list[tuple[str, float]] = []
    for text in texts:
        view, _, levels = text.partition("=")
        try:
            parsed += [(view.strip(), float(level)) for level in levels.split(",")]
        except ValueError:
            raise InputError(
                f"--{kind} {text}: give a view and a level, as in target=0.5."
            ) from None
    return tuple(parsed)


def _degrading(kind: str, description: str, label: str = "") -> Option:
    return Option(
        f"{description}, e.g. target=0.5. Repeatable.",
        panel=READOUT,
        metavar="VIEW=LEVEL",
        parse=partial(parse_levels, kind),
        repeats=True,
        example=f'levels, as in {kind}={{"target": 0.5}}',
        label=label,
        slider=(1, 0.05),
    )


MethodName = Annotated[
    str,
    Option(
        f"One of {', '.join(METHODS)}; or {BOTH}, which is {' beside '.join(MEASURES)}.",
        panel=READOUT,
        label="Method",
    ),
]
Protocol = Annotated[
    Literal["default", "original"],
    Option(
        "'original' follows the authors' code instead of their text.", example="default or original"
    ),
]
# From Python any seed is taken.
Seed = Annotated[
    int, Option("Seed of everything random.", low=0, label="Seed", slider=(100, 1)), SkipValidation
]


@dataclass(frozen=True)
class Settings:
    methods: tuple[str, ...] = (BOTH,)
    style: Annotated[
        str | None,
        Option("Wording of one of the model's training sets, e.g. refcoco+.", label="Wording"),
    ] = None
    protocol: Protocol = "default"
    max_new_tokens: Annotated[int, Option("Longest expression, in tokens.", low=1)] = 20
    decoding: Decoding = field(default_factory=Decoding)
    layers: Annotated[
        tuple[int, ...] | None,
        Option(
            "Layers to average, counted from 0, e.g. 0,1. Default: all.",
            panel=READOUT,
            parse=parse_layers,
            example="whole numbers, as in layers=[0, 1]",
        ),
    ] = None
    hide: Annotated[
        tuple[str, ...],
        Option(
            "A partition to hide. Repeatable.",
            panel=READOUT,
            parse=parse_names,
            repeats=True,
            example='names, as in hide=["context"]',
            label="Hide from the model",
        ),
    ] = ()
    noise: Annotated[
        Levels, _degrading("noise", "Replace a share of the pixels", "Noise on the")
    ] = ()
    blur: Annotated[Levels, _degrading("blur", "Blur a view or region, from 0 to 1")] = ()
    occlude: Annotated[Levels, _degrading("occlude", "Cover a share of a view or region")] = ()
    absence: Annotated[
        Literal["hide", "repaint"] | None,
        Option(
            "How a partition is taken away: hide its tokens, or repaint its pixels (slower).",
            panel=READOUT,
            example="hide or repaint",
        ),
    ] = None
    coalitions: Annotated[
        int | None,
        Option(
            "Coalitions to sample where there are over 8 partitions. Default: about 5 each.",
            panel=READOUT,
            low=80,
            high=4096,
        ),
    ] = None
    relative_maps: Annotated[
        bool,
        Option(
            "Divide a vision-language model's maps by those of a neutral request.",
            panel=READOUT,
            label="Maps relative to a neutral request",
        ),
    ] = False
    faithfulness: Annotated[
        bool, Option("Test each word's map by hiding its top cells.", "--faithfulness", READOUT)
    ] = False
    region_controls: Annotated[
        int,
        Option("Places elsewhere at which a region's shape is tried.", "", READOUT, 0, 100),
    ] = 3
    head_maps: bool = False
    seed: Seed = 0

    def __post_init__(self) -> None:
        check_options(self)
        for name in self.methods:
            if name not in (ALL, BOTH):
                method_named(name)
        for kind, view, level in self.degradations:
            if len(dict(levels := getattr(self, kind))) < len(levels):
                raise InputError(f"--{kind} names a view twice. Give each view one level.")
            if not 0 <= level <= 1:
                raise InputError(f"--{kind} {view}={level}: give a level from 0 to 1.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Those of the pipeline and the demo: one method, and `num_beams` alone asks for beams."""
        refuse_unknown(keywords)
        given = {name: value for name, value in keywords.items() if value is not None}
        method = given.pop("method", cls.methods[0])
        levels = {kind: given.pop(kind, {}) for kind in DEGRADATIONS}
        if not (isinstance(method, str) and all(isinstance(n, Mapping) for n in levels.values())):
            raise InputError('Give one method, as in method="norm", and noise={"target": 0.5}.')
        if method != BOTH:
            method_named(method)  # which refuses `all`: a result has one method, or both measures
        given.setdefault("decoding", "greedy" if given.get("num_beams", 1) == 1 else "beam")
        values = values_by_path(cls, given | {kind: n.items() for kind, n in levels.items()})
        return build_options(cls, values | {("methods",): (method,)})

    def to_keywords(self) -> dict[str, Any]:
        values = vars(self) | vars(self.decoding)
        method = BOTH if self.methods == MEASURES else self.methods[0]
        values |= {"method": method, "decoding": self.decoding.name}
        return {name: values[name] for name in KEYWORDS}

    def fitted(self, speaker: Speaker, dataset: str | None = None) -> "Settings":
        """Checked, with the style that applies, and the speaker's methods for `all` and `both`."""
        info, able = speaker.info, methods_of(speaker)
        quick = (name for name in able if name in MEASURES or name not in info.slow_methods)
        groups = {ALL: leading_first(quick), BOTH: leading(able)}
        names = (name for given in self.methods for name in groups.get(given, [given]))
        style = info.style_for(self.style, dataset)
        settings = replace(self, methods=tuple(dict.fromkeys(names)), style=style)
        settings._check_abilities(speaker, able)
        settings._check_values(info)
        settings._check_layers(speaker)
        return settings

    def _check_abilities(self, speaker: Speaker, able: list[str]) -> None:
        needs = {f"The method {name}": METHODS[name].needs for name in self.methods}
        needs[f"The decoding {self.decoding.name}"] = self.decoding.needs
        needs["--relative-maps"] = (NeutralRequest,) * self.relative_maps
        needs["--faithfulness"] = (TokenMasking,) * self.faithfulness
        needs["--absence hide"] = (TokenMasking,) * (self.absence == HIDE)
        needs["The original protocol"] = (OriginalProtocol,) * self.reads_as_the_authors
        for what, abilities in needs.items():
            if lacks := [DESCRIPTIONS[need] for need in abilities if not speaker.supports(need)]:
                other = f"Choose another --method. It has: {', '.join(able)}."
                remedy = other if what.startswith("The method") else "Leave it out."
                raise InputError(f"{what} needs {lacks[0]}, which this model lacks. {remedy}")
        if self.faithfulness and not any(METHODS[name].has_maps for name in self.methods):
            mapped = ", ".join(name for name in able if METHODS[name].has_maps)
            raise InputError(f"--faithfulness tests heat maps. Choose a --method from: {mapped}.")

    def _check_layers(self, speaker: Speaker) -> None:
        depth, without = max(speaker.info.depth.values()), speaker.info.layers_without_attention
        if any(layer not in range(depth) for layer in self.layers or ()):
            raise InputError(f"The model's layers are 0 to {depth - 1}. Change --layers.")
        if wrong := [layer for layer in self.layers or () if layer in without]:
            others = ",".join(str(layer) for layer in range(depth) if layer not in without)
            remedy = f"Choose --layers from {others}." if others else "Leave --layers out."
            raise InputError(f"This model's layer {wrong[0]} has no attention. {remedy}")

    def _check_values(self, info: SpeakerInfo) -> None:
        if self.max_new_tokens > info.max_tokens:
            raise InputError(
                f"--max-new-tokens must lie between 1 and {info.max_tokens} for this model."
            )

    @property
    def degradations(self) -> tuple[Degradation, ...]:
        return tuple(Degradation(kind, *of) for kind in DEGRADATIONS for of in getattr(self, kind))

    @property
    def encoding_options(self) -> EncodingOptions:
        changes = self.style, self.hide, self.degradations, self.seed
        attention = "attention" in self.methods
        return EncodingOptions(*changes, attention, self.reads_as_the_authors, self.absence)

    @property
    def takes_away(self) -> bool:
        """The model will run with some partition absent."""
        hiding = (name in (ALL, BOTH) or METHODS[name].hides for name in self.methods)
        return bool(self.hide) or any(hiding)

    @property
    def reads_as_the_authors(self) -> bool:
        return self.protocol == "original" and "attention" in self.methods

    @property
    def needs(self) -> set[Ability]:
        """Of the methods."""
        return {need for name in self.methods for need in METHODS[name].needs}

    def caption(self) -> str:
        """All that was done to the input or the readout, for a figure that may travel alone."""
        is_repainted = self.absence == REPAINT
        parts = [f"{name} {'taken away' if is_repainted else 'hidden'}" for name in self.hide]
        parts += [CAPTIONS[kind].format(name=n, level=x) for kind, n, x in self.degradations]
        parts += ["absent partitions repainted"] * (is_repainted and self.takes_away)
        parts += [f"layers {','.join(map(str, self.layers))} only"] if self.layers else []
        parts += ["maps relative to a neutral request"] * self.relative_maps
        return "; ".join(parts)


KEYWORDS = (
    "method",
    *(name for name in options_of(Settings) if name != "protocol"),
    "decoding",
    *tuning_options(),
)


def refuse_unknown(options: Iterable[str]) -> None:
    if unknown := sorted(set(options) - set(KEYWORDS)):
        raise InputError(f"Unknown option {unknown[0]}. Choose from: {', '.join(KEYWORDS)}.")
