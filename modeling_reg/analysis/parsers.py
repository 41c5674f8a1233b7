"""spaCy's models: finding, fetching and loading one."""

import contextlib
import importlib.util
import logging
import re
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from modeling_reg.analysis.roles import Parser
from modeling_reg.core.errors import InputError

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "en_core_web_sm"
FETCH_TIMEOUT = 600  # seconds
_OFFICIAL_NAME = re.compile(r"[a-z]{2,3}_(core|dep|ent)_[a-z]+_(sm|md|lg|trf)")


def load_parser(name: str = DEFAULT_MODEL) -> Parser:
    """The spaCy model of that name or folder."""
    import spacy

    if not fetched(name):
        raise InputError(unavailable(name))
    try:
        pipeline = spacy.load(name, exclude=["ner", "lemmatizer"])
    except (OSError, ValueError, ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"spaCy cannot load '{name}': {error} Reinstall it, or choose another --spacy-model."
        ) from None
    probe = pipeline("I see the dog.")
    if not (probe.has_annotation("POS") and probe.has_annotation("DEP")):
        raise InputError(
            f"The spaCy model '{name}' lacks a tagger or a parser. "
            f"Choose one with both, such as --spacy-model {DEFAULT_MODEL}."
        )
    return Parser(pipeline, name)


def _is_present(name: str) -> bool:
    importlib.invalidate_caches()
    return Path(name).is_dir() or bool(name.isidentifier() and importlib.util.find_spec(name))


def fetched(name: str) -> bool:
    """Whether the model is at hand. One of spaCy's own is fetched if it is missing."""
    if _is_present(name):
        return True
    if not _OFFICIAL_NAME.fullmatch(name):
        raise InputError(
            f"'{name}' is neither an installed spaCy model nor a folder. "
            f"Check --spacy-model; the default is {DEFAULT_MODEL}."
        )
    from huggingface_hub import constants, is_offline_mode

    if is_offline_mode():
        return False
    lock = Path(constants.HF_HOME) / "refexp-spacy.lock"  # other jobs may get here too
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock):
            if not _is_present(name):
                logger.info(f"Fetching spaCy's model {name}.")
                command = [sys.executable, "-m", "spacy", "download", name]
                subprocess.run(command, capture_output=True, timeout=FETCH_TIMEOUT, check=False)
    return _is_present(name)


def unavailable(name: str) -> str:
    return (
        f"spaCy's model {name} is missing and could not be fetched. Install it with "
        f"`python -m spacy download {name}` or `conda install -c conda-forge "
        f"spacy-model-{name}`, or pass the folder of a copy as --spacy-model."
    )
