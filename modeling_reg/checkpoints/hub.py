"""Loading from the Hub or a folder: quietly, and with one message for any failure."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import (
    GatedRepoError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from transformers.utils import logging as transformers_logging

from modeling_reg.model.errors import InputError

_REFUSALS = {  # the first is a kind of the second
    GatedRepoError: "it is gated, so accept its terms on its Hub page and run `hf auth login`",
    RepositoryNotFoundError: "there is no such folder or public model on the Hub, so check the "
    "spelling, or run `hf auth login` if it is private",
    RevisionNotFoundError: "it has no such --revision, so choose a branch, tag or commit from its "
    "Hub page",
    LocalEntryNotFoundError: "the Hugging Face Hub did not send it, so check the name and the "
    "connection, or without a network fetch it elsewhere first and copy HF_HOME",
}


@contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # transformers and tokenizers raise many types on damaged files
        for kind, refusal in _REFUSALS.items():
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
    before = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(before)
