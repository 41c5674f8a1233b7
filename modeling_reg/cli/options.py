"""From the definitions of options to Typer's flags."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import Option, hints_of, split_hint

Json = Annotated[bool, Option("Print JSON alone on standard output.", "--json")]

_REQUIRED = inspect.Parameter.empty
Read = Callable[[Mapping[str, Any]], Any]
"""From the values of all flags to one argument of a command."""


@dataclass(frozen=True)
class Flags:
    """Marks a command's parameter that stands for a class's options, or `only` some of them.

    It gets an instance. If it is a `dict`, it gets the options that were given, and none is
    required. A dataclass needs no mark.
    """

    owner: type
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    defaults: bool = True  # else an option that is left out is told from one at its default


def command_of(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer takes it: with a parameter for each flag, and the Hub's."""
    parameters: list[inspect.Parameter] = []
    readers = {
        name: _add(parameters, name, name, hints_of(function)[name], own.default)
        for name, own in inspect.signature(function).parameters.items()
    }
    read_access = _add_access(parameters)

    @functools.wraps(function)
    def command(**values: Any) -> None:
        arguments = {name: read(values) for name, read in readers.items()}
        with HubAccess(**read_access(values)).applied():
            function(**arguments)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _add_access(parameters: list[inspect.Parameter]) -> Read:
    readers, is_taken = {}, any(own.name.endswith("cache_dir") for own in parameters)
    for name, hint in hints_of(HubAccess).items():
        kind, option = split_hint(hint)
        if option and is_taken:  # in `train`, --cache-dir is for features
            hint = Annotated[kind, replace(option, flags=option.flags.removeprefix("--cache-dir "))]
        readers[name] = _add(parameters, f"hub_{name}", name, hint, None)
    return lambda values: {name: read(values) for name, read in readers.items()}


def _add(parameters: list[inspect.Parameter], key: str, name: str, hint: Any, default: Any) -> Read:
    kind, option = split_hint(hint)
    flags = next((note for note in get_args(hint) if isinstance(note, Flags)), None)
    if flags or is_dataclass(kind):
        return _add_all(parameters, key, flags or Flags(kind), get_origin(kind) is dict)
    convert = None
    if option:
        hint, convert = _typers(name, kind, option)
    shown = None if default == () else default
    parameters.append(
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=shown, annotation=hint)
    )

    def read(values: Mapping[str, Any]) -> Any:
        value = values[key]
        return default if value in (None, []) else convert(value) if convert else value

    return read


def _add_all(parameters: list[inspect.Parameter], key: str, flags: Flags, as_dict: bool) -> Read:
    readers, defaults = {}, {}
    for name, hint in hints_of(flags.owner).items():
        is_option = split_hint(hint)[1] or is_dataclass(hint)
        if is_option and name in (flags.only or [name]) and name not in flags.without:
            default = getattr(flags.owner, name, _REQUIRED) if flags.defaults else None
            defaults[name] = None if as_dict and default is _REQUIRED else default
            readers[name] = _add(parameters, f"{key}_{name}", name, hint, defaults[name])

    def read(values: Mapping[str, Any]) -> Any:
        own = {name: read(values) for name, read in readers.items()}
        return {k: v for k, v in own.items() if v != defaults[k]} if as_dict else flags.owner(**own)

    return read


def _typers(name: str, kind: Any, option: Option) -> tuple[Any, Callable[[Any], Any] | None]:
    """Typer's annotation, and what turns its value into the option's."""
    convert = option.parse
    if option.parse:
        kind = list[str] if option.repeats else str
    elif option.choices:
        kind = Literal[tuple(option.choices)]
    elif get_origin(kind) is tuple:
        kind, convert = list[get_args(kind)[0]], tuple  # type: ignore[misc]
    flag = typer.Option(
        *(option.flags.split() or [option.flag(name)]),
        help=option.help,
        rich_help_panel=option.panel,
        min=option.low,
        max=option.high,
        metavar=option.metavar,
    )
    return Annotated[kind, flag], convert
