"""The `refexp` entry point: its commands, and one way for a mistake to end."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from modeling_reg import __version__
from modeling_reg.cli.options import command_of
from modeling_reg.core.errors import InputError

# Each is the function NAME_command of that module of this package. The order is that of --help.
COMMANDS = {
    "describe": "describe",
    "preview": "data",
    "prepare": "data",
    "train": "train",
    "generate": "labelling",
    "review": "labelling",
    "export": "labelling",
    "score": "score",
    "check": "check",
    "analyze": "analyze",
    "report": "analyze",
    "convert": "train",
    "demo": "demo",
    "publish": "publish",
}


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"refexp-partitions {__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, help="Print the version.")


def _before_any_command(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def build_app(*names: str) -> typer.Typer:
    """All commands, or the named ones; a single command takes its options directly."""
    app = typer.Typer(
        help="Say which object a box is, and trace each word to target, location and context.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    if not names:
        app.callback()(_before_any_command)
    for name in names or COMMANDS:
        module = import_module(f"modeling_reg.cli.{COMMANDS[name]}")
        app.command(name)(command_of(getattr(module, f"{name}_command")))
    return app


class _ConsoleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "Warning: " * (record.levelno == logging.WARNING) + super().format(record)


def set_up_console() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # consoles that are not UTF-8
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_ConsoleFormatter())
    for package in ("modeling_reg", "dataset_scripts"):
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def main(*names: str) -> None:
    set_up_console()
    # The libraries' million objects would be searched for garbage many times, and again at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        build_app(*names)()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        remedies = {
            errno.ENOSPC: "Free some space and run the same command again.",
            errno.EACCES: "Choose a place that you may use.",
            errno.EROFS: "Choose a place that you may write to.",
            errno.ENOTDIR: "Check the path.",
            errno.ENAMETOOLONG: "Choose a shorter name.",
            errno.ELOOP: "A link leads to itself: check the path.",
            errno.EEXIST: "A file stands where a folder is needed: check the path.",
        }
        if error.errno not in remedies:
            raise
        print(f"Error: {error}. {remedies[error.errno]}", file=sys.stderr)
        sys.exit(2)
