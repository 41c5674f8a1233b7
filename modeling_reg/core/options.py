"""The one definition of an option, from which commands, pipeline and demo take all they show.

An option is a field `name: Annotated[type, Option(...)] = default` of a dataclass or a pydantic
model, or such a parameter of a command.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from annotated_types import Ge, GroupedMetadata, Le
from pydantic import ConfigDict, TypeAdapter, ValidationError

from modeling_reg.core.errors import InputError


@dataclass(frozen=True)
class Option(GroupedMetadata):
    help: str
    flags: str = ""  # separated by spaces. Default: the name, with dashes
    panel: str | None = None  # its heading in --help
    low: float | None = None
    high: float | None = None
    choices: Sequence[str] = ()
    metavar: str | None = None
    parse: Callable[[Any], Any] | None = None  # from the flag's text, or its texts if `repeats`
    repeats: bool = False
    example: str = ""  # of a value, for a message where type and range say too little
    label: str = ""  # in the demo. Default: the help
    slider: tuple[float, float] | None = None  # in the demo: the highest value, and the step

    def __iter__(self) -> Iterator[object]:
        """The range, as pydantic takes it."""
        yield from () if self.low is None else [Ge(self.low)]
        yield from () if self.high is None else [Le(self.high)]

    def flag(self, name: str) -> str:
        return self.flags.partition(" ")[0] or f"--{name.replace('_', '-')}"


def split_hint(hint: Any) -> tuple[Any, Option | None]:
    """The type, and its option if it has one."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    return kind, next((note for note in notes if isinstance(note, Option)), None)


@functools.cache
def hints_of(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def options_of(owner: Any) -> dict[str, Option]:
    found = {name: split_hint(hint)[1] for name, hint in hints_of(owner).items()}
    return {name: option for name, option in found.items() if option}


def check_options(values: Any) -> None:
    """For a frozen dataclass's `__post_init__`: convert each option to its type, or refuse it."""
    owner: Any = type(values)
    for name, option in options_of(owner).items():
        value, hint = getattr(values, name), hints_of(owner)[name]
        if option.choices and value not in option.choices:
            what = option.flag(name).lstrip("-")
            raise InputError(f"Unknown {what} '{value}'. Choose from: {', '.join(option.choices)}.")
        try:
            checked = _adapter(owner, name).validate_python(value)
            if isinstance(value, str | bool) and type(checked) in (int, float):
                raise TypeError
        except (ValidationError, TypeError):
            wanted = option.example or _wanted(split_hint(hint)[0], option)
            message = f"{option.flag(name)} ({name}) is {value!r:.60}. Give {wanted}."
            raise InputError(message) from None
        object.__setattr__(values, name, checked)


@functools.cache
def _adapter(owner: Any, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(hints_of(owner)[name], config=ConfigDict(coerce_numbers_to_str=True))


def _wanted(kind: Any, option: Option) -> str:
    names = {int: "a whole number", float: "a number", bool: "True or False"}
    what = next((names[one] for one in (kind, *get_args(kind)) if one in names), "a text")
    low = "" if option.low is None else f" from {option.low:g}"
    return what + low + ("" if option.high is None else f" to {option.high:g}")


def check_device(name: object) -> None:
    if isinstance(name, str):
        kind, _, number = name.partition(":")
        if kind not in ("cuda", "mps", "cpu") or (number and not number.isdecimal()):
            raise InputError(f"Unknown device '{name}'. Use cuda, cuda:N, mps or cpu.")
