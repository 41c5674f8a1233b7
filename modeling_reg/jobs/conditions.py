"""The other conditions under which `analyze` describes the same referents. Needs no torch."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import as_list
from modeling_reg.decoding.settings import Decoding, tuning_options
from modeling_reg.inference.settings import Noise, Settings, parse_names, parse_noise

_FLAGS = {option.flag(name).lstrip("-"): name for name, option in tuning_options().items()}
_KEYS = ("decoding", *_FLAGS, "style", "prompt", "hide", "noise")
_EXAMPLE = "as in --condition 'decoding=es lambda=0.3,0.5'"


@dataclass(frozen=True)
class Condition:
    name: str
    hide: tuple[str, ...] = ()
    noise: Noise = ()
    changes: dict[str, Any] = field(default_factory=dict)  # decoding, its options, style, prompt
    sweep: tuple[str, str, float] | None = None  # what stays, the option that varies, its value

    @property
    def chooses_words(self) -> bool:
        return bool(self.changes.keys() - {"style", "prompt"})

    def applied_to(self, settings: Settings) -> Settings:
        tuning = {name: value for name, value in self.changes.items() if name in tuning_options()}
        if name := self.changes.get("decoding"):
            decoding = Decoding(name, **tuning)
        else:
            decoding = replace(settings.decoding, **tuning)
        return replace(
            settings,
            hide=self.hide,
            noise=self.noise,
            decoding=decoding,
            style=self.changes.get("style", settings.style),
            faithfulness=False,
        )


def parse_conditions(
    hide: Sequence[str], noise: Sequence[str], conditions: Sequence[str | Mapping[str, Any]] = ()
) -> tuple[Condition, ...]:
    """One for each --hide, whose partitions are hidden together, for each noise level, and for
    each combination of a condition's values.
    """
    parsed = []
    for text in hide:
        names = parse_names([text])
        parsed.append(Condition(f"hide {'+'.join(names)}", hide=names))
    parsed += [
        Condition(f"{view} noise {n:g}", noise=((view, n),)) for view, n in parse_noise(noise)
    ]
    for condition in conditions:
        parsed += _combinations(
            _from_text(condition) if isinstance(condition, str) else _from_keywords(condition)
        )
    return tuple({condition.name: condition for condition in parsed}.values())


def noise_texts(levels: Mapping[str, Any]) -> list[str]:
    """{"target": [0.25, 0.5]} as the flag has it."""
    return [f"{view}={','.join(map(str, as_list(of_view)))}" for view, of_view in levels.items()]


def _from_text(text: str) -> list[tuple[str, Any]]:
    try:
        pairs = [piece.partition("=")[::2] for piece in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"--condition {text}: {error}. Write it {_EXAMPLE}.") from None
    whole = ("hide", "noise")  # and a template, whose commas are its own
    return [
        (key, value if key in whole or "{" in value else value.split(",")) for key, value in pairs
    ]


def _from_keywords(given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    pairs = []
    for key, value in given.items():
        if key == "noise" and isinstance(value, Mapping):
            pairs += [(key, text) for text in noise_texts(value)]
        else:
            pairs.append((key, ",".join(as_list(value)) if key == "hide" else value))
    return pairs


def _axes(pairs: Sequence[tuple[str, Any]]) -> dict[str, list[Any]]:
    """The values of each option, under its flag's name."""
    axes: dict[str, list[Any]] = {}
    spelled = {name: flag for flag, name in _FLAGS.items()}
    for given, value in pairs:
        key, values = spelled.get(given, given), as_list(value)
        if key not in _KEYS or not values or "" in values:
            raise InputError(
                f"A condition cannot be {given}={value!r:.40}. Give values for any of "
                f"{', '.join(_KEYS)}, {_EXAMPLE}."
            )
        if key == "noise":
            levels = parse_noise([str(value)])
            key, values = f"{levels[0][0]} noise", [level for _, level in levels]
        elif key in _FLAGS:
            values = [_number(key, value) for value in values]
        else:
            values = [str(value) for value in values]
        if key in axes:
            raise InputError(f"A condition names {key} twice. Separate its values with commas.")
        axes[key] = values
    if not axes:
        raise InputError(f"A condition is empty. Write it {_EXAMPLE}.")
    return axes


def _number(key: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"A condition has {key}={value}. Give a number, {_EXAMPLE}.") from None
    return int(number) if number.is_integer() else number


def _combinations(pairs: Sequence[tuple[str, Any]]) -> Iterator[Condition]:
    axes = _axes(pairs)
    swept = [
        key for key, values in axes.items() if len(values) > 1 and not isinstance(values[0], str)
    ]
    for chosen in product(*axes.values()):
        values = dict(zip(axes, chosen, strict=True))
        names = {key: f"{key} {value}" for key, value in values.items()}
        noise = {key.removesuffix(" noise"): level for key, level in values.items() if " " in key}
        changes = {_FLAGS.get(k, k): value for k, value in values.items() if " " not in k}
        hide, sweep = parse_names([changes.pop("hide")]) if "hide" in changes else (), None
        if swept:
            fixed = ", ".join(name for key, name in names.items() if key != swept[-1])
            sweep = fixed, swept[-1], values[swept[-1]]
        yield Condition(", ".join(names.values()), hide, (*noise.items(),), changes, sweep)
