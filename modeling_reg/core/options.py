"""The one definition of an option, from which commands, pipeline and demo take all they show.

An option is a field `name: Annotated[type, Option(...)] = default` of a dataclass or a pydantic
model, or such a parameter of a command. A field that is itself such a dataclass is a group.

Flags and keywords are flat, and groups nest. `flat_options` gives every option of a class with its
path, and `build_options` makes the object from values by path. Each object checks itself as it is
made, so the code that gets one trusts it.
"""

import difflib
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

from annotated_types import Ge, GroupedMetadata, Le
from pydantic import ConfigDict, TypeAdapter, ValidationError

from modeling_reg.core.errors import InputError

T = TypeVar("T")
OptionPath = tuple[str, ...]  # the fields that lead to an option, as ("data", "limit")
REQUIRED = inspect.Parameter.empty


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


Overwrite = Annotated[bool, Option("Replace an earlier output.")]


@dataclass(frozen=True)
class OptionGroup:
    """Marks a field or a parameter that stands for a class's options, or `only` some of them.

    A dataclass that offers all of its options needs no mark.
    """

    owner: type
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    defaults: bool = True  # else an option that is left out is told from one at its default


class FlatOption(NamedTuple):
    hint: Any
    default: Any


def split_hint(hint: Any) -> tuple[Any, Option | None]:
    """The type, and its option if it has one."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    return kind, next((note for note in notes if isinstance(note, Option)), None)


@functools.cache
def hints_of(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def options_of(owner: Any) -> dict[str, Option]:
    options = {name: split_hint(hint)[1] for name, hint in hints_of(owner).items()}
    return {name: option for name, option in options.items() if option}


def group_of(hint: Any) -> OptionGroup | None:
    marks = [note for note in get_args(hint) if isinstance(note, OptionGroup)]
    if marks:
        return marks[0]
    return OptionGroup(hint) if isinstance(hint, type) and is_dataclass(hint) else None


def flat_options(group: OptionGroup, within: OptionPath = ()) -> dict[OptionPath, FlatOption]:
    """Its options and those of the groups in it, in the order of their fields."""
    flat: dict[OptionPath, FlatOption] = {}
    for name, hint in hints_of(group.owner).items():
        if name in group.without or (group.only and name not in group.only):
            continue
        if inner := group_of(hint):
            flat |= flat_options(inner, (*within, name))
        elif split_hint(hint)[1]:
            default = getattr(group.owner, name, REQUIRED) if group.defaults else None
            flat[(*within, name)] = FlatOption(hint, default)
    return flat


def values_within(values: Mapping[OptionPath, Any], name: str) -> dict[OptionPath, Any]:
    return {path[1:]: value for path, value in values.items() if path[0] == name}


def build_options(owner: type[T], values: Mapping[OptionPath, Any]) -> T:
    """What `values` lack takes its default."""
    fields = {path[0]: value for path, value in values.items() if len(path) == 1}
    for name in dict.fromkeys(path[0] for path in values if len(path) > 1):
        kind = split_hint(hints_of(cast(Any, owner))[name])[0]
        fields[name] = build_options(kind, values_within(values, name))
    return owner(**fields)


def values_by_path(
    owner: type, keywords: Mapping[str, Any], remedy: str = ""
) -> dict[OptionPath, Any]:
    """A keyword is a flag with underscores for dashes, or a field's name. None is the default.

    `remedy` is for an unknown keyword that resembles none.
    """
    paths = _paths_by_keyword(owner)
    values: dict[OptionPath, Any] = {}
    for keyword, value in keywords.items():
        if keyword not in paths:
            meant = difflib.get_close_matches(keyword, paths, 1)
            advice = f"Did you mean {meant[0]}?" if meant else remedy
            raise InputError(f"Unknown option {keyword}. {advice}")
        if paths[keyword] in values:
            raise InputError(f"{keyword} is given twice, under two names. Give one.")
        if value is not None:
            values[paths[keyword]] = value
    return values


@functools.cache
def _paths_by_keyword(owner: Any) -> dict[str, OptionPath]:
    """Two groups may have a field of one name, which then means the one whose flag it is."""
    names, flags = {}, {}
    for path, flat in flat_options(OptionGroup(owner)).items():
        if option := split_hint(flat.hint)[1]:
            flag = option.flag(path[-1]).partition("/")[0]
            names[path[-1]] = flags[flag.removeprefix("--").replace("-", "_")] = path
    return names | flags


def as_list(value: Any) -> list[Any]:
    """From Python, one value may stand for a list of it."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_many else [value]


def check_options(values: Any) -> None:
    """For a frozen dataclass's `__post_init__`: convert each option to its type, or refuse it."""
    owner: Any = type(values)
    for name, option in options_of(owner).items():
        value, kind = getattr(values, name), split_hint(hints_of(owner)[name])[0]
        repeats = any(get_origin(choice) is tuple for choice in (kind, *get_args(kind)))
        if repeats and value is not None:
            value = tuple(as_list(value))
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if option.choices and value not in option.choices:
            what = option.flag(name).lstrip("-")
            raise InputError(f"Unknown {what} '{value}'. Choose from: {', '.join(option.choices)}.")
        try:
            checked = _adapter(owner, name).validate_python(value)
            if isinstance(value, str | bool) and type(checked) in (int, float):
                raise TypeError
        except (ValidationError, TypeError):
            wanted = option.example or _wanted(kind, option)
            message = f"{option.flag(name)} ({name}) is {value!r:.60}. Give {wanted}."
            raise InputError(message) from None
        object.__setattr__(values, name, checked)


def refuse_without(options: object, switch: str, *independent: str) -> None:
    """The other options of its class mean nothing without the switch."""
    for name, option in options_of(type(options)).items():
        is_given = getattr(options, name) != getattr(type(options), name)
        if is_given and name not in independent and not getattr(options, switch):
            raise InputError(f"{option.flag(name)} is for --{switch}. Add that, or leave it out.")


@functools.cache
def _adapter(owner: Any, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(hints_of(owner)[name], config=ConfigDict(coerce_numbers_to_str=True))


def _wanted(kind: Any, option: Option) -> str:
    names = {int: "a whole number", float: "a number", bool: "True or False"}
    what = next((names[choice] for choice in (kind, *get_args(kind)) if choice in names), "a text")
    low = "" if option.low is None else f" from {option.low:g}"
    return what + low + ("" if option.high is None else f" to {option.high:g}")


def check_device(name: object) -> None:
    if isinstance(name, str):
        kind, _, number = name.partition(":")
        if kind not in ("cuda", "mps", "cpu") or (number and not number.isdecimal()):
            raise InputError(f"Unknown device '{name}'. Use cuda, cuda:N, mps or cpu.")
