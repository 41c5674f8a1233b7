"""How the Hugging Face Hub is reached: with which token and cache, at which revision, and with
one message for any failure. Its libraries are slow to import, so functions import them.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from modeling_reg.core.errors import InputError
from modeling_reg.core.options import Option

PANEL = "Hugging Face Hub"
_WITH_REVISION = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)@(\S+)", re.ASCII)
_TOKEN = Option("For private or gated repositories. Default: HF_TOKEN, or your login.", panel=PANEL)
_CACHE = Option(
    "Where downloads are kept. Default: HF_HUB_CACHE.", "--cache-dir --hub-cache", PANEL
)

_REFUSALS = {  # by huggingface_hub's error. The first is a kind of the second
    "GatedRepoError": "it is gated, so accept its terms on its Hub page and run `hf auth login`",
    "RepositoryNotFoundError": "there is no such folder or public model on the Hub, so check "
    "the spelling, or run `hf auth login` if it is private",
    "RevisionNotFoundError": "it has no such --revision, so choose a branch, tag or commit from "
    "its Hub page",
    "LocalEntryNotFoundError": "the Hugging Face Hub did not send it, so check the name and the "
    "connection, or without a network fetch it elsewhere first and copy HF_HOME",
}


@dataclass(frozen=True)
class HubAccess:
    """Apart from the other options, which outputs record. It reaches every download of a call,
    also those that a model asks for, such as an adapter's base.
    """

    token: Annotated[str | None, _TOKEN] = field(default=None, repr=False)
    cache_dir: Annotated[Path | None, _CACHE] = None

    def __post_init__(self) -> None:
        if not isinstance(self.token, str | bool | None):
            raise InputError("Give `token` as text, as True for your login, or as False for none.")
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise InputError("Give `cache_dir` as a folder's path.")
        if self.cache_dir is not None:
            object.__setattr__(self, "cache_dir", Path(self.cache_dir).expanduser().absolute())
            if self.cache_dir.is_file():
                raise InputError(f"The cache {self.cache_dir} is a file. Give a folder.")

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "HubAccess":
        return cls(options.pop("token", None), options.pop("cache_dir", None))

    @contextmanager
    def applied(self) -> Iterator[None]:
        before = _IN_FORCE.set(self)
        try:
            yield
        finally:
            _IN_FORCE.reset(before)


_IN_FORCE: ContextVar[HubAccess | None] = ContextVar("hub_access", default=None)


def access() -> HubAccess:
    return _IN_FORCE.get() or HubAccess()


def split_revision(name: str | Path) -> tuple[str, str | None]:
    """`user/name@v1` is that repository at v1, unless it is a path here."""
    match = _WITH_REVISION.fullmatch(os.fspath(name))
    if not match or os.path.exists(name):  # noqa: PTH110 (a name may be too long for Path)
        return os.fspath(name), None
    return match[1], match[2]


def at_revision(name: str, revision: str | None) -> str:
    repository, in_name = split_revision(name)
    if revision and in_name and in_name != revision:
        raise InputError(f"{name} names a revision, and {revision} is another. Give one of them.")
    if (revision or in_name) and os.path.exists(repository):  # noqa: PTH110
        raise InputError(f"A revision is for the Hub, and {repository} is here. Leave it out.")
    return f"{repository}@{revision}" if revision else name


def on_hub(name: str | Path, revision: str | None = None) -> tuple[str, dict[str, Any]]:
    """The first argument and the keywords for a `from_pretrained`. `revision` is the default."""
    repository, in_name = split_revision(name)
    keywords = {"revision": in_name or revision, **vars(access())}
    return repository, {key: value for key, value in keywords.items() if value is not None}


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # transformers and tokenizers raise many types on damaged files
        from huggingface_hub import errors

        for error_name, refusal in _REFUSALS.items():
            kind = getattr(errors, error_name)
            if isinstance(error, kind) or isinstance(error.__cause__, kind):
                raise InputError(f"Could not load '{name}': {refusal}.") from error
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        is_here = os.path.exists(name)  # noqa: PTH110 (a name may be too long for Path)
        nowhere = "" if is_here else "There is no such folder here. "
        raise InputError(
            f"Could not load '{name}': {reason}\n{nowhere}Check the name or path, and the "
            "connection to the Hugging Face Hub. Without a network, fetch it elsewhere first and "
            "copy HF_HOME."
        ) from error


@contextmanager
def without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging as transformers_logging

    shown = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            transformers_logging.enable_progress_bar()


@contextmanager
def without_warnings() -> Iterator[None]:
    """SigLIP's configuration has token ids that it never uses, of which transformers warns."""
    from transformers.utils import logging as transformers_logging

    before = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(before)
