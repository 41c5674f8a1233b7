"""The other conditions under which `analyze` describes the same referents. Needs no torch."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import as_list
from modeling_reg.decoding.settings import Decoding, tuning_options
from modeling_reg.inference.settings import Levels, Settings, parse_levels, parse_names
from modeling_reg.jobs.edits import CHOICES, EDITS, OWN, edit_function, edit_name
from modeling_reg.partitions.painting import DEGRADATIONS

_FLAGS = {option.flag(name).lstrip("-"): name for name, option in tuning_options().items()}
_KEYS = ("decoding", *_FLAGS, "style", "prompt", "hide", *DEGRADATIONS, *EDITS)
_EXAMPLE = "as in --condition 'decoding=es lambda=0.3,0.5'"


@dataclass(frozen=True)
class Condition:
    name: str
    hide: tuple[str, ...] = ()
    noise: Levels = ()
    blur: Levels = ()
    occlude: Levels = ()
    changes: dict[str, Any] = field(default_factory=dict)  # decoding..., style, prompt, `EDITS`
    sweep: tuple[str, str, float] | None = None  # what stays, the option that varies, its value

    @property
    def chooses_words(self) -> bool:
        return bool(self.changes.keys() - {"style", "prompt", *EDITS})

    @property
    def edits(self) -> dict[str, Any]:
        """What is done to the photograph before any of it is degraded."""
        return {k: v for k, v in self.changes.items() if k in EDITS and (k, v) != ("scene", OWN)}

    @property
    def is_plain(self) -> bool:
        """It changes nothing, as at the start of a sweep."""
        levels = [level for kind in DEGRADATIONS for _, level in getattr(self, kind)]
        return not (self.hide or any(levels) or self.edits or self.changes.keys() - {"scene"})

    def applied_to(self, settings: Settings) -> Settings:
        tuning = {name: value for name, value in self.changes.items() if name in tuning_options()}
        if name := self.changes.get("decoding"):
            decoding = Decoding(name, **tuning)
        else:
            decoding = replace(settings.decoding, **tuning)
        return replace(
            settings,
            hide=self.hide,
            **{kind: getattr(self, kind) for kind in DEGRADATIONS},
            decoding=decoding,
            style=self.changes.get("style", settings.style),
            faithfulness=False,
        )


def parse_conditions(
    hide: Sequence[str],
    levels: Mapping[str, Sequence[str]],
    conditions: Sequence[str | Mapping[str, Any]] = (),
) -> tuple[Condition, ...]:
    """One for each --hide, whose partitions are hidden together, for each level of each kind of
    degradation, and for each combination of a condition's values.
    """
    parsed = []
    for text in hide:
        names = parse_names([text])
        parsed.append(Condition(f"hide {'+'.join(names)}", hide=names))
    for kind, texts in levels.items():
        for view, level in parse_levels(kind, texts):
            (degraded,) = _combinations([(kind, f"{view}={level}")])
            parsed.append(replace(degraded, name=f"{view} {kind} {level:g}"))
    for condition in conditions:
        parsed += _combinations(
            _from_text(condition) if isinstance(condition, str) else _from_keywords(condition)
        )
    by_name = {condition.name: condition for condition in parsed}
    if any(by_name[c.name].changes.get("edit") != c.changes.get("edit") for c in parsed):
        raise InputError("Two edits have one name. Rename a function.")
    return tuple(by_name.values())


def level_texts(levels: Mapping[str, Any]) -> list[str]:
    """{"target": [0.25, 0.5]} as the flag has it."""
    return [f"{view}={','.join(map(str, as_list(of_view)))}" for view, of_view in levels.items()]


def _from_text(text: str) -> list[tuple[str, Any]]:
    try:
        pairs = [piece.partition("=")[::2] for piece in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"--condition {text}: {error}. Write it {_EXAMPLE}.") from None
    whole = ("hide", *DEGRADATIONS)  # and a template, whose commas are its own
    return [
        (key, value if key in whole or "{" in value else value.split(",")) for key, value in pairs
    ]


def _from_keywords(given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    pairs = []
    for key, value in given.items():
        if key in DEGRADATIONS and isinstance(value, Mapping):
            pairs += [(key, text) for text in level_texts(value)]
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
        if key in DEGRADATIONS:
            levels = parse_levels(key, [str(value)])
            key, values = f"{levels[0][0]} {key}", [level for _, level in levels]
        elif key in _FLAGS or key == "level":
            values = [_number(key, value) for value in values]
        elif key == "edit":
            for edit in values:
                edit_function(edit)
        elif wrong := [value for value in values if value not in CHOICES.get(key, values)]:
            raise InputError(
                f"A condition has {key}={wrong[0]}. Choose from: {', '.join(CHOICES[key])}."
            )
        else:
            values = [str(value) for value in values]
        if key in axes:
            raise InputError(f"A condition names {key} twice. Separate its values with commas.")
        axes[key] = values
    if not axes:
        raise InputError(f"A condition is empty. Write it {_EXAMPLE}.")
    if "level" in axes and "edit" not in axes:
        raise InputError("A condition's level is for its edit, as in 'edit=edits.py:dim level=1'.")
    return axes


def _number(key: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"A condition has {key}={value}. Give a number, {_EXAMPLE}.") from None
    return int(number) if number.is_integer() else number


def _combinations(pairs: Sequence[tuple[str, Any]]) -> Iterator[Condition]:
    axes = _axes(pairs)
    numeric = [key for key, values in axes.items() if isinstance(values[0], int | float)]
    swept = [key for key in numeric if len(axes[key]) > 1]
    swept = swept or [key for key in numeric if " " in key or key == "level"]
    for chosen in product(*axes.values()):
        values = dict(zip(axes, chosen, strict=True))
        names = {k: f"{k} {edit_name(v) if k == 'edit' else v}" for k, v in values.items()}
        levels: dict[str, Levels] = dict.fromkeys(DEGRADATIONS, ())
        for key in filter(lambda key: " " in key, values):
            view, _, kind = key.rpartition(" ")
            levels[kind] += ((view, values[key]),)
        changes = {_FLAGS.get(k, k): value for k, value in values.items() if " " not in k}
        hide, sweep = parse_names([changes.pop("hide")]) if "hide" in changes else (), None
        if swept:
            option, apart = swept[-1], {swept[-1]}
            if option == "level":  # whose meaning is each edit's own
                option, apart = f"{edit_name(values['edit'])} level", {"level", "edit"}
            fixed = ", ".join(name for key, name in names.items() if key not in apart)
            sweep = fixed, option, values[swept[-1]]
        yield Condition(", ".join(names.values()), hide, **levels, changes=changes, sweep=sweep)
