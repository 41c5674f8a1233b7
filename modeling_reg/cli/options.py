"""From the definitions of options to Typer's flags.

Typer takes one parameter for each flag, and no dataclass. So a command's groups of options are laid
flat for it, and built again from the values that it parsed.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from modeling_reg.core.hub import HubAccess
from modeling_reg.core.options import (
    REQUIRED,
    FlatOption,
    Option,
    OptionGroup,
    OptionPath,
    build_options,
    flat_options,
    group_of,
    hints_of,
    split_hint,
    values_within,
)

Json = Annotated[bool, Option("Print JSON alone on standard output.", "--json")]


def command_of(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer takes it: with a parameter for each flag, and the Hub's.

    A parameter that is a group gets an instance of its class. If its type is `dict`, it gets the
    options that were given, and none is required.
    """
    hints, parameters = hints_of(function), inspect.signature(function).parameters
    options: dict[OptionPath, FlatOption] = {}
    for name, parameter in parameters.items():
        options |= _options_of_parameter(name, hints[name], parameter.default)
    options |= _hub_options(has_cache_dir=any(path[-1] == "cache_dir" for path in options))

    @functools.wraps(function)
    def command(**values: Any) -> None:
        given = {
            path: _parsed(value, option.hint)
            for path, option in options.items()
            if (value := values["_".join(path)]) not in (None, [], option.default)
        }
        arguments = {
            name: _argument(values_within(given, name), hints[name], parameter.default)
            for name, parameter in parameters.items()
        }
        with build_options(HubAccess, values_within(given, "hub")).applied():
            function(**arguments)

    flags = [_typer_parameter(path, *option) for path, option in options.items()]
    command.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    command.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return command


def _is_dict(hint: Any) -> bool:
    return get_origin(split_hint(hint)[0]) is dict


def _options_of_parameter(name: str, hint: Any, default: Any) -> dict[OptionPath, FlatOption]:
    if (group := group_of(hint)) is None:
        return {(name,): FlatOption(hint, default)}
    options = flat_options(group, (name,))
    for path, option in options.items():
        if _is_dict(hint) and option.default is REQUIRED:
            options[path] = option._replace(default=None)
    return options


def _argument(given: Mapping[OptionPath, Any], hint: Any, default: Any) -> Any:
    if (group := group_of(hint)) is None:
        return given.get((), default)
    if _is_dict(hint):
        return {name: value for (name,), value in given.items()}
    return build_options(group.owner, given)


def _hub_options(has_cache_dir: bool) -> dict[OptionPath, FlatOption]:
    """In `train`, --cache-dir is for features, and the Hub's has its other name alone."""
    options = flat_options(OptionGroup(HubAccess), ("hub",))
    kind, option = split_hint(options["hub", "cache_dir"].hint)
    if option and has_cache_dir:
        option = replace(option, flags=option.flags.removeprefix("--cache-dir "))
        options["hub", "cache_dir"] = FlatOption(Annotated[kind, option], None)
    return options


def _typer_parameter(path: OptionPath, hint: Any, default: Any) -> inspect.Parameter:
    """A hint without an `Option` is Typer's own."""
    kind, option = split_hint(hint)
    if option:
        if option.parse:
            kind = list[str] if option.repeats else str
        elif option.choices:
            kind = Literal[tuple(option.choices)]
        elif get_origin(kind) is tuple:
            kind = list[get_args(kind)[0]]  # type: ignore[misc]
        flag = typer.Option(
            *(option.flags.split() or [option.flag(path[-1])]),
            help=option.help,
            rich_help_panel=option.panel,
            min=option.low,
            max=option.high,
            metavar=option.metavar,
        )
        hint = Annotated[kind, flag]
    shown = None if default == () else default
    return inspect.Parameter(
        "_".join(path), inspect.Parameter.KEYWORD_ONLY, default=shown, annotation=hint
    )


def _parsed(value: Any, hint: Any) -> Any:
    kind, option = split_hint(hint)
    if option and option.parse:
        return option.parse(value)
    return tuple(value) if get_origin(kind) is tuple else value
